//! What the emitter writes, and what it refuses.

use rdkafka::Message;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_each_once, broker::Kafka, sorted_ids};
use crate::harness::{Yard, checkpointed, dead_lettered, pipeline, wait_until};

fn inline(records: Value) -> Value {
    json!({"inline-source": {"records": records}})
}

#[test]
fn a_key_lands_where_a_java_client_would_put_it() {
    // The hashes that Apache Kafka's own tests of `Utils.murmur2` expect.
    let hashes = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let topic = kafka.topic(7);
    for keys in [json!(hashes.map(|(key, _)| json!({"k": key}))), json!([{"k": 21}])] {
        yard.run(&pipeline(inline(keys), kafka.emitter(&topic, json!({"keyColumn": "k"})))).expect(0);
    }
    let messages = kafka.messages(&topic);
    assert_eq!(messages.len(), 5);
    for message in messages {
        let (_, hash) = hashes.iter().find(|(key, _)| Some(key.as_bytes()) == message.key()).unwrap();
        assert_eq!(message.partition(), (hash & i32::MAX) % 7);
    }
    let misspelt = pipeline(inline(json!([{"k": 1}])), kafka.emitter(&topic, json!({"keyColumn": "kk"})));
    yard.run(&misspelt).expect(1).says(&["keyColumn", "kk"]);
}

#[test]
fn every_codec_and_the_raw_format_write_what_another_client_reads() {
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let topic = kafka.topic(1);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let more = json!({"compression": codec, "format": "raw", "formatOptions": {"column": "v"}, "keyColumn": "k"});
        let records = json!([{"k": "", "v": codec.repeat(100)}, {"k": null, "v": ""}]);
        yard.run(&pipeline(inline(records), kafka.emitter(&topic, more))).expect(0);
        let messages = kafka.messages(&topic);
        let last: Vec<_> = messages.iter().rev().take(2).map(|message| (message.key(), message.payload())).collect();
        assert_eq!(last, [(None, Some(&b""[..])), (Some(&b""[..]), Some(codec.repeat(100).as_bytes()))]);
    }
}

#[test]
fn a_message_that_the_topic_refuses_is_rejected_alone_also_in_a_transaction() {
    let kafka = Kafka::shared();
    for exactly_once in [false, true] {
        let (yard, topic) =
            (Yard::new(), kafka.topic_with(1, &[("max.message.bytes", "5000"), ("cleanup.policy", "compact")]));
        let record = |id: usize| {
            let pad = "x".repeat(if id == 7 { 5000 } else { 100 + id * 15 });
            json!({"id": id, "k": (id != 9).then_some(id), "pad": pad})
        };
        let emitter = kafka.emitter(&topic, json!({"keyColumn": "k", "exactlyOnce": exactly_once}));
        let spec = dead_lettered(pipeline(inline((0..320).map(record).collect()), emitter));
        yard.run(&checkpointed(spec, 1000)).expect(3);
        assert!(sorted_ids(&kafka.values(&topic)).into_iter().eq((0..320).filter(|id| ![7, 9].contains(id))));
        let errors: Vec<String> = yard.dead_letters().iter().map(|letter| letter["error"].to_string()).collect();
        assert!(
            errors.len() == 2 && errors[0].contains("too large") && errors[1].contains("needs a key"),
            "{errors:?}"
        );
    }
}

#[test]
fn a_batch_that_a_lowered_limit_refuses_is_sent_again_without_its_large_message() {
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let (from, to) = (kafka.topic(1), kafka.topic(1));
    let record = |id| (0, json!({"id": id, "pad": "x".repeat(if id == 5 { 5000 } else { 500 })}).to_string());
    let (source, emitter) =
        (kafka.source(&from, json!({"stopAtEnd": false})), kafka.emitter(&to, json!({"exactlyOnce": true})));
    let mut run = yard.start(&checkpointed(dead_lettered(pipeline(source, emitter)), 50));
    kafka.send(&from, [record(0)]);
    wait_until("the emitter is open", || kafka.values(&to).len() == 1);
    kafka.reconfigure(&to, "max.message.bytes", "2000");
    kafka.send(&from, (1..20).map(record));
    wait_until("the rest arrive", || run.has_ended() || kafka.values(&to).len() >= 19);
    run.stop(Signal::TERM).expect(0);
    assert_eq!(yard.dead_letters().len(), 1);
    assert!(sorted_ids(&kafka.values(&to)).into_iter().eq((0..20).filter(|&id| id != 5)));
}

#[test]
fn a_topic_that_takes_large_messages_gets_them_and_gives_them_back() {
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let url = format!("kafka://{}/{}", kafka.address(), kafka.topic_with(1, &[("max.message.bytes", "4000000")]));
    yard.write("in.jsonl", format!("{}\n", json!({"text": "x".repeat(3_000_000)})));
    yard.call(&["copy", "in.jsonl", &url]).expect(0);
    yard.call(&["copy", &url, "out.jsonl"]).expect(0);
    assert!(yard.read("in.jsonl") == yard.read("out.jsonl"));
}

#[test]
fn a_full_queue_slows_the_emitter_and_keeps_the_order() {
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let topic = kafka.topic(1);
    let emitter = kafka.emitter(&topic, json!({"properties": {"queue.buffering.max.messages": 300}}));
    yard.run(&pipeline(json!({"generator-source": {"count": 5000}}), emitter)).expect(0);
    let rows = kafka.values(&topic);
    assert_each_once(&rows, 0..5000);
    assert!(rows.is_sorted_by_key(|row| row["id"].as_i64()));
}
