//! Word 97 to 2003, as [MS-DOC] lays it out. The body, notes, headers, comments and text boxes are one run of text,
//! stored in pieces; formatting is kept apart from it, by file offset.

use std::ops::Range;

use encoding_rs::WINDOWS_1252;
use pipeyard_plugin::{Error, Result};

use super::{Compound, damaged};
use crate::{binary::Fields, charset, field, output::ENCRYPTED, writer::Writer};

const FIRST_WORD_97_VERSION: u16 = 0xc0;
const IS_ENCRYPTED: u16 = 0x100;
const USES_SECOND_TABLE: u16 = 0x200;
/// Where the header gives the place and length of each list in the table stream.
const CHARACTER_PAGES: usize = 0xfa;
const PARAGRAPH_PAGES: usize = 0x102;
const PIECES: usize = 0x1a2;
const PAGE: usize = 512;

pub fn read(main: &[u8], compound: &mut Compound, writer: &mut Writer) -> Result<()> {
    let (version, flags) = main.u16_at(2).zip(main.u16_at(10)).ok_or_else(|| damaged("header"))?;
    if flags & IS_ENCRYPTED != 0 {
        return Err(Error::new(ENCRYPTED));
    }
    if version < FIRST_WORD_97_VERSION {
        return Err(Error::new("it is from Word 95 or earlier; save it in a later format"));
    }
    let table = compound.stream(if flags & USES_SECOND_TABLE == 0 { "0Table" } else { "1Table" })?;
    let list = |at| table.span(main.size_at(at)?, main.size_at(at + 4)?);
    let pieces = list(PIECES).and_then(pieces).ok_or_else(|| damaged("table of text"))?;
    let runs = |at, entry_size| runs(main, list(at).unwrap_or_default(), entry_size);
    let mut text = Text {
        writer,
        paragraphs: runs(PARAGRAPH_PAGES, 13),
        deleted: runs(CHARACTER_PAGES, 1).into_iter().filter(|(_, format)| format.deleted).collect(),
        paragraph: Vec::new(),
        fields: Vec::new(),
    };
    for (range, unit_size) in pieces {
        if text.writer.is_full() {
            return Ok(());
        }
        let bytes = main.get(range.clone()).ok_or_else(|| damaged("text"))?;
        compound.budget.spend(bytes.len())?;
        text.piece(bytes, range.start, unit_size);
    }
    text.end_paragraph(Format::default(), false);
    Ok(())
}

/// Each piece's place in the main stream, and the bytes that its characters take.
fn pieces(mut list: &[u8]) -> Option<Vec<(Range<usize>, usize)>> {
    const COMPRESSED: usize = 1 << 30;
    while *list.first()? == 1 {
        list = list.get(3 + usize::from(list.u16_at(1)?)..)?;
    }
    let list = list.span(5, list.size_at(1)?)?;
    let count = list.len().checked_sub(4)? / 12;
    let piece = |index: usize| {
        let characters = list.size_at(index * 4 + 4)?.checked_sub(list.size_at(index * 4)?)?;
        let place = list.size_at((count + 1) * 4 + index * 8 + 2)?;
        let (start, unit_size) = if place & COMPRESSED == 0 { (place, 2) } else { ((place - COMPRESSED) / 2, 1) };
        Some((start..start + characters * unit_size, unit_size))
    };
    (0..count).map(piece).collect()
}

#[derive(Clone, Copy, Default)]
struct Format {
    style: u16,
    in_table: bool,
    ends_row: bool,
    in_list: bool,
    list_depth: u8,
    deleted: bool,
}

impl Format {
    /// Applies a list of property modifiers, each of which tells its operand's size in its top bits.
    fn modify(&mut self, mut list: &[u8]) -> Option<()> {
        const TABLE_DEFINITION: u16 = 0xd608;
        loop {
            let (modifier, first) = (list.u16_at(0)?, *list.get(2)?);
            match modifier {
                0x2416 => self.in_table = first != 0,
                0x2417 => self.ends_row = first != 0,
                0x260a => self.list_depth = first,
                0x460b => self.in_list = (1..0x7ff).contains(&list.u16_at(2)?),
                0x0800 => self.deleted = first & 1 != 0,
                _ => {}
            }
            let size = match modifier >> 13 {
                0 | 1 => 1,
                2 | 4 | 5 => 2,
                3 => 4,
                7 => 3,
                _ if modifier == TABLE_DEFINITION => usize::from(list.u16_at(2)?) + 1,
                _ => usize::from(first) + 1,
            };
            list = list.get(2 + size..)?;
        }
    }
}

