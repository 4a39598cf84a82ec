//! A document's content type. Its bytes decide; its name and claimed type only narrow what the bytes leave open.

use bytes::Bytes;
use memchr::memmem;

use crate::{
    charset, ole,
    types::{self, Format},
    zip::Package,
};

/// An offset, the bytes there, and the type that they show.
type Signature = (usize, &'static [u8], &'static str);

const SIGNATURES: &[Signature] = &[
    (0, b"%PDF-", types::PDF),
    (0, b"{\\rtf", types::RTF),
    (257, b"ustar  \0", types::GNU_TAR),
    (257, b"ustar\0", types::TAR),
    (0, b"\x1f\x8b", types::GZIP),
    (0, b"%!PS", "application/postscript"),
];

/// These are short or spell words, so they count only in a file that is not text.
const BINARY_SIGNATURES: &[Signature] = &[
    (0, b"\x89PNG\r\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF8", "image/gif"),
    (0, b"II*\0", "image/tiff"),
    (0, b"MM\0*", "image/tiff"),
    (0, b"BM", "image/bmp"),
    (8, b"WEBP", "image/webp"),
    (40, b" EMF", "image/emf"),
    (0, b"\xd7\xcd\xc6\x9a", "image/wmf"),
    (0, b"\x01\0\x09\0\0\x03", "image/wmf"),
    (4, b"ftypheic", "image/heic"),
    (4, b"ftypavif", "image/avif"),
    (4, b"ftypqt", "video/quicktime"),
    (4, b"ftypM4A", "audio/mp4"),
    (4, b"ftyp", "video/mp4"),
    (8, b"AVI ", "video/x-msvideo"),
    (8, b"WAVE", "audio/vnd.wave"),
    (0, b"ID3", "audio/mpeg"),
    (0, b"fLaC", "audio/x-flac"),
    (0, b"OggS", "application/ogg"),
    (0, b"BZh", "application/x-bzip2"),
    (0, b"\xfd7zXZ\0", "application/x-xz"),
    (0, b"\x28\xb5\x2f\xfd", "application/zstd"),
    (0, b"7z\xbc\xaf\x27\x1c", "application/x-7z-compressed"),
    (0, b"Rar!\x1a\x07", "application/x-rar-compressed"),
    (0, b"\x7fELF", "application/x-elf"),
    (0, b"MZ", "application/x-msdownload"),
    (0, b"\xca\xfe\xba\xbe", "application/java-vm"),
    (0, b"PAR1", "application/x-parquet"),
    (0, b"SQLite format 3\0", "application/x-sqlite3"),
    (0, b"!BDN", "application/vnd.ms-outlook-pst"),
];

const MAIL_HEADERS: &[&str] = &[
    "cc",
    "content-type",
    "date",
    "delivered-to",
    "from",
    "message-id",
    "mime-version",
    "received",
    "return-path",
    "subject",
    "to",
];

const HEAD: usize = 8192;

pub fn detect(bytes: &Bytes, name: Option<&str>, claimed: Option<&str>) -> String {
    let claimed = claimed.map(types::essence).filter(|claimed| claimed.contains('/') && claimed != types::UNKNOWN);
    let hints = [name.and_then(types::by_name), claimed.as_deref()];
    let hint = |fits: fn(Format) -> bool| {
        let fitting = hints.into_iter().flatten().filter(|hint| Format::of(hint).is_some_and(fits));
        fitting.min_by_key(|hint| *hint == types::TEXT)
    };
    let signed = |signatures: &[Signature]| {
        let matches = |(at, magic, _): &&Signature| bytes.get(*at..).is_some_and(|there| there.starts_with(magic));
        signatures.iter().find(matches).map(|(_, _, found)| *found)
    };
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06") {
        return match Package::open(bytes) {
            Ok(package) => package_type(&package),
            Err(_) => hint(Format::is_zip).unwrap_or(types::ZIP).into(),
        };
    }
    if bytes.starts_with(ole::SIGNATURE) {
        let damaged = || hint(|format| format == Format::Ole).unwrap_or(types::OLE);
        return ole::content_type(bytes).unwrap_or_else(damaged).into();
    }
    if let Some(found) = signed(SIGNATURES) {
        return found.into();
    }
    let head = &bytes[..bytes.len().min(HEAD)];
    let any_hint = hints.into_iter().flatten().next();
    let text = charset::as_text(head);
    // Readers accept a PDF after some junk, but a text may merely speak of the signature.
    let late_pdf = memmem::find(&head[..head.len().min(1024)], b"%PDF-").is_some();
    if late_pdf && any_hint == Some(types::PDF) {
        return types::PDF.into();
    }
    match text {
        Some(text) => text_type(&text, hint(Format::is_text)),
        None => {
            signed(BINARY_SIGNATURES).or(late_pdf.then_some(types::PDF)).or(any_hint).unwrap_or(types::UNKNOWN).into()
        }
    }
}

