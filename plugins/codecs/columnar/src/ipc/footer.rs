//! The footer of the IPC file format.

use arrow_ipc::{
    Block, FooterBuilder, MetadataVersion,
    convert::{IpcSchemaEncoder, try_fb_to_schema},
};
use arrow_schema::Schema;
use flatbuffers::{FlatBufferBuilder, VerifierOptions};
use pipeyard_codec::{ReadAt, Result};

use super::{END_OF_STREAM, MAGIC};
use crate::guard::data_error;

/// The footer's length and the magic bytes.
pub const TAIL_BYTES: usize = 10;

pub struct Footer {
    pub start: u64,
    pub version: MetadataVersion,
    pub schema: Schema,
    pub dictionaries: Vec<Block>,
    pub batches: Vec<Block>,
}

/// Deep enough for any nesting that the other formats' readers accept.
pub fn verifier_options() -> VerifierOptions {
    VerifierOptions { max_depth: 300, ..VerifierOptions::default() }
}

pub fn schema_of(schema: Option<arrow_ipc::Schema>) -> Result<Schema> {
    let schema = schema.ok_or_else(|| data_error("there is no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(data_error("it was written with the other byte order"));
    }
    Ok(try_fb_to_schema(schema)?)
}

/// The length of the footer that ends with `tail`.
pub fn length_in(tail: &[u8]) -> Option<u64> {
    let (length, magic) = tail.last_chunk::<TAIL_BYTES>()?.split_first_chunk()?;
    (magic == MAGIC).then(|| u32::from_le_bytes(*length).into())
}

pub fn read(file: &dyn ReadAt) -> Result<Footer> {
    let cut_off = || data_error("it does not end with a footer, so it may be cut off");
    let end = file.size().checked_sub(TAIL_BYTES as u64).ok_or_else(cut_off)?;
    let length = length_in(&file.read_at(end, TAIL_BYTES)?).ok_or_else(cut_off)?;
    let start = end.checked_sub(length).ok_or_else(cut_off)?;
    let bytes = file.read_at(start, length as usize)?;
    let footer = arrow_ipc::root_as_footer_with_opts(&verifier_options(), &bytes).map_err(data_error)?;
    let batches = footer.recordBatches().ok_or_else(|| data_error("the footer lists no record batches"))?;
    Ok(Footer {
        start,
        version: footer.version(),
        schema: schema_of(footer.schema())?,
        dictionaries: footer.dictionaries().iter().flatten().copied().collect(),
        batches: batches.iter().copied().collect(),
    })
}

/// Ends a file that has no dictionaries.
pub fn write(schema: &Schema, batches: &[Block]) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let dictionaries = builder.create_vector::<Block>(&[]);
    let batches = builder.create_vector(batches);
    let schema = IpcSchemaEncoder::new().schema_to_fb_offset(&mut builder, schema);
    let mut footer = FooterBuilder::new(&mut builder);
    footer.add_version(MetadataVersion::V5);
    footer.add_schema(schema);
    footer.add_dictionaries(dictionaries);
    footer.add_recordBatches(batches);
    let root = footer.finish();
    builder.finish(root, None);
    let footer = builder.finished_data();
    [&END_OF_STREAM, footer, &(footer.len() as u32).to_le_bytes(), MAGIC].concat()
}
