//! PowerPoint 97 to 2003, as [MS-PPT] lays it out: a tree of records, to which each save appends. Only the records
//! that the last save refers to are read, so deleted slides and old wordings stay out.

use std::collections::BTreeMap;

use encoding_rs::mem::decode_latin1;
use flate2::bufread::ZlibDecoder;
use foldhash::HashMap;
use pipeyard_plugin::{Error, Result};

use super::damaged;
use crate::{
    binary::Fields,
    charset,
    limits::{self, Budget},
    output::{ENCRYPTED, Embedded, Output},
    properties,
    writer::Writer,
};

const ENCRYPTED_TOKEN: u32 = 0xf3d1_c4df;
const SLIDE_ATOM: u16 = 1007;
const LISTED_SLIDE: u16 = 1011;
const TEXT_HEADER: u16 = 3999;
const WIDE_TEXT: u16 = 4000;
const NARROW_TEXT: u16 = 4008;
const STRING: u16 = 4026;
const HEADERS_AND_FOOTERS: u16 = 4057;
const SLIDE_LIST: u16 = 4080;
const OBJECT: u16 = 4113;
const TAG_DATA: u16 = 5003;
const COMMENT: u16 = 12000;
/// The instances of the slide list.
const SLIDES: u16 = 0;
const MASTERS: u16 = 1;
const NOTES: u16 = 2;
/// Kinds of text.
const TITLES: [u32; 2] = [0, 6];
const TEXT_BOX: u32 = 4;
const DEEPEST: usize = 64;

#[derive(Clone, Copy)]
struct Record<'a> {
    kind: u16,
    instance: u16,
    is_container: bool,
    data: &'a [u8],
}

impl<'a> Record<'a> {
    fn at(stream: &'a [u8], offset: usize) -> Option<Self> {
        let (head, kind) = (stream.u16_at(offset)?, stream.u16_at(offset + 2)?);
        let data = stream.span(offset + 8, stream.size_at(offset + 4)?)?;
        Some(Self { kind, instance: head >> 4, is_container: head & 0xf == 0xf || kind == TAG_DATA, data })
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let mut offset = 0;
        std::iter::from_fn(move || Self::at(self.data, offset).inspect(|child| offset += 8 + child.data.len()))
    }
}

/// A slide, a master or a page of notes. The text of its placeholders may be kept in the list, apart from its drawing.
struct Page<'a> {
    id: u32,
    drawing: Option<Record<'a>>,
    listed: Vec<Record<'a>>,
}

pub fn read(stream: &[u8], current_user: &[u8], out: &mut Output) -> Result<()> {
    if current_user.u32_at(12) == Some(ENCRYPTED_TOKEN) {
        return Err(Error::new(ENCRYPTED));
    }
    let (document, live) = live_records(stream, current_user).ok_or_else(|| damaged("directory"))?;
    let slides = pages(document, SLIDES, &live);
    let notes: HashMap<_, _> = pages(document, NOTES, &live).into_iter().map(|page| (page.id, page)).collect();
    out.properties.add(properties::PAGES, &slides.len().to_string());
    let budget = Budget::for_size(stream.len());
    let mut text = Text { writer: &mut out.text, budget, kind: TEXT_BOX, in_master: false };
    for slide in &slides {
        text.page(slide)?;
        let atom = slide.drawing.and_then(|drawing| drawing.children().find(|child| child.kind == SLIDE_ATOM));
        if let Some(notes) = atom.and_then(|atom| notes.get(&atom.data.u32_at(16)?)) {
            text.page(notes)?;
        }
    }
    document.children().filter(|child| child.kind == HEADERS_AND_FOOTERS).for_each(|child| text.record(child, 0, 0));
    text.in_master = true;
    pages(document, MASTERS, &live).iter().try_for_each(|master| text.page(master))?;

    for object in live.values().filter(|record| record.kind == OBJECT) {
        let unpack = |most: u64| match object.instance {
            0 => Ok(object.data.to_vec()),
            _ => inflate(object.data.get(4..).unwrap_or_default(), most.min(object.data.u32_at(0).unwrap_or(0).into())),
        };
        if !out.embed(Embedded::object(None), unpack)? {
            break;
        }
    }
    Ok(())
}

