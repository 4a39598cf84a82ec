//! The known keys of an object, each with what reads its value. It expects them in the order of the last object.

use foldhash::HashMap;

use crate::fault::Problem;
use crate::scan::{Scan, Step, Stop, block_at};
use crate::simd;
use crate::string::plain_run;

/// What reads the values of an object.
pub(crate) trait Visitor<T> {
    fn value(&mut self, reader: &mut T, scan: &mut Scan, text: &[u8], byte: u8, at: usize) -> Step;

    /// Meets a key, ending at `end`, that is not among the `known` many. Its value is skipped unless it gets a reader.
    fn unknown_key(&mut self, scan: &mut Scan, key: &[u8], end: usize, known: usize) -> Result<Option<T>, Stop>;
}

/// A key as it was last written, from its quote to its colon.
struct Spelling {
    /// The first sixteen bytes, and which of them count.
    head: u128,
    mask: u128,
    bytes: Vec<u8>,
}

impl Spelling {
    /// It matches nothing.
    const UNKNOWN: Self = Self { head: 1, mask: 0, bytes: Vec::new() };

    fn new(bytes: &[u8]) -> Self {
        let mut head = [0; 16];
        let length = bytes.len().min(head.len());
        head[..length].copy_from_slice(&bytes[..length]);
        Self { head: u128::from_le_bytes(head), mask: u128::MAX >> (128 - 8 * length), bytes: bytes.to_vec() }
    }

    #[inline(always)]
    fn is_at(&self, text: &[u8], at: usize) -> bool {
        let length = self.bytes.len();
        block_at(text, at).is_some_and(|head| u128::from_le_bytes(*head) & self.mask == self.head)
            && match length {
                ..=16 => true,
                17..=32 => block_at::<16>(text, at + length - 16) == self.bytes.last_chunk(),
                _ => text[at..].starts_with(&self.bytes),
            }
    }
}

struct Slot<T> {
    spelling: Spelling,
    /// The slot whose key last followed this one's.
    next: usize,
    /// The last object that had this key.
    object: u64,
    reader: T,
}

pub(crate) struct Members<T> {
    slots: Vec<Slot<T>>,
    names: Vec<String>,
    by_name: HashMap<Box<[u8]>, usize>,
    first: usize,
    /// For keys out of order: the slot last found under each [`glance`], much cheaper than a look-up by name.
    guesses: Vec<u32>,
    /// Counts the objects read, from 1.
    object: u64,
    /// How many containers the object is in.
    depth: usize,
    /// How many keys the last object had, known or not.
    pub key_count: usize,
}

