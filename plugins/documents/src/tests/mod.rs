mod archives;
mod bad_input;
mod cells;
mod markup;
mod office;
mod pdf;
mod text;

use std::{
    io::Write,
    sync::{Arc, Mutex},
};

use pipeyard_plugin::{Document, EmbeddedSink, EmbeddedSinkHandle, Markup, Metadata, ParseSettings, Parser, Result};

use crate::DefaultParser;

/// What the parser made of one document.
#[derive(Debug)]
struct Outcome {
    content_type: String,
    text: String,
    metadata: Metadata,
    error: Option<String>,
    embedded: Vec<Child>,
}

#[derive(Debug)]
struct Child {
    document: Document,
    metadata: Metadata,
    error: Option<String>,
}

/// Takes documents of up to `allowance` bytes each, until it has `count` of them.
struct Sink {
    children: Arc<Mutex<Vec<Child>>>,
    allowance: u64,
    count: usize,
}

impl EmbeddedSink for Sink {
    fn allowance(&self) -> Result<Option<u64>> {
        Ok((self.children.lock().unwrap().len() < self.count).then_some(self.allowance))
    }

    fn accept(&self, document: &Document, metadata: &Metadata, error: &Option<String>) -> Result<()> {
        let child = Child { document: document.clone(), metadata: metadata.clone(), error: error.clone() };
        self.children.lock().unwrap().push(child);
        Ok(())
    }
}

struct Job {
    document: Document,
    settings: ParseSettings,
    allowance: u64,
    count: usize,
}

fn job(name: &str, bytes: impl AsRef<[u8]>) -> Job {
    let document = Document { bytes: bytes.as_ref().to_vec().into(), name: Some(name.into()), content_type: None };
    Job { document, settings: ParseSettings::default(), allowance: 1 << 20, count: 100 }
}

impl Job {
    fn markup(mut self, markup: Markup) -> Self {
        self.settings.markup = markup;
        self
    }

    fn claiming(mut self, content_type: &str) -> Self {
        self.document.content_type = Some(content_type.into());
        self
    }

    fn limit(mut self, characters: u64) -> Self {
        self.settings.write_limit = Some(characters);
        self
    }

    /// The text of a sound document.
    fn text(self) -> String {
        let outcome = self.run();
        assert_eq!(outcome.error, None);
        outcome.text
    }

    fn markdown(self) -> String {
        self.markup(Markup::Markdown).text()
    }

    fn error(self) -> String {
        self.run().error.expect("the document should have failed")
    }

    fn run(mut self) -> Outcome {
        let parser = DefaultParser {};
        let content_type = parser.detect(&self.document).unwrap().unwrap();
        let claimed = self.document.content_type.take().unwrap_or_default();
        self.document.content_type = Some(format!("{content_type};{}", claimed.split_once(';').unwrap_or_default().1));
        let children = Arc::default();
        let sink = Sink { children: Arc::clone(&children), allowance: self.allowance, count: self.count };
        let parsed = parser.parse(&self.document, &self.settings, &EmbeddedSinkHandle::new(sink)).unwrap();
        let text = String::from_utf8(parsed.text.0.into()).unwrap();
        let embedded = std::mem::take(&mut *children.lock().unwrap());
        Outcome { content_type, text, metadata: parsed.metadata, error: parsed.error, embedded }
    }
}

impl Outcome {
    /// Each embedded document's name and content.
    fn files(&self) -> Vec<(&str, &[u8])> {
        let documents = self.embedded.iter().map(|child| &child.document);
        documents.map(|document| (document.name.as_deref().unwrap_or_default(), &document.bytes.0[..])).collect()
    }
}

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples");

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{SAMPLES}/{name}")).unwrap()
}

fn sample_names() -> Vec<String> {
    let names = std::fs::read_dir(SAMPLES).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name != "README.md" && !name.starts_with('.')).collect();
    names.sort();
    names
}

fn zip(entries: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, content) in entries {
        let file = archive.new_file(rawzip::path::EntryPath::verbatim(name.as_bytes()));
        let file = file.compression_method(rawzip::CompressionMethod::DEFLATE).encrypted(name.starts_with("locked"));
        let (mut entry, config) = file.start().unwrap();
        let mut writer = config.wrap(flate2::write::DeflateEncoder::new(&mut entry, flate2::Compression::fast()));
        writer.write_all(content.as_ref()).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

/// A package with these parts in place of its own.
fn repack(package: &[u8], parts: &[(&str, &[u8])]) -> Vec<u8> {
    let package = crate::zip::Package::open(package).unwrap();
    let names = package.entries.iter().map(|entry| entry.name.as_str());
    let kept = names.filter(|name| parts.iter().all(|(replaced, _)| replaced != name));
    let mut entries: Vec<_> = kept.map(|name| (name, package.read(name).unwrap())).collect();
    entries.extend(parts.iter().map(|(name, content)| (*name, content.to_vec())));
    zip(&entries)
}

/// A compound file with these streams added, or in place of its own.
fn compound(base: Option<Vec<u8>>, streams: &[(&str, &[u8])]) -> Vec<u8> {
    let mut file = match base {
        Some(base) => cfb::CompoundFile::open(std::io::Cursor::new(base)).unwrap(),
        None => cfb::CompoundFile::create(std::io::Cursor::default()).unwrap(),
    };
    for (path, content) in streams {
        file.create_storage_all(std::path::Path::new(path).parent().unwrap()).unwrap();
        file.create_stream(path).unwrap().write_all(content).unwrap();
    }
    file.into_inner().into_inner()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
