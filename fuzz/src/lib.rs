//! Reads text as a file source does, for the CSV and JSON targets.

use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use pipeyard_codec::{BadRecord, Encoder, Result, TextChunk, TextFormat};

#[derive(Debug, PartialEq)]
pub struct Table {
    pub rows: RecordBatch,
    pub bad: Vec<BadRecord>,
    pub remarks: Vec<String>,
}

/// Reads a file whole and in small chunks, which must come to the same. `None` if it is refused.
pub fn read(format: &impl TextFormat, file: &[u8]) -> Option<Table> {
    let whole = read_in_steps(format, file, file.len().max(1)).ok();
    assert_eq!(read_in_steps(format, file, 1 + file.len() / 12).ok(), whole);
    whole
}

pub fn write(encoder: &impl Encoder, rows: &RecordBatch) -> Vec<u8> {
    let block = encoder.block(std::slice::from_ref(rows)).expect("what was read can be written");
    [encoder.header(rows.schema_ref()).unwrap(), block.bytes].concat()
}

fn read_in_steps<T: TextFormat>(format: &T, file: &[u8], step: usize) -> Result<Table> {
    let chunks = cut(format, file, step)?;
    let mut evidence = T::Evidence::default();
    for chunk in &chunks {
        format.merge(&mut evidence, &format.survey(chunk)?);
    }
    let plan = format.plan(&evidence)?;
    let (mut batches, mut bad) = (Vec::new(), Vec::new());
    for chunk in &chunks {
        let decoded = format.decode(&plan, chunk)?;
        decoded.batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        if let Some(more) = &decoded.evidence {
            format.merge(&mut evidence, more);
        }
        batches.push(decoded.batch);
        bad.extend(decoded.bad);
    }
    assert!(format.plan(&evidence)? == plan, "decoding found what the survey did not");
    let rows = arrow_select::concat::concat_batches(&format.schema(&plan), &batches).unwrap();
    Ok(Table { rows, bad, remarks: format.review(&evidence)? })
}

/// Cuts a file that arrives `step` bytes at a time.
fn cut<T: TextFormat>(format: &T, file: &[u8], step: usize) -> Result<Vec<T::Chunk>> {
    let ends = |from: usize| (from..file.len()).step_by(step).skip(1).chain([file.len()]);
    let head = ends(0).find_map(|end| format.head("file", &file[..end], end == file.len()).transpose());
    let Some(head) = head.transpose()? else { return Ok(Vec::new()) };
    let (layout, mut start, mut chunks) = (Arc::new(head.layout), head.body_offset, Vec::new());
    let mut first_line = 1 + format.count_lines(&layout, &file[..start]);
    let mut add = |text: &[u8]| {
        chunks.push(TextChunk { layout: layout.clone(), text: Bytes::copy_from_slice(text), first_line });
        first_line += format.count_lines(&layout, text);
    };
    for end in ends(start) {
        let length = format.whole_records(&layout, &file[start..end]);
        if length > 0 {
            add(&file[start..start + length]);
            start += length;
        }
    }
    add(&file[start..]);
    Ok(chunks)
}
