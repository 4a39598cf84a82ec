//! Reads large pages of plain values as many small ones.
//!
//! DuckDB writes a column chunk as one page of up to 100 MB, and the parquet crate holds a page whole, both
//! compressed and not. From the first page that is not of this kind, the rest of the column chunk goes to that crate.

use std::io::{self, Read};

use parquet::{
    basic::{CompressionCodec, Encoding, Type as Physical},
    column::page::{Page, PageMetadata, PageReader},
    errors::{ParquetError, Result},
    file::metadata::ColumnChunkMetaData,
    schema::types::ColumnDescriptor,
};

use super::{pages::ColumnBytes, snappy::SnappyReader};
use crate::packing::{HybridReader, bit_width, put_hybrid, take_varint, with_length};

pub const LARGE_PAGE_BYTES: usize = 512 << 10;
const SMALL_PAGE_BYTES: usize = 64 << 10;
const LONGEST_HEADER_BYTES: usize = 48;

pub struct LargePages {
    column: ColumnChunkMetaData,
    /// The pages after the current one.
    unread: ColumnBytes,
    current: Option<LargePage>,
    peeked: Option<Page>,
    rest: Option<Box<dyn PageReader>>,
}

impl LargePages {
    pub fn new(column: ColumnChunkMetaData, unread: ColumnBytes) -> Self {
        Self { column, unread, current: None, peeked: None, rest: None }
    }

    /// Fills `peeked`, or gives the reader of the remaining pages.
    fn advance(&mut self) -> Result<Option<&mut Box<dyn PageReader>>> {
        while self.peeked.is_none() && self.rest.is_none() {
            if let Some(page) = self.current.as_mut().filter(|page| page.entries_left > 0) {
                self.peeked = Some(page.split_off(self.column.column_descr())?);
                break;
            }
            self.current = None;
            self.current = LargePage::open(&self.column, &mut self.unread)?;
            if self.current.is_none() {
                self.rest = Some(self.unread.clone().into_pages(&self.column)?);
            }
        }
        Ok(self.rest.as_mut())
    }
}

