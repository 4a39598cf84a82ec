//! Gives chunks that are decoded on many threads the types of one stream. See [`Typing`] for the modes.
//!
//! Evidence is merged in the order that chunks were cut, so the result does not depend on which thread is faster.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::RecordBatch;
use parking_lot::{Condvar, Mutex, MutexGuard};
use pipeyard_codec::{BadRecord, Decoded, Decoder};
use pipeyard_plugin::{Changes, Result, SourceStart, TYPES_KEY, Typing};

use crate::data_error;

pub struct Typer<D: Decoder> {
    pub decoder: Arc<D>,
    mode: Typing,
    types: Mutex<Types<D>>,
    turn_passed: Condvar,
}

struct Types<D: Decoder> {
    evidence: D::Evidence,
    /// `None` until a chunk has shown a column.
    plan: Option<Arc<D::Plan>>,
    surveying: bool,
    unreported: bool,
    issued: u64,
    /// The first chunk whose evidence is not merged yet.
    turn: u64,
    /// The evidence of chunks that finished before their turn.
    early: BTreeMap<u64, Vec<D::Evidence>>,
}

impl<D: Decoder> Types<D> {
    /// Makes the first plan. One without columns is not kept, so that the next chunk tries again.
    fn settle(&mut self, decoder: &D, evidence: &[D::Evidence]) -> Result<Arc<D::Plan>> {
        evidence.iter().for_each(|evidence| self.unreported |= decoder.merge(&mut self.evidence, evidence));
        let plan = Arc::new(decoder.plan(&self.evidence).map_err(data_error)?);
        self.plan = Some(plan.clone()).filter(|plan| !decoder.schema(plan).fields().is_empty());
        Ok(plan)
    }
}

/// One chunk's place in the stream. Dropping it unused lets later chunks go on.
pub struct Ticket<D: Decoder> {
    typer: Arc<Typer<D>>,
    number: u64,
    handed_in: bool,
}

#[derive(Default)]
pub struct Typed {
    /// For each piece; none if `widened`.
    pub pieces: Vec<(RecordBatch, Vec<BadRecord>)>,
    pub changes: Changes,
    pub widened: bool,
}

impl<D: Decoder> Typer<D> {
    pub fn new(decoder: D, start: &SourceStart) -> Result<Arc<Self>> {
        let saved: Option<D::Evidence> = start.state.get(TYPES_KEY)?;
        let plan = saved.as_ref().map(|evidence| decoder.plan(evidence).map_err(data_error)).transpose()?;
        let types = Types {
            evidence: saved.unwrap_or_default(),
            plan: plan.filter(|plan| !decoder.schema(plan).fields().is_empty()).map(Arc::new),
            surveying: start.typing == Typing::Survey,
            unreported: true,
            issued: 0,
            turn: 0,
            early: BTreeMap::new(),
        };
        // A survey has seen every field, so no chunk need wait to learn of a new one.
        let mode = if start.surveyed { Typing::Fixed } else { start.typing };
        Ok(Arc::new(Self { decoder: Arc::new(decoder), mode, types: Mutex::new(types), turn_passed: Condvar::new() }))
    }

    /// Whether the next chunk alone will settle the types, and so should be a large one.
    pub fn wants_sample(&self) -> bool {
        let types = self.types.lock();
        matches!(self.mode, Typing::AddColumns | Typing::Fixed) && types.plan.is_none() && types.issued == 0
    }

    /// Takes the types from pieces that will not be decoded here, before any ticket is given out.
    pub fn learn(&self, evidence: &[D::Evidence], changes: &mut Changes) -> Result<()> {
        let mut types = self.types.lock();
        types.settle(&self.decoder, evidence)?;
        changes.set(TYPES_KEY, &types.evidence)
    }

    pub fn ticket(self: &Arc<Self>) -> Ticket<D> {
        let mut types = self.types.lock();
        types.issued += 1;
        Ticket { typer: self.clone(), number: types.issued - 1, handed_in: false }
    }

    /// Reports what the evidence leaves in doubt.
    pub fn review(&self) -> Result<()> {
        let types = self.types.lock();
        if types.issued > 0 {
            self.decoder.review(&types.evidence).map_err(data_error)?.iter().for_each(|remark| log::warn!("{remark}"));
        }
        Ok(())
    }
}

