//! Reads the top of a file, down to its first record.

use std::sync::Arc;

use memchr::{memchr, memchr2};
use pipeyard_codec::scalar::excerpt;
use pipeyard_codec::{Error, Head, Result};

use crate::CsvReader;
use crate::cut::{count_lines, past_line_end};
use crate::layout::{CsvLayout, Names, Stray, unique_names};
use crate::scan::is_line_end;
use crate::sniff::{Choice, Row, Sample, choose};
use crate::split::{Flaw, unquote, without_spaces};
use crate::values::Value;

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// How much is looked at. It doubles until it holds the header.
const FIRST_WINDOW: usize = 64 << 10;
/// Up to this size it also doubles until it holds a few rows, as it takes those to tell a title from a header.
const AMPLE_WINDOW: usize = 2 << 20;
const AMPLE_ROWS: usize = 8;
const LAST_WINDOW: usize = 1 << 30;

pub(crate) fn is_delimiter(character: char) -> bool {
    character.is_ascii() && !character.is_ascii_alphanumeric() && !matches!(character, '"' | '\r' | '\n')
}

/// The result depends on the file alone, not on how much of it is in `top`.
pub(crate) fn read(reader: &CsvReader, name: &str, top: &[u8], complete: bool) -> Result<Option<Head<CsvLayout>>> {
    let options = &reader.options;
    let expect_tabs = name.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case("tsv"));
    let find_titles = options.header && options.skip_rows.is_none();
    let mut window = FIRST_WINDOW;
    while window <= LAST_WINDOW {
        let ends_file = top.len() <= window;
        if ends_file && !complete {
            return Ok(None);
        }
        let top = &top[..top.len().min(window)];
        let (start, declared) = skip_preamble(top, options.skip_rows.unwrap_or(0));
        let text = &top[start..];
        let choice = match options.delimiter.map(|delimiter| delimiter as u8).or(declared) {
            Some(delimiter) => Choice { sample: Sample::new(text, ends_file, delimiter, find_titles), doubtful: false },
            None => choose(text, ends_file, find_titles, expect_tabs),
        };
        let rows = choice.sample.rows.len();
        if rows > 0 && (ends_file || rows >= AMPLE_ROWS || window >= AMPLE_WINDOW) {
            return describe(reader, top, start, declared.is_some(), &choice).map(Some);
        }
        if ends_file {
            return Ok(None);
        }
        window *= 2;
    }
    Err(Error::Data("the first row does not end within 1 GiB: look for a quote that is never closed".into()))
}

/// Passes over a BOM, Excel's `sep=;` line, `skipped` lines and empty ones. Gives the place and Excel's delimiter.
fn skip_preamble(top: &[u8], skipped: usize) -> (usize, Option<u8>) {
    let line_end = |start: usize| memchr2(b'\n', b'\r', &top[start..]).map_or(top.len(), |length| start + length);
    // A program that keeps a BOM as text writes it again after its own.
    let mut start = top.chunks(BOM.len()).take_while(|bytes| *bytes == BOM).count() * BOM.len();
    let declared = match top[start..line_end(start)] {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => {
            Some(delimiter).filter(|delimiter| is_delimiter(char::from(*delimiter)))
        }
        _ => None,
    };
    let mut passed = 0;
    while start < top.len() {
        let end = line_end(start);
        let is_empty = top[start..end].iter().all(|byte| *byte == b' ');
        if passed >= skipped.max(usize::from(declared.is_some())) && !is_empty {
            break;
        }
        (start, passed) = (past_line_end(top, end), passed + 1);
    }
    (start, declared)
}

