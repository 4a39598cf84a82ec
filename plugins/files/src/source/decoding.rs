//! The parallel half of a file source: pieces to batches, and bad records to rejects that can be replayed.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use arrow_schema::{DataType, Field, Schema};
use pipeyard_codec::Selection;
use pipeyard_plugin::{Chunk, Context, Decoded, Error, Payload, Records, Reject, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ChunkOf, FileFormat, Piece};
use crate::{data_error, hive, location, typer::Typer};

/// Where a piece came from.
pub struct Origin {
    pub name: String,
    /// For a dead letter, where it first stood.
    position: Option<String>,
}

impl Origin {
    pub fn of_file(url: &str) -> Self {
        Self { name: if url == "-" { "stdin".into() } else { location::public(url) }, position: None }
    }

    fn place<F: FileFormat>(&self, line: u64) -> String {
        self.position.clone().unwrap_or_else(|| format!("{}{}{line}", self.name, F::UNIT))
    }
}

/// A dead letter's context.
#[derive(Serialize, Deserialize)]
struct LetterContext {
    file: String,
    layout: Value,
}

pub struct Pieces<F: FileFormat> {
    chunks: Vec<ChunkOf<F>>,
    origins: Vec<Arc<Origin>>,
    position: Option<String>,
}

impl<F: FileFormat> Default for Pieces<F> {
    fn default() -> Self {
        Self { chunks: Vec::new(), origins: Vec::new(), position: None }
    }
}

impl<F: FileFormat> Pieces<F> {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn push(&mut self, piece: Piece<ChunkOf<F>>, origin: Arc<Origin>) {
        self.position.get_or_insert_with(|| origin.place::<F>(piece.start));
        self.chunks.push(piece.chunk);
        self.origins.push(origin);
    }

    pub fn revive(options: &F, rejects: Vec<Reject>) -> Result<Self> {
        let mut pieces = Self::default();
        for Reject { position, payload, .. } in rejects {
            let Payload::Raw { bytes, context } = payload else {
                return Err(Error::new("this is no source's dead letter"));
            };
            let context: LetterContext = serde_json::from_str(&context).context(|| "a dead letter's context")?;
            pieces.chunks.push(options.revive(bytes, context.layout)?);
            pieces.origins.push(Arc::new(Origin { name: context.file, position }));
        }
        Ok(pieces)
    }

    pub fn into_chunk(self, typer: &Arc<Typer<F::Decoder>>, partitions: &Arc<PartitionColumns>) -> Chunk {
        let Self { chunks, origins, position } = self;
        let (ticket, partitions) = ((!chunks.is_empty()).then(|| typer.ticket()), partitions.clone());
        let mut chunk = Chunk::new(move || {
            let Some(ticket) = ticket else { return Ok(Decoded::default()) };
            let typed = ticket.decode(&chunks, &|index, error| data_error(error).context(&origins[index].name))?;
            let mut records = Records::default();
            for ((batch, bad), (chunk, origin)) in typed.pieces.into_iter().zip(chunks.iter().zip(&origins)) {
                records.batches.push(partitions.add_to(batch, &origin.name)?);
                if !bad.is_empty() {
                    let context = LetterContext { file: origin.name.clone(), layout: F::layout(chunk)? };
                    let context = serde_json::to_string(&context)?;
                    let reject = |bad: pipeyard_codec::BadRecord| {
                        Reject::raw(origin.place::<F>(bad.line), bad.raw, context.clone(), bad.cause)
                    };
                    records.rejects.extend(bad.into_iter().map(reject));
                }
            }
            if records.batches.len() > 1 {
                let joined = |alike: &[RecordBatch]| arrow_select::concat::concat_batches(alike[0].schema_ref(), alike);
                let alike = records.batches.chunk_by(|a, b| a.schema_ref() == b.schema_ref());
                records.batches = alike.map(joined).collect::<Result<_, _>>()?;
            }
            let mut decoded = Decoded::from(records);
            (decoded.changes, decoded.widened) = (typed.changes, typed.widened);
            Ok(decoded)
        });
        chunk.position = position;
        chunk
    }
}

/// Text columns for `column=value` folders below the source's own, where the files do not have those columns.
pub struct PartitionColumns {
    root: String,
    names: Vec<String>,
    /// The user's `columns`.
    order: Option<Vec<String>>,
}

impl PartitionColumns {
    /// Also keeps the decoder from insisting on these columns, since the files may lack them.
    pub fn find<'a>(root: &str, files: impl Iterator<Item = &'a str>, selection: &mut Selection) -> Self {
        let mut names: Vec<String> = Vec::new();
        for (name, _) in files.filter_map(|file| file.strip_prefix(root)).flat_map(hive::partition_values) {
            if !names.contains(&name) && selection.includes(&name) {
                names.push(name);
            }
        }
        let order = selection.columns.clone().filter(|_| !names.is_empty());
        if order.is_some() {
            let listed = selection.columns.take().unwrap_or_default();
            selection.used = Some(listed.into_iter().filter(|name| selection.includes(name)).collect());
        }
        Self { root: root.into(), names, order }
    }

    fn add_to(&self, batch: RecordBatch, file: &str) -> Result<RecordBatch> {
        let values: Vec<_> = file.strip_prefix(&self.root).into_iter().flat_map(hive::partition_values).collect();
        if self.names.is_empty() {
            return Ok(batch);
        }
        let (schema, mut columns, rows) = batch.into_parts();
        let mut fields = schema.fields().to_vec();
        for name in self.names.iter().filter(|name| schema.field_with_name(name).is_err()) {
            let value = values.iter().rfind(|(column, _)| column == name).and_then(|(_, value)| value.as_deref());
            fields.push(Arc::new(Field::new(name, DataType::Utf8, true)));
            columns.push(Arc::new(std::iter::repeat_n(value, rows).collect::<StringArray>()) as ArrayRef);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
        let Some(order) = &self.order else { return Ok(batch) };
        let indices = order.iter().map(|name| batch.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>();
        Ok(batch.project(&indices.context(|| "`columns`")?)?)
    }
}
