//! Inflates the Snappy pages that the parquet crate, told that they are not compressed, passes on as they are.

use parquet::{
    column::page::{Page, PageMetadata, PageReader},
    errors::{ParquetError, Result},
};

use super::snappy::inflate;

pub struct SnappyPages<P>(pub P);

impl<P: PageReader> Iterator for SnappyPages<P> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl<P: PageReader> PageReader for SnappyPages<P> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.0.get_next_page()?;
        match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) if !buf.is_empty() => {
                *buf = inflate(buf)?.into()
            }
            // Levels come first and are not compressed. Some writers leave out even the length of no values.
            Some(Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, is_compressed: true, .. }) => {
                let parts = buf.split_at_checked(*def_levels_byte_len as usize + *rep_levels_byte_len as usize);
                let (levels, values) =
                    parts.ok_or_else(|| ParquetError::General("a page ends before its levels do".into()))?;
                if !values.is_empty() {
                    *buf = [levels, &inflate(values)?].concat().into();
                }
            }
            _ => {}
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.0.at_record_boundary()
    }
}
