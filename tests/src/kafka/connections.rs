//! Passwords, TLS, and brokers that are not there.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    assert_each_once,
    broker::{Kafka, PASSWORD, USER, unique},
};
use crate::harness::{HOUR_MS, Yard, checkpointed, free_port, pipeline, to_file, wait_until};

fn sasl(mechanism: &str, password: &str) -> Value {
    json!({"mechanism": mechanism, "username": USER, "password": password})
}

#[test]
fn each_way_of_logging_in_reads_and_writes() {
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let (from, to) = (kafka.topic(1), kafka.topic(1));
    kafka.send_ids(&from, 1, 0..1);
    let file = |name| kafka.folder.join(name);
    let (trusting, mutual) = (
        json!({"caFile": file("ca.pem")}),
        json!({"caFile": file("ca.pem"), "certFile": file("client.pem"), "keyFile": file("client.key")}),
    );
    let ways = [
        json!({"brokers": [kafka.listener("SASL")], "sasl": sasl("PLAIN", PASSWORD)}),
        json!({"brokers": [kafka.listener("SASL")], "sasl": sasl("SCRAM-SHA-256", PASSWORD)}),
        json!({"brokers": [kafka.listener("SASLTLS")], "sasl": sasl("scram-sha-512", PASSWORD), "tls": trusting}),
        json!({"brokers": [kafka.listener("TLS")], "tls": trusting}),
        json!({"brokers": [kafka.listener("MTLS")], "tls": mutual}),
    ];
    for way in &ways {
        yard.run(&pipeline(kafka.source(&from, way.clone()), kafka.emitter(&to, way.clone()))).expect(0);
    }
    assert_eq!(kafka.values(&to).len(), ways.len());
}

#[test]
fn a_wrong_address_password_or_certificate_fails_soon_and_says_why() {
    let kafka = Kafka::shared();
    let (topic, trusting) = (kafka.topic(1), json!({"caFile": kafka.folder.join("ca.pem")}));
    let cases = [
        (json!({"brokers": [format!("127.0.0.1:{}", free_port())]}), "refused"),
        (
            json!({"brokers": [kafka.listener("SASL")], "sasl": sasl("SCRAM-SHA-512", "hunter2")}),
            "Authentication failed",
        ),
        (
            json!({"brokers": [kafka.listener("TLS")], "tls": {"caFile": kafka.folder.join("client.pem")}}),
            "certificate verify failed",
        ),
        (json!({"brokers": [kafka.listener("TLS")]}), "`tls` and `sasl`"),
        (json!({"brokers": [kafka.listener("SASL")]}), "`tls` and `sasl`"),
        (json!({"brokers": [kafka.listener("MTLS")], "tls": trusting}), "cannot reach Kafka"),
        (json!({"brokers": [kafka.listener("TLS")], "tls": {"caFile": "missing.pem"}}), "ssl.ca.location"),
    ];
    let one_record = json!({"inline-source": {"records": [{"id": 1}]}});
    let mut specs =
        vec![(pipeline(kafka.source("missing", json!({})), to_file("jsonl", "out/")), "no topic `missing`")];
    for (more, says) in cases {
        specs.push((pipeline(kafka.source(&topic, more.clone()), to_file("jsonl", "out/")), says));
        specs.push((pipeline(one_record.clone(), kafka.emitter(&topic, more)), says));
    }
    // A run that used this budget would never end.
    specs.iter_mut().for_each(|(spec, _)| spec["retry"] = json!({"budgetMs": HOUR_MS}));
    let yards = Vec::from_iter(specs.iter().map(|_| Yard::new()));
    let runs: Vec<_> = yards.iter().zip(specs).map(|(yard, (spec, says))| (yard.start(&spec), says)).collect();
    for (run, says) in runs {
        assert!(!run.wait().expect(1).says(&[says]).stderr.contains("hunter2"));
    }
}

#[test]
fn a_broker_restart_loses_and_repeats_nothing_and_a_long_outage_ends_the_run() {
    let (mut kafka, yard, impatient) = (Kafka::start(), Yard::new(), Yard::new());
    let (from, to) = (kafka.topic(2), kafka.topic(2));
    let source = kafka.source(&from, json!({"groupId": unique(), "stopAtEnd": false, "exactlyOnce": true}));
    let mut spec = checkpointed(pipeline(source, kafka.emitter(&to, json!({"exactlyOnce": true}))), 100);
    spec["emitters"]["files"] = to_file("jsonl", "out/");
    let mut short =
        checkpointed(pipeline(kafka.source(&from, json!({"stopAtEnd": false})), to_file("jsonl", "out/")), 100);
    short["retry"] = json!({"budgetMs": 1000});
    // This one is between two transactions for the whole outage.
    let (idle, idle_from, idle_to) = (Yard::new(), kafka.topic(1), kafka.topic(1));
    let source = kafka.source(&idle_from, json!({"stopAtEnd": false}));
    let idler = idle.start(&checkpointed(pipeline(source, kafka.emitter(&idle_to, json!({"exactlyOnce": true}))), 100));
    kafka.send_ids(&idle_from, 1, 0..1);
    wait_until("the idle one has committed", || kafka.values(&idle_to).len() == 1);
    let (mut run, gives_up) = (yard.start(&spec), impatient.start(&short));
    kafka.send_ids(&from, 2, 0..100);
    wait_until("both have begun", || yard.checkpointed_records() > 0 && impatient.checkpointed_records() > 0);
    kafka.send_ids(&from, 2, 100..20_000);
    kafka.server.stop(Signal::KILL);
    gives_up.wait().expect(1).says(&["cannot reach Kafka", "retry.budgetMs"]);
    kafka.server.resume();
    kafka.send_ids(&from, 2, 20_000..21_000);
    wait_until("all is delivered", || run.has_ended() || yard.checkpointed_records() >= 21_000);
    wait_until("all is committed", || run.has_ended() || kafka.values(&to).len() >= 21_000);
    run.stop(Signal::TERM).expect(0);
    assert_each_once(&kafka.values(&to), 0..21_000);
    assert_each_once(&yard.jsonl("out/"), 0..21_000);
    kafka.send_ids(&idle_from, 1, 1..2);
    wait_until("the idle one has committed again", || kafka.values(&idle_to).len() == 2);
    let said = idler.stop(Signal::TERM).expect(0).stderr;
    assert!(!said.contains("does not answer a transaction's offsets"), "{said}");
}
