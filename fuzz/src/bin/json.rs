//! JSON reads alike in chunks of any size, and what is written of it has the values that serde_json finds in it.
#![no_main]

use pipeyard_codec::Selection;
use pipeyard_fuzz::{read, write};
use pipeyard_json_read::JsonReader;
use pipeyard_text_write::{JsonWriteOptions, JsonWriter};
use serde_json::{Value, json};

fn reader(options: Value) -> JsonReader {
    JsonReader::new(&serde_json::from_value(options).unwrap(), Selection::default()).unwrap()
}

/// Without null fields, and with each number as the nearest float.
fn normal(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(normal).collect(),
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, normal(value))).collect()
        }
        Value::Number(number) => number.as_f64().map(|number| number + 0.0).into(),
        other => other,
    }
}

fn values(text: &[u8]) -> serde_json::Result<Vec<Value>> {
    serde_json::Deserializer::from_slice(text).into_iter().map(|value| value.map(normal)).collect()
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let schema = json!({"a": "decimal(9,2)", "b": "timestamptz", "c": "List(Int32)", "d": "string", "e": "json"});
    let is_declared = file.len().is_multiple_of(4);
    // serde_json reads less deep than the default.
    let options = json!({"maxDepth": 100, "schema": if is_declared { schema } else { json!({}) }});
    let Some(table) = read(&reader(options), file) else { return };

    if let Ok(Value::Object(_)) = serde_json::from_slice(file) {
        assert!(table.bad.iter().all(|bad| bad.kind != "not JSON"), "{:?}", table.bad);
    }
    let written = values(&write(&JsonWriter::new(&JsonWriteOptions::default()).unwrap(), &table.rows)).unwrap();
    assert_eq!(written.len(), table.rows.num_rows());
    if table.bad.is_empty() && file.starts_with(b"{") && !is_declared {
        assert_eq!(written, values(file).unwrap());
    }
});
