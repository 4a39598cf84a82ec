//! Options: their JSON Schema, and parsing that reports every mistake at once.

use std::fmt;

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{Error, Mistake, Result};

/// A password or token. It is never printed, and the host keeps it out of every message.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "", extend("writeOnly" = true))]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// The JSON Schema of `T`, with no references, in which a struct allows no unknown keys.
pub fn schema<T: JsonSchema>() -> Value {
    let close = schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
        let is_object = schema.get("type").is_some_and(|kinds| names(kinds).any(|kind| kind == "object"));
        if is_object && ["additionalProperties", "oneOf", "anyOf"].iter().all(|key| schema.get(*key).is_none()) {
            schema.insert("additionalProperties".into(), false.into());
        }
    });
    let settings = SchemaSettings::draft07().with_transform(close).with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// Checks `options` against the schema of `T` and parses them. Null stands for no options.
pub fn parse<T: DeserializeOwned + JsonSchema>(options: &Value) -> Result<T> {
    let mut options = if options.is_null() { Value::Object(Map::new()) } else { options.clone() };
    let mistakes = check(&schema::<T>(), &mut options, "");
    if !mistakes.is_empty() {
        return Err(Error::from_mistakes(mistakes));
    }
    serde_path_to_error::deserialize(options).map_err(|error| {
        let pointer = error.path().iter().fold(String::new(), |pointer, step| match step {
            serde_path_to_error::Segment::Seq { index } => child_pointer(&pointer, &index.to_string()),
            serde_path_to_error::Segment::Map { key } => child_pointer(&pointer, key),
            _ => pointer,
        });
        Error::from_mistakes(vec![Mistake { pointer, message: error.into_inner().to_string() }])
    })
}

/// The JSON pointer of `key` within the value at `pointer`.
pub fn child_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Ends a message about an unknown name: the nearest valid one or, if none is near, all of them.
pub fn suggest<'a>(unknown: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let valid: Vec<&str> = valid.into_iter().collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&plain(unknown), &plain(name));
    let nearest = valid.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        None => "none is taken here".into(),
        Some(name) if likeness(name) >= 0.6 => format!("did you mean `{name}`?"),
        Some(_) => format!("use one of `{}`", valid.join("`, `")),
    }
}

/// The values that an enumerated option may have; none if it is not enumerated.
pub fn choices(schema: &Value) -> Vec<&str> {
    let own = schema.get("const").into_iter().chain(schema.get("enum")).flat_map(names);
    own.chain(alternatives(schema).flat_map(choices)).collect()
}

/// The schemas of which a value may match any.
pub fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["oneOf", "anyOf"].into_iter().filter_map(|key| schema.get(key)?.as_array()).flatten()
}

