//! Quoting of text for JSON and CSV. One pass both copies a value and finds its special bytes.

use std::ops::Range;

use crate::cells::{Piece, STRIDE, Text};

pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// Appends `value` as a JSON string.
#[inline(always)]
pub fn json_string(value: Piece, text: &mut Text) {
    text.push(b'"');
    let Piece { mut tail, len: mut left } = value;
    loop {
        let stride = Stride::copy(tail, text);
        let special = stride.find([b'"', b'\\'], true) & first_bits(left);
        let taken = if special != 0 {
            let plain = special.trailing_zeros() as usize;
            text.advance(plain);
            let escape = &JSON_ESCAPES[usize::from(tail[plain] & 0x7f)];
            text.room(8).copy_from_slice(escape);
            text.advance(escape[7].into());
            plain + 1
        } else if left <= STRIDE {
            break;
        } else {
            text.advance(STRIDE);
            STRIDE
        };
        (tail, left) = (&tail[taken..], left - taken);
    }
    text.advance(left);
    text.push(b'"');
}

/// Each special byte's escape, with its length in the last place.
static JSON_ESCAPES: [[u8; 8]; 128] = {
    let mut escapes = [[0; 8]; 128];
    let mut byte = 0;
    while byte < 0x20 {
        escapes[byte] = [b'\\', b'u', b'0', b'0', HEX[byte >> 4], HEX[byte & 15], 0, 6];
        byte += 1;
    }
    let (bytes, letters) = (b"\"\\\x08\x0c\n\r\t", b"\"\\bfnrt");
    let mut index = 0;
    while index < bytes.len() {
        escapes[bytes[index] as usize] = [b'\\', letters[index], 0, 0, 0, 0, 0, 2];
        index += 1;
    }
    escapes
};

pub const HEX: &[u8; 16] = b"0123456789abcdef";

/// When a CSV cell needs quotes or a guard.
#[derive(Clone, Copy)]
pub struct CsvQuoting {
    pub delimiter: u8,
    /// Also quote what would mislead a reader that has to guess the delimiter and the encoding from this cell.
    pub sniffed: bool,
    /// Put an apostrophe before what a spreadsheet would run as a formula.
    pub guard_formulas: bool,
}

impl CsvQuoting {
    /// Appends `value` in quotes, and returns its place, which leaves the quotes out unless they are needed.
    #[inline(always)]
    pub fn cell(self, value: Piece, text: &mut Text) -> Range<usize> {
        let start = text.len();
        text.push(b'"');
        if self.guard_formulas && is_formula(value.bytes()) {
            text.push(b'\'');
        }
        let mut quoted = value.len == 0 || (self.sniffed && misleads(value.bytes()));
        let Piece { mut tail, len: mut left } = value;
        loop {
            let stride = Stride::copy(tail, text);
            let within = first_bits(left);
            let quotes = stride.find([b'"'], false) & within;
            quoted |= (stride.find([self.delimiter, b'\n', b'\r'], false) & within) | quotes != 0;
            let taken = if quotes != 0 {
                let through_quote = quotes.trailing_zeros() as usize + 1;
                text.advance(through_quote);
                text.push(b'"');
                through_quote
            } else if left <= STRIDE {
                break;
            } else {
                text.advance(STRIDE);
                STRIDE
            };
            (tail, left) = (&tail[taken..], left - taken);
        }
        text.advance(left);
        text.push(b'"');
        let bare = usize::from(!quoted);
        start + bare..text.len() - bare
    }
}

fn is_formula(value: &[u8]) -> bool {
    // Spreadsheets in East Asian locales take the full-width signs too.
    const SIGNS: [&str; 8] = ["=", "+", "-", "@", "＝", "＋", "－", "＠"];
    let trimmed = value.trim_ascii_start();
    matches!(value.first(), Some(b'\t' | b'\r')) || SIGNS.iter().any(|sign| trimmed.starts_with(sign.as_bytes()))
}

fn misleads(value: &[u8]) -> bool {
    let has_delimiter = value.iter().fold(false, |found, byte| found | matches!(byte, b',' | b';' | b'\t' | b'|'));
    has_delimiter || value.starts_with(BOM) || value.trim_ascii_start().is_empty()
}

#[inline(always)]
fn first_bits(count: usize) -> u32 {
    ((1u64 << count.min(STRIDE)) - 1) as u32
}

#[derive(Clone, Copy)]
struct Stride([u8; STRIDE]);

impl Stride {
    /// The start of `tail`, which is also copied to the room after `text`.
    #[inline(always)]
    fn copy(tail: &[u8], text: &mut Text) -> Self {
        let spare;
        let bytes = *match tail.first_chunk() {
            Some(bytes) => bytes,
            None => {
                spare = padded(tail);
                &spare
            }
        };
        text.room(STRIDE).copy_from_slice(&bytes);
        Self(bytes)
    }

    /// One bit for each byte that is among `wanted` or, with `controls`, below a space.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    #[allow(unsafe_code)]
    fn find<const N: usize>(self, wanted: [u8; N], controls: bool) -> u32 {
        use std::arch::x86_64::*;
        let mut bits = 0;
        for (index, half) in self.0.as_chunks::<16>().0.iter().enumerate() {
            // SAFETY: every x86-64 CPU has SSE2, and the unaligned load reads the 16 bytes of `half`.
            let half_bits = unsafe {
                let bytes = _mm_loadu_si128(half.as_ptr().cast());
                let mut found = match controls {
                    true => _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes),
                    false => _mm_setzero_si128(),
                };
                for byte in wanted {
                    found = _mm_or_si128(found, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8)));
                }
                _mm_movemask_epi8(found)
            };
            bits |= (half_bits as u32) << (16 * index);
        }
        bits
    }

    #[cfg(not(target_arch = "x86_64"))]
    #[inline(always)]
    fn find<const N: usize>(self, wanted: [u8; N], controls: bool) -> u32 {
        self.find_portably(wanted, controls)
    }

    #[cfg(any(test, not(target_arch = "x86_64")))]
    #[inline(always)]
    fn find_portably<const N: usize>(self, wanted: [u8; N], controls: bool) -> u32 {
        let is_found = |byte| wanted.iter().fold(controls & (byte < b' '), |found, other| found | (byte == *other));
        let flags = self.0.map(|byte| u8::from(is_found(byte)));
        // The product gathers the lowest bit of each byte in its highest byte.
        let gather = |flags: &[u8; 8]| (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
        flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
    }
}

#[cold]
#[inline(never)]
fn padded(tail: &[u8]) -> [u8; STRIDE] {
    let mut bytes = [0; STRIDE];
    bytes[..tail.len()].copy_from_slice(tail);
    bytes
}

#[cfg(test)]
mod tests {
    use super::Stride;

    #[test]
    fn the_portable_scan_agrees_with_this_cpu() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let stride = Stride(std::array::from_fn(|_| rng.u8(..)));
            let (wanted, controls) = ([rng.u8(..), b'"'], rng.bool());
            assert_eq!(stride.find_portably(wanted, controls), stride.find(wanted, controls));
        }
    }
}
