//! What a document pipeline passes along. Tuples go from an iterator to a fetcher and a parser; results go to a
//! document emitter, and outcomes to reporters. All three travel as batches, so iterators are [`Source`]s, and document
//! emitters and reporters are [`Emitter`]s.
//!
//! [`Source`]: crate::Source
//! [`Emitter`]: crate::Emitter

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, LargeBinaryArray, RecordBatch, StringArray, UInt64Array, cast::AsArray,
    types::UInt64Type,
};
use arrow_schema::{Field, Schema};
use bytes::Bytes;
use indexmap::IndexMap;
use pipeyard_abi::op;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Blob, Component, Error, Host, Metadata, Result, wire::interface};

/// One document to fetch, parse and emit. Its JSON is that of Apache Tika's `FetchEmitTuple`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tuple {
    pub id: String,
    pub fetcher: String,
    pub fetch_key: String,
    /// It may be left out where the spec has only one.
    pub emitter: Option<String>,
    /// A blank one means the fetch key.
    pub emit_key: Option<String>,
    /// Both ends are inclusive, and count only if neither is negative.
    pub fetch_range_start: Option<i64>,
    pub fetch_range_end: Option<i64>,
    /// It overwrites the container's own metadata.
    pub metadata: Option<IndexMap<String, Values>>,
    #[serde(rename = "parse-context")]
    pub parse_context: Option<Value>,
    /// `emit` or `skip`, in any case.
    pub on_parse_exception: Option<String>,
    /// The version of the document that was listed.
    pub version: Option<String>,
    /// This pipeline has emitted a result for it before, which the new one may replace.
    pub again: Option<bool>,
}

/// As Tika writes a metadata entry: a string, or a list of two or more.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a metadata value is a string or a list of strings")]
pub enum Values {
    One(String),
    Many(Vec<String>),
}

impl Values {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(value) => std::slice::from_ref(value),
            Self::Many(values) => values,
        }
    }
}

impl From<Vec<String>> for Values {
    fn from(values: Vec<String>) -> Self {
        <[String; 1]>::try_from(values).map_or_else(Self::Many, |[value]| Self::One(value))
    }
}

impl Tuple {
    /// One whose id and emit key are its fetch key.
    pub fn new(fetcher: &str, emitter: &str, key: String) -> Self {
        Self {
            id: key.clone(),
            fetcher: fetcher.into(),
            emitter: Some(emitter.into()),
            fetch_key: key,
            ..Self::default()
        }
    }

    /// What an iterator yields. Written as JSON, its rows are tuples again, so any emitter can make a work list of it.
    pub fn batch(tuples: &[Self]) -> Result<RecordBatch> {
        let text = |name, get: fn(&Self) -> Option<&str>| column(name, tuples.iter().map(get).collect::<StringArray>());
        let number = |name, get: fn(&Self) -> Option<i64>| {
            column(name, tuples.iter().map(get).collect::<arrow_array::Int64Array>())
        };
        let json = |name, get: fn(&Self) -> Option<serde_json::Result<String>>| {
            let values = tuples.iter().map(|tuple| get(tuple).transpose()).collect::<Result<StringArray, _>>()?;
            Result::<_>::Ok(json_column(name, values))
        };
        batch(vec![
            text("id", |tuple| Some(&tuple.id)),
            text("fetcher", |tuple| Some(&tuple.fetcher)),
            text("fetchKey", |tuple| Some(&tuple.fetch_key)),
            text("emitter", |tuple| tuple.emitter.as_deref()),
            text("emitKey", |tuple| tuple.emit_key.as_deref()),
            number("fetchRangeStart", |tuple| tuple.fetch_range_start),
            number("fetchRangeEnd", |tuple| tuple.fetch_range_end),
            json("metadata", |tuple| tuple.metadata.as_ref().map(serde_json::to_string))?,
            json("parse-context", |tuple| tuple.parse_context.as_ref().map(serde_json::to_string))?,
            text("onParseException", |tuple| tuple.on_parse_exception.as_deref()),
            text("version", |tuple| tuple.version.as_deref()),
            column("again", tuples.iter().map(|tuple| tuple.again).collect::<BooleanArray>()),
        ])
    }

    pub fn emit_key(&self) -> &str {
        self.emit_key.as_deref().filter(|key| !key.trim().is_empty()).unwrap_or(&self.fetch_key)
    }
}

/// A fetcher that a plugin offers. It runs in worker processes.
pub trait FetcherComponent: Component + Fetcher {
    /// Also checks the options, for `validate`, so it connects to nothing.
    fn new(options: Self::Options, host: &Host) -> Result<Self>;
}

interface! {
    /// Gets a document's bytes by its key.
    trait Fetcher;
    /// A fetcher of any plugin.
    handle FetcherHandle;

