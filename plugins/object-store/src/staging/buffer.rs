//! Bytes on their way to a bucket, in small blocks that are used again.
//!
//! Any of the host's threads may write next. Left to the allocator, each of them would keep several parts' worth.

use bytes::Bytes;
use object_store::PutPayload;
use parking_lot::Mutex;

const BLOCK_BYTES: usize = 16 << 10;
const MOST_SPARE_BLOCKS: usize = (48 << 20) / BLOCK_BYTES;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

struct Block(Vec<u8>);

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut spare = SPARE.lock();
        if spare.len() < MOST_SPARE_BLOCKS {
            self.0.clear();
            spare.push(std::mem::take(&mut self.0));
        }
    }
}

/// Every block but the last is full.
#[derive(Default)]
pub struct Buffer(Vec<Block>);

impl Buffer {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| self.capacity() - BLOCK_BYTES + last.0.len())
    }

    pub fn capacity(&self) -> usize {
        self.0.len() * BLOCK_BYTES
    }

    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.0.last_mut().filter(|last| last.0.len() < BLOCK_BYTES) {
                Some(Block(last)) => {
                    let (now, later) = bytes.split_at(bytes.len().min(BLOCK_BYTES - last.len()));
                    last.extend_from_slice(now);
                    bytes = later;
                }
                None => self.0.push(Block(SPARE.lock().pop().unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES)))),
            }
        }
    }

    /// What it holds from `offset` on.
    pub fn slices(&self, offset: usize) -> impl Iterator<Item = &[u8]> {
        let skipped = move |index| if index == 0 { offset % BLOCK_BYTES } else { 0 };
        self.0[offset / BLOCK_BYTES..].iter().enumerate().map(move |(index, block)| &block.0[skipped(index)..])
    }

    pub fn into_payload(self) -> PutPayload {
        self.0.into_iter().map(Bytes::from_owner).collect()
    }
}
