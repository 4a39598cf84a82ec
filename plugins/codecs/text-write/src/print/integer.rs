//! Integers and decimals. An integer is a decimal of scale 0.

use arrow_buffer::i256;

use super::Fill;
use crate::cells::{Cells, Text};
use crate::digits::{self, E8};

pub trait Unscaled: Copy {
    fn is_negative(self) -> bool;

    /// `u64::MAX` for that magnitude and every greater one.
    fn magnitude(self) -> u64;

    fn with_digits(self, take: impl FnOnce(&str));
}

macro_rules! unscaled {
    ($($native:ty),*) => {$(
        impl Unscaled for $native {
            #[inline(always)]
            fn is_negative(self) -> bool {
                i128::from(self) < 0
            }

            #[inline(always)]
            fn magnitude(self) -> u64 {
                // Signs cannot be predicted, and the compiler would branch on that of an `i128`.
                let (value, sign) = (i128::from(self), i128::from(self) >> 127);
                ((value ^ sign).wrapping_sub(sign) as u128).min(u64::MAX.into()) as u64
            }

            fn with_digits(self, take: impl FnOnce(&str)) {
                take(itoa::Buffer::new().format(self.abs_diff(0)));
            }
        }
    )*};
}
unscaled!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

impl Unscaled for i256 {
    fn is_negative(self) -> bool {
        i256::is_negative(self)
    }

    fn magnitude(self) -> u64 {
        self.to_i128().map_or(u64::MAX, Unscaled::magnitude)
    }

    fn with_digits(self, take: impl FnOnce(&str)) {
        match self.to_i128() {
            Some(narrow) => narrow.with_digits(take),
            None => take(self.to_string().trim_start_matches('-')),
        }
    }
}

pub fn scaled<T: Unscaled>(values: &[T], scale: i8) -> Fill<'_> {
    Box::new(move |rows, cells| {
        let values = &values[rows];
        // At least the greatest magnitude, and cheaper to find.
        let bound = values.iter().fold(0, |bound, value| bound | value.magnitude());
        match scale {
            0 if bound < u64::MAX => by_width::<false, T>(values, bound, 0, cells),
            1..=18 if bound < u64::MAX / 10 => by_width::<true, T>(values, bound * 10, scale as usize, cells),
            _ => cells.fill_whole(values.iter(), |value, text| any_size(*value, scale, text)),
        }
    })
}

fn by_width<const POINT: bool, T: Unscaled>(values: &[T], bound: u64, scale: usize, cells: &mut Cells) {
    if bound < E8 && scale + 2 <= 8 {
        in_words::<1, POINT, T>(values, scale, cells);
    } else if bound < E8 * E8 && scale + 2 <= 16 {
        in_words::<2, POINT, T>(values, scale, cells);
    } else {
        in_words::<3, POINT, T>(values, scale, cells);
    }
}

fn in_words<const WORDS: usize, const POINT: bool, T: Unscaled>(values: &[T], scale: usize, cells: &mut Cells) {
    const END: usize = 32;
    let one = 10u64.pow(scale as u32);
    let least_digits = if POINT { scale + 2 } else { 1 };
    cells.fill_slots::<END, T>(values, |value, slot| {
        let mut magnitude = value.magnitude();
        if POINT {
            // Moves the whole part up by one digit, which leaves a zero where the point goes.
            magnitude += magnitude / one * one * 9;
        }
        let start = END - digits::right_aligned::<WORDS>(magnitude, slot, END).max(least_digits);
        if POINT {
            slot[END - 1 - scale] = b'.';
        }
        slot[start - 1] = b'-';
        start - usize::from(value.is_negative())..END
    });
}

fn any_size(value: impl Unscaled, scale: i8, text: &mut Text) {
    fn zeros(count: usize, text: &mut Text) {
        text.room(count).fill(b'0');
        text.advance(count);
    }
    if value.is_negative() {
        text.push(b'-');
    }
    let places = usize::from(scale.unsigned_abs());
    value.with_digits(|digits| {
        if scale <= 0 {
            text.extend(digits.as_bytes());
            zeros(if digits == "0" { 0 } else { places }, text);
        } else {
            let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(places));
            text.extend(if whole.is_empty() { b"0" } else { whole });
            text.push(b'.');
            zeros(places - fraction.len(), text);
            text.extend(fraction);
        }
    });
}
