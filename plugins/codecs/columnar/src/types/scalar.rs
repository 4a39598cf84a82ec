//! Exact conversion between types without children.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryViewArray, FixedSizeBinaryArray, GenericBinaryArray, GenericStringArray,
    OffsetSizeTrait, PrimitiveArray, StringViewArray, UInt32Array, UInt64Array, cast::AsArray, make_array, types::*,
};
use arrow_buffer::{ArrowNativeType, Buffer, i256};
use arrow_data::ArrayData;
use arrow_schema::{DataType, DataType::*, IntervalUnit, TimeUnit};
use arrow_select::take::take;
use pipeyard_codec::Result;

use super::cast::{Cast, Fault, Input, Place, narrow};

type Values<'a, T> = Box<dyn Fn(usize) -> T + 'a>;

const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const JULIAN_DAY_OF_1970: i128 = 2_440_588;

/// `None` if no value of the array's type is one of `to`.
pub fn cast(array: &ArrayRef, to: &DataType, at: &Place) -> Result<Option<Result<ArrayRef, Vec<Fault>>>> {
    let job = Job { array, to, path: &at.path };
    let from = array.data_type();
    Ok(Some(match (from, to) {
        (FixedSizeBinary(12), Timestamp(unit, _)) if at.input == Input::Stored => job.int96(*unit)?,
        (FixedSizeBinary(12), Interval(IntervalUnit::MonthDayNano)) if at.input == Input::Stored => job.interval()?,
        (Interval(_), Interval(IntervalUnit::MonthDayNano)) => job.interval()?,
        (_, Dictionary(keys, values)) if is_bytes(from) && is_bytes(values) => job.pack(keys, values)?,
        _ if is_bytes(from) && is_bytes(to) => job.bytes()?,
        _ if to.is_floating() && (from.is_floating() || from.is_integer()) => job.float()?,
        _ => match measure(from).zip(measure(to)) {
            Some(((kind, from), (same, to))) if kind == same => job.rescale(from, to)?,
            _ => return Ok(None),
        },
    }))
}

pub fn is_bytes(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

#[derive(PartialEq)]
enum Quantity {
    Number,
    Date,
    Time,
    Duration,
    LocalTimestamp,
    Instant,
}

/// A unit of `factor / 10^scale`.
#[derive(Clone, Copy)]
struct Unit {
    factor: i64,
    scale: i32,
}

/// What the integers of a type count.
fn measure(data_type: &DataType) -> Option<(Quantity, Unit)> {
    let (quantity, scale) = match data_type {
        Date32 => return Some((Quantity::Date, Unit { factor: 86_400, scale: 0 })),
        Date64 => (Quantity::Date, 3),
        Time32(unit) | Time64(unit) => (Quantity::Time, fraction_digits(*unit)),
        Duration(unit) => (Quantity::Duration, fraction_digits(*unit)),
        Timestamp(unit, None) => (Quantity::LocalTimestamp, fraction_digits(*unit)),
        Timestamp(unit, Some(_)) => (Quantity::Instant, fraction_digits(*unit)),
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            (Quantity::Number, i32::from(*scale))
        }
        _ if data_type.is_integer() => (Quantity::Number, 0),
        _ => return None,
    };
    Some((quantity, Unit { factor: 1, scale }))
}

fn fraction_digits(unit: TimeUnit) -> i32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

fn power_of_ten(exponent: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.max(0) as u32)
}

