//! One printer for each Arrow type, serving both formats.

mod calendar;
mod float;
mod indirect;
mod integer;
mod nested;
mod period;
mod sparse;
mod strings;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch, downcast_primitive_array};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use pipeyard_codec::{Error, Result};

use crate::cells::Cells;
use crate::escape::CsvQuoting;
pub use nested::Objects;

#[derive(Clone, Copy)]
pub enum Style {
    Json { omit_nulls: bool },
    Csv(CsvQuoting),
}

/// Fills the cells for some rows. It may print anything for a row that the array's own validity bits call null.
type Fill<'a> = Box<dyn FnMut(Range<usize>, &mut Cells) + 'a>;

/// Prints rows of one array, reusing its buffers.
pub struct Printer<'a> {
    fill: Fill<'a>,
    nulls: Option<&'a NullBuffer>,
    cells: Cells,
}

impl<'a> Printer<'a> {
    /// For columns of which every row will be printed.
    pub fn for_batch(batch: &'a RecordBatch, style: Style) -> Result<Vec<Self>> {
        let printer = |(field, array): (&FieldRef, &'a ArrayRef)| {
            sparse::printer(field, array, style)?.map_or_else(|| Self::new(field, array, style), Ok)
        };
        batch.schema_ref().fields().iter().zip(batch.columns()).map(printer).collect()
    }

    fn new(field: &Field, array: &'a dyn Array, style: Style) -> Result<Self> {
        Ok(Self::of(fill(field, array, style)?, array, style))
    }

    fn of(fill: Fill<'a>, array: &'a dyn Array, style: Style) -> Self {
        let cells = Cells::new(if matches!(style, Style::Json { .. }) { b"null" } else { b"" });
        Self { fill, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), cells }
    }

    pub fn print(&mut self, rows: Range<usize>) -> &Cells {
        (self.fill)(rows.clone(), &mut self.cells);
        if let Some(nulls) = self.nulls {
            let words = nulls.buffer().bit_chunks(nulls.offset() + rows.start, rows.len());
            for (spans, valid) in self.cells.spans.chunks_mut(64).zip(words.iter_padded()) {
                let mut missing = !valid & (u64::MAX >> (64 - spans.len()));
                while missing != 0 {
                    spans[missing.trailing_zeros() as usize] = self.cells.null;
                    missing &= missing - 1;
                }
            }
        }
        &self.cells
    }
}

/// What a type's printer writes before CSV quoting, which decides whether its cells must be looked at again.
enum Spelling {
    /// Letters, digits and the signs `+`, `-` and `.`.
    Number,
    /// As a number, with `:` too; a spreadsheet would take one that starts with a sign for a formula.
    Temporal,
    Text,
    Json,
}

fn fill<'a>(field: &Field, array: &'a dyn Array, style: Style) -> Result<Fill<'a>> {
    use DataType::*;
    let (json, omit_nulls) = match style {
        Style::Json { omit_nulls } => (true, omit_nulls),
        Style::Csv(_) => (false, false),
    };
    let (fill, spelling): (Fill, _) = match array.data_type() {
        Null => return Ok(Box::new(|rows, cells| cells.fill(rows, |_, _| None))),
        Dictionary(..) | RunEndEncoded(..) | Union(..) => return indirect::fill(field, array, style),
        Utf8 | LargeUtf8 | Utf8View if pipeyard_codec::scalar::is_json(field) => (strings::json(array), Spelling::Json),
        Utf8 | LargeUtf8 | Utf8View => return Ok(strings::text(array, style)),
        FixedSizeBinary(16) if field.extension_type_name() == Some("arrow.uuid") => {
            (strings::uuid(array.as_fixed_size_binary(), json), Spelling::Number)
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => (strings::base64(array, json), Spelling::Text),
        List(_) | LargeList(_) | FixedSizeList(..) | ListView(_) | LargeListView(_) | Struct(_) | Map(..) => {
            (nested::fill(array, omit_nulls)?, Spelling::Json)
        }
        Boolean => (boolean(array), Spelling::Number),
        other if other.is_numeric() => (number(array, json).ok_or_else(|| unwritable(field))?, Spelling::Number),
        _ => (temporal(array, json).ok_or_else(|| unwritable(field))?, Spelling::Temporal),
    };
    let Style::Csv(quoting) = style else { return Ok(fill) };
    let may_hold_delimiter = b"+-.:".contains(&quoting.delimiter);
    let quoting = match spelling {
        Spelling::Number if !may_hold_delimiter => return Ok(fill),
        Spelling::Temporal if !may_hold_delimiter && !quoting.guard_formulas => return Ok(fill),
        Spelling::Number | Spelling::Json => CsvQuoting { guard_formulas: false, ..quoting },
        Spelling::Temporal | Spelling::Text => quoting,
    };
    let mut unquoted = Printer::of(fill, array, style);
    Ok(Box::new(move |rows, cells| {
        let unquoted = unquoted.print(rows);
        cells.fill(0..unquoted.spans.len(), |index, text| Some(quoting.cell(unquoted.get(index)?, text)));
    }))
}

