//! How a file sets its records apart, and where it can be cut without decoding them.

use memchr::{memchr, memmem, memrchr};
use pipeyard_codec::{Error, Head, Result};
use serde::{Deserialize, Serialize};

use crate::fault::Problem;
use crate::scan::{Limits, Scan, after_space, before_space, block_at, byte_at};
use crate::simd::{self, Block};

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// An array that ends on the first line, within this many bytes, may be just a bad line of a file of lines.
const SHORT_LINE: usize = 64 << 10;

/// How records are set apart.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// One record a line.
    Lines,
    /// Objects one after another, each on any number of lines.
    Objects,
    /// The items of one array. The body starts after its `[`, and chunks are cut after a record that a comma follows.
    Array,
    /// Separate messages: see [`Layout::messages`].
    Messages {
        /// Where each message ends. They are not stored, and without them the text is one message, as a dead letter is.
        #[serde(skip)]
        ends: Option<Vec<usize>>,
    },
}

impl Layout {
    /// For a chunk of messages laid end to end, given where each ends. Each gives one row or one bad record, whose
    /// `line` counts messages from the chunk's `first_line`.
    pub fn messages(ends: Vec<usize>) -> Self {
        Self::Messages { ends: Some(ends) }
    }

    pub(crate) fn detect(name: &str, top: &[u8], complete: bool, limits: Limits) -> Result<Option<Head<Self>>> {
        if top.starts_with(b"\xFF\xFE") || top.starts_with(b"\xFE\xFF") {
            return Err(Error::Data("the file is UTF-16, but JSON is read as UTF-8; save it as UTF-8".into()));
        }
        let body = if top.starts_with(BOM) { BOM.len() } else { 0 };
        let start = after_space(top, body);
        let layout = match top.get(start) {
            None => return Ok(None),
            Some(b'[') => after_bracket(top, start, complete),
            Some(b'{') => after_brace(name, top, start, limits),
            Some(_) => (top.len() >= BOM.len()).then_some(Self::Lines),
        };
        Ok(layout.or(complete.then_some(Self::Lines)).map(|layout| {
            let body_offset = if layout == Self::Array { start + 1 } else { body };
            Head { layout, body_offset, remarks: Vec::new() }
        }))
    }

    pub(crate) fn whole_records(&self, text: &[u8]) -> usize {
        let (mut at, mut whole) = (0, 0);
        match self {
            Self::Lines => return memrchr(b'\n', text).map_or(0, |end| end + 1),
            Self::Messages { .. } => return text.len(),
            Self::Objects => {
                while let Some(end) = object_end(text, after_space(text, whole)) {
                    whole = end;
                }
            }
            Self::Array => loop {
                at = after_space(text, at);
                match text.get(at) {
                    Some(b',') => at += 1,
                    Some(b']') | None => break,
                    Some(_) => {
                        let Some(end) = item_end(text, at) else { break };
                        at = after_space(text, end);
                        if byte_at(text, at) == b',' {
                            whole = end;
                        }
                    }
                }
            },
        }
        whole
    }
}

/// `None` asks for more bytes, here and below.
fn after_bracket(top: &[u8], start: usize, complete: bool) -> Option<Layout> {
    let window = &top[..top.len().min(start + SHORT_LINE)];
    let Some(line_end) = memchr(b'\n', &window[start..]).map(|length| start + length) else {
        return (complete || window.len() < top.len()).then_some(Layout::Array);
    };
    if container_end(&top[..line_end], start).is_none() {
        return Some(Layout::Array);
    }
    if after_space(top, line_end) < top.len() { Some(Layout::Lines) } else { complete.then_some(Layout::Array) }
}

