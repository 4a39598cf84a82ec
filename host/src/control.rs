//! Stopping and waiting: signals, cancellation and the one retry policy.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use pipeyard_plugin::{Error, ErrorKind, Outage, Result};
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGXFSZ},
    flag,
};

use crate::spec::Retry;

const WAKE_EVERY: Duration = Duration::from_millis(20);
/// What never answered is more likely a wrong address than an outage.
const OPENING_BUDGET: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Control {
    /// `None` leaves outages to another process.
    retry: Option<Retry>,
    signal: Arc<AtomicUsize>,
    /// Whether a signal lets the run commit what it has, rather than cancelling it.
    drains: AtomicBool,
    failed: AtomicBool,
    has_opened: AtomicBool,
    retries: AtomicUsize,
}

impl Control {
    pub fn new(retry: Retry) -> Self {
        Self { retry: Some(retry), ..Self::default() }
    }

    pub fn without_retries() -> Self {
        Self::default()
    }

    pub fn watch_signals(&self, drains: bool) -> Result<()> {
        self.drains.store(drains, SeqCst);
        let seen_one = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // Handlers run in this order, so only a second signal finds the flag set.
            flag::register_conditional_shutdown(signal, 128 + signal, seen_one.clone())?;
            flag::register(signal, seen_one.clone())?;
            flag::register_usize(signal, self.signal.clone(), signal as usize)?;
        }
        // A file size limit then fails the write, like a full disk, instead of killing the process.
        flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
        Ok(())
    }

    pub fn signal(&self) -> Option<u8> {
        u8::try_from(self.signal.load(SeqCst)).ok().filter(|&signal| signal != 0)
    }

    pub fn set_failed(&self, failed: bool) {
        self.failed.store(failed, SeqCst);
    }

    /// Every component has been reached once, so outages get the whole budget from now on.
    pub fn set_opened(&self) {
        self.has_opened.store(true, SeqCst);
    }

    pub fn cancelled(&self) -> bool {
        self.failed.load(SeqCst) || (self.signal().is_some() && !self.drains.load(SeqCst))
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancelled() { Err(Error::of(ErrorKind::Cancelled, "the run is stopping")) } else { Ok(()) }
    }

    pub fn retries(&self) -> usize {
        self.retries.load(SeqCst)
    }

    pub fn pause(&self, duration: Duration) -> Result<()> {
        sleep(duration, || self.check_cancelled())
    }

    /// Waits before the next try, or gives up for good.
    pub fn back_off(&self, outage: &Outage) -> Result<()> {
        let Some(retry) = &self.retry else { return Err(Error::transient(&outage.cause)) };
        let has_opened = self.has_opened.load(SeqCst);
        let budget = Duration::from_millis(retry.budget_ms);
        let doubled = retry.first_wait_ms.saturating_mul(1 << outage.failures.saturating_sub(1).min(30));
        // The jitter keeps processes that failed together from coming back together.
        let wait = Duration::from_millis(doubled.min(retry.max_wait_ms)).mul_f64(0.75 + fastrand::f64() / 4.0);
        let wait = wait.max(outage.wait.unwrap_or_default());
        let lasts = outage.lasted.saturating_add(wait);
        if !has_opened && outage.wait.is_none() && lasts > OPENING_BUDGET.min(budget) {
            return Err(Error::new(&outage.cause));
        }
        if lasts > budget {
            return Err(Error::new(format!(
                "{} (gave up after {} tries in {:.0} s; `retry.budgetMs` sets how long to try)",
                outage.cause,
                outage.failures,
                outage.lasted.as_secs_f64()
            )));
        }
        self.retries.fetch_add(1, SeqCst);
        log::warn!("{}; trying again in {:.1} s", outage.cause, wait.as_secs_f64());
        sleep(wait, || match self.signal() {
            Some(_) => Err(Error::new(format!("stopped during an outage: {}", outage.cause))),
            None => self.check_cancelled(),
        })
    }
}

fn sleep(duration: Duration, go_on: impl Fn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    while let Some(left) = duration.checked_sub(began.elapsed()) {
        go_on()?;
        std::thread::sleep(left.min(WAKE_EVERY));
    }
    go_on()
}
