//! Making and opening the host's SQLite files.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use pipeyard_plugin::{Context, Error, Result};
use rusqlite::{Connection, OpenFlags};

/// How long to wait for another process's write, such as a second pipeline's to a shared queue.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Format {
    /// What users call such a file.
    pub noun: &'static str,
    /// SQLite's `application_id`.
    pub magic: i32,
    /// SQLite's `user_version`.
    pub version: i32,
    pub page_bytes: u32,
    pub tables: &'static str,
    /// What a user can do about a damaged file.
    pub advice: &'static str,
}

impl Format {
    pub fn in_memory(&self) -> Result<Connection> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(self.tables)?;
        Ok(connection)
    }

    /// Makes the file if it is missing. It appears whole, so an empty one is always damage and never a fresh start.
    pub fn ensure(&self, path: &Path) -> Result<()> {
        let make = || -> Result<()> {
            if path.try_exists()? {
                return Ok(());
            }
            let absolute = std::path::absolute(path)?;
            let folder = absolute.parent().unwrap_or(Path::new("/"));
            std::fs::create_dir_all(folder)?;
            // One maker at a time, so the staged name can be fixed, and what a killed one left is replaced.
            let (lock, name) = (File::open(folder)?, format!(".pipeyard-new-{:x}", self.magic));
            lock.lock()?;
            let _ = std::fs::remove_file(folder.join(&name));
            // Only its owner can read a temporary file, and SQLite gives its side files the same mode.
            let staged = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(folder)?;
            let connection = Connection::open(staged.path())?;
            connection.execute_batch(&format!(
                "PRAGMA page_size = {}; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
                 PRAGMA application_id = {}; PRAGMA user_version = {}; {}; PRAGMA journal_mode = WAL",
                self.page_bytes, self.magic, self.version, self.tables
            ))?;
            connection.close().map_err(|(_, error)| error)?;
            staged.as_file().sync_all()?;
            match staged.persist_noclobber(path) {
                Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error.into()),
                _ => Ok(lock.sync_all()?),
            }
        };
        self.refuse_stray_log(path)?;
        make().context(|| format!("cannot make the {} {}", self.noun, path.display()))
    }

    /// SQLite would replay a log that outlived its database into the new one.
    fn refuse_stray_log(&self, path: &Path) -> Result<()> {
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        let log = PathBuf::from(log);
        if log.exists() && !path.exists() {
            let (noun, path, log) = (self.noun, path.display(), log.display());
            return Err(Error::new(format!(
                "the {noun} {path} is missing, but its log {log} is there: restore it, or delete the log to start anew"
            )));
        }
        Ok(())
    }

    /// `None` if there is no such file.
    pub fn open(&self, path: &Path) -> Result<Option<Connection>> {
        if !path.try_exists().map_err(|error| self.unreadable(path, error))? {
            return Ok(None);
        }
        let open = || -> rusqlite::Result<(Connection, i32, i32)> {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            // SQLite reads some relative names, such as `:memory:`, as more than names.
            let connection = Connection::open_with_flags(Path::new(".").join(path), flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.pragma_update(None, "synchronous", "FULL")?;
            let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get(0));
            let (magic, version) = (number("application_id")?, number("user_version")?);
            Ok((connection, magic, version))
        };
        match open().map_err(|error| self.unreadable(path, error))? {
            (_, magic, _) if magic != self.magic => Err(self.unreadable(path, "it is empty, or of another kind")),
            (_, _, version) if version > self.version => Err(Error::new(format!(
                "the {} {} has format version {version}, and this Pipeyard reads up to {}; upgrade Pipeyard",
                self.noun,
                path.display(),
                self.version
            ))),
            (connection, ..) => Ok(Some(connection)),
        }
    }

    pub fn unreadable(&self, path: &Path, cause: impl std::fmt::Display) -> Error {
        Error::new(format!("cannot read the {} {}: {cause}; {}", self.noun, path.display(), self.advice))
    }
}
