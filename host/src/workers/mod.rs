//! Worker processes that fetch and parse documents, so that a hang, a crash or a blown limit costs only one of them.
//!
//! `pool` is the host's end and `child` the worker's; they talk in the frames of `protocol`. In the worker, `extract`
//! takes a tuple through its fetcher and parsers, and `output` shapes the result for its emitter.

mod child;
mod extract;
mod filters;
mod output;
mod pool;
mod protocol;
mod status;

pub use child::serve;
pub use pool::{Finished, Job, Pool};
pub use status::Status;

/// A tuple's status, what went wrong, and the batches for each emitter.
type Answer = (Status, Option<String>, Vec<(usize, arrow_array::RecordBatch)>);

/// The hidden command that makes this program a worker.
pub const COMMAND: &str = "document-worker";
