//! `sqlite-dlq-source`. It lives in the host because the queue's format is the host's.

use std::path::PathBuf;

use pipeyard_plugin::{Component, Error, Host, RecordSource, Result, Resume, RunFacts, SourcePlan, Yield};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::state::{DeadLetters, ShownLetter};

/// Reads a dead-letter queue as records, oldest first, and leaves it unchanged. The columns are those of
/// `pipeyard dlq list --json`. With a checkpoint, a later run takes only the letters that came since.
#[derive(Deserialize, JsonSchema)]
pub struct Options {
    /// The queue's file: the `path` of some spec's `on-error`.
    path: PathBuf,
}

pub struct DeadLetterSource {
    queue: DeadLetters,
    last_id: i64,
}

impl Component for DeadLetterSource {
    const NAME: &str = "sqlite-dlq-source";
    const EXAMPLE: &str = r#"{"path": "orders.dlq"}"#;
    type Options = Options;
}

impl RecordSource for DeadLetterSource {
    type Record = ShownLetter;
    /// The queue's own id, and that of the last letter read.
    type Position = (String, i64);

    fn plan(options: &Options, _: &RunFacts) -> Result<SourcePlan> {
        let location = options.path.display().to_string();
        Ok(SourcePlan { location, rereadable: true, resume: Resume::Exact, ..SourcePlan::default() })
    }

    fn open(options: &Options, position: Option<(String, i64)>, _: &Host) -> Result<Self> {
        let path = options.path.display();
        let queue = DeadLetters::open_existing(&options.path)?
            .ok_or_else(|| Error::new(format!("there is no dead-letter queue at {path}")))?;
        match position {
            Some((queue_id, _)) if queue_id != queue.id() => Err(Error::new(format!(
                "{path} is not the queue that was read before; run `pipeyard checkpoint reset` to read it from the top"
            ))),
            _ => Ok(Self { queue, last_id: position.map_or(0, |(_, last_id)| last_id) }),
        }
    }

    fn next(&mut self) -> Result<Yield<ShownLetter>> {
        let page = self.queue.page(self.last_id)?;
        let Some(last) = page.last() else { return Ok(Yield::End) };
        self.last_id = last.id;
        Ok(Yield::Records(page.into_iter().map(ShownLetter::from).collect()))
    }

    fn position(&self) -> (String, i64) {
        (self.queue.id().into(), self.last_id)
    }
}
