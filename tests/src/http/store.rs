use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use serde_json::json;

use super::{
    gzip, rows,
    server::{Answer, Asked, Web},
};
use crate::harness::{Yard, checkpointed, pipeline, to_file};

/// About 5 MB, which is three blocks.
fn table() -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    let row = |id| format!("{id},x{}\n", (0..60).map(|_| format!("{:016x}", rng.u64(..))).collect::<String>());
    format!("id,text\n{}", (0..5000).map(row).collect::<String>()).into()
}

/// Gives at most `most` bytes of the range that is asked for.
fn ranged(asked: &Asked, file: &[u8], most: usize) -> Answer {
    let Some(range) = asked.headers.get("range") else { return Answer::new(200, file) };
    let (first, last) = range["bytes=".len()..].split_once('-').unwrap();
    let first: usize = first.parse().unwrap();
    let end = (last.parse::<usize>().unwrap() + 1).min(file.len()).min(first.saturating_add(most));
    if first >= file.len() {
        return Answer::new(416, "").with("Content-Range", format!("bytes */{}", file.len()));
    }
    Answer::new(206, &file[first..end]).with("Content-Range", format!("bytes {first}-{}/{}", end - 1, file.len()))
}

#[test]
fn a_file_reads_alike_from_every_kind_of_server() {
    let (yard, csv) = (Yard::new(), table());
    yard.call(&["copy", yard.write("in.csv", &csv), "in.parquet"]).expect(0);
    let (parquet, text, packed) = (std::fs::read(yard.path("in.parquet")).unwrap(), csv.clone(), gzip(&csv));
    let tries = AtomicUsize::new(0);
    let web = Web::start(move |asked| {
        let file = if asked.target.contains(".parquet") { &parquet } else { &text };
        match asked.param("server").unwrap() {
            "ranges" => ranged(asked, file, usize::MAX).with("ETag", "\"1\""),
            "stingy" => ranged(asked, file, 700_000).with("Last-Modified", "Wed, 21 Oct 2015 07:28:00 GMT"),
            "flaky" if tries.fetch_add(1, SeqCst) == 2 => {
                ranged(asked, file, usize::MAX).with("ETag", "\"1\"").broken_off()
            }
            "flaky" => ranged(asked, file, usize::MAX).with("ETag", "\"1\""),
            "no-version" => ranged(asked, file, usize::MAX),
            "no-ranges" => Answer::new(200, &**file).with("ETag", "\"1\""),
            "no-length" => Answer::new(200, &**file).without_length(),
            _ => ranged(asked, &packed, usize::MAX).with("ETag", "\"1\"").with("Content-Encoding", "gzip"),
        }
    });
    for name in [
        "a.csv?server=ranges",
        "a.parquet?server=ranges",
        "a.csv?server=stingy",
        "a.csv?server=flaky",
        "a.csv?server=no-version",
        "a.parquet?server=no-ranges",
        "a.parquet?server=no-length",
        "a.csv?server=packed",
        "a.csv.gz?server=packed",
    ] {
        yard.call(&["copy", &format!("{}/{name}", web.url), "out.csv", "--overwrite"]).expect(0);
        assert!(yard.read("out.csv").as_bytes() == csv, "{name}");
        let asked = web.take();
        assert!(asked.iter().all(|asked| asked.method == "GET" && asked.target[1..] == *name));
        assert!(!name.ends_with("=ranges") || asked.len() == 4, "{name} took {} requests", asked.len());
    }
}

#[test]
fn a_file_that_is_replaced_between_ranges_fails_the_run() {
    for validator in ["ETag", "Last-Modified"] {
        let (csv, tries) = (table(), AtomicUsize::new(0));
        let web =
            Web::start(move |asked| ranged(asked, &csv, usize::MAX).with(validator, tries.fetch_add(1, SeqCst) / 3));
        let yard = Yard::new();
        yard.call(&["copy", &format!("{}/a.csv", web.url), "out.csv"]).expect(1).says(&["replaced"]);
        assert!(!yard.path("out.csv").exists());
    }
}

#[test]
fn a_later_run_takes_what_was_appended_under_a_new_signature() {
    let file = Arc::new(Mutex::new(String::new()));
    let served = file.clone();
    let web = Web::start(move |asked| {
        let file = served.lock();
        assert_eq!(asked.headers["x-api-key"], "sesame");
        ranged(asked, file.as_bytes(), usize::MAX).with("ETag", file.len())
    });
    let yard = Yard::new();
    for (signature, more) in [("first", ""), ("second", "{\"id\":0}\n"), ("third", "{\"id\":1}\n"), ("fourth", "")] {
        file.lock().push_str(more);
        let source = json!({"path": format!("{}/a.jsonl?sig={signature}", web.url), "store": {"headers": {"X-Api-Key": "sesame"}}});
        yard.run(&checkpointed(pipeline(json!({"jsonl-source": source}), to_file("jsonl", "out/")), 1000)).expect(0);
    }
    assert_eq!(yard.jsonl("out/"), rows(0..2));
}

#[test]
fn a_missing_file_and_a_write_are_refused() {
    let (yard, web) = (Yard::new(), Web::start(|_| Answer::new(404, "")));
    let url = format!("{}/a.csv", web.url);
    yard.call(&["copy", &url, "out.jsonl"]).expect(1).says(&["no such file"]);
    yard.call(&["copy", yard.write("in.csv", "id\n1\n"), &url]).expect(2);
}
