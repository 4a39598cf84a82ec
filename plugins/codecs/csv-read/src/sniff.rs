//! Judges the first rows of a file: which delimiter they use, and whether titles stand above the header.

use std::borrow::Cow;

use crate::DecimalMark;
use crate::cut::whole_records;
use crate::numbers::{Marking, spelling};
use crate::scan::NO_DELIMITER;
use crate::split::{Flaw, Line, Splitter, unquote};

/// In order of preference: the rarer a character is in text, the more it means when it splits rows evenly.
const DELIMITERS: [u8; 4] = *b"\t;|,";
const SAMPLE_ROWS: usize = 64;

pub(crate) struct Row {
    pub line: Line,
    pub flaw: Option<Flaw>,
    /// How many cells are not blank.
    filled: usize,
    after_gap: bool,
}

/// The top of a file as one delimiter splits it.
pub(crate) struct Sample<'a> {
    splitter: Splitter<'a>,
    pub delimiter: u8,
    /// Without blank ones, apart from the first.
    pub rows: Vec<Row>,
    /// The index of the header, or of the first record. What is above it is titles.
    pub header: usize,
}

impl<'a> Sample<'a> {
    /// `ends_file` says that the last line of `text` is whole.
    pub fn new(text: &'a [u8], ends_file: bool, delimiter: u8, find_titles: bool) -> Self {
        let text = if ends_file { text } else { &text[..whole_records(text, delimiter)] };
        let mut splitter = Splitter::new(text, delimiter);
        splitter.next_run();
        let (mut rows, mut after_gap) = (Vec::new(), false);
        for line in splitter.lines() {
            let filled = splitter.cells(line).filter(|cell| !cell.trim_ascii().is_empty()).count();
            if filled > 0 || rows.is_empty() {
                rows.push(Row { line, flaw: splitter.flaw(line).map(|(flaw, _)| flaw), filled, after_gap });
                after_gap = filled == 0;
            } else {
                after_gap |= !(line.start == line.end && text[line.start.saturating_sub(1)..].starts_with(b"\r\n"));
            }
            if rows.len() == SAMPLE_ROWS {
                break;
            }
        }
        let mut sample = Self { splitter, delimiter, rows, header: 0 };
        if find_titles {
            sample.header = sample.table_start().filter(|start| sample.has_titles_above(*start)).unwrap_or(0);
        }
        sample
    }

