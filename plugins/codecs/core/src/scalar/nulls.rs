use std::ops::Range;

use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};

/// The rows of a column that are null. Rows with a value cost nothing.
#[derive(Debug, Default)]
pub struct Nulls {
    /// A set bit is a null. Words past the last null are absent.
    words: Vec<u64>,
}

impl Nulls {
    #[inline]
    pub fn mark(&mut self, rows: Range<usize>) {
        let mut row = rows.start;
        while row < rows.end {
            let (word, bit) = (row / 64, row % 64);
            let count = (rows.end - row).min(64 - bit);
            if word >= self.words.len() {
                self.words.resize(word + 1, 0);
            }
            self.words[word] |= u64::MAX >> (64 - count) << bit;
            row += count;
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.words.truncate(rows / 64 + 1);
        if let Some(last) = self.words.get_mut(rows / 64) {
            *last &= (1 << (rows % 64)) - 1;
        }
    }

    pub fn finish(mut self, rows: usize) -> Option<NullBuffer> {
        if self.words.iter().all(|word| *word == 0) {
            return None;
        }
        self.words.resize(rows.div_ceil(64), 0);
        self.words.iter_mut().for_each(|word| *word = (!*word).to_le());
        Some(NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(self.words), 0, rows)))
    }
}