fn describe(
    reader: &CsvReader,
    top: &[u8],
    start: usize,
    declared: bool,
    Choice { sample, doubtful }: &Choice,
) -> Result<Head<CsvLayout>> {
    let (options, row) = (&reader.options, &sample.rows[sample.header]);
    let (row_start, row_end) = (start + row.line.start, start + row.line.end);
    let lines_above = count_lines(&top[..row_start]);
    let fault = |cause: String| Error::Data(format!("line {}: {cause}", lines_above + 1));
    if sample.width() > options.max_columns {
        return Err(fault(too_many_columns(sample.width(), options.max_columns)));
    }
    let names = if options.header {
        header_names(sample, row, &top[row_start..row_end], options.trim_spaces).map_err(fault)?
    } else {
        vec![String::new(); sample.width()]
    };
    let mut remarks = Vec::new();
    if let Some(title) = sample.rows[..sample.header].first() {
        let title = excerpt(&top[start..][title.line.start..title.line.end]);
        remarks.push(format!(
            "the header is on line {}, so the title above it was passed over: `{title}`. Set `skipRows` to choose \
             another line",
            lines_above + 1
        ));
    }
    if *doubtful {
        remarks.push(format!(
            "read as one column, `{}`, as its name holds no delimiter. If that line is a title, set `skipRows`",
            excerpt(names[0].as_bytes())
        ));
    }
    // Pipeyard itself ends lines with LF or, after a BOM, with CRLF. It writes nothing above the header.
    let ending = &top[row_end..past_line_end(top, row_end)];
    let foreign_ending = ending == b"\r" || (ending == b"\r\n" && !top.starts_with(BOM));
    let names = Arc::new(unique_names(&names));
    let layout = CsvLayout {
        stray: stray(reader, sample, &names).map(Arc::new),
        names,
        delimiter: sample.delimiter,
        usual_mark: sample.usual_mark(),
        from_spreadsheet: foreign_ending || declared || sample.header > 0,
    };
    let body_offset = match options.header {
        true => row_end + ending.len(),
        // Without a header, empty lines at the top of one column are nulls like any others.
        false if sample.width() == 1 && !declared && options.skip_rows.is_none() => {
            top[..row_start].iter().rposition(|byte| !is_line_end(*byte) && *byte != b' ').map_or(0, |last| last + 1)
        }
        false => row_start,
    };
    Ok(Head { layout, body_offset, remarks })
}

fn stray(reader: &CsvReader, sample: &Sample, names: &Names) -> Option<Stray> {
    let spellings = &reader.spellings;
    let is_text = |value: &[u8]| matches!(spellings.classify(value.trim_ascii(), None, &mut Vec::new()), Value::Text);
    let strays =
        sample.strays(sample.header + usize::from(reader.options.header), |value| spellings.trim(value).is_none());
    let (index, [_, value]) = strays.into_iter().find(|(index, [figure, other])| {
        reader.selects(&names[*index]) && reader.is_inferred(&names[*index]) && !is_text(figure) && is_text(other)
    })?;
    Some(Stray { column: names[index].clone(), value: excerpt(&value) })
}

fn header_names(sample: &Sample, row: &Row, raw: &[u8], trim_spaces: bool) -> Result<Vec<String>, String> {
    // A NUL is what UTF-16 without a BOM looks like.
    if memchr(0, raw).is_some() {
        return Err(format!(
            "the header `{}` is not UTF-8. If it is UTF-16, set `encoding` to `utf-16le`",
            excerpt(raw)
        ));
    }
    if str::from_utf8(raw).is_err() {
        return Err(format!("the header `{}` {NOT_UTF8}", excerpt(raw)));
    }
    let name = |cell: &[u8]| {
        let cell = if trim_spaces { &cell[without_spaces(cell, 0..cell.len())] } else { cell };
        String::from_utf8_lossy(&unquote(cell)).into_owned()
    };
    let problem = match row.flaw {
        None => return Ok(sample.cells(row).map(name).collect()),
        Some(Flaw::UnclosedQuote) => "opens a quote that is never closed",
        Some(Flaw::TextAfterQuote) => "has text after a closing quote",
    };
    Err(format!("the header `{}` {problem}. Mend it, or set `delimiter` or `skipRows`", excerpt(raw)))
}

pub(crate) const NOT_UTF8: &str = "is not UTF-8. Set `encoding` to the file's own, such as `windows-1252`";

pub(crate) fn too_many_columns(count: usize, limit: usize) -> String {
    format!("there are {count} columns, more than the limit of {limit}. Raise `maxColumns` if that is right")
}
