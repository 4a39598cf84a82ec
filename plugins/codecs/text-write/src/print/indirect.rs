//! Arrays whose rows point into other arrays: dictionaries, runs and unions. Each row is written as the value it
//! points to.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowDictionaryKeyType, RunEndIndexType};
use arrow_array::{Array, DictionaryArray, RunArray, UnionArray, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::Field;
use pipeyard_codec::Result;

use super::{Fill, Printer, Style, unwritable};
use crate::cells::{Cells, Text};

pub fn fill<'a>(field: &Field, array: &'a dyn Array, style: Style) -> Result<Fill<'a>> {
    downcast_dictionary_array! {
        array => dictionary(field, array, style),
        _ => downcast_run_array! {
            array => runs(field, array, style),
            _ => union(array.as_union_opt().ok_or_else(|| unwritable(field))?, style),
        },
    }
}

/// An extension type is named on the column's field, although it describes the values.
fn values_printer<'a>(column: &Field, values: &'a dyn Array, style: Style) -> Result<Printer<'a>> {
    Printer::new(&column.clone().with_data_type(values.data_type().clone()), values, style)
}

fn copy(from: &Cells, index: usize, text: &mut Text) -> Option<Range<usize>> {
    let start = text.len();
    text.put(from.get(index)?);
    Some(start..text.len())
}

fn dictionary<'a, K: ArrowDictionaryKeyType>(
    field: &Field,
    array: &'a DictionaryArray<K>,
    style: Style,
) -> Result<Fill<'a>> {
    /// About how many values can be printed together in the time that one takes alone.
    const BULK_GAIN: usize = 4;
    let mut values = values_printer(field, array.values(), style)?;
    let size = array.values().len();
    let (mut rows_seen, mut entries) = (0, None);
    Ok(Box::new(move |rows, cells| {
        // A large dictionary may be shared by many small batches, so it is printed whole only once that has paid off.
        rows_seen += rows.len();
        if rows_seen * BULK_GAIN < size {
            return cells.fill(rows, |row, text| {
                let key = array.key(row)?;
                copy(values.print(key..key + 1), 0, text)
            });
        }
        let entries = entries.get_or_insert_with(|| {
            values.print(0..size);
            std::mem::swap(cells, &mut values.cells);
            std::mem::take(&mut cells.spans)
        });
        // The key of a null row can be anything.
        let null = cells.null;
        cells.spans.clear();
        cells.spans.extend(array.keys().values()[rows].iter().map(|key| *entries.get(key.as_usize()).unwrap_or(&null)));
    }))
}

fn runs<'a, R: RunEndIndexType>(field: &Field, array: &'a RunArray<R>, style: Style) -> Result<Fill<'a>> {
    let described = if field.extension_type_name().is_some() { field } else { array.values_field() };
    let mut values = values_printer(described, array.values(), style)?;
    let ends = array.run_ends();
    Ok(Box::new(move |rows, cells| {
        if rows.is_empty() {
            return cells.spans.clear();
        }
        let first = ends.get_physical_index(rows.start);
        let values = values.print(first..ends.get_physical_index(rows.end - 1) + 1);
        let mut run = first;
        cells.fill(rows, |row, text| {
            while ends.values()[run].as_usize() <= ends.offset() + row {
                run += 1;
            }
            copy(values, run - first, text)
        });
    }))
}

fn union(array: &UnionArray, style: Style) -> Result<Fill<'_>> {
    let variants = array.fields().iter().map(|(id, field)| Ok((id, Printer::new(field, array.child(id), style)?)));
    let mut variants = variants.collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |rows, cells| {
        cells.fill(rows, |row, text| {
            let (_, variant) = variants.iter_mut().find(|(id, _)| *id == array.type_id(row))?;
            let index = array.value_offset(row);
            copy(variant.print(index..index + 1), 0, text)
        });
    }))
}
