//! Reads a stream by id, with no group, and so changes nothing on the server.

use pipeyard_plugin::{Changes, Error, Result, State};
use serde::{Deserialize, Serialize};

use super::{
    Batch, WAIT_MS,
    entries::{Entries, Id},
};
use crate::{
    connection::Connection,
    resp::{Value, garbled},
};

const POSITION_KEY: &str = "position";

/// What `XINFO STREAM` tells.
pub struct StreamInfo {
    length: u64,
    /// Ever, removed ones included.
    added: u64,
    first: Option<Id>,
    pub last: Id,
}

impl StreamInfo {
    /// `None` if there is no such stream.
    pub fn parse(reply: Value) -> Result<Option<Self>> {
        if reply.is_refusal("ERR no such key") {
            return Ok(None);
        }
        let reply = reply.accepted()?;
        let count = |name| reply.field(name).count().ok_or_else(garbled);
        let first = Id::parse(reply.field("first-entry").item(0).text()).ok();
        let last = Id::parse(reply.field("last-generated-id").text())?;
        Ok(Some(Self { length: count("length")?, added: count("entries-added")?, first, last }))
    }

    fn removed(&self) -> u64 {
        self.added.saturating_sub(self.length)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cursor {
    last: Id,
    /// The entries that were read, and those that were known to be gone. Any more that the stream loses were missed.
    passed: u64,
}

impl Cursor {
    pub fn open(state: &State, info: Option<&StreamInfo>) -> Result<Self> {
        let at_top = Self { last: Id::default(), passed: info.map_or(0, StreamInfo::removed) };
        Ok(state.get(POSITION_KEY)?.unwrap_or(at_top))
    }

    pub fn waiting(&self, info: &StreamInfo) -> u64 {
        info.added.saturating_sub(self.passed).min(info.length)
    }

    pub fn read(&mut self, connection: &mut Connection, stream: &str, count: &str, waits: bool) -> Result<Batch> {
        let after = self.last.to_string();
        let block: &[&str] = if waits { &["BLOCK", WAIT_MS] } else { &[] };
        let read = [&["XREAD", "COUNT", count], block, &["STREAMS", stream, &after]].concat();
        connection.send_all(&[&["XINFO", "STREAM", stream], &read])?;
        let info = StreamInfo::parse(connection.reader.value()?)?;
        connection.reader.forget();
        let entries = Entries::of_stream(&mut connection.reader)?;
        if let Some(info) = &info {
            self.check(info, stream)?;
        }
        let (mut changes, newest) = (Changes::default(), entries.last());
        if let Some(last) = newest {
            (self.last, self.passed) = (last, self.passed + entries.list.len() as u64);
            changes.set(POSITION_KEY, self)?;
        }
        let lag = info.map(|info| self.waiting(&info));
        Ok(Batch { entries, changes, lag, reached: Some(newest.unwrap_or(Id(u128::MAX))) })
    }

    fn check(&mut self, info: &StreamInfo, stream: &str) -> Result<()> {
        if info.length > 0 && info.last < self.last {
            return Err(Error::new(format!(
                "the stream ends at {}, before the saved position {}, so it was replaced or has lost entries; \
                 `pipeyard checkpoint reset` starts from the top",
                info.last, self.last
            )));
        }
        if info.first.is_none_or(|first| first > self.last) {
            if let missed @ 1.. = info.removed().saturating_sub(self.passed) {
                log::warn!("{missed} entries after {} were removed from `{stream}` before they were read", self.last);
            }
            self.passed = info.removed();
        }
        Ok(())
    }
}
