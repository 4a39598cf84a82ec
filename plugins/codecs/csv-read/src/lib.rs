//! Exact, chunked decoding of CSV into Arrow.