    pub fn values(&self, row: &Row) -> impl Iterator<Item = Cow<'a, [u8]>> {
        self.splitter.cells(row.line).map(unquote)
    }

    pub fn cells(&self, row: &Row) -> impl Iterator<Item = &'a [u8]> {
        self.splitter.cells(row.line)
    }

    /// The columns that hold figures but for a few values, each with one of its figures and the first other value.
    pub fn strays(&self, first_row: usize, is_null: impl Fn(&[u8]) -> bool) -> Vec<(usize, [Cow<'a, [u8]>; 2])> {
        const FIGURES_A_STRAY: usize = 3;
        let mut columns = vec![[(0, Cow::default()), (0, Cow::default())]; self.width()];
        for row in self.rows[first_row..].iter().filter(|row| row.line.width == self.width() && row.flaw.is_none()) {
            for (column, value) in columns.iter_mut().zip(self.values(row)).filter(|(_, value)| !is_null(value)) {
                let (count, first) = &mut column[usize::from(!is_figure(&value))];
                if *count == 0 {
                    *first = value;
                }
                *count += 1;
            }
        }
        let mixed = columns.into_iter().enumerate().filter_map(|(index, [(figures, figure), (others, other)])| {
            (others > 0 && figures >= others * FIGURES_A_STRAY).then_some((index, [figure, other]))
        });
        mixed.collect()
    }

    pub fn width(&self) -> usize {
        self.rows.get(self.header).map_or(0, |row| row.line.width)
    }

    /// The first well-filled row of the commonest width, if that is not the first row and has rows under it.
    fn table_start(&self) -> Option<usize> {
        let first = self.rows.first()?;
        if first.filled == first.line.width && self.rows.iter().all(|row| row.line.width == first.line.width) {
            return None;
        }
        let of_width = |width: usize| self.rows.iter().filter(move |row| row.line.width == width);
        let widths = self.rows.iter().map(|row| row.line.width).filter(|width| *width > 1);
        let width = widths.max_by_key(|width| (of_width(*width).count(), *width))?;
        let half = of_width(width).map(|row| row.filled).max()? / 2;
        let start = self.rows.iter().position(|row| row.line.width == width && row.filled > half.max(1))?;
        (start > 0 && start + 1 < self.rows.len()).then_some(start)
    }

    /// Passing over a row that is data loses it, so being narrow is not enough to make it a title.
    fn has_titles_above(&self, start: usize) -> bool {
        let (titles, header, body) = (&self.rows[..start], &self.rows[start], &self.rows[start + 1..]);
        let width = header.line.width;
        let names: Vec<_> = self.values(header).collect();
        let gap = self.rows[1..=start].iter().any(|row| row.after_gap);
        let is_name = |(index, name): (usize, &Cow<[u8]>)| !is_figure(name) || (gap && index > 0 && is_year(name));
        let fitting: Vec<_> = body.iter().filter(|row| row.line.width == width).collect();
        if header.flaw.is_some() || !names.iter().enumerate().all(is_name) || fitting.len() * 2 < body.len() {
            return false;
        }
        // Words above a column of figures are its name.
        let mut only_figures = vec![None; width];
        for row in &fitting {
            for (column, value) in only_figures.iter_mut().zip(self.values(row)).filter(|(_, value)| !value.is_empty())
            {
                *column = Some(column.unwrap_or(true) && is_figure(&value));
            }
        }
        let contrast = only_figures.iter().zip(&names).any(|(only, name)| *only == Some(true) && !name.is_empty());
        let padded = titles.iter().any(|row| row.line.width == width);
        if titles.iter().any(|row| row.filled > 1) {
            return if padded { gap && contrast } else { gap || contrast };
        }
        let first_cell = |row: &Row| self.values(row).next().unwrap_or_default();
        let worded =
            titles.iter().all(|row| row.filled == 0) || titles.iter().any(|row| first_cell(row).contains(&b' '));
        // In a file of one column, commas are prose as in `Smith, John`, or they come and go, or they come late.
        let prose = names.iter().any(|name| name.starts_with(b" "));
        let above_footer = body.iter().rposition(|row| row.line.width == width).map_or(0, |last| last + 1);
        let steady = fitting.len() * 10 >= above_footer * 9 && fitting.len() >= titles.len() + usize::from(prose);
        if !(padded || steady || (gap && contrast && !prose)) {
            return false;
        }
        let table_like = !prose && fitting.len() == body.len();
        match (padded, width > 2) {
            _ if gap => contrast || table_like,
            (false, wide) => contrast || (table_like && (wide || worded)),
            (true, true) => contrast || (table_like && worded),
            (true, false) => contrast && worded,
        }
    }

    /// The share of rows, from the header down, that are whole and as wide as the header, in thousandths.
    fn evenness(&self) -> usize {
        let rows = &self.rows[self.header..];
        rows.iter().filter(|row| row.line.width == self.width() && row.flaw.is_none()).count() * 1000 / rows.len()
    }

    /// How many cells hold another delimiter, other than as a number's comma or within quotes.
    fn leftovers(&self) -> usize {
        let is_mixed = |cell: &&[u8]| cell.iter().any(|byte| DELIMITERS.contains(byte)) && !cell.starts_with(b"\"");
        let cells = self.rows[self.header..].iter().flat_map(|row| self.splitter.cells(row.line));
        cells.filter(is_mixed).filter(|cell| !is_figure(cell)).count()
    }

    /// A name such as `a|b` above rows that never split is the name of one column.
    fn is_table(&self) -> bool {
        let body = self.rows.get(self.header + 1..).unwrap_or_default();
        let splits = body.is_empty() || body.iter().any(|row| row.line.width > 1);
        self.width() > 1 && (splits || matches!(self.delimiter, b',' | b'\t'))
    }

    /// The decimal mark that goes without saying here. Commas between cells imply points in numbers. Semicolons are
    /// at home in both conventions, so they imply nothing until the file shows decimal commas.
    pub fn usual_mark(&self) -> Option<DecimalMark> {
        if self.delimiter == b',' {
            return Some(DecimalMark::Point);
        }
        let (mut points, mut commas, mut scratch) = (false, false, Vec::new());
        for value in self.rows[self.header..].iter().flat_map(|row| self.values(row)) {
            let value = value.trim_ascii();
            if value.iter().any(|byte| matches!(byte, b'.' | b',')) {
                let marking = spelling(value, None, &mut scratch);
                points |= marking == Some(Marking::Proves(DecimalMark::Point));
                commas |= marking == Some(Marking::Proves(DecimalMark::Comma));
            }
        }
        match (points, commas) {
            (false, true) => Some(DecimalMark::Comma),
            (_, false) if self.delimiter != b';' => Some(DecimalMark::Point),
            _ => None,
        }
    }
}

pub(crate) struct Choice<'a> {
    pub sample: Sample<'a>,
    /// Whether a file read as one column could also be a title above a table.
    pub doubtful: bool,
}

/// The delimiter that splits the rows most evenly, or none.
pub(crate) fn choose<'a>(text: &'a [u8], ends_file: bool, find_titles: bool, expect_tabs: bool) -> Choice<'a> {
    let present = DELIMITERS.into_iter().filter(|delimiter| memchr::memchr(*delimiter, text).is_some());
    let samples = present.map(|delimiter| Sample::new(text, ends_file, delimiter, find_titles));
    let (tables, others): (Vec<_>, Vec<_>) = samples.partition(Sample::is_table);
    let contested = tables.len() > 1;
    let best = tables.into_iter().min_by_key(|table| {
        let expected = expect_tabs && table.delimiter == b'\t';
        contested.then(|| (!expected, 1000 - table.evenness(), table.leftovers(), usize::MAX - table.width()))
    });
    let splits_below = |sample: &Sample| sample.rows.iter().filter(|row| row.line.width > 1).count();
    let doubtful = best.is_none() && find_titles;
    Choice {
        doubtful: doubtful && others.iter().any(|other| splits_below(other) > 1.max(other.rows.len() / 2)),
        sample: best.unwrap_or_else(|| Sample::new(text, ends_file, NO_DELIMITER, false)),
    }
}

/// Whether a cell is digits and punctuation, as numbers, dates and times are and names are not.
fn is_figure(cell: &[u8]) -> bool {
    let is_part = |byte: &u8| byte.is_ascii_digit() || b".,-+/: %TZeE".contains(byte);
    let first = cell.iter().find(|byte| byte.is_ascii_alphanumeric());
    first.is_some_and(u8::is_ascii_digit) && cell.iter().all(is_part)
}

fn is_year(cell: &[u8]) -> bool {
    matches!(cell, [b'1', b'9', _, _] | [b'2', b'0', _, _]) && cell.iter().all(u8::is_ascii_digit)
}
