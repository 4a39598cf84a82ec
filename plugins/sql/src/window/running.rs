//! `count`, `sum`, `min` and `max`, which keep one value for each group.

use std::sync::Arc;

use datafusion_common::{
    Result,
    arrow::{
        array::{
            Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, Decimal128Array, Decimal256Array, Float64Array,
            Int64Array, NullArray, PrimitiveArray,
        },
        compute::cast,
        datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type, Int32Type, Int64Type},
    },
    plan_err,
};

use super::{
    float_sum::{FloatSum, LARGEST_TERM},
    totals::{Count, Sum, TopRank, TopText, Total, Totals, Whole, WideSum},
};
use crate::expr::comparable;

/// The group of a row that is in none.
pub const NO_GROUP: u32 = u32::MAX;

/// The longest terms that leave room in a sum for more rows than a machine can read.
const SUM_DIGITS: u8 = 26;
const WIDE_SUM_DIGITS: u8 = 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    Count,
    /// Of a column that has had nothing but nulls.
    Nothing,
    Sum,
    WideSum,
    FloatSum,
    Rank {
        least: bool,
    },
    Text {
        least: bool,
    },
}

impl Running {
    /// With the type of its result. `None` if this aggregate needs its rows.
    pub fn new(name: &str, input: &DataType) -> Result<Option<(Self, DataType)>> {
        use DataType::*;
        let least = name == "min";
        Ok(Some(match (name, input) {
            ("count", _) => (Self::Count, Int64),
            ("sum" | "min" | "max", Null) => (Self::Nothing, Null),
            ("sum" | "min" | "max", Dictionary(_, values)) => return Self::new(name, values),
            ("sum", _) if input.is_integer() => (Self::Sum, Decimal128(38, 0)),
            ("sum", _) if input.is_floating() => (Self::FloatSum, Float64),
            ("sum", Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale))
                if *digits <= SUM_DIGITS =>
            {
                (Self::Sum, Decimal128(38, *scale))
            }
            ("sum", Decimal128(_, scale) | Decimal256(_, scale)) => (Self::WideSum, Decimal256(76, *scale)),
            ("sum", _) => return plan_err!("`sum` and `avg` take numbers, not {input}: use a cast"),
            ("min" | "max", Interval(_)) => return plan_err!("`{name}` cannot choose among intervals"),
            ("min" | "max", _) if rank_type(input).is_some() => (Self::Rank { least }, input.clone()),
            ("min" | "max", _) if input.is_string() => (Self::Text { least }, Utf8),
            _ => return Ok(None),
        }))
    }

    /// The rows whose values are so large that a sum of them might overflow.
    pub fn too_large(self, input: &ArrayRef) -> Result<Vec<usize>> {
        Ok(match (self, input.data_type()) {
            (Self::FloatSum, _) => {
                let is_too_large = |term: f64| term.is_finite() && term.abs() > LARGEST_TERM;
                rows_where(cast(input, &DataType::Float64)?.as_primitive::<Float64Type>(), is_too_large)
            }
            (Self::WideSum, DataType::Decimal256(..)) => rows_where(input.as_primitive::<Decimal256Type>(), |term| {
                !Decimal256Type::is_valid_decimal_precision(term, WIDE_SUM_DIGITS)
            }),
            _ => Vec::new(),
        })
    }

    /// `groups` has the group of each row of `input`, and `result` is the type that `new` gave.
    pub fn fold(self, input: &ArrayRef, result: &DataType, groups: &[u32], len: usize) -> Result<Box<dyn Totals>> {
        Ok(match self {
            Self::Count | Self::Nothing => fold(input, groups, len, |count: &mut Count, _| count.0 += 1),
            Self::Sum if input.data_type() == &DataType::Int64 => {
                let terms = input.as_primitive::<Int64Type>().values();
                fold(input, groups, len, |sum: &mut Sum, row| sum.merge(&Whole(terms[row].into())))
            }
            Self::Sum => {
                let terms = cast(input, result)?;
                let terms = terms.as_primitive::<Decimal128Type>().values();
                fold(input, groups, len, |sum: &mut Sum, row| sum.merge(&Whole(terms[row])))
            }
            Self::WideSum => {
                let terms = cast(input, result)?;
                let terms = terms.as_primitive::<Decimal256Type>().values();
                fold(input, groups, len, |sum: &mut WideSum, row| sum.merge(&WideSum(Some(terms[row]))))
            }
            Self::FloatSum => {
                let terms = cast(input, result)?;
                let terms = terms.as_primitive::<Float64Type>().values();
                fold(input, groups, len, |sum: &mut FloatSum, row| sum.add(terms[row]))
            }
            Self::Rank { least } => {
                let (ranks, inversion) = (ranks(&cast(input, result)?)?, -i128::from(least));
                fold(input, groups, len, |top: &mut TopRank, row| top.merge(&Whole(ranks[row] ^ inversion)))
            }
            Self::Text { least } => {
                let texts = cast(input, result)?;
                let text = |row| texts.as_string::<i32>().value(row).as_bytes();
                match least {
                    true => fold(input, groups, len, |top: &mut TopText<true>, row| top.offer(text(row))),
                    false => fold(input, groups, len, |top: &mut TopText<false>, row| top.offer(text(row))),
                }
            }
        })
    }

    pub fn finish(self, totals: &dyn Totals, result: &DataType) -> Result<ArrayRef> {
        Ok(match self {
            Self::Count => Arc::new(Int64Array::from_iter_values(totals.of::<Count>().iter().map(|count| count.0))),
            Self::Nothing => Arc::new(NullArray::new(totals.of::<Count>().len())),
            Self::Sum => {
                let sums: Decimal128Array = totals.of::<Sum>().iter().map(Sum::value).collect();
                Arc::new(sums.with_data_type(result.clone()))
            }
            Self::WideSum => {
                let sums: Decimal256Array = totals.of::<WideSum>().iter().map(|sum| sum.0).collect();
                Arc::new(sums.with_data_type(result.clone()))
            }
            Self::FloatSum => Arc::new(totals.of::<FloatSum>().iter().map(FloatSum::value).collect::<Float64Array>()),
            Self::Rank { least } => {
                values(totals.of::<TopRank>().iter().map(|top| Some(top.value()? ^ -i128::from(least))), result)?
            }
            Self::Text { least: true } => cast(&texts::<true>(totals), result)?,
            Self::Text { least: false } => cast(&texts::<false>(totals), result)?,
        })
    }
}

