//! The Kafka plugin, against a real broker.

pub mod broker;
mod connections;
mod documents;
mod emitter;
mod exactly_once;
pub mod groups;
mod source;

use serde_json::Value;

fn sorted_ids(rows: &[Value]) -> Vec<i64> {
    let mut ids: Vec<i64> = rows.iter().map(|row| row["id"].as_i64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn assert_each_once(rows: &[Value], expected: std::ops::Range<i64>) {
    let ids = sorted_ids(rows);
    let first_wrong = ids.iter().copied().zip(expected.clone()).find(|(found, wanted)| found != wanted);
    assert_eq!((ids.len(), first_wrong), (expected.count(), None), "(count, first id that is not as it should be)");
}
