//! Tumbling and sliding windows. A row is added to one pane, and a window adds up its panes as it closes.

use std::collections::BTreeMap;

use super::{
    groups::{BATCH_ROWS, Columns, Groups, PREFIX, Store, absorb_totals, gather_totals},
    options::Grid,
};
use crate::state::KeySet;

struct Table {
    set: KeySet,
    totals: Columns,
}

impl Table {
    fn absorb(&mut self, groups: &Groups) {
        let targets = self.set.number(&groups.keys);
        absorb_totals(&mut self.totals, &groups.totals, &targets, self.set.len());
    }

    fn gather(&self, groups: &[u32]) -> Groups {
        Groups { keys: self.set.keys.gather(groups), spans: Vec::new(), totals: gather_totals(&self.totals, groups) }
    }

    fn start_of(&self, group: u32) -> i64 {
        i64::from_le_bytes(self.set.keys.prefix::<PREFIX>(group as usize))
    }
}

pub struct Panes {
    grid: Grid,
    table: Table,
    /// By each pane's start, its groups in the order that their keys first came.
    panes: BTreeMap<i64, Vec<u32>>,
    live: usize,
}

impl Panes {
    pub fn new(grid: Grid, totals: Columns) -> Self {
        Self { grid, table: Table { set: KeySet::default(), totals }, panes: BTreeMap::new(), live: 0 }
    }

    /// `groups` are those of whole windows, and `starts` says of which.
    fn give(&self, groups: &[u32], starts: &[i64], give: &mut dyn FnMut(Groups)) {
        let mut give_all = |table: &Table, groups: &[u32]| {
            for groups in groups.chunks(BATCH_ROWS) {
                let starts = groups.iter().map(|&group| table.start_of(group));
                give(Groups {
                    spans: starts.map(|start| (start, start + self.grid.size)).collect(),
                    ..table.gather(groups)
                });
            }
        };
        if self.grid.pane == self.grid.size {
            return give_all(&self.table, groups);
        }
        let mut windows = Table { set: KeySet::default(), totals: gather_totals(&self.table.totals, &[]) };
        for (groups, starts) in groups.chunks(BATCH_ROWS).zip(starts.chunks(BATCH_ROWS)) {
            let panes = self.table.gather(groups);
            let keys = panes.keys.with_prefixes(starts.iter().map(|start| start.to_le_bytes()));
            windows.absorb(&Groups { keys, ..panes });
        }
        give_all(&windows, &(0..windows.set.len() as u32).collect::<Vec<_>>());
    }

    fn forget_through(&mut self, closed: i64) {
        while let Some(pane) = self.panes.first_entry().filter(|pane| self.grid.last_end(*pane.key()) <= closed) {
            self.live -= pane.remove().len();
        }
    }
}

impl Store for Panes {
    fn absorb(&mut self, groups: &Groups) {
        let known = self.table.set.len();
        self.table.absorb(groups);
        let new: Vec<u32> = (known as u32..self.table.set.len() as u32).collect();
        for run in new.chunk_by(|a, b| self.table.start_of(*a) == self.table.start_of(*b)) {
            self.panes.entry(self.table.start_of(run[0])).or_default().extend(run);
        }
        self.live += new.len();
    }

    fn close(&mut self, from: i64, to: i64, give: &mut dyn FnMut(Groups)) {
        let (mut closed, mut groups, mut starts) = (from, Vec::new(), Vec::new());
        self.forget_through(closed);
        while let Some(end) = self.panes.keys().next().map(|first| self.grid.first_end(closed.max(*first)))
            && end <= to
        {
            let start = end - self.grid.size;
            groups.extend(self.panes.range(start..end).flat_map(|(_, groups)| groups));
            starts.resize(groups.len(), start);
            if groups.len() >= BATCH_ROWS {
                self.give(&std::mem::take(&mut groups), &std::mem::take(&mut starts), give);
            }
            closed = end;
            self.forget_through(closed);
        }
        self.give(&groups, &starts, give);
    }

    fn last_end(&self) -> Option<i64> {
        self.panes.keys().next_back().map(|last| self.grid.last_end(*last))
    }

    fn export(&self) -> Groups {
        self.table.gather(&self.panes.values().flatten().copied().collect::<Vec<_>>())
    }

    fn is_sparse(&self) -> bool {
        self.table.set.len() > 2 * self.live
    }
}