    /// An error fails this document alone. [`Error::transient`] is retried, and in the end fails the run.
    op::fetcher::FETCH => fn fetch(request: &Fetch) -> Fetched;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Fetch {
    pub key: String,
    /// Only these bytes; both ends are inclusive.
    pub range: Option<(u64, u64)>,
    /// A larger document would not fit the worker's memory: refuse it before reading it, where its size is known.
    pub max_bytes: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fetched {
    pub bytes: Blob,
    /// Such as `tk:source-path`. A `Content-Type` is only a hint for detection.
    pub metadata: Metadata,
}

/// One thing to store under one key: a row of what an emitter gets if it sets
/// [`EmitterPlan::documents`](crate::EmitterPlan::documents).
#[derive(Debug, Clone, PartialEq)]
pub struct DocumentResult {
    /// Its tuple's.
    pub id: String,
    pub key: String,
    pub form: ResultForm,
    pub bytes: Bytes,
    /// See [`Tuple::again`].
    pub again: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResultForm {
    /// A JSON list of metadata maps, the container's first. See [`DocumentResult::maps`].
    Maps,
    /// The text alone.
    Text,
    /// The bytes of an embedded document.
    Unpacked,
}

const FORMS: [(ResultForm, &str); 3] =
    [(ResultForm::Maps, "maps"), (ResultForm::Text, "text"), (ResultForm::Unpacked, "unpacked")];

impl DocumentResult {
    /// For [`ResultForm::Maps`].
    pub fn maps(&self) -> Result<Vec<IndexMap<String, Values>>> {
        Ok(serde_json::from_slice(&self.bytes)?)
    }

    pub fn batch(results: &[Self]) -> Result<RecordBatch> {
        let form = |result: &Self| FORMS.iter().find(|(form, _)| *form == result.form).map(|(_, name)| name);
        batch(vec![
            column("id", StringArray::from_iter_values(results.iter().map(|result| &result.id))),
            column("key", StringArray::from_iter_values(results.iter().map(|result| &result.key))),
            column("form", results.iter().map(form).collect::<StringArray>()),
            column("bytes", LargeBinaryArray::from_iter_values(results.iter().map(|result| &result.bytes))),
            column("again", results.iter().map(|result| result.again).collect::<BooleanArray>()),
        ])
    }

    /// One for each row, in order. Refuse one with [`Reject::row`](crate::Reject::row).
    pub fn all(batch: &RecordBatch) -> Result<Vec<Self>> {
        let read = || {
            let [ids, keys, forms] = ["id", "key", "form"].map(|name| texts(batch, name));
            let (ids, keys, forms) = (ids?, keys?, forms?);
            let bytes = batch.column_by_name("bytes")?.as_binary_opt::<i64>()?;
            let again = batch.column_by_name("again")?.as_boolean_opt()?;
            let result = |row| {
                let (form, _) = *FORMS.iter().find(|(_, name)| *name == forms.value(row))?;
                let bytes = Bytes::copy_from_slice(bytes.value(row));
                Some(Self {
                    id: ids.value(row).into(),
                    key: keys.value(row).into(),
                    form,
                    bytes,
                    again: again.value(row),
                })
            };
            (0..batch.num_rows()).map(result).collect::<Option<Vec<_>>>()
        };
        read().ok_or_else(|| Error::new("this emitter takes the results of a `pipes-iterator`, not records"))
    }
}

/// What became of one tuple: a row of what a reporter gets.
#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub id: String,
    /// One of Tika's, such as `EMIT_SUCCESS` or `TIMEOUT`.
    pub status: String,
    pub error: Option<String>,
    /// How long it took to fetch and parse.
    pub millis: u64,
}

impl Outcome {
    pub fn batch(outcomes: &[Self]) -> Result<RecordBatch> {
        batch(vec![
            column("id", StringArray::from_iter_values(outcomes.iter().map(|outcome| &outcome.id))),
            column("status", StringArray::from_iter_values(outcomes.iter().map(|outcome| &outcome.status))),
            column("error", outcomes.iter().map(|outcome| outcome.error.as_deref()).collect::<StringArray>()),
            column("millis", UInt64Array::from_iter_values(outcomes.iter().map(|outcome| outcome.millis))),
        ])
    }

    pub fn all(batch: &RecordBatch) -> Result<Vec<Self>> {
        let read = || {
            let (ids, statuses, errors) = (texts(batch, "id")?, texts(batch, "status")?, texts(batch, "error")?);
            let millis = batch.column_by_name("millis")?.as_primitive_opt::<UInt64Type>()?;
            let outcome = |row| Self {
                id: ids.value(row).into(),
                status: statuses.value(row).into(),
                error: errors.is_valid(row).then(|| errors.value(row).into()),
                millis: millis.value(row),
            };
            Some((0..batch.num_rows()).map(outcome).collect())
        };
        read().ok_or_else(|| Error::new("a reporter takes the outcomes of documents, not records"))
    }
}

fn texts<'a>(batch: &'a RecordBatch, name: &str) -> Option<&'a StringArray> {
    batch.column_by_name(name)?.as_string_opt()
}

/// A nullable column, for [`batch`].
pub fn column(name: &str, values: impl Array + 'static) -> (Field, ArrayRef) {
    (Field::new(name, values.data_type().clone(), true), Arc::new(values))
}

/// A column of JSON texts, which emitters write as JSON.
pub fn json_column(name: &str, values: StringArray) -> (Field, ArrayRef) {
    let (field, values) = column(name, values);
    (field.with_extension_type(arrow_schema::extension::Json::default()), values)
}

/// A batch of these columns.
pub fn batch(columns: Vec<(Field, ArrayRef)>) -> Result<RecordBatch> {
    let (fields, columns): (Vec<_>, _) = columns.into_iter().unzip();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}
