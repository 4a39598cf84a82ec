//! Decimal digits, eight at a time and without branches.

pub const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
pub const E8: u64 = 100_000_000;

/// The digits of `value < 10^8` as the numbers 0 to 9, one a byte, the first in the lowest.
#[inline(always)]
pub fn eight(value: u64) -> u64 {
    let high = (value * 109_951_163) >> 40;
    let fours = (value << 32) - high * ((10_000 << 32) - 1);
    let high = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    split_pairs((fours << 16) - high * ((100 << 16) - 1))
}

/// Turns each 16-bit lane, a number under 100, into its two digits.
#[inline(always)]
pub fn split_pairs(pairs: u64) -> u64 {
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    (pairs << 8) - tens * ((10 << 8) - 1)
}

/// Writes the last `8 * WORDS` digits of `value`, which has no more, so that they end at `end`. Returns how many of them
/// follow the leading zeros.
#[inline(always)]
pub fn right_aligned<const WORDS: usize>(mut value: u64, slot: &mut [u8], end: usize) -> usize {
    let mut count = 0;
    for word in 1..=WORDS {
        let digits = eight(if word == WORDS { value } else { value % E8 });
        value /= E8;
        slot[end - 8 * word..][..8].copy_from_slice(&(digits | ZEROS).to_le_bytes());
        let reach = 8 * word - digits.trailing_zeros() as usize / 8;
        count = std::hint::select_unpredictable(digits == 0, count, reach);
    }
    count
}
