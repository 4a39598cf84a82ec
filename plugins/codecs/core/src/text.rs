use std::sync::Arc;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Decoder, Result};

/// A text format whose files can be cut between records without decoding them.
///
/// It sees bytes that are already inflated and meant to be UTF-8. A leading UTF-8 BOM is its own to skip.
pub trait TextFormat: Decoder<Chunk = TextChunk<<Self as TextFormat>::Layout>> {
    /// What one file's chunks need to be decoded, such as its header and delimiter. It is stored in checkpoints
    /// and dead letters.
    type Layout: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Reads the top of a file. `name` is the file's name without a compression ending. `complete` says that no
    /// more bytes are at hand. `None` asks for more bytes or, if complete, says that the file has no content.
    fn head(&self, name: &str, top: &[u8], complete: bool) -> Result<Option<Head<Self::Layout>>>;

    /// `text` starts at a record boundary. Gives the length of its longest prefix of ended records, 0 if none.
    /// This runs serially. What is left at the end of a file becomes its last chunk.
    fn whole_records(&self, layout: &Self::Layout, text: &[u8]) -> usize;

    /// How many lines end in `text`.
    fn count_lines(&self, layout: &Self::Layout, text: &[u8]) -> u64;
}

pub struct Head<L> {
    pub layout: L,
    /// Where the first record starts.
    pub body_offset: usize,
    /// For the user, such as a title that was passed over.
    pub remarks: Vec<String>,
}

/// Whole records of one file. Only a file's last record, or a dead letter, may lack its line end.
pub struct TextChunk<L> {
    pub layout: Arc<L>,
    pub text: Bytes,
    /// The line on which `text` starts, from 1.
    pub first_line: u64,
}
