//! All that the host says goes through here, so that no secret gets out.

mod secrets;

use std::{
    collections::HashSet,
    io::{self, Write},
    sync::LazyLock,
};

use indicatif::ProgressBar;
use log::{Level, LevelFilter};
use parking_lot::Mutex;
use pipeyard_plugin::{Error, ErrorKind, Result};
pub use secrets::{learn_secrets, redact};

const REMEMBERED_LINES: usize = 1000;

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn start_log(quiet: bool) {
    // Fails only if this was done before.
    let _ = log::set_logger(&Stderr);
    log::set_max_level(if quiet { LevelFilter::Warn } else { LevelFilter::Info });
}

/// While a bar is set, log lines are printed above it.
pub fn set_bar(bar: Option<ProgressBar>) {
    *BAR.lock() = bar;
}

/// Prints a command's result, and a line end, on stdout.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    writeln!(io::stdout().lock(), "{}", text.as_ref()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::of(ErrorKind::Closed, error),
        _ => Error::from(error).context("cannot write to stdout"),
    })
}

/// Spells out control characters, so that data cannot steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_debug().collect() } else { vec![c] }).collect()
}

/// As in `1,234,567`.
pub fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// As in `1 record` and `2 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record) {
        static SAID: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
        let label = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        let text = redact(&record.args().to_string());
        let line = format!("{label}{}\n", text.lines().map(printable).collect::<Vec<_>>().join("\n"));
        // A second pass over the input would repeat its remarks.
        let mut said = SAID.lock();
        if said.len() >= REMEMBERED_LINES {
            said.clear();
        }
        if said.insert(line.clone()) {
            // With stderr gone there is nobody left to tell.
            let write = || drop(io::stderr().write_all(line.as_bytes()));
            BAR.lock().as_ref().map_or_else(write, |bar| bar.suspend(write));
        }
    }

    fn flush(&self) {}
}
