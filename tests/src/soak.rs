//! Kills at seeded moments, against an undisturbed run. `make soak` sets `PIPEYARD_KILLS` to 1,000.

use std::time::Instant;

use rustix::process::Signal;

use crate::{
    harness::*,
    resume::{ALL_OUTPUTS, Scenario},
};

const INPUTS: [&str; 8] =
    ["in.csv", "generator", "in.parquet", "in.jsonl.gz", "csv/", "in.arrow", "in.jsonl", "in.json"];
/// Also ends a round whose runs are all killed before they get anywhere.
const MOST_KILLS_A_ROUND: u64 = 12;

#[test]
fn kills_at_random_moments_neither_lose_nor_repeat_a_record() {
    let wanted: u64 = std::env::var("PIPEYARD_KILLS").map_or(15, |kills| kills.parse().unwrap());
    // A release build cuts no small chunks, and needs far more to be busy with.
    let is_release = binary().parent().unwrap().ends_with("release");
    let (rows, mut random) = (if is_release { 200_000 } else { 1000 }, fastrand::Rng::with_seed(7));
    let yard = || {
        let mut yard = Yard::for_faults();
        yard.threads = Some(3);
        yard
    };
    let (mut kills, mut rounds, mut resumed) = (0, 0, 0);
    while kills < wanted {
        let (input, transactions) = (INPUTS[rounds % INPUTS.len()], rounds % 3);
        let scenario = Scenario { input, ids: 0..rows, outputs: ALL_OUTPUTS, transactions, interval_ms: 1 };
        let (calm, stormy) = (yard(), yard());
        let (spec, _) = (scenario.lay_out(&stormy), scenario.lay_out(&calm));
        let began = Instant::now();
        calm.run(&spec).expect(3);
        let (whole_run, expected) = (began.elapsed(), scenario.finish(&calm, &spec));
        for _ in 0..MOST_KILLS_A_ROUND.min(wanted - kills) {
            let run = stormy.start(&spec);
            std::thread::sleep(whole_run.mul_f64(random.f64() * 0.6));
            let outcome = run.stop(Signal::KILL);
            if outcome.status != KILLED {
                assert!([0, 3].contains(&outcome.status), "{outcome:?}");
                break;
            }
            kills += 1;
            resumed += u64::from(stormy.checkpointed_records() > 0);
        }
        assert!(scenario.finish(&stormy, &spec) == expected, "round {rounds}, from {input}");
        rounds += 1;
    }
    println!("{kills} kills, {resumed} of them after a checkpoint, in {rounds} pipelines of {rows} records");
}
