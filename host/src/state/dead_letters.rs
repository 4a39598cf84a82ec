//! The dead-letter queue. It commits in two steps like an emitter, so that each letter appears once.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use pipeyard_plugin::{Context, Error, Result};
use rusqlite::{Connection, OptionalExtension, Row, Transaction, TransactionBehavior, params};

use super::{Letter, Progress, Stage, StoredLetter, database::Format, share_of};

const PAGE_LETTERS: usize = 10_000;
const PAGE_BYTES: usize = 4 << 20;
const BUFFER_BYTES: usize = 4 << 20;

macro_rules! letter_columns {
    () => {
        "writer, epoch, time, origin, stage, transform, emitter, position, error, attempts, payload, context, row"
    };
}

macro_rules! staging_tables {
    ($kind:literal) => {
        concat!(
            "CREATE ",
            $kind,
            " TABLE staged (",
            letter_columns!(),
            ");",
            "CREATE ",
            $kind,
            " TABLE staged_removals (writer, epoch, letter);"
        )
    };
}

const FORMAT: Format = Format {
    noun: "dead-letter queue",
    magic: i32::from_be_bytes(*b"PYdl"),
    version: 1,
    // Letters come in bulk, and each page costs a system call.
    page_bytes: 32 << 10,
    tables: concat!(
        staging_tables!(""),
        "CREATE TABLE queue (id TEXT NOT NULL);
         INSERT INTO queue VALUES (lower(hex(randomblob(8))));
         CREATE TABLE contexts (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);
         -- The source's types when it last rejected a record, for a replay without a checkpoint.
         CREATE TABLE types (origin TEXT PRIMARY KEY, value BLOB NOT NULL);
         CREATE TABLE letters (
             id INTEGER PRIMARY KEY AUTOINCREMENT, writer TEXT NOT NULL, epoch INTEGER NOT NULL, time TEXT NOT NULL,
             origin TEXT NOT NULL, stage TEXT NOT NULL, transform INTEGER, emitter TEXT, position TEXT,
             error TEXT NOT NULL, attempts INTEGER NOT NULL, payload BLOB NOT NULL,
             context INTEGER NOT NULL REFERENCES contexts, row BLOB)"
    ),
    advice: "restore it from a backup, or move it away to begin a new queue",
};

pub struct DeadLetters {
    connection: Connection,
    path: PathBuf,
    id: String,
}

impl DeadLetters {
    /// `None` if there is no such file.
    pub fn open_existing(path: &Path) -> Result<Option<Self>> {
        let Some(connection) = FORMAT.open(path)? else { return Ok(None) };
        let id = connection.query_row("SELECT id FROM queue", [], |row| row.get(0));
        Ok(Some(Self { id: id.map_err(|error| FORMAT.unreadable(path, error))?, connection, path: path.into() }))
    }

    /// Tells this queue from one that took its place.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The next letters after the one with this id; none at the end.
    pub fn page(&self, after: i64) -> Result<Vec<StoredLetter>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT letters.*, contexts.text FROM letters JOIN contexts ON contexts.id = context
                 WHERE letters.id > ?1 ORDER BY letters.id LIMIT ?2",
            )?;
            let (mut page, mut bytes) = (Vec::new(), 0);
            for stored in query.query_map(params![after, PAGE_LETTERS], stored_letter)? {
                let stored = stored?;
                bytes += size(&stored.letter);
                page.push(stored);
                if bytes >= PAGE_BYTES {
                    break;
                }
            }
            Ok(page)
        })
    }

    /// How many letters came from `origin`, how many from elsewhere, and the greatest id.
    pub fn census(&self, origin: &str) -> Result<(u64, u64, i64)> {
        let query = "SELECT count(*) FILTER (WHERE origin = ?1), count(*) FILTER (WHERE origin <> ?1),
                     coalesce(max(id), 0) FROM letters";
        self.read(|connection| connection.query_row(query, [origin], |row| row.try_into()))
    }

    pub fn types(&self, origin: &str) -> Result<Option<Vec<u8>>> {
        let query = "SELECT value FROM types WHERE origin = ?1";
        self.read(|connection| connection.query_row(query, [origin], |row| row.get(0)).optional())
    }

    /// Removes all of these letters, or none if one is not there.
    pub fn remove(&mut self, ids: &[i64]) -> Result<u64> {
        for id in ids {
            if !self
                .read(|connection| connection.prepare_cached("SELECT 1 FROM letters WHERE id = ?1")?.exists([id]))?
            {
                return Err(Error::new(format!("there is no dead letter #{id}, so none was dropped; see `dlq list`")));
            }
        }
        let mut count = 0;
        self.write(|transaction| {
            let mut delete = transaction.prepare_cached("DELETE FROM letters WHERE id = ?1")?;
            ids.iter().try_for_each(|id| delete.execute([id]).map(|removed| count += removed as u64))
        })?;
        Ok(count)
    }

    fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&self.connection).map_err(|error| FORMAT.unreadable(&self.path, error))
    }

    fn write(&mut self, change: impl FnOnce(&Transaction) -> rusqlite::Result<()>) -> Result<()> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate);
        let written = transaction.and_then(|transaction| change(&transaction).and_then(|()| transaction.commit()));
        written.context(|| format!("cannot write the dead-letter queue {}", self.path.display()))
    }
}

