//! Sums one batch up by key and time, leaving out its late rows.

use datafusion_common::Result;

use super::{
    groups::{Groups, PREFIX},
    layout::{Evaluated, Layout},
    options::Shape,
    running::NO_GROUP,
};
use crate::state::{KeySet, Keys};

/// If nearly all of a batch's first rows have keys of their own, looking for repeats in the rest would not pay.
const SAMPLE_ROWS: usize = if cfg!(test) { 4 } else { 1024 };

pub struct Summary {
    pub groups: Groups,
    pub late: Vec<u32>,
    /// The summary stands as long as windows are closed through less than this.
    pub deadline: i64,
    /// How far windows are closed after the batch.
    pub closed: i64,
}

/// Which rows count, decided row by row so that it does not matter where the batch begins.
struct Admitted {
    rows: Vec<u32>,
    /// For each of `rows`, the start of its pane.
    panes: Vec<i64>,
    late: Vec<u32>,
    deadline: i64,
    closed: i64,
}

fn admit(shape: Shape, lateness: Option<i64>, batch: &Evaluated, closed: i64) -> Admitted {
    let len = batch.times.len();
    let (rows, panes) = (Vec::with_capacity(len), Vec::with_capacity(len));
    let mut admitted = Admitted { rows, panes, late: Vec::new(), deadline: i64::MAX, closed };
    let (mut pane, mut deadline) = (0..0, 0);
    for row in (!&batch.faults.mask(len)).set_indices() {
        let time = batch.times[row];
        match shape {
            // A row from before the watermark could belong to a session that has been given out.
            Shape::Sessions { .. } => deadline = time + 1,
            Shape::Fixed(grid) if !pane.contains(&time) => {
                let start = time - time.rem_euclid(grid.pane);
                (pane, deadline) = (start..start + grid.pane, grid.first_end(time));
            }
            Shape::Fixed(_) => {}
        }
        if deadline <= admitted.closed {
            admitted.late.push(row as u32);
            continue;
        }
        admitted.rows.push(row as u32);
        admitted.panes.push(pane.start);
        admitted.deadline = admitted.deadline.min(deadline);
        admitted.closed = lateness.map_or(admitted.closed, |lateness| admitted.closed.max(time - lateness));
    }
    admitted
}

impl Summary {
    /// With a `lateness`, the rows themselves close windows.
    pub fn new(shape: Shape, lateness: Option<i64>, layout: &Layout, batch: &Evaluated, closed: i64) -> Result<Self> {
        let Admitted { rows, panes, late, deadline, closed } = admit(shape, lateness, batch, closed);
        let prefixed = rows.iter().zip(panes).map(|(&row, pane)| (row as usize, pane.to_le_bytes()));
        let (mut keys, mut numbers) = without_repeats(Keys::of_rows::<PREFIX>(&batch.key, prefixed));
        let mut spans = Vec::new();
        if let Shape::Sessions { gap } = shape {
            let times = rows.iter().map(|&row| batch.times[row as usize]);
            (keys, spans) = split_into_runs(&keys, &mut numbers, times, gap);
        }
        let mut groups = vec![NO_GROUP; batch.times.len()];
        rows.iter().zip(numbers).for_each(|(&row, number)| groups[row as usize] = number);
        let pairs = layout.aggregates.iter().zip(&batch.inputs);
        let totals =
            pairs.map(|(aggregate, inputs)| aggregate.fold(inputs, &groups, keys.len())).collect::<Result<_>>()?;
        Ok(Self { groups: Groups { keys, spans, totals }, late, deadline, closed })
    }
}

/// Fewer keys if that is cheap, and the place of each given key among them.
fn without_repeats(keys: Keys) -> (Keys, Vec<u32>) {
    let mut set = KeySet::default();
    set.number_first(&keys, SAMPLE_ROWS.min(keys.len()));
    if set.len() * 100 > SAMPLE_ROWS * 98 {
        let numbers = (0..keys.len() as u32).collect();
        return (keys, numbers);
    }
    let numbers = set.number(&keys);
    (set.keys, numbers)
}

/// Makes a group of each run of a key's rows that are close in time, and turns `numbers` from keys into groups.
fn split_into_runs(
    keys: &Keys,
    numbers: &mut [u32],
    times: impl Iterator<Item = i64>,
    gap: i64,
) -> (Keys, Vec<(i64, i64)>) {
    let (mut latest, mut owners, mut spans) = (vec![NO_GROUP; keys.len()], Vec::new(), Vec::<(i64, i64)>::new());
    for (number, time) in numbers.iter_mut().zip(times) {
        let run = &mut latest[*number as usize];
        match spans.get_mut(*run as usize) {
            Some((start, end)) if time < *end && *start < time + gap => {
                (*start, *end) = (time.min(*start), (time + gap).max(*end));
            }
            _ => {
                *run = spans.len() as u32;
                owners.push(*number);
                spans.push((time, time + gap));
            }
        }
        *number = *run;
    }
    (keys.gather(&owners), spans)
}
