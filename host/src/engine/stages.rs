//! The row of stages between the feed and the delivery.

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use pipeyard_plugin::{Records, Reject, Result, raw::EmitterHandle};

use super::{
    conveyor::{Fed, Line},
    delivery::Delivery,
    feed::Feed,
    metrics::Metrics,
    parcel::{Parcel, Write},
    transforms::OpenTransform,
};
use crate::{
    pipeline::Pipeline,
    state::{Part, Stage, rows},
};

#[derive(Clone)]
pub struct OpenEmitter {
    pub id: String,
    pub handle: EmitterHandle,
    /// Its records are kept until their transaction has committed.
    pub spooled: bool,
}

#[derive(Clone, Copy)]
enum Step {
    Decode,
    Transform(usize),
    TransformInOrder(usize),
    /// For the emitters that take each chunk as it comes.
    EncodeChunk,
    Gather,
    /// For the emitters that want larger blocks.
    EncodeGathered,
    Deliver,
}

pub struct Stages<'a> {
    pipeline: &'a Pipeline,
    metrics: &'a Metrics,
    steps: Vec<Step>,
    transforms: Vec<OpenTransform>,
    emitters: Vec<OpenEmitter>,
    /// For each emitter, whether its records are gathered first.
    gathers: Vec<bool>,
    block_bytes: usize,
    gathered: Mutex<(Vec<RecordBatch>, usize)>,
    pub feed: Mutex<Feed<'a>>,
    pub delivery: Mutex<Delivery<'a>>,
}

impl<'a> Stages<'a> {
    /// Without `may_gather`, each parcel's records stay its own, as those of a replay must.
    pub fn new(
        pipeline: &'a Pipeline,
        metrics: &'a Metrics,
        feed: Feed<'a>,
        transforms: Vec<OpenTransform>,
        delivery: Delivery<'a>,
        may_gather: bool,
    ) -> Self {
        let sizes =
            || pipeline.emitters.iter().map(|(_, emitter)| if may_gather { emitter.plan.block_bytes } else { 0 });
        let block_bytes = sizes().max().unwrap_or(0);
        let mut steps = vec![Step::Decode];
        for (index, transform) in transforms.iter().enumerate() {
            steps.push(Step::Transform(index));
            steps.extend(transform.needs_order().then_some(Step::TransformInOrder(index)));
        }
        steps.push(Step::EncodeChunk);
        if block_bytes > 0 {
            steps.extend([Step::Gather, Step::EncodeGathered]);
        }
        steps.push(Step::Deliver);
        Self {
            pipeline,
            metrics,
            steps,
            transforms,
            emitters: delivery.emitters().to_vec(),
            gathers: sizes().map(|size| size > 0).collect(),
            block_bytes,
            gathered: Mutex::default(),
            feed: Mutex::new(feed),
            delivery: Mutex::new(delivery),
        }
    }

    fn is_ordered(&self, step: Step) -> bool {
        match step {
            Step::TransformInOrder(_) | Step::Gather | Step::Deliver => true,
            Step::Decode | Step::Transform(_) | Step::EncodeChunk | Step::EncodeGathered => false,
        }
    }

    fn run(&self, step: Step, parcel: &mut Parcel) -> Result<()> {
        match step {
            Step::Decode => decode(parcel),
            Step::Transform(index) => self.transforms[index].apply(parcel),
            Step::TransformInOrder(index) => self.transforms[index].apply_in_order(parcel),
            Step::EncodeChunk => self.encode(false, parcel),
            Step::Gather => {
                self.gather(parcel);
                Ok(())
            }
            Step::EncodeGathered => self.encode(true, parcel),
            Step::Deliver => self.delivery.lock().deliver(parcel),
        }
    }

    fn gather(&self, parcel: &mut Parcel) {
        let (batches, bytes) = &mut *self.gathered.lock();
        *bytes += parcel.batch_bytes;
        for batch in parcel.take_records().batches {
            // An empty batch weighs nothing, so an idle stream of them must not pile up.
            if batch.num_rows() > 0 || batches.last().is_none_or(|last| last.schema_ref() != batch.schema_ref()) {
                batches.push(batch);
            }
        }
        if *bytes >= self.block_bytes || parcel.barrier.is_some() {
            (parcel.batches, parcel.batch_bytes) = (std::mem::take(batches), std::mem::take(bytes));
            // These records come from many chunks.
            parcel.position = None;
        }
    }

    fn encode(&self, gathered: bool, parcel: &mut Parcel) -> Result<()> {
        let needed_later = !gathered && self.block_bytes > 0;
        let records: Records = if needed_later { parcel.batches.clone().into() } else { parcel.take_records() };
        if records.batches.is_empty() {
            return Ok(());
        }
        for (index, emitter) in self.emitters.iter().enumerate() {
            if self.gathers[index] != gathered || parcel.entry.emitter().is_some_and(|only| only != emitter.id) {
                continue;
            }
            let encoded = emitter.handle.encode(&records)?;
            let rows = records.rows().saturating_sub(encoded.rejects.iter().map(Reject::count).sum());
            let spool =
                records.batches.iter().filter(|_| emitter.spooled).map(rows::to_bytes).collect::<Result<_>>()?;
            parcel.writes.push(Write { emitter: index, block: encoded.block, rows, bytes: encoded.bytes, spool });
            parcel.add_rejects(Stage::Emitter(emitter.id.clone()), encoded.rejects);
        }
        Ok(())
    }
}

pub fn decode(parcel: &mut Parcel) -> Result<()> {
    let Some(work) = parcel.work.take() else { return Ok(()) };
    let decoded = work.decode()?;
    parcel.read = decoded.records.rows() + decoded.records.rejects.iter().map(Reject::count).sum::<u64>();
    (parcel.widened, parcel.watermark) = (decoded.widened, decoded.watermark);
    parcel.change(Part::Source, decoded.changes);
    parcel.add_records(Stage::Source, decoded.records);
    Ok(())
}

impl Line for Stages<'_> {
    type Item = Parcel;

    fn ordered(&self) -> Vec<bool> {
        self.steps.iter().map(|&step| self.is_ordered(step)).collect()
    }

    fn feed(&self) -> Result<Fed<Parcel>> {
        let has_enough = self.transforms.iter().any(OpenTransform::has_reached_limit);
        self.metrics.serially(|| self.feed.lock().next(has_enough))
    }

    fn work(&self, stage: usize, parcel: &mut Parcel) -> Result<()> {
        let step = self.steps[stage];
        if self.is_ordered(step) { self.metrics.serially(|| self.run(step, parcel)) } else { self.run(step, parcel) }
    }

    fn bytes(&self, parcel: &Parcel) -> usize {
        parcel.bytes()
    }

    fn cancel(&self) {
        self.pipeline.services.control.set_failed(true);
    }
}
