//! The last, ordered stage: writes, rejects, and the commit protocol.
//!
//! 1. Every emitter, and the dead-letter queue, prepares.
//! 2. The state is stored. From here on, recovery completes the checkpoint instead of discarding it.
//! 3. Emitters commit. A transaction goes first: if a kill takes it, the state is rolled back (see `recovery`).
//! 4. The queue commits, and what the commits changed is stored.
//! 5. The source is acknowledged.

use std::{
    collections::BTreeMap,
    time::{Instant, SystemTime},
};

use parking_lot::Mutex;
use pipeyard_plugin::{Changes, Commit, Epoch, Reject, Result, TYPES_KEY, raw::SourceHandle};

use super::{
    Ledger, crash_point,
    feed::Feedback,
    metrics::{Metrics, RejectNote, Station},
    parcel::Parcel,
    rejects::{RejectPolicy, kind_of},
    reports::Reports,
    stages::OpenEmitter,
};
use crate::{
    pipeline::Pipeline,
    state::{Part, Progress, QueueWriter, Stage},
};

pub struct Delivery<'a> {
    pub pipeline: &'a Pipeline,
    pub metrics: &'a Metrics,
    pub feedback: &'a Mutex<Feedback>,
    pub ledger: &'a mut Ledger,
    pub source: SourceHandle,
    pub emitters: Vec<OpenEmitter>,
    pub policy: RejectPolicy<'a>,
    pub queue: Option<QueueWriter>,
    pub reports: Reports,
    pub replaying: bool,
    pub pending: Pending,
}

/// What has been delivered but is in no checkpoint yet.
#[derive(Default)]
pub struct Pending {
    changes: BTreeMap<Part, Changes>,
    records: u64,
    /// Of the last dead letters replayed. An emitter may refuse them only when a later parcel has come.
    attempts: u32,
    /// The emitters that held records after the last commit.
    holders: Vec<usize>,
    /// The source's latest types.
    pub types: Option<bytes::Bytes>,
    /// The types were too narrow, so nothing more is written.
    pub widened: bool,
}

