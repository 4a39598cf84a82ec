//! The state file: every component's entries as of the last checkpoint.

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    path::{Path, PathBuf},
};

use pipeyard_plugin::{Blob, Changes, Context, Error, Result, State};
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::database::Format;

const FORMAT: Format = Format {
    noun: "state file",
    magic: i32::from_be_bytes(*b"PYck"),
    version: 1,
    page_bytes: 4 << 10,
    tables: "
        CREATE TABLE progress (only INTEGER PRIMARY KEY CHECK (only = 1), json TEXT NOT NULL);
        CREATE TABLE entries (part TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (part, key));
        -- While an epoch is in doubt: what its changes replaced. A null value was absent.
        CREATE TABLE undo (part TEXT NOT NULL, key TEXT NOT NULL, value BLOB);
        -- Batches that a transactional emitter would need again if its transaction were lost.
        CREATE TABLE spool (id INTEGER PRIMARY KEY, part TEXT NOT NULL, epoch INTEGER NOT NULL, rows BLOB NOT NULL)",
    advice: "restore it from a backup, or delete it to start from the top",
};

/// Whose entries.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Source,
    /// Which documents finished ahead of the iterator's position, and which are to be retried.
    Documents,
    /// By its place among the stateful transforms.
    Transform(usize),
    Emitter(String),
}

impl Part {
    fn name(&self) -> String {
        match self {
            Self::Source => "source".into(),
            Self::Documents => "documents".into(),
            Self::Transform(index) => format!("transform/{index}"),
            Self::Emitter(id) => format!("emitter/{id}"),
        }
    }
}

/// The host's own part of a checkpoint.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Random, and kept through a reset. Staged files and transactions are named by it.
    pub id: String,
    /// Which pipeline this state belongs to; null before the first run and after a reset.
    pub identity: Value,
    /// The last checkpoint's number. It never goes back once that checkpoint has committed.
    pub epoch: u64,
    /// The last epoch before the input was begun from the top.
    pub top_epoch: u64,
    /// Epochs, after the first and up to the second, that were taken back to start over with wider types.
    pub voided: (u64, u64),
    /// Source records covered since the top.
    pub records: u64,
    /// Some output is visible, so the types are frozen.
    pub published: bool,
    /// When the last checkpoint was stored, in RFC 3339.
    pub time: Option<String>,
    /// Whether the emitters were last opened for a run from the top.
    pub from_top: bool,
    /// Whether the last checkpoint ended its run, and whether at the end of the input.
    pub last: (bool, bool),
    /// The progress before the last checkpoint, for as long as that one's transactions may not have committed.
    pub in_doubt: Option<Box<Progress>>,
}

impl Progress {
    fn new() -> Self {
        Self { id: format!("{:016x}", fastrand::u64(..)), ..Self::default() }
    }

    pub fn at_top(&self) -> bool {
        self.epoch == self.top_epoch
    }

    fn back_at_top(&self) -> Self {
        Self { top_epoch: self.epoch, records: 0, published: false, time: None, in_doubt: None, ..self.clone() }
    }
}

pub struct CheckpointFile {
    connection: Connection,
    path: PathBuf,
    progress: Progress,
    /// Closing any handle of a file drops SQLite's locks on it, so this one must outlive the connection.
    _lock: Option<File>,
}

impl CheckpointFile {
    /// For a run without a checkpoint, which still recovers from outages.
    pub fn in_memory() -> Result<Self> {
        Ok(Self { connection: FORMAT.in_memory()?, path: "in memory".into(), progress: Progress::new(), _lock: None })
    }

    /// Makes the file if it is missing, and keeps every other run out of it.
    pub fn lock(path: &Path) -> Result<Self> {
        FORMAT.ensure(path)?;
        let lock = File::open(path).map_err(|error| FORMAT.unreadable(path, error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::new(format!(
                "another run is using the state file {}; wait for it to end, or stop it",
                path.display()
            )),
            TryLockError::Error(error) => Error::from(error).context(format!("cannot lock {}", path.display())),
        })?;
        let opened = Self::peek(path)?.ok_or_else(|| FORMAT.unreadable(path, "it has just been removed"))?;
        Ok(Self { _lock: Some(lock), ..opened })
    }

    /// For looking, also during a run. `None` if there is no state yet.
    pub fn peek(path: &Path) -> Result<Option<Self>> {
        let Some(connection) = FORMAT.open(path)? else { return Ok(None) };
        let read = || -> Result<Progress> {
            let json: Option<String> =
                connection.query_row("SELECT json FROM progress", [], |row| row.get(0)).optional()?;
            Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_else(Progress::new))
        };
        let progress = read().map_err(|error| FORMAT.unreadable(path, error))?;
        Ok(Some(Self { connection, path: path.into(), progress, _lock: None }))
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Binds new state to this pipeline, and refuses another pipeline's.
    pub fn claim(&mut self, identity: Value) -> Result<()> {
        let saved = self.progress.identity.as_object().into_iter().flatten();
        match saved.into_iter().find(|(part, was)| identity[part] != **was) {
            Some((part, was)) if !self.progress.at_top() => Err(Error::new(format!(
                "the state file {} belongs to another pipeline: it has the {part} {was}, and this spec has {}; \
                 give this spec its own `checkpoint.path`, or run `pipeyard checkpoint reset` to start from the top",
                self.path.display(),
                identity[part]
            ))),
            _ if self.progress.identity == identity => Ok(()),
            _ => self.write(Progress { identity, ..self.progress.clone() }, |_| Ok(())),
        }
    }

