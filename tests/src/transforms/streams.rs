//! Windows between a real Kafka broker and a real PostgreSQL server.

use std::collections::BTreeMap;

use rdkafka::producer::BaseProducer;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::example;
use crate::{
    harness::{Running, Yard, wait_until},
    kafka::broker::{Kafka, send},
    postgres::server::Database,
};

const EXAMPLE: &str = "window-kafka-to-postgres.json";
const FAST: i32 = 0;
const SLOW: i32 = 1;
const TOTALS: &str = "select to_char(window_start at time zone 'UTC', 'MI'), shop, sales, (revenue * 100)::bigint \
    from sales_by_minute order by 1, 2";

/// Sends sales, and adds them up by minute and shop.
struct Till {
    producer: BaseProducer,
    topic: String,
    totals: BTreeMap<(u32, u32), (u32, u32)>,
    rng: fastrand::Rng,
}

impl Till {
    /// Spread over these seconds, each up to 4 seconds out of order.
    fn send(&mut self, partition: i32, count: u32, seconds: std::ops::Range<u32>) {
        let sale = |index: u32| {
            let second = seconds.start + index * seconds.len() as u32 / count + self.rng.u32(..5);
            let (shop, cents) = (self.rng.u32(..3), self.rng.u32(..10_000));
            let total = self.totals.entry((second / 60, shop)).or_default();
            *total = (total.0 + 1, total.1 + cents);
            let (at, amount) = (format!("{:02}:{:02}", second / 60, second % 60), f64::from(cents) / 100.0);
            (
                partition,
                json!({"at": format!("2025-03-01T09:{at}Z"), "shop": format!("s{shop}"), "amount": amount}).to_string(),
            )
        };
        send(&self.producer, &self.topic, (0..count).map(sale).collect::<Vec<_>>());
    }

    fn before(&self, minute: u32) -> String {
        let rows = self.totals.range(..(minute, 0));
        let rows = rows.map(|((minute, shop), (sales, cents))| format!("{minute:02}|s{shop}|{sales}|{cents}"));
        rows.collect::<Vec<_>>().join("\n")
    }
}

fn wait_for_minute(database: &Database, run: &mut Running, minute: u32) {
    wait_until("the minute has closed", || {
        assert!(!run.has_ended(), "{}", run.stderr());
        database.sql("select to_regclass('sales_by_minute') is not null") == "t"
            && database.sql(TOTALS).contains(&format!("{minute:02}|s"))
    });
}

#[test]
fn totals_are_exact_with_a_slow_partition_an_idle_one_and_kills() {
    let (kafka, database, mut yard) = (Kafka::shared(), Database::new("select 1"), Yard::new());
    // The third partition never gets a message.
    let mut till = Till {
        producer: kafka.producer(&[("batch.num.messages", "150")]),
        topic: kafka.topic(3),
        totals: BTreeMap::new(),
        rng: fastrand::Rng::with_seed(1),
    };
    let env = [
        ("KAFKA_BROKER", kafka.address()),
        ("SALES_TOPIC", till.topic.clone()),
        ("DATABASE_URL", database.url.clone()),
    ];
    yard.env.extend(env.map(|(name, value)| (name.into(), value)));
    let text = std::fs::read_to_string(example(EXAMPLE)).unwrap();
    let lines: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut spec: Value = serde_json::from_str(&lines).unwrap();
    spec["checkpoint"]["intervalMs"] = json!(20);
    let source = &mut spec["source"]["kafka-source"];
    (source["watermarks"]["idleMs"], source["watermarks"]["intervalMs"]) = (json!(1), json!(1));
    // Small fetches keep the slow partition minutes behind the fast one, while it works through its backlog.
    source["properties"] = json!({"max.partition.fetch.bytes": "4096"});

    for round in 0..6 {
        let seconds = round * 300..(round + 1) * 300;
        till.send(FAST, 30, seconds.clone());
        till.send(SLOW, 4500, seconds);
        if round % 2 == 0 {
            yard.kill_repeatedly(&spec, 1);
        } else {
            let mut run = yard.start(&spec);
            wait_for_minute(&database, &mut run, round * 5 + 1);
            run.stop(Signal::KILL);
        }
    }

    // Neither the end of the topic nor a stop closes the last minutes.
    spec["source"]["kafka-source"]["stopAtEnd"] = json!(true);
    till.send(FAST, 1, 1830..1831);
    till.send(SLOW, 1, 1830..1831);
    yard.run(&spec).expect(0);
    assert!(!database.sql(TOTALS).contains("30|s"));

    till.send(FAST, 1, 1900..1901);
    let mut run = Running::spawn(&mut yard.command(&["run", &example(EXAMPLE)]));
    wait_for_minute(&database, &mut run, 30);
    let covered = yard.checkpointed_records();
    kafka.send(&till.topic, [(SLOW, r#"{"at": "2025-03-01T09:30:59Z", "shop": "s0", "amount": 1}"#.into())]);
    wait_until("the late sale is read", || yard.checkpointed_records() > covered);
    run.stop(Signal::TERM).says(&["late"]);
    assert_eq!(database.sql(TOTALS), till.before(31));
    assert_eq!(yard.dead_letters().len(), 1);
}
