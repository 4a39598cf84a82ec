//! Each of these breaks one promise that the conformance kit checks.

use std::{collections::BTreeMap, fs::OpenOptions, io::Write};

use arrow_buffer::{Buffer, OffsetBuffer};
use pipeyard_plugin::{
    Changes, Commit, EmitterPlan, Epoch, Prepared,
    arrow_array::{Int64Array, StringArray},
    prelude::*,
    serde_json::Value,
};

pub const BAD_NAME: usize = 0;
pub const BAD_EXAMPLE: usize = 1;
pub const BAD_BATCH: usize = 2;
pub const FORGETFUL: usize = 3;
pub const DEAF: usize = 4;

/// Counts to three.
#[derive(Deserialize, JsonSchema)]
pub struct NoOptions {}

pub struct Faulty<const FAULT: usize> {
    count: i64,
    host: Host,
}

impl<const FAULT: usize> Component for Faulty<FAULT> {
    const NAME: &str = ["BadName", "bad-example-source", "bad-batch-source", "forgetful-source", "deaf-source"][FAULT];
    const EXAMPLE: &str = if FAULT == BAD_EXAMPLE { r#"{"stale": 1}"# } else { "{}" };
    type Options = NoOptions;
}

impl<const FAULT: usize> RecordSource for Faulty<FAULT> {
    type Record = ();
    type Position = i64;

    fn plan(_: &NoOptions, _: &RunFacts) -> Result<SourcePlan> {
        Ok(SourcePlan { resume: Resume::Exact, ..SourcePlan::default() })
    }

    fn open(_: &NoOptions, position: Option<i64>, host: &Host) -> Result<Self> {
        Ok(Self { count: position.unwrap_or(0), host: host.clone() })
    }

    fn next(&mut self) -> Result<Yield<()>> {
        while FAULT == DEAF && self.host.cancelled()? {
            std::thread::park();
        }
        if self.count == 3 {
            return Ok(Yield::End);
        }
        self.count += 1;
        let mut columns = vec![column("n", Int64Array::from(vec![self.count]))];
        if FAULT == BAD_BATCH {
            #[allow(unsafe_code)]
            // SAFETY: none. Text that is not UTF-8 is the point, and nothing here reads it.
            let text =
                unsafe { StringArray::new_unchecked(OffsetBuffer::from_lengths([1]), Buffer::from([0xff_u8]), None) };
            columns.push(column("text", text));
        }
        Ok(Yield::Batch(batch(columns)?))
    }

    fn position(&self) -> i64 {
        if FAULT == FORGETFUL && self.count == 2 { 1 } else { self.count }
    }
}

/// Takes any option.
#[derive(Deserialize, JsonSchema)]
pub struct Lenient {
    #[serde(flatten)]
    _any: BTreeMap<String, Value>,
}

impl Component for Lenient {
    const NAME: &str = "lenient-transform";
    type Options = Self;
}

impl Transform for Lenient {
    fn new(_: &Self, _: &Host) -> Result<Self> {
        Ok(Self { _any: BTreeMap::new() })
    }

    fn apply(&self, batch: &RecordBatch) -> Result<Records> {
        Ok(batch.clone().into())
    }
}

/// Says that it stages its writes.
#[derive(Deserialize, JsonSchema)]
pub struct AppenderOptions {
    path: String,
}

/// With `EAGER` it writes before the commit; without, it writes again whenever a commit is repeated.
pub struct Appender<const EAGER: bool> {
    path: String,
    pending: bool,
}

impl<const EAGER: bool> Appender<EAGER> {
    fn append(&self) -> Result<()> {
        Ok(OpenOptions::new().append(true).create(true).open(&self.path)?.write_all(b"records\n")?)
    }
}

impl<const EAGER: bool> Component for Appender<EAGER> {
    const NAME: &str = if EAGER { "eager-emitter" } else { "repeating-emitter" };
    const EXAMPLE: &str = r#"{"path": "out"}"#;
    type Options = AppenderOptions;
}

impl<const EAGER: bool> Emitter for Appender<EAGER> {
    type Encoder = Unencoded;

    fn plan(options: &AppenderOptions, _: &RunFacts, _: &Host) -> Result<EmitterPlan> {
        Ok(EmitterPlan { location: options.path.clone(), commit: Commit::Staged, ..EmitterPlan::default() })
    }

    fn open(options: &AppenderOptions, start: EmitterStart, _: &Host) -> Result<(Self, Unencoded)> {
        Ok((Self { path: options.path.clone(), pending: !start.state.is_empty() }, Unencoded))
    }

    fn write(&mut self, _: Vec<RecordBatch>) -> Result<Vec<Reject>> {
        if EAGER {
            self.append()?;
        }
        Ok(Vec::new())
    }

    fn prepare(&mut self, _: &Epoch) -> Result<Prepared> {
        let mut prepared = Prepared::default();
        self.pending = true;
        prepared.changes.set("pending", &true).map(|()| prepared)
    }

    fn commit(&mut self) -> Result<Changes> {
        if !EAGER && std::mem::take(&mut self.pending) {
            self.append()?;
        }
        Ok(Changes::default())
    }
}
