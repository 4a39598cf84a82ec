//! What a run has done so far.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::state::Stage;

const LATEST_REJECTS: usize = 20;
/// A plugin that put data into its causes must not make the metrics grow without end.
const MOST_CAUSES: usize = 200;

/// Counts that go back when a run starts over or returns to a checkpoint.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    pub read: u64,
    pub rejected: u64,
    /// By emitter, in the spec's order.
    pub written: Vec<u64>,
    /// In the source's own units, out of [`Figures::total`].
    pub progress: u64,
}

impl Counts {
    /// Records that reached the emitter that took the most.
    pub fn most_written(&self) -> u64 {
        self.written.iter().copied().max().unwrap_or(0)
    }
}

/// A place where time is spent, in the order that records pass them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Station {
    Read,
    Decode,
    /// By its place in the spec, and whether this is its ordered half.
    Transform(usize, bool),
    Gather,
    /// By its place in the spec, and whether this is the write rather than the encoding.
    Emitter(usize, bool),
    Checkpoint,
}

impl Station {
    /// Whether only one thread can be in it.
    pub fn is_serial(self) -> bool {
        !matches!(self, Self::Decode | Self::Transform(_, false) | Self::Emitter(_, false))
    }
}

/// Totals of one station. Unlike [`Counts`], they only ever rise.
#[derive(Debug, Clone, Default)]
pub struct Traffic {
    pub records: u64,
    pub bytes: u64,
    /// Summed over threads.
    pub busy: Duration,
    /// How long its output waited for the next station's turn, summed over parcels.
    pub blocked: Duration,
}

/// A rejected record, without its data.
#[derive(Debug, Clone)]
pub struct RejectNote {
    pub time: SystemTime,
    pub stage: Stage,
    pub cause: String,
    pub position: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Figures {
    pub counts: Counts,
    pub total: Option<u64>,
    /// Every component is open.
    pub ready: bool,
    /// The input is only being scanned for its types.
    pub surveying: bool,
    pub checkpoints: u64,
    /// When the last one ended, and how long it took.
    pub last_checkpoint: Option<(Instant, Duration)>,
    pub lag: Option<u64>,
    pub watermark: Option<i64>,
    pub stations: BTreeMap<Station, Traffic>,
    /// By stage and cause.
    pub reject_totals: BTreeMap<(String, String), u64>,
    pub latest_rejects: VecDeque<RejectNote>,
    /// CPU time in stages that only one thread can be in.
    pub serial: Duration,
}

impl Figures {
    pub fn at(&mut self, station: Station) -> &mut Traffic {
        self.stations.entry(station).or_default()
    }

    pub fn note_reject(&mut self, note: RejectNote, count: u64) {
        self.counts.rejected += count;
        let mut key = (note.stage.to_string(), note.cause.clone());
        if self.reject_totals.len() >= MOST_CAUSES && !self.reject_totals.contains_key(&key) {
            key.1 = "other".into();
        }
        *self.reject_totals.entry(key).or_default() += count;
        self.latest_rejects.truncate(LATEST_REJECTS - 1);
        self.latest_rejects.push_front(note);
    }
}

#[derive(Default)]
pub struct Metrics(Mutex<Figures>);

impl Metrics {
    pub fn figures(&self) -> Figures {
        self.0.lock().clone()
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut Figures) -> R) -> R {
        change(&mut self.0.lock())
    }

    /// Adds a station's work that began at `began` and ends now.
    pub fn worked(&self, station: Station, began: Instant, records: u64, bytes: usize) {
        let mut figures = self.0.lock();
        let traffic = figures.at(station);
        traffic.busy += began.elapsed();
        (traffic.records, traffic.bytes) = (traffic.records + records, traffic.bytes + bytes as u64);
    }

    pub fn serially<R>(&self, work: impl FnOnce() -> R) -> R {
        let began = cpu_time(ClockId::ThreadCPUTime);
        let outcome = work();
        let spent = cpu_time(ClockId::ThreadCPUTime).saturating_sub(began);
        self.update(|figures| figures.serial += spent);
        outcome
    }
}

pub fn process_cpu_time() -> Duration {
    cpu_time(ClockId::ProcessCPUTime)
}

fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
