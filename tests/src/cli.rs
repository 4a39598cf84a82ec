//! Every command, and the exit statuses.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn bad_usage_exits_2_and_says_what_to_do() {
    let yard = Yard::new();
    yard.write_table("in.csv", 0..3);
    yard.write("plain.json", copying("in.csv", "out.jsonl").to_string());
    for (line, phrase) in [
        ("", "Usage"),
        ("valdate plain.json", "validate"),
        ("run", "<SPEC>"),
        ("run missing.json", "missing.json"),
        ("run plain.json --threads 0", "--threads"),
        ("run plain.json --shard 3/3", "--shard"),
        ("copy in.csv out.xyz", "--to-format"),
        ("copy - out.csv", "--from-format"),
        ("copy in.csv - --to-format parket", "`parquet`"),
        ("copy in.csv out.parquet.gz", "compresses itself"),
        ("copy nosuch://a/b.csv out.csv", "nosuch://"),
        ("components csv-sorce", "`csv-source`"),
        ("checkpoint show plain.json", "no `checkpoint`"),
        ("checkpoint reset plain.json", "no `checkpoint`"),
        ("dlq list plain.json", "`dead-letter`"),
        ("dlq replay plain.json", "`dead-letter`"),
        ("completions dos", "bash"),
    ] {
        let outcome = yard.call(&line.split_whitespace().collect::<Vec<_>>()).expect(2).says(&[phrase]);
        assert_eq!(outcome.stdout, "", "{line}");
    }
    assert_eq!(yard.published("").len(), 2);
}

#[test]
fn commands_that_only_tell_print_to_stdout_and_write_nothing() {
    let yard = Yard::new();
    yard.write_table("in.csv", 0..30);
    yard.write("spec.json", dead_lettered(checkpointed(copying("in.csv", "out.parquet"), 50)).to_string());
    for (line, phrases) in [
        ("--version", &["pipeyard"][..]),
        ("--help", &["copy", "Exit status"]),
        ("validate spec.json", &["csv-source in.csv", "out.parquet", "every 50 ms", "dlq", "exactly once"]),
        ("preview spec.json", &["int64", "string", "note 8"]),
        ("preview in.csv -n 20", &["note 19"]),
        ("components", &["csv-source", "parquet-emitter", "sqlite-dlq-source"]),
        ("components csv-source", &["nullValues", "Example"]),
        ("plugins list", &["files", "Searched"]),
        ("checkpoint show spec.json", &["no checkpoint yet"]),
        ("checkpoint show spec.json --json", &["\"records\": 0"]),
        ("checkpoint reset spec.json", &[]),
        ("dlq list spec.json", &[]),
        ("completions bash", &["--threads"]),
        ("completions zsh", &["#compdef pipeyard"]),
        ("copy in.csv out.tsv.gz --overwrite --print-spec", &["csv-emitter", "replace"]),
    ] {
        yard.call(&line.split(' ').collect::<Vec<_>>()).expect(0).prints(phrases);
    }
    assert_eq!((yard.published("").len(), yard.leftovers().len()), (2, 0));
}

#[test]
fn every_component_is_in_the_schema_of_its_kind() {
    let yard = Yard::new();
    let parsed = |arguments| serde_json::from_str::<Value>(&yard.call(arguments).expect(0).stdout).unwrap();
    let (components, schema) = (parsed(&["components", "--json"]), parsed(&["schema"]));
    let mut checked = 0;
    for component in components.as_array().unwrap() {
        assert!(["name", "kind", "plugin", "version", "path"].iter().all(|key| component[key].is_string()));
        let place = match component["kind"].as_str().unwrap() {
            "source" => &schema["properties"]["source"],
            "transform" => &schema["properties"]["transforms"]["items"],
            "emitter" => &schema["properties"]["emitters"]["additionalProperties"],
            _ => continue,
        };
        assert!(place["properties"][component["name"].as_str().unwrap()].is_object(), "{component}");
        checked += 1;
    }
    assert!(checked >= 12);
}

#[test]
fn a_printed_spec_does_what_the_copy_would() {
    let yard = Yard::new();
    let printed = yard.call(&["copy", yard.write_table("in.csv", 0..5), "out.jsonl.zst", "--print-spec"]).expect(0);
    yard.call(&["run", yard.write("spec.json", printed.stdout)]).expect(0);
    yard.expect_ids("out.jsonl.zst", 0..5);
}

#[test]
fn the_summary_counts_this_run_and_quiet_says_nothing() {
    let yard = Yard::new();
    let spec = copying(yard.write_table("in.csv", 0..1200), "out.jsonl");
    assert_eq!(yard.run(&spec).expect(0).says(&["1,200 records read, 1,200 written"]).stderr.lines().count(), 1);
    let summary = yard.summary();
    assert_eq!([&summary["read"], &summary["written"], &summary["rejected"]], [1200, 1200, 0]);
    let quiet = yard.call(&["copy", "in.csv", "quiet.jsonl", "--quiet"]).expect(0);
    assert_eq!(quiet.stdout + &quiet.stderr, "");
    yard.run(&spec).expect(1);
    assert_eq!(yard.summary()["status"], "failed");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly_unless_something_else_needed_the_records() {
    let yard = Yard::new();
    let alone = pipeline(json!({"generator-source": {}}), to_file("jsonl", "-"));
    let mut shared = alone.clone();
    shared["emitters"]["kept"] = to_file("jsonl", "out/");
    for (spec, status, is_quiet) in [(alone, 0, true), (shared, 1, false)] {
        let mut child = yard.run_command(&spec).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr.is_empty()), (Some(status), is_quiet), "{output:?}");
    }
}

#[test]
fn data_cannot_steer_the_terminal() {
    let yard = Yard::new();
    let preview = yard.call(&["preview", yard.write("in.csv", "a\u{1b}[2J,b\n\u{1b}[31m,2\n\u{1b}[31m\n")]).expect(0);
    let copy = yard.call(&["copy", "in.csv", "out.jsonl"]).expect(1);
    assert!(!(preview.stdout + &preview.stderr + &copy.stderr).contains('\u{1b}'));
}

#[test]
fn the_file_examples_run() {
    let yard = Yard::new();
    std::os::unix::fs::symlink(repository().join("examples"), yard.path("examples")).unwrap();
    for _ in 0..2 {
        yard.call(&["run", "examples/orders-to-parquet.json"]).expect(0);
        yard.expect_ids("out/orders.parquet", 1001..1013);
    }
    yard.call(&["run", "examples/orders-by-country.json"]).expect(0);
    assert_eq!(yard.published("out/orders/").len(), 5);

    let spec = "examples/payments-with-dead-letters.json";
    yard.call(&["run", spec]).expect(3).says(&["4 written, 2 rejected"]);
    yard.call(&["run", spec]).expect(0).says(&["0 records read"]);
    yard.call(&["dlq", "list", spec]).expect(0).prints(&["payments.csv:4", "n/a"]);
    Running::spawn(yard.command(&["dlq", "replay", spec]).env("MISSING", "n/a")).wait().expect(3);
    yard.expect_ids("out/payments/", [1, 2, 4, 6, 3]);
}
