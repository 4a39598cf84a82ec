//! Components for trying things out: records from the spec, made-up records, and a place for none.

mod generator;
mod inline;
mod null;

use std::{iter::StepBy, ops::Range};

pub use generator::GeneratorSource;
pub use inline::InlineSource;
pub use null::NullEmitter;
use pipeyard_plugin::Shard;

const POSITION_KEY: &str = "position";

/// Shards take turns, a record each.
fn own_ids(ids: Range<u64>, shard: Option<Shard>) -> StepBy<Range<u64>> {
    let (index, count) = shard.map_or((0, 1), |shard| (u64::from(shard.index), u64::from(shard.count)));
    (ids.start + (index + count - ids.start % count) % count..ids.end).step_by(count as usize)
}
