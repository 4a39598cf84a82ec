//! The host's side of document pipelines: workers, limits, parse modes, filters, resuming and retries.

use std::{fs, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Yard, binary, checkpointed, dead_lettered, gzip, repository, to_file, wait_until};

/// Puts the plugin of faulty components in the folder `faulty`, and gives its file.
pub fn add_faulty_plugin(yard: &Yard) -> String {
    let name = format!("libpipeyard_test_faulty{}", std::env::consts::DLL_SUFFIX);
    fs::create_dir(yard.path("faulty")).unwrap();
    std::os::unix::fs::symlink(binary().with_file_name(&name), yard.path("faulty").join(&name)).unwrap();
    format!("faulty/{name}")
}

/// Documents in `in/`, by name, and a spec that extracts them into `out/`.
fn documents(files: &[(&str, &str)]) -> (Yard, Value) {
    let yard = Yard::new();
    add_faulty_plugin(&yard);
    files.iter().for_each(|(name, text)| _ = yard.write(&format!("in/{name}"), text));
    let spec = json!({
        "plugin-roots": "faulty",
        "fetchers": {"f": {"file-system-fetcher": {"basePath": "in"}}},
        "emitters": {"e": {"file-system-emitter": {"basePath": "out", "fileExtension": "json"}}},
        "pipes-iterator": {"file-system-pipes-iterator": {"basePath": "in", "fetcherId": "f", "emitterId": "e"}},
        "content-handler-factory": {"basic-content-handler-factory": {"type": "TEXT"}},
        "pipes": {"numClients": 2},
    });
    (yard, spec)
}

fn work_list(yard: &Yard, spec: &mut Value, keys: &[&str]) {
    yard.write("work.csv", format!("key\n{}\n", keys.join("\n")));
    let options = json!({"csvPath": "work.csv", "fetchKeyColumn": "key", "fetcherId": "f", "emitterId": "e"});
    spec["pipes-iterator"] = json!({"csv-pipes-iterator": options});
}

fn maps(yard: &Yard, key: &str) -> Vec<Value> {
    serde_json::from_str(&yard.read(&format!("out/{key}.json"))).unwrap()
}

fn texts(values: &[Value], key: &str) -> Vec<String> {
    values.iter().map(|value| value[key].as_str().unwrap_or("-").trim().to_owned()).collect()
}

fn emitted(yard: &Yard) -> Vec<String> {
    yard.parts("out/").iter().map(|path| path.file_name().unwrap().to_string_lossy().into()).collect()
}

#[test]
fn each_sample_format_gives_its_text() {
    let (yard, mut spec) = documents(&[]);
    let samples = repository().join("plugins/documents/samples");
    spec["fetchers"]["f"]["file-system-fetcher"]["basePath"] = json!(samples);
    spec["pipes-iterator"]["file-system-pipes-iterator"]["basePath"] = json!(samples);
    yard.run(&spec).expect(0);
    let names: Vec<String> = emitted(&yard).into_iter().filter(|name| !name.starts_with("README")).collect();
    assert!(names.len() >= 8, "{names:?}");
    for name in names {
        let text = texts(&maps(&yard, name.trim_end_matches(".json")), "tk:content").join(" ");
        assert!(text.contains("brass elbow joint"), "{name}: {text}");
    }
}

#[test]
fn a_hang_a_crash_a_panic_and_a_hog_each_cost_one_document() {
    let orders =
        [("a", "DO crash"), ("b", "DO hog"), ("c", "DO panic"), ("d", "DO embed DO panic"), ("e", "plain words")];
    let (yard, spec) = documents(&orders);
    let mut spec = dead_lettered(spec);
    spec["pipes"] = json!({"numClients": 1, "forkedJvmArgs": ["-Xmx200m"]});
    yard.run(&spec).expect(3).says(&[
        "a: UNSPECIFIED_CRASH",
        "signal 11",
        "b: OOM",
        "`unruly-parser` of the plugin `faulty` panicked",
    ]);
    assert_eq!((emitted(&yard), yard.dead_letters().len()), (vec!["e.json".into()], 4));
}

