//! Each document's final status: it goes to the reporters, and decides whether a later run tries the document again.

use std::{collections::HashMap, time::Duration};

use pipeyard_plugin::{
    Changes, Commit, EmitterStart, Epoch, Payload, Reject, Result,
    arrow_array::cast::AsArray,
    documents::{Outcome, Tuple},
    raw::EmitterHandle,
};

use crate::{pipeline::Pipeline, spec::Policy, terminal::redact, workers::Status};

pub const RETRY_PREFIX: &str = "retry:";
const MOST_WAITING: usize = 50_000;

/// Which document a tuple is about, whatever its version.
pub fn retry_key(tuple: &Tuple) -> String {
    serde_json::json!([tuple.id, tuple.fetcher, tuple.fetch_key, tuple.emitter, tuple.emit_key]).to_string()
}

/// What a worker made of a tuple.
pub struct Report {
    pub tuple: Tuple,
    pub status: Status,
    pub error: Option<String>,
    pub took: Duration,
    /// An earlier run left it to be retried.
    pub was_failed: bool,
}

#[derive(Default)]
pub struct Reports {
    reporters: Vec<EmitterHandle>,
    /// A dead letter is retried by its replay instead.
    keeps_retries: bool,
    /// By the id of a tuple whose report is still on its way: why an emitter refused its result, and whether that was
    /// all of it. A record emitter may have taken its other rows, which a retry would repeat.
    refusals: Option<HashMap<String, (String, bool)>>,
    /// An emitter may refuse rows as late as when it prepares its transaction.
    waits_for_checkpoint: bool,
    waiting: Vec<Report>,
}

impl Reports {
    pub fn open(pipeline: &Pipeline) -> Result<Self> {
        let Some(documents) = &pipeline.documents else { return Ok(Self::default()) };
        let mut start = EmitterStart::default();
        start.facts = pipeline.facts.clone();
        let open =
            |spec| pipeline.services.reporter(spec).and_then(|reporter| reporter.open(&start).map(|()| reporter));
        Ok(Self {
            reporters: documents.reporters.iter().map(open).collect::<Result<_>>()?,
            keeps_retries: pipeline.facts.checkpointed && pipeline.on_error.policy != Policy::DeadLetter,
            refusals: Some(HashMap::new()),
            waits_for_checkpoint: pipeline
                .emitters
                .iter()
                .any(|(_, emitter)| emitter.plan.commit == Commit::Transaction),
            waiting: Vec::new(),
        })
    }

    /// Also names the reject's place by its document.
    pub fn note_refusal(&mut self, reject: &mut Reject, is_whole_result: bool) {
        let (Some(refusals), Payload::Rows(rows)) = (&mut self.refusals, &reject.payload) else { return };
        let ids = rows.column_by_name("id").and_then(|ids| ids.as_string_opt::<i32>());
        for id in ids.into_iter().flatten().flatten() {
            reject.position.get_or_insert_with(|| id.into());
            refusals.insert(id.into(), (reject.cause.clone(), is_whole_result));
        }
    }

    /// Call it once the documents' results are written.
    pub fn report(&mut self, reports: Vec<Report>) -> Result<Changes> {
        self.waiting.extend(reports);
        if self.waits_for_checkpoint && self.waiting.len() < MOST_WAITING {
            Ok(Changes::default())
        } else {
            self.send()
        }
    }

    /// Call it once every emitter has prepared.
    pub fn commit(&mut self, epoch: &Epoch) -> Result<Changes> {
        let changes = self.send()?;
        self.refusals.iter_mut().for_each(HashMap::clear);
        for reporter in &self.reporters {
            reporter.prepare(epoch)?;
            reporter.commit()?;
        }
        Ok(changes)
    }

    fn send(&mut self) -> Result<Changes> {
        let (mut changes, mut outcomes) = (Changes::default(), Vec::new());
        for Report { tuple, mut status, mut error, took, was_failed } in std::mem::take(&mut self.waiting) {
            let mut retries = status.is_worth_retrying();
            if let Some((cause, is_whole_result)) =
                self.refusals.as_mut().and_then(|refusals| refusals.remove(&tuple.id))
            {
                (status, error, retries) = (Status::EmitException, Some(cause), is_whole_result);
            }
            if self.keeps_retries && retries {
                changes.set(format!("{RETRY_PREFIX}{}", retry_key(&tuple)), &tuple)?;
            } else if was_failed {
                changes.remove(format!("{RETRY_PREFIX}{}", retry_key(&tuple)));
            }
            let (status, error, millis) = (status.to_string(), error.as_deref().map(redact), took.as_millis() as u64);
            outcomes.push(Outcome { id: tuple.id, status, error, millis });
        }
        for reporter in self.reporters.iter().filter(|_| !outcomes.is_empty()) {
            let encoded = reporter.encode(&Outcome::batch(&outcomes)?.into())?;
            for reject in encoded.rejects.into_iter().chain(encoded.block.write()?) {
                log::warn!("a reporter refused a status: {}", reject.cause);
            }
        }
        Ok(changes)
    }
}
