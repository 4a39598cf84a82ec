//! Kills at every step of the protocol. Those at random moments are in `soak`.

use arrow_schema::DataType;
use serde_json::json;

use super::{ALL_OUTPUTS, Scenario};
use crate::harness::*;

/// Each step, with how often one checkpoint passes it.
fn steps(emitters: u32) -> [(&'static str, u32); 7] {
    [
        ("written", emitters),
        ("emitter-prepared", emitters),
        ("letters-prepared", 1),
        ("state-stored", 1),
        ("emitter-committed", emitters),
        ("letters-committed", 1),
        ("settled", 1),
    ]
}

/// One state goes through a kill at each step in turn, each a little further into the input.
fn survive_every_step(input: &'static str, outputs: &'static [&'static str], transactions: usize) {
    let scenario = Scenario { input, ids: 0..1200, outputs, transactions, interval_ms: 1 };
    let (yard, emitters) = (Yard::for_faults(), (outputs.len() + transactions) as u32);
    let spec = scenario.lay_out(&yard);
    for (step, passes) in steps(emitters) {
        yard.run_to_crash(&spec, step, passes + 1).expect(KILLED);
        if step == "emitter-committed" && transactions == 2 {
            yard.run_to_crash(&spec, "redelivered", 1).expect(KILLED);
        }
    }
    yard.run_to_crash(&spec, "emitter-recovered", emitters).expect(KILLED);
    assert!(outputs.iter().all(|path| yard.published(path).is_empty()), "a finite run publishes at its end");
    let covered = yard.checkpointed_records();
    assert!(scenario.finish(&yard, &spec) == scenario.undisturbed(&Yard::for_faults()), "{input}");
    assert!(covered > 0 && yard.summary()["read"] == yard.checkpointed_records() - covered, "it started over");
}

#[test]
fn csv_survives_every_step_into_every_output() {
    survive_every_step("in.csv", ALL_OUTPUTS, 2);
}

#[test]
fn every_text_input_survives_every_step() {
    survive_every_step("in.jsonl", &["o.csv.gz"], 1);
    survive_every_step("in.jsonl.zst", &["parquet/"], 0);
    survive_every_step("in.json", &["o.jsonl"], 0);
    survive_every_step("csv/", &["o.arrow"], 0);
}

#[test]
fn every_columnar_input_survives_every_step() {
    survive_every_step("in.parquet", &["o.parquet"], 0);
    survive_every_step("in.arrow", &[], 2);
}

/// The only checkpoint is the last, which publishes, over earlier output.
#[test]
fn a_kill_at_any_step_of_publishing_is_finished_by_the_next_run() {
    for transactions in [0, 2] {
        let outputs = &["o.parquet", "jsonl/"];
        let scenario = Scenario { input: "in.csv", ids: 0..100, outputs, transactions, interval_ms: HOUR_MS };
        let expected = scenario.undisturbed(&Yard::for_faults());
        for (step, passes) in steps(2 + transactions as u32).into_iter().skip(1) {
            for count in (1..=passes).filter(|&count| step == "emitter-committed" || count == passes) {
                let yard = Yard::for_faults();
                let mut spec = scenario.lay_out(&yard);
                for (id, earlier) in [("o.parquet", "o.parquet"), ("jsonl", "jsonl/part-00000099.jsonl")] {
                    yard.write_table(earlier, -2..0);
                    spec["emitters"][id] = with(spec["emitters"][id].take(), json!({"onExists": "replace"}));
                }
                yard.run_to_crash(&spec, step, count).expect(KILLED);
                assert!(outputs.iter().all(|path| [2, 98].contains(&yard.ids(path).len())), "{step} {count}");
                assert!(scenario.finish(&yard, &spec) == expected, "{step} {count}");
            }
        }
    }
}

#[test]
fn adding_to_one_file_survives_every_step() {
    let outputs = &["o.csv", "o.jsonl.gz", "o.parquet", "o.arrow"];
    let (yard, mut end) = (Yard::for_faults(), 10);
    let mut spec = checkpointed(json!({"source": from_file(yard.write_table("in.jsonl", 0..end))}), HOUR_MS);
    outputs.iter().for_each(|path| spec["emitters"][path] = to_file(format_of(path), path));
    yard.run(&spec).expect(0);
    for (step, passes) in steps(2).into_iter().filter(|(step, _)| !step.starts_with("letters")) {
        yard.append("in.jsonl", table("in.jsonl", end..end + 10));
        end += 10;
        yard.run_to_crash(&spec, step, passes).expect(KILLED);
        yard.run(&spec).expect(0);
        outputs.iter().for_each(|path| yard.expect_ids(path, 0..end));
    }
}

#[test]
fn a_stop_after_every_record_repeats_none() {
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let text = "Title\r\n\r\nid,note\r\n0,\"a\r\n1,b\"\r\n1,\"\"\"\"\r\n\r\n2,é\r\n3,\"\n\"";
    for bytes in [text.into(), utf16(text), text.replace("\r\n", "\r").into()] {
        let mut yard = Yard::for_faults();
        yard.set("PIPEYARD_CHUNK_BYTES", "1");
        let spec = slowed(checkpointed(copying(yard.write("in.csv", bytes), "out.jsonl"), 1));
        let kills = (0..20).take_while(|_| {
            yard.run_to_crash(&spec, "settled", 1).status == KILLED && !yard.path("out.jsonl").exists()
        });
        assert!(kills.count() >= 3);
        yard.run(&spec).expect(0);
        yard.expect_ids("out.jsonl", 0..4);
    }
}

#[test]
fn a_column_that_widens_before_the_first_publish_takes_the_checkpoints_back() {
    let yard = Yard::for_faults();
    yard.write(
        "in.csv",
        format!("id,v\nbad\n{}3000,2.6\n", (0..3000).map(|id| format!("{id},1\n")).collect::<String>()),
    );
    let spec = slowed(dead_lettered(checkpointed(copying("in.csv", "parquet/"), 1)));
    for (step, count) in [("settled", 2), ("started-over", 1), ("settled", 2)] {
        yard.run_to_crash(&spec, step, count).expect(KILLED);
    }
    assert_eq!(yard.dead_letters().len(), 1);
    yard.run(&spec).expect(3);
    yard.expect_ids("parquet/", 0..3001);
    assert_eq!(yard.parquet("parquet/")[0]["v"].data_type(), &DataType::Float64);
    assert_eq!((yard.dead_letters().len(), yard.checkpointed_records()), (1, 3002));
}

#[test]
fn a_transaction_publishes_at_each_checkpoint_so_types_are_surveyed_first() {
    let yard = Yard::for_faults();
    yard.write("in.csv", format!("id,v\n{}3000,007\n", (0..3000).map(|id| format!("{id},1\n")).collect::<String>()));
    let emitter = json!({"transactional-emitter": {"path": "db/"}});
    let spec = slowed(checkpointed(pipeline(from_file("in.csv"), emitter), 1));
    yard.run_to_crash(&spec, "settled", 2).expect(KILLED);
    yard.run(&spec).expect(0);
    yard.expect_ids("db/", 0..3001);
    assert!(yard.jsonl("db/").iter().all(|record| record["v"].is_string()));
}