fn stored_letter(row: &Row) -> rusqlite::Result<StoredLetter> {
    let stage = match (row.get("transform")?, row.get("emitter")?) {
        (Some(index), _) => Stage::Transform(index),
        (_, Some(id)) => Stage::Emitter(id),
        _ if row.get::<_, String>("stage")? == Stage::Document.name() => Stage::Document,
        _ => Stage::Source,
    };
    let letter = Letter {
        stage,
        payload: row.get("payload")?,
        context: row.get_ref("text")?.as_str()?.into(),
        row: row.get("row")?,
        error: row.get("error")?,
        position: row.get("position")?,
        attempts: row.get("attempts")?,
    };
    Ok(StoredLetter { id: row.get("id")?, origin: row.get("origin")?, time: row.get("time")?, letter })
}

fn size(letter: &Letter) -> usize {
    letter.payload.len() + share_of(&letter.context) + letter.error.len() + letter.row.as_ref().map_or(0, Vec::len)
}

/// One run's additions to a queue and removals from it.
pub struct QueueWriter {
    queue: DeadLetters,
    writer: String,
    origin: String,
    /// The checkpoint that will commit what is staged now.
    epoch: u64,
    letters: Vec<Letter>,
    letter_bytes: usize,
    removals: Vec<i64>,
    anything_staged: bool,
    /// This writer's epochs up to this one, and all other writers, belong to earlier passes over the input.
    superseded: Option<u64>,
}

impl QueueWriter {
    /// Commits what the last checkpoint covers, and drops what an earlier run staged beyond it.
    pub fn recover(path: &Path, origin: String, progress: &Progress, durable: bool) -> Result<Self> {
        FORMAT.ensure(path)?;
        let missing = || FORMAT.unreadable(path, "it has just been removed");
        let mut queue = DeadLetters::open_existing(path)?.ok_or_else(missing)?;
        let (writer, (voided_after, voided_through)) = (progress.id.clone(), progress.voided);
        queue.read(|connection| connection.pragma_update(Some("temp"), "page_size", FORMAT.page_bytes))?;
        queue.write(|transaction| {
            if !durable {
                // These hide the stored tables, and vanish with the process: no later run could finish their commit.
                transaction.execute_batch(staging_tables!("TEMP"))?;
            }
            for table in ["staged", "staged_removals"] {
                let query = format!("DELETE FROM {table} WHERE writer = ?1 AND epoch > ?2");
                transaction.execute(&query, params![writer, progress.epoch])?;
            }
            publish(transaction, &writer, None, &origin)?;
            if voided_after < voided_through && progress.at_top() {
                let query = "DELETE FROM letters WHERE writer = ?1 AND epoch > ?2 AND epoch <= ?3";
                transaction.execute(query, params![writer, voided_after, voided_through])?;
            }
            Ok(())
        })?;
        let (letters, removals, epoch) = (Vec::new(), Vec::new(), progress.epoch + 1);
        Ok(Self {
            queue,
            writer,
            origin,
            epoch,
            letters,
            letter_bytes: 0,
            removals,
            anything_staged: false,
            superseded: None,
        })
    }

