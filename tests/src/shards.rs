//! `--shard` splits files and sample sources with no overlap and no gap.

use std::{fs, ops::Range};

use serde_json::{Value, json};

use crate::harness::*;

const BLOCK_BYTES: usize = 8 << 20;
/// Divides a block, so that lines start right at its edge until a short one shifts them.
const LINE_BYTES: usize = BLOCK_BYTES / 16;

fn shard(yard: &Yard, spec: &Value, shard: &str) -> Outcome {
    Running::spawn(yard.run_command(spec).args(["--shard", shard])).wait()
}

/// Gives how many records each read.
#[track_caller]
fn run_all(yard: &Yard, spec: &Value, count: u32) -> Vec<u64> {
    let read = |index| {
        shard(yard, spec, &format!("{index}/{count}")).expect(0);
        yard.summary()["read"].as_u64().unwrap()
    };
    (0..count).map(read).collect()
}

#[track_caller]
fn expect_once(yard: &Yard, expected: Range<i64>) {
    let mut ids = yard.ids("out/");
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(expected));
}

fn long_line(id: i64, bytes: usize) -> String {
    let start = format!("{{\"id\":{id},\"pad\":\"");
    format!("{start}{}\"}}\n", "x".repeat(bytes - start.len() - 3))
}

#[test]
fn files_row_groups_and_samples_are_each_read_by_one_shard() {
    let records: Value = (0..300).map(|id| json!({"id": id})).collect();
    let files = ["csv/", "arrow/", "json/", "parquet/", "in.parquet"].map(from_file);
    let samples = [json!({"generator-source": {"count": 300}}), json!({"inline-source": {"records": records}})];
    for source in files.into_iter().chain(samples) {
        let yard = Yard::new();
        yard.write_table("in.parquet", 0..300);
        for file in 0..3 {
            for name in ["csv/#.csv", "arrow/#.arrow", "json/#.json", "parquet/#.parquet"] {
                yard.write_table(&name.replace('#', &file.to_string()), file * 100..(file + 1) * 100);
            }
        }
        assert_eq!(run_all(&yard, &pipeline(source.clone(), to_file("jsonl", "out/")), 3), [100; 3], "{source}");
        expect_once(&yard, 0..300);
    }
}

#[test]
fn blocks_of_one_file_resume_alone_and_stay_put_as_the_input_grows() {
    let yard = Yard::for_faults();
    let lines = (0..36).map(|id| long_line(id, if id == 20 { 1000 } else { LINE_BYTES }));
    yard.write("in/b.jsonl", format!("\u{feff}{}", &lines.collect::<String>().replacen("xxx", "", 1).trim_end()));
    let source = with(from_file("in/"), json!({"columns": ["id"]}));
    let spec = slowed(checkpointed(pipeline(source, to_file("jsonl", "out/")), 1));
    for index in ["0/2", "1/2"] {
        let mut command = yard.run_command(&spec);
        Running::spawn(command.args(["--shard", index]).env("PIPEYARD_CRASH_AT", "settled:5")).wait().expect(KILLED);
    }
    assert!(run_all(&yard, &spec, 2).iter().all(|read| (10..19).contains(read)));
    expect_once(&yard, 0..36);

    yard.append("in/b.jsonl", format!("\n{}{}", long_line(36, BLOCK_BYTES), long_line(37, 50)));
    yard.write_table("in/a.jsonl", 38..40);
    assert_eq!(run_all(&yard, &spec, 2).iter().sum::<u64>(), 4);
    expect_once(&yard, 0..40);

    let mut bytes = fs::read(yard.path("in/b.jsonl")).unwrap();
    bytes[BLOCK_BYTES + 100] = b'y';
    yard.write("in/b.jsonl", bytes);
    assert_eq!(shard(&yard, &spec, "0/2").status + shard(&yard, &spec, "1/2").status, 1);
}

#[test]
fn a_bad_line_in_a_later_block_is_found_by_its_byte() {
    let yard = Yard::new();
    yard.write("in.jsonl", long_line(0, BLOCK_BYTES) + "{\"id\":1}\n{bad}\n");
    let spec = pipeline(with(from_file("in.jsonl"), json!({"columns": ["id"]})), to_file("jsonl", "out/"));
    let said = shard(&yard, &spec, "0/2").stderr + &shard(&yard, &spec, "1/2").stderr;
    assert!(said.contains("in.jsonl:2 (counted from byte 8388608)"), "{said}");
}

#[test]
fn all_shards_take_their_types_from_the_top_of_the_input() {
    let yard = Yard::new();
    yard.write("csv/1.csv", "id,code\n0,007\n");
    yard.write("csv/2.csv", "id,code\n1,8\n");
    run_all(&yard, &copying("csv/", "out/"), 2);
    assert!(yard.jsonl("out/").iter().map(|record| record["code"].is_string()).eq([true; 2]));
}

#[test]
fn on_exists_sees_each_earlier_part_in_exactly_one_shard() {
    let yard = Yard::new();
    let spec = |on_exists| {
        pipeline(
            json!({"generator-source": {"count": 9}}),
            with(to_file("jsonl", "out/"), json!({"onExists": on_exists})),
        )
    };
    run_all(&yard, &spec("exception"), 3);
    shard(&yard, &spec("exception"), "1/3").expect(1).says(&["part-s0001-00000000.jsonl is there already"]);
    shard(&yard, &spec("replace"), "1/3").expect(0);
    expect_once(&yard, 0..9);
    run_all(&yard, &spec("replace"), 2);
    expect_once(&yard, 0..9);
    yard.run(&spec("replace")).expect(0);
    expect_once(&yard, 0..9);
    run_all(&yard, &spec("replace"), 2);
    expect_once(&yard, 0..9);
}

#[test]
fn what_cannot_be_split_is_refused() {
    let yard = Yard::new();
    let following = pipeline(with(from_file("in/"), json!({"follow": true})), to_file("jsonl", "out/"));
    for (spec, phrase) in [
        (copying("in.csv", "out.csv"), "needs a folder"),
        (copying("-", "out/"), "cannot split"),
        (following, "`follow`"),
    ] {
        shard(&yard, &spec, "0/2").expect(2).says(&[phrase]);
    }
    let spec = checkpointed(copying(yard.write_table("in.csv", 0..3), "out/"), 1000);
    run_all(&yard, &spec, 2);
    shard(&yard, &spec, "0/3").expect(1).says(&["shards"]);
}
