//! The PostgreSQL source and emitter, against a real server.

mod connections;
mod cursor;
mod emitter;
mod recovery;
pub mod server;
mod source;
mod types;

use serde_json::{Value, json};
use server::Database;

use crate::harness::{Yard, pipeline, repository, to_file};

fn reading(database: &Database, options: Value) -> Value {
    pipeline(database.source(options), to_file("jsonl", "out/"))
}

fn writing(records: Value, database: &Database, options: Value) -> Value {
    pipeline(json!({"inline-source": {"records": records}}), database.emitter(options))
}

fn sorted_ids(yard: &Yard) -> Vec<i64> {
    let mut ids: Vec<i64> = yard.jsonl("out/").iter().map(|row| row["id"].as_i64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn assert_each_once(yard: &Yard, last: i64) {
    let ids = sorted_ids(yard);
    let first_wrong = ids.iter().zip(1..).find(|(found, wanted)| *found != wanted);
    assert_eq!((ids.len() as i64, first_wrong), (last, None));
}

/// The causes of the dead letters, a line each.
fn causes(yard: &Yard) -> String {
    yard.dead_letters().iter().map(|letter| format!("{}\n", letter["error"].as_str().unwrap())).collect()
}

#[test]
fn the_examples_run() {
    let (database, mut yard) = (Database::new(""), Yard::new());
    yard.set("DATABASE_URL", &database.url);
    for example in ["load", "to-parquet", "load", "to-parquet"] {
        let path = repository().join(format!("examples/postgres-{example}.json"));
        yard.call(&["run", path.to_str().unwrap()]).expect(0);
    }
    assert_eq!(database.sql("select count(*) from samples"), "1000");
    assert_eq!(yard.parquet("samples/").iter().map(|batch| batch.num_rows()).sum::<usize>(), 1000);
}

#[test]
fn the_plugin_conforms_on_a_real_server() {
    let database = Database::new(
        "create table t (id int primary key, pad text);
         insert into t select id, repeat('x', 900) from generate_series(1, 3000) id",
    );
    let trials = json!({
        "postgres-source": {"options": {"url": database.url, "table": "t"}},
        "postgres-emitter": {"options": {"url": database.url, "table": "written"}},
    });
    assert_eq!(crate::authoring::conforms(&Yard::new(), "postgres", &trials), [""; 0]);
    assert_eq!(database.sql("select id from written order by id"), "3\n4\n5");
}