impl Iterator for LargePages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for LargePages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.advance()? {
            Some(rest) => rest.get_next_page(),
            None => Ok(self.peeked.take()),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        if let Some(rest) = self.advance()? {
            return rest.peek_next_page();
        }
        let entries = self.peeked.as_ref().map(|page| page.num_values() as usize);
        Ok(Some(PageMetadata { num_rows: None, num_levels: entries, is_dict: false }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        match self.advance()? {
            Some(rest) => rest.skip_next_page(),
            None => self.get_next_page().map(drop),
        }
    }
}

struct Header {
    length: usize,
    uncompressed: usize,
    compressed: usize,
    entries: usize,
}

/// Matches the Thrift form of a version 1 data page header with plain values, no checksum and no statistics.
fn plain_header(all: &[u8]) -> Option<Header> {
    /// Takes what must come before an integer field, and then its value.
    fn field(bytes: &mut &[u8], before: &[u8]) -> Option<usize> {
        *bytes = bytes.strip_prefix(before)?.strip_prefix(&[0x15])?;
        take_varint(bytes)
            .filter(|zigzag| zigzag % 2 == 0 && *zigzag <= u32::MAX.into())
            .map(|zigzag| zigzag as usize / 2)
    }
    const DATA_PAGE: [u8; 2] = [0x15, 0];
    const DATA_PAGE_HEADER: [u8; 1] = [0x2c];
    const PLAIN_WITH_RLE_LEVELS: [u8; 8] = [0x15, 0, 0x15, 6, 0x15, 6, 0, 0];
    let bytes = &mut &all[..];
    let (uncompressed, compressed) = (field(bytes, &DATA_PAGE)?, field(bytes, &[])?);
    let entries = field(bytes, &DATA_PAGE_HEADER)?;
    Some(Header {
        length: all.len() - bytes.strip_prefix(&PLAIN_WITH_RLE_LEVELS)?.len(),
        uncompressed,
        compressed,
        entries,
    })
}

struct LargePage {
    data: io::Take<Box<dyn Read + Send>>,
    /// Values that were read past the end of the last small page.
    carried: Vec<u8>,
    /// Repetition and definition levels, each with its greatest value, if the column has them.
    levels: [Option<(HybridReader, u16)>; 2],
    entries_left: usize,
    small_page_entries: usize,
}

fn cut_short() -> ParquetError {
    ParquetError::General("a page ends before its values do".to_owned())
}

impl LargePage {
    /// Takes the next page from `unread` if it is one to split.
    fn open(column: &ColumnChunkMetaData, unread: &mut ColumnBytes) -> Result<Option<Self>> {
        let header = plain_header(&unread.peek(LONGEST_HEADER_BYTES)?);
        let Some(header) = header.filter(|header| header.uncompressed >= LARGE_PAGE_BYTES) else { return Ok(None) };
        let mut after = unread.clone();
        after.split_off(header.length)?;
        let body = after.split_off(header.compressed)?;
        let data: Box<dyn Read + Send> = match column.compression_codec() {
            _ if column.column_type() == Physical::BOOLEAN => return Ok(None),
            CompressionCodec::UNCOMPRESSED => Box::new(body),
            CompressionCodec::SNAPPY => Box::new(SnappyReader::new(body)?),
            CompressionCodec::GZIP => Box::new(flate2::read::MultiGzDecoder::new(body)),
            CompressionCodec::ZSTD => Box::new(zstd::Decoder::new(body)?),
            _ => return Ok(None),
        };
        *unread = after;
        let mut data = data.take(header.uncompressed as u64);
        let mut levels = |greatest: i16| -> Result<_> {
            if greatest == 0 {
                return Ok(None);
            }
            let (mut length, mut bytes) = ([0; 4], Vec::new());
            data.read_exact(&mut length)?;
            data.by_ref().take(u32::from_le_bytes(length).into()).read_to_end(&mut bytes)?;
            Ok(Some((HybridReader::new(bytes, bit_width(greatest as u64)), greatest as u16)))
        };
        let levels = [levels(column.column_descr().max_rep_level())?, levels(column.column_descr().max_def_level())?];
        let small_page_entries = (header.entries / (header.uncompressed / SMALL_PAGE_BYTES)).max(1);
        Ok(Some(Self { data, carried: Vec::new(), levels, entries_left: header.entries, small_page_entries }))
    }

    fn split_off(&mut self, leaf: &ColumnDescriptor) -> Result<Page> {
        let entries = self.small_page_entries.min(self.entries_left);
        self.entries_left -= entries;
        let (mut page, mut values) = (Vec::with_capacity(SMALL_PAGE_BYTES + SMALL_PAGE_BYTES / 4), entries);
        // Definition levels come last, and a column with repetition levels has them too.
        for (reader, greatest) in self.levels.iter_mut().flatten() {
            let levels = reader.take(entries).ok_or_else(cut_short)?;
            with_length(&mut page, |out| put_hybrid(&levels, bit_width((*greatest).into()), out));
            values = levels.iter().filter(|level| *level == greatest).count();
        }
        let mut end = page.len();
        page.append(&mut self.carried);
        match leaf.physical_type() {
            Physical::BYTE_ARRAY => {
                for _ in 0..values {
                    self.read_up_to(end + 4, &mut page)?;
                    end += 4 + u32::from_le_bytes(std::array::from_fn(|place| page[end + place])) as usize;
                }
            }
            Physical::INT32 | Physical::FLOAT => end += 4 * values,
            Physical::INT64 | Physical::DOUBLE => end += 8 * values,
            Physical::INT96 => end += 12 * values,
            _ => end += leaf.type_length() as usize * values,
        }
        self.read_up_to(end, &mut page)?;
        self.carried.extend_from_slice(&page[end..]);
        page.truncate(end);
        Ok(Page::DataPage {
            buf: page.into(),
            num_values: entries as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    #[inline]
    fn read_up_to(&mut self, end: usize, page: &mut Vec<u8>) -> Result<()> {
        const LEAST_READ_BYTES: usize = 8 << 10;
        if page.len() < end {
            self.data.by_ref().take((end - page.len()).max(LEAST_READ_BYTES) as u64).read_to_end(page)?;
        }
        if page.len() < end { Err(cut_short()) } else { Ok(()) }
    }
}