fn after_brace(name: &str, top: &[u8], start: usize, limits: Limits) -> Option<Layout> {
    let mut scan = Scan::new(limits, true);
    if let Ok(end) = scan.skip(top, b'{', start, 0) {
        let named_lines = [".jsonl", ".ndjson"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
        let next = scan.token(top, end).1;
        // Lines that end in CR alone are objects one after another, whatever the name.
        let joined = *top.get(next)? == b'{' && (!named_lines || top[end..next].contains(&b'\r'));
        return Some(if joined { Layout::Objects } else { Layout::Lines });
    }
    let line_end = start + memchr(b'\n', &top[start..])?;
    if scan.fault.at != line_end || !matches!(scan.fault.problem, Problem::Expected(_)) {
        return Some(Layout::Lines);
    }
    // The first line is the start of an object. It was cut off if the next line holds a record of its own: an object
    // at the margin, after which the first one does not go on.
    let next = after_space(top, line_end);
    let goes_on = top.get(next - 1..=next)? != b"\n{"
        || matches!(top.get(after_space(top, container_end(top, next)?))?, b',' | b']' | b'}');
    Some(if goes_on { Layout::Objects } else { Layout::Lines })
}

/// Where the record at `start` ends among objects, good or bad. Other text runs up to a line that opens an object.
pub(crate) fn object_end(text: &[u8], start: usize) -> Option<usize> {
    match text.get(start)? {
        b'{' | b'[' => container_end(text, start),
        _ => memmem::find(&text[start..], b"\n{").map(|length| before_space(text, start + length).max(start + 1)),
    }
}

/// Where the item at `start` ends in an array, good or bad.
pub(crate) fn item_end(text: &[u8], start: usize) -> Option<usize> {
    if matches!(text[start], b'{' | b'[') {
        return container_end(text, start);
    }
    let mut depth = 0_usize;
    let end = find_mark(text, start, b"{}[],", |at| {
        match text[at] {
            b',' | b']' if depth == 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        None
    })?;
    Some(before_space(text, end))
}

/// Where the brackets that open at `start` balance, or else where a line opens an object that JSON has no place for.
fn container_end(text: &[u8], start: usize) -> Option<usize> {
    let mut depth = 0_usize;
    find_mark(text, start, b"{}[]", |at| {
        if matches!(text[at], b'}' | b']') {
            depth -= 1;
            return (depth == 0).then_some(at + 1);
        }
        depth += 1;
        if at == start || text[at - 1..=at] != *b"\n{" {
            return None;
        }
        Some(before_space(text, at)).filter(|end| !matches!(text[end - 1], b'[' | b',' | b':'))
    })
}

/// Visits each of `marks` that is outside strings, until `visit` has a result. A line end closes an open string, so
/// that one stray quote does not turn the rest of the file inside out.
#[inline(always)]
fn find_mark<const N: usize>(
    text: &[u8],
    start: usize,
    marks: &[u8; N],
    mut visit: impl FnMut(usize) -> Option<usize>,
) -> Option<usize> {
    let (mut carried_string, mut carried_escape) = (0, 0);
    for at in (start..text.len()).step_by(64) {
        let mut padded = [0; 64];
        let bytes = block_at(text, at).unwrap_or_else(|| {
            padded[..text.len() - at].copy_from_slice(&text[at..]);
            &padded
        });
        let blocks: &[Block] = bytes.as_chunks().0;
        let bits =
            |byte| blocks.iter().rev().fold(0, |bits, block| bits << 16 | u64::from(simd::matching(block, byte)));

        let mut escaped = std::mem::take(&mut carried_escape);
        let mut backslashes = bits(b'\\') & !escaped;
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            (escaped, carried_escape) = (escaped | first << 1, first >> 63);
            backslashes &= !(first | first << 1);
        }
        let quotes = bits(b'"') & !escaped;
        let mut in_string =
            [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ bits << shift) ^ carried_string;
        let line_ends = bits(b'\n');
        while in_string & line_ends != 0 {
            in_string ^= u64::MAX << (in_string & line_ends).trailing_zeros();
        }
        carried_string = (in_string >> 63).wrapping_neg();

        let mut found = marks.iter().fold(0, |found, mark| found | bits(*mark)) & !in_string;
        while found != 0 {
            if let Some(result) = visit(at + found.trailing_zeros() as usize) {
                return Some(result);
            }
            found &= found - 1;
        }
    }
    None
}
