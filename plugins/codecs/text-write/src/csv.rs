use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use pipeyard_codec::{Block, Encoder, Error, PlacedBlock, ReadAt, Reopened, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cells::{Piece, Span, Text};
use crate::escape::{BOM, CsvQuoting};
use crate::lines;
use crate::print::{Printer, Style};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CsvWriteOptions {
    /// The character between cells. By default a comma, or a tab in a `.tsv` file.
    pub delimiter: Option<char>,
    /// Write the column names as the first line.
    pub header: bool,
    /// Who the file is for: `standard` for programs, `excel` for spreadsheets.
    pub dialect: CsvDialect,
}

impl Default for CsvWriteOptions {
    fn default() -> Self {
        Self { delimiter: None, header: true, dialect: CsvDialect::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CsvDialect {
    /// UTF-8 with LF line ends. Every value is written as it is.
    #[default]
    Standard,
    /// Adds a BOM, ends lines with CRLF, and puts an apostrophe before text that a spreadsheet would run as a formula.
    Excel,
}

/// Writes CSV in which null is an empty cell and the empty string is `""`.
#[derive(Debug, Clone)]
pub struct CsvWriter {
    delimiter: u8,
    header: bool,
    excel: bool,
}

impl CsvWriter {
    pub fn new(options: &CsvWriteOptions) -> Result<Self> {
        let delimiter = options.delimiter.unwrap_or(',');
        if !delimiter.is_ascii() || delimiter.is_ascii_alphanumeric() || matches!(delimiter, '"' | '\r' | '\n') {
            let message = format!(
                "{delimiter:?} cannot be the delimiter: use an ASCII character other than a letter, a digit, a double \
                 quote or a line end"
            );
            return Err(Error::Option { name: "delimiter", message });
        }
        Ok(Self { delimiter: delimiter as u8, header: options.header, excel: options.dialect == CsvDialect::Excel })
    }

    fn bom(&self) -> &'static [u8] {
        if self.excel { BOM } else { b"" }
    }

    fn line_end(&self) -> &'static [u8] {
        if self.excel { b"\r\n" } else { b"\n" }
    }

    fn quoting(&self, sniffed: bool) -> CsvQuoting {
        CsvQuoting { delimiter: self.delimiter, sniffed, guard_formulas: self.excel }
    }

    fn printers<'a>(&self, batch: &'a RecordBatch) -> Result<Vec<Printer<'a>>> {
        let style = Style::Csv(self.quoting(batch.num_columns() == 1 || !self.header));
        Printer::for_batch(batch, style)
    }

    fn write(&self, batch: &RecordBatch, text: &mut Text) -> Result<()> {
        if batch.num_columns() == 0 && batch.num_rows() > 0 {
            return Err(Error::Data("CSV cannot hold rows that have no columns".into()));
        }
        let mut printers = self.printers(batch)?;
        lines::in_strips(batch, text, |rows, text| {
            let cells = printers.iter_mut().map(|printer| printer.print(rows.clone()));
            let columns: Vec<_> = cells.map(|cells| (cells.text(), &cells.spans[..])).collect();
            self.weave(&columns, rows.len(), text);
        });
        Ok(())
    }

    fn weave(&self, columns: &[(&[u8], &[Span])], rows: usize, text: &mut Text) {
        let Self { delimiter, excel, .. } = *self;
        text.in_registers(|text| {
            for row in 0..rows {
                for (cells, spans) in columns {
                    text.put_then(spans[row].of(cells), delimiter);
                }
                text.retreat(1);
                if excel {
                    text.push(b'\r');
                }
                text.push(b'\n');
            }
        });
    }
}

impl Encoder for CsvWriter {
    fn block_bytes(&self) -> usize {
        0
    }

    fn header(&self, schema: &SchemaRef) -> Result<Vec<u8>> {
        self.printers(&RecordBatch::new_empty(schema.clone()))?;
        let mut header = self.bom().to_vec();
        if self.header && !schema.fields().is_empty() {
            for name in names(schema) {
                let mut text = Text::default();
                let place = self.quoting(true).cell(Piece::whole(name.as_bytes()), &mut text);
                header.extend(&text.into_bytes()[place]);
                header.push(self.delimiter);
            }
            header.pop();
            header.extend(self.line_end());
        }
        Ok(header)
    }

    fn block(&self, batches: &[RecordBatch]) -> Result<Block> {
        lines::block(batches, |batch, text| self.write(batch, text))
    }

    fn footer(&self, _: &SchemaRef, _: &[PlacedBlock]) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn continues(&self, schema: &SchemaRef, next: &SchemaRef) -> bool {
        names(schema).eq(names(next))
    }

    fn reopen(&self, file: &dyn ReadAt, schema: &SchemaRef) -> Result<Reopened> {
        let header = self.header(schema)?;
        let top = file.read_at(0, file.size().min(header.len() as u64) as usize)?;
        if top.is_empty() || (top == self.bom() && top.len() < header.len()) {
            return Ok(Reopened { kept_bytes: file.size(), mend: header[top.len()..].to_vec(), blocks: Vec::new() });
        }
        let unended = header.strip_suffix(self.line_end()).unwrap_or(&header);
        if !header.starts_with(&top) || top.len() < unended.len() {
            return Err(Error::Data(format!(
                "rows cannot be added, as the file starts with {:?} and these rows need {:?}: write to a new file or to \
                 a folder",
                String::from_utf8_lossy(&top),
                String::from_utf8_lossy(&header),
            )));
        }
        lines::reopen(file, self.bom().len(), self.line_end())
    }
}

fn names(schema: &SchemaRef) -> impl Iterator<Item = &String> {
    schema.fields().iter().map(|field| field.name())
}
