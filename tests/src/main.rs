//! End-to-end tests: each drives the built binary as a user would. `make test` builds it and its plugins first.

mod harness;
mod kafka;
mod http;
mod redis;
