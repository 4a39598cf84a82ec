//! Reading a whole table or query.

use std::{io::Read, process::Stdio};

use serde_json::json;

use super::{assert_each_once, reading, server::Database, sorted_ids};
use crate::harness::{Yard, checkpointed, pipeline, to_file};

const COPIES: &str = "select count(*) from pg_stat_progress_copy where datname = current_database()";

#[test]
fn connections_share_one_snapshot_and_wait_for_a_slow_reader() {
    let database = Database::new(
        "create table t (id int, pad text) partition by hash (id);
         create table t0 partition of t for values with (modulus 2, remainder 0);
         create table t1 partition of t for values with (modulus 2, remainder 1);
         insert into t select id, repeat('x', 1500) from generate_series(1, 40000) id",
    );
    let yard = Yard::new();
    let spec = pipeline(database.source(json!({"table": "t", "connections": 3})), to_file("jsonl", "-"));
    let mut run = yard.run_command(&spec).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let open = "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'pipeyard' and backend_xmin is not null";
    database.wait_for(open, "3");
    database.wait_for(&format!("select ({COPIES}) > 0"), "t");
    database
        .sql("update t set id = -id where id % 100 = 0; delete from t where id > 39000; insert into t values (0, '')");
    let mut text = String::new();
    run.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    assert!(run.wait().unwrap().success());
    yard.write("out/all.jsonl", text);
    assert_each_once(&yard, 40_000);
}

#[test]
fn a_table_is_read_whole_when_the_server_allows_one_connection() {
    let database = Database::new(
        "create role lone login password 'testpass' connection limit 1;
         create table t as select id, repeat('x', 1500) pad from generate_series(1, 8000) id; grant select on t to lone",
    );
    let (yard, mut spec) = (Yard::new(), reading(&database, json!({"table": "t", "connections": 4})));
    spec["source"]["postgres-source"]["url"] = database.url.replace("postgres:", "lone:").into();
    yard.run(&spec).expect(0);
    assert_each_once(&yard, 8000);
}

#[test]
fn a_table_that_is_rewritten_while_we_wait_for_it_does_not_look_empty() {
    let database = Database::new(
        "create table t (id int) partition by list (id); create table part partition of t default;
         insert into t values (1)",
    );
    // Describing the table locks it, but not yet its partition.
    let (yard, mut reload) = (Yard::new(), database.begin("truncate part; insert into part values (1), (2)"));
    let run = yard.start(&reading(&database, json!({"table": "t"})));
    database.wait_for("select count(*) from pg_locks where relation = 'part'::regclass and not granted", "1");
    reload.run("commit");
    run.wait().expect(0);
    assert_each_once(&yard, 2);
}

#[test]
fn names_are_quoted_and_an_empty_table_has_columns() {
    let database = Database::new(r#"create schema "S"; create table "S"."a.b"";" ("Id" int, "x"" y" text)"#);
    let (yard, table) = (Yard::new(), r#"S."a.b"";""#);
    yard.run(&pipeline(database.source(json!({"table": table})), to_file("csv", "out.csv"))).expect(0);
    assert_eq!(yard.read("out.csv"), "Id,\"x\"\" y\"\n");
    yard.run(&pipeline(database.source(json!({"table": table})), database.emitter(json!({"table": "S.it's\\"}))))
        .expect(0);
    assert_eq!(database.sql(r#"select count("x"" y") from "S"."it's\""#), "0");
}

#[test]
fn a_query_keeps_its_order_and_cannot_write() {
    let (database, yard) = (Database::new("create sequence s"), Yard::new());
    yard.run(&reading(&database, json!({"query": "select nextval('s')"}))).expect(1).says(&["read-only"]);
    yard.run(&reading(&database, json!({"query": "select 1 / (9000 - n) from generate_series(1, 9000) n"})))
        .expect(1)
        .says(&["division by zero"]);
    assert!(yard.parts("out/").is_empty());
    let query = "select id from generate_series(1, 3) id order by id desc -- newest first";
    yard.run(&reading(&database, json!({"query": query}))).expect(0);
    assert_eq!(yard.jsonl("out/"), [3, 2, 1].map(|id| json!({"id": id})));
    let preview = yard.call(&["preview", "spec.json"]).expect(0);
    preview.prints(&["id", "int32"]);
}

#[test]
fn columns_that_nothing_uses_are_not_read() {
    let database = Database::new("create view v as select id, 1 / (id - id) broken from generate_series(1, 3) id");
    let (yard, table) = (Yard::new(), database.table("v"));
    yard.call(&["copy", &table, "all.csv"]).expect(1).says(&["division by zero"]);
    yard.call(&["copy", &table, "ids.csv", "--sql", "select id from input"]).expect(0);
    yard.call(&["copy", &table, "ones.csv", "--sql", "select 1 as one from input"]).expect(0);
    assert_eq!([yard.read("ids.csv"), yard.read("ones.csv")], ["id\n1\n2\n3\n", "one\n1\n1\n1\n"]);
}

#[test]
fn shards_take_each_row_once() {
    let database = Database::new(
        "create table keyed (id int primary key); insert into keyed select generate_series(1, 900);
         create table bare as select id, nullif(id % 50, 0)::text tag from keyed",
    );
    for (options, with_checkpoint) in [
        (json!({"table": "keyed"}), true),
        (json!({"table": "bare"}), false),
        (json!({"query": "table bare", "cursor": ["tag"]}), true),
    ] {
        let (yard, spec) = (Yard::new(), reading(&database, options));
        yard.write("spec.json", if with_checkpoint { checkpointed(spec, 1000) } else { spec }.to_string());
        for shard in ["0/3", "1/3", "2/3"] {
            let before = sorted_ids(&yard).len();
            yard.call(&["run", "spec.json", "--shard", shard]).expect(0);
            assert!((100..500).contains(&(sorted_ids(&yard).len() - before)));
        }
        assert_each_once(&yard, 900);
    }
}