fn integers(array: &dyn Array) -> Values<'static, i256> {
    fn of<T: ArrowNativeType>(data: &ArrayData, widen: impl Fn(T) -> i256 + 'static) -> Values<'static, i256> {
        let values = arrow_buffer::ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        Box::new(move |row| widen(values[row]))
    }
    fn wide(value: impl Into<i128>) -> i256 {
        i256::from_i128(value.into())
    }
    let data = &array.to_data();
    match (data.data_type().is_unsigned_integer(), data.data_type().primitive_width()) {
        (true, Some(1)) => of::<u8>(data, wide),
        (true, Some(2)) => of::<u16>(data, wide),
        (true, Some(4)) => of::<u32>(data, wide),
        (true, _) => of::<u64>(data, wide),
        (_, Some(1)) => of::<i8>(data, wide),
        (_, Some(2)) => of::<i16>(data, wide),
        (_, Some(4)) => of::<i32>(data, wide),
        (_, Some(8)) => of::<i64>(data, wide),
        (_, Some(16)) => of::<i128>(data, wide),
        _ => of::<i256>(data, |value| value),
    }
}

fn byte_strings(array: &dyn Array) -> Values<'_, &[u8]> {
    macro_rules! of {
        ($array:expr) => {{
            let array = $array;
            Box::new(move |row| array.value(row).as_ref())
        }};
    }
    match array.data_type() {
        Utf8 => of!(array.as_string::<i32>()),
        LargeUtf8 => of!(array.as_string::<i64>()),
        Utf8View => of!(array.as_string_view()),
        Binary => of!(array.as_binary::<i32>()),
        LargeBinary => of!(array.as_binary::<i64>()),
        BinaryView => of!(array.as_binary_view()),
        _ => of!(array.as_fixed_size_binary()),
    }
}

/// The Julian day and the nanosecond within it.
fn split_int96(bytes: &[u8]) -> (i128, i128) {
    let nanos = i64::from_le_bytes(std::array::from_fn(|place| bytes[place]));
    (i32::from_le_bytes(std::array::from_fn(|place| bytes[8 + place])).into(), nanos.into())
}

struct Job<'a> {
    array: &'a ArrayRef,
    to: &'a DataType,
    path: &'a str,
}