type Runs = Vec<(Range<usize>, Format)>;

/// The formatted runs on a list of pages, in order. A paragraph's entry takes 13 bytes, and a character run's takes 1.
fn runs(main: &[u8], pages: &[u8], entry_size: usize) -> Runs {
    let count = pages.len().saturating_sub(4) / 8;
    let numbers = (0..count.min(main.len() / PAGE)).filter_map(|index| pages.size_at((count + 1 + index) * 4));
    let mut runs = Runs::new();
    for page in numbers.filter_map(|number| main.span((number & 0x3f_ffff) * PAGE, PAGE)) {
        let count = usize::from(page[PAGE - 1]);
        runs.extend((0..count).filter_map(|index| {
            let at = usize::from(*page.get((count + 1) * 4 + index * entry_size).filter(|at| **at != 0)?) * 2;
            let mut format = Format::default();
            let modifiers = match (entry_size, usize::from(page[at])) {
                (1, size) => page.span(at + 1, size)?,
                (_, words) => {
                    let (at, size) =
                        if words == 0 { (at + 2, usize::from(page[at + 1]) * 2) } else { (at + 1, words * 2 - 1) };
                    format.style = page.u16_at(at)?;
                    page.span(at, size)?.get(2..)?
                }
            };
            format.modify(modifiers);
            Some((page.size_at(index * 4)?..page.size_at(index * 4 + 4)?, format))
        }));
    }
    runs.sort_by_key(|(range, _)| range.start);
    runs
}

fn format_at(runs: &Runs, offset: usize) -> Option<Format> {
    let (range, format) = runs.get(runs.partition_point(|(range, _)| range.start <= offset).checked_sub(1)?)?;
    range.contains(&offset).then_some(*format)
}

struct Text<'a> {
    writer: &'a mut Writer,
    paragraphs: Runs,
    deleted: Runs,
    /// In UTF-16. A paragraph's format is known only at its end.
    paragraph: Vec<u8>,
    /// The instruction of each open field that has not yet come to its result.
    fields: Vec<Option<String>>,
}

impl Text<'_> {
    fn piece(&mut self, bytes: &[u8], start: usize, unit_size: usize) {
        let units: Vec<u16> = match unit_size {
            1 => WINDOWS_1252.decode_without_bom_handling(bytes).0.encode_utf16().collect(),
            _ => bytes.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit)).collect(),
        };
        for (index, unit) in units.into_iter().enumerate() {
            let offset = start + index * unit_size;
            match unit {
                0x07 | 0x0c | 0x0d => {
                    self.end_paragraph(format_at(&self.paragraphs, offset).unwrap_or_default(), unit == 0x07);
                }
                _ if format_at(&self.deleted, offset).is_some() => {}
                0x1e => self.paragraph.extend(b"-\0"),
                0x0e => self.paragraph.extend(b"\n\0"),
                _ => self.paragraph.extend(unit.to_le_bytes()),
            }
        }
    }

    fn end_paragraph(&mut self, format: Format, ends_cell: bool) {
        const FIELD_MARKS: [char; 3] = ['\u{13}', '\u{14}', '\u{15}'];
        let writer = &mut *self.writer;
        writer.set_in_table(format.in_table || ends_cell);
        match format {
            // The first nine styles after the normal one are always the headings.
            Format { style: level @ 1..=9, .. } => writer.heading(level.into()),
            Format { in_list: true, list_depth, .. } => writer.item(list_depth.into(), None),
            _ => writer.paragraph(),
        }
        for stretch in charset::utf16(&self.paragraph).split_inclusive(FIELD_MARKS) {
            let text = stretch.trim_end_matches(FIELD_MARKS);
            match self.fields.last_mut() {
                Some(Some(instruction)) => instruction.push_str(text),
                _ => writer.text(text),
            }
            match &stretch[text.len()..] {
                "\u{13}" => self.fields.push(Some(String::new())),
                "\u{14}" => field::start(&self.fields.last_mut().and_then(Option::take).unwrap_or_default(), writer),
                "\u{15}" => {
                    self.fields.pop();
                    writer.end_link();
                }
                _ => {}
            }
        }
        // An instruction that never ends must not swallow the rest of the document.
        self.fields.clear();
        self.paragraph.clear();
        if format.ends_row {
            writer.start_row();
        }
        if ends_cell {
            writer.start_cell();
        }
    }
}