impl Delivery<'_> {
    pub fn emitters(&self) -> &[OpenEmitter] {
        &self.emitters
    }

    pub fn deliver(&mut self, parcel: &mut Parcel) -> Result<()> {
        if let Some(Some(types)) = parcel.changes.get(&Part::Source).and_then(|changes| changes.0.get(TYPES_KEY)) {
            self.pending.types = Some(types.0.clone());
        }
        self.pending.widened |= parcel.widened;
        if parcel.barrier.is_none() {
            self.pending.attempts = parcel.attempts;
        }
        self.metrics.update(|figures| {
            figures.surveying = self.pending.widened;
            figures.counts.progress += parcel.progress;
            (figures.lag, figures.watermark) = (parcel.lag.or(figures.lag), parcel.watermark.or(figures.watermark));
            figures.counts.read += if self.pending.widened { 0 } else { parcel.read };
        });
        if self.pending.widened {
            return Ok(());
        }
        // Under `fail`, a bad record must stop the run before any record after it is written.
        self.reject(std::mem::take(&mut parcel.rejects), parcel)?;
        for write in std::mem::take(&mut parcel.writes) {
            let part = Part::Emitter(self.emitters[write.emitter].id.clone());
            write.spool.iter().try_for_each(|rows| self.ledger.state.spool(&part, rows))?;
            self.ledger.exposed |= matches!(self.commit_of(write.emitter), Commit::Immediate | Commit::Idempotent);
            self.metrics.update(|figures| figures.counts.written[write.emitter] += write.rows);
            let began = Instant::now();
            let refused = write.block.write()?;
            let taken = write.rows.saturating_sub(refused.iter().map(Reject::count).sum());
            self.metrics.worked(Station::Emitter(write.emitter, true), began, taken, write.bytes);
            self.refused(write.emitter, refused, parcel)?;
            crash_point("written");
        }
        let retries = self.reports.report(std::mem::take(&mut parcel.reports))?;
        self.change(Part::Documents, retries);
        if let Some(queue) = &mut self.queue {
            queue.add(Vec::new(), std::mem::take(&mut parcel.letters))?;
        }
        std::mem::take(&mut parcel.changes).into_iter().for_each(|(part, changes)| self.change(part, changes));
        self.pending.records += if self.replaying { 0 } else { parcel.read };
        match parcel.barrier.take() {
            Some(epoch) => self.checkpoint(epoch, parcel),
            None => Ok(()),
        }
    }

    fn commit_of(&self, emitter: usize) -> Commit {
        self.pipeline.emitters[emitter].1.plan.commit
    }

    fn change(&mut self, part: Part, changes: Changes) {
        if !changes.is_empty() {
            self.pending.changes.entry(part).or_default().extend(changes);
        }
    }

    fn refused(&mut self, emitter: usize, rejects: Vec<Reject>, parcel: &Parcel) -> Result<()> {
        let count: u64 = rejects.iter().map(Reject::count).sum();
        self.metrics
            .update(|figures| figures.counts.written[emitter] = figures.counts.written[emitter].saturating_sub(count));
        let stage = Stage::Emitter(self.emitters[emitter].id.clone());
        self.reject(rejects.into_iter().map(|reject| (stage.clone(), reject)).collect(), parcel)
    }

    fn reject(&mut self, rejects: Vec<(Stage, Reject)>, parcel: &Parcel) -> Result<()> {
        for (stage, mut reject) in rejects {
            let refuser = self.pipeline.emitters.iter().find(|(id, _)| stage.emitter() == Some(id));
            self.reports.note_refusal(&mut reject, refuser.is_some_and(|(_, emitter)| emitter.plan.documents));
            reject.position =
                reject.position.or_else(|| parcel.position.as_ref().map(|start| format!("at or after {start}")));
            let (time, position) = (SystemTime::now(), reject.position.clone());
            let note = RejectNote { time, stage: stage.clone(), cause: kind_of(&stage, &reject).into(), position };
            let earlier = self.metrics.update(|figures| {
                figures.note_reject(note, reject.count());
                figures.counts.rejected - reject.count()
            });
            let letters = self.policy.judge(stage, reject, earlier, self.pending.attempts + 1)?;
            if let Some(queue) = &mut self.queue {
                queue.add(letters, Vec::new())?;
            }
        }
        Ok(())
    }

    fn checkpoint(&mut self, mut epoch: Epoch, parcel: &Parcel) -> Result<()> {
        let began = Instant::now();
        if epoch.last {
            self.source.finish()?;
        }
        epoch.positions = self.pending.changes.get(&Part::Source).cloned().unwrap_or_default();
        let (mut holders, mut visible) = (Vec::new(), false);
        for index in 0..self.emitters.len() {
            let prepared = self.emitters[index].handle.prepare(&epoch)?;
            holders.extend(prepared.holding.then_some(index));
            visible |= !prepared.invisible;
            self.change(Part::Emitter(self.emitters[index].id.clone()), prepared.changes);
            self.refused(index, prepared.rejects, parcel)?;
            crash_point("emitter-prepared");
        }

        // A status that a kill repeats is better than one that it loses.
        let retries = self.reports.commit(&epoch)?;
        self.change(Part::Documents, retries);

        // Without a checkpoint, records that an emitter still holds would not survive a kill.
        let durable = self.pipeline.facts.checkpointed;
        let settles = durable || holders.is_empty();
        if let Some(queue) = self.queue.as_mut().filter(|_| settles) {
            queue.prepare()?;
            crash_point("letters-prepared");
            // No recovery would finish this commit, and letters ahead of their output are better than lost ones.
            if !durable && !self.replaying {
                queue.commit(self.pending.types.as_deref())?;
            }
        }
        self.ledger.exposed |= visible;
        let before = self.ledger.state.progress().clone();
        let progress = Progress {
            epoch: epoch.id,
            records: before.records + self.pending.records,
            published: before.published || visible,
            time: Some(format!("{:.3}", jiff::Timestamp::now())),
            last: (epoch.last, epoch.complete),
            ..before.clone()
        };
        let (transactions, others): (Vec<usize>, Vec<usize>) =
            (0..self.emitters.len()).partition(|&index| self.commit_of(index) == Commit::Transaction);
        if durable {
            let in_doubt = (!transactions.is_empty()).then(|| Box::new(before));
            self.save(Progress { in_doubt, ..progress.clone() })?;
            self.ledger.stored_counts = Some((epoch.id, self.metrics.update(|figures| figures.counts.clone())));
            crash_point("state-stored");
        }

        for &index in transactions.iter().chain(&others) {
            let changes = self.emitters[index].handle.commit()?;
            self.change(Part::Emitter(self.emitters[index].id.clone()), changes);
            crash_point("emitter-committed");
        }
        if settles {
            if let Some(queue) = &mut self.queue {
                queue.commit(self.pending.types.as_deref())?;
                crash_point("letters-committed");
            }
            if !durable || !transactions.is_empty() || !self.pending.changes.is_empty() {
                self.save(progress)?;
            }
            crash_point("settled");
            self.ledger.counts = self.metrics.update(|figures| {
                figures.checkpoints += 1;
                figures.last_checkpoint = Some((Instant::now(), began.elapsed()));
                figures.counts.clone()
            });
        }

        self.metrics.worked(Station::Checkpoint, began, 0, 0);

        let mut feedback = self.feedback.lock();
        feedback.settled_at = Some(Instant::now());
        feedback.holding = !holders.is_empty();
        // Emitters that roll at different times might never all be empty at once, so the first takes the others along.
        feedback.flush_next = !settles && self.pending.holders.iter().any(|earlier| !holders.contains(earlier));
        feedback.acknowledgements.extend(settles.then_some(epoch.positions));
        self.pending.holders = holders;
        Ok(())
    }

    fn save(&mut self, progress: Progress) -> Result<()> {
        self.pending.records = 0;
        self.ledger.state.save(progress, &std::mem::take(&mut self.pending.changes))
    }
}
