//! What was added to tails between saves, in numbered hidden objects. A checkpoint costs one put, however many files
//! are open, and no byte is written here twice in a run.
//!
//! A segment is a series of records: the file's id, the offset in that file and the length, as big-endian 64-bit
//! numbers, and then the bytes.

use std::{collections::BTreeSet, ops::Range};

use bytes::{Buf, Bytes};
use object_store::PutPayload;
use pipeyard_plugin::Result;

use super::{buffer::Buffer, file::StagedFile, spool::Spool};

const SEGMENT_BYTES: usize = 4 << 20;
/// Pruning looks at every file, so it waits for this many new segments.
const PRUNE_EVERY: u64 = 16;

pub struct Journal {
    /// The segments that may be in the bucket.
    stored: BTreeSet<u64>,
    /// The number of the segment that is being filled.
    next: u64,
    filling: Buffer,
    pruned_at: u64,
}

pub struct Record {
    pub file: u64,
    pub offset: u64,
    pub bytes: Bytes,
}

impl Journal {
    pub fn new(stored: BTreeSet<u64>) -> Self {
        // Each run has numbers of its own, so that a put still on its way from a killed run replaces nothing.
        let next = u64::from(fastrand::u32(..u32::MAX)) << 32;
        Self { stored, next, filling: Buffer::default(), pruned_at: next }
    }

    pub fn record(&mut self, file: &mut StagedFile, spool: &Spool) -> Result<()> {
        let (token, length) = (&mut file.token, file.tail.len() - file.journaled);
        if length > 0 {
            for number in [token.id, token.tail_start + file.journaled, length] {
                self.filling.add(&number.to_be_bytes());
            }
            spool.copy(&file.tail, file.journaled, &mut self.filling)?;
            token.segments = if file.journaled == 0 { self.next } else { token.segments.start }..self.next + 1;
            file.journaled += length;
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.filling.len() >= SEGMENT_BYTES
    }

    /// Ends the segment, if it has anything, and gives it with its number.
    pub fn cut(&mut self) -> Option<(u64, PutPayload)> {
        if self.filling.len() == 0 {
            return None;
        }
        self.stored.insert(self.next);
        self.next += 1;
        Some((self.next - 1, std::mem::take(&mut self.filling).into_payload()))
    }

    pub fn has_grown(&self) -> bool {
        self.next - self.pruned_at >= PRUNE_EVERY
    }

    /// Forgets, and gives, the segments that lie in none of these ranges.
    pub fn prune(&mut self, needed: impl Iterator<Item = Range<u64>>) -> Vec<u64> {
        self.pruned_at = self.next;
        let mut needed: Vec<_> = needed.collect();
        needed.sort_unstable_by_key(|range| std::cmp::Reverse(range.start));
        let is_dead = |number: &u64| {
            while needed.pop_if(|range| range.end <= *number).is_some() {}
            needed.last().is_none_or(|range| *number < range.start)
        };
        self.stored.extract_if(.., is_dead).collect()
    }
}

/// Ends early if the segment is cut short.
pub fn records(mut segment: Bytes) -> impl Iterator<Item = Record> {
    std::iter::from_fn(move || {
        let mut number = || segment.try_get_u64().ok();
        let (file, offset, length) = (number()?, number()?, number()?);
        (length <= segment.len() as u64).then(|| Record { file, offset, bytes: segment.split_to(length as usize) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_has_only_what_is_new_and_in_no_part() {
        let (mut journal, mut spool, mut file) = (Journal::new(BTreeSet::new()), Spool::default(), StagedFile::new());
        let mut save = |file: &mut StagedFile, spool: &mut Spool, text: &str| {
            file.add(text.as_bytes(), spool);
            journal.record(file, spool).unwrap();
            let found = journal.cut().into_iter().flat_map(|(_, segment)| records(segment.into()));
            (found.map(|record| (record.offset, record.bytes)).collect::<Vec<_>>(), file.token.segments.clone().count())
        };
        assert_eq!(save(&mut file, &mut spool, "ab"), (vec![(0, "ab".into())], 1));
        assert_eq!(save(&mut file, &mut spool, ""), (vec![], 1));
        assert_eq!(save(&mut file, &mut spool, "c"), (vec![(2, "c".into())], 2));
        file.add(b"d", &mut spool);
        assert_eq!(Bytes::from(file.cut_part(&mut spool).unwrap().1), "abcd");
        assert_eq!(save(&mut file, &mut spool, "e"), (vec![(4, "e".into())], 1));
    }

    #[test]
    fn pruning_spares_every_needed_segment() {
        let mut journal = Journal::new((0..10).collect());
        assert_eq!(journal.prune([7..8, 0..0, 1..5, 2..3, 6..6].into_iter()), [0, 5, 6, 8, 9]);
        assert_eq!(journal.prune(std::iter::empty()), [1, 2, 3, 4, 7]);
    }
}
