//! Floats in the shortest spelling that reads back as the same value.

use std::ops::Range;

use half::f16;

use super::Fill;
use crate::digits;

type Slot = [u8; 32];

pub fn doubles(values: &[f64], json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| cells.fill_slots(&values[rows], |value, slot| double(value, json, slot)))
}

pub fn singles(values: &[f32], json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| cells.fill_slots(&values[rows], |value, slot| shortest(value, json, slot)))
}

pub fn halves(values: &[f16], json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| cells.fill_slots(&values[rows], |value, slot| double(fewest_digits(value), json, slot)))
}

/// Prices and measurements have few decimals, and need no search: at most one decimal of up to 15 digits reads as a
/// given double, and dividing two exact doubles rounds just as reading that decimal does.
#[inline(always)]
fn double(value: f64, json: bool, slot: &mut Slot) -> Range<usize> {
    const SCALE: u64 = 10_000_000;
    /// Adding this rounds to an integer, which is then the low bits of the sum.
    const ROUNDER: f64 = (1u64 << 52) as f64;
    const POINT: usize = 16;
    let size = value.abs();
    let rounded = size * SCALE as f64 + ROUNDER;
    let scaled = rounded.to_bits().wrapping_sub(ROUNDER.to_bits());
    let needs_no_exponent = (scaled == 0) | (100..SCALE * digits::E8).contains(&scaled);
    if !(needs_no_exponent & ((rounded - ROUNDER) / SCALE as f64 == size)) {
        return shortest(value, json, slot);
    }
    let (text, nonzero) = digits::sixteen(scaled / SCALE, scaled % SCALE);
    slot[POINT - 8..POINT + 8].copy_from_slice(&text);
    // A digit stays on each side of the point.
    let kept = nonzero | 0b101 << 7;
    let start = POINT - 8 + kept.trailing_zeros() as usize;
    slot[POINT] = b'.';
    slot[start - 1] = b'-';
    start - usize::from(value.is_sign_negative())..POINT - 7 + kept.ilog2() as usize
}

#[inline(always)]
fn shortest<F: zmij::Float + Into<f64>>(value: F, json: bool, slot: &mut Slot) -> Range<usize> {
    let (wide, mut buffer) = (value.into(), zmij::Buffer::new());
    let (text, quotes_left_out) = if wide.is_finite() {
        (buffer.format_finite(value), 0)
    } else if wide.is_nan() {
        ("\"NaN\"", usize::from(!json))
    } else {
        (if wide > 0.0 { "\"Infinity\"" } else { "\"-Infinity\"" }, usize::from(!json))
    };
    slot[..text.len()].copy_from_slice(text.as_bytes());
    quotes_left_out..text.len() - quotes_left_out
}

/// The decimal of fewest digits that rounds to `value`.
fn fewest_digits(value: f16) -> f64 {
    let bits = value.to_bits() & 0x7fff;
    if bits == 0 || !value.is_finite() {
        return value.to_f64();
    }
    let [below, size, above] = [bits - 1, bits, bits + 1].map(|bits| f16::from_bits(bits).to_f64().min(65_536.0));
    let (low, high) = ((below + size) / 2.0, (size + above) / 2.0);
    let rounds_to_value = |near: &f64| (low < *near && *near < high) || (bits & 1 == 0 && [low, high].contains(near));
    const TENS: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
    let steps = TENS[1..5].iter().rev().map(|up| (*up, 1.0)).chain(TENS.iter().map(|down| (1.0, *down)));
    let mut candidates = steps.flat_map(|(up, down)| {
        let count = size * down / up;
        let floor = f64::from(count as u32);
        let nearest_first = if count - floor <= 0.5 { [floor, floor + 1.0] } else { [floor + 1.0, floor] };
        nearest_first.map(|count| count * up / down)
    });
    candidates.find(rounds_to_value).unwrap_or(size).copysign(value.to_f64())
}
