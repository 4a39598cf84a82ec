//! Which pieces of a file are one shard's: the file as a whole, blocks of its lines, or its row groups.
//!
//! Pieces are dealt out in turn, beginning with a shard that only the file's name decides. So no piece moves when
//! files are added or grow.

use std::ops::Range;

use pipeyard_codec::ReadAt;
use pipeyard_plugin::{Result, Shard};

use crate::location::StoredFile;

/// A line belongs to the block in which it starts. Saved positions depend on this size.
pub const BLOCK_BYTES: u64 = 8 << 20;
const SEARCH_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Share {
    first: u64,
    step: u64,
}

impl Share {
    pub fn of(shard: Shard, name: &str) -> Self {
        // The last digit counts up instead of being hashed, so that even a few numbered files spread evenly.
        let mut name = name.as_bytes().to_vec();
        let digit = name.iter().rposition(u8::is_ascii_digit).map_or(0, |place| name.remove(place));
        let (hash, step) = (crc32fast::hash(&name).wrapping_mul(0x9E37_79B9), u64::from(shard.count));
        let dealer = (((u64::from(hash) * step) >> 32) + u64::from(digit)) % step;
        Self { first: (u64::from(shard.index) + step - dealer) % step, step }
    }

    pub fn has(self, piece: u64) -> bool {
        piece % self.step == self.first
    }

    /// Whether it may have any of a file whose pieces take at least `piece_bytes` each.
    pub fn reaches(self, size: u64, piece_bytes: u64) -> bool {
        self.first.saturating_mul(piece_bytes) < size.max(1)
    }

    /// Its next run of lines from `offset`, which is the start of one.
    pub fn lines(self, file: &StoredFile, mut offset: u64) -> Result<Option<Range<u64>>> {
        while offset < file.size() {
            let block = offset / BLOCK_BYTES;
            if self.has(block) {
                return Ok(Some(offset..line_start(file, (block + 1) * BLOCK_BYTES)?));
            }
            let ahead = (self.first + self.step - block % self.step) % self.step;
            offset = line_start(file, (block + ahead) * BLOCK_BYTES)?;
        }
        Ok(None)
    }
}

/// Where the first line from `offset` on starts, or the file's end.
fn line_start(file: &StoredFile, offset: u64) -> Result<u64> {
    for from in (offset - 1..file.size()).step_by(SEARCH_BYTES) {
        if let Some(end) = memchr::memchr(b'\n', &file.read_up_to(from, SEARCH_BYTES)?) {
            return Ok(from + end as u64 + 1);
        }
    }
    Ok(file.size())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_has_one_shard_and_numbered_files_spread_evenly() {
        for count in 1..=10 {
            let owners = |name: &str, piece| -> Vec<u32> {
                (0..count).filter(|&index| Share::of(Shard { index, count }, name).has(piece)).collect()
            };
            assert!((0..30).all(|piece| owners("a.jsonl", piece).len() == 1));
            let mut dealt: Vec<u32> = (0..count).flat_map(|file| owners(&format!("day-{file}.csv"), 0)).collect();
            dealt.sort_unstable();
            assert!(dealt.into_iter().eq(0..count));
        }
    }
}