impl<D: Decoder> Ticket<D> {
    /// `blame` names the piece in an error.
    pub fn decode(
        mut self,
        pieces: &[D::Chunk],
        blame: &dyn Fn(usize, pipeyard_codec::Error) -> pipeyard_plugin::Error,
    ) -> Result<Typed> {
        let typer = self.typer.clone();
        let decoder = &*typer.decoder;
        let survey = |index: usize| decoder.survey(&pieces[index]).map_err(|error| blame(index, error));
        let survey_all = || (0..pieces.len()).map(survey).collect::<Result<Vec<_>>>();
        let decode_all = |plan: &D::Plan| -> Result<Vec<Decoded<D::Evidence>>> {
            let decode = |(index, piece)| decoder.decode(plan, piece).map_err(|error| blame(index, error));
            pieces.iter().enumerate().map(decode).collect()
        };
        let Some(plan) = self.plan(survey_all)? else {
            return self.hand_in(survey_all()?, Vec::new());
        };
        let mut decoded = decode_all(&plan)?;
        match typer.mode {
            Typing::Widen | Typing::Survey => {
                typer.types.lock().surveying |= decoded.iter().any(|piece| piece.evidence.is_none() || piece.unsettled);
                let evidence =
                    |(index, piece): (usize, &mut Decoded<_>)| piece.evidence.take().map_or_else(|| survey(index), Ok);
                let evidence = decoded.iter_mut().enumerate().map(evidence).collect::<Result<_>>()?;
                self.hand_in(evidence, decoded)
            }
            Typing::AddColumns => {
                let misfits = decoded.iter().enumerate().filter(|(_, piece)| piece.evidence.is_none());
                let evidence = misfits.map(|(index, _)| survey(index)).collect::<Result<Vec<_>>>()?;
                let latest = self.add_new_fields(&evidence)?;
                if let Some(latest) = latest.filter(|latest| !Arc::ptr_eq(latest, &plan)) {
                    decoded = decode_all(&latest)?;
                }
                self.hand_in(Vec::new(), decoded)
            }
            Typing::Fixed => self.hand_in(Vec::new(), decoded),
        }
    }

    /// The plan to decode by, made from this chunk if it is the first. `None` during a survey.
    fn plan(&self, survey: impl Fn() -> Result<Vec<D::Evidence>>) -> Result<Option<Arc<D::Plan>>> {
        let Typer { decoder, types, turn_passed, .. } = &*self.typer;
        let mut types = types.lock();
        turn_passed
            .wait_while(&mut types, |types| !types.surveying && types.plan.is_none() && types.turn < self.number);
        if types.surveying || types.plan.is_some() {
            return Ok(types.plan.clone().filter(|_| !types.surveying));
        }
        let evidence = MutexGuard::unlocked(&mut types, survey)?;
        let plan = types.settle(decoder, &evidence)?;
        turn_passed.notify_all();
        Ok(Some(plan))
    }

    /// Waits for all earlier chunks, so that a column, once added, is in every later batch.
    fn add_new_fields(&self, evidence: &[D::Evidence]) -> Result<Option<Arc<D::Plan>>> {
        let Typer { decoder, types, turn_passed, .. } = &*self.typer;
        let mut types = types.lock();
        turn_passed.wait_while(&mut types, |types| types.turn < self.number);
        for evidence in evidence {
            if decoder.add_new_fields(&mut types.evidence, evidence) {
                types.unreported = true;
                types.plan = Some(Arc::new(decoder.plan(&types.evidence).map_err(data_error)?));
            }
        }
        Ok(types.plan.clone())
    }

    fn hand_in(&mut self, evidence: Vec<D::Evidence>, decoded: Vec<Decoded<D::Evidence>>) -> Result<Typed> {
        self.handed_in = true;
        let Typer { decoder, types, turn_passed, .. } = &*self.typer;
        let mut guard = types.lock();
        let types = &mut *guard;
        let in_turn = types.turn == self.number;
        types.early.insert(self.number, evidence);
        let mut changed = false;
        while let Some(pieces) = types.early.remove(&types.turn) {
            types.turn += 1;
            pieces.iter().for_each(|evidence| changed |= decoder.merge(&mut types.evidence, evidence));
        }
        turn_passed.notify_all();
        if let Some(plan) = types.plan.as_ref().filter(|_| changed && !types.surveying) {
            types.surveying = decoder.plan(&types.evidence).map_err(data_error)? != **plan;
        }
        types.unreported |= changed;

        let mut typed = Typed { widened: types.surveying, ..Typed::default() };
        // Only chunks in turn report, so that the host never stores older types over newer ones.
        if in_turn && std::mem::take(&mut types.unreported) {
            typed.changes.set(TYPES_KEY, &types.evidence)?;
        }
        if !typed.widened {
            typed.pieces = decoded.into_iter().map(|piece| (piece.batch, piece.bad)).collect();
        }
        Ok(typed)
    }
}

impl<D: Decoder> Drop for Ticket<D> {
    fn drop(&mut self) {
        if !self.handed_in {
            // The run is failing already, and has its own error to report.
            let _ = self.hand_in(Vec::new(), Vec::new());
        }
    }
}
