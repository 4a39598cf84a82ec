//! The Pipeyard host. It knows no format and no outside system: those come from plugins.
//!
//! Modules depend only on those below them in this list.
//!
//! - `cli`: the commands.
//! - `authoring`: scaffolds, checks and installs plugins.
//! - `monitor`: health, metrics and the status page.
//! - `engine`: moves records, commits them, and recovers.
//! - `workers`: processes that fetch and parse documents.
//! - `pipeline`: a spec's components, created and checked against each other.
//! - `registry`: finds and loads plugins, and answers their calls to the host.
//! - `state`: checkpoints and dead letters on disk.
//! - `control`: signals, cancellation and the retry policy.
//! - `spec`: the JSON that users write.
//! - `terminal`, `allocator`: logs and secrets; memory.

mod allocator;
mod authoring;
mod cli;
mod control;
mod engine;
mod monitor;
mod pipeline;
mod registry;
mod spec;
mod state;
mod terminal;
mod workers;

pub use cli::main;
