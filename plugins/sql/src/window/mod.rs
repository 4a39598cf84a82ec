//! `window-transform`. The parallel half sums each batch up, and the ordered half merges those summaries.

mod aggregate;
mod collected;
mod float_sum;
mod groups;
mod layout;
mod options;
mod panes;
mod recipe;
mod running;
mod sessions;
mod summary;
mod totals;

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use datafusion_common::arrow::{
    array::RecordBatch,
    datatypes::{FieldRef, Schema, SchemaRef},
};
use groups::{Groups, Store};
use layout::{Evaluated, Layout, holds_results};
pub use options::Options;
use options::Shape;
use pipeyard_plugin::{
    Component, Epoch, Error, Host, Records, Result, RunFacts, Snapshot, StatefulTransform, Transform, TransformPlan,
    TransformStart, WorkAhead,
};
use recipe::Recipe;
use serde::{Deserialize, Serialize};
use summary::Summary;

use crate::{
    event_time::{LATE, instant, time_text},
    expr::Faults,
    language::Plans,
    state::{Journal, latest_types, refuse_shards},
};

/// Before any window has closed.
const NEVER: i64 = i64::MIN;

#[derive(Clone)]
pub struct Summariser(Arc<Shared>);

struct Shared {
    recipe: Recipe,
    /// Set if the rows themselves close windows.
    lateness: Option<i64>,
    layouts: Plans<Layout>,
    /// Windows that end by this time are closed. The parallel half may see an earlier value.
    closed: AtomicI64,
}

impl Shared {
    fn layout(&self, input: &SchemaRef) -> Result<Arc<Layout>> {
        self.layouts.get(input, || Layout::new(&self.recipe, input))
    }

    fn summarise(&self, layout: &Layout, batch: &Evaluated) -> Result<Summary> {
        Ok(Summary::new(self.recipe.shape, self.lateness, layout, batch, self.closed.load(Relaxed))?)
    }
}

pub enum Work {
    Rows(Box<Summarised>),
    Done(Records),
}

pub struct Summarised {
    batch: RecordBatch,
    layout: Arc<Layout>,
    evaluated: Evaluated,
    summary: Summary,
}

impl WorkAhead for Summariser {
    type Work = Work;

    fn work(&self, batch: &RecordBatch) -> Result<Work> {
        if crate::is_blank(batch) || holds_results(batch) {
            return self.0.recipe.output.apply(batch).map(Work::Done);
        }
        let layout = self.0.layout(batch.schema_ref())?;
        let evaluated = layout.evaluate(batch)?;
        let summary = self.0.summarise(&layout, &evaluated)?;
        Ok(Work::Rows(Box::new(Summarised { batch: batch.clone(), layout, evaluated, summary })))
    }
}

pub struct Window {
    shared: Arc<Shared>,
    follows_watermarks: bool,
    closes_at_end: bool,
    /// `None` until the input's columns are known.
    open: Option<Open>,
    has_given: bool,
    journal: Journal,
}

struct Open {
    layout: Arc<Layout>,
    store: Box<dyn Store>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Facts {
    closed_through_micros: i64,
    /// The types in which the journal is spelled.
    columns: Vec<FieldRef>,
}

impl Open {
    fn new(shape: Shape, layout: Arc<Layout>, held: Option<Groups>) -> Result<Self> {
        let mut store: Box<dyn Store> = match shape {
            Shape::Fixed(grid) => Box::new(panes::Panes::new(grid, layout.no_totals()?)),
            Shape::Sessions { .. } => Box::new(sessions::Sessions::new(layout.no_totals()?)),
        };
        held.iter().for_each(|groups| store.absorb(groups));
        Ok(Self { layout, store })
    }
}

impl Window {
    pub fn restore(options: &Options, start: &TransformStart) -> Result<(Self, Summariser)> {
        let RunFacts { endless, watermarks, preview, .. } = start.facts;
        let (journal, facts, content) = Journal::open::<Facts>(start)?;
        let closed = facts.as_ref().map_or(NEVER, |facts| facts.closed_through_micros);
        let shared = Arc::new(Shared {
            recipe: Recipe::new(options)?,
            lateness: Some(options.lateness()?).filter(|_| endless && !watermarks),
            layouts: Plans::default(),
            closed: AtomicI64::new(closed),
        });
        let mut open = None;
        if let Some(facts) = facts.filter(|_| !content.is_empty()) {
            let layout = shared.layout(&Arc::new(Schema::new(facts.columns)))?;
            let Open { layout, store } = open.insert(Open::new(shared.recipe.shape, layout, None)?);
            let mut content = &content[..];
            while !content.is_empty() {
                store.absorb(&Groups::read(&mut content, layout.no_totals()?));
            }
            // The journal still has the groups of windows that have closed since.
            store.close(closed, closed, &mut |_| {});
        }
        let closes_at_end = !watermarks || preview;
        let window = Self {
            shared: shared.clone(),
            follows_watermarks: watermarks,
            closes_at_end,
            open,
            has_given: false,
            journal,
        };
        Ok((window, Summariser(shared)))
    }

    fn closed(&self) -> i64 {
        self.shared.closed.load(Relaxed)
    }

