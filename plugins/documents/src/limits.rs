//! Bounds on how much a small file can make of itself.

use std::{
    cell::Cell,
    io::{self, Read},
};

const FLOOR: u64 = 64 << 20;
const RATIO: u64 = 200;
/// For RTF's groups and PDF's saved states, each of which takes a byte or two to open and far more to hold.
pub const DEEPEST_STACK: usize = 100_000;

/// The most bytes that a document of this size may inflate to, and the most that its text may take.
pub fn expansion(size: usize) -> u64 {
    FLOOR + RATIO * size as u64
}

pub fn exceeded(what: &str) -> io::Error {
    io::Error::other(format!(
        "{what} is larger than the limit of {} MiB plus {RATIO} times the file's size",
        FLOOR >> 20
    ))
}

/// What is left for inflating the parts of one document. A part counts each time that it is read.
pub struct Budget(Cell<u64>);

impl Budget {
    pub fn for_size(size: usize) -> Self {
        Self(Cell::new(expansion(size)))
    }

    pub fn left(&self) -> u64 {
        self.0.get()
    }

    pub fn spend(&self, bytes: usize) -> io::Result<()> {
        let left = self.left().checked_sub(bytes as u64);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or_else(|| exceeded("its unpacked content"))
    }

    pub fn meter<R: Read>(&self, reader: R) -> Metered<'_, R> {
        Metered { reader, budget: self }
    }
}

pub struct Metered<'a, R> {
    reader: R,
    budget: &'a Budget,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.budget.spend(count).map(|()| count)
    }
}

pub fn read_at_most(reader: impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8192);
    reader.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