impl<T> Members<T> {
    pub fn new(depth: usize) -> Self {
        let (by_name, guesses) = (HashMap::default(), Vec::new());
        Self { slots: Vec::new(), names: Vec::new(), by_name, first: 0, guesses, object: 0, depth, key_count: 0 }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn insert(&mut self, name: &[u8], reader: T) -> usize {
        let index = self.slots.len();
        self.slots.push(Slot { spelling: Spelling::UNKNOWN, next: index + 1, object: 0, reader });
        self.names.push(String::from_utf8_lossy(name).into_owned());
        self.by_name.insert(name.into(), index);
        index
    }

    pub fn get(&self, index: usize) -> (&String, &T) {
        (&self.names[index], &self.slots[index].reader)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn readers_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().map(|slot| &mut slot.reader)
    }

    pub fn into_readers(self) -> impl Iterator<Item = T> {
        self.slots.into_iter().map(|slot| slot.reader)
    }

    #[inline]
    pub fn in_last_object(&self, index: usize) -> bool {
        self.slots[index].object == self.object
    }

    /// The known keys of the last object, in its order.
    pub fn last_order(&self) -> impl Iterator<Item = usize> {
        let count = (0..self.len()).filter(|index| self.in_last_object(*index)).count();
        std::iter::successors(Some(self.first), |index| self.slots.get(*index).map(|slot| slot.next)).take(count)
    }

    /// Reads the object that opens at `at`.
    #[inline(always)]
    pub fn read(&mut self, scan: &mut Scan, text: &[u8], at: usize, visitor: &mut impl Visitor<T>) -> Step {
        scan.enter(at, self.depth)?;
        self.object += 1;
        let (object, first_open_key) = (self.object, scan.open_keys.len());
        let (mut previous, mut expected, mut count) = (None, self.first, 0);
        let (byte, mut at) = scan.token(text, at + 1);
        if byte == b'}' {
            self.key_count = 0;
            return Ok(at + 1);
        }
        loop {
            count += 1;
            let slot = match self.slots.get_mut(expected) {
                Some(slot) if slot.spelling.is_at(text, at) => {
                    at += slot.spelling.bytes.len();
                    Some(slot)
                }
                _ => {
                    let found;
                    (found, at) = match self.guess(text, at) {
                        Some((index, end)) => (Some(index), end),
                        None => self.find(scan, text, at, visitor)?,
                    };
                    found.map(|index| {
                        *previous.map_or(&mut self.first, |previous: usize| &mut self.slots[previous].next) = index;
                        expected = index;
                        &mut self.slots[index]
                    })
                }
            };
            at = match slot {
                Some(slot) => {
                    if std::mem::replace(&mut slot.object, object) == object {
                        return Err(scan.stop(at, Problem::DuplicateKey));
                    }
                    (previous, expected) = (Some(expected), slot.next);
                    let (byte, value) = scan.token(text, at);
                    visitor.value(&mut slot.reader, scan, text, byte, value)?
                }
                None => skip_member(scan, text, at, self.depth + 1)?,
            };
            match scan.token(text, at) {
                (b',', comma) => at = scan.token(text, comma + 1).1,
                (b'}', end) => {
                    if scan.open_keys.len() > first_open_key {
                        scan.close_keys(text, first_open_key)?;
                    }
                    self.key_count = count;
                    return Ok(end + 1);
                }
                (_, other) => return Err(scan.expected(other, "`,` or `}`")),
            }
        }
    }

    /// The slot of the key at `at`, and the end of its colon.
    #[inline(always)]
    fn guess(&self, text: &[u8], at: usize) -> Option<(usize, usize)> {
        let index = *self.guesses.get(glance(text, at)? & self.guesses.len().wrapping_sub(1))? as usize;
        // The end is taken from the text, so that reading the value need not wait for the look-up.
        let end = plain_run(text, at + 1) + 2;
        let found = self.slots.get(index)?.spelling.is_at(text, at) && block_at(text, end - 2) == Some(b"\":");
        found.then_some((index, end))
    }

    /// Reads a key that was neither expected nor guessed, and its colon.
    #[inline(never)]
    fn find(
        &mut self,
        scan: &mut Scan,
        text: &[u8],
        at: usize,
        visitor: &mut impl Visitor<T>,
    ) -> Result<(Option<usize>, usize), Stop> {
        if text.get(at) != Some(&b'"') {
            return Err(scan.expected(at, "a key in double quotes"));
        }
        let (mut found, end) = scan.with_string(text, at, |_, key| self.by_name.get(key).copied())?;
        if found.is_none() {
            let meet = |scan: &mut Scan, key: &[u8]| {
                let index = visitor.unknown_key(scan, key, end, self.len())?.map(|reader| self.insert(key, reader));
                if index.is_none() {
                    scan.open_keys.push(key, at);
                }
                Ok(index)
            };
            found = scan.with_string(text, at, meet)?.0?;
        }
        let end = scan.colon(text, end)?;
        if let Some(index) = found {
            let size = (8 * self.len()).next_power_of_two();
            self.guesses.resize(size, 0);
            if let Some(glance) = glance(text, at) {
                self.guesses[glance & (size - 1)] = index as u32;
            }
            let spelling = &mut self.slots[index].spelling;
            if spelling.bytes.len() != end - at {
                *spelling = Spelling::new(&text[at..end]);
            }
        }
        Ok((found, end))
    }
}

/// A hash of at most the first sixteen bytes of the key that opens at `at`.
#[inline(always)]
fn glance(text: &[u8], at: usize) -> Option<usize> {
    let block = block_at(text, at + 1)?;
    let last = (simd::matching(block, b'"') | 1 << 15).trailing_zeros();
    let key = u128::from_le_bytes(*block) << (120 - 8 * last);
    let product = u128::from(key as u64 ^ 0x243F_6A88_85A3_08D3) * ((key >> 64) ^ 0x1319_8A2E_0370_7344);
    Some((((product >> 64) as u64 ^ product as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize)
}

#[inline(never)]
fn skip_member(scan: &mut Scan, text: &[u8], at: usize, depth: usize) -> Step {
    let (byte, at) = scan.token(text, at);
    scan.skip(text, byte, at, depth)
}
