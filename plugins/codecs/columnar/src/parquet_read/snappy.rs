//! Decompresses one raw Snappy buffer as a stream, which the snap crate can only do whole.

use std::{
    hint::select_unpredictable,
    io::{self, Cursor, Read},
};

const INPUT_BYTES: usize = 16 << 10;
/// The usual compressors never refer further back than this.
const HISTORY_BYTES: usize = 64 << 10;
/// The longest element but for long literals, and so how far a step may read or write past a limit.
const SLACK: usize = 64;
/// Short elements are copied as this many bytes, whatever their length.
const SHORT: usize = 32;

// Input and output share one buffer, so that a literal and a copy are the same move from different places.
const OUTPUT_START: usize = INPUT_BYTES + 2 * SLACK;
const OUTPUT_END: usize = OUTPUT_START + HISTORY_BYTES + (48 << 10);
const BUFFER_BYTES: usize = OUTPUT_END + 2 * SLACK;

const LITERAL: usize = 0;
const LONGEST_INLINE_LITERAL: usize = 60;

/// What an element's first byte says.
#[derive(Clone, Copy)]
struct Tag {
    length: u16,
    offset_high: u16,
    offset_mask: u32,
}

static TAGS: [Tag; 256] = {
    let (mut tags, mut byte) = ([Tag { length: 0, offset_high: 0, offset_mask: 0 }; 256], 0);
    while byte < 256 {
        let rest = byte as u16 >> 2;
        tags[byte] = match byte & 3 {
            1 => Tag { length: 4 + (rest & 7), offset_high: rest >> 3 << 8, offset_mask: 0xff },
            kind => Tag { length: rest + 1, offset_high: 0, offset_mask: [0, 0, 0xffff, u32::MAX][kind] },
        };
        byte += 1;
    }
    tags
};

pub struct SnappyReader<R> {
    input: R,
    /// The input from its start, for a buffer that refers further back than the history.
    rewound: R,
    whole: Option<Cursor<Vec<u8>>>,
    buffer: Box<[u8]>,
    read: usize,
    input_end: usize,
    input_ended: bool,
    written: usize,
    given: usize,
    total_given: u64,
    literal_left: usize,
}

fn damaged() -> io::Error {
    io::Error::other("the Snappy data is damaged")
}

impl<R: Read + Clone> SnappyReader<R> {
    pub fn new(input: R) -> io::Result<Self> {
        let mut reader = Self {
            rewound: input.clone(),
            input,
            whole: None,
            buffer: vec![0; BUFFER_BYTES].into(),
            read: 0,
            input_end: 0,
            input_ended: false,
            written: OUTPUT_START,
            given: OUTPUT_START,
            total_given: 0,
            literal_left: 0,
        };
        reader.refill()?;
        // The leading length, which the page header also gives.
        reader.read = 1 + reader.buffer[..5].iter().position(|byte| *byte < 0x80).ok_or_else(damaged)?;
        Ok(reader)
    }

