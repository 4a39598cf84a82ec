//! `round` and `trunc` of a float to some places. A float stands for its shortest digits, so `trunc(19.99, 2)` stays.

use std::sync::{Arc, LazyLock};

use datafusion_common::{
    Result,
    arrow::{
        array::{AsArray, Float64Array},
        compute::binary,
        datatypes::{DataType, Float64Type, Int64Type},
    },
};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

const POWERS_OF_TEN: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
/// Below it, a whole number and a half has few enough digits to survive a float.
const SHORT: f64 = 1e14;
/// No float has a digit this far from its point.
const MOST_PLACES: i64 = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rounding {
    HalfAway,
    TowardsZero,
}

impl Rounding {
    pub fn named(name: &str) -> Option<Self> {
        [Self::HalfAway, Self::TowardsZero].into_iter().find(|rounding| rounding.name() == name)
    }

    fn apply(self, float: f64, places: i64) -> f64 {
        let size = float.abs();
        self.by_arithmetic(size, places).or_else(|| self.by_digits(size, places)).unwrap_or(size).copysign(float)
    }

    /// The product may be a little off, but each quotient is the very float of its digits.
    fn by_arithmetic(self, size: f64, places: i64) -> Option<f64> {
        let scale = POWERS_OF_TEN.get(usize::try_from(places).ok()?).filter(|scale| size * **scale < SHORT)?;
        let near = (size * scale + 0.5) as i64 as f64;
        let below = near - f64::from(near / scale > size);
        Some((below + f64::from(self == Self::HalfAway && (below + 0.5) / scale <= size)) / scale)
    }

    /// `None` if there is nothing to take off.
    fn by_digits(self, size: f64, places: i64) -> Option<f64> {
        let (text, places) = (format!("{size:e}").replace('.', ""), places.clamp(-MOST_PLACES, MOST_PLACES));
        let (digits, exponent) = text.split_once('e')?;
        let Ok(kept) = usize::try_from(exponent.parse::<i64>().ok()? + 1 + places) else { return Some(0.0) };
        let goes_up = *digits.as_bytes().get(kept)? >= b'5' && self == Self::HalfAway;
        format!("{}e{}", digits[..kept].parse().unwrap_or(0) + u64::from(goes_up), -places).parse().ok()
    }
}

impl ScalarUDFImpl for Rounding {
    fn name(&self) -> &str {
        match self {
            Self::HalfAway => "round",
            Self::TowardsZero => "trunc",
        }
    }

    fn signature(&self) -> &Signature {
        static FLOAT_AND_PLACES: LazyLock<Signature> =
            LazyLock::new(|| Signature::exact(vec![DataType::Float64, DataType::Int64], Volatility::Immutable));
        &FLOAT_AND_PLACES
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        let (floats, places) = (arguments[0].as_primitive::<Float64Type>(), arguments[1].as_primitive::<Int64Type>());
        let rounded: Float64Array = binary(floats, places, |float, places| self.apply(float, places))?;
        Ok(ColumnarValue::Array(Arc::new(rounded)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_agrees_with_digits_at_and_beside_every_boundary() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (places, length) = (rng.i64(0..10), rng.u32(1..14));
            let text = format!("{}e-{}", rng.u64(..10_u64.pow(length)) * 5, places + 1);
            let boundary: f64 = text.parse().unwrap();
            for size in [boundary.next_down().abs(), boundary, boundary.next_up()] {
                for rounding in [Rounding::HalfAway, Rounding::TowardsZero] {
                    let expected = rounding.by_digits(size, places).unwrap_or(size);
                    assert_eq!(rounding.by_arithmetic(size, places), Some(expected), "{rounding:?} {size} {places}");
                }
            }
        }
    }
}
