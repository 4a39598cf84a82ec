//! Which ranges of an object to fetch and to keep.
//!
//! Reads that continue one another form a run. A run is read ahead by as much as it has grown, and never into bytes
//! that were read before. So text streams at once, and a few columns of a Parquet file do not pull in all the others.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use pipeyard_plugin::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For all the open objects of a store together.
const BUDGET_BYTES: usize = 24 << 20;
const MOST_AHEAD_BYTES: u64 = 20 << 20;
const SMALLEST_AHEAD_PIECE_BYTES: u64 = 256 << 10;
const LARGEST_PIECE_BYTES: u64 = 4 << 20;
/// Bytes that were read are kept a little longer, since reads overlap.
const KEPT_BYTES: u64 = 4 << 20;
const MOST_KEPT_EXTENTS: usize = 64;
/// What was read ahead is given up once this much was read elsewhere.
const STALE_AFTER_BYTES: u64 = 64 << 20;

pub fn budget() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(BUDGET_BYTES))
}

struct Extent<T> {
    end: u64,
    content: T,
    /// When a read last took it or was heading for it.
    touched: u64,
    share_of_budget: Option<OwnedSemaphorePermit>,
}

pub struct Extents<T> {
    size: u64,
    /// By start. They never overlap.
    held: BTreeMap<u64, Extent<T>>,
    /// The start and end of each run.
    runs: BTreeMap<u64, u64>,
    /// Counts the bytes read.
    clock: u64,
    budget: Arc<Semaphore>,
}

impl<T: Clone> Extents<T> {
    pub fn new(size: u64, whole: Option<T>, budget: Arc<Semaphore>) -> Self {
        let whole = whole.map(|content| (0, Extent { end: size, content, touched: 0, share_of_budget: None }));
        Self { size, held: whole.into_iter().collect(), runs: BTreeMap::new(), clock: 0, budget }
    }

    /// The extents that cover `wanted`, each with its start. Calls `fetch` for those that it lacks, and for later ones.
    pub fn read(
        &mut self,
        wanted: Range<u64>,
        mut fetch: impl FnMut(Range<u64>) -> Result<T>,
    ) -> Result<Vec<(u64, T)>> {
        self.clock += wanted.end - wanted.start;
        let (mut covering, mut at) = (Vec::new(), wanted.start);
        while at < wanted.end {
            if let Some((start, extent)) = self.touch(at) {
                covering.push((start, extent.content.clone()));
                at = extent.end;
            } else {
                let gap = self.gap(at, wanted.end.min(at + LARGEST_PIECE_BYTES));
                self.hold(gap.clone(), fetch(gap)?, None);
            }
        }
        let run = self.join_run(wanted.clone());
        if run.end == wanted.end && (run.start < wanted.start || run.start == 0) {
            self.read_ahead(run, fetch)?;
        }
        self.let_go();
        Ok(covering)
    }

    fn read_ahead(&mut self, run: Range<u64>, mut fetch: impl FnMut(Range<u64>) -> Result<T>) -> Result<()> {
        // Whoever starts at the very top is likely to read on to the end.
        let ahead = ((run.end - run.start) * if run.start == 0 { 4 } else { 1 }).min(MOST_AHEAD_BYTES);
        let piece = (ahead / 4).clamp(SMALLEST_AHEAD_PIECE_BYTES, LARGEST_PIECE_BYTES);
        let next_run = self.runs.range(run.end..).next().map_or(self.size, |(start, _)| *start);
        let mut at = run.end;
        while at < next_run.min(run.end + ahead) {
            if let Some((_, extent)) = self.touch(at) {
                at = extent.end;
                continue;
            }
            let gap = self.gap(at, next_run.min(at + piece));
            let share = self.budget.clone().try_acquire_many_owned((gap.end - gap.start) as u32).ok();
            if share.is_none() || gap.end > run.end + ahead {
                break;
            }
            self.hold(gap.clone(), fetch(gap)?, share);
        }
        Ok(())
    }

    fn touch(&mut self, at: u64) -> Option<(u64, &Extent<T>)> {
        let (start, extent) = self.held.range_mut(..=at).next_back().filter(|(_, extent)| at < extent.end)?;
        extent.touched = self.clock;
        Some((*start, extent))
    }

    fn gap(&self, start: u64, end: u64) -> Range<u64> {
        start..self.held.range(start..end).next().map_or(end, |(next, _)| *next)
    }

    fn hold(&mut self, range: Range<u64>, content: T, share_of_budget: Option<OwnedSemaphorePermit>) {
        self.held.insert(range.start, Extent { end: range.end, content, touched: self.clock, share_of_budget });
    }

