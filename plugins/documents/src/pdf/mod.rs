//! PDF. `hayro-syntax` reads the file's objects; the text comes from following what each page draws.

mod content;
mod encoding;
mod font;
mod layout;
mod stream;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use hayro_syntax::{
    DecryptionError, LoadPdfError, Pdf,
    object::{self, Array, DateTime, Dict, Name, Object, Stream},
};
use pipeyard_plugin::{Context, Error, Result};

use self::content::Interpreter;
use crate::{
    limits::Budget,
    output::{ENCRYPTED, Embedded, Output},
    properties::{self, Properties},
    writer::Writer,
};

pub fn parse(bytes: &Bytes, out: &mut Output) -> Result<()> {
    let pdf = Pdf::new(Arc::new(bytes.clone())).map_err(|error| match error {
        LoadPdfError::Decryption(DecryptionError::PasswordProtected) => Error::new(ENCRYPTED),
        LoadPdfError::Decryption(cause) => Error::new(format!("it is encrypted in a way that cannot be read: {cause}")),
        LoadPdfError::Invalid => Error::new("it is damaged or cut off"),
    })?;
    let budget = Budget::for_size(bytes.len());
    let catalog: Dict = pdf.xref().get(pdf.xref().root_id()).unwrap_or_default();
    read_properties(&pdf, &catalog, &budget, &mut out.properties);

    let (mut interpreter, mut files) = (Interpreter::new(&budget), Vec::new());
    for (index, page) in pdf.pages().iter().enumerate() {
        if !out.text.is_full() {
            let drawn = interpreter.page(page, &mut out.text);
            out.survive(drawn.context(|| format!("page {}", index + 1)));
        }
        for annotation in dictionaries(page.raw(), "Annots") {
            // A link's contents describe it, and a pop-up repeats its parent's.
            if !matches!(annotation.get::<Name>("Subtype").as_deref(), Some(b"Link" | b"Popup" | b"Widget")) {
                out.text.block(&text_of(&annotation, "Contents").unwrap_or_default());
            }
            files.extend(annotation.get::<Dict>("FS"));
        }
    }
    write_fields(&catalog.get("AcroForm").unwrap_or_default(), &mut out.text);

    let attached = catalog.get::<Dict>("Names").and_then(|names| names.get("EmbeddedFiles"));
    files.extend(tree(attached.into_iter().collect()).flat_map(|node| dictionaries(&node, "Names")));
    for file in files {
        let streams: Dict = file.get("EF").unwrap_or_default();
        let Some(content) = streams.get::<Stream>("UF").or_else(|| streams.get("F")) else { continue };
        let embedded = Embedded::attachment(text_of(&file, "UF").or_else(|| text_of(&file, "F")));
        if !out.embed(embedded, |most| Ok(stream::decode(&content, most)?.into_owned()))? {
            break;
        }
    }
    if is_whole(&pdf, &catalog, bytes) { Ok(()) } else { Err(Error::new("it is damaged or cut off")) }
}

/// What is left of a PDF can often be read, but must not pass for all of it. Junk after the end, or a wrong count of
/// pages, is harmless alone.
fn is_whole(pdf: &Pdf, catalog: &Dict, bytes: &[u8]) -> bool {
    let declared = catalog.get::<Dict>("Pages").and_then(|pages| pages.get("Count")).unwrap_or(1usize);
    memchr::memmem::rfind(bytes, b"%%EOF")
        .is_some_and(|end| pdf.pages().len() >= declared || !pdf.pages().is_empty() && bytes.len() - end < 1024)
}

fn read_properties(pdf: &Pdf, catalog: &Dict, budget: &Budget, properties: &mut Properties) {
    let info = pdf.metadata();
    let texts = [
        (properties::TITLE, &info.title),
        (properties::CREATOR, &info.author),
        (properties::SUBJECT, &info.subject),
        (properties::KEYWORDS, &info.keywords),
        ("xmp:CreatorTool", &info.creator),
        ("pdf:producer", &info.producer),
    ];
    for (key, text) in texts {
        properties.add(key, &encoding::text_string(text.as_deref().unwrap_or_default()));
    }
    for (key, date) in [(properties::CREATED, &info.creation_date), (properties::MODIFIED, &info.modification_date)] {
        properties.add(key, &date.as_ref().map(iso_date).unwrap_or_default());
    }
    properties.add(properties::PAGES, &pdf.pages().len().to_string());
    properties.add("dc:language", &text_of(catalog, "Lang").unwrap_or_default());

    // PDF 2.0 keeps these in XMP alone. Damage to it costs no text, so it is not reported.
    let complete = [properties::TITLE, properties::CREATOR, properties::CREATED].iter().all(|key| properties.has(key));
    if let Some(Ok(xmp)) = catalog.get::<Stream>("Metadata").filter(|_| !complete).map(|xmp| stream::read(&xmp, budget))
    {
        let mut more = Properties::default();
        let _ = more.read_xml(&xmp[..], |tag| match tag.qualified_name() {
            "xmp:CreateDate" => Some(properties::CREATED.into()),
            "xmp:ModifyDate" => Some(properties::MODIFIED.into()),
            _ => properties::dublin_core(tag),
        });
        properties.fill_from(more);
    }
}

fn iso_date(date: &DateTime) -> String {
    let DateTime { year, month, day, hour, minute, second, utc_offset_hour, utc_offset_minute } = date;
    format!(
        "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{utc_offset_hour:+03}:{utc_offset_minute:02}"
    )
}

/// What was typed into a form, as `name: value`.
fn write_fields(form: &Dict, writer: &mut Writer) {
    for field in tree(dictionaries(form, "Fields")) {
        let value = match field.get::<Object>("V") {
            Some(Object::String(text)) => encoding::text_string(&text),
            Some(Object::Name(choice)) if &*choice != b"Off" => choice.as_str().into(),
            _ => continue,
        };
        if let Some(name) = text_of(&field, "T").filter(|_| !value.trim().is_empty()) {
            writer.block(&format!("{name}: {value}"));
        }
    }
}

fn text_of(dictionary: &Dict, key: &str) -> Option<String> {
    dictionary.get::<object::String>(key).map(|text| encoding::text_string(&text))
}

/// The dictionaries among the items of an array.
fn dictionaries<'a>(owner: &Dict<'a>, key: &str) -> Vec<Dict<'a>> {
    owner.get::<Array>(key).map(|array| array.filter_iter().collect()).unwrap_or_default()
}

/// These nodes and all their descendants, in order, and once each even if they form a loop.
fn tree(mut waiting: Vec<Dict<'_>>) -> impl Iterator<Item = Dict<'_>> {
    let mut seen = HashSet::default();
    waiting.reverse();
    std::iter::from_fn(move || {
        let node = std::iter::from_fn(|| waiting.pop()).find(|node| seen.insert(node.data().as_ptr()))?;
        waiting.extend(dictionaries(&node, "Kids").into_iter().rev());
        Some(node)
    })
}
