//! The Pipeyard host. It knows no format and no outside system: those come from plugins.
//!
//! Modules depend only on those below them in this list.
//!
//! - `cli`: the commands.
//! - `engine`: moves records, commits them, and recovers.
//! - `pipeline`: a spec's components, created and checked against each other.
//! - `registry`: finds and loads plugins, and answers their calls to the host.
//! - `state`: checkpoints and dead letters on disk.
//! - `spec`: the JSON that users write.
//! - `control`, `terminal`: signals and retries; logs and secrets.

mod cli;
mod control;
mod engine;
mod pipeline;
mod registry;
mod spec;
mod state;
mod terminal;

pub use cli::main;