fn unwritable(field: &Field) -> Error {
    Error::Data(format!("column {:?} has the type {}, which has no spelling as text", field.name(), field.data_type()))
}

/// The values of a primitive array whose native type is `T`.
fn values<T: ArrowNativeType>(array: &dyn Array) -> Option<&[T]> {
    downcast_primitive_array!(array => Some(array.values().inner().typed_data()), _ => None)
}

fn boolean(array: &dyn Array) -> Fill<'_> {
    let values = array.as_boolean().values();
    Box::new(move |rows, cells| {
        cells.fill_whole([&b"false"[..], b"true"].into_iter(), |word, text| text.extend(word));
        let words = [cells.spans[0], cells.spans[1]];
        cells.spans.clear();
        cells.spans.extend(rows.map(|row| words[usize::from(values.value(row))]));
    })
}

fn number(array: &dyn Array, json: bool) -> Option<Fill<'_>> {
    use DataType::*;
    Some(match *array.data_type() {
        Int8 => integer::scaled(values::<i8>(array)?, 0),
        Int16 => integer::scaled(values::<i16>(array)?, 0),
        Int32 => integer::scaled(values::<i32>(array)?, 0),
        Int64 => integer::scaled(values::<i64>(array)?, 0),
        UInt8 => integer::scaled(values::<u8>(array)?, 0),
        UInt16 => integer::scaled(values::<u16>(array)?, 0),
        UInt32 => integer::scaled(values::<u32>(array)?, 0),
        UInt64 => integer::scaled(values::<u64>(array)?, 0),
        Decimal32(_, scale) => integer::scaled(values::<i32>(array)?, scale),
        Decimal64(_, scale) => integer::scaled(values::<i64>(array)?, scale),
        Decimal128(_, scale) => integer::scaled(values::<i128>(array)?, scale),
        Decimal256(_, scale) => integer::scaled(values::<arrow_buffer::i256>(array)?, scale),
        Float16 => float::halves(values(array)?, json),
        Float32 => float::singles(values(array)?, json),
        Float64 => float::doubles(values(array)?, json),
        _ => return None,
    })
}

fn temporal(array: &dyn Array, json: bool) -> Option<Fill<'_>> {
    use DataType::*;
    fn clocked<const PER_SECOND: i64>(array: &dyn Array, json: bool) -> Option<Fill<'_>> {
        Some(match array.data_type() {
            Timestamp(_, zone) => {
                let zoned = zone.as_ref().is_some_and(|zone| !zone.is_empty());
                calendar::timestamps::<PER_SECOND>(values(array)?, zoned, json)
            }
            Time32(_) => calendar::times::<PER_SECOND, i32>(values(array)?, json),
            Time64(_) => calendar::times::<PER_SECOND, i64>(values(array)?, json),
            _ => period::durations(values(array)?, PER_SECOND, json),
        })
    }
    match array.data_type() {
        Date32 => Some(calendar::dates(values(array)?, json)),
        Date64 => Some(calendar::millisecond_dates(values(array)?, json)),
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => match unit {
            TimeUnit::Second => clocked::<1>(array, json),
            TimeUnit::Millisecond => clocked::<1_000>(array, json),
            TimeUnit::Microsecond => clocked::<1_000_000>(array, json),
            TimeUnit::Nanosecond => clocked::<1_000_000_000>(array, json),
        },
        Interval(IntervalUnit::YearMonth) => {
            Some(period::intervals(values(array)?, json, |months| IntervalMonthDayNano::new(months, 0, 0)))
        }
        Interval(IntervalUnit::DayTime) => Some(period::intervals(values(array)?, json, |value: IntervalDayTime| {
            IntervalMonthDayNano::new(0, value.days, i64::from(value.milliseconds) * 1_000_000)
        })),
        Interval(IntervalUnit::MonthDayNano) => Some(period::intervals(values(array)?, json, |value| value)),
        _ => None,
    }
}
