//! Dead letters as the input of a run.

use std::collections::VecDeque;

use pipeyard_plugin::{Changes, Error, Payload, Reject, Result, documents::Tuple, join_batches, raw::SourceHandle};

use super::{
    intake::{Intake, Taken},
    parcel::Parcel,
};
use crate::{
    pipeline::Pipeline,
    state::{DeadLetters, Letter, Stage, StoredLetter, rows},
};

pub struct Replay {
    queue: DeadLetters,
    source: SourceHandle,
    origin: String,
    emitter_ids: Vec<String>,
    checkpointed: bool,
    read_through: i64,
    /// Letters that fail again get later ids, and wait for the next replay.
    last_id: i64,
    waiting: VecDeque<StoredLetter>,
}

impl Replay {
    pub fn new(queue: DeadLetters, source: SourceHandle, pipeline: &Pipeline, last_id: i64) -> Self {
        Self {
            queue,
            source,
            origin: pipeline.origin(),
            emitter_ids: pipeline.emitters.iter().map(|(id, _)| id.clone()).collect(),
            checkpointed: pipeline.facts.checkpointed,
            read_through: 0,
            last_id,
            waiting: VecDeque::new(),
        }
    }

    fn parcel(&self, stage: Stage, letters: Vec<Letter>) -> Result<Parcel> {
        let mut parcel = Parcel { read: letters.len() as u64, ..Parcel::new(stage.clone()) };
        let mut batches = Vec::new();
        match &stage {
            Stage::Source => {
                let reject = |Letter { payload, context, error, position, .. }| Reject {
                    cause: error,
                    kind: None,
                    position,
                    payload: Payload::Raw { bytes: payload.into(), context },
                };
                return Ok(Parcel::of_chunk(self.source.replay(&letters.into_iter().map(reject).collect::<Vec<_>>())?));
            }
            Stage::Emitter(id) if !self.emitter_ids.contains(id) => {
                return Err(Error::new(format!("dead letters wait for the emitter `{id}`, which this spec lacks")));
            }
            Stage::Document => {
                for Letter { payload, error, position, .. } in letters {
                    match serde_json::from_slice::<Tuple>(&payload) {
                        Ok(tuple) => batches.push(Tuple::batch(&[tuple])?),
                        Err(_) => {
                            let reject =
                                Reject::raw(position.unwrap_or_default(), payload.into(), String::new(), error);
                            parcel.add_rejects(stage.clone(), vec![reject]);
                        }
                    }
                }
            }
            Stage::Transform(_) | Stage::Emitter(_) => {
                for letter in letters {
                    batches.extend(rows::from_bytes(&letter.row.unwrap_or_default())?);
                }
            }
        }
        parcel.add_records(stage, join_batches(&batches)?.into());
        Ok(parcel)
    }
}

impl Intake for Replay {
    /// The next run of letters that go the same way.
    fn next(&mut self) -> Result<Taken> {
        while self.waiting.is_empty() && self.read_through < self.last_id {
            let page = self.queue.page(self.read_through)?;
            self.read_through = page.last().map_or(self.last_id, |stored| stored.id);
            let is_ours = |stored: &StoredLetter| stored.id <= self.last_id && stored.origin == self.origin;
            self.waiting.extend(page.into_iter().filter(is_ours));
        }
        // Under a checkpoint, what transforms have gathered stays open for the input's next run.
        let Some(first) = self.waiting.front() else { return Ok(Taken::End { complete: !self.checkpointed }) };
        let (stage, attempts) = (first.letter.stage.clone(), first.letter.attempts);
        let alike = |stored: &&StoredLetter| stored.letter.stage == stage && stored.letter.attempts == attempts;
        let count = self.waiting.iter().take_while(alike).count();
        let (ids, letters) = self.waiting.drain(..count).map(|stored| (stored.id, stored.letter)).unzip();
        let parcel = Parcel { letters: ids, attempts, progress: count as u64, ..self.parcel(stage, letters)? };
        Ok(Taken::Parcel(Box::new(parcel)))
    }

    fn acknowledge(&mut self, _: &Changes) -> Result<()> {
        Ok(())
    }
}
