//! The rows that failed, and why.

use datafusion_common::{
    Result,
    arrow::{
        array::{Array, BooleanBufferBuilder, RecordBatch, UInt32Array},
        buffer::BooleanBuffer,
        compute::take_record_batch,
        util::display::array_value_to_string,
    },
};
use pipeyard_codec::scalar::excerpt;
use pipeyard_plugin::Reject;

/// In row order, with the first cause found for each row.
#[derive(Clone, Default)]
pub struct Faults(Vec<(u32, String)>);

impl FromIterator<(u32, String)> for Faults {
    fn from_iter<I: IntoIterator<Item = (u32, String)>>(faults: I) -> Self {
        let mut faults: Vec<_> = faults.into_iter().collect();
        faults.sort_by_key(|(row, _)| *row);
        faults.dedup_by_key(|(row, _)| *row);
        Self(faults)
    }
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rows(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(row, _)| *row as usize)
    }

    pub fn add(&mut self, later: Self) {
        if !later.is_empty() {
            *self = std::mem::take(&mut self.0).into_iter().chain(later.0).collect();
        }
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.0.retain(|(row, _)| keep(*row));
    }

    pub fn explained(self, context: &str) -> Self {
        Self(self.0.into_iter().map(|(row, cause)| (row, format!("{context}: {cause}"))).collect())
    }

    pub fn mask(&self, len: usize) -> BooleanBuffer {
        let mut mask = BooleanBufferBuilder::new(len);
        mask.append_n(len, false);
        self.rows().for_each(|row| mask.set_bit(row, true));
        mask.finish()
    }

    /// The faults of a column that is made of these rows, which must not fall.
    pub fn gather(&self, rows: &[u32]) -> Self {
        let mut gathered = Vec::new();
        for (row, cause) in &self.0 {
            let copies = rows.partition_point(|other| other < row)..rows.partition_point(|other| other <= row);
            gathered.extend(copies.map(|position| (position as u32, cause.clone())));
        }
        Self(gathered)
    }

    /// The reverse of `gather`.
    pub fn scatter(self, rows: &[u32]) -> Self {
        self.0.into_iter().map(|(position, cause)| (rows[position as usize], cause)).collect()
    }

    pub fn reject(self, batch: &RecordBatch) -> Result<Vec<Reject>> {
        self.reject_as(batch, |_| None)
    }

    /// `kind` names a row's cause for the metrics.
    pub fn reject_as<'a>(self, batch: &RecordBatch, kind: impl Fn(u32) -> Option<&'a str>) -> Result<Vec<Reject>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        // A copy, so that rejects do not keep their whole batch in memory.
        let rows = match batch.num_columns() {
            0 => batch.clone(),
            _ => take_record_batch(batch, &self.0.iter().map(|(row, _)| *row).collect::<UInt32Array>())?,
        };
        let mut start = 0;
        let reject = |alike: &[(u32, String)]| {
            start += alike.len();
            let reject = Reject::rows(rows.slice(start - alike.len(), alike.len()), &alike[0].1);
            Reject { kind: kind(alike[0].0).map(Into::into), ..reject }
        };
        Ok(self.0.chunk_by(|a, b| a.1 == b.1).map(reject).collect())
    }
}

/// One value, for a message.
pub fn shown(array: &dyn Array, row: usize) -> String {
    if array.is_null(row) || array.data_type().is_null() {
        return "null".into();
    }
    format!("`{}`", excerpt(array_value_to_string(array, row).unwrap_or_default().as_bytes()))
}
