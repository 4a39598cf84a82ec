//! How far each file has been read, so that a later run takes only what is new.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use pipeyard_plugin::{Changes, Entry, Error, Result, State};
use serde::{Deserialize, Serialize};

use crate::{local::identity, location};

const KEY_PREFIX: &str = "file:";

/// A position at a record boundary.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mark {
    /// In bytes of inflated UTF-8 text, or in rows of a columnar file.
    pub offset: u64,
    /// How many lines of text end before the offset.
    #[serde(skip_serializing_if = "is_default")]
    pub lines: u64,
    /// Where `lines` are counted from, in a shard that has passed over other shards' lines unread.
    #[serde(skip_serializing_if = "is_default")]
    pub lines_from: u64,
    /// The CRC-32 of the text that was read, or of a whole columnar file.
    pub crc: Option<u32>,
    /// The offset is not one in the stored bytes, because those were inflated, transcoded or columnar.
    #[serde(skip_serializing_if = "is_default")]
    pub indirect: bool,
    /// The last record was taken without its line end, or with only the CR of one.
    #[serde(skip_serializing_if = "is_default")]
    pub last_line: LastLine,
    /// Nothing of the file, as it then was, is left to read.
    pub done: bool,
    /// The length and CRC-32 of the text just before the offset. While this process follows a file, that is all that
    /// it checks each time that the file grows.
    #[serde(skip)]
    pub tail: Option<(usize, u32)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LastLine {
    #[default]
    Ended,
    AfterCr,
    Open,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    mark: Mark,
    size: u64,
    version: String,
    /// This process has taken all that it could from this version.
    #[serde(skip)]
    exhausted: bool,
}

impl Record {
    fn is_of(&self, entry: &Entry) -> bool {
        self.size == entry.size && self.version == entry.version && !entry.version.is_empty()
    }
}

/// By each file's public name. A file that has gone keeps its record, so that it is not read again if it comes back.
pub struct Ledger(BTreeMap<String, Record>);

/// For input that is no longer what the checkpoint has passed.
pub fn changed(how: &str) -> Error {
    Error::new(format!(
        "it {how}, so reading on would lose or repeat records. Put the earlier content back, and give new content a new \
         name; or run `pipeyard checkpoint reset` to start from the top"
    ))
}

impl Ledger {
    pub fn restore(state: &State) -> Result<Self> {
        state.under(KEY_PREFIX).map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn record(&self, entry: &Entry) -> Option<&Record> {
        self.0.get(&location::public(&entry.url))
    }

    /// The listed files that may have something new. Fails early where the listing alone shows a loss. Files that
    /// were begun come first, so that a rotated one stops the run before its content is read under its new name.
    pub fn unread(&self, listed: Vec<Entry>) -> Result<VecDeque<Entry>> {
        let names: HashSet<String> = listed.iter().map(|entry| location::public(&entry.url)).collect();
        let gone = || self.0.iter().filter(|(name, _)| !names.contains(*name));
        if let Some((name, _)) = gone().find(|(_, record)| !record.mark.done) {
            return Err(changed("has gone before it was read to its end").context(name));
        }
        let read = gone().filter(|(_, record)| record.mark.offset > 0);
        let earlier_names: HashMap<_, _> = read.map(|(name, record)| (identity(&record.version), name)).collect();
        let mut unread = VecDeque::new();
        for entry in listed {
            match self.record(&entry) {
                Some(record) if record.is_of(&entry) && (record.mark.done || record.exhausted) => {}
                Some(record) if !record.mark.indirect && entry.size < record.mark.offset => {
                    return Err(changed("is shorter than what was read of it").context(location::public(&entry.url)));
                }
                None if let Some(earlier) =
                    identity(&entry.version).and_then(|file| earlier_names.get(&Some(file))) =>
                {
                    return Err(Error::new(format!(
                        "{} was read under the name {earlier}, so reading it would repeat records. Move it out of the \
                         input, or give it its name back",
                        entry.url
                    )));
                }
                _ => unread.push_back(entry),
            }
        }
        unread.make_contiguous().sort_by_cached_key(|entry| self.resume(entry).0.is_none());
        Ok(unread)
    }

    pub fn bytes_left(&self, entry: &Entry) -> u64 {
        let read = self.record(entry).filter(|record| !record.mark.indirect).map_or(0, |record| record.mark.offset);
        entry.size.saturating_sub(read)
    }

    /// Where to go on from, and whether the file may have changed since.
    pub fn resume(&self, entry: &Entry) -> (Option<Mark>, bool) {
        let record = self.record(entry).filter(|record| record.mark.offset > 0);
        // Only a file that has grown is taken to have been appended to.
        let mark =
            |record: &Record| Mark { tail: record.mark.tail.filter(|_| entry.size > record.size), ..record.mark };
        (record.map(mark), record.is_some_and(|record| !record.is_of(entry)))
    }

    pub fn note(&mut self, entry: &Entry, mark: Mark, exhausted: bool, changes: &mut Changes) -> Result<()> {
        let name = location::public(&entry.url);
        let record = Record { mark, size: entry.size, version: entry.version.clone(), exhausted };
        // A file that nothing was taken from yet may be renamed or rewritten freely.
        if record.mark.offset > 0 || record.mark.done {
            changes.set(format!("{KEY_PREFIX}{name}"), &record)?;
            self.0.insert(name, record);
        }
        Ok(())
    }
}