fn inflate(data: &[u8], most: u64) -> Result<Vec<u8>> {
    Ok(limits::read_at_most(ZlibDecoder::new(data), most)?)
}

/// The document's record, and the newest record of each id, from the chain of saves.
fn live_records<'a>(stream: &'a [u8], current_user: &[u8]) -> Option<(Record<'a>, BTreeMap<u32, Record<'a>>)> {
    let mut offset = current_user.size_at(16)?;
    let document_id = Record::at(stream, offset)?.data.u32_at(16)?;
    let (mut live, mut unread) = (BTreeMap::new(), stream.len());
    while offset != 0 {
        let save = Record::at(stream, offset)?.data;
        let mut directory = Record::at(stream, save.size_at(12)?)?.data;
        // Saves never overlap, so a chain that is longer than the stream is a loop.
        unread = unread.checked_sub(save.len() + directory.len())?;
        while let Some(head) = directory.u32_at(0) {
            let offsets = directory.span(4, (head >> 20) as usize * 4)?;
            for (id, offset) in (head & 0xf_ffff..).zip(offsets.chunks(4)) {
                if let Some(record) = Record::at(stream, offset.size_at(0)?) {
                    live.entry(id).or_insert(record);
                }
            }
            directory = &directory[4 + offsets.len()..];
        }
        offset = save.size_at(8)?;
    }
    Some((*live.get(&document_id)?, live))
}

fn pages<'a>(document: Record<'a>, instance: u16, live: &BTreeMap<u32, Record<'a>>) -> Vec<Page<'a>> {
    let mut pages: Vec<Page> = Vec::new();
    let lists = document.children().filter(|list| list.kind == SLIDE_LIST && list.instance == instance);
    for record in lists.flat_map(Record::children) {
        if record.kind == LISTED_SLIDE {
            let drawing = record.data.u32_at(0).and_then(|id| live.get(&id)).copied();
            pages.push(Page { id: record.data.u32_at(12).unwrap_or(0), drawing, listed: Vec::new() });
        } else if let Some(page) = pages.last_mut() {
            page.listed.push(record);
        }
    }
    pages
}

struct Text<'a> {
    writer: &'a mut Writer,
    budget: Budget,
    kind: u32,
    /// A master's placeholders hold prompts and not content.
    in_master: bool,
}

impl Text<'_> {
    fn page(&mut self, page: &Page) -> Result<()> {
        let drawing = page.drawing.ok_or_else(|| damaged("list of slides"))?;
        for record in page.listed.iter().chain([&drawing]) {
            self.budget.spend(8 + record.data.len())?;
            self.record(*record, 0, 0);
        }
        Ok(())
    }

    fn record(&mut self, record: Record, parent: u16, depth: usize) {
        match (record.kind, parent) {
            _ if self.writer.is_full() => {}
            (TEXT_HEADER, _) => self.kind = record.data.u32_at(0).unwrap_or(TEXT_BOX),
            (WIDE_TEXT, _) => self.paragraphs(&charset::utf16(record.data)),
            (NARROW_TEXT, _) => self.paragraphs(&decode_latin1(record.data)),
            // A comment's other strings are its author's name and initials.
            (STRING, COMMENT) if record.instance != 1 => {}
            (STRING, COMMENT | HEADERS_AND_FOOTERS) => self.writer.block(&charset::utf16(record.data)),
            _ if record.is_container && depth < DEEPEST => {
                record.children().for_each(|child| self.record(child, record.kind, depth + 1));
            }
            _ => {}
        }
    }

    fn paragraphs(&mut self, text: &str) {
        // An asterisk stands for a field, such as the slide's number.
        if text == "*" || self.in_master && self.kind != TEXT_BOX {
            return;
        }
        for paragraph in text.split('\r') {
            if TITLES.contains(&self.kind) {
                self.writer.heading(1);
            }
            self.writer.block(paragraph);
        }
    }
}
