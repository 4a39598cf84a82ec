//! Emitters that fail, outages and full disks.

use serde_json::{Value, json};

use crate::harness::*;

/// Into a file and two transactions, one of which has the fault. The source gives the ids below 100.
fn spec(faulty: &str, fault: Value) -> Value {
    let mut spec = slowed(pipeline(json!({"faulty-source": {}}), to_file("parquet", "out.parquet")));
    for id in ["first", "second"] {
        spec["emitters"][id] = json!({"transactional-emitter": {"path": id}});
    }
    let component = if faulty == "source" { &mut spec["source"] } else { &mut spec["emitters"][faulty] };
    *component = with(component.take(), json!({"fault": fault}));
    spec["retry"] = json!({"firstWaitMs": 1});
    spec
}

#[track_caller]
fn expect_all(yard: &Yard) {
    ["out.parquet", "first/", "second/"].iter().for_each(|path| yard.expect_ids(path, 0..100));
}

const CALLS: [(&str, &str); 9] = [
    ("source", "next"),
    ("source", "decode"),
    ("source", "acknowledge"),
    ("first", "write"),
    ("first", "commit"),
    ("first", "answer"),
    ("second", "prepare"),
    ("second", "commit"),
    ("second", "answer"),
];

#[test]
fn the_run_after_a_failure_goes_on_from_the_checkpoint() {
    for (faulty, call) in CALLS {
        let yard = Yard::for_faults();
        let failing = spec(faulty, json!({"call": call, "kind": "failure", "after": 3}));
        yard.run(&checkpointed(failing, 1)).expect(1).says(&["on purpose"]);
        assert!(!yard.path("out.parquet").exists());
        yard.run(&checkpointed(spec(faulty, json!({})), 1)).expect(0);
        assert!(yard.summary()["read"].as_u64() < Some(100));
        expect_all(&yard);
    }
}

#[test]
fn an_outage_is_waited_out_from_the_checkpoint() {
    for (faulty, call) in CALLS {
        let yard = Yard::for_faults();
        let spec = spec(faulty, json!({"call": call, "kind": "outage", "after": 3, "times": 2}));
        yard.run(&checkpointed(spec, 1)).expect(0).says(&["trying again"]);
        expect_all(&yard);
        assert_eq!([&yard.summary()["read"], &yard.summary()["written"]], [100, 100], "{faulty} {call}");
    }
}

#[test]
fn without_a_checkpoint_an_outage_starts_over_only_while_nothing_is_visible() {
    for (faulty, call) in [("source", "decode"), ("second", "write")] {
        let yard = Yard::for_faults();
        yard.run(&spec(faulty, json!({"call": call, "kind": "outage", "after": 3, "times": 2}))).expect(0);
        expect_all(&yard);
        assert_eq!(yard.summary()["read"], 100);
    }
    let yard = Yard::for_faults();
    let outcome = yard.run(&spec("second", json!({"call": "commit", "kind": "outage", "times": 1}))).expect(1);
    yard.expect_ids("first/", 0..100);
    assert!(!outcome.stderr.contains("acknowledged"));

    let mut once = spec("source", json!({"call": "next", "kind": "outage", "after": 3, "times": 1}));
    once["source"]["faulty-source"]["once"] = true.into();
    assert!(!Yard::for_faults().run(&once).expect(1).stderr.contains("trying again"));
}

#[test]
fn an_outage_past_the_budget_fails_the_run_and_is_no_bad_data() {
    let yard = Yard::for_faults();
    let mut spec = dead_lettered(checkpointed(spec("first", json!({"call": "write", "kind": "outage"})), 1));
    spec["retry"]["budgetMs"] = 50.into();
    yard.run(&spec).expect(1).says(&["gave up", "`retry.budgetMs`"]);
    assert_eq!((yard.dead_letters().len(), yard.checkpointed_records()), (0, 0));
}

#[test]
fn a_run_goes_on_once_a_full_disk_has_room() {
    for path in ["out.jsonl", "arrow/"] {
        let yard = Yard::for_faults();
        let rows = (0..40).map(|id| format!("{id},{}\n", format!("{id:x>4}").repeat(2500)));
        let spec = copying(yard.write("in.csv", format!("id,text\n{}", rows.collect::<String>())), path);
        let spec = slowed(checkpointed(spec, 20));
        yard.run_on_small_disk(&spec).expect(1).says(&["cannot write"]);
        assert!(yard.published(path).is_empty());
        yard.run(&spec).expect(0);
        yard.expect_ids(path, 0..40);
    }
}