#[test]
fn a_parser_that_hangs_is_timed_out_and_the_next_document_goes_on() {
    // On a busy machine sound work can miss a short limit too. Such a run shows nothing, so the limit grows.
    let run_within = |millis: u64| {
        let (yard, mut spec) = documents(&[("a", "DO hang"), ("b", "DO nothing")]);
        spec["pipes"] = json!({"numClients": 1, "emitIntermediateResults": true});
        spec["parse-context"] = json!({"timeout-limits": {"progressTimeoutMillis": millis}});
        let outcome = yard.run(&spec).expect(3);
        (yard.path("hanging").exists() && yard.summary()["rejected"] == 1).then_some((yard, outcome))
    };
    let (yard, outcome) = [1000, 8000, 64_000].into_iter().find_map(run_within).expect("only `a` misses the limit");
    outcome.says(&["a: TIMEOUT"]);
    assert_eq!(maps(&yard, "a"), [json!({"tk:pipes-result": "TIMEOUT"})]);
    assert_eq!(maps(&yard, "b")[0]["tk:content"], "did nothing");
}

#[test]
fn no_worker_outlives_a_killed_host() {
    let (yard, spec) = documents(&[("a", "DO hang")]);
    let run = yard.start(&spec);
    wait_until("the parser hangs", || fs::read(yard.path("hanging")).is_ok_and(|id| !id.is_empty()));
    let status = Path::new("/proc").join(yard.read("hanging")).join("status");
    assert!(status.exists());
    run.stop(Signal::KILL);
    wait_until("the worker has gone", || fs::read_to_string(&status).map_or(true, |status| status.contains("zombie")));
}

#[test]
fn a_slow_document_holds_up_neither_the_others_nor_a_checkpoint_and_each_is_emitted_once() {
    let names: Vec<String> = (0..50).map(|number| format!("{number:02}")).collect();
    let files: Vec<_> =
        names.iter().map(|name| (name.as_str(), if name == "00" { "DO wait-for go" } else { "DO nothing" })).collect();
    let (yard, mut spec) = documents(&files);
    spec["emitters"]["e"] = to_file("jsonl", "rows/");
    let spec = checkpointed(spec, 10);
    let run = yard.start(&spec);
    wait_until("the others are checkpointed", || yard.checkpointed_records() == 49);
    run.stop(Signal::KILL);
    yard.write("go", "");
    yard.run(&spec).expect(0);
    assert_eq!(yard.summary()["read"], 1);
    let mut keys = texts(&yard.jsonl("rows/"), "key");
    keys.sort();
    assert_eq!(keys, names);
}

#[test]
fn results_that_a_kill_left_ahead_of_the_checkpoint_are_no_conflict() {
    let (yard, spec) = documents(&[("a.txt", "one"), ("b.txt", "two")]);
    let spec = checkpointed(spec, 60_000);
    yard.run_to_crash(&spec, "emitter-prepared", 1).expect(-9);
    assert_eq!(emitted(&yard).len(), 2);
    yard.run(&spec).expect(0);
}

#[test]
fn a_later_run_retries_a_failed_fetch_but_not_a_failed_parse() {
    let (yard, mut spec) = documents(&[("corrupt", "DO fail")]);
    work_list(&yard, &mut spec, &["corrupt", "late"]);
    let spec = checkpointed(spec, 1000);
    yard.run(&spec).expect(3).says(&["late: FETCH_EXCEPTION", "corrupt: EMIT_SUCCESS_PARSE_EXCEPTION"]);
    assert_eq!(maps(&yard, "corrupt")[0]["tk:exception:container-exception"], "corrupt, as ordered");
    yard.write("in/late", "here now");
    for read in [1, 0] {
        yard.run(&spec).expect(0);
        assert_eq!(yard.summary()["read"], read);
    }
    assert_eq!(texts(&maps(&yard, "late"), "tk:content"), ["here now"]);
}

#[test]
fn a_changed_document_replaces_its_result() {
    let (yard, spec) = documents(&[("a.txt", "first"), ("b.txt", "same")]);
    let spec = checkpointed(spec, 1000);
    yard.run(&spec).expect(0);
    yard.write("in/a.txt", "second");
    yard.run(&spec).expect(0);
    assert_eq!(
        (texts(&maps(&yard, "a.txt"), "tk:content"), &yard.summary()["read"]),
        (vec!["second".into()], &json!(1))
    );
}

#[test]
fn failed_documents_replay_from_the_queue() {
    let (yard, mut spec) = documents(&[("corrupt", "DO fail")]);
    work_list(&yard, &mut spec, &["corrupt", "late", "never"]);
    yard.run(&checkpointed(dead_lettered(spec), 1000)).expect(3);
    yard.write("in/late", "here now");
    yard.write("in/corrupt", "mended");
    yard.call(&["dlq", "replay", "spec.json"]).expect(3);
    let [left] = yard.dead_letters().try_into().unwrap();
    assert_eq!(
        [&left["stage"], &left["position"], &left["attempts"]],
        [&json!("document"), &json!("never"), &json!(2)]
    );
    assert_eq!(texts(&[maps(&yard, "corrupt"), maps(&yard, "late")].concat(), "tk:content"), ["mended", "here now"]);
}

