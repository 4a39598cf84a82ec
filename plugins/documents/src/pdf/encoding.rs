//! What the codes of a font, and the bytes of a string, stand for.

use encoding_rs::Encoding;
use foldhash::HashMap;
use hayro_syntax::object::{Array, Dict, Name, Object, Stream};
use memchr::memmem;
use pdf_encoding::{ForwardMap, MACEXPERT, MACROMAN, STANDARD, SYMBOL, WINANSI, ZDINGBAT};

use super::stream;
use crate::limits::Budget;

/// Where PDFDocEncoding differs from Latin-1, from 0x80.
const DOCUMENT_ENCODING: &str = "•†‡…—–ƒ⁄‹›−‰„“”‘’‚™ﬁﬂŁŒŠŸŽıłœšž\u{fffd}€";

/// A string that is not drawn, such as a title or a comment.
pub fn text_string(bytes: &[u8]) -> String {
    match Encoding::for_bom(bytes) {
        Some((encoding, _)) => encoding.decode_with_bom_removal(bytes).0.into(),
        None => {
            let special = |byte: u8| DOCUMENT_ENCODING.chars().nth(byte.checked_sub(0x80)?.into());
            bytes.iter().map(|&byte| special(byte).unwrap_or(byte.into())).collect()
        }
    }
}

/// The encoding of a font whose codes are single bytes.
pub struct SimpleEncoding {
    base: &'static ForwardMap,
    /// The glyph names that take the place of the base's.
    names: HashMap<u8, String>,
}

impl SimpleEncoding {
    pub fn of(font: &Dict, budget: &Budget) -> Self {
        let own: Dict = font.get("Encoding").unwrap_or_default();
        let named = font.get::<Name>("Encoding").or_else(|| own.get("BaseEncoding"));
        let family = font.get::<Name>("BaseFont").map(|name| name.as_str().to_owned()).unwrap_or_default();
        let is_true_type = font.get::<Name>("Subtype").as_deref() == Some(b"TrueType");
        let base = match (named.as_deref(), family.rsplit('+').next()) {
            (_, Some("Symbol" | "SymbolMT")) => &SYMBOL,
            (_, Some("ZapfDingbats")) => &ZDINGBAT,
            (Some(b"MacRomanEncoding"), _) => &MACROMAN,
            (Some(b"MacExpertEncoding"), _) => &MACEXPERT,
            (Some(b"WinAnsiEncoding"), _) => &WINANSI,
            _ if is_true_type => &WINANSI,
            _ => &STANDARD,
        };
        let descriptor = font.get::<Dict>("FontDescriptor").filter(|_| named.is_none());
        let mut names = descriptor.and_then(|descriptor| built_in_names(&descriptor, budget)).unwrap_or_default();
        let mut code = 0;
        for item in own.get::<Array>("Differences").iter().flat_map(Array::iter::<Object>) {
            match item {
                Object::Number(number) => code = number.as_i64(),
                Object::Name(name) => {
                    names.extend(u8::try_from(code).ok().map(|code| (code, name.as_str().into())));
                    code = code.saturating_add(1);
                }
                _ => {}
            }
        }
        Self { base, names }
    }

    pub fn text(&self, code: u8) -> Option<String> {
        let base = || self.base.get(code).map(String::from);
        let Some(name) = self.names.get(&code) else { return base() };
        // A serial name such as `g42` says nothing, but any other says that the base's character is the wrong one.
        glyph_text(name).or_else(|| base().filter(|_| name.contains(|c: char| c.is_ascii_digit())))
    }
}

/// The encoding inside an embedded Type 1 or compact font program.
fn built_in_names(descriptor: &Dict, budget: &Budget) -> Option<HashMap<u8, String>> {
    if let Some(program) = descriptor.get::<Stream>("FontFile3") {
        let program = stream::read(&program, budget).ok()?;
        let table = ttf_parser::cff::Table::parse(&program)?;
        let name = |code| Some((code, table.glyph_name(table.glyph_index(code)?)?.into()));
        return Some((0..=u8::MAX).filter_map(name).collect());
    }
    let program = stream::read(&descriptor.get("FontFile")?, budget).ok()?;
    let clear = String::from_utf8_lossy(&program[..memmem::find(&program, b"eexec")?]);
    // Each entry reads `dup 65 /A put`.
    let entry = |entry: &str| {
        let (code, name) = entry.split_once('/')?;
        Some((code.trim().parse().ok()?, name.split_whitespace().next()?.into()))
    };
    Some(clear.split_once("/Encoding")?.1.split("dup ").filter_map(entry).collect())
}

/// Follows the Adobe Glyph List's rules for names such as `eacute`, `f_i`, `a.sc` and `uni20AC`.
fn glyph_text(name: &str) -> Option<String> {
    let hex = |digits: &[u8]| char::from_u32(u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?);
    let component = |part: &str| match (pdf_encoding::glyphname_to_unicode(part), part.as_bytes()) {
        (Some(text), _) => Some(text.to_owned()),
        (_, [b'u', b'n', b'i', digits @ ..]) if digits.len() % 4 == 0 => digits.chunks(4).map(hex).collect(),
        (_, [b'u', digits @ ..]) if digits.len() >= 4 => hex(digits).map(String::from),
        // TeX's names for a prime, and for its larger brackets and operators.
        (_, b"prime") => Some("′".into()),
        _ => {
            let plain =
                ["big", "Big", "bigg", "Bigg", "text", "display"].iter().find_map(|size| part.strip_suffix(size))?;
            pdf_encoding::glyphname_to_unicode(plain).map(String::from)
        }
    };
    name.split('.').next()?.split('_').map(component).collect()
}

/// The character of each glyph of an embedded TrueType font, for a font that says nothing else of its text.
pub fn characters_by_glyph(descriptor: &Dict, budget: &Budget) -> Option<HashMap<u16, char>> {
    let program = stream::read(&descriptor.get("FontFile2")?, budget).ok()?;
    let table = ttf_parser::RawFace::parse(&program, 0).ok()?.table(ttf_parser::Tag::from_bytes(b"cmap"))?;
    let map = ttf_parser::cmap::Table::parse(table)?.subtables.into_iter().find(|map| map.is_unicode())?;
    budget.spend(usize::from(u16::MAX)).ok()?;
    // In reverse, so that the plainest of the characters that share a glyph wins.
    let characters = (' '..='\u{ffff}').rev();
    Some(characters.filter_map(|character| Some((map.glyph_index(character.into())?.0, character))).collect())
}
