use pipeyard_tika::{Binding, KeyColumns, no_effect};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{merged, preset};
use crate::rows::SourceIterator;

/// Makes a document of each row of a CSV file with a header. With a `checkpoint`, a later run takes only added rows.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Csv {
    /// The file, or any other `path` of `csv-source`.
    #[schemars(length(min = 1))]
    csv_path: String,
    /// The file's character set, such as `windows-1252`. By default it is UTF-8, or UTF-16 after a byte order mark.
    encoding: Option<String>,
    /// The character between cells. By default the file shows it.
    delimiter: Option<char>,
    /// How many lines of titles stand above the header. They are never guessed, since a lone header above file names
    /// with commas in them looks like one.
    #[serde(default)]
    skip_rows: usize,
    /// Drops the spaces around names and cells. Those within quotes stay.
    trim_spaces: Option<bool>,
    #[serde(flatten)]
    binding: Binding,
    #[serde(flatten)]
    columns: KeyColumns,
}

preset!(Csv: Iterator "csv-pipes-iterator" => SourceIterator,
    r#"{"csvPath": "work.csv", "fetchKeyColumn": "path", "fetcherId": "in", "emitterId": "out"}"#,
    |own| {
        own.columns.require_fetch_key()?;
        let source = json!({"csv-source": merged([json!({
            "path": own.csv_path, "encoding": own.encoding, "delimiter": own.delimiter, "skipRows": own.skip_rows,
            "trimSpaces": own.trim_spaces,
        })])});
        Ok(merged([json!({"source": source, "keepBlanks": true}), json!(own.binding), json!(own.columns)]))
    }
);

/// Reads a fetch-emit tuple from each line of a file, in Tika's JSON. With a `checkpoint`, a later run takes only added
/// lines.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Json {
    /// The file, or any other `path` of `jsonl-source`.
    #[schemars(length(min = 1))]
    json_path: String,
    /// The file's character set, such as `windows-1252`. By default it is UTF-8, or UTF-16 after a byte order mark.
    encoding: Option<String>,
    /// Has no effect: each line names its own fetcher.
    fetcher_id: Option<String>,
    /// Has no effect: each line names its own emitter.
    emitter_id: Option<String>,
}

preset!(Json: Iterator "json-pipes-iterator" => SourceIterator, r#"{"jsonPath": "work.jsonl"}"#,
    |own| {
        no_effect(&[("fetcherId", own.fetcher_id.is_some()), ("emitterId", own.emitter_id.is_some())]);
        Ok(json!({"source": {"jsonl-source": merged([json!({"path": own.json_path, "encoding": own.encoding})])}}))
    }
);
