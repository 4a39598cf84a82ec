//! An endless pipeline from Kafka to Parquet, through broker restarts and kills. `make soak` runs it for 20 minutes.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::json;

use super::broker::{Kafka, unique};
use crate::harness::{Running, Yard, checkpointed, pipeline, wait_until};

const PARTITIONS: i32 = 4;
const BURST: i64 = 2000;
/// The time has twice this many shares. The run is killed only in the first half, so the second shows how it ages.
const DISTURBED_SHARES: u32 = 8;

/// Its private memory in kB, and how many files it has open.
fn footprint(run: &Running) -> (u64, usize) {
    (run.private_kilobytes(), fs::read_dir(format!("/proc/{}/fd", run.child.id())).unwrap().count())
}

#[test]
fn every_record_arrives_once_and_the_process_does_not_grow() {
    let seconds = std::env::var("PIPEYARD_SOAK_SECONDS").map_or(4, |seconds| seconds.parse().unwrap());
    let (mut kafka, yard, share) = (Kafka::start(), Yard::new(), Duration::from_secs(seconds) / (2 * DISTURBED_SHARES));
    let topic = kafka.topic(PARTITIONS);
    let source = kafka.source(&topic, json!({"groupId": unique(), "stopAtEnd": false, "exactlyOnce": true}));
    let spec =
        checkpointed(pipeline(source, json!({"parquet-emitter": {"path": "parquet/", "maxFileAgeMs": 5000}})), 200);
    let (mut run, mut sent, mut ageing) = (yard.start(&spec), 0, Vec::new());
    // A short run has time for only one restart of the broker.
    let restarts_every = if seconds < 60 { 2 * DISTURBED_SHARES } else { 4 };
    for round in 1..=2 * DISTURBED_SHARES {
        let began = Instant::now();
        while began.elapsed() < share {
            kafka.send_ids(&topic, PARTITIONS, sent..sent + BURST);
            sent += BURST;
            std::thread::sleep(Duration::from_millis(200));
        }
        if round % restarts_every == 2 {
            kafka.server.stop(if round % 8 == 2 { Signal::TERM } else { Signal::KILL });
            kafka.server.resume();
        } else if round <= DISTURBED_SHARES {
            run.stop(Signal::KILL).expect(-9);
            run = yard.start(&spec);
        }
        if round > DISTURBED_SHARES {
            wait_until("it has caught up", || yard.checkpointed_records() == sent as u64);
            ageing.push(footprint(&run));
        }
    }
    run.stop(Signal::TERM).expect(0);
    let mut ids = yard.ids("parquet/");
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..sent));

    println!(
        "{sent} records, each once, in {} parts; kB and open files as one process aged: {ageing:?}",
        yard.parts("parquet/").len()
    );
    let (early, late) = ageing.split_at(ageing.len() / 2);
    let most = |samples: &[(u64, usize)]| {
        samples.iter().fold((0, 0), |most, sample| (sample.0.max(most.0), sample.1.max(most.1)))
    };
    assert!(most(late).0 <= most(early).0 + 16_000 && most(late).1 <= most(early).1 + 8, "it grew: {ageing:?}");
}
