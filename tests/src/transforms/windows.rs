use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{column, skipping, through, validate};
use crate::harness::{Yard, checkpointed, dead_lettered, pipeline, to_file, wait_until};

fn each_second(aggregates: Value) -> Value {
    json!([{"window-transform": {"timeColumn": "at", "tumblingMs": 1000, "aggregates": aggregates}}])
}

#[test]
fn aggregates_are_exact_in_any_order() {
    let yard = Yard::new();
    let most = i64::MAX;
    let rows = format!("900,{most},1e16,c,4,\n1000,1,1,z,0,\n100,{most},1,a,1,\n500,,-1e16,c,2,\n0,1,0.5,b,9,\n");
    yard.write("a.csv", format!("at,n,f,s,m,none\n{rows}"));
    let cases = [
        ("sum(n)", "18446744073709551615"),
        ("sum(f)", "1.5"),
        ("sum(m * 0.1)", "1.6"),
        ("sum(cast(n as decimal(38,19)))", "18446744073709551615.0000000000000000000"),
        ("count(n)", "3"),
        ("count(distinct s)", "3"),
        ("avg(m)", "4.0"),
        ("round(avg(m) filter (where s = 'c') / 7, 2)", "0.43"),
        ("min(s) || max(s)", r#""ac""#),
        ("min(f) < 0 and max(m > 8) and bool_and(m > 0)", "true"),
        ("max(m) - min(m)", "8"),
        ("median(m)", "3.0"),
        ("median(m * 0.1) filter (where m < 3)", "0.15"),
        ("percentile_cont(0.25) within group (order by m * 1.0)", "1.75"),
        ("min(case when m = 1 then -('NaN'::double) else f end) = -1e16", "true"),
        ("max(case when m = 1 then -('NaN'::double) else f end)", r#""NaN""#),
        ("percentile_cont(1.0) within group (order by m desc)", "1.0"),
        ("first_value(s) || last_value(s order by m desc)", r#""ba""#),
        ("first_value(n * 1.0 order by f desc)", "9223372036854775807.0"),
        ("first_value(date '2025-01-02' + m order by m)", r#""2025-01-03""#),
        ("string_agg(s, '-')", r#""b-a-c-c""#),
        ("array_agg(distinct s)", r#"["a","b","c"]"#),
        ("max(none)", "null"),
    ];
    let aggregates = cases.iter().map(|(text, _)| (*text, *text)).collect();
    yard.run(&through("a.csv", each_second(aggregates))).expect(0);
    let windows = yard.jsonl("out.jsonl");
    assert_eq!(column(&windows, "window_end"), json!(["1970-01-01T00:00:01Z", "1970-01-01T00:00:02Z"]));
    for (text, value) in cases {
        assert_eq!(windows[0][text].to_string(), value, "{text}");
    }
}

#[test]
fn a_bad_row_is_in_no_aggregate() {
    let yard = Yard::new();
    let records = [("1970-01-01T01:00:00.5+01:00", "2"), ("1970-01-01", "x"), ("soon", "4"), ("1970-01-01", "8")];
    let lines = records.map(|(at, n)| format!("{}\n", json!({"at": at, "n": n}))).concat();
    let windows = each_second(json!({"rows": "count(*)", "total": "sum(cast(n as bigint))"}));
    let spec = skipping(through(yard.write("a.jsonl", lines + "{\"n\":\"1\"}\n"), windows));
    yard.run(&spec).expect(3).says(&["`n` is `x`", "`at` is `soon`", "`at` is null"]);
    let windows = yard.jsonl("out.jsonl");
    assert_eq!((column(&windows, "rows"), column(&windows, "total")), (json!([2]), json!([10])));
}

#[test]
fn a_window_whose_arithmetic_fails_is_rejected_and_replays() {
    let yard = Yard::new();
    yard.write("a.csv", "at,a,b\n0,1,0\n1000,1,2\n");
    let spec = |ratio: &str| dead_lettered(through("a.csv", each_second(json!({"ratio": ratio}))));
    yard.run(&spec("sum(a) / sum(b)")).expect(3).says(&["division by zero"]);
    yard.write("spec.json", spec("sum(a) / nullif(sum(b), 0)").to_string());
    yard.call(&["dlq", "replay", "spec.json"]).expect(0);
    assert_eq!(column(&yard.jsonl("out.jsonl"), "ratio"), json!([0.5, null]));
}

#[test]
fn a_later_run_rejects_rows_for_closed_windows() {
    let yard = Yard::new();
    let spec = dead_lettered(checkpointed(through("a.csv", each_second(json!({"total": "sum(n)"}))), 1000));
    yard.write("a.csv", "at,n\n1500,1\n0,2\n");
    yard.run(&spec).expect(0);
    yard.write("a.csv", "at,n\n1500,1\n0,2\n1999,4\n2000,8\n");
    yard.run(&spec).expect(3).says(&["late", "00:00:01.999"]);
    assert_eq!((column(&yard.jsonl("out.jsonl"), "total"), yard.dead_letters().len()), (json!([2, 1, 8]), 1));
}

#[test]
fn an_endless_run_keeps_its_open_windows_through_kills_and_stops() {
    let yard = Yard::new();
    let mut spec = pipeline(json!({"generator-source": {"ratePerSecond": 20_000}}), to_file("jsonl", "out/"));
    spec["transforms"] = json!([
        {"sql-transform": {"query": "select id - id % 7 * 10 + 100 as at, id % 3 as k, id from input"}},
        {"window-transform": {"timeColumn": "at", "sliding": {"sizeMs": 3000, "slideMs": 1000}, "latenessMs": 60,
            "groupBy": ["k"], "aggregates": {"total": "sum(id)", "end": "cast(max(at) / 1000 as int)"}}},
    ]);
    yard.run(&spec).expect(2).says(&["`checkpoint`"]);
    let spec = checkpointed(spec, 20);
    yard.kill_repeatedly(&spec, 3);
    for _ in 0..2 {
        let (before, run) = (yard.checkpointed_records(), yard.start(&spec));
        wait_until("more windows have closed", || yard.checkpointed_records() > before + 4000);
        run.stop(Signal::TERM).expect(0);
    }

    let times = (0..yard.checkpointed_records() as i64).map(|id| (id, id - id % 7 * 10 + 100));
    let closed = times.clone().map(|(_, at)| at - 60).max().unwrap();
    let mut expected = BTreeMap::new();
    for (id, at) in times {
        for end in (1..=3).map(|slides| at / 1000 + slides).filter(|end| end * 1000 <= closed) {
            *expected.entry((end, id % 3)).or_insert(0) += id;
        }
    }
    let found = yard.jsonl("out/");
    let number = |row: &Value, name: &str| row[name].as_i64().unwrap();
    let mut found: Vec<_> =
        found.iter().map(|row| ((number(row, "end") + 1, number(row, "k")), number(row, "total"))).collect();
    found.sort();
    assert_eq!(found, expected.into_iter().collect::<Vec<_>>());
}

#[test]
fn validate_checks_the_windows_and_the_aggregates() {
    for (more, complaint) in [
        (json!({"sessionGapMs": 5}), "exactly one"),
        (json!({"tumblingMs": 0}), "must be from 1"),
        (json!({"tumblingMs": null, "sliding": {"sizeMs": 5, "slideMs": 6}}), "in no window"),
        (json!({"tumblingMs": null, "sliding": {"sizeMs": 86_400_000, "slideMs": 1}}), "over 10000 windows"),
        (json!({"aggregates": {"a": "sum(n"}}), "syntax error"),
        (json!({"aggregates": {"a": "summ(n)"}}), "`sum`"),
        (json!({"aggregates": {"a": "n + sum(n)"}}), "must be in `groupBy`"),
        (json!({"aggregates": {"a": "sum(max(n))"}}), "`max` is an aggregate"),
        (json!({"aggregates": {"window_end": "count(*)"}}), "already"),
    ] {
        let mut windows = each_second(json!({"rows": "count(*)"}));
        windows[0]["window-transform"].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        validate(windows).expect(2).says(&[complaint]);
    }
}
