//! Parquet and Arrow IPC files, read and written in parallel pieces.
#![allow(unused_variables)]

mod options;

use std::{io::Read, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;
pub use options::{ArrowCompression, ArrowWriteOptions, ParquetCompression, ParquetWriteOptions};
use pipeyard_codec::*;

pub struct ColumnarReader;
pub struct ColumnarChunk;
pub struct ColumnarFile;
pub struct ParquetWriter;
pub struct ArrowWriter;
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct ColumnarEvidence;
#[derive(PartialEq)]
pub struct ColumnarPlan;

impl ColumnarReader {
    pub fn new(selection: Selection) -> Self {
        Self
    }
}
impl ColumnarChunk {
    pub fn from_dead_letter(raw: Bytes) -> Result<Self> {
        unimplemented!()
    }
}
impl ColumnarFile {
    pub fn open_parquet(file: Arc<dyn ReadAt>, reader: &ColumnarReader, from_row: u64) -> Result<Self> {
        unimplemented!()
    }
    pub fn open_arrow(file: Arc<dyn ReadAt>, reader: &ColumnarReader, from_row: u64) -> Result<Self> {
        unimplemented!()
    }
    pub fn open_arrow_stream(stream: Box<dyn Read + Send>, reader: &ColumnarReader, from_row: u64) -> Result<Self> {
        unimplemented!()
    }
    pub fn next_chunk(&mut self) -> Result<Option<ColumnarChunk>> {
        unimplemented!()
    }
    /// The `from_row` that resumes after the last chunk: it counts from the top of the file.
    pub fn rows_cut(&self) -> u64 {
        unimplemented!()
    }
    pub fn total_rows(&self) -> Option<u64> {
        unimplemented!()
    }
}
impl Decoder for ColumnarReader {
    type Chunk = ColumnarChunk;
    type Evidence = ColumnarEvidence;
    type Plan = ColumnarPlan;
    fn survey(&self, chunk: &Self::Chunk) -> Result<Self::Evidence> {
        unimplemented!()
    }
    fn merge(&self, evidence: &mut Self::Evidence, next: &Self::Evidence) -> bool {
        unimplemented!()
    }
    fn add_new_fields(&self, evidence: &mut Self::Evidence, next: &Self::Evidence) -> bool {
        unimplemented!()
    }
    fn plan(&self, evidence: &Self::Evidence) -> Result<Self::Plan> {
        unimplemented!()
    }
    fn schema(&self, plan: &Self::Plan) -> SchemaRef {
        unimplemented!()
    }
    fn review(&self, evidence: &Self::Evidence) -> Result<Vec<String>> {
        unimplemented!()
    }
    fn decode(&self, plan: &Self::Plan, chunk: &Self::Chunk) -> Result<Decoded<Self::Evidence>> {
        unimplemented!()
    }
}
macro_rules! writer {
    ($w:ty, $o:ty) => {
        impl $w {
            pub fn new(options: &$o) -> Result<Self> {
                Ok(Self)
            }
        }
        impl Encoder for $w {
            fn block_bytes(&self) -> usize {
                unimplemented!()
            }
            fn header(&self, schema: &SchemaRef) -> Result<Vec<u8>> {
                unimplemented!()
            }
            fn block(&self, batches: &[RecordBatch]) -> Result<Block> {
                unimplemented!()
            }
            fn footer(&self, schema: &SchemaRef, blocks: &[PlacedBlock]) -> Result<Vec<u8>> {
                unimplemented!()
            }
            fn continues(&self, schema: &SchemaRef, next: &SchemaRef) -> bool {
                unimplemented!()
            }
            fn reopen(&self, file: &dyn ReadAt, schema: &SchemaRef) -> Result<Reopened> {
                unimplemented!()
            }
        }
    };
}
writer!(ParquetWriter, ParquetWriteOptions);
writer!(ArrowWriter, ArrowWriteOptions);
