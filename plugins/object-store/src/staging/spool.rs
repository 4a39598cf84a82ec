//! The tails of staged files: in memory, or, when hundreds are open, in blocks of one nameless temporary file.

use std::{fs::File, io, os::unix::fs::FileExt};

use object_store::PutPayload;

use super::buffer::Buffer;

const BLOCK_BYTES: u64 = 64 << 10;

/// Its start may be in the spool.
#[derive(Default)]
pub struct Tail {
    /// Where each block starts in the spool.
    blocks: Vec<u64>,
    spilled: u64,
    held: Buffer,
}

impl Tail {
    pub fn len(&self) -> u64 {
        self.spilled + self.held.len() as u64
    }
}

#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    end: u64,
    free: Vec<u64>,
    held_bytes: usize,
}

impl Spool {
    /// How much all tails have in memory.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn add(&mut self, tail: &mut Tail, bytes: &[u8]) {
        let before = tail.held.capacity();
        tail.held.add(bytes);
        self.held_bytes += tail.held.capacity() - before;
    }

    pub fn spill(&mut self, tail: &mut Tail) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let held = std::mem::take(&mut tail.held);
        self.held_bytes -= held.capacity();
        for mut rest in held.slices(0) {
            while !rest.is_empty() {
                let used = tail.spilled % BLOCK_BYTES;
                if used == 0 {
                    let block = self.free.pop().unwrap_or(self.end);
                    self.end = self.end.max(block + BLOCK_BYTES);
                    tail.blocks.push(block);
                }
                let (now, later) = rest.split_at(rest.len().min((BLOCK_BYTES - used) as usize));
                file.write_all_at(now, tail.blocks[tail.blocks.len() - 1] + used)?;
                tail.spilled += now.len() as u64;
                rest = later;
            }
        }
        Ok(())
    }

    /// Adds the tail, from `offset` on, to `into`.
    pub fn copy(&self, tail: &Tail, mut offset: u64, into: &mut Buffer) -> io::Result<()> {
        let mut block = Vec::new();
        while let Some(file) = self.file.as_ref().filter(|_| offset < tail.spilled) {
            let skipped = offset % BLOCK_BYTES;
            block.resize((BLOCK_BYTES - skipped).min(tail.spilled - offset) as usize, 0);
            file.read_exact_at(&mut block, tail.blocks[(offset / BLOCK_BYTES) as usize] + skipped)?;
            into.add(&block);
            offset += block.len() as u64;
        }
        tail.held.slices((offset - tail.spilled) as usize).for_each(|bytes| into.add(bytes));
        Ok(())
    }

    /// Leaves the tail empty.
    pub fn take(&mut self, tail: &mut Tail) -> io::Result<PutPayload> {
        let tail = std::mem::take(tail);
        self.held_bytes -= tail.held.capacity();
        if tail.spilled == 0 {
            return Ok(tail.held.into_payload());
        }
        let mut whole = Buffer::default();
        self.copy(&tail, 0, &mut whole)?;
        self.free.extend(tail.blocks);
        Ok(whole.into_payload())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn tails_keep_their_bytes_whenever_they_are_spilled() {
        let (mut spool, mut random) = (Spool::default(), fastrand::Rng::with_seed(3));
        let mut noise = vec![0; 4 * BLOCK_BYTES as usize];
        random.fill(&mut noise);
        let mut tails: [(Tail, Vec<u8>); 5] = Default::default();
        for _ in 0..600 {
            let (tail, expected) = &mut tails[random.usize(..5)];
            match random.u8(..8) {
                0 => assert!(Bytes::from(spool.take(tail).unwrap()) == std::mem::take(expected)),
                1..4 => spool.spill(tail).unwrap(),
                _ => {
                    let length = [0, 1, BLOCK_BYTES as usize, random.usize(..noise.len() / 2)][random.usize(..4)];
                    let bytes = &noise[random.usize(..noise.len() / 2)..][..length];
                    spool.add(tail, bytes);
                    expected.extend(bytes);
                }
            }
            let (offset, mut copy) = (random.usize(..=expected.len()), Buffer::default());
            spool.copy(tail, offset as u64, &mut copy).unwrap();
            assert!(Bytes::from(copy.into_payload()) == expected[offset..]);
            assert_eq!(spool.held_bytes(), tails.iter().map(|(tail, _)| tail.held.capacity()).sum::<usize>());
        }
        assert!(spool.end < 100 * BLOCK_BYTES, "blocks are not reused");
    }
}
