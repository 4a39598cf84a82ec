//! Decompresses raw Snappy: as a stream, which the snap crate cannot, and on text half as fast again as it does.

use std::{
    hint::select_unpredictable,
    io::{self, Cursor, Read},
};

const INPUT_BYTES: usize = 16 << 10;
/// The usual compressors never refer further back than this.
const HISTORY_BYTES: usize = 64 << 10;
const STREAMED_BYTES: usize = HISTORY_BYTES + (48 << 10);
/// The longest element but for long literals, and so how far a step may read or write past a limit.
const SLACK: usize = 64;
/// Short elements are copied as this many bytes, whatever their length.
const SHORT: usize = 32;
/// A copy of 64 bytes takes 3.
const MOST_EXPANSION: usize = 22;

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

fn damaged() -> io::Error {
    io::Error::other("the Snappy data is damaged")
}

pub fn inflate(compressed: &[u8]) -> io::Result<Vec<u8>> {
    let length = snap::raw::decompress_len(compressed)?;
    if length / MOST_EXPANSION > compressed.len() {
        return Err(damaged());
    }
    let mut decoder = Decoder::new(compressed)?;
    if decoder.fill(length + 1)? && decoder.output.len() == length { Ok(decoder.output) } else { Err(damaged()) }
}

struct Decoder<R> {
    input: R,
    buffer: Box<[u8]>,
    read: usize,
    input_end: usize,
    input_ended: bool,
    literal_left: usize,
    output: Vec<u8>,
}

impl<R: Read> Decoder<R> {
    fn new(input: R) -> io::Result<Self> {
        let (buffer, output) = (vec![0; INPUT_BYTES + SLACK].into(), Vec::new());
        let mut decoder = Self { input, buffer, read: 0, input_end: 0, input_ended: false, literal_left: 0, output };
        decoder.refill()?;
        // The leading length.
        decoder.read = 1 + decoder.buffer[..5].iter().position(|byte| *byte < 0x80).ok_or_else(damaged)?;
        Ok(decoder)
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

    /// Decodes until the output reaches `full` or the input ends. `false` at a copy from before the output's start.
    fn fill(&mut self, full: usize) -> io::Result<bool> {
        self.output.reserve_exact((full + SLACK).saturating_sub(self.output.len()));
        loop {
            let left = self.input_end.checked_sub(self.read).ok_or_else(damaged)?;
            if self.output.len() >= full {
                return Ok(true);
            } else if left <= SLACK && !self.input_ended {
                self.refill()?;
            } else if left == 0 {
                return if self.literal_left == 0 { Ok(true) } else { Err(damaged()) };
            } else if self.literal_left > 0 {
                let length = self.literal_left.min(left).min(full - self.output.len());
                self.output.extend_from_slice(&self.buffer[self.read..][..length]);
                self.read += length;
                self.literal_left -= length;
            } else if !self.elements(full) {
                return Ok(false);
            }
        }
    }

    /// Decodes up to a limit or a long literal. `false` at a copy from before the output's start.
    #[allow(unsafe_code)]
    fn elements(&mut self, full: usize) -> bool {
        let limit = self.input_end - if self.input_ended { 0 } else { SLACK };
        let (input, output) = (&self.buffer[..limit + SLACK], &mut self.output);
        assert!(full + SLACK <= output.capacity());
        let mut read = self.read;
        loop {
            let (start, mut written) = (output.as_mut_ptr(), output.len());
            let element = loop {
                let Some(bytes) =
                    input.get(read..).and_then(<[u8]>::first_chunk::<SLACK>).filter(|_| read < limit && written < full)
                else {
                    break None;
                };
                let (byte, after) =
                    (usize::from(bytes[0]), u32::from_le_bytes([bytes[1], bytes[2], bytes[3], bytes[4]]));
                let (tag, kind) = (TAGS[byte], byte & 3);
                let length = usize::from(tag.length);
                let offset = (after & tag.offset_mask) as usize | usize::from(tag.offset_high);
                let apart = select_unpredictable(kind == LITERAL, length, offset);
                if !((length <= SHORT) & (length <= apart) & (offset <= written) & (kind != 3)) {
                    break Some((kind, length, offset, after));
                }
                // A literal and a copy are the same move from different places.
                let earlier = start.wrapping_add(written - offset).cast_const();
                let from = select_unpredictable(kind == LITERAL, bytes[1..].as_ptr(), earlier);
                // SAFETY: `SHORT` bytes follow `from` in `bytes`, or in the output, whose capacity has `SLACK` bytes
                // past `written`. The first `length` of them are set, as they lie in `bytes` or before `written`.
                unsafe { std::ptr::copy(from, start.add(written), SHORT) };
                read += select_unpredictable(kind == LITERAL, (byte >> 2) + 2, kind + 1);
                written += length;
            };
            // SAFETY: each step above set the bytes that it added to `written`.
            unsafe { output.set_len(written) };
            self.read = read;
            let Some((kind, length, offset, after)) = element else { return true };
            if kind == LITERAL {
                let extra = length.saturating_sub(LONGEST_INLINE_LITERAL);
                if extra > 0 || read + 1 + length > self.input_end {
                    let stated = after & u32::MAX.checked_shr(32 - 8 * extra as u32).unwrap_or(0);
                    (self.read, self.literal_left) =
                        (read + 1 + extra, if extra == 0 { length } else { stated as usize + 1 });
                    return true;
                }
                output.extend_from_slice(&input[read + 1..][..length]);
                read += 1 + length;
            } else if offset == 0 || offset > written {
                return false;
            } else {
                // A copy may overlap its own output, which repeats it.
                while let left @ 1.. = written + length - output.len() {
                    output.extend_from_within(written - offset..output.len().min(written - offset + left));
                }
                read += if kind == 3 { 5 } else { kind + 1 };
            }
        }
    }
}

pub struct SnappyReader<R> {
    decoder: Decoder<R>,
    /// The input from its start, for a buffer that refers further back than the history.
    rewound: R,
    whole: Option<Cursor<Vec<u8>>>,
    given: usize,
    total_given: u64,
}

impl<R: Read + Clone> SnappyReader<R> {
    pub fn new(input: R) -> io::Result<Self> {
        Ok(Self { rewound: input.clone(), decoder: Decoder::new(input)?, whole: None, given: 0, total_given: 0 })
    }
}

impl<R: Read> Read for SnappyReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.whole.is_none() && self.given == self.decoder.output.len() {
            self.decoder.output.drain(..self.given.saturating_sub(HISTORY_BYTES));
            self.given = self.decoder.output.len();
            if !self.decoder.fill(STREAMED_BYTES)? {
                let mut compressed = Vec::new();
                self.rewound.read_to_end(&mut compressed)?;
                self.whole.insert(Cursor::new(inflate(&compressed)?)).set_position(self.total_given);
            }
        }
        if let Some(whole) = &mut self.whole {
            return whole.read(out);
        }
        let length = (&self.decoder.output[self.given..]).read(out)?;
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
            assert!(streamed(&compressed).unwrap() == data && inflate(&compressed).unwrap() == data);
            for _ in 0..10 {
                let place = random.usize(..compressed.len());
                compressed[place] = random.u8(..);
                let ours = streamed(&compressed);
                let expected = snap::raw::Decoder::new().decompress_vec(&compressed).ok();
                assert!(inflate(&compressed).ok() == expected);
                assert!(expected.is_none() || ours.ok() == expected);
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