    pub fn state(&self, part: &Part) -> Result<State> {
        let mut state = State::default();
        state.apply(self.read("SELECT key, value FROM entries WHERE part = ?1", part)?);
        Ok(state)
    }

    /// A part's state as it was before the epoch that is in doubt.
    pub fn state_before(&self, part: &Part) -> Result<State> {
        let mut state = self.state(part)?;
        state.apply(self.read("SELECT key, value FROM undo WHERE part = ?1", part)?);
        Ok(state)
    }

    /// What the epoch that is in doubt changed in a part.
    pub fn changes_in_doubt(&self, part: &Part) -> Result<Changes> {
        self.read("SELECT key, entries.value FROM undo LEFT JOIN entries USING (part, key) WHERE part = ?1", part)
    }

    fn read(&self, query: &str, part: &Part) -> Result<Changes> {
        let entry = |row: &rusqlite::Row| Ok((row.get(0)?, row.get::<_, Option<Vec<u8>>>(1)?.map(Blob::from)));
        let entries =
            self.connection.prepare(query).and_then(|mut query| query.query_map([part.name()], entry)?.collect());
        entries.map(Changes).map_err(|error| FORMAT.unreadable(&self.path, error))
    }

    /// Stores a checkpoint, or what its commit changed. If `progress` is in doubt, [`Self::roll_back`] can undo it;
    /// otherwise what was kept for a doubt is dropped.
    pub fn save(&mut self, progress: Progress, changes: &BTreeMap<Part, Changes>) -> Result<()> {
        let undoable = progress.in_doubt.is_some();
        self.write(progress, |transaction| {
            if !undoable {
                transaction.execute_batch("DELETE FROM undo; DELETE FROM spool")?;
            }
            let mut keep = transaction.prepare_cached(
                "INSERT INTO undo VALUES (?1, ?2, (SELECT value FROM entries WHERE part = ?1 AND key = ?2))",
            )?;
            let mut set = transaction.prepare_cached("INSERT OR REPLACE INTO entries VALUES (?1, ?2, ?3)")?;
            let mut remove = transaction.prepare_cached("DELETE FROM entries WHERE part = ?1 AND key = ?2")?;
            for (part, changes) in changes {
                let part = part.name();
                for (key, value) in &changes.0 {
                    if undoable {
                        keep.execute([&part, key])?;
                    }
                    match value {
                        Some(value) => set.execute(params![part, key, &value.0[..]])?,
                        None => remove.execute([&part, key])?,
                    };
                }
            }
            Ok(())
        })
    }

    /// Takes back the checkpoint that is in doubt.
    pub fn roll_back(&mut self) -> Result<()> {
        let Some(before) = self.progress.in_doubt.clone() else { return Ok(()) };
        self.write(*before, |transaction| {
            transaction.execute_batch(
                "DELETE FROM entries WHERE (part, key) IN (SELECT part, key FROM undo);
                 INSERT INTO entries SELECT * FROM undo WHERE value IS NOT NULL;
                 DELETE FROM undo; DELETE FROM spool",
            )
        })
    }

    /// Takes back every checkpoint since the top. None of them may have published anything.
    pub fn start_over(&mut self) -> Result<()> {
        let voided = (self.progress.top_epoch, self.progress.epoch);
        self.clear(Progress { voided, ..self.progress.back_at_top() })
    }

    /// Forgets all positions, and which pipeline they were for.
    pub fn reset(&mut self) -> Result<()> {
        self.clear(Progress { identity: Value::Null, ..self.progress.back_at_top() })
    }

    fn clear(&mut self, progress: Progress) -> Result<()> {
        self.write(progress, |transaction| {
            transaction.execute_batch("DELETE FROM entries; DELETE FROM undo; DELETE FROM spool")
        })
    }

    /// Keeps rows for the coming checkpoint.
    pub fn spool(&mut self, part: &Part, rows: &[u8]) -> Result<()> {
        let values = params![part.name(), self.progress.epoch + 1, rows];
        self.write(self.progress.clone(), |transaction| {
            transaction.execute("INSERT INTO spool (part, epoch, rows) VALUES (?1, ?2, ?3)", values).map(drop)
        })
    }

    /// Gives `take` the rows that were kept for the last checkpoint, in order.
    pub fn spooled(&self, part: &Part, mut take: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let mut query = self.connection.prepare("SELECT rows FROM spool WHERE part = ?1 AND epoch = ?2 ORDER BY id")?;
        let mut rows = query.query_map(params![part.name(), self.progress.epoch], |row| row.get(0))?;
        rows.try_for_each(|rows| take(rows?))
    }

    fn write(&mut self, progress: Progress, change: impl FnOnce(&Transaction) -> rusqlite::Result<()>) -> Result<()> {
        let json = serde_json::to_string(&progress)?;
        let written = self.connection.transaction().and_then(|transaction| {
            change(&transaction)?;
            transaction.execute("INSERT OR REPLACE INTO progress VALUES (1, ?1)", [json])?;
            transaction.commit()
        });
        written.context(|| format!("cannot write the state file {}", self.path.display()))?;
        self.progress = progress;
        Ok(())
    }
}
