//! Decimal digits as a `numeric`, whose own digits are of base 10,000 and aligned on the decimal point.

use super::values::{Misfit, OUT_OF_RANGE, ROUNDED, put_sized};
use crate::binary::sign;

const MOST_WHOLE_DIGITS: i64 = 131_072;
const MOST_DECIMALS: i64 = 16_383;

/// The number `digits` times ten to the minus `scale`. Trailing zeros count, as `1.50` differs from `1.5` in print.
pub fn put(
    negative: bool,
    digits: &[u8],
    scale: i64,
    size: Option<(i32, i32)>,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let first = digits.iter().position(|&digit| digit != b'0').unwrap_or(digits.len());
    let end = digits.iter().rposition(|&digit| digit != b'0').map_or(first, |last| last + 1);
    let significant = &digits[first..end];
    // How many digits come before the point, and after it; either may be below zero.
    let whole = if significant.is_empty() { 0 } else { (digits.len() - first) as i64 - scale };
    let decimals = significant.len() as i64 - whole;
    let (most_whole, most_decimals) = size
        .map_or((MOST_WHOLE_DIGITS, MOST_DECIMALS), |(precision, scale)| ((precision - scale).into(), scale.into()));
    if !significant.is_empty() && whole > most_whole {
        return Err(OUT_OF_RANGE);
    }
    if !significant.is_empty() && decimals > most_decimals {
        return Err(ROUNDED);
    }
    let (weight, padding) = ((whole - 1).div_euclid(4), (-whole).rem_euclid(4) as usize);
    let count = if significant.is_empty() { 0 } else { (padding + significant.len()).div_ceil(4) };
    let sign = if negative { sign::NEGATIVE } else { sign::POSITIVE };
    let digit = |place: usize| significant.get(place.wrapping_sub(padding)).map_or(0, |digit| u16::from(digit - b'0'));
    let groups = (0..count).map(|group| (0..4).fold(0, |sum, place| sum * 10 + digit(group * 4 + place)));
    put_words([count as u16, weight as u16, sign, scale.clamp(0, MOST_DECIMALS) as u16].into_iter().chain(groups), out)
}

/// `text` is known to be a number.
pub fn put_text(text: &str, size: Option<(i32, i32)>, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| OUT_OF_RANGE)?;
    let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let digits: Vec<u8> = mantissa.bytes().filter(u8::is_ascii_digit).collect();
    put(text.starts_with('-'), &digits, decimals - i64::from(exponent), size, out)
}

pub fn put_non_finite(value: f64, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let sign = match value {
        f64::INFINITY => sign::INFINITY,
        f64::NEG_INFINITY => sign::MINUS_INFINITY,
        _ => sign::NAN,
    };
    put_words([0, 0, sign, 0].into_iter(), out)
}

fn put_words(words: impl Iterator<Item = u16>, out: &mut Vec<u8>) -> Result<(), Misfit> {
    put_sized(out, |out| {
        words.for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
        Ok(())
    })
}
