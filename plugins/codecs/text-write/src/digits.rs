//! Decimal digits, eight at a time and without branches.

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

/// Two loads from here measure faster than the chain of multiplications that would find eight digits.
static FOURS: [u32; 10_000] = {
    let mut table = [0; 10_000];
    let mut value = 0;
    while value < 10_000 {
        table[value as usize] = (value / 1000) | (value / 100 % 10) << 8 | (value / 10 % 10) << 16 | (value % 10) << 24;
        value += 1;
    }
    table
};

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
