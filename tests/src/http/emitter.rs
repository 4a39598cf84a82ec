use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    rows,
    server::{Answer, Web},
};
use crate::harness::{Yard, dead_lettered, pipeline};

fn spec(web: &Web, count: usize, mut options: Value) -> Value {
    options["url"] = format!("{}/hook", web.url).into();
    pipeline(json!({"inline-source": {"records": rows(0..count)}}), json!({"http-emitter": options}))
}

fn bodies(web: &Web) -> Vec<String> {
    web.take().into_iter().map(|asked| asked.body).collect()
}

#[test]
fn records_go_as_arrays_lines_or_one_by_one() {
    let (yard, web) = (Yard::new(), Web::start(|_| Answer::new(200, "ok")));
    for (options, expected) in [
        (json!({"batchSize": 2}), &[r#"[{"id":0},{"id":1}]"#, r#"[{"id":2}]"#][..]),
        (json!({"batchSize": 1}), &[r#"{"id":0}"#, r#"{"id":1}"#, r#"{"id":2}"#]),
        (json!({"lines": true}), &["{\"id\":0}\n{\"id\":1}\n{\"id\":2}\n"]),
    ] {
        yard.run(&spec(&web, 3, options)).expect(0);
        assert_eq!(bodies(&web), expected);
    }
    yard.call(&["copy", yard.write("in.csv", "id\n7\n"), &web.url]).expect(0);
    assert_eq!(bodies(&web), [r#"[{"id":7}]"#]);
}

#[test]
fn an_outage_is_retried_within_the_budget() {
    let tries = AtomicUsize::new(0);
    let web = Web::start(move |_| match tries.fetch_add(1, SeqCst) {
        1 | 4.. => Answer::new(503, "later"),
        2 => Answer::new(200, "accepted").broken_off(),
        _ => Answer::new(204, ""),
    });
    let mut spec = spec(&web, 3, json!({"batchSize": 1}));
    Yard::new().run(&spec).expect(0);
    assert_eq!(bodies(&web), rows([0, 1, 1, 2]).iter().map(Value::to_string).collect::<Vec<_>>());
    spec["retry"] = json!({"budgetMs": 300});
    Yard::new().run(&spec).expect(1).says(&["503", "gave up"]);
}

#[test]
fn a_refused_record_is_isolated_and_can_be_replayed() {
    let (accepted, is_strict) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(true)));
    let (kept, strict) = (accepted.clone(), is_strict.clone());
    let web = Web::start(move |asked| match serde_json::from_str::<Vec<Value>>(&asked.body).unwrap() {
        batch if batch.len() > 20 => Answer::new(413, ""),
        batch if strict.load(SeqCst) && batch.iter().any(|row| row["id"] == 13 || row["id"] == 49) => {
            Answer::new(422, "unlucky")
        }
        batch => {
            kept.lock().extend(batch);
            Answer::new(200, "")
        }
    });
    let yard = Yard::new();
    yard.run(&dead_lettered(spec(&web, 50, json!({})))).expect(3);
    assert_eq!(std::mem::take(&mut *accepted.lock()), rows((0..49).filter(|id| *id != 13)));
    assert_eq!((&yard.summary()["written"], &yard.summary()["rejected"]), (&json!(48), &json!(2)));
    assert!(yard.dead_letters()[0]["error"].as_str().unwrap().contains("unlucky"));
    is_strict.store(false, SeqCst);
    yard.call(&["dlq", "replay", "spec.json"]).expect(0);
    assert_eq!(*accepted.lock(), rows([13, 49]));
}

#[test]
fn a_fault_that_is_not_the_records_fails_the_run_at_once() {
    for status in [401, 403, 404, 405, 302] {
        let (yard, web) = (Yard::new(), Web::start(move |_| Answer::new(status, "").with("Location", "/login")));
        yard.run(&dead_lettered(spec(&web, 10, json!({})))).expect(1).says(&[&status.to_string()]);
        assert_eq!((web.count(), yard.dead_letters().len()), (1, 0));
    }
}
