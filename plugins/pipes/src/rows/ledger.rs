//! Resuming for a source that has no positions, such as a query: it is read from the top, and known rows are dropped.

use std::collections::{HashMap, HashSet};

use pipeyard_plugin::{Changes, Context, Result, State, documents::Tuple};
use pipeyard_tika::fingerprint;

use super::mapping::Row;

const ROWS: &str = "row/";
const RESULTS: &str = "result/";

/// What earlier runs passed on, by fingerprint. This run only marks it, so a first run holds nothing.
pub struct Ledger {
    /// With whether this run has seen each.
    rows: HashMap<u128, bool>,
    results: HashSet<u128>,
}

impl Ledger {
    pub fn restore(state: &State) -> Result<Self> {
        let prints = |prefix| {
            let parse = |(key, _)| u128::from_str_radix(key, 16).context(|| "the saved state cannot be read");
            state.bytes_under(prefix).map(parse)
        };
        let rows = prints(ROWS).map(|print| Ok((print?, false))).collect::<Result<_>>()?;
        Ok(Self { rows, results: prints(RESULTS).collect::<Result<_>>()? })
    }

    /// The row's version, unless it is known.
    pub fn admit(&mut self, row: &Row, changes: &mut Changes) -> Result<Option<String>> {
        // Neither the order of columns nor a new, empty one changes a row.
        let mut values: Vec<_> = row.iter().filter(|(_, value)| !value.is_null()).collect();
        values.sort_unstable_by_key(|(name, _)| *name);
        let print = fingerprint(&[&serde_json::to_vec(&values)?]);
        if let Some(is_seen) = self.rows.get_mut(&print) {
            *is_seen = true;
            return Ok(None);
        }
        changes.set(format!("{ROWS}{print:x}"), &true)?;
        Ok(Some(format!("{print:x}")))
    }

    /// Lets a tuple replace the result that an earlier form of its row had.
    pub fn stamp(&self, tuple: &mut Tuple, version: String, changes: &mut Changes) -> Result<()> {
        let print = fingerprint(&[tuple.id.as_bytes(), tuple.emit_key().as_bytes()]);
        tuple.version = Some(version);
        if self.results.contains(&print) {
            tuple.again = Some(true);
        }
        changes.set(format!("{RESULTS}{print:x}"), &true)
    }

    /// At the end of the input: forgets the rows that have gone, so that one which changes back counts as changed.
    pub fn forget_unseen(&mut self) -> Changes {
        let mut changes = Changes::default();
        for (print, _) in self.rows.drain().filter(|(_, is_seen)| !is_seen) {
            changes.remove(format!("{ROWS}{print:x}"));
        }
        changes
    }
}
