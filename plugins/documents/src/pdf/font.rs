//! The text and width of each code of a font. A code is worked out when it is first drawn, and a font program is
//! inflated only if nothing else says what a code means.

use std::{cell::OnceCell, rc::Rc};

use foldhash::HashMap;
use hayro_cmap::{BfString, CMap, CMapName, CidFamily, WritingMode, load_embedded};
use hayro_syntax::object::{Array, Dict, Name, Object, Stream};
use pdf_base14_metrics::Base14Font;

use super::{
    encoding::{self, SimpleEncoding},
    layout, stream,
};
use crate::{binary::Fields, limits::Budget};

/// The predefined character maps that a document has used, which are slow to load.
#[derive(Default)]
pub struct PredefinedMaps(HashMap<Vec<u8>, Option<Rc<CMap>>>);

impl PredefinedMaps {
    fn get(&mut self, name: &[u8]) -> Option<Rc<CMap>> {
        let load = || CMap::parse(load_embedded(CMapName::from_bytes(name))?, load_embedded).map(Rc::new);
        self.0.entry(name.into()).or_insert_with(load).clone()
    }
}

#[derive(Clone)]
struct Glyph {
    text: Box<str>,
    /// In units of the font's size.
    width: f32,
}

/// What a string of codes comes to.
#[derive(Default)]
pub struct Measure {
    pub width: f32,
    pub glyphs: u32,
    /// How many of the glyphs take word spacing.
    pub spaces: u32,
}

pub struct Font<'a> {
    dictionary: Dict<'a>,
    to_unicode: Option<CMap>,
    codes: Codes<'a>,
    low: Vec<Option<Glyph>>,
    high: HashMap<u32, Glyph>,
    pub is_vertical: bool,
    /// The height of its text at size 1, which only a Type 3 font may choose.
    pub height: f32,
}

enum Codes<'a> {
    Simple(Simple),
    Composite(Box<Composite<'a>>),
}

struct Simple {
    encoding: OnceCell<SimpleEncoding>,
    first: usize,
    widths: Vec<f32>,
    unit: f32,
}

struct Composite<'a> {
    descendant: Dict<'a>,
    /// Codes to character ids, unless they are the same and take two bytes.
    encoding: Option<Rc<CMap>>,
    /// Character ids to text, for the Chinese, Japanese and Korean collections.
    collection: Option<Rc<CMap>>,
    /// The first and last ids of each range of one width, in order.
    widths: Vec<(u32, u32, f32)>,
    default_width: f32,
    by_glyph: OnceCell<(HashMap<u16, char>, Vec<u8>)>,
}

impl<'a> Font<'a> {
    pub fn new(dictionary: Dict<'a>, maps: &mut PredefinedMaps, budget: &Budget) -> Self {
        let own_map = |key| CMap::parse(&stream::read(&dictionary.get::<Stream>(key)?, budget).ok()?, load_embedded);
        let to_unicode = own_map("ToUnicode");
        let (mut is_vertical, mut height) = (false, 1.0);
        let listed = dictionary.get::<Array>("DescendantFonts").and_then(|fonts| fonts.iter::<Dict>().next());
        let codes = match listed.or_else(|| dictionary.get("DescendantFonts")) {
            Some(descendant) => {
                let name = dictionary.get::<Name>("Encoding");
                let encoding = match name.as_deref() {
                    Some(b"Identity-H" | b"Identity-V") => None,
                    Some(name) => maps.get(name),
                    None => own_map("Encoding").map(Rc::new),
                };
                is_vertical = name.as_deref() == Some(b"Identity-V")
                    || encoding.as_ref().is_some_and(|map| map.metadata().writing_mode == Some(WritingMode::Vertical));
                let collection = if to_unicode.is_none() { collection_map(&descendant, maps) } else { None };
                let (widths, default_width) = (width_ranges(&descendant), descendant.get("DW").unwrap_or(1000.0));
                let by_glyph = OnceCell::new();
                Codes::Composite(Composite { descendant, encoding, collection, widths, default_width, by_glyph }.into())
            }
            None => {
                let widths = dictionary.get::<Array>("Widths");
                let widths: Vec<f32> = widths.iter().flat_map(Array::iter).take(256).collect();
                let matrix = dictionary.get::<[f32; 6]>("FontMatrix");
                let unit = matrix.map_or(0.001, |matrix| matrix[0]);
                if matrix.is_some() {
                    // Its glyph space is arbitrary, but letters are about half as wide as text is high.
                    let drawn = || widths.iter().filter(|width| **width > 0.0);
                    height = (2.0 * unit * drawn().sum::<f32>() / drawn().count().max(1) as f32).abs().max(1e-6);
                }
                let first = dictionary.get("FirstChar").unwrap_or(0);
                Codes::Simple(Simple { encoding: OnceCell::new(), first, widths, unit })
            }
        };
        Self { dictionary, to_unicode, codes, low: vec![None; 256], high: HashMap::default(), is_vertical, height }
    }

