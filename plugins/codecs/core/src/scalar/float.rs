//! Floats that lose nothing: the float's shortest spelling has the value that was written.

use super::number::{Number, WORD_DIGITS, powers_of};

/// Every number of this many digits in the normal range survives a `f64`.
pub(super) const SAFE_DIGITS: usize = 15;
/// The powers of ten that a `f64` holds exactly.
pub(super) const EXACT_POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];
const POWERS_OF_FIVE: [u64; 23] = powers_of(5);

impl Number<'_> {
    /// The nearest `f64`, if its shortest spelling has this value. `1.50` and `1e3` do; `0.10000000000000001` does not.
    #[inline(always)]
    pub fn to_f64(&self) -> Option<f64> {
        let magnitude = match EXACT_POWERS.get(-self.exponent as usize) {
            Some(power) if self.digits <= SAFE_DIGITS => self.mantissa as i64 as f64 / power,
            _ => self.long_magnitude()?,
        };
        Some(f64::from_bits(magnitude.to_bits() | u64::from(self.negative) << 63))
    }

    /// Like [`to_f64`](Self::to_f64).
    pub fn to_f32(self) -> Option<f32> {
        let magnitude = self.nearest_magnitude::<f32>().filter(|float| float.is_finite())?;
        let signed = if self.negative { -magnitude } else { magnitude };
        self.has_magnitude(zmij::Buffer::new().format_finite(magnitude)).then_some(signed)
    }

    #[inline(always)]
    pub(super) fn survives_f64(&self) -> bool {
        self.is_short() || self.long_magnitude().is_some()
    }

    #[inline(always)]
    fn is_short(&self) -> bool {
        self.digits <= SAFE_DIGITS && (-290..=290).contains(&self.exponent)
    }

    fn long_magnitude(self) -> Option<f64> {
        if self.digits <= WORD_DIGITS
            && let Some(float) = proven_shortest(self.mantissa, self.exponent)
        {
            return Some(float);
        }
        let float = self.nearest_magnitude::<f64>().filter(|float| float.is_finite())?;
        (self.is_short() || self.has_magnitude(zmij::Buffer::new().format_finite(float))).then_some(float)
    }

    fn nearest_magnitude<F: fast_float2::FastFloat>(&self) -> Option<F> {
        let unsigned = self.text.strip_prefix(b"-").unwrap_or(self.text);
        if !unsigned.contains(&b',') {
            return fast_float2::parse(unsigned).ok();
        }
        let dotted: Vec<u8> = unsigned.iter().map(|&byte| if byte == b',' { b'.' } else { byte }).collect();
        fast_float2::parse(dotted).ok()
    }

    fn has_magnitude(&self, spelling: &str) -> bool {
        Number::parse(spelling.as_bytes(), b'.').is_some_and(|other| {
            if self.digits == other.digits && self.digits <= WORD_DIGITS {
                return (self.mantissa, self.whole_digits()) == (other.mantissa, other.whole_digits());
            }
            let length = self.digits.max(other.digits);
            let [ours, theirs] =
                [self, &other].map(|n| n.significant_digits().chain(std::iter::repeat(0)).take(length));
            self.whole_digits() == other.whole_digits() && ours.eq(theirs)
        })
    }
}

/// The float whose shortest spelling is `mantissa` times ten to the `exponent`, where integer arithmetic can prove
/// it. That covers nearly all printed doubles without printing them again; `None` decides nothing.
#[inline]
fn proven_shortest(mantissa: u64, exponent: i64) -> Option<f64> {
    const IMPLIED_BIT: u64 = 1 << 52;
    let places = -exponent as usize;
    let power = EXACT_POWERS.get(places)?;
    if mantissa <= IMPLIED_BIT && places == 0 {
        return Some(mantissa as f64);
    }
    // Two roundings leave the guess within a step or so of the nearest float.
    let guess = (mantissa as f64 / power).to_bits();
    let fraction = guess % IMPLIED_BIT;
    let shift = 1075 - (guess >> 52) as i64 + exponent;
    if !(2..IMPLIED_BIT - 2).contains(&fraction) || !(0..56).contains(&shift) {
        return None;
    }
    // On a common scale, floats are `step` apart and the last written digit counts `unit`. The two products are
    // close, so their low words give their difference.
    let (step, unit) = (POWERS_OF_FIVE[places] as i64, 1_i64 << shift);
    let gap = (mantissa << shift).wrapping_sub((fraction | IMPLIED_BIT).wrapping_mul(step as u64)) as i64;
    let correction = i64::from(2 * gap > step) - i64::from(2 * gap < -step);
    let gap = gap - correction * step;
    let last_digit = (mantissa % 10) as i64;
    let nearest_both_ways = 2 * gap.abs() < step.min(unit);
    let none_shorter = (2 * (last_digit * unit - gap) > step) & (2 * ((10 - last_digit) * unit + gap) > step);
    (nearest_both_ways & none_shorter).then(|| f64::from_bits(guess.wrapping_add_signed(correction)))
}