impl Job<'_> {
    /// Converts each row that is not null; `show` words a value for which `convert` fails.
    fn each<T: Default>(
        &self,
        convert: impl Fn(usize) -> Option<T>,
        show: impl Fn(usize) -> String,
    ) -> Result<Vec<T>, Vec<Fault>> {
        let (nulls, mut faults) = (self.array.nulls(), Vec::new());
        let values = (0..self.array.len()).map(|row| {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                return T::default();
            }
            convert(row).unwrap_or_else(|| {
                let cause = format!("column `{}`: {} cannot be held exactly as {}", self.path, show(row), self.to);
                faults.push(Fault { row, cause });
                T::default()
            })
        });
        let values = values.collect();
        if faults.is_empty() { Ok(values) } else { Err(faults) }
    }

    fn primitive<T: ArrowNativeType>(
        &self,
        convert: impl Fn(usize) -> Option<T>,
        show: impl Fn(usize) -> String,
    ) -> Cast<ArrayRef> {
        Ok(match self.each(convert, show) {
            Ok(values) => {
                let data = ArrayData::builder(self.to.clone()).len(values.len()).nulls(self.array.nulls().cloned());
                Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
            }
            Err(faults) => Err(faults),
        })
    }

    fn rescale(&self, from: Unit, to: Unit) -> Cast<ArrayRef> {
        let read = integers(self.array);
        let ratio = |a: Unit, b: Unit| power_of_ten(b.scale - a.scale)?.checked_mul(a.factor.into());
        let ratio = ratio(from, to).zip(ratio(to, from));
        let bound = match self.to {
            Decimal32(digits, _) | Decimal64(digits, _) | Decimal128(digits, _) | Decimal256(digits, _) => {
                power_of_ten(i32::from(*digits))
            }
            _ => None,
        };
        let value = |row| {
            let ((times, over), mut value) = (ratio?, read(row));
            if times != over {
                value = value.checked_mul(times)?;
                if over != i256::ONE {
                    value = (value % over == i256::ZERO).then(|| value / over)?;
                }
            }
            bound.is_none_or(|bound| -bound < value && value < bound).then_some(value)
        };
        let show = |row| match self.array.data_type() {
            number if number.is_numeric() => Decimal256Type::format_decimal(read(row), 76, from.scale as i8),
            other => format!("the {other} value {}", read(row)),
        };
        macro_rules! narrowed {
            ($native:ty) => {
                self.primitive(|row| <$native>::try_from(value(row)?.to_i128()?).ok(), show)
            };
        }
        match (self.to.is_unsigned_integer(), self.to.primitive_width()) {
            (true, Some(1)) => narrowed!(u8),
            (true, Some(2)) => narrowed!(u16),
            (true, Some(4)) => narrowed!(u32),
            (true, _) => narrowed!(u64),
            (_, Some(1)) => narrowed!(i8),
            (_, Some(2)) => narrowed!(i16),
            (_, Some(4)) => narrowed!(i32),
            (_, Some(8)) => narrowed!(i64),
            (_, Some(16)) => self.primitive(|row| value(row)?.to_i128(), show),
            _ => self.primitive(value, show),
        }
    }

    fn float(&self) -> Cast<ArrayRef> {
        fn of<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &PrimitiveArray<T>) -> Values<'_, Result<f64, i128>> {
            Box::new(|row| Ok(array.value(row).into()))
        }
        let read = match self.array.data_type() {
            Float16 => of(self.array.as_primitive::<Float16Type>()),
            Float32 => of(self.array.as_primitive::<Float32Type>()),
            Float64 => of(self.array.as_primitive::<Float64Type>()),
            _ => {
                let integers = integers(self.array);
                Box::new(move |row| {
                    let integer = integers(row).as_i128();
                    Some(integer as f64).filter(|float| *float as i128 == integer).ok_or(integer)
                })
            }
        };
        fn narrowed<T: Into<f64> + Copy>(value: f64, narrow: impl Fn(f64) -> T) -> Option<T> {
            Some(narrow(value)).filter(|narrow| (*narrow).into() == value || value.is_nan())
        }
        let show = |row| read(row).map_or_else(|integer| integer.to_string(), |float| format!("{float:?}"));
        match self.to {
            Float16 => self.primitive(|row| narrowed(read(row).ok()?, half::f16::from_f64), show),
            Float32 => self.primitive(|row| narrowed(read(row).ok()?, |value| value as f32), show),
            _ => self.primitive(|row| read(row).ok(), show),
        }
    }

    fn int96(&self, unit: TimeUnit) -> Cast<ArrayRef> {
        let array = self.array.as_fixed_size_binary();
        let nanos_per_unit = 10_i64.pow(9 - fraction_digits(unit) as u32);
        let units_per_day = NANOS_PER_DAY / i128::from(nanos_per_unit);
        let convert = |row| {
            let (day, nanos) = split_int96(array.value(row));
            let units = (nanos as i64 % nanos_per_unit == 0).then(|| nanos as i64 / nanos_per_unit)?;
            let julian = day * units_per_day + i128::from(units);
            let exact = julian - JULIAN_DAY_OF_1970 * units_per_day;
            // Spark overflows when it moves its latest microseconds to the Julian epoch, which leaves a negative day
            // and time. Wrapping back gives the value that it was given.
            let from_spark = unit == TimeUnit::Microsecond && day < 0 && nanos <= 0 && i64::try_from(julian).is_ok();
            i64::try_from(exact).ok().or(from_spark.then_some(exact as i64))
        };
        self.primitive(convert, |row| {
            let (day, nanos) = split_int96(array.value(row));
            format!("the INT96 timestamp {} ns from 1970", (day - JULIAN_DAY_OF_1970) * NANOS_PER_DAY + nanos)
        })
    }

    fn interval(&self) -> Cast<ArrayRef> {
        let parts = |row| -> [i64; 3] {
            match self.array.data_type() {
                Interval(IntervalUnit::YearMonth) => {
                    [self.array.as_primitive::<IntervalYearMonthType>().value(row).into(), 0, 0]
                }
                Interval(_) => {
                    let value = self.array.as_primitive::<IntervalDayTimeType>().value(row);
                    [0, value.days.into(), value.milliseconds.into()]
                }
                _ => {
                    let (words, _) = self.array.as_fixed_size_binary().value(row).as_chunks();
                    std::array::from_fn(|place| u32::from_le_bytes(words[place]).into())
                }
            }
        };
        let convert = |row| {
            let [months, days, millis] = parts(row);
            Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, millis * 1_000_000))
        };
        self.primitive(convert, |row| format!("the months, days and milliseconds {:?}", parts(row)))
    }

    fn bytes(&self) -> Cast<ArrayRef> {
        let read = byte_strings(self.array);
        let must_check_text = self.to.is_string() && !self.array.data_type().is_string();
        let fits = |value: &&[u8]| match self.to {
            FixedSizeBinary(size) => value.len() == *size as usize,
            _ => !must_check_text || str::from_utf8(value).is_ok(),
        };
        let show = |row| format!("\"{}\"", read(row)[..read(row).len().min(40)].escape_ascii());
        let values = match self.each(|row| Some(read(row)).filter(fits), show) {
            Ok(values) => values,
            Err(faults) => return Ok(Err(faults)),
        };
        Ok(Ok(match self.to {
            FixedSizeBinary(size) => {
                let values = values.iter().enumerate().map(|(row, value)| self.array.is_valid(row).then_some(value));
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *size)?)
            }
            Binary => Arc::new(self.binary::<i32>(&values)?),
            LargeBinary => Arc::new(self.binary::<i64>(&values)?),
            BinaryView => Arc::new(BinaryViewArray::from(&self.binary::<i32>(&values)?)),
            Utf8 => Arc::new(GenericStringArray::try_from_binary(self.binary::<i32>(&values)?)?),
            LargeUtf8 => Arc::new(GenericStringArray::try_from_binary(self.binary::<i64>(&values)?)?),
            _ => Arc::new(StringViewArray::from(&GenericStringArray::try_from_binary(self.binary::<i32>(&values)?)?)),
        }))
    }

    fn binary<O: OffsetSizeTrait>(&self, values: &[&[u8]]) -> Result<GenericBinaryArray<O>> {
        let mut offsets = vec![0];
        offsets.extend(values.iter().scan(0, |end, value| {
            *end += value.len();
            Some(*end)
        }));
        Ok(GenericBinaryArray::try_new(narrow(&offsets)?, values.concat().into(), self.array.nulls().cloned())?)
    }

    fn pack(&self, keys: &DataType, values: &DataType) -> Cast<ArrayRef> {
        let array = match (Job { to: values, ..*self }).bytes()? {
            Ok(array) => array,
            faults => return Ok(faults),
        };
        let (read, mut known, mut first_rows) = (byte_strings(&array), HashMap::new(), Vec::new());
        let key = |row| {
            *known.entry(read(row)).or_insert_with(|| {
                first_rows.push(row as u64);
                first_rows.len() as u32 - 1
            })
        };
        let wide: ArrayRef = Arc::new(UInt32Array::new((0..array.len()).map(key).collect(), array.nulls().cloned()));
        let whole = Unit { factor: 1, scale: 0 };
        let keys = match (Job { array: &wide, to: keys, ..*self }).rescale(whole, whole)? {
            Ok(keys) => keys.to_data(),
            Err(faults) => {
                let cause = format!("column `{}` has more distinct values than {} holds", self.path, self.to);
                return Ok(Err(faults.into_iter().map(|fault| Fault { cause: cause.clone(), ..fault }).collect()));
            }
        };
        let values = take(&array, &UInt64Array::from(first_rows), None)?.to_data();
        Ok(Ok(make_array(keys.into_builder().data_type(self.to.clone()).child_data(vec![values]).build()?)))
    }
}
