//! A sum of floats that is rounded only once, at the end, and so does not depend on their order.

use bytes::{Buf, BufMut};

use super::totals::Total;

/// Below this, no number of rows can add up to an overflow.
pub const LARGEST_TERM: f64 = 1e290;

/// The sum is exactly `high + low + rest`. Most sums never need `rest`.
#[derive(Clone, Default)]
pub struct FloatSum {
    /// Infinities and NaNs go here alone.
    high: f64,
    low: f64,
    rest: Option<Box<Digits>>,
    has_terms: bool,
}

/// The rounded sum, and exactly what rounding lost.
#[inline]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

impl FloatSum {
    #[inline]
    pub fn add(&mut self, term: f64) {
        let (high, lost) = two_sum(self.high, term);
        (self.high, self.has_terms) = (high, true);
        if high.is_finite() {
            let (low, lost) = two_sum(self.low, lost);
            self.low = low;
            if lost != 0.0 {
                self.rest.get_or_insert_default().add(lost);
            }
        }
    }

    pub fn value(&self) -> Option<f64> {
        let Some(rest) = self.rest.as_ref().filter(|_| self.high.is_finite()) else {
            return self.has_terms.then_some(self.high + self.low);
        };
        let mut all = Digits::clone(rest);
        all.add(self.high);
        all.add(self.low);
        Some(all.rounded())
    }
}

impl Total for FloatSum {
    fn merge(&mut self, other: &Self) {
        if other.has_terms {
            self.add(other.high);
            self.add(other.low);
        }
        if let Some(other) = &other.rest {
            self.rest.get_or_insert_default().0.iter_mut().zip(other.0).for_each(|(digit, more)| *digit += more);
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_f64_le(self.high);
        out.put_f64_le(self.low);
        out.push(u8::from(self.has_terms) + u8::from(self.rest.is_some()));
        self.rest.iter().flat_map(|rest| rest.0).for_each(|digit| out.put_i128_le(digit));
    }

    fn read(input: &mut &[u8]) -> Self {
        let (high, low, parts) = (input.get_f64_le(), input.get_f64_le(), input.get_u8());
        let rest = (parts == 2).then(|| Box::new(Digits(std::array::from_fn(|_| input.get_i128_le()))));
        Self { high, low, rest, has_terms: parts > 0 }
    }
}

const DIGITS: usize = 35;

/// A whole number of the smallest float, 2^-1074, in base 2^64. Carries wait in each digit's upper half.
#[derive(Clone)]
struct Digits([i128; DIGITS]);

impl Default for Digits {
    fn default() -> Self {
        Self([0; DIGITS])
    }
}

impl Digits {
    #[cold]
    fn add(&mut self, term: f64) {
        let (exponent, fraction) = ((term.to_bits() >> 52) & 0x7ff, term.to_bits() & ((1 << 52) - 1));
        let (mantissa, shift) = if exponent == 0 { (fraction, 0) } else { (fraction | 1 << 52, exponent as usize - 1) };
        let (shifted, sign) = (i128::from(mantissa) << (shift % 64), if term < 0.0 { -1 } else { 1 });
        self.0[shift / 64] += sign * i128::from(shifted as u64);
        self.0[shift / 64 + 1] += sign * (shifted >> 64);
    }

    /// Afterwards only the top digit can be negative.
    fn carry(&mut self) {
        for place in 0..DIGITS - 1 {
            self.0[place + 1] += self.0[place] >> 64;
            self.0[place] = i128::from(self.0[place] as u64);
        }
    }

    fn rounded(mut self) -> f64 {
        self.carry();
        if self.0[DIGITS - 1] < 0 {
            return -Self(self.0.map(|digit| -digit)).rounded();
        }
        let second = self.0.iter().rposition(|digit| *digit != 0).unwrap_or(0).saturating_sub(1);
        // Two digits have more bits than a float, and the lowest can stand for all below it in the rounding.
        let is_inexact = self.0[..second].iter().any(|digit| *digit != 0);
        let top = ((self.0[second + 1] as u128) << 64 | self.0[second] as u128 | u128::from(is_inexact)) as f64;
        (0..second).fold(f64::from_bits(1), |unit, _| unit * (1_u128 << 64) as f64) * top
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds the terms in random groups, which are stored, read back and merged.
    fn sum(terms: &[f64], rng: &mut fastrand::Rng) -> f64 {
        let mut total = FloatSum::default();
        for group in terms.chunks(rng.usize(1..20)) {
            let (mut part, mut bytes) = (FloatSum::default(), Vec::new());
            group.iter().for_each(|term| part.add(*term));
            part.write(&mut bytes);
            total.merge(&FloatSum::read(&mut &bytes[..]));
        }
        total.value().unwrap()
    }

    #[test]
    fn it_is_the_exact_sum_rounded_once_in_any_order() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let whole: Vec<i128> = (0..40).map(|_| i128::from(rng.i64(..) >> 11) << rng.u32(..66)).collect();
            let unit = 2_f64.powi(rng.i32(-1000..800));
            let mut terms: Vec<f64> = whole.iter().map(|term| *term as f64 * unit).collect();
            for _ in 0..10 {
                let cancelled = rng.f64() * 2_f64.powi(rng.i32(-1020..900));
                terms.extend([cancelled, -cancelled]);
            }
            rng.shuffle(&mut terms);
            assert_eq!(sum(&terms, &mut rng), whole.iter().sum::<i128>() as f64 * unit, "seed {seed}");
        }
    }

    #[test]
    fn the_least_term_breaks_a_tie_and_infinities_stay() {
        let mut rng = fastrand::Rng::with_seed(0);
        assert_eq!(sum(&[1.0, f64::EPSILON / 2.0, 5e-324], &mut rng), 1.0 + f64::EPSILON);
        assert_eq!(sum(&[1e200, 1.0, 5e-324, -1.0, -1e200], &mut rng), 5e-324);
        assert_eq!(sum(&[1.0, f64::INFINITY, 0.1], &mut rng), f64::INFINITY);
        assert!(sum(&[f64::NEG_INFINITY, 1.0, f64::INFINITY], &mut rng).is_nan());
    }
}