#[test]
fn each_parse_mode_has_its_shape() {
    let run = |mode: &str| {
        let (yard, mut spec) = documents(&[("a", "DO embed first|DO embed inner")]);
        spec["pipes"]["parseMode"] = mode.into();
        spec["parse-context"] = json!({"unpack-config": {"zeroPadName": 2, "suffixStrategy": "EXISTING"}});
        yard.run(&spec).expect(0);
        yard
    };
    let all = maps(&run("RMETA"), "a");
    assert_eq!(texts(&all, "tk:content"), ["did embed", "first", "did embed", "inner"]);
    assert_eq!(texts(&all, "tk:embedded-resource-path"), ["-", "/part0.txt", "/part1.txt", "/part1.txt/part0.txt"]);
    assert_eq!(texts(&all, "tk:embedded-id-path"), ["-", "/1", "/2", "/2/3"]);
    let joined = "did embed\n\nfirst\n\ndid embed\n\ninner";
    assert_eq!(texts(&maps(&run("concatenate"), "a"), "tk:content"), [joined]);
    assert_eq!(run("CONTENT_ONLY").read("out/a.json").trim(), joined);
    let detected = maps(&run("NO_PARSE"), "a");
    assert_eq!(
        (texts(&detected, "Content-Type"), texts(&detected, "tk:content")),
        (vec!["application/x-unruly".into()], vec!["-".into()])
    );
    assert_eq!(run("UNPACK").read("out/a-embed/03.txt"), "inner");
}

#[test]
fn limits_flag_what_they_cut_and_a_default_one_fails_the_document() {
    let (yard, spec) = documents(&[("quine", "DO recurse")]);
    yard.run(&spec).expect(3).says(&["`embedded-limits.maxDepth` is 16"]);
    assert_eq!(maps(&yard, "quine").len(), 17);

    for (limits, count, flag) in [
        (json!({"maxCount": 1}), 2, "resource"),
        (json!({"maxDepth": 0}), 1, "depth"),
        (json!({"maxBytes": 4}), 3, "bytes"),
    ] {
        let (yard, mut spec) = documents(&[("a", "DO embed one|two|six")]);
        spec["parse-context"] = json!({"embedded-limits": limits});
        yard.run(&spec).expect(0);
        let maps = maps(&yard, "a");
        assert_eq!(
            (maps.len(), &maps[0][format!("tk:exception:embedded-{flag}-limit-reached")]),
            (count, &json!("true"))
        );
    }

    let (yard, mut spec) = documents(&[("a.txt", "éèêë and more")]);
    spec["content-handler-factory"]["basic-content-handler-factory"]["writeLimit"] = 4.into();
    yard.run(&spec).expect(0);
    let cut = &maps(&yard, "a.txt")[0];
    assert_eq!([&cut["tk:content"], &cut["tk:exception:write-limit-reached"]], ["éèêë", "true"]);

    let (yard, mut spec) = documents(&[("a", "DO embed DO nap 1100|late")]);
    spec["parse-context"] = json!({"timeout-limits": {"totalTaskTimeoutMillis": 1000}});
    yard.run(&spec).expect(3).says(&["TIMEOUT"]);

    let (yard, mut spec) = documents(&[("big.txt", &"word ".repeat(1000))]);
    spec["pipes"]["maxIpcPayloadBytes"] = 3000.into();
    yard.run(&spec).expect(3).says(&["big.txt: PAYLOAD_LIMIT_EXCEEDED"]);
}

/// The C library's allocator cannot reuse an inflater's aligned block once small ones that stay have been cut from it.
#[test]
fn thousands_of_compressed_attachments_take_little_memory() {
    let headers = "Content-Type: application/gzip\nContent-Transfer-Encoding: base64";
    let parts = format!("--b\n{headers}\n\n{}\n", BASE64_STANDARD.encode(gzip(b"some text"))).repeat(6000);
    let mail = format!("From: a@example.org\nSubject: s\nContent-Type: multipart/mixed; boundary=b\n\n{parts}--b--\n");
    let (yard, mut spec) = documents(&[("a.eml", &mail)]);
    spec["pipes"] = json!({"numClients": 1, "forkedJvmArgs": ["-Xmx200m"]});
    yard.run(&spec).expect(0);
    assert_eq!(texts(&maps(&yard, "a.eml"), "tk:content").iter().filter(|text| *text == "some text").count(), 6000);
}

