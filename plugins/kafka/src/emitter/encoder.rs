//! Turns rows into keys and values, on any thread.

use arrow_array::{Array, LargeBinaryArray, RecordBatch, cast::AsArray};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;
use pipeyard_plugin::{
    Encode, Encoded, Error, FormatHandle, Messages, Reject, Result,
    documents::{DocumentResult, ResultForm},
};
use serde_json::{Map, Value};

use super::limits::Limits;
use crate::native::Outgoing;

pub struct Encoder {
    /// `None` for the results of documents.
    pub format: Option<FormatHandle>,
    pub key_column: Option<String>,
    pub limits: Limits,
}

/// The messages of one batch.
pub struct Piece {
    keys: Option<LargeBinaryArray>,
    values: Messages,
    /// For each value, its row; `None` if it was rejected.
    rows: Vec<Option<usize>>,
}

impl Piece {
    fn key(&self, row: usize) -> Option<&[u8]> {
        self.keys.as_ref().filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row))
    }

    pub fn messages(&self) -> Vec<Outgoing<'_>> {
        self.values.iter().zip(&self.rows).filter_map(|(value, row)| Some((self.key((*row)?), value))).collect()
    }
}

impl Encode for Encoder {
    type Block = Vec<Piece>;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Encoded<Self::Block>> {
        let mut encoded = Encoded { block: Vec::new(), bytes: 0, rejects: Vec::new() };
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            let piece = match &self.format {
                Some(format) => self.records(format, batch, &mut encoded.rejects)?,
                None => self.documents(batch, &mut encoded.rejects)?,
            };
            encoded.bytes += piece.values.data().len() + piece.keys.as_ref().map_or(0, |keys| keys.value_data().len());
            encoded.block.push(piece);
        }
        Ok(encoded)
    }
}

impl Encoder {
    fn records(&self, format: &FormatHandle, batch: &RecordBatch, rejects: &mut Vec<Reject>) -> Result<Piece> {
        let keys = self.key_column.as_ref().map(|name| keys(batch, name)).transpose()?;
        let formatted = format.encode(&batch.clone().into())?;
        if formatted.messages.len() + formatted.bad.len() != batch.num_rows() {
            return Err(Error::new("the format did not give one message for each row"));
        }
        rejects.extend(formatted.bad.iter().map(|(row, cause)| Reject::row(batch, *row, cause)));
        let mut piece = Piece { keys, values: formatted.messages, rows: Vec::new() };
        let mut bad = formatted.bad.iter().peekable();
        let good_rows = (0..batch.num_rows()).filter(|row| bad.next_if(|(bad, _)| bad == row).is_none());
        let judge = |(row, value)| {
            let Some(cause) = self.limits.refusal(piece.key(row), value) else { return Some(row) };
            rejects.push(Reject::row(batch, row, cause));
            None
        };
        piece.rows = good_rows.zip(piece.values.iter()).map(judge).collect();
        Ok(piece)
    }

    /// A document's messages are all sent, or none.
    fn documents(&self, batch: &RecordBatch, rejects: &mut Vec<Reject>) -> Result<Piece> {
        let results = DocumentResult::all(batch)?;
        let (mut values, mut rows) = (Vec::new(), Vec::new());
        for (row, result) in results.iter().enumerate() {
            let messages = match result.form {
                ResultForm::Text | ResultForm::Unpacked => vec![result.bytes.to_vec()],
                ResultForm::Maps => {
                    let maps = result.maps()?.into_iter().map(|map| {
                        let firsts = map
                            .into_iter()
                            .filter_map(|(name, all)| Some((name, all.as_slice().first()?.clone().into())));
                        serde_json::to_vec(&firsts.collect::<Map<String, Value>>())
                    });
                    maps.collect::<Result<_, _>>()?
                }
            };
            match messages.iter().find_map(|value| self.limits.refusal(Some(result.key.as_bytes()), value)) {
                Some(cause) => rejects.push(Reject::row(batch, row, cause)),
                None => {
                    rows.extend(std::iter::repeat_n(Some(row), messages.len()));
                    values.extend(messages);
                }
            }
        }
        let keys = LargeBinaryArray::from_iter_values(results.iter().map(|result| &result.key));
        Ok(Piece { keys: Some(keys), values: values.into_iter().collect(), rows })
    }
}

fn keys(batch: &RecordBatch, name: &str) -> Result<LargeBinaryArray> {
    let missing = || Error::new(format!("`keyColumn` is `{name}`, which these records lack"));
    let mut column = batch.column_by_name(name).ok_or_else(missing)?.clone();
    let mut kind = column.data_type();
    if let DataType::Dictionary(_, values) = kind {
        kind = values;
    }
    if kind.is_nested() {
        return Err(Error::new(format!("`keyColumn` is `{name}`, whose type is {kind}: a key must be a single value")));
    }
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    if let DataType::Timestamp(unit, Some(_)) = kind {
        column = cast_with_options(&column, &DataType::Timestamp(*unit, Some("+00:00".into())), &exactly)?;
    } else if kind.is_binary() {
        return Ok(cast_with_options(&column, &DataType::LargeBinary, &exactly)?.as_binary().clone());
    }
    Ok(cast_with_options(&column, &DataType::LargeUtf8, &exactly)?.as_string::<i64>().clone().into())
}
