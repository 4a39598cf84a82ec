//! The parallel half of a file source: pieces to batches, and bad records to rejects that can be replayed.

use std::sync::Arc;

use pipeyard_codec::Decoder;
use pipeyard_plugin::{Changes, Chunk, Context, Decoded, Records, Reject, Result, join_batches};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ChunkOf, FileFormat, Piece, partitions::PartitionColumns};
use crate::{data_error, typer::Typer};

/// Where a piece came from.
struct Origin {
    name: String,
    /// For a dead letter, where it first stood.
    position: Option<String>,
    /// See [`Piece::lines_from`].
    lines_from: u64,
}

pub fn line_name(line: u64, counted_from: u64) -> String {
    if counted_from == 0 { line.to_string() } else { format!("{line} (counted from byte {counted_from})") }
}

impl Origin {
    fn place<F: FileFormat>(&self, line: u64) -> String {
        self.position.clone().unwrap_or_else(|| format!("{}{}{}", self.name, F::UNIT, line_name(line, self.lines_from)))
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
    origins: Vec<Origin>,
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

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.origins.iter().map(|origin| origin.name.as_str())
    }

    /// Settles the types by these pieces, and decodes none of them.
    pub fn teach(self, typer: &Typer<F::Decoder>, changes: &mut Changes) -> Result<()> {
        let survey = |(chunk, file)| typer.decoder.survey(chunk).map_err(|error| data_error(error).context(file));
        typer.learn(&self.chunks.iter().zip(self.files()).map(survey).collect::<Result<Vec<_>>>()?, changes)
    }

    pub fn push(&mut self, piece: Piece<ChunkOf<F>>, name: &str) {
        let origin = Origin { name: name.into(), position: None, lines_from: piece.lines_from };
        self.position.get_or_insert_with(|| origin.place::<F>(piece.start));
        self.chunks.push(piece.chunk);
        self.origins.push(origin);
    }

    pub fn revive(options: &F, rejects: Vec<Reject>) -> Result<Self> {
        let mut pieces = Self::default();
        for reject in rejects {
            let (bytes, context) = reject.raw_parts()?;
            let context: LetterContext = serde_json::from_str(context).context(|| "a dead letter's context")?;
            pieces.chunks.push(options.revive(bytes.clone(), context.layout)?);
            pieces.origins.push(Origin { name: context.file, position: reject.position, lines_from: 0 });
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
                    let context: Arc<str> = serde_json::to_string(&context)?.into();
                    let reject = |bad: pipeyard_codec::BadRecord| {
                        Reject::raw(origin.place::<F>(bad.line), bad.raw, context.clone(), bad.cause).of_kind(bad.kind)
                    };
                    records.rejects.extend(bad.into_iter().map(reject));
                }
            }
            records.batches = join_batches(&records.batches)?;
            let mut decoded = Decoded::from(records);
            (decoded.changes, decoded.widened) = (typed.changes, typed.widened);
            Ok(decoded)
        });
        chunk.position = position;
        chunk
    }
}
