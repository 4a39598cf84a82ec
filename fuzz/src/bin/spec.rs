//! A spec is read as serde_json reads it, or refused with a place in its file.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../../host/src/spec/mod.rs"]
mod spec;

use serde_json::Value;
use spec::{Document, Mistakes, Spec};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let plain = serde_json::from_str::<Value>(text).ok();
    let document = match Document::parse("s.json".into(), text, &|name| name.starts_with('A').then(|| name.into())) {
        Ok(document) => document,
        Err(error) => return assert!(plain.is_none() && error.to_string().starts_with("s.json:"), "{error}"),
    };
    if let Some(plain) = plain.filter(|_| !text.contains(['$', '\\'])) {
        assert_eq!(document.value, plain);
    }
    let mut mistakes = Mistakes(document.mistakes.clone());
    Spec::read(&document.value, &mut mistakes);
    if !mistakes.0.is_empty() {
        assert!(document.refuse(mistakes.0).to_string().contains("s.json:"));
    }
});