    /// From now on, a letter takes the place of the same one from an earlier pass. Gives how many such passes left.
    pub fn supersede_through(&mut self, top_epoch: u64) -> Result<u64> {
        let query = "SELECT count(*) FROM letters WHERE origin = ?1 AND (writer <> ?2 OR epoch <= ?3)";
        let values = params![self.origin, self.writer, top_epoch];
        let earlier = self.queue.read(|connection| connection.query_row(query, values, |row| row.get(0)))?;
        self.superseded = (earlier > 0).then_some(top_epoch);
        Ok(earlier)
    }

    pub fn add(&mut self, letters: Vec<Letter>, removals: Vec<i64>) -> Result<()> {
        self.letter_bytes += letters.iter().map(size).sum::<usize>();
        self.letters.extend(letters);
        self.removals.extend(removals);
        if self.letter_bytes >= BUFFER_BYTES { self.stage() } else { Ok(()) }
    }

    /// Ends the epoch: all that was added is durable, but not yet seen.
    pub fn prepare(&mut self) -> Result<()> {
        self.stage()?;
        if let Some(top_epoch) = self.superseded.filter(|_| self.anything_staged) {
            let query = "INSERT INTO staged_removals SELECT ?2, ?4, id FROM letters
                 WHERE origin = ?1 AND (writer <> ?2 OR epoch <= ?3) AND (stage, coalesce(position, ''), payload) IN
                     (SELECT stage, coalesce(position, ''), payload FROM staged WHERE writer = ?2)";
            let values = params![self.origin, self.writer, top_epoch, self.epoch];
            self.queue.write(|transaction| transaction.execute(query, values).map(drop))?;
        }
        self.epoch += 1;
        Ok(())
    }

    pub fn commit(&mut self, types: Option<&[u8]>) -> Result<()> {
        if !std::mem::take(&mut self.anything_staged) {
            return Ok(());
        }
        self.queue.write(|transaction| publish(transaction, &self.writer, types, &self.origin))
    }

    fn stage(&mut self) -> Result<()> {
        let (letters, removals) = (std::mem::take(&mut self.letters), std::mem::take(&mut self.removals));
        self.letter_bytes = 0;
        if letters.is_empty() && removals.is_empty() {
            return Ok(());
        }
        self.anything_staged = true;
        let Self { queue, writer, origin, epoch, .. } = self;
        let time = format!("{:.3}", jiff::Timestamp::now());
        queue.write(|transaction| {
            let mut last_context = None;
            let mut insert = transaction.prepare_cached("INSERT INTO staged VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
            for Letter { stage, payload, context, row, error, position, attempts } in &letters {
                let context = match last_context {
                    Some((last, id)) if Arc::ptr_eq(last, context) || last == context => id,
                    _ => last_context.insert((context, context_id(transaction, context)?)).1,
                };
                let (name, transform, emitter, payload) =
                    (stage.name(), stage.transform(), stage.emitter(), &payload[..]);
                insert.execute(params![
                    *writer, *epoch, time, *origin, name, transform, emitter, position, error, attempts, payload,
                    context, row
                ])?;
            }
            let mut remove = transaction.prepare_cached("INSERT INTO staged_removals VALUES (?,?,?)")?;
            removals.iter().try_for_each(|letter| remove.execute(params![*writer, *epoch, letter]).map(drop))
        })
    }
}

fn context_id(transaction: &Transaction, text: &str) -> rusqlite::Result<i64> {
    let query = "INSERT INTO contexts (text) VALUES (?1) ON CONFLICT (text) DO UPDATE SET text = text RETURNING id";
    transaction.prepare_cached(query)?.query_row([text], |row| row.get(0))
}

fn publish(transaction: &Transaction, writer: &str, types: Option<&[u8]>, origin: &str) -> rusqlite::Result<()> {
    for statement in [
        concat!(
            "INSERT INTO letters (",
            letter_columns!(),
            ") SELECT ",
            letter_columns!(),
            " FROM staged WHERE writer = ?1 ORDER BY rowid"
        ),
        "DELETE FROM letters WHERE id IN (SELECT letter FROM staged_removals WHERE writer = ?1)",
        "DELETE FROM staged WHERE writer = ?1",
        "DELETE FROM staged_removals WHERE writer = ?1",
    ] {
        transaction.execute(statement, [writer])?;
    }
    if let Some(types) = types {
        transaction.execute("INSERT OR REPLACE INTO types VALUES (?1, ?2)", params![origin, types])?;
    }
    Ok(())
}
