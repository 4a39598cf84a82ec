//! Tables. Rows and cells need no end: each start ends the one before.

use super::{Block, Writer};

/// As many columns as a spreadsheet has.
const WIDEST_TABLE: usize = 16_384;

/// Columns count from 1.
#[derive(Default)]
pub struct Table {
    /// Tables within this one, whose cells are written as lines.
    inner: usize,
    column: usize,
    /// The last column of this row that has text.
    filled: usize,
    width: usize,
    /// Where the first row ends, and its width.
    header: Option<(usize, usize)>,
    row_start: usize,
    cell_start: usize,
}

impl Table {
    /// Text before the first cell, such as a caption, is a paragraph.
    pub fn has_begun(&self) -> bool {
        self.column > 0 || self.header.is_some()
    }
}

impl Writer {
    pub fn start_table(&mut self) {
        self.paragraph();
        match &mut self.story.table {
            Some(table) => table.inner += 1,
            None => self.story.table = Some(Table::default()),
        }
    }

    pub fn start_row(&mut self) {
        self.paragraph();
        let Some(table) = self.story.table.as_mut().filter(|table| table.inner == 0) else { return };
        let filled = std::mem::take(&mut table.filled);
        table.column = 0;
        if filled > 0 {
            table.width = table.width.max(filled);
            self.story.out.push_str(if self.markdown { " |" } else { "" });
            table.header.get_or_insert((self.story.out.len(), filled));
        }
    }

    pub fn start_cell(&mut self) {
        self.skip_cells(1);
    }

    pub fn skip_cells(&mut self, count: usize) {
        self.paragraph();
        if let Some(table) = self.story.table.as_mut().filter(|table| table.inner == 0) {
            table.column = table.column.saturating_add(count);
        }
    }

    /// Starts the cell in this column, from 0, or the next cell if that column has been passed.
    pub fn start_cell_at(&mut self, column: usize) {
        let passed = self.story.table.as_ref().map_or(0, |table| table.column);
        self.skip_cells(column.saturating_sub(passed).saturating_add(1));
    }

    /// Follows the current cell with copies of it.
    pub fn repeat_cell(&mut self, copies: usize) {
        self.paragraph();
        let Some(table) = self.story.table.as_ref().filter(|table| table.inner == 0 && copies > 0) else { return };
        if table.filled != table.column.max(1) {
            return self.skip_cells(copies);
        }
        let cell = self.story.out[table.cell_start..].to_owned();
        for _ in 0..copies {
            if self.is_full() {
                break;
            }
            self.start_cell();
            self.open();
            self.raw(&cell);
        }
    }

    /// Follows the current row with copies of it.
    pub fn repeat_row(&mut self, copies: usize) {
        let Some(table) = self.story.table.as_ref().filter(|table| table.inner == 0 && table.filled > 0) else {
            return;
        };
        let row_start = table.row_start;
        self.start_row();
        let row = if copies > 0 { format!("\n{}", &self.story.out[row_start..]) } else { return };
        for _ in 0..copies {
            if self.is_full() {
                break;
            }
            self.raw(&row);
        }
    }

    pub fn end_table(&mut self) {
        self.start_row();
        if let Some(table) = self.story.table.as_mut().filter(|table| table.inner > 0) {
            table.inner -= 1;
        } else if let Some(Table { header: Some((end, columns)), width, .. }) = self.story.table.take()
            && self.markdown
        {
            // Markdown drops the cells beyond its header's, so the header is widened once every row is known.
            self.story.out.insert_str(end, &format!("{}\n|{}", " |".repeat(width - columns), " --- |".repeat(width)));
        }
    }

    /// For formats that mark paragraphs as being in a table, and cells by their ends.
    pub fn set_in_table(&mut self, in_table: bool) {
        match (&mut self.story.table, in_table) {
            (None, true) => {
                self.start_table();
                self.start_cell();
            }
            (Some(table), false) => {
                table.inner = 0;
                let next = self.story.next;
                self.end_table();
                self.story.next = next;
            }
            _ => {}
        }
    }

    pub(super) fn open_cell(&mut self) {
        let Some(mut table) = self.story.table.take() else { return };
        let column = table.column.max(1);
        let (line, bar) = if self.markdown { ("<br>", " | ") } else { ("\n", "\t") };
        if table.filled == column {
            self.separate(line);
        } else {
            if table.filled == 0 {
                self.story.next = Block::Paragraph;
                if table.header.is_none() {
                    self.open_block()
                } else {
                    self.raw_markup("\n")
                }
                (table.row_start, table.filled) = (self.story.out.len(), 1);
                self.raw_markup(if self.markdown { "| " } else { "" });
            }
            let bars = (column - table.filled).min(WIDEST_TABLE);
            (0..bars).for_each(|_| self.raw_markup(bar));
            table.filled += bars;
            (table.column, table.cell_start) = (table.filled, self.story.out.len());
        }
        self.story.table = Some(table);
    }
}
