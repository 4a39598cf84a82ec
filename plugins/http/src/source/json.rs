//! Finds values in a response without decoding them, so that every digit reaches the format.

use std::collections::BTreeMap;

use pipeyard_plugin::{Error, Result};
use serde_json::{Deserializer, value::RawValue};

const SHOWN_KEYS: usize = 20;

/// The values in a body: one, or many in JSON Lines.
pub fn documents(body: &[u8]) -> Result<Vec<&RawValue>> {
    let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    // Without a length, a connection that broke looks like the end of the body.
    let cut_short = || Error::transient("the response is empty, or ends in the middle of its JSON");
    match Deserializer::from_slice(body).into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(documents) if documents.is_empty() => Err(cut_short()),
        Ok(documents) => Ok(documents),
        Err(error) if error.is_eof() => Err(cut_short()),
        Err(error) => Err(Error::new(format!("the response is not JSON: {error}"))),
    }
}

fn fields(value: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(value.get()).ok()
}

fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

pub fn at<'a>(document: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    pointer.split('/').skip(1).try_fold(document, |value, step| match fields(value) {
        Some(fields) => fields.get(&step.replace("~1", "/").replace("~0", "~")).copied(),
        None => items(value)?.get(step.parse::<usize>().ok()?).copied(),
    })
}

/// Like [`at`], for a value that the option `name` promises.
pub fn required<'a>(document: &'a RawValue, pointer: &str, name: &str) -> Result<&'a RawValue> {
    at(document, pointer).ok_or_else(|| {
        let keys: Vec<String> = fields(document).unwrap_or_default().into_keys().take(SHOWN_KEYS).collect();
        let hint = if keys.is_empty() { String::new() } else { format!("; its keys are `{}`", keys.join("`, `")) };
        Error::new(format!("the response has nothing at `{pointer}`, which is the `{name}`{hint}"))
    })
}

pub fn records<'a>(document: &'a RawValue, pointer: &str) -> Result<Vec<&'a RawValue>> {
    let value = required(document, pointer, "recordsPath")?;
    match value.get().as_bytes().first() {
        Some(b'{') => Ok(vec![value]),
        Some(b'n') => Ok(Vec::new()),
        _ => items(value).ok_or_else(|| Error::new(format!("the `recordsPath` `{pointer}` is no list or object"))),
    }
}

/// A cursor or a link as text, or `None` if it says that there is no more.
pub fn token(value: &RawValue) -> Result<Option<String>> {
    match value.get().as_bytes().first() {
        Some(b'"') => Ok(Some(serde_json::from_str::<String>(value.get())?).filter(|text| !text.is_empty())),
        Some(b'-' | b'0'..=b'9') => Ok(Some(value.get().into())),
        Some(b'n' | b'f') => Ok(None),
        _ => Err(Error::new("the value at the `path` of `pagination` is no string or number")),
    }
}

#[cfg(test)]
mod tests {
    use pipeyard_plugin::ErrorKind;

    use super::*;

    #[test]
    fn values_keep_their_text() {
        let body =
            br#"{"a/b": [0, {"~": [{"n": 1.10}, {"n": 123456789012345678901234567890}]}], "next": 9007199254740993}"#;
        let document = documents(body).unwrap()[0];
        let found: Vec<&str> = records(document, "/a~1b/1/~0").unwrap().into_iter().map(RawValue::get).collect();
        assert_eq!(found, [r#"{"n": 1.10}"#, r#"{"n": 123456789012345678901234567890}"#]);
        assert_eq!(token(at(document, "/next").unwrap()).unwrap().unwrap(), "9007199254740993");
        assert!(records(document, "/data").unwrap_err().to_string().contains("its keys are `a/b`, `next`"));
    }

    #[test]
    fn only_a_body_that_was_cut_is_worth_another_try() {
        for (body, kind) in
            [("", ErrorKind::Transient), (r#"[{"a": 1},"#, ErrorKind::Transient), ("<html>", ErrorKind::Failed)]
        {
            assert_eq!(documents(body.as_bytes()).unwrap_err().kind(), kind, "{body}");
        }
    }
}
