//! Decimal digits, eight at a time and without branches.

use wide::{bytemuck::cast, u8x16, u16x8, u32x4};

pub const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
pub const E8: u64 = 100_000_000;

/// The digits of `value < 10^8` as the numbers 0 to 9, one a byte, the first in the lowest.
#[inline(always)]
pub fn eight(value: u64) -> u64 {
    let value = value as u32;
    u64::from(four(value / 10_000)) | u64::from(four(value % 10_000)) << 32
}

/// The digits of `value < 10^4`, laid out as by [`eight`].
#[inline(always)]
pub fn four(value: u32) -> u32 {
    FOURS[value as usize]
}

/// For eight digits, two loads from here measure faster than a chain of multiplications.
static FOURS: [u32; 10_000] = {
    let mut table = [0; 10_000];
    let mut value = 0;
    while value < 10_000 {
        table[value as usize] = (value / 1000) | (value / 100 % 10) << 8 | (value / 10 % 10) << 16 | (value % 10) << 24;
        value += 1;
    }
    table
};

/// The digits of two numbers below `10^8` as text, and a bit for each digit that is not 0.
#[inline(always)]
pub fn sixteen(high: u64, low: u64) -> ([u8; 16], u32) {
    let fours = |value: u64| (value + ((value * 109_951_163) >> 40) * ((1 << 32) - 10_000)).rotate_left(32);
    let fours: u16x8 = cast([fours(high), fours(low)]);
    let hundreds = fours.mul_keep_high(u16x8::splat(5243)) >> 3_u32;
    let pairs = hundreds | cast::<_, u16x8>(cast::<_, u32x4>(fours - hundreds * u16x8::splat(100)) << 16_u32);
    let tens = pairs.mul_keep_high(u16x8::splat(6554));
    let digits: u8x16 = cast((pairs << 8_u32) - tens * u16x8::splat((10 << 8) - 1));
    ((digits | u8x16::splat(b'0')).to_array(), digits.simd_eq(u8x16::splat(0)).to_bitmask() ^ 0xFFFF)
}

/// Writes the last `8 * WORDS` digits of `value`, which has no more, so that they end at `end`. Returns how many of them
/// follow the leading zeros.
#[inline(always)]
pub fn right_aligned<const WORDS: usize>(mut value: u64, slot: &mut [u8], end: usize) -> usize {
    let mut count = 0;
    if WORDS > 1 {
        let lower = if WORDS == 2 { value } else { value % (E8 * E8) };
        let (text, nonzero) = sixteen(lower / E8, lower % E8);
        slot[end - 16..end].copy_from_slice(&text);
        (count, value) = (16 - (nonzero | 1 << 16).trailing_zeros() as usize, value / (E8 * E8));
    }
    if WORDS != 2 {
        let digits = eight(value);
        slot[end - 8 * WORDS..][..8].copy_from_slice(&(digits | ZEROS).to_le_bytes());
        count = std::hint::select_unpredictable(digits == 0, count, 8 * WORDS - digits.trailing_zeros() as usize / 8);
    }
    count
}
