//! What the files seen so far say of their columns.

use std::{collections::BTreeMap, convert::Infallible};

use arrow_schema::Fields;
use serde::{Deserialize, Serialize};

use crate::types::{add_new_fields, widen_field, widen_fields};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnarEvidence {
    /// The merged columns; `None` before the first file.
    pub(crate) fields: Option<Fields>,
    /// For each column whose types have nothing in common, the first such pair. It matters only if the column is read.
    pub(crate) conflicts: BTreeMap<String, String>,
}

impl ColumnarEvidence {
    pub(crate) fn of(fields: &Fields) -> Self {
        Self { fields: Some(fields.clone()), conflicts: BTreeMap::new() }
    }

    pub(crate) fn merge(&mut self, next: &Self) -> bool {
        let mut conflicts = std::mem::take(&mut self.conflicts);
        let known_conflicts = conflicts.len();
        let changed = self.join(next, |old, new| {
            let Ok(fields) = widen_fields::<Infallible>(old, new, |old, new| {
                Ok(widen_field(old, new, "").unwrap_or_else(|conflict| {
                    conflicts.entry(old.name().clone()).or_insert(conflict);
                    old.clone()
                }))
            });
            fields
        });
        for (column, conflict) in &next.conflicts {
            conflicts.entry(column.clone()).or_insert_with(|| conflict.clone());
        }
        self.conflicts = conflicts;
        changed || self.conflicts.len() > known_conflicts
    }

    pub(crate) fn add_new_fields(&mut self, next: &Self) -> bool {
        self.join(next, add_new_fields)
    }

    fn join(&mut self, next: &Self, join: impl FnOnce(&Fields, &Fields) -> Fields) -> bool {
        let joined = match (&self.fields, &next.fields) {
            (Some(old), Some(new)) if old != new => join(old, new),
            (None, Some(new)) => new.clone(),
            _ => return false,
        };
        self.fields.replace(joined) != self.fields
    }
}