fn package_type(package: &Package) -> String {
    let small = |name| package.read(name).ok().map(|bytes| String::from_utf8_lossy(&bytes).to_ascii_lowercase());
    if let Some(declared) = small("mimetype")
        && matches!(Format::of(declared.trim()), Some(Format::OpenDocument | Format::Epub))
        && declared.trim().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/.-+".contains(&byte))
    {
        return declared.trim().into();
    }
    if let Some(parts) = small("[Content_Types].xml") {
        // The main part's type is the document's with a suffix.
        let mains = parts.split(['"', '\'']).filter_map(|value| value.trim_end_matches("+xml").strip_suffix(".main"));
        let mut candidates = mains.map(|main| match main.split_once(".macroenabled") {
            Some((kind, _)) => format!("{kind}.macroenabled.12"),
            None => main.into(),
        });
        let known = |found: &String| found == types::XLSB || matches!(Format::of(found), Some(Format::Ooxml(_)));
        if let Some(found) = candidates.find(known) {
            return found;
        }
    }
    let telling = [
        ("word/document.xml", types::DOCX),
        ("xl/workbook.xml", types::XLSX),
        ("ppt/presentation.xml", types::PPTX),
        ("META-INF/MANIFEST.MF", types::JAR),
    ];
    telling.into_iter().find(|(part, _)| package.has(part)).map_or(types::ZIP, |(_, found)| found).into()
}

fn text_type(head: &str, hint: Option<&str>) -> String {
    if let Some(found) = markup_type(head.trim_start(), hint) {
        return found;
    }
    let mail = hint.is_none_or(|hint| hint == types::TEXT) && is_mail(head, hint.is_some());
    if mail { types::MAIL } else { hint.unwrap_or(types::TEXT) }.into()
}

fn markup_type(head: &str, hint: Option<&str>) -> Option<String> {
    head.strip_prefix('<')?;
    let head = head.to_ascii_lowercase();
    let mut rest = head.as_str();
    let root = loop {
        rest = rest.split_once('<').map_or("", |(_, tag)| tag);
        match rest.strip_prefix("!--") {
            Some(comment) => rest = comment.split_once("-->").map_or("", |(_, after)| after),
            None if rest.starts_with(['?', '!']) => {}
            None => break rest.split('>').next().unwrap_or_default(),
        }
    };
    let declared_xml = head.starts_with("<?xml");
    let hinted = hint.and_then(Format::of);
    let found = match root.split([' ', '\t', '\r', '\n', '/']).next().unwrap_or_default() {
        "html" if root.contains("http://www.w3.org/1999/xhtml") => types::XHTML,
        "html" => types::HTML,
        _ if head.starts_with("<!doctype html") => types::HTML,
        "head" | "body" | "title" | "h1" | "div" | "p" | "table" | "meta" | "script"
            if !declared_xml && hint.is_none_or(|hint| hint == types::TEXT) =>
        {
            types::HTML
        }
        "svg" if hinted != Some(Format::Html) => "image/svg+xml",
        "rss" => "application/rss+xml",
        "feed" if root.contains("/atom") => "application/atom+xml",
        "office:document" => {
            let kind = root.split_once(types::OPEN_DOCUMENT_PREFIX)?.1;
            let kind = kind.split(|c: char| !c.is_ascii_alphabetic()).next()?;
            return Some(format!("{}flat.{kind}", types::OPEN_DOCUMENT_PREFIX));
        }
        _ if hinted == Some(Format::Html) => return None,
        _ if declared_xml || root.contains(" xmlns") && hint.is_none() => types::XML,
        _ => return None,
    };
    Some(found.into())
}

/// Whether the text starts with a block of mail headers. Under a text's name it must have one that no memo has.
fn is_mail(head: &str, named_as_text: bool) -> bool {
    let (mut known, mut technical) = (0, false);
    let whole_lines = head.rsplit_once('\n').map_or("", |(lines, _)| lines);
    for line in whole_lines.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with([' ', '\t'])) {
        let Some((name, _)) = line.split_once(':').filter(|(name, _)| !name.contains(' ')) else { return false };
        if MAIL_HEADERS.iter().any(|header| header.eq_ignore_ascii_case(name)) {
            known += 1;
            technical |= name.len() > "subject".len();
        }
    }
    known >= 2 && (technical || !named_as_text)
}
