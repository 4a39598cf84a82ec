//! One rejected row as an IPC stream.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, cast::AsArray};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::{DataType, Fields, Schema};
use arrow_select::{dictionary::garbage_collect_any_dictionary, take::take};
use bytes::Bytes;
use pipeyard_codec::Result;

use super::FORMAT;
use crate::guard::{data_error, guarded};

/// Holds the columns' types where they differ from the stored ones, as for an INT96 that no timestamp can hold.
const FIELDS_KEY: &str = "pipeyard:fields";

pub fn write(stored: &RecordBatch, row: usize, fields: &Fields) -> Result<Bytes> {
    let mut schema = Schema::new(stored.schema_ref().fields().clone());
    if schema.fields().iter().zip(fields).any(|(stored, field)| stored.data_type() != field.data_type()) {
        schema.metadata.insert(FIELDS_KEY, serde_json::to_string(fields).map_err(data_error)?);
    }
    let columns = stored.columns().iter().map(|column| isolate(column, row)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    writer.write(&RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)?)?;
    Ok(writer.into_inner()?.into())
}

/// One value, without the buffers that it shares with other rows.
fn isolate(column: &ArrayRef, row: usize) -> Result<ArrayRef> {
    let value = take(column, &UInt64Array::from(vec![row as u64]), None)?;
    Ok(match value.data_type() {
        DataType::Dictionary(..) => garbage_collect_any_dictionary(value.as_any_dictionary())?,
        DataType::Utf8View => Arc::new(value.as_string_view().gc()),
        DataType::BinaryView => Arc::new(value.as_binary_view().gc()),
        _ => value,
    })
}

/// The row as it was stored, and its columns.
pub fn read(raw: Bytes) -> Result<(RecordBatch, Fields)> {
    guarded(FORMAT, || {
        let row = StreamReader::try_new(raw.as_ref(), None)?.next().ok_or_else(|| data_error("there is no row"))??;
        let fields: Fields = match row.schema_ref().metadata().get(FIELDS_KEY) {
            Some(fields) => serde_json::from_str(fields).map_err(data_error)?,
            None => row.schema_ref().fields().clone(),
        };
        Ok((row, fields))
    })
}