    /// Appends the text of `codes` to `text`, with `between` after each glyph.
    pub fn show(&mut self, mut codes: &[u8], between: Option<char>, text: &mut String, budget: &Budget) -> Measure {
        let mut measure = Measure::default();
        while let [first, ..] = *codes {
            let (code, length) = match &self.codes {
                Codes::Simple(_) => (first.into(), 1),
                Codes::Composite(font) => font.next_code(codes),
            };
            codes = &codes[length..];
            let known = self.low.get(code as usize).map_or_else(|| self.high.get(&code), Option::as_ref);
            let glyph = match known {
                Some(glyph) => glyph,
                None => self.learn(code, length as u8, budget),
            };
            match *glyph.text.as_bytes() {
                [ascii] => text.push(char::from(ascii & 0x7f)),
                _ => text.push_str(&glyph.text),
            }
            if let Some(between) = between {
                text.push(between);
            }
            measure.width += glyph.width;
            measure.glyphs += 1;
            measure.spaces += u32::from(length == 1 && first == b' ');
        }
        measure
    }

    #[cold]
    fn learn(&mut self, code: u32, length: u8, budget: &Budget) -> &Glyph {
        let mapped = self.to_unicode.as_ref().and_then(|map| lookup(map, code));
        let (text, width) = match &self.codes {
            Codes::Simple(font) => {
                let encoding = || font.encoding.get_or_init(|| SimpleEncoding::of(&self.dictionary, budget));
                let text = tidy(&mapped.or_else(|| encoding().text(code as u8)).unwrap_or_default());
                let listed = (code as usize).checked_sub(font.first).and_then(|index| font.widths.get(index));
                let width = listed.copied().unwrap_or_else(|| standard_width(&self.dictionary, &text));
                (text, width * font.unit)
            }
            Codes::Composite(font) => {
                let id = font.encoding.as_ref().map_or(code, |map| map.lookup_cid_code(code, length).unwrap_or(0));
                let text = mapped.or_else(|| font.text(id, budget)).unwrap_or_default();
                (tidy(&text), if self.is_vertical { 1.0 } else { font.width(id) / 1000.0 })
            }
        };
        let glyph = Glyph { text: text.into(), width };
        match self.low.get_mut(code as usize) {
            Some(slot) => slot.insert(glyph),
            None => self.high.entry(code).or_insert(glyph),
        }
    }
}

impl Composite<'_> {
    /// The first code of a string that is not empty, and its length.
    fn next_code(&self, codes: &[u8]) -> (u32, usize) {
        let code = |length: usize| (codes[..length].iter().fold(0, |code, byte| code << 8 | u32::from(*byte)), length);
        let Some(map) = &self.encoding else { return code(codes.len().min(2)) };
        let mut candidates = (1..=codes.len().min(4)).map(code);
        candidates.find(|(code, length)| map.lookup_cid_code(*code, *length as u8).is_some()).unwrap_or(code(1))
    }

    fn width(&self, id: u32) -> f32 {
        let before = &self.widths[..self.widths.partition_point(|(first, ..)| *first <= id)];
        before.last().filter(|(_, last, _)| id <= *last).map_or(self.default_width, |(.., width)| *width)
    }

    fn text(&self, id: u32, budget: &Budget) -> Option<String> {
        if let Some(collection) = &self.collection {
            return lookup(collection, id);
        }
        let (characters, glyphs) = self.by_glyph.get_or_init(|| {
            let descriptor = self.descendant.get("FontDescriptor").unwrap_or_default();
            let glyphs = self.descendant.get("CIDToGIDMap").and_then(|map| stream::read(&map, budget).ok());
            (encoding::characters_by_glyph(&descriptor, budget).unwrap_or_default(), glyphs.unwrap_or_default().into())
        });
        let glyph = glyphs.u16_at(id as usize * 2).map_or(id as u16, u16::swap_bytes);
        characters.get(&glyph).copied().map(String::from)
    }
}

