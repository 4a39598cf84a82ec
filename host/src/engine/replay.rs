//! Dead letters as the input of a run.

use std::collections::VecDeque;

use arrow_array::RecordBatch;
use pipeyard_plugin::{Error, Payload, Reject, Result, raw::SourceHandle};

use super::parcel::Parcel;
use crate::{
    pipeline::Pipeline,
    state::{DeadLetters, Letter, Stage, StoredLetter, rows},
};

pub struct Replay {
    queue: DeadLetters,
    origin: String,
    emitter_ids: Vec<String>,
    read_through: i64,
    /// Letters that fail again get later ids, and wait for the next replay.
    last_id: i64,
    waiting: VecDeque<StoredLetter>,
}

impl Replay {
    pub fn new(queue: DeadLetters, pipeline: &Pipeline, last_id: i64) -> Self {
        let emitter_ids = pipeline.emitters.iter().map(|(id, _)| id.clone()).collect();
        Self { queue, origin: pipeline.origin(), emitter_ids, read_through: 0, last_id, waiting: VecDeque::new() }
    }

    /// The next run of letters that go the same way.
    pub fn next(&mut self, source: &SourceHandle) -> Result<Option<Parcel>> {
        while self.waiting.is_empty() && self.read_through < self.last_id {
            let page = self.queue.page(self.read_through)?;
            self.read_through = page.last().map_or(self.last_id, |stored| stored.id);
            self.waiting
                .extend(page.into_iter().filter(|stored| stored.id <= self.last_id && stored.origin == self.origin));
        }
        let Some(first) = self.waiting.front() else { return Ok(None) };
        let (stage, attempts) = (first.letter.stage.clone(), first.letter.attempts);
        let alike = |stored: &&StoredLetter| stored.letter.stage == stage && stored.letter.attempts == attempts;
        let count = self.waiting.iter().take_while(alike).count();
        let (ids, letters): (_, Vec<Letter>) =
            self.waiting.drain(..count).map(|stored| (stored.id, stored.letter)).unzip();

        if let Some(id) = stage.emitter().filter(|id| self.emitter_ids.iter().all(|known| known != id)) {
            return Err(Error::new(format!("dead letters wait for the emitter `{id}`, which this spec lacks")));
        }
        let parcel = match stage {
            Stage::Source => Parcel::of_chunk(source.replay(&letters.into_iter().map(raw_reject).collect::<Vec<_>>())?),
            _ => {
                let mut parcel = Parcel { read: count as u64, ..Parcel::new(stage.clone()) };
                parcel.add_records(stage, joined_rows(&letters)?.into());
                parcel
            }
        };
        Ok(Some(Parcel { letters: ids, attempts, progress: count as u64, ..parcel }))
    }
}

fn raw_reject(letter: Letter) -> Reject {
    let payload = match letter.row {
        Some(row) => Payload::Raw { bytes: row.into(), context: letter.context },
        None => Payload::Raw { bytes: letter.payload, context: letter.context },
    };
    Reject { cause: letter.error, position: letter.position, payload }
}

fn joined_rows(letters: &[Letter]) -> Result<Vec<RecordBatch>> {
    let mut single_rows = Vec::new();
    for letter in letters {
        single_rows.extend(rows::from_bytes(letter.row.as_deref().unwrap_or_default())?);
    }
    let joined = |alike: &[RecordBatch]| Ok(arrow_select::concat::concat_batches(alike[0].schema_ref(), alike)?);
    single_rows.chunk_by(|a, b| a.schema() == b.schema()).map(joined).collect()
}
