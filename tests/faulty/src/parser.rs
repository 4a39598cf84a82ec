//! A parser that does to its process what each document says.

use std::{hint::black_box, path::Path, time::Duration};

use pipeyard_plugin::{
    Document, EmbeddedSinkHandle, Metadata, ParseSettings, Parsed, Parser, ParserComponent, prelude::*,
};

const MAGIC: &[u8] = b"DO ";

/// Obeys documents such as `DO hang`.
#[derive(Deserialize, JsonSchema)]
pub struct UnrulyParser {}

impl Component for UnrulyParser {
    const NAME: &str = "unruly-parser";
    type Options = Self;
}

impl ParserComponent for UnrulyParser {
    const CONTENT_TYPES: &[&str] = &["application/x-unruly"];

    fn new(options: Self, _: &Host) -> Result<Self> {
        Ok(options)
    }
}

impl Parser for UnrulyParser {
    fn detect(&self, document: &Document) -> Result<Option<String>> {
        Ok(document.bytes.0.starts_with(MAGIC).then(|| Self::CONTENT_TYPES[0].into()))
    }

    fn parse(&self, document: &Document, _: &ParseSettings, embedded: &EmbeddedSinkHandle) -> Result<Parsed> {
        let order = String::from_utf8_lossy(document.bytes.0.get(MAGIC.len()..).unwrap_or_default()).into_owned();
        let (verb, rest) = order.split_once(' ').unwrap_or((&order, ""));
        let embed = |name: String, text: &str| {
            let inner = Document { bytes: text.to_owned().into(), name: Some(name), content_type: None };
            embedded.accept(&inner, &Metadata::new(), &None)
        };
        let mut error = None;
        match verb {
            "hang" => {
                std::fs::write("hanging", std::process::id().to_string())?;
                while black_box(true) {}
            }
            "wait-for" => {
                while !Path::new(rest).exists() {
                    std::thread::sleep(Duration::from_millis(5));
                }
            }
            #[allow(unsafe_code)]
            // SAFETY: none. The segmentation fault is the point.
            "crash" => unsafe { black_box(8 as *mut u8).write_volatile(1) },
            "hog" => drop(black_box((0..512).map(|_| vec![1_u8; 4 << 20]).collect::<Vec<_>>())),
            "panic" => panic!("as ordered"),
            "fail" => error = Some("corrupt, as ordered".into()),
            "embed" => rest.split('|').enumerate().try_for_each(|(at, text)| embed(format!("part{at}.txt"), text))?,
            "recurse" => embed("again".into(), "DO recurse")?,
            "nap" => std::thread::sleep(Duration::from_millis(rest.parse()?)),
            _ => {}
        }
        let metadata = [("worker".into(), vec![std::process::id().to_string()])].into();
        Ok(Parsed { metadata, text: format!("did {verb}").into(), error })
    }
}
