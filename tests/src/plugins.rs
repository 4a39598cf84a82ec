//! Finding plugins, refusing what is none, and surviving one that panics.

use std::{env::consts::DLL_EXTENSION, fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};

use crate::harness::*;

fn yielding() -> Value {
    pipeline(json!({"yielding-source": {}}), to_file("parquet", "out.parquet"))
}

#[test]
fn records_lists_and_batches_all_arrive_in_order() {
    let yard = Yard::for_faults();
    yard.run(&yielding()).expect(0);
    yard.expect_ids("out.parquet", 0..6);
}

/// The test plugin then acts as another library would, so its manifest must not be taken from the shared cache.
fn misbehave(yard: &mut Yard, how: &str) {
    yard.set("TEST_PLUGIN", how);
    yard.set("XDG_CACHE_HOME", &yard.path("cache").display().to_string());
}

#[test]
fn the_first_folder_in_the_search_order_wins() {
    let mut yard = Yard::new();
    yard.set("PIPEYARD_PLUGINS", ":listed");
    let folders = ["flag", "spec", "listed", "home/.local/share/pipeyard/plugins"];
    let links = folders.map(|folder| yard.install(&test_plugin(), folder));
    yard.install(&test_plugin(), ".");
    yard.install(&test_plugin(), "plugins");
    let mut spec = yielding();
    spec["plugin-roots"] = json!(["spec"]);
    yard.write("spec.json", spec.to_string());
    // A clash names the file that was loaded.
    misbehave(&mut yard, "clash");
    for link in links {
        let files = ["two plugins offer `inline-source`", link.to_str().unwrap(), "libpipeyard_files"];
        yard.call(&["validate", "spec.json", "--plugins", "flag"]).expect(2).says(&files);
        fs::remove_file(link).unwrap();
    }
    yard.call(&["validate", "spec.json"]).expect(2).says(&["no plugin has the source `yielding-source`"]);
}

#[test]
fn a_second_plugin_of_one_name_is_listed_as_shadowed() {
    let yard = Yard::for_faults();
    let first = yard.install(&test_plugin(), "first");
    let listed = yard.call(&["plugins", "list", "--plugins", "first"]).expect(0).stdout;
    let lines: Vec<&str> = listed.lines().filter(|line| line.starts_with("misfits")).collect();
    assert!(lines.len() == 2 && lines[0].ends_with(first.to_str().unwrap()) && lines[1].contains("shadowed"));
}

#[test]
fn what_is_no_plugin_is_reported_and_stops_nothing() {
    let mut yard = Yard::for_faults();
    misbehave(&mut yard, "panic");
    let version = |version| format!("const char *pipeyard_abi_version(void) {{ return \"{version}\"; }}");
    let mut refusals = vec!["on purpose in load", "cannot be loaded", "anyone may write", "missing"];
    yard.write(&format!("misfits/junk.{DLL_EXTENSION}"), "junk");
    for (name, code, reason) in [
        ("foreign", "int answer = 42;".into(), "no Pipeyard plugin"),
        ("newer", version("1.99.0"), "upgrade Pipeyard"),
        ("older", version("0.9.0"), "rebuild the plugin"),
        ("hollow", version("1.0.0"), "pipeyard_abi_header"),
    ] {
        let (source, library) = (yard.path(yard.write("c.c", code)), format!("misfits/{name}.{DLL_EXTENSION}"));
        let built = Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(yard.path(&library)).arg(source).status();
        assert!(built.unwrap().success());
        refusals.push(reason);
    }
    yard.install(&test_plugin(), "open");
    fs::set_permissions(yard.path("open"), fs::Permissions::from_mode(0o777)).unwrap();
    let folders = ["--plugins", "open", "--plugins", "missing"];
    yard.call(&[&["plugins", "list"][..], &folders].concat()).expect(0).prints(&refusals);
    let copy = ["copy", yard.write_table("in.csv", 0..3), "out.jsonl"];
    yard.call(&[&copy[..], &folders].concat()).expect(0).says(&refusals);
    yard.expect_ids("out.jsonl", 0..3);
}

#[test]
fn a_panic_in_any_call_fails_the_run_by_name_and_publishes_nothing() {
    let mut yard = Yard::for_faults();
    yard.threads = Some(3);
    for (name, calls) in [
        ("faulty-source", &["plan", "open", "next", "decode", "finish"][..]),
        ("picky-transform", &["new", "apply"]),
        ("numbering-transform", &["plan", "open", "apply", "snapshot"]),
        ("transactional-emitter", &["plan", "open", "encode", "write", "prepare", "commit"]),
    ] {
        for call in calls {
            let mut spec = pipeline(json!({"faulty-source": {}}), to_file("jsonl", "out.jsonl"));
            let faulty = json!({name: {"fault": {"call": call}}});
            match name {
                "faulty-source" => spec["source"] = faulty,
                "transactional-emitter" => spec["emitters"]["db"] = with(faulty, json!({"path": "db/"})),
                _ => spec["transforms"] = json!([faulty]),
            }
            let outcome = yard.run(&spec).expect(1).says(&[name, &format!("on purpose in {call}")]);
            assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
            assert!(!yard.path("out.jsonl").exists() && yard.leftovers().is_empty(), "{name} {call}");
        }
    }
}

#[test]
fn a_panic_after_the_commit_leaves_the_output_whole() {
    for (call, status) in [("acknowledge", 1), ("drop", 0)] {
        let yard = Yard::for_faults();
        let spec = pipeline(json!({"faulty-source": {"fault": {"call": call}}}), to_file("jsonl", "out.jsonl"));
        yard.run(&spec).expect(status).says(&["faulty-source", "on purpose"]);
        yard.expect_ids("out.jsonl", 0..100);
    }
}
