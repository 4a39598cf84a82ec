//! Numbers the distinct values of a column, and guesses beforehand how many there are.

const EMPTY: u32 = u32::MAX;
/// The table is kept sparse, as a collision costs a mispredicted branch.
const SLOTS_PER_ENTRY: usize = 4;

pub trait Key: Copy + PartialEq {
    /// Only the high bits are used.
    fn hash(&self) -> u64;
}

/// Spreads nearby integers evenly over the high bits.
pub const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

pub fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x1319_8a2e_0370_7344);
    product as u64 ^ (product >> 64) as u64
}

pub struct Dictionary<K> {
    /// In the order in which they were first seen.
    pub entries: Vec<K>,
    slots: Vec<u32>,
}

impl<K: Key> Dictionary<K> {
    pub fn new(expected: usize) -> Self {
        let slots = (expected * SLOTS_PER_ENTRY).max(2048).next_power_of_two();
        Self { entries: Vec::with_capacity(expected), slots: vec![EMPTY; slots] }
    }

    /// Adds the entry of each key to `indices`. Stops, with `false`, if there would be more than `most` entries.
    #[inline]
    pub fn index(&mut self, keys: impl ExactSizeIterator<Item = K>, most: usize, indices: &mut Vec<u32>) -> bool {
        let start = indices.len();
        indices.resize(start + keys.len(), 0);
        for (key, index) in keys.zip(&mut indices[start..]) {
            let slot = self.find(&key);
            *index = self.slots[slot];
            if *index == EMPTY {
                if self.entries.len() == most {
                    return false;
                }
                *index = self.entries.len() as u32;
                self.slots[slot] = *index;
                self.entries.push(key);
                if self.entries.len() * 2 > self.slots.len() {
                    self.grow();
                }
            }
        }
        true
    }

    /// The slot that holds `key`, or the empty one where it belongs.
    #[inline(always)]
    fn find(&self, key: &K) -> usize {
        let mut slot = ((u128::from(key.hash()) * self.slots.len() as u128) >> 64) as usize;
        while self.entries.get(self.slots[slot] as usize).is_some_and(|entry| entry != key) {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[cold]
    fn grow(&mut self) {
        self.slots = vec![EMPTY; self.slots.len() * SLOTS_PER_ENTRY];
        for (index, entry) in self.entries.iter().enumerate() {
            let slot = self.find(entry);
            self.slots[slot] = index as u32;
        }
    }
}

/// Rising places below `length`: enough to see repeats in a column of `total` values, half of them distinct.
pub fn sample_places(length: usize, total: usize) -> impl Iterator<Item = usize> {
    let stride = (length / (4 * total.isqrt()).max(1)).max(1);
    // Uneven gaps keep a period in the data from hiding or feigning repeats. The seed keeps files reproducible.
    let mut random = fastrand::Rng::with_seed(0);
    std::iter::successors(Some(0), move |place| Some(place + random.usize(1..2 * stride)))
        .take_while(move |place| *place < length)
}

/// Chao's estimate, from how many keys of a sample appear once and twice, of the distinct values among `total`.
pub fn estimate_distinct<K: Key>(sample: &[K], total: usize) -> usize {
    let (mut dictionary, mut indices) = (Dictionary::new(sample.len()), Vec::new());
    dictionary.index(sample.iter().copied(), usize::MAX, &mut indices);
    let mut counts = vec![0_u32; dictionary.entries.len()];
    indices.iter().for_each(|index| counts[*index as usize] += 1);
    let [once, twice] = [1, 2].map(|times| counts.iter().filter(|count| **count == times).count() as f64);
    if once < 2.0 {
        return counts.len();
    }
    let unseen = once * (once - 1.0) / (2.0 * (twice + 1.0));
    let further_samples = (total - sample.len()) as f64 / sample.len() as f64;
    counts.len() + (unseen * (1.0 - (-further_samples * once / unseen).exp())) as usize
}
