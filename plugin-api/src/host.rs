//! What a component may ask of the host.

use std::time::{Duration, Instant};

use pipeyard_abi::op;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, ErrorKind, FormatHandle, Result, State, StoreHandle, raw::Created, wire::interface};

interface! {
    /// The host's side of [`Host`].
    trait HostServices;
    /// The host, as a component sees it.
    handle Host;

    /// The store that serves `url`; a plain path is local. `options` is an object, or null for none.
    op::host::STORE => fn store(url: &str, options: &Value) -> StoreHandle;
    /// The message format that users call `name`: `json` is the component `json-format`.
    op::host::FORMAT => fn format(name: &str, options: &Value) -> FormatHandle;
    /// An instance of any installed component, for one that builds on another.
    op::host::CREATE => fn create(name: &str, options: &Value) -> Created;
    /// For a source with a [`SourcePlan::group`](crate::SourcePlan::group), from `next`, whenever it takes positions
    /// over from another member: see [`Emitter::claim_positions`](crate::Emitter::claim_positions). `None` if no
    /// emitter keeps positions.
    op::host::CLAIM_POSITIONS => fn claim_positions(keys: &[String]) -> Option<State>;
    /// Whether the run has failed. A call that takes long looks at this now and then, and gives up.
    op::host::CANCELLED => fn cancelled() -> bool;
    /// Sleeps. Fails early, as [`ErrorKind::Cancelled`], if the run fails meanwhile.
    op::host::PAUSE => fn pause(duration: &Duration) -> ();
    /// Reports an outage and waits as the retry policy says, or fails once its budget is spent.
    op::host::BACK_OFF => fn back_off(outage: &Outage) -> ();
}

/// A run of failed tries at one thing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outage {
    pub cause: String,
    /// Failures so far, from 1.
    pub failures: u32,
    /// Since the first failure.
    pub lasted: Duration,
    /// The least wait that the other side asked for, as by `Retry-After`.
    pub wait: Option<Duration>,
}

impl Host {
    /// Repeats `attempt` while it fails with [`Error::transient`], within the retry budget. It must be safe to repeat.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut began = None;
        let mut failures = 0;
        loop {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::Transient => {
                    failures += 1;
                    let lasted = began.get_or_insert_with(Instant::now).elapsed();
                    self.back_off(&Outage { cause: error.to_string(), failures, lasted, wait: None })?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Fails, as [`ErrorKind::Cancelled`], once the run has failed.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancelled()? { Err(Error::of(ErrorKind::Cancelled, "the run is stopping")) } else { Ok(()) }
    }
}

/// What is known of a run before anything is opened.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunFacts {
    /// State outlives the process.
    pub checkpointed: bool,
    /// The source has no end. A source's own `plan` sees `false`.
    pub endless: bool,
    /// The source sends watermarks. Its own `plan` sees `false`.
    pub watermarks: bool,
    /// Only a look at the first records: commit nothing and join no group.
    pub preview: bool,
    pub shard: Option<Shard>,
    /// The source's group, told only to the emitter that is to keep its positions.
    pub group: Option<String>,
    /// Some transform keeps state, which would be wrong if other processes took part of the input. No `plan` sees this.
    pub stateful: bool,
    /// The records are tuples or their results.
    pub documents: bool,
    /// The conformance kit is running it, and resumes after every chunk: the smaller they are, the more it checks.
    pub conformance: bool,
}

/// One of `count` processes that split an input among them.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}
