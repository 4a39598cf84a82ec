//! A Pipeyard parser: a document's bytes to its text and metadata.

use pipeyard_plugin::{Document, EmbeddedSinkHandle, ParseSettings, Parsed, Parser, ParserComponent, prelude::*};

const MAGIC: &[u8] = b"NOTE\n";

/// Reads notes: a line that says NOTE, a title, and then the text.
#[derive(Deserialize, JsonSchema)]
struct Acme {}

impl Component for Acme {
    const NAME: &str = "acme-parser";
    type Options = Self;
}

impl ParserComponent for Acme {
    const CONTENT_TYPES: &[&str] = &["text/x-acme"];

    fn new(options: Self, _: &Host) -> Result<Self> {
        Ok(options)
    }
}

impl Parser for Acme {
    fn detect(&self, document: &Document) -> Result<Option<String>> {
        Ok(document.bytes.0.starts_with(MAGIC).then(|| Self::CONTENT_TYPES[0].into()))
    }

    fn parse(&self, note: &Document, _: &ParseSettings, _: &EmbeddedSinkHandle) -> Result<Parsed> {
        let body = note.bytes.0.strip_prefix(MAGIC).ok_or(Error::new("this is no note"))?;
        let body = str::from_utf8(body)?;
        let (title, text) = body.split_once('\n').unwrap_or((body, ""));
        let metadata = [("dc:title".into(), vec![title.into()])].into();
        Ok(Parsed { metadata, text: text.to_owned().into(), error: None })
    }
}

export_plugin!("acme", [Definition::parser::<Acme>()]);

#[test]
fn conforms() {
    pipeyard_plugin::conformance::assert_conforms(plugin, "{}");
}