    fn join_run(&mut self, mut run: Range<u64>) -> Range<u64> {
        while let Some((&start, &end)) = self.runs.range(..=run.end).next_back().filter(|(_, end)| **end >= run.start) {
            self.runs.remove(&start);
            run = run.start.min(start)..run.end.max(end);
        }
        self.runs.insert(run.start, run.end);
        run
    }

    fn let_go(&mut self) {
        let mut used = Vec::new();
        self.held.retain(|&start, extent| {
            if self.runs.range(..=start).next_back().is_some_and(|(_, end)| extent.end <= *end) {
                extent.share_of_budget = None;
                used.extend((extent.touched < self.clock).then_some((extent.touched, start, extent.end - start)));
            }
            self.clock - extent.touched <= STALE_AFTER_BYTES
        });
        used.sort_unstable();
        let mut kept = 0;
        for (count, (_, start, length)) in used.into_iter().rev().enumerate() {
            kept += length;
            if kept > KEPT_BYTES || count >= MOST_KEPT_EXTENTS {
                self.held.remove(&start);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    /// Checks that each read is covered in bounded memory. Gives the ranges fetched, and how many reads had to wait.
    fn simulate(size: u64, reads: impl IntoIterator<Item = Range<u64>>) -> (Vec<Range<u64>>, usize) {
        let (mut extents, mut fetched, mut waits) = (Extents::new(size, None, budget()), Vec::new(), 0);
        for wanted in reads {
            let before = fetched.len();
            let fetch = |range: Range<u64>| {
                fetched.push(range.clone());
                Ok(range)
            };
            let covering = extents.read(wanted.clone(), fetch).unwrap();
            assert!(covering[0].0 <= wanted.start && wanted.end <= covering[covering.len() - 1].1.end);
            assert!(covering.windows(2).all(|pair| pair[0].1.end == pair[1].0 && pair[1].0 == pair[1].1.start));
            assert!(extents.held.iter().map(|(start, extent)| extent.end - start).sum::<u64>() <= 44 * MB);
            waits += usize::from(fetched.get(before).is_some_and(|range| range.start < wanted.end));
        }
        assert!(fetched.iter().all(|range| range.start < range.end && range.end <= size));
        (fetched, waits)
    }

    fn total(ranges: &[Range<u64>]) -> u64 {
        ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// Row groups of ten columns, each read in turns of `step`.
    fn by_column(groups: u64, column_bytes: u64, step: u64, columns: &[u64]) -> Vec<Range<u64>> {
        let mut reads = Vec::new();
        for (group, offset) in
            (0..groups).flat_map(|group| (0..column_bytes).step_by(step as usize).map(move |at| (group, at)))
        {
            let starts = columns.iter().map(|column| 4 + (group * 10 + column) * column_bytes + offset);
            reads.extend(starts.map(|start| start..start + step));
        }
        reads
    }

    #[test]
    fn text_is_fetched_once_and_ahead_of_time() {
        let size = 500 * MB + 17;
        let steps = (8 * MB - 90..size).step_by(MB as usize - 90).map(|start| start..size.min(start + MB));
        let (fetched, waits) = simulate(size, std::iter::once(0..8 * MB).chain(steps));
        assert_eq!((total(&fetched), waits), (size, 1));
        assert!(fetched.len() < 130);
    }

    #[test]
    fn all_columns_are_fetched_once() {
        for (column_bytes, step) in [(MB / 4, MB / 16), (3 * MB, MB), (40 * MB, MB / 2)] {
            let reads = by_column(8, column_bytes, step, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
            let (fetched, waits) = simulate(4 + total(&reads), reads.clone());
            assert_eq!(total(&fetched), total(&reads));
            assert!(waits < reads.len() / 2, "{waits} of {} reads waited", reads.len());
        }
    }

    #[test]
    fn one_column_does_not_pull_in_the_others() {
        for (column_bytes, step) in [(MB, MB), (6 * MB, MB), (50 * MB, MB)] {
            let reads = by_column(20, column_bytes, step, &[3]);
            assert!(total(&simulate(4 + 200 * column_bytes, reads.clone()).0) <= 2 * total(&reads));
        }
    }

    #[test]
    fn any_read_is_covered() {
        let mut random = fastrand::Rng::with_seed(1);
        let reads = (0..3000).map(|_| random.u64(..99 * MB)).map(|start| start..start + 1 + start % MB);
        assert!(!simulate(100 * MB, reads.collect::<Vec<_>>()).0.is_empty());
    }
}
