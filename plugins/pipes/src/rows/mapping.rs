//! The one mapping from a row, as a JSON object, to a tuple.

use indexmap::IndexMap;
use pipeyard_plugin::{
    Error, Result,
    documents::{Tuple, Values},
    options::suggest,
};
use pipeyard_tika::{Binding, KeyColumns};
use serde_json::{Map, Value};

pub type Row = Map<String, Value>;

/// Tika's own keys, which a work list must not pass off as a parser's.
const RESERVED: [&str; 2] = ["tk:", "x-tika:"];

pub enum Mapping {
    /// Each row is the JSON of a tuple.
    Tuples,
    Columns {
        binding: Binding,
        columns: KeyColumns,
        keep_blanks: bool,
    },
}

impl Mapping {
    /// Fails if a column that has a role is not among these.
    pub fn check(&self, names: &[&str]) -> Result<()> {
        let Self::Columns { columns, .. } = self else { return Ok(()) };
        for wanted in roles(columns).into_iter().flatten() {
            if find(names.iter().copied(), wanted).is_none() {
                let hint = suggest(wanted, names.iter().copied());
                return Err(Error::new(format!("the work list has no column `{wanted}`: {hint}")));
            }
        }
        Ok(())
    }

    pub fn remark(&self, names: &[&str]) {
        let Self::Columns { columns, .. } = self else { return };
        let has_role = |name: &str| roles(columns).into_iter().flatten().any(|role| role.eq_ignore_ascii_case(name));
        for name in names.iter().filter(|name| is_reserved(name) && !has_role(name)) {
            log::warn!("the column `{name}` is left out of the metadata, since names like it are the parsers'");
        }
    }

    /// An error is this row's alone.
    pub fn tuple(&self, mut row: Row) -> Result<Tuple> {
        let Self::Columns { binding, columns, keep_blanks } = self else {
            row.retain(|_, value| !value.is_null());
            let tuple: Tuple = serde_json::from_value(row.into())
                .map_err(|error| Error::new(format!("the row is not a fetch-emit tuple: {error}")))?;
            return if tuple.fetch_key.trim().is_empty() { Err(Error::new("`fetchKey` is blank")) } else { Ok(tuple) };
        };
        let names = roles(columns).map(|role| find(row.keys().map(String::as_str), role?));
        let [fetch_key, emit_key, id, start, end] =
            names.map(|name| name.map(|name| &row[name]).filter(|value| !is_blank(value)).map(text));
        let blank =
            || format!("the column `{}` has no fetch key", columns.fetch_key_column.as_deref().unwrap_or_default());
        let tuple = Tuple::new(&binding.fetcher_id, &binding.emitter_id, fetch_key.ok_or_else(|| Error::new(blank()))?);
        let is_metadata = |(name, value): &(&String, &Value)| {
            !names.contains(&Some(name.as_str())) && !is_reserved(name) && (*keep_blanks || !is_blank(value))
        };
        let metadata: IndexMap<_, _> =
            row.iter().filter(is_metadata).map(|(name, value)| (name.clone(), values(value))).collect();
        Ok(Tuple {
            id: id.unwrap_or_else(|| tuple.id.clone()),
            emit_key,
            fetch_range_start: offset(start, &columns.fetch_key_range_start_column)?,
            fetch_range_end: offset(end, &columns.fetch_key_range_end_column)?,
            metadata: (!metadata.is_empty()).then_some(metadata),
            ..tuple
        })
    }
}

/// The columns of the fetch key, the emit key, the id and the two ends of the range.
pub fn roles(columns: &KeyColumns) -> [Option<&str>; 5] {
    [
        &columns.fetch_key_column,
        &columns.emit_key_column,
        &columns.id_column,
        &columns.fetch_key_range_start_column,
        &columns.fetch_key_range_end_column,
    ]
    .map(Option::as_deref)
}

/// Databases change the case of names, so another case will do where the very name is not there.
fn find<'a>(mut names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<&'a str> {
    names
        .clone()
        .find(|name| *name == wanted)
        .or_else(|| names.find(|name| name.to_lowercase() == wanted.to_lowercase()))
}

fn is_reserved(name: &str) -> bool {
    RESERVED.iter().any(|start| name.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)))
}

pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn values(value: &Value) -> Values {
    match value {
        Value::Array(items) if !items.is_empty() => items.iter().map(text).collect::<Vec<_>>().into(),
        other => Values::One(text(other)),
    }
}

fn offset(text: Option<String>, column: &Option<String>) -> Result<Option<i64>> {
    let (Some(text), Some(column)) = (text, column) else { return Ok(None) };
    let wrong = |_| Error::new(format!("the column `{column}` holds {text:?}, which is no byte offset"));
    text.trim().parse().map(Some).map_err(wrong)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn mapped(columns: Value, keep_blanks: bool, row: Value) -> Result<Value> {
        let binding = Binding { fetcher_id: "f".into(), emitter_id: "e".into() };
        let mapping = Mapping::Columns { binding, columns: from_value(columns).unwrap(), keep_blanks };
        Ok(serde_json::to_value(mapping.tuple(from_value(row).unwrap())?).unwrap())
    }

    #[test]
    fn one_column_may_have_several_roles_in_any_case() {
        let columns = json!({"fetchKeyColumn": "PATH", "idColumn": "path", "emitKeyColumn": "to"});
        let tuple = mapped(columns, false, json!({"path": " a ", "to": " "})).unwrap();
        assert_eq!([&tuple["fetchKey"], &tuple["id"]], [" a "; 2]);
        assert!(tuple["emitKey"].is_null() && tuple["metadata"].is_null());
    }

    #[test]
    fn other_columns_become_text() {
        let row = json!({"k": "a", "n": 7, "tags": ["x", 2], "none": null, "tk:content": "x", "X-TIKA:a": "x"});
        let metadata = |keep| mapped(json!({"fetchKeyColumn": "k"}), keep, row.clone()).unwrap()["metadata"].take();
        assert_eq!(metadata(false), json!({"n": "7", "tags": ["x", "2"]}));
        assert_eq!(metadata(true), json!({"n": "7", "tags": ["x", "2"], "none": ""}));
    }

    #[test]
    fn a_bad_key_or_offset_names_its_column() {
        let columns = json!({"fetchKeyColumn": "k", "fetchKeyRangeStartColumn": "from"});
        let cause = |row| mapped(columns.clone(), false, row).unwrap_err().to_string();
        assert_eq!(cause(json!({"k": " ", "from": 1})), "the column `k` has no fetch key");
        assert_eq!(cause(json!({"k": "a", "from": "1.5"})), "the column `from` holds \"1.5\", which is no byte offset");
    }
}
