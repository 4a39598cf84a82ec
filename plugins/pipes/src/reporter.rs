//! A run's counts by status, in a JSON file.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    time::Duration,
};

use arrow_array::RecordBatch;
use jiff::Timestamp;
use parking_lot::Mutex;
use pipeyard_plugin::{
    Commit, Component, Context, Emitter, EmitterPlan, EmitterStart, Epoch, Error, Host, Prepared, Reject, Result,
    RunFacts, Unencoded, documents::Outcome,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const SHORTEST_INTERVAL_MS: u64 = 100;

/// Keeps a JSON file up to date with how many of this run's documents ended in each status.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// The file. It is replaced atomically. Under `--shard`, the shard's number is added to its name.
    #[schemars(length(min = 1))]
    status_file: String,
    /// The time between updates. Less than 100 counts as 100.
    #[serde(default)]
    report_update_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Phase {
    Started,
    Completed,
    Crashed,
}

struct Status {
    path: PathBuf,
    started: Timestamp,
    counts: BTreeMap<String, u64>,
    phase: Phase,
    /// The iterator reached its end, so the counts add up to the total.
    is_whole: bool,
    is_stale: bool,
}

impl Status {
    fn save(&mut self) -> Result<()> {
        let total_status = if self.is_whole { "COMPLETED" } else { "NOT_COMPLETED" };
        let crash = "the run failed before its end; its log has the cause";
        let status = json!({
            "started": format!("{:.3}", self.started),
            "lastUpdate": format!("{:.3}", Timestamp::now()),
            "totalCountResult": {"totalCount": self.counts.values().sum::<u64>(), "status": total_status},
            "statusCounts": self.counts,
            "asyncStatus": self.phase,
            "crashMessage": if self.phase == Phase::Crashed { crash } else { "" },
        });
        let staged = self.path.with_file_name(format!(".{}.new", self.path.file_name().unwrap_or_default().display()));
        let write = || {
            self.path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&staged, format!("{status:#}\n"))?;
            fs::rename(&staged, &self.path)
        };
        write().context(|| format!("cannot write {}", self.path.display()))?;
        self.is_stale = false;
        Ok(())
    }
}

pub struct StatusFile {
    status: Arc<Mutex<Status>>,
    /// Dropping it ends the thread that updates the file.
    _updates: Sender<()>,
}

impl Component for StatusFile {
    const NAME: &str = "file-system-reporter";
    const EXAMPLE: &str = r#"{"statusFile": "status.json", "reportUpdateMs": 1000}"#;
    type Options = Options;
}

impl Emitter for StatusFile {
    type Encoder = Unencoded;

    fn plan(options: &Options, _: &RunFacts, _: &Host) -> Result<EmitterPlan> {
        if options.status_file.ends_with('/') {
            return Err(Error::option("statusFile", "`statusFile` must name a file, not a folder"));
        }
        Ok(EmitterPlan { location: options.status_file.clone(), commit: Commit::Idempotent, ..EmitterPlan::default() })
    }

    fn open(options: &Options, start: EmitterStart, _: &Host) -> Result<(Self, Unencoded)> {
        let shard = start.facts.shard.map(|shard| format!(".{}", shard.index)).unwrap_or_default();
        let mut status = Status {
            path: format!("{}{shard}", options.status_file).into(),
            started: Timestamp::now(),
            counts: BTreeMap::new(),
            phase: Phase::Started,
            is_whole: false,
            is_stale: true,
        };
        status.save()?;
        let (status, (updates, stop)) = (Arc::new(Mutex::new(status)), mpsc::channel());
        let (shared, interval) =
            (status.clone(), Duration::from_millis(options.report_update_ms.max(SHORTEST_INTERVAL_MS)));
        std::thread::Builder::new().spawn(move || {
            while stop.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let mut status = shared.lock();
                if status.is_stale {
                    status.save().unwrap_or_else(|error| log::warn!("{error}"));
                }
            }
        })?;
        Ok((Self { status, _updates: updates }, Unencoded))
    }

    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<Vec<Reject>> {
        let mut status = self.status.lock();
        for batch in &batches {
            for outcome in Outcome::all(batch)? {
                *status.counts.entry(outcome.status).or_default() += 1;
                status.is_stale = true;
            }
        }
        Ok(Vec::new())
    }

    fn prepare(&mut self, epoch: &Epoch) -> Result<Prepared> {
        if epoch.last {
            let mut status = self.status.lock();
            (status.phase, status.is_whole) = (Phase::Completed, epoch.complete);
            status.save()?;
        }
        Ok(Prepared::default())
    }
}

impl Drop for StatusFile {
    fn drop(&mut self) {
        let mut status = self.status.lock();
        if status.phase == Phase::Started {
            status.phase = Phase::Crashed;
            status.save().unwrap_or_else(|error| log::warn!("{error}"));
        }
        // The thread must not write over the file of a reporter that is opened after an outage.
        status.is_stale = false;
    }
}
