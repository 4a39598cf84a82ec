//! The progress bar.

use std::{
    io::IsTerminal,
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    engine::{Figures, Metrics},
    terminal::{self, counted, grouped},
};

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// Shows a bar on stderr while `work` runs, if that is a terminal.
pub fn with_bar<R>(metrics: &Metrics, work: impl FnOnce() -> R) -> R {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let (working, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut shown: Option<Bar> = None;
            // A run that ends before the first tick shows no bar at all.
            while done.recv_timeout(REDRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
                shown.get_or_insert_with(Bar::new).show(&metrics.figures());
            }
        });
        let outcome = work();
        drop(working);
        outcome
    })
}

struct Bar {
    bar: ProgressBar,
    /// When the pass over the input began, and the progress last shown.
    pass: (Instant, u64),
}

impl Bar {
    fn new() -> Self {
        let bar = ProgressBar::no_length();
        terminal::set_bar(Some(bar.clone()));
        Self { bar, pass: (Instant::now() - REDRAW_EVERY, 0) }
    }

    fn show(&mut self, figures: &Figures) {
        let counts = &figures.counts;
        if counts.progress < self.pass.1 {
            self.pass.0 = Instant::now() - REDRAW_EVERY;
            self.bar.reset_eta();
        }
        self.pass.1 = counts.progress;
        let rate = grouped((counts.read as f64 / self.pass.0.elapsed().as_secs_f64()) as u64);
        let message = match (figures.surveying, counts.rejected) {
            (true, _) => "scanning for column types".into(),
            (false, 0) => format!("{}, {rate}/s", counted(counts.read, "record")),
            (false, rejected) => {
                format!("{}, {rate}/s, {} rejected", counted(counts.read, "record"), grouped(rejected))
            }
        };
        let template = match figures.total {
            Some(_) => "{percent:>3}% {wide_bar} {msg}, {eta} left",
            None => "{spinner} {msg}, {elapsed}",
        };
        self.bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        self.bar.set_message(message);
        self.bar.update(|state| {
            state.set_len(figures.total.unwrap_or(u64::MAX));
            state.set_pos(counts.progress);
        });
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        terminal::set_bar(None);
    }
}
