//! Reads ahead within a range of a file, so that small reads do not each cost a request.

use std::{io, ops::Range, sync::Arc};

use bytes::Bytes;
use pipeyard_codec::ReadAt;

pub struct Window {
    file: Arc<dyn ReadAt>,
    /// Nothing past this is read ahead.
    end: u64,
    ahead: usize,
    start: u64,
    held: Bytes,
}

impl Window {
    pub fn new(file: Arc<dyn ReadAt>, end: u64, ahead: usize) -> Self {
        Self { file, end, ahead, start: 0, held: Bytes::new() }
    }

    /// A window that already holds all of `range`.
    pub fn over(file: Arc<dyn ReadAt>, range: Range<u64>) -> io::Result<Self> {
        let held = file.read_at(range.start, (range.end - range.start) as usize)?;
        Ok(Self { file, end: range.end, ahead: 0, start: range.start, held })
    }

    /// Exactly `length` bytes, which the caller knows to lie within the file.
    pub fn read(&mut self, offset: u64, length: usize) -> io::Result<Bytes> {
        let skipped = offset.checked_sub(self.start).filter(|skipped| *skipped <= self.held.len() as u64);
        let head = skipped.map_or_else(Bytes::new, |skipped| self.held.slice(skipped as usize..));
        if head.len() >= length {
            return Ok(head.slice(..length));
        }
        if length > 2 * self.ahead {
            // Not kept: a large page would stay in memory beside its decompressed form.
            self.held = Bytes::new();
            return self.file.read_at(offset, length);
        }
        let (start, missing) = (offset + head.len() as u64, length - head.len());
        let wanted = self.end.saturating_sub(start).min((missing + self.ahead) as u64) as usize;
        self.held = self.file.read_at(start, wanted.max(missing))?;
        self.start = start;
        Ok(if head.is_empty() { self.held.slice(..length) } else { [&head, &self.held[..missing]].concat().into() })
    }
}
