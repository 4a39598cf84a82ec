//! Exactly once, through kills, frozen processes and crashes of the server.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::server::{Database, Postgres};
use crate::{
    harness::{Yard, checkpointed, pipeline},
    kafka::{
        broker::{Kafka, unique},
        groups::{member, mortal, shake_three_members},
    },
};

const STEPS: [&str; 5] = ["written", "emitter-prepared", "state-stored", "emitter-committed", "settled"];
const WRITING: &str =
    "select count(*) from pg_stat_activity where datname = current_database() and backend_xid is not null";

/// More than any run gets through before it is killed.
const MANY: u64 = 100_000_000;

/// Slow enough for many checkpoints.
fn numbers(count: u64) -> Value {
    json!({"generator-source": {"count": count, "ratePerSecond": 2000}})
}

#[track_caller]
fn assert_holds(database: &Database, table: &str, count: u64) {
    let found = database.sql(&format!("select count(*), count(distinct id), min(id), max(id) from {table}"));
    assert_eq!(found, format!("{count}|{count}|0|{}", count - 1));
}

#[test]
fn a_kill_at_any_step_repeats_nothing_in_either_table() {
    let (database, yard) = (Database::new(""), Yard::new());
    let mut spec = checkpointed(pipeline(numbers(MANY), database.emitter(json!({"table": "a"}))), 10);
    spec["emitters"]["second"] = database.emitter(json!({"table": "b"}));
    for step in STEPS {
        for count in [1, 4] {
            yard.run_to_crash(&spec, step, count).expect(-9);
        }
    }
    let count = yard.checkpointed_records() + 100;
    spec["source"] = numbers(count);
    yard.run(&spec).expect(0);
    assert_holds(&database, "a", count);
    assert_holds(&database, "b", count);
}

#[test]
fn a_checkpointed_replace_shows_nothing_until_the_end_and_happens_once() {
    for exists in [true, false] {
        let (database, yard) = (Database::new(if exists { "create table t as select -1 id" } else { "" }), Yard::new());
        let spec = |count| {
            checkpointed(pipeline(numbers(count), database.emitter(json!({"table": "t", "mode": "replace"}))), 10)
        };
        for step in STEPS {
            yard.run_to_crash(&spec(MANY), step, 2).expect(-9);
        }
        assert!(yard.checkpointed_records() > 0);
        let count = yard.checkpointed_records() + 100;
        let mut at_the_end = spec(count);
        at_the_end["checkpoint"]["intervalMs"] = 3_600_000.into();
        yard.run_to_crash(&at_the_end, "state-stored", 1).expect(-9);
        assert_eq!(
            database.sql(if exists { "table t" } else { "select to_regclass('t')" }),
            if exists { "-1" } else { "" }
        );
        yard.run_to_crash(&at_the_end, "emitter-committed", 1).expect(-9);
        assert_holds(&database, "t", count);
        yard.run(&spec(count)).expect(0);
        yard.run(&spec(count + 100)).expect(0);
        assert_holds(&database, "t", count + 100);
        assert_eq!(database.sql("select count(*) from pg_tables where tablename like 'pipeyard_replacing%'"), "0");
    }
}

#[test]
fn a_commit_that_outlives_its_process_is_not_repeated() {
    let database = Database::new("create table t (id bigint)");
    let (yard, spec) =
        (Yard::new(), checkpointed(pipeline(numbers(100), database.emitter(json!({"table": "t"}))), 3_600_000));
    let mut slow = spec.clone();
    // This holds the commit up inside the server, where it no longer looks at its client.
    database.sql(
        "create table other (n int); alter table t add time timestamptz;
         create function dawdle() returns trigger language plpgsql as 'begin perform pg_sleep(100); return null; end';
         create function defer() returns trigger language plpgsql
             as 'begin set constraints all deferred; insert into other values (1); return null; end';
         create constraint trigger dawdle after insert on other deferrable for each row execute function dawdle();
         create trigger defer after insert on t for each statement
             when (current_setting('application_name') = 'slow') execute function defer()",
    );
    slow["emitters"]["out"]["postgres-emitter"]["url"] = format!("{}?application_name=slow", database.url).into();
    let run = yard.start(&slow);
    let committing = "select count(*) from pg_stat_activity where application_name = 'slow' and query = 'commit'";
    database.wait_for(committing, "1");
    run.stop(Signal::KILL);
    yard.run(&spec).expect(0);
    assert_eq!(database.sql(committing), "0");
    assert_holds(&database, "t", 100);
}

#[test]
fn both_ends_recover_from_a_crash_of_the_server() {
    let mut server = Postgres::start(None);
    let (database, yard) = (server.database(), Yard::new());
    database
        .sql("create table a (id int generated always as identity (minvalue 0) primary key); create table b (id int)");
    let source = database.source(json!({"table": "a", "pollIntervalMs": 10}));
    let run = yard.start(&checkpointed(pipeline(source, database.emitter(json!({"table": "b"}))), 300));
    let add = || database.sql("insert into a overriding system value select count(*) + generate_series(0, 999) from a");
    for round in 1..=2 {
        let outages = run.stderr().matches("trying again").count();
        add();
        let on_their_way = format!("select ({WRITING}) > 0 or count(*) = (select count(*) from a) from b");
        database.wait_for(&on_their_way, "t");
        server.crash_and_restart(|| run.stderr().matches("trying again").count() > outages);
        add();
        database.wait_for("select count(*) from b", &(round * 2000).to_string());
    }
    run.stop(Signal::TERM).expect(0);
    assert_holds(&database, "b", 4000);
}

#[test]
fn three_members_of_a_group_write_each_message_once() {
    let database = Database::new("");
    let count = shake_three_members(&Kafka::shared(), database.emitter(json!({"table": "t"})));
    assert_holds(&database, "t", count as u64);
}

#[test]
fn a_member_that_froze_with_rows_in_hand_neither_blocks_nor_repeats_them() {
    for constraint in ["", "primary key"] {
        let (kafka, database) = (Kafka::shared(), Database::new(&format!("create table t (id int {constraint})")));
        let (topic, yards) = (kafka.topic(1), [Yard::new(), Yard::new()]);
        let spec = pipeline(member(&kafka, &topic, &unique(), "range"), database.emitter(json!({"table": "t"})));
        // More than a block, so that some are written before any checkpoint.
        let pad = "x".repeat(100_000);
        database.sql("alter table t add pad text");
        kafka.send(&topic, (0..60).map(|id| (0, json!({"id": id, "pad": pad}).to_string())));
        let mut frozen = yards[0].start(&checkpointed(mortal(&spec), 3_600_000));
        database.wait_for(&format!("{WRITING} and query like 'release%'"), "1");
        frozen.signal(Signal::STOP);
        let heir = yards[1].start(&checkpointed(spec, 50));
        database.wait_for("select count(*) from t", "60");
        frozen.signal(Signal::TERM);
        frozen.signal(Signal::CONT);
        frozen.wait();
        heir.stop(Signal::TERM).expect(0);
        assert_holds(&database, "t", 60);
    }
}
