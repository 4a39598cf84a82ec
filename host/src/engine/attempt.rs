//! One opening of a pipeline: from the last checkpoint to the end, a signal or a failure.

use parking_lot::Mutex;
use pipeyard_plugin::{Blob, Commit, Error, Result, SourceStart, TYPES_KEY, Typing};

use super::{
    Ledger, Run, conveyor,
    delivery::{Delivery, Pending},
    documents::Documents,
    feed::Feed,
    intake::Intake,
    recovery,
    rejects::RejectPolicy,
    replay::Replay,
    reports::Reports,
    stages::Stages,
    transforms::open_transforms,
};
use crate::{
    pipeline::Pipeline,
    spec::Policy,
    state::{DeadLetters, Part, QueueWriter},
    terminal::counted,
};

/// Parked work may take this much memory for each thread.
const PARKED_BYTES_A_THREAD: usize = 4 << 20;

pub enum Ending {
    /// All that was read is committed.
    Committed { complete: bool },
    /// The whole input was surveyed, and must be read again with these types.
    Surveyed { types: Blob, took_back: bool },
    /// A signal came during a survey.
    Abandoned,
}

pub fn attempt(run: &Run, ledger: &mut Ledger) -> Result<Ending> {
    let Run { pipeline, metrics, replaying, .. } = *run;
    recovery::settle_doubt(pipeline, &mut ledger.state)?;
    let progress = ledger.state.progress().clone();
    if let Some((_, counts)) = ledger.stored_counts.take().filter(|(epoch, _)| *epoch == progress.epoch) {
        ledger.counts = counts;
    }
    let queue_path = pipeline.on_error.path.as_ref().filter(|_| pipeline.on_error.policy == Policy::DeadLetter);
    let recover = |path: &std::path::PathBuf| {
        QueueWriter::recover(path, pipeline.origin(), &progress, pipeline.facts.checkpointed)
    };
    let mut queue = queue_path.map(recover).transpose()?;
    // Staged output that is begun from the top holds this pass alone, so the queue should too.
    let is_staged = pipeline.emitters.iter().all(|(_, emitter)| emitter.plan.commit == Commit::Staged);
    if let Some(queue) = queue.as_mut().filter(|_| is_staged && pipeline.source.plan.rereadable && !replaying) {
        let earlier = queue.supersede_through(progress.top_epoch)?;
        if earlier > 0 && progress.at_top() {
            let earlier = counted(earlier, "dead letter");
            log::warn!(
                "the queue has {earlier} from an earlier pass over this input; replay none that this pass delivers"
            );
        }
    }

    let mut start = SourceStart::default();
    start.state = ledger.state.state(&Part::Source)?;
    let (mut replay, mut letters) = (None, None);
    if let Some(path) = queue_path.filter(|_| replaying) {
        let stored = DeadLetters::open_existing(path)?.ok_or_else(|| Error::new("the dead-letter queue has gone"))?;
        let (ours, others, last_id) = stored.census(&pipeline.origin())?;
        if others > 0 {
            log::warn!("{} from another input will stay in the queue", counted(others, "dead letter"));
        }
        if ours == 0 {
            return Ok(Ending::Committed { complete: true });
        } else if pipeline.facts.checkpointed && progress.at_top() {
            return Err(Error::new(
                "the next run starts from the top, and would give these records again; run it first",
            ));
        }
        if let Some(types) = stored.types(&pipeline.origin())? {
            start.state.0.entry(TYPES_KEY.into()).or_insert(types.into());
        }
        (replay, letters) = (Some((stored, last_id)), Some(ours));
    }
    if let Some(types) = ledger.surveyed.clone().filter(|_| !start.state.0.contains_key(TYPES_KEY)) {
        start.state.0.insert(TYPES_KEY.into(), types);
        start.surveyed = true;
    }
    let types = start.state.0.get(TYPES_KEY).map(|types| types.0.clone());
    start.typing = typing(pipeline, ledger, replaying, types.is_some());
    (start.facts, start.used_columns, start.replaying) =
        (pipeline.facts.clone(), pipeline.used_columns().filter(|_| !ledger.second_look), replaying);
    start.outputs = pipeline.outputs();
    start.reader = pipeline.facts.checkpointed.then(|| progress.id.clone());
    let source = pipeline.services.source(&pipeline.source.spec)?;
    let opened = source.open(&start)?;
    drop(std::mem::take(&mut start.state));

    let transforms = open_transforms(pipeline, |part| ledger.state.state(part))?;
    // A later attempt may find the positions of this very run in the source's group.
    let resumed = *ledger.resumed.get_or_insert(opened.resumed);
    let from_top = progress.at_top() && !resumed && !replaying && !ledger.exposed;
    let emitters = recovery::open_emitters(pipeline, &mut ledger.state, from_top)?;
    pipeline.services.control.set_opened();
    ledger.in_flow = true;
    metrics.update(|figures| {
        figures.ready = true;
        figures.counts = ledger.counts.clone();
        figures.total = letters.or(opened.total).map(|left| ledger.counts.progress + left);
    });

    let feedback = Mutex::default();
    let mut intake: Box<dyn Intake> = match replay {
        Some((stored, last_id)) => Box::new(Replay::new(stored, source.clone(), pipeline, last_id)),
        None => Box::new(source.clone()),
    };
    if let Some(spec) = &pipeline.documents {
        let state = ledger.state.state(&Part::Documents)?;
        intake = Box::new(Documents::start(pipeline, spec, intake, &state, run.threads, replaying)?);
    }
    let reports = Reports::open(pipeline)?;
    let feed = Feed::new(pipeline, intake, &feedback, progress.epoch);
    let policy = RejectPolicy::new(pipeline, replaying)?;
    let mut pending = Pending::default();
    pending.types = types;
    let feedback = &feedback;
    let delivery =
        Delivery { pipeline, metrics, feedback, ledger, source, emitters, policy, queue, reports, replaying, pending };
    let stages = Stages::new(pipeline, metrics, feed, transforms, delivery, !replaying);
    let emitters_wait = pipeline.emitters.iter().any(|(_, emitter)| emitter.plan.waits);
    let threads =
        run.threads + usize::from(pipeline.source.plan.waits || pipeline.facts.documents) + usize::from(emitters_wait);
    conveyor::run(&stages, threads, threads * PARKED_BYTES_A_THREAD)?;
    stages.feed.lock().acknowledge()?;

    let complete = !stages.feed.lock().was_stopped;
    let Pending { widened, types, .. } = stages.delivery.into_inner().pending;
    match (widened, types) {
        (false, _) => Ok(Ending::Committed { complete }),
        (true, _) if !complete => Ok(Ending::Abandoned),
        (true, Some(types)) if matches!(start.typing, Typing::Widen | Typing::Survey) => {
            Ok(Ending::Surveyed { types: Blob(types), took_back: start.typing == Typing::Widen })
        }
        _ => Err(Error::new(format!("`{}` asked to read its input again out of turn", pipeline.source.spec.name))),
    }
}

fn typing(pipeline: &Pipeline, ledger: &Ledger, replaying: bool, has_types: bool) -> Typing {
    let source = &pipeline.source.plan;
    let published = ledger.state.progress().published || ledger.exposed;
    let may_read_twice =
        source.infers_types && source.rereadable && !source.endless && !replaying && !pipeline.facts.documents;
    match may_read_twice && ledger.surveyed.is_none() {
        // Shards cannot tell each other what they find.
        _ if pipeline.facts.shard.is_some() => Typing::Fixed,
        true if !published && !ledger.second_look && pipeline.can_take_back() => Typing::Widen,
        true if !has_types => Typing::Survey,
        _ if pipeline.emitters.iter().any(|(_, emitter)| emitter.plan.fixed_columns) => Typing::Fixed,
        _ => Typing::AddColumns,
    }
}
