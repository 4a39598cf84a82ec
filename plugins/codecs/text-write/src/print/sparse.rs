//! A column that is mostly null: only its values are printed, all at once, and then dealt out to their rows.

use std::ops::Range;

use arrow_array::{Array, BooleanArray};
use arrow_buffer::NullBuffer;
use arrow_schema::Field;
use pipeyard_codec::Result;

use super::{Fill, Printer, Style};

/// `None` where printing every row is as fast.
pub fn printer<'a>(field: &Field, array: &'a dyn Array, style: Style) -> Result<Option<Printer<'a>>> {
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() * 2 > nulls.len()) else { return Ok(None) };
    let values = arrow_select::filter::filter(array, &BooleanArray::new(nulls.inner().clone(), None))?;
    let mut dense = Printer::new(field, &values, style)?;
    dense.print(0..values.len());
    let (mut cells, mut dealt) = (dense.cells, (0, 0));
    let printed = std::mem::take(&mut cells.spans);
    let fill: Fill = Box::new(move |rows, cells| {
        let before = if dealt.0 == rows.start { dealt.1 } else { valid(nulls, 0..rows.start).count() };
        cells.spans.clear();
        cells.spans.resize(rows.len(), cells.null);
        let places = valid(nulls, rows.clone()).zip(&printed[before..]);
        dealt = (rows.end, before + places.map(|(row, span)| cells.spans[row] = *span).count());
    });
    Ok(Some(Printer { fill, nulls: None, cells }))
}

/// The rows that have a value, counted from the first of `rows`.
fn valid(nulls: &NullBuffer, rows: Range<usize>) -> impl Iterator<Item = usize> {
    arrow_buffer::bit_iterator::BitIndexIterator::new(nulls.validity(), nulls.offset() + rows.start, rows.len())
}