#[test]
fn filters_run_in_order_and_a_tuples_own_metadata_comes_last() {
    let (yard, mut spec) = documents(&[("a.txt", "hello there")]);
    let tuple = json!({"id": "1", "fetcher": "f", "fetchKey": "a.txt", "fetchRangeStart": 6, "fetchRangeEnd": 10, "metadata": {"m": ["x", "y"]}});
    yard.write("work.jsonl", format!("{tuple}\n{}\n", json!({"id": "2", "fetcher": "g", "fetchKey": "a.txt"})));
    spec["pipes-iterator"] = json!({"json-pipes-iterator": {"jsonPath": "work.jsonl"}});
    spec["content-handler-factory"]["basic-content-handler-factory"]["writeLimit"] = 5.into();
    spec["metadata-filters"] = json!([
        {"include-field-metadata-filter": {"include": ["tk:content", "tk:resource-name", "Content-Length"]}},
        "legacy-key-migration-filter",
        {"field-name-mapping-filter": {"mappings": {"X-TIKA:content": "body"}, "excludeUnmapped": false}},
        {"exclude-field-metadata-filter": {"exclude": ["Content-Length"]}},
    ]);
    yard.run(&spec).expect(3).says(&["FETCHER_NOT_FOUND"]);
    assert_eq!(maps(&yard, "a.txt"), [json!({"resourceName": "a.txt", "body": "there", "m": ["x", "y"]})]);
}

#[test]
fn a_record_emitter_gets_a_row_for_each_document_and_workers_are_recycled() {
    let (yard, mut spec) = documents(&[("a", "DO embed inner"), ("b", "DO nothing")]);
    spec["emitters"]["e"] = to_file("jsonl", "rows.jsonl");
    spec["pipes"] = json!({"numClients": 1, "maxFilesProcessedPerProcess": 1});
    yard.run(&spec).expect(0);
    let mut rows = yard.jsonl("rows.jsonl");
    rows.sort_by_key(|row| row["id"].to_string());
    let columns = ["id", "key", "embedded_path", "content_type", "content", "metadata", "status"];
    assert!(rows[0].as_object().unwrap().keys().eq(columns));
    assert_eq!(texts(&rows, "embedded_path"), ["-", "/part0.txt", "-"]);
    assert_ne!(rows[0]["metadata"]["worker"], rows[2]["metadata"]["worker"]);
}

#[test]
fn tikas_jvm_options_are_named_once_and_what_would_change_the_result_is_refused() {
    let (yard, mut spec) = documents(&[("a.txt", "words")]);
    spec["pipes"] = json!({"javaPath": "java", "forkedJvmArgs": ["-Xmx1g", "-XX:+UseG1GC"]});
    (spec["server"], spec["parsers"]) = (json!({"port": 9998}), json!(["default-parser", {"pdf-parser": {}}]));
    assert_eq!(yard.run(&spec).expect(0).says(&["`server`, `javaPath`"]).stderr.matches("no effect").count(), 1);

    spec["parsers"] = json!([{"pdf-parser": {"ocrStrategy": "ocr_only"}}]);
    spec["translator"] = json!({"deepl": {}});
    spec["fetchers"]["g"] = json!({"google-drive-fetcher": {}});
    spec["pipes-iterator"]["file-system-pipes-iterator"]["emitterId"] = "ee".into();
    yard.run(&spec).expect(2).says(&[
        "`pdf-parser`",
        "`translator` would change",
        "Pipeyard does not have",
        "has no `ee`",
    ]);
}

#[test]
fn a_replayed_document_gives_a_record_emitter_its_rows_once() {
    let (yard, mut spec) = documents(&[("a", "DO fail"), ("b", "sound")]);
    spec["emitters"]["e"] = to_file("jsonl", "rows/");
    yard.run(&checkpointed(dead_lettered(spec), 1000)).expect(3);
    yard.call(&["dlq", "replay", "spec.json"]).expect(3);
    yard.write("in/a", "mended");
    yard.call(&["dlq", "replay", "spec.json"]).expect(0);
    assert_eq!(texts(&yard.jsonl("rows/"), "content"), ["sound", "mended"]);
}
