use pipeyard_plugin::{Component, Error, Host, RecordSource, Result, Resume, RunFacts, SourcePlan, Yield};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Gives the records that are written in the spec, typed as by `jsonl-source`.
#[derive(Deserialize, JsonSchema)]
pub struct Options {
    /// JSON objects. With a checkpoint, a later run takes only those added at the end.
    records: Vec<Map<String, Value>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    count: usize,
    crc: u32,
}

impl Position {
    fn after(records: &[Map<String, Value>]) -> Result<Self> {
        Ok(Self { count: records.len(), crc: crc32fast::hash(&serde_json::to_vec(records)?) })
    }
}

pub struct InlineSource {
    unread: Vec<Map<String, Value>>,
    end: Position,
}

impl Component for InlineSource {
    const NAME: &str = "inline-source";
    const EXAMPLE: &str = r#"{"records": [{"id": 1, "item": "nut"}, {"id": 2, "item": "bolt"}]}"#;
    type Options = Options;
}

impl RecordSource for InlineSource {
    type Record = Map<String, Value>;
    type Position = Position;

    fn plan(_: &Options, _: &RunFacts) -> Result<SourcePlan> {
        Ok(SourcePlan { rereadable: true, resume: Resume::Exact, ..SourcePlan::default() })
    }

    fn open(options: &Options, position: Option<Position>, _: &Host) -> Result<Self> {
        let (read, unread) =
            options.records.split_at(position.map_or(0, |saved| saved.count).min(options.records.len()));
        if position.is_some() && position != Some(Position::after(read)?) {
            return Err(Error::new(
                "`records` has changed in the part that was already read; add new records at its end, or run \
                 `pipeyard checkpoint reset` to start from the top",
            ));
        }
        Ok(Self { unread: unread.to_vec(), end: Position::after(&options.records)? })
    }

    fn next(&mut self) -> Result<Yield<Self::Record>> {
        Ok(if self.unread.is_empty() { Yield::End } else { Yield::Records(std::mem::take(&mut self.unread)) })
    }

    fn position(&self) -> Position {
        self.end
    }
}