    /// Adds groups to the store, once both are in the same types.
    fn absorb(&mut self, mut groups: Groups, layout: &Arc<Layout>) -> Result<()> {
        let shape = self.shared.recipe.shape;
        let mut open = self.open.take().map_or_else(|| Open::new(shape, layout.clone(), None), Ok)?;
        let common = latest_types(&open.layout.used, &layout.used);
        if common != open.layout.used {
            let common = self.shared.layout(&Arc::new(Schema::new(common)))?;
            let held = open.layout.retyped(open.store.export(), &common)?;
            open = Open::new(shape, common, Some(held))?;
            self.journal.start_afresh();
        }
        if layout.used != open.layout.used {
            groups = layout.retyped(groups, &open.layout)?;
        }
        if groups.len() > 0 {
            self.journal.add(|out| groups.write(out));
            open.store.absorb(&groups);
        }
        self.open = Some(open);
        Ok(())
    }

    fn close_through(&mut self, time: i64) -> Result<Records> {
        let (from, mut records) = (self.shared.closed.fetch_max(time, Relaxed), Records::default());
        let Some(open) = self.open.as_mut().filter(|_| time > from) else { return Ok(records) };
        let mut results = Vec::new();
        open.store.close(from, time, &mut |closed| results.push(open.layout.results(&closed)));
        for results in results {
            records.extend(self.shared.recipe.output.apply(&results?)?);
            self.has_given = true;
        }
        if open.store.is_sparse() {
            *open = Open::new(self.shared.recipe.shape, open.layout.clone(), Some(open.store.export()))?;
        }
        if open.store.last_end().is_none() {
            self.journal.start_afresh();
        }
        Ok(records)
    }

    fn finish(&mut self) -> Result<Records> {
        let Some(Open { layout, store }) = &self.open else { return Ok(Records::default()) };
        match store.last_end() {
            Some(end) if self.closes_at_end => self.close_through(end),
            _ if self.has_given => Ok(Records::default()),
            // An output with no rows still has columns.
            _ => {
                let none = Groups { keys: Default::default(), spans: Vec::new(), totals: layout.no_totals()? };
                self.shared.recipe.output.apply(&layout.results(&none)?)
            }
        }
    }

    fn late(&self, column: &str, time: i64) -> String {
        let remedy = match self.shared.lateness {
            Some(_) => "raise `latenessMs` to wait longer",
            None if self.follows_watermarks => "raise the source's `watermarks.latenessMs` to wait longer",
            None => "an earlier run reached the end of the input and closed it",
        };
        format!("the row is late: `{column}` is {}, and its window has closed ({remedy})", time_text(time))
    }
}

impl Component for Window {
    const NAME: &str = "window-transform";
    const EXAMPLE: &str =
        r#"{"timeColumn": "at", "tumblingMs": 60000, "groupBy": ["shop"], "aggregates": {"total": "sum(amount)"}}"#;
    type Options = Options;
}

impl StatefulTransform for Window {
    type Ahead = Summariser;

    fn plan(options: &Options, facts: &RunFacts) -> Result<TransformPlan> {
        let used_columns = Some(Recipe::new(options)?.used_columns);
        options.lateness()?;
        refuse_shards(facts)?;
        if (facts.endless || facts.watermarks) && !facts.checkpointed && !facts.preview {
            return Err(Error::new(
                "with this source, windows are still open when the run stops, and their rows would be lost: add a \
                 `checkpoint` to keep them",
            ));
        }
        Ok(TransformPlan { used_columns, free_options: vec!["latenessMs".into()], ..Default::default() })
    }

    fn open(options: &Options, start: TransformStart, _: &Host) -> Result<(Self, Summariser)> {
        Self::restore(options, &start)
    }

    fn apply(&mut self, work: Work) -> Result<Records> {
        let Summarised { batch, layout, mut evaluated, mut summary } = match work {
            Work::Rows(work) => *work,
            Work::Done(records) => return Ok(records),
        };
        if summary.deadline <= self.closed() {
            summary = self.shared.summarise(&layout, &evaluated)?;
        }
        let late = |&row: &u32| (row, self.late(&layout.time.name, evaluated.times[row as usize]));
        evaluated.faults.add(Faults::from_iter(summary.late.iter().map(late)).of_kind(LATE));
        let mut records = Records { batches: Vec::new(), rejects: evaluated.faults.reject(&batch)? };
        self.absorb(summary.groups, &layout)?;
        records.extend(self.close_through(summary.closed)?);
        Ok(records)
    }

    fn advance(&mut self, time: i64) -> Result<Records> {
        self.close_through(instant(time))
    }

    fn snapshot(&mut self, epoch: &Epoch) -> Result<Snapshot> {
        let records = if epoch.complete { self.finish()? } else { Records::default() };
        let columns = self.open.as_ref().map(|open| open.layout.used.clone()).unwrap_or_default();
        let facts = Facts { closed_through_micros: self.closed(), columns };
        let held = self.open.iter().filter(|open| open.store.last_end().is_some());
        let changes =
            self.journal.snapshot(epoch, &facts, |out| held.for_each(|open| open.store.export().write(out)))?;
        Ok(Snapshot { changes, records })
    }
}
