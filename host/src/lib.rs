//! A data pipeline runtime with stable-ABI plugins.
