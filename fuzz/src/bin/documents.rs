//! Any bytes give a type, and UTF-8 text or an error. Mutations reach into zip entries and PDF streams.
#![no_main]

use std::io::{Read, Write};

use flate2::{Compression, read::DeflateDecoder, read::ZlibDecoder, write::ZlibEncoder};
use memchr::memmem;
use pipeyard_documents::DefaultParser;
use pipeyard_plugin::{Document, EmbeddedSink, EmbeddedSinkHandle, Markup, Metadata, ParseSettings, Parser, Result};

const PART_BYTES: u64 = 1 << 20;
/// Counts and sizes at which arithmetic goes wrong.
const EDGES: [&str; 10] =
    ["0", "-1", "255", "65536", "2147483647", "-2147483648", "4294967295", "9223372036854775807", "1e308", "0.0000001"];

struct Discard;

impl EmbeddedSink for Discard {
    fn allowance(&self) -> Result<Option<u64>> {
        Ok(Some(PART_BYTES))
    }

    fn accept(&self, _: &Document, _: &Metadata, _: &Option<String>) -> Result<()> {
        Ok(())
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = ["a", "a.csv", "a.html"][bytes.len() % 3];
    let mut document = Document { bytes: bytes.to_vec().into(), name: Some(name.into()), content_type: None };
    document.content_type = DefaultParser {}.detect(&document).unwrap();
    let mut settings = ParseSettings::default();
    settings.markup = [Markup::Text, Markup::Markdown][bytes.len() % 2];
    settings.write_limit = Some(100_000);
    let parsed = DefaultParser {}.parse(&document, &settings, &EmbeddedSinkHandle::new(Discard)).unwrap();
    str::from_utf8(&parsed.text.0).unwrap();
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let (mut chance, mut file) = (fastrand::Rng::with_seed(seed.into()), data[..size].to_vec());
    let inside = (chance.u8(..8) > 0).then(|| in_zip(&file, &mut chance).or_else(|| in_pdf(&file, &mut chance)));
    match inside.flatten() {
        Some(changed) => file = changed,
        None => mutate(&mut file, &mut chance),
    }
    let size = file.len().min(most);
    data[..size].copy_from_slice(&file[..size]);
    size
});

fn mutate(bytes: &mut Vec<u8>, chance: &mut fastrand::Rng) {
    let (size, from) = (bytes.len(), chance.usize(..=bytes.len()));
    if let Some(start) = (from..size).find(|at| bytes[*at].is_ascii_digit()).filter(|_| chance.u8(..4) == 0) {
        let end = (start..size).find(|at| !bytes[*at].is_ascii_digit()).unwrap_or(size);
        bytes.splice(start..end, EDGES[chance.usize(..EDGES.len())].bytes());
        return;
    }
    // Binary formats seldom survive a change of length.
    let most = size.max(1) + if chance.bool() { 0 } else { 256 };
    bytes.resize(most, 0);
    let size = libfuzzer_sys::fuzzer_mutate(bytes, size, most);
    bytes.truncate(size);
}

fn inflate(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(PART_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Changes one entry, and stores them all with their right checksums.
fn in_zip(file: &[u8], chance: &mut fastrand::Rng) -> Option<Vec<u8>> {
    let archive = rawzip::ZipArchive::from_slice(file).ok()?;
    let mut parts = Vec::new();
    for record in archive.entries() {
        let record = record.ok()?;
        let data = archive.get_entry(record.wayfinder()).ok()?.data();
        let is_stored = record.compression_method() == rawzip::CompressionMethod::STORE;
        let content = if is_stored { data.to_vec() } else { inflate(DeflateDecoder::new(data))? };
        parts.push((record.file_path().as_bytes().to_vec(), content));
    }
    mutate(&mut chance.choice(&mut parts)?.1, chance);
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, content) in parts {
        let (mut entry, config) = archive.new_file(rawzip::path::EntryPath::verbatim(&name[..])).start().ok()?;
        let mut writer = config.wrap(&mut entry);
        writer.write_all(&content).ok()?;
        let descriptor = writer.finish().ok()?.1;
        entry.finish(descriptor).ok()?;
    }
    archive.finish().ok()
}

/// Changes one deflated stream. The reader repairs the lengths and offsets that this makes wrong.
fn in_pdf(file: &[u8], chance: &mut fastrand::Rng) -> Option<Vec<u8>> {
    let starts: Vec<_> = memmem::find_iter(file, b"stream\nx").map(|at| at + "stream\n".len()).collect();
    let start = chance.choice(starts).filter(|_| chance.bool())?;
    let mut decoder = ZlibDecoder::new(&file[start..]);
    let mut content = inflate(&mut decoder)?;
    mutate(&mut content, chance);
    let mut encoder = ZlibEncoder::new(file[..start].to_vec(), Compression::none());
    encoder.write_all(&content).ok()?;
    Some([&encoder.finish().ok()?, &file[start + decoder.total_in() as usize..]].concat())
}
