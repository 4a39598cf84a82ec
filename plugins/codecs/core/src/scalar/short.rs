//! The usual number, read as one vector: plain, with no exponent and at most 15 digits.

use std::hint::select_unpredictable;
use std::ops::Range;

use wide::{bytemuck::cast, i16x8, u8x16, u16x8};

use super::float::{EXACT_POWERS, SAFE_DIGITS};
use super::number::{POWERS_OF_TEN, WORD_DIGITS};

const WIDTH: usize = 16;

/// A number that is one piece of a text, with the row that it belongs in.
pub type NumberCell = (usize, Range<usize>);

#[derive(Clone, Copy)]
pub(super) struct Short {
    mantissa: i64,
    pub sizes: Sizes,
}

/// All that short numbers add to a column's evidence.
#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    /// The digits before the mark. A lone 0 is none.
    pub whole: usize,
    pub fraction: usize,
    pub negative: bool,
}

impl Sizes {
    #[inline(always)]
    pub fn widen(&mut self, other: Self) {
        self.whole = self.whole.max(other.whole);
        self.fraction = self.fraction.max(other.fraction);
        self.negative |= other.negative;
    }
}

impl Short {
    /// Reads `text[cell]` if it has at most 16 bytes after its sign, and 17 lie before its end. With no `mark` it must
    /// be an integer. `None` decides nothing.
    #[inline(always)]
    pub fn parse(text: &[u8], cell: Range<usize>, mark: Option<u8>) -> Option<Self> {
        let window: &[u8; WIDTH + 1] = text.get(..cell.end)?.last_chunk()?;
        let negative = *text.get(cell.start)? == b'-';
        let size = cell.end.wrapping_sub(cell.start + usize::from(negative));
        if !(1..=WIDTH).contains(&size) {
            return None;
        }
        let values = |bytes: &[u8; WIDTH]| u8x16::from_array(*bytes) ^ u8x16::splat(b'0');
        let mut digits = values(window.last_chunk()?) & last_bytes(size);
        let others = digits.saturating_add(u8x16::splat(0x7F - 9)).to_bitmask();
        let (mut whole, mut fraction) = (size, 0);
        if others != 0 {
            fraction = WIDTH - 1 - others.trailing_zeros() as usize % WIDTH;
            whole = size - fraction - 1;
            if Some(window[WIDTH - fraction]) != mark || others & (others - 1) != 0 || fraction == 0 || whole == 0 {
                return None;
            }
            // The digits before the mark come from one byte earlier, which closes the gap.
            digits = last_bytes(fraction).select(digits, values(window.first_chunk()?) & last_bytes(size - 1));
        } else if size > SAFE_DIGITS {
            return None;
        }
        let zero_first = window[WIDTH + 1 - size] == b'0';
        if zero_first & (whole > 1) {
            return None;
        }
        let sizes = Sizes { whole: whole - usize::from(zero_first), fraction, negative };
        Some(Self { mantissa: join(digits), sizes })
    }

    /// The mantissa with its sign.
    #[inline(always)]
    pub fn signed(self) -> i64 {
        select_unpredictable(self.sizes.negative, -self.mantissa, self.mantissa)
    }

    #[inline(always)]
    pub fn float_bits(self) -> i64 {
        (self.mantissa as f64 / EXACT_POWERS[self.sizes.fraction]).to_bits() as i64
            | i64::from(self.sizes.negative) << 63
    }

    /// The value times ten to the `scale`, if that is written as whole and has at most `precision` digits and 18.
    #[inline(always)]
    pub fn unscaled(self, precision: usize, scale: usize) -> Option<i64> {
        let shift = scale.checked_sub(self.sizes.fraction)?;
        (self.sizes.whole + scale <= precision.min(WORD_DIGITS - 1))
            .then(|| self.signed() * POWERS_OF_TEN[shift] as i64)
    }
}

/// Digits, one a byte, as a number.
#[inline(always)]
fn join(digits: u8x16) -> i64 {
    let by = |factor| i16x8::from_array([factor, 1, factor, 1, factor, 1, factor, 1]);
    let pairs = (cast::<_, u16x8>(digits) * u16x8::splat(10 << 8 | 1)) >> 8_u32;
    let fours = cast::<_, i16x8>(pairs).dot(by(100));
    let [high, low, ..] = i16x8::from_i32x8_saturate(cast([fours; 2])).dot(by(10_000)).to_array();
    i64::from(high) * 100_000_000 + i64::from(low)
}

/// A mask of the last `count` bytes.
#[inline(always)]
fn last_bytes(count: usize) -> u8x16 {
    static STEP: [[u8; WIDTH]; 3] = [[0; WIDTH], [0xFF; WIDTH], [0xFF; WIDTH]];
    u8x16::from_array(std::array::from_fn(|place| STEP.as_flattened()[count % (2 * WIDTH) + place]))
}