    fn refill(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.read..self.input_end, 0);
        (self.read, self.input_end) = (0, self.input_end - self.read);
        while self.input_end < INPUT_BYTES && !self.input_ended {
            let length = self.input.read(&mut self.buffer[self.input_end..INPUT_BYTES])?;
            self.input_end += length;
            self.input_ended = length == 0;
        }
        Ok(())
    }

    /// Decodes until the output is full or the input ends. `false` at a copy from before the history.
    fn fill(&mut self) -> io::Result<bool> {
        if self.written >= OUTPUT_END {
            self.buffer.copy_within(self.written - HISTORY_BYTES..self.written, OUTPUT_START);
            self.written = OUTPUT_START + HISTORY_BYTES;
            self.given = self.written;
        }
        loop {
            let left = self.input_end.checked_sub(self.read).ok_or_else(damaged)?;
            if self.written >= OUTPUT_END {
                return Ok(true);
            } else if left <= SLACK && !self.input_ended {
                self.refill()?;
            } else if left == 0 {
                return if self.literal_left == 0 { Ok(true) } else { Err(damaged()) };
            } else if self.literal_left > 0 {
                let length = self.literal_left.min(left).min(OUTPUT_END - self.written);
                self.buffer.copy_within(self.read..self.read + length, self.written);
                self.read += length;
                self.written += length;
                self.literal_left -= length;
            } else if !self.elements() {
                return Ok(false);
            }
        }
    }

    /// Decodes up to a limit or a long literal. `false` at a copy from before the history.
    fn elements(&mut self) -> bool {
        let limit = (self.input_end - if self.input_ended { 0 } else { SLACK }).min(INPUT_BYTES);
        let (buffer, mut read, mut written) = (&mut self.buffer[..BUFFER_BYTES], self.read, self.written);
        while read < limit && written < OUTPUT_END {
            let byte = usize::from(buffer[read]);
            let after = u32::from_le_bytes(std::array::from_fn(|place| buffer[read + 1 + place]));
            let (tag, kind) = (TAGS[byte], byte & 3);
            let length = usize::from(tag.length);
            let offset = (after & tag.offset_mask) as usize | usize::from(tag.offset_high);
            let from = select_unpredictable(kind == LITERAL, read + 1, written.wrapping_sub(offset));
            let apart = select_unpredictable(kind == LITERAL, length, offset);
            if (length <= SHORT) & (length <= apart) & (offset <= written - OUTPUT_START) & (kind != 3) {
                buffer.copy_within(from..from + SHORT, written);
                read += select_unpredictable(kind == LITERAL, (byte >> 2) + 2, kind + 1);
            } else if kind == LITERAL {
                let extra = length.saturating_sub(LONGEST_INLINE_LITERAL);
                self.literal_left =
                    if extra == 0 { length } else { (after & u32::MAX >> (32 - 8 * extra)) as usize + 1 };
                read += 1 + extra;
                break;
            } else if offset == 0 || offset > written - OUTPUT_START {
                return false;
            } else {
                // A copy may overlap its own output, which repeats it.
                let mut done = 0;
                while done < length {
                    let step = (offset + done).min(length - done);
                    buffer.copy_within(from..from + step, written + done);
                    done += step;
                }
                read += if kind == 3 { 5 } else { kind + 1 };
            }
            written += length;
        }
        (self.read, self.written) = (read, written);
        true
    }
}

impl<R: Read + Clone> Read for SnappyReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.whole.is_none() && self.given == self.written && !self.fill()? {
            let mut compressed = Vec::new();
            self.rewound.read_to_end(&mut compressed)?;
            let whole = snap::raw::Decoder::new().decompress_vec(&compressed)?;
            self.whole.insert(Cursor::new(whole)).set_position(self.total_given);
        }
        if let Some(whole) = &mut self.whole {
            return whole.read(out);
        }
        let length = (&self.buffer[self.given..self.written]).read(out)?;
        self.given += length;
        self.total_given += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streamed(compressed: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        SnappyReader::new(compressed)?.read_to_end(&mut out).map(|_| out)
    }

    #[test]
    fn agrees_with_snap_on_sound_and_damaged_input() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30 {
            let (mut data, size) = (vec![7], 1 << random.usize(..19));
            while data.len() < size {
                let (length, back) = (1 << random.usize(..11), 1 << random.usize(..17));
                let (length, back) = (random.usize(..=length), random.usize(1..=data.len().min(back)));
                let repeats = random.bool();
                (0..length).for_each(|_| data.push(if repeats { data[data.len() - back] } else { random.u8(..) }));
            }
            let mut compressed = snap::raw::Encoder::new().compress_vec(&data).unwrap();
            assert!(streamed(&compressed).unwrap() == data);
            for _ in 0..10 {
                let place = random.usize(..compressed.len());
                compressed[place] = random.u8(..);
                let ours = streamed(&compressed);
                if let Ok(expected) = snap::raw::Decoder::new().decompress_vec(&compressed) {
                    assert!(ours.unwrap() == expected);
                }
            }
        }
    }

    #[test]
    fn follows_a_copy_from_before_its_history() {
        let literal: Vec<u8> = (0..200_000_u32).map(|place| (place % 251) as u8).collect();
        let (length, far_copy) = ([0xc8, 0x9a, 0x0c], [7 << 2 | 3]);
        let header = [&length[..], &[63 << 2], &199_999_u32.to_le_bytes()].concat();
        let compressed = [&header[..], &literal, &far_copy, &200_000_u32.to_le_bytes()].concat();
        assert!(streamed(&compressed).unwrap() == [&literal[..], &literal[..8]].concat());
    }
}
