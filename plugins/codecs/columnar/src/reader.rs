//! Brings the chunks of many files to one schema.

use std::{collections::HashSet, sync::Arc};

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{FieldRef, Fields, Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use pipeyard_codec::{BadRecord, Decoded, Decoder, Error, Result, Selection};

use crate::{
    ColumnarChunk, ColumnarEvidence,
    ipc::dead_letter,
    types::{Cast, Fault, Input, cast_columns},
};

/// Decodes the chunks of Parquet and Arrow IPC files.
pub struct ColumnarReader {
    columns: Option<Vec<String>>,
    /// The names that pass both of the selection's lists; `None` if all do.
    included: Option<HashSet<String>>,
}

#[derive(Debug, PartialEq)]
pub struct ColumnarPlan {
    schema: SchemaRef,
}

impl ColumnarReader {
    pub fn new(selection: Selection) -> Self {
        let lists = [selection.columns.clone(), selection.used].into_iter().flatten().map(HashSet::from_iter);
        Self { columns: selection.columns, included: lists.reduce(|a, b| &a & &b) }
    }

    fn includes(&self, field: &FieldRef) -> bool {
        self.included.as_ref().is_none_or(|names| names.contains(field.name()))
    }

    /// The places of the columns to decode, in file order.
    pub(crate) fn select(&self, fields: &Fields) -> Vec<usize> {
        (0..fields.len()).filter(|place| self.includes(&fields[*place])).collect()
    }
}

impl Decoder for ColumnarReader {
    type Chunk = ColumnarChunk;
    type Evidence = ColumnarEvidence;
    type Plan = ColumnarPlan;

    fn survey(&self, chunk: &ColumnarChunk) -> Result<ColumnarEvidence> {
        Ok(ColumnarEvidence::of(&chunk.fields))
    }

    fn merge(&self, evidence: &mut ColumnarEvidence, next: &ColumnarEvidence) -> bool {
        evidence.merge(next)
    }

    fn add_new_fields(&self, evidence: &mut ColumnarEvidence, next: &ColumnarEvidence) -> bool {
        evidence.add_new_fields(next)
    }

    fn plan(&self, evidence: &ColumnarEvidence) -> Result<ColumnarPlan> {
        let known = evidence.fields.iter().flatten();
        let mut fields: Vec<_> = known.filter(|field| self.includes(field)).cloned().collect();
        if let Some(columns) = &self.columns {
            fields.sort_by_cached_key(|field| columns.iter().position(|name| name == field.name()));
        }
        match fields.iter().find_map(|field| evidence.conflicts.get(field.name())) {
            Some(conflict) => {
                Err(Error::Data(format!("{conflict}; read these files apart, or leave the column out with `columns`")))
            }
            None => Ok(ColumnarPlan { schema: Arc::new(Schema::new(fields)) }),
        }
    }

    fn schema(&self, plan: &ColumnarPlan) -> SchemaRef {
        plan.schema.clone()
    }

    fn review(&self, evidence: &ColumnarEvidence) -> Result<Vec<String>> {
        let Some(fields) = &evidence.fields else { return Ok(Vec::new()) };
        match self.columns.iter().flatten().find(|name| fields.find(name).is_none()) {
            Some(name) => {
                let known: Vec<_> = fields.iter().take(50).map(|field| format!("`{}`", field.name())).collect();
                let more = if fields.len() > known.len() { " and more" } else { "" };
                let message = format!("the input has no column `{name}`; it has {}{more}", known.join(", "));
                Err(Error::Option { name: "columns", message })
            }
            None => Ok(Vec::new()),
        }
    }

    fn decode(&self, plan: &ColumnarPlan, chunk: &ColumnarChunk) -> Result<Decoded<ColumnarEvidence>> {
        let selected = self.select(&chunk.fields);
        let own: Fields = selected.iter().map(|place| chunk.fields[*place].clone()).collect();
        let planned = plan.schema.fields();
        let fits = !ColumnarEvidence::of(planned).merge(&ColumnarEvidence::of(&own));

        let stored = chunk.read(&selected)?;
        let mut faults = Vec::new();
        let (mut good, mut good_rows) = (stored.clone(), None::<Vec<usize>>);
        let columns = loop {
            let found = match convert(&good, &own, planned)? {
                Ok(cast) => break cast,
                Err(found) => found,
            };
            let rows = good_rows.get_or_insert_with(|| (0..stored.num_rows()).collect());
            let mut keep = vec![true; rows.len()];
            for fault in found {
                if std::mem::replace(&mut keep[fault.row], false) {
                    faults.push(Fault { row: rows[fault.row], ..fault });
                }
            }
            *rows = rows.iter().zip(&keep).filter(|(_, keep)| **keep).map(|(row, _)| *row).collect();
            good = filter_record_batch(&good, &BooleanArray::from(keep))?;
        };
        let options = RecordBatchOptions::new().with_row_count(Some(good.num_rows()));
        Ok(Decoded {
            batch: RecordBatch::try_new_with_options(plan.schema.clone(), columns, &options)?,
            bad: bad_records(chunk, stored, faults)?,
            evidence: fits.then(|| ColumnarEvidence::of(&chunk.fields)),
            unsettled: false,
        })
    }
}

fn convert(stored: &RecordBatch, own: &Fields, planned: &Fields) -> Cast<Vec<ArrayRef>> {
    let rows = stored.num_rows();
    let columns = match cast_columns(stored.schema_ref().fields(), stored.columns(), rows, own, Input::Stored)? {
        Ok(columns) => columns,
        faults => return Ok(faults),
    };
    cast_columns(own, &columns, rows, planned, Input::Values)
}

fn bad_records(chunk: &ColumnarChunk, mut stored: RecordBatch, mut faults: Vec<Fault>) -> Result<Vec<BadRecord>> {
    // A dead letter holds the whole row, as a replay may select other columns.
    if !faults.is_empty() && stored.num_columns() < chunk.fields.len() {
        stored = chunk.read(&(0..chunk.fields.len()).collect::<Vec<_>>())?;
    }
    faults.sort_by_key(|fault| fault.row);
    let record = |Fault { row, cause }| {
        Ok(BadRecord {
            raw: dead_letter::write(&stored, row, &chunk.fields)?,
            line: chunk.first_row + row as u64 + 1,
            cause,
            kind: "wrong type",
        })
    };
    faults.into_iter().map(record).collect()
}
