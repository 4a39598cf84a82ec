//! Sample records, and comparing records that were cut into different batches.

use arrow_array::{Array, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};

use super::require;
use crate::{
    Context, Records, Result,
    documents::{batch, column},
};

/// Only this many rows are compared value by value.
const COMPARED_ROWS: usize = 2000;

/// Three rows of `id`, `name`, `amount` and `time`, which differ for each `round`.
pub fn sample(round: i64) -> Result<RecordBatch> {
    let ids = 3 * round..3 * round + 3;
    let times = ids.clone().map(|id| (1_735_689_600 + id) * 1_000_000);
    batch(vec![
        column("id", Int64Array::from_iter_values(ids)),
        column("name", StringArray::from(vec!["nut", "pipe, 5\"", "écrou"])),
        column("amount", Float64Array::from(vec![Some(1.5), None, Some(20.0)])),
        column("time", TimestampMicrosecondArray::from_iter_values(times).with_timezone("UTC")),
    ])
}

/// The host trusts batches as they cross, so a malformed one would corrupt output or crash it.
pub fn validate(records: &Records) -> Result<()> {
    for batch in &records.batches {
        for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            values.to_data().validate_full().context(|| format!("the column `{}` is malformed", field.name()))?;
            let namesakes = batch.schema_ref().fields().iter().filter(|other| other.name() == field.name());
            require(namesakes.count() == 1, format!("two columns are named `{}`", field.name()))?;
        }
    }
    Ok(())
}

/// Requires `found` to be `expected`, or with `open_ended` just to agree as far as both go.
pub fn same(found: &[RecordBatch], expected: &[RecordBatch], open_ended: bool) -> Result<()> {
    let count = |batches: &[RecordBatch]| batches.iter().map(RecordBatch::num_rows).sum::<usize>();
    let (found_rows, expected_rows) = (count(found), count(expected));
    require(
        open_ended || found_rows == expected_rows,
        format!("it gave {found_rows} records instead of {expected_rows}"),
    )?;
    let differing = rows(found).zip(rows(expected)).take(COMPARED_ROWS).position(|(a, b)| !has(&a, &b) || !has(&b, &a));
    require(differing.is_none(), format!("record {} differs from an undisturbed run's", differing.unwrap_or(0) + 1))
}

fn rows(batches: &[RecordBatch]) -> impl Iterator<Item = RecordBatch> {
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)))
}

/// A column that was added later counts as null before.
fn has(row: &RecordBatch, other: &RecordBatch) -> bool {
    other.schema_ref().fields().iter().zip(other.columns()).all(|(field, value)| {
        value.logical_null_count() == 1 || row.column_by_name(field.name()).is_some_and(|own| own == value)
    })
}
