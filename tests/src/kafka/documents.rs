//! A topic as a work queue of documents, and as their destination.

use rdkafka::{
    Message,
    producer::{BaseRecord, Producer},
};
use serde_json::{Value, json};

use super::broker::{Kafka, unique};
use crate::harness::{PATIENCE, Yard, pipeline};

#[test]
fn keys_and_tuples_are_fetched_and_results_are_written_as_tika_does() {
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let (work, results, group, producer) = (kafka.topic(1), kafka.topic(1), unique(), kafka.producer(&[]));
    for name in ["a", "b", "c"] {
        yard.write(&format!("in/{name}.txt"), format!("text of {name}"));
    }
    let tuple = json!({"fetchKey": "b.txt", "emitKey": "second", "metadata": {"tag": ["x", "y"]}}).to_string();
    for (key, value) in [("a.txt", "ignored"), ("ignored", &tuple), ("c.txt", "{}")] {
        producer.send(BaseRecord::to(&work).key(key).payload(value)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    let spec = |emit_max| {
        let iterator = json!({
            "bootstrapServers": kafka.address(), "topic": work, "groupId": group, "fetcherId": "f", "emitterId": "e",
            "emitMax": emit_max, "drainIdleMs": 1, "pollDelayMs": 100,
        });
        json!({
            "fetchers": {"f": {"file-system-fetcher": {"basePath": "in"}}},
            "emitters": {"e": {"kafka-emitter": {"bootstrapServers": kafka.address(), "topic": results, "lingerMs": 5}}},
            "pipes-iterator": {"kafka-pipes-iterator": iterator},
        })
    };
    yard.run(&spec(2)).expect(0).says(&["pollDelayMs", "lingerMs"]);
    assert_eq!(kafka.group(&group).passed(&work, 1), 2);
    yard.run(&spec(-1)).expect(0);

    let mut messages = kafka.messages(&results);
    messages.sort_by_key(|message| message.key().map(<[u8]>::to_vec));
    let keys: Vec<_> = messages.iter().map(|message| message.key_view::<str>().unwrap().unwrap()).collect();
    assert_eq!(keys, ["a.txt", "c.txt", "second"]);
    let second: Value = serde_json::from_slice(messages[2].payload().unwrap()).unwrap();
    assert!(second["tk:content"].as_str().unwrap().contains("text of b"));
    assert_eq!(second["tag"], "x");
}

#[test]
fn a_listing_fills_a_topic_that_an_iterator_drains() {
    let (kafka, yard) = (Kafka::shared(), Yard::new());
    let (work, names) = (kafka.topic(2), ["a.txt", "b.txt", "deep/c.txt"]);
    for name in names {
        yard.write(&format!("in/{name}"), format!("text of {name}"));
    }
    let listing = json!({"file-system-pipes-iterator": {"basePath": "in", "fetcherId": "f", "emitterId": "e"}});
    yard.run(&pipeline(listing, kafka.emitter(&work, json!({})))).expect(0);
    assert_eq!(kafka.messages(&work).len(), names.len());

    let iterator = json!({
        "bootstrapServers": kafka.address(), "topic": work, "groupId": unique(), "fetcherId": "f", "emitterId": "e",
        "drainIdleMs": 1,
    });
    let spec = json!({
        "fetchers": {"f": {"file-system-fetcher": {"basePath": "in"}}},
        "emitters": {"e": {"file-system-emitter": {"basePath": "out", "fileExtension": "json"}}},
        "pipes-iterator": {"kafka-pipes-iterator": iterator},
    });
    yard.run(&spec).expect(0);
    for name in names {
        assert!(yard.read(&format!("out/{name}.json")).contains(&format!("text of {name}")));
    }
}
