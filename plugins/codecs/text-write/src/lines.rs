//! What the two formats share as files of lines.

use std::ops::Range;

use arrow_array::RecordBatch;
use pipeyard_codec::{Block, ReadAt, Reopened, Result};

use crate::cells::Text;

/// Encodes each batch with `write`.
pub fn block(batches: &[RecordBatch], write: impl Fn(&RecordBatch, &mut Text) -> Result<()>) -> Result<Block> {
    let mut text = Text::default();
    for batch in batches {
        write(batch, &mut text)?;
    }
    Ok(Block { bytes: text.into_bytes(), index: Vec::new() })
}

/// Calls `write` for runs of rows whose printed cells fit the cache.
pub fn in_strips(batch: &RecordBatch, text: &mut Text, mut write: impl FnMut(Range<usize>, &mut Text)) {
    const STRIP_CELLS: usize = 2048;
    const MAX_GUESS_BYTES: usize = 16 << 20;
    let (rows, before) = (batch.num_rows(), text.len());
    let strip = (STRIP_CELLS / batch.num_columns().max(1)).clamp(32, 256);
    for start in (0..rows).step_by(strip) {
        write(start..rows.min(start + strip), text);
        if start == 0 && rows > strip {
            let guess = (text.len() - before).saturating_mul(rows / strip).min(MAX_GUESS_BYTES);
            text.reserve(guess + guess / 8);
        }
    }
}

/// Keeps all of `file`, and ends its last line unless it has none after its first `preamble` bytes.
pub fn reopen(file: &dyn ReadAt, preamble: usize, line_end: &[u8]) -> Result<Reopened> {
    let size = file.size();
    let mend: &[u8] = if size <= preamble as u64 {
        b""
    } else {
        match file.read_at(size - 1, 1)?[..] {
            [b'\n'] => b"",
            [b'\r'] => b"\n",
            _ => line_end,
        }
    };
    Ok(Reopened { kept_bytes: size, mend: mend.to_vec(), blocks: Vec::new() })
}
