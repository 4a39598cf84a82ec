//! Transforms: reshape records between the source and the emitters.

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::{Changes, Component, Epoch, Host, Records, Result, RunFacts, State};

/// A transform with no memory. It runs on many batches at once.
pub trait Transform: Component + Sync {
    /// Also checks the options, for `validate`, so it connects to nothing.
    fn new(options: &Self::Options, host: &Host) -> Result<Self>;

    fn apply(&self, batch: &RecordBatch) -> Result<Records>;

    /// The only input columns that matter to its output, if that is known.
    fn used_columns(&self) -> Option<Vec<String>> {
        None
    }
}

/// A transform that sees every batch in source order, and whose state is part of each checkpoint.
pub trait StatefulTransform: Component {
    /// Checks the options. Gives the only input columns that matter to its output, if that is known.
    fn plan(options: &Self::Options, facts: &RunFacts) -> Result<Option<Vec<String>>>;

    fn open(options: &Self::Options, start: TransformStart, host: &Host) -> Result<Self>;

    fn apply(&mut self, batch: &RecordBatch) -> Result<Records>;

    /// The source's watermark has reached `time`, in milliseconds since 1970.
    fn advance(&mut self, _time: i64) -> Result<Records> {
        Ok(Records::default())
    }

    /// What changed since the last snapshot, and any records to give out before this checkpoint.
    fn snapshot(&mut self, epoch: &Epoch) -> Result<Snapshot>;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TransformStart {
    pub facts: RunFacts,
    pub state: State,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub changes: Changes,
    pub records: Records,
}
