//! What a run has done so far.

use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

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

#[derive(Debug, Clone, Default)]
pub struct Figures {
    pub counts: Counts,
    pub total: Option<u64>,
    /// The input is only being scanned for its types.
    pub surveying: bool,
    pub checkpoints: u64,
    /// CPU time in stages that only one thread can be in.
    pub serial: Duration,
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