fn rows_where<T: ArrowPrimitiveType>(array: &PrimitiveArray<T>, holds: impl Fn(T::Native) -> bool) -> Vec<usize> {
    let rows = array.values().iter().enumerate();
    rows.filter(|(row, value)| holds(**value) && array.is_valid(*row)).map(|(row, _)| row).collect()
}

/// Adds each row in which `input` is not null to its group's total.
fn fold<T: Total>(input: &ArrayRef, groups: &[u32], len: usize, add: impl Fn(&mut T, usize)) -> Box<dyn Totals> {
    let mut totals = vec![T::default(); len];
    let mut add_row = |row: usize| {
        if let Some(total) = totals.get_mut(groups[row] as usize) {
            add(total, row);
        }
    };
    match input.logical_nulls() {
        Some(nulls) => nulls.valid_indices().for_each(&mut add_row),
        None => (0..groups.len()).for_each(&mut add_row),
    }
    Box::new(totals)
}

fn texts<const LEAST: bool>(totals: &dyn Totals) -> BinaryArray {
    totals.of::<TopText<LEAST>>().iter().map(|top| top.0.as_deref()).collect()
}

/// The type through which values of this one become ranks.
fn rank_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => Decimal128(38, *scale),
        UInt64 => Decimal128(38, 0),
        Date32 | Time32(_) => Int32,
        Boolean | Date64 | Time64(_) | Timestamp(..) | Duration(_) => Int64,
        _ if data_type.is_integer() => Int64,
        _ if data_type.is_floating() => Float64,
        _ => return None,
    })
}

/// Makes the bits of floats order as the floats do, and back.
fn in_order(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

fn ranks(input: &ArrayRef) -> Result<Vec<i128>> {
    let plain = cast(input, &rank_type(input.data_type()).unwrap_or(DataType::Int64))?;
    Ok(match plain.data_type() {
        DataType::Int32 => plain.as_primitive::<Int32Type>().values().iter().map(|&value| value.into()).collect(),
        DataType::Int64 => plain.as_primitive::<Int64Type>().values().iter().map(|&value| value.into()).collect(),
        DataType::Float64 => {
            let floats = comparable(&plain)?;
            let floats = floats.as_primitive::<Float64Type>().values();
            floats.iter().map(|float| in_order(float.to_bits() as i64).into()).collect()
        }
        _ => plain.as_primitive::<Decimal128Type>().values().to_vec(),
    })
}

fn values(ranks: impl Iterator<Item = Option<i128>>, result: &DataType) -> Result<ArrayRef> {
    let ranks: Decimal128Array = ranks.collect();
    let plain: ArrayRef = match rank_type(result).unwrap_or(DataType::Int64) {
        DataType::Int32 => Arc::new(ranks.unary::<_, Int32Type>(|rank| rank as i32)),
        DataType::Int64 => Arc::new(ranks.unary::<_, Int64Type>(|rank| rank as i64)),
        DataType::Float64 => {
            Arc::new(ranks.unary::<_, Float64Type>(|rank| f64::from_bits(in_order(rank as i64) as u64)))
        }
        decimal => Arc::new(ranks.with_data_type(decimal)),
    };
    Ok(cast(&plain, result)?)
}
