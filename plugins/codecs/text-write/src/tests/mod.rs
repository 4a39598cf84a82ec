mod files;
mod round_trip;
mod values;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};
use pipeyard_codec::Encoder;

use crate::{CsvDialect, CsvWriteOptions, CsvWriter, JsonWriteOptions, JsonWriter};

fn json() -> JsonWriter {
    JsonWriter::new(&JsonWriteOptions::default()).unwrap()
}

fn csv() -> CsvWriter {
    CsvWriter::new(&CsvWriteOptions::default()).unwrap()
}

fn excel() -> CsvWriter {
    CsvWriter::new(&CsvWriteOptions { dialect: CsvDialect::Excel, ..Default::default() }).unwrap()
}

fn field_of(name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    let (fields, arrays): (Vec<_>, _) =
        columns.into_iter().map(|(name, array)| (field_of(name, &array), array)).unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap()
}

fn file(writer: &impl Encoder, batch: &RecordBatch) -> String {
    let mut bytes = writer.header(&batch.schema()).unwrap();
    bytes.extend(writer.block(std::slice::from_ref(batch)).unwrap().bytes);
    String::from_utf8(bytes).unwrap()
}
