//! `--listen` and `--log-format`.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{HOUR_MS, Running, Yard, checkpointed, pipeline, to_file, wait_until};

/// Starts a run on a port that the system picks, and gives that port.
fn listening(yard: &Yard, spec: &Value) -> (Running, u16) {
    let run = Running::spawn(yard.run_command(spec).args(["--listen", "0"]));
    let port = |run: &Running| run.stderr().split_once("http://127.0.0.1:")?.1.split_once('/')?.0.parse().ok();
    wait_until("it listens", || port(&run).is_some());
    let port = port(&run).unwrap();
    (run, port)
}

/// The status and the body.
fn ask(port: u16, request: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

fn get(port: u16, path: &str) -> String {
    ask(port, &format!("GET {path}")).1
}

#[test]
fn rejects_are_counted_under_the_rule_that_they_broke_or_as_late() {
    let yard = Yard::new();
    yard.write("in/a.csv", "at,n\n2024-01-02T00:00:00Z,1\n2024-01-02T00:00:00Z,-1\n2024-01-02T00:00:00Z,99\n");
    let source = json!({"csv-source": {"path": "in/", "follow": true, "pollIntervalMs": 10}});
    let mut spec = checkpointed(pipeline(source, to_file("jsonl", "out/")), 10);
    spec["transforms"] = json!([
        {"check-transform": {"rules": {"positive": "n > 0", "small": "abs(n) < 10 and n <> -1"}}},
        {"dedupe-transform": {"key": ["n"], "timeColumn": "at", "withinMs": HOUR_MS}},
        {"window-transform": {"timeColumn": "at", "tumblingMs": 1000, "aggregates": {"total": "sum(n)"}}},
    ]);
    spec["on-error"] = json!({"policy": "skip"});
    let (_run, port) = listening(&yard, &spec);
    wait_until("the records are checkpointed", || yard.checkpointed_records() == 3);
    yard.write("in/b.csv", "at,n\n2024-01-01T00:00:00Z,2\n2024-01-01T23:59:00Z,3\n");
    for (transform, cause) in [(1, "positive"), (1, "small"), (2, "late"), (3, "late")] {
        let line = format!("{{stage=\"transform {transform}\",cause=\"{cause}\"}} 1\n");
        wait_until(&line, || get(port, "/metrics").contains(&line));
    }
}

#[test]
fn a_run_shows_its_figures_and_its_rejects_but_not_their_data() {
    let yard = Yard::new();
    yard.write("in/a\"<b>.csv", "id,n\n1,10\n2,confidential\n3,30\n");
    let source = json!({"csv-source": {"path": "in/", "follow": true, "schema": {"n": "int64"}}});
    let mut spec = checkpointed(pipeline(source, to_file("jsonl", "out/")), 10);
    spec["on-error"] = json!({"policy": "skip"});
    let (run, port) = listening(&yard, &spec);
    wait_until("the records are checkpointed", || yard.checkpointed_records() == 3);
    wait_until("that is counted", || !get(port, "/metrics").contains("pipeyard_checkpoints_total 0"));

    let statuses =
        ["GET /health", "GET /ready?x", "HEAD /", "GET /nothing", "POST /ready"].map(|request| ask(port, request).0);
    assert_eq!(statuses, [200, 200, 200, 404, 405]);
    let (metrics, status) = (get(port, "/metrics"), get(port, "/status.json"));
    for line in [
        "pipeyard_records_read_total 3\n",
        "pipeyard_records_written_total{emitter=\"out\"} 2\n",
        "pipeyard_records_rejected_total{stage=\"source\",cause=\"wrong type\"} 1\n",
        "pipeyard_stage_busy_seconds_total{stage=\"write out\",component=\"jsonl-emitter\"} ",
        "pipeyard_checkpoint_age_seconds ",
        "pipeyard_retries_total 0\n",
    ] {
        assert!(metrics.contains(line), "no {line:?} in {metrics}");
    }
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["rejects"][0]["position"], "in/a\"<b>.csv:3");
    assert!(!(metrics + &status).contains("confidential"));

    // A client that connects and says nothing must not keep the process alive.
    let _idle = TcpStream::connect(("127.0.0.1", port)).unwrap();
    run.stop(Signal::TERM).expect(0);
}

#[test]
fn an_address_that_is_taken_stops_the_run_before_it_writes() {
    let (yard, taken) = (Yard::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    yard.call(&["copy", yard.write("a.csv", "n\n1\n"), "b.csv", "--listen", &address])
        .expect(2)
        .says(&["cannot listen"]);
    assert!(!yard.path("b.csv").exists());
}

#[test]
fn json_log_lines_name_their_component() {
    let yard = Yard::new();
    yard.write("a.csv", "Stock report\n\nitem,price\nnut,1\nbolt,2\n");
    let said = yard.call(&["copy", "a.csv", "a.jsonl", "--log-format", "json"]).expect(0).stderr;
    let lines: Vec<Value> = said.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let heads: Vec<_> = lines.iter().map(|line| json!([line["level"], line["component"]])).collect();
    assert_eq!(heads, [json!(["warn", "csv-source"]), json!(["info", null])]);
}
