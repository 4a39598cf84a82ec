//! The type names of the `schema` option.

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, TimeUnit};
use std::collections::HashMap;

use crate::{Error, Result};

const JSON_EXTENSION: &str = "arrow.json";
const NAMES: [&str; 9] =
    ["bool", "int64", "float64", "decimal(p,s)", "string", "date", "timestamp", "timestamptz", "json"];
const ARROW_NAMES: [&str; 10] =
    ["Boolean", "Int8", "Int16", "Int32", "UInt8", "UInt16", "UInt32", "UInt64", "Float32", "Utf8"];
/// What other systems call our types, for suggestions only.
const FOREIGN_NAMES: [(&str, &str); 11] = [
    ("int", "int64"),
    ("integer", "int64"),
    ("bigint", "int64"),
    ("long", "int64"),
    ("double", "float64"),
    ("float", "float64"),
    ("number", "float64"),
    ("numeric", "decimal(p,s)"),
    ("text", "string"),
    ("varchar", "string"),
    ("datetime", "timestamp"),
];

/// A nullable column of JSON text.
pub fn json_field(name: impl Into<String>) -> Field {
    let metadata = [(EXTENSION_TYPE_NAME_KEY, JSON_EXTENSION), (EXTENSION_TYPE_METADATA_KEY, "")];
    let metadata = HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value.to_owned())));
    Field::new(name, DataType::Utf8, true).with_metadata(metadata)
}

pub fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON_EXTENSION)
}

/// Arrow's parser recurses without a limit.
const DEEPEST_TYPE: isize = 32;

/// The nullable field that one entry of `schema` asks for. Whether the format can fill it is the caller's to check.
pub fn parse_field(column: &str, spelling: &str) -> Result<Field> {
    let lower = spelling.trim().to_ascii_lowercase();
    let invalid = |problem: String| Error::Option { name: "schema", message: format!("column `{column}`: {problem}") };
    let data_type = match lower.as_str() {
        "json" => return Ok(json_field(column)),
        "bool" => DataType::Boolean,
        "int64" => DataType::Int64,
        "float64" => DataType::Float64,
        "string" => DataType::Utf8,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => match lower.strip_prefix("decimal").map(str::trim_start) {
            Some(size) if size.is_empty() || size.starts_with('(') => decimal(size).ok_or_else(|| {
                invalid(format!(
                    "`{spelling}` needs 1 to 76 digits in all, then how many are decimals, as in `decimal(18,2)`"
                ))
            })?,
            _ if depth(spelling) > DEEPEST_TYPE => {
                return Err(invalid(format!("its type nests more than {DEEPEST_TYPE} deep; use `json`")));
            }
            _ => {
                let arrow_name = ARROW_NAMES.into_iter().find(|name| name.eq_ignore_ascii_case(&lower));
                arrow_name.unwrap_or(spelling).parse().map_err(|_| invalid(unknown(spelling, &lower)))?
            }
        },
    };
    Ok(Field::new(column, data_type, true))
}

fn depth(spelling: &str) -> isize {
    let step = |depth: &mut isize, byte| {
        *depth += isize::from(byte == b'(') - isize::from(byte == b')');
        Some(*depth)
    };
    spelling.bytes().scan(0, step).max().unwrap_or(0)
}

fn decimal(size: &str) -> Option<DataType> {
    let size = size.strip_prefix('(')?.strip_suffix(')')?;
    let (precision, scale) = size.split_once(',').unwrap_or((size, "0"));
    let (precision, scale) = (precision.trim().parse::<u8>().ok()?, scale.trim().parse::<i8>().ok()?);
    match precision {
        _ if u8::try_from(scale).ok()? > precision => None,
        1..=38 => Some(DataType::Decimal128(precision, scale)),
        39..=76 => Some(DataType::Decimal256(precision, scale)),
        _ => None,
    }
}

fn unknown(spelling: &str, lower: &str) -> String {
    let foreign = FOREIGN_NAMES.into_iter().find(|(foreign, _)| lower.split('(').next() == Some(foreign));
    let nearest = foreign.map(|(_, ours)| ours).or_else(|| nearest_name(lower, NAMES.into_iter().chain(ARROW_NAMES)));
    let hint = nearest.map(|name| format!(" Did you mean `{name}`?")).unwrap_or_default();
    format!("unknown type `{spelling}`.{hint} The types are {}, and Arrow's own spellings", NAMES.join(", "))
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|other| (strsim::jaro_winkler(&name, &other.to_lowercase()), other));
    scored.filter(|(score, _)| *score > 0.7).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, nearest)| nearest)
}

/// A field's type as users write it in `schema`.
pub fn type_name(field: &Field) -> String {
    match field.data_type() {
        _ if is_json(field) => "json".into(),
        DataType::Boolean => "bool".into(),
        DataType::Utf8 => "string".into(),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(TimeUnit::Microsecond, None) => "timestamp".into(),
        DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) if &**zone == "UTC" => "timestamptz".into(),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("decimal({precision},{scale})")
        }
        number if number.is_integer() || number.is_floating() => number.to_string().to_lowercase(),
        other => other.to_string(),
    }
}
