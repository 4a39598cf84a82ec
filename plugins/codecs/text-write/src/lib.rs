//! Exact encoding of Arrow as CSV and JSON.
