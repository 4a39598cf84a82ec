//! Opens the emitters, and completes or discards whatever a crash left half done.
//!
//! Staged output survives a kill, so its commit is simply repeated. A transaction does not, but it records its epoch
//! where it writes. The first transactional emitter commits before anything else does, and so decides: if its epoch is
//! missing, nothing of that checkpoint was published, and the state goes back one. Any further transactional emitter
//! has its records spooled in the state file, and is given them again.

use std::collections::BTreeMap;

use pipeyard_plugin::{Commit, EmitterStart, Epoch, Result, State, raw::EmitterHandle};

use super::{crash_point, stages::OpenEmitter};
use crate::{
    pipeline::Pipeline,
    spec::ComponentSpec,
    state::{CheckpointFile, Part, Progress, rows},
};

fn transactional(pipeline: &Pipeline) -> impl Iterator<Item = (&String, &ComponentSpec)> {
    let emitters = pipeline.emitters.iter().filter(|_| pipeline.facts.checkpointed);
    emitters.filter(|(_, emitter)| emitter.plan.commit == Commit::Transaction).map(|(id, emitter)| (id, &emitter.spec))
}

fn writer(progress: &Progress, emitter_id: &str) -> String {
    format!("{}-{emitter_id}", progress.id)
}

/// Decides a checkpoint that is in doubt. The saved state can be trusted afterwards.
pub fn settle_doubt(pipeline: &Pipeline, state: &mut CheckpointFile) -> Result<()> {
    let progress = state.progress().clone();
    let Some(before) = &progress.in_doubt else { return Ok(()) };
    let mut changes = BTreeMap::new();
    for (index, (id, spec)) in transactional(pipeline).enumerate() {
        let emitter = pipeline.services.emitter(spec)?;
        if emitter.last_committed(&writer(&progress, id))? >= Some(progress.epoch) {
            continue;
        }
        if index == 0 {
            return state.roll_back();
        }
        let part = Part::Emitter(id.clone());
        open(pipeline, &emitter, id, state.state_before(&part)?, &progress, before.at_top() && before.from_top)?;
        emitter.commit()?;
        // Rows that it refuses again became dead letters the first time.
        state.spooled(&part, |bytes| emitter.encode(&rows::from_bytes(&bytes)?.into())?.block.write().map(drop))?;
        let mut epoch = Epoch::default();
        (epoch.id, epoch.flush, (epoch.last, epoch.complete)) = (progress.epoch, progress.last.0, progress.last);
        epoch.positions = state.changes_in_doubt(&Part::Source)?;
        let mut changed = emitter.prepare(&epoch)?.changes;
        changed.extend(emitter.commit()?);
        changes.insert(part, changed);
        crash_point("redelivered");
    }
    state.save(Progress { in_doubt: None, ..progress }, &changes)
}

pub fn open_emitters(pipeline: &Pipeline, state: &mut CheckpointFile, from_top: bool) -> Result<Vec<OpenEmitter>> {
    let progress = Progress { from_top, ..state.progress().clone() };
    let (mut emitters, mut changes) = (Vec::new(), BTreeMap::new());
    for (id, step) in &pipeline.emitters {
        let (part, handle) = (Part::Emitter(id.clone()), pipeline.services.emitter(&step.spec)?);
        open(pipeline, &handle, id, state.state(&part)?, &progress, from_top)?;
        changes.insert(part, handle.commit()?);
        crash_point("emitter-recovered");
        if pipeline.position_keeper() == Some(id) {
            *pipeline.services.position_keeper.lock() = Some(handle.clone());
        }
        let spooled = transactional(pipeline).skip(1).any(|(other, _)| other == id);
        emitters.push(OpenEmitter { id: id.clone(), handle, spooled });
    }
    state.save(progress, &changes)?;
    Ok(emitters)
}

fn open(
    pipeline: &Pipeline,
    emitter: &EmitterHandle,
    id: &str,
    state: State,
    progress: &Progress,
    from_top: bool,
) -> Result<()> {
    let mut start = EmitterStart::default();
    (start.facts, start.state, start.from_top) = (pipeline.facts.clone(), state, from_top);
    start.facts.group = pipeline.source.plan.group.clone().filter(|_| pipeline.position_keeper() == Some(id));
    start.writer = pipeline.facts.checkpointed.then(|| writer(progress, id));
    emitter.open(&start)
}
