//! Exact, chunked decoding of JSON records into Arrow.
