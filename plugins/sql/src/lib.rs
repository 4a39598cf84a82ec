//! Pipeyard's SQL, check, deduplication and window transforms.