fn lookup(map: &CMap, code: u32) -> Option<String> {
    Some(match map.lookup_bf_string(code)? {
        BfString::Char(character) => character.into(),
        BfString::String(text) => text,
    })
}

fn collection_map(descendant: &Dict, maps: &mut PredefinedMaps) -> Option<Rc<CMap>> {
    let system: Dict = descendant.get("CIDSystemInfo")?;
    let part = |key| system.get::<hayro_syntax::object::String>(key);
    maps.get(CidFamily::from_registry_ordering(&part("Registry")?, &part("Ordering")?).ucs2_cmap()?.to_bytes())
}

/// Reads entries of the forms `first [width width ...]` and `first last width`.
fn width_ranges(descendant: &Dict) -> Vec<(u32, u32, f32)> {
    let (mut ranges, array) = (Vec::new(), descendant.get::<Array>("W").unwrap_or_default());
    let mut items = array.iter::<Object>();
    while let (Some(Object::Number(first)), Some(second)) = (items.next(), items.next()) {
        let first = first.as_i64() as u32;
        match second {
            Object::Array(widths) => {
                ranges.extend((first..=0xffff).zip(widths.iter()).map(|(id, width)| (id, id, width)))
            }
            Object::Number(last) => {
                ranges
                    .extend(items.next().and_then(Object::into_f32).map(|width| (first, last.as_i64() as u32, width)));
            }
            _ => break,
        }
    }
    ranges.sort_by_key(|(first, ..)| *first);
    ranges
}

/// The fonts that every viewer has need not list their widths.
fn standard_width(font: &Dict, text: &str) -> f32 {
    let name = font.get::<Name>("BaseFont");
    let named = |part| name.as_ref().is_some_and(|name| name.as_str().contains(part));
    let standard = match (named("Times"), named("Bold"), named("Italic")) {
        _ if named("Courier") => Base14Font::Courier,
        (true, false, false) => Base14Font::TimesRoman,
        (true, false, true) => Base14Font::TimesItalic,
        (true, true, false) => Base14Font::TimesBold,
        (true, true, true) => Base14Font::TimesBoldItalic,
        (false, true, _) => Base14Font::HelveticaBold,
        (false, false, _) => Base14Font::Helvetica,
    };
    let width = |character| standard.winansi_width(pdf_base14_metrics::winansi_byte(character)?);
    text.chars().map(|character| width(character).unwrap_or(500.0)).sum()
}

/// A glyph's text as one would search for it.
fn tidy(text: &str) -> String {
    /// No glyph stands for more than a word.
    const LONGEST: usize = 32;
    let mut tidied = String::new();
    for character in text.chars().take(LONGEST) {
        match character {
            'ﬀ' => tidied.push_str("ff"),
            'ﬁ' => tidied.push_str("fi"),
            'ﬂ' => tidied.push_str("fl"),
            'ﬃ' => tidied.push_str("ffi"),
            'ﬄ' => tidied.push_str("ffl"),
            'ﬅ' | 'ﬆ' => tidied.push_str("st"),
            '\u{ad}' => tidied.push('-'),
            '\u{a0}' | '\t' | '\n' | '\r' => tidied.push(' '),
            _ if character.is_control() || character == '\u{ffff}' => {}
            _ => tidied.push(character),
        }
    }
    layout::as_drawn(tidied)
}