/// What kinds of value a schema takes, as in `a string or a list`.
pub fn expected(schema: &Value) -> String {
    let mut kinds: Vec<&str> = Vec::new();
    for kind in kinds_of(schema).into_iter().filter(|&kind| kind != "null").map(spoken) {
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    if kinds.is_empty() { "any value".into() } else { kinds.join(" or ") }
}

fn spoken(kind: &str) -> &str {
    match kind {
        "string" => "a string",
        "integer" => "a whole number",
        "number" => "a number",
        "boolean" => "true or false",
        "array" => "a list",
        "object" => "an object",
        other => other,
    }
}

fn names(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

fn kinds_of(schema: &Value) -> Vec<&str> {
    schema.get("type").into_iter().flat_map(names).chain(alternatives(schema).flat_map(kinds_of)).collect()
}

fn takes_kind(schema: &Value, value: &Value) -> bool {
    let kinds = kinds_of(schema);
    let fits = |kind: &&str| match *kind {
        "string" => value.is_string(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => value.is_null(),
    };
    kinds.is_empty() || kinds.iter().any(fits)
}

/// Also respells enumerated values as the schema has them. No message repeats a value, which may be a secret.
fn check(schema: &Value, value: &mut Value, pointer: &str) -> Vec<Mistake> {
    let name = pointer.rsplit('/').find(|step| step.parse::<usize>().is_err()).filter(|name| !name.is_empty());
    let subject = name.map_or("the options".into(), |name| format!("`{name}`"));
    let wrong = |message: String| vec![Mistake { pointer: pointer.into(), message: format!("{subject} {message}") }];
    if !takes_kind(schema, value) {
        return wrong(format!("must be {}", expected(schema)));
    }
    let candidates: Vec<&Value> = alternatives(schema).filter(|other| takes_kind(other, value)).collect();
    let allowed = choices(schema);
    if let Value::String(text) = value
        && !allowed.is_empty()
        && candidates.iter().all(|candidate| !choices(candidate).is_empty())
    {
        let plain = |name: &str| name.to_lowercase().replace('_', "-");
        let Some(choice) = allowed.iter().find(|choice| plain(choice) == plain(text)) else {
            return wrong(format!("has an unknown value: {}", suggest(text, allowed)));
        };
        *text = (*choice).into();
        return Vec::new();
    }
    if let Some((mistakes, respelled)) = closest(schema, &candidates, value, pointer) {
        *value = respelled;
        return mistakes;
    }
    let bound = |key: &str| schema.get(key).and_then(Value::as_f64);
    match value {
        Value::Number(number) => match (number.as_f64(), bound("minimum"), bound("maximum")) {
            (Some(number), Some(least), _) if number < least => wrong(format!("must be at least {least}")),
            (Some(number), _, Some(most)) if number > most => wrong(format!("must be at most {most}")),
            _ => Vec::new(),
        },
        Value::String(text) if text.is_empty() && bound("minLength") > Some(0.0) => wrong("must not be empty".into()),
        Value::Array(items) if items.is_empty() && bound("minItems") > Some(0.0) => wrong("must not be empty".into()),
        Value::Array(items) => {
            let item = |(index, item)| check(&schema["items"], item, &format!("{pointer}/{index}"));
            items.iter_mut().enumerate().flat_map(item).collect()
        }
        Value::Object(fields) => check_fields(schema, fields, pointer),
        _ => Vec::new(),
    }
}

/// Checks against the alternative that fits best. One whose tag, such as `"type": "cursor"`, differs comes last.
fn closest(schema: &Value, candidates: &[&Value], value: &Value, pointer: &str) -> Option<(Vec<Mistake>, Value)> {
    let tag_of = |candidate: &'_ Value| {
        let mut fields = candidate.get("properties")?.as_object()?.iter();
        fields.find_map(|(key, field)| Some((key.clone(), field.get("const")?.as_str()?.to_owned())))
    };
    let tags: Vec<_> = candidates.iter().filter_map(|candidate| tag_of(candidate)).collect();
    let mut candidates = candidates.to_vec();
    if let Some((key, _)) = tags.first().filter(|_| tags.len() == candidates.len()) {
        let given = value[key].as_str().unwrap_or_default();
        candidates.retain(|candidate| tag_of(candidate).is_some_and(|(_, tag)| tag.eq_ignore_ascii_case(given)));
        if candidates.is_empty() {
            let message = format!("`{key}` is wrong: {}", suggest(given, tags.iter().map(|(_, tag)| tag.as_str())));
            return Some((vec![Mistake { pointer: child_pointer(pointer, key), message }], value.clone()));
        }
    }
    let checked = candidates.into_iter().map(|candidate| {
        // A flattened enum keeps its struct's own fields beside the alternatives.
        let mut candidate = candidate.clone();
        for (key, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
            candidate["properties"][key] = field.clone();
        }
        let mut value = value.clone();
        (check(&candidate, &mut value, pointer), value)
    });
    checked.min_by_key(|(mistakes, _)| mistakes.len())
}

fn check_fields(schema: &Value, fields: &mut Map<String, Value>, pointer: &str) -> Vec<Mistake> {
    let known = || schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let mut mistakes = Vec::new();
    for (key, value) in fields.iter_mut() {
        let pointer = child_pointer(pointer, key);
        match schema["properties"].get(key).or(schema.get("additionalProperties")) {
            Some(Value::Bool(false)) => {
                let message = format!("unknown option `{key}`: {}", suggest(key, known().map(String::as_str)));
                mistakes.push(Mistake { pointer, message });
            }
            Some(field) => mistakes.extend(check(field, value, &pointer)),
            None => {}
        }
    }
    for key in schema.get("required").into_iter().flat_map(names).filter(|key| !fields.contains_key(*key)) {
        let misspelt = mistakes.iter().any(|mistake| mistake.message.ends_with(&format!("did you mean `{key}`?")));
        if !misspelt {
            mistakes.push(Mistake { pointer: pointer.into(), message: format!("the option `{key}` is missing") });
        }
    }
    mistakes
}
