//! End-to-end tests: each drives the built binary as a user would. `make test` builds it and its plugins first.

mod authoring;
mod documents;
mod harness;
mod http;
mod kafka;
mod monitor;
mod redis;
mod cli;
mod dead_letters;
mod files;
mod plugins;
mod resume;
mod shards;
mod signals;
mod soak;
mod spec;
mod values;
mod transforms;
mod postgres;
