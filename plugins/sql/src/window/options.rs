//! The options of `window-transform`, and the windows that they describe.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use pipeyard_plugin::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::event_time::duration;

const MOST_WINDOWS_A_ROW: i64 = 10_000;

/// Aggregates rows by key over windows of event time. Each closed window gives one row for each key that it saw:
/// `window_start`, `window_end`, the `groupBy` columns and the aggregates.
///
/// Windows close on the source's watermarks if it sends them, or else at the end of a finite input, or else by
/// `latenessMs`. A row for a window that has closed is rejected as late.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// The column with each row's time: a timestamp, a date, ISO 8601 text or whole milliseconds since 1970.
    pub time_column: String,
    /// Windows of this length, one after another, counted from 1970 in UTC.
    tumbling_ms: Option<u64>,
    /// Windows that overlap.
    sliding: Option<Sliding>,
    /// A window for each run of a key's rows that are less than this far apart. It ends this long after its last row.
    session_gap_ms: Option<u64>,
    /// The columns of the key. Without any, all rows are counted together.
    #[serde(default)]
    pub group_by: Vec<String>,
    /// A SQL expression of aggregates for each output column, such as `sum(amount)` or `round(avg(n), 2)`.
    #[schemars(with = "BTreeMap<String, String>")]
    pub aggregates: IndexMap<String, String>,
    /// For an endless source without watermarks: a window closes once a row has come that is this far past its end.
    #[serde(default)]
    lateness_ms: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Sliding {
    /// How long each window is.
    size_ms: u64,
    /// How long after one window the next starts. No more than `sizeMs`, and no less than a 10,000th of it.
    slide_ms: u64,
}

/// In microseconds.
#[derive(Clone, Copy)]
pub enum Shape {
    Fixed(Grid),
    Sessions { gap: i64 },
}

/// Windows that start at each multiple of `slide`. Their edges cut time into panes.
#[derive(Clone, Copy)]
pub struct Grid {
    pub size: i64,
    pub slide: i64,
    pub pane: i64,
}

impl Grid {
    fn new(size: i64, slide: i64) -> Self {
        let (mut pane, mut rest) = (size, slide);
        while rest != 0 {
            (pane, rest) = (rest, pane % rest);
        }
        Self { size, slide, pane }
    }

    /// The first end of a window that lies after `time`.
    pub fn first_end(self, time: i64) -> i64 {
        time - (time - self.size).rem_euclid(self.slide) + self.slide
    }

    /// The end of the last window that holds `time`.
    pub fn last_end(self, time: i64) -> i64 {
        time - time.rem_euclid(self.slide) + self.size
    }
}

impl Options {
    pub fn shape(&self) -> Result<Shape> {
        match (self.tumbling_ms, &self.sliding, self.session_gap_ms) {
            (Some(size), None, None) => duration("tumblingMs", size, 1).map(|size| Shape::Fixed(Grid::new(size, size))),
            (None, Some(sliding), None) => {
                sliding.grid().map(Shape::Fixed).map_err(|error| error.under_option("sliding"))
            }
            (None, None, Some(gap)) => Ok(Shape::Sessions { gap: duration("sessionGapMs", gap, 1)? }),
            _ => Err(Error::new("a window needs exactly one of `tumblingMs`, `sliding` and `sessionGapMs`")),
        }
    }

    pub fn lateness(&self) -> Result<i64> {
        duration("latenessMs", self.lateness_ms, 0)
    }
}

impl Sliding {
    fn grid(&self) -> Result<Grid> {
        let (size, slide) = (duration("sizeMs", self.size_ms, 1)?, duration("slideMs", self.slide_ms, 1)?);
        if slide > size {
            return Err(Error::option("slideMs", "`slideMs` is above `sizeMs`, so some rows would be in no window"));
        }
        if (size - 1) / slide >= MOST_WINDOWS_A_ROW {
            let message = format!("each row would be in over {MOST_WINDOWS_A_ROW} windows: raise `slideMs`");
            return Err(Error::option("slideMs", message));
        }
        Ok(Grid::new(size, slide))
    }
}
