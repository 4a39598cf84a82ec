use serde_json::json;

use super::{column, query, skipping, through, validate};
use crate::harness::{Yard, checkpointed, dead_lettered, pipeline, to_file};

const RECORDS: &str = r#"{"n":2,"m":0,"f":19.99,"s":"1","mixed":{"a":[1,"x"]},"o":{"a":1,"b":{"c":"x"}},"l":[1,2],"items":[{"k":1},{"k":2}],"none":null,"user":"u","Unit Price":1}
{"n":-9223372036854775808,"m":-1,"f":1e308,"s":"x","mixed":"text","o":null,"l":[],"items":null,"none":null}
{"n":9007199254740993,"m":4,"f":0.0,"s":"","mixed":7,"o":{"a":null},"l":[0,5],"none":null}
"#;

/// What `v` is in each row that comes out, as JSON, and the cause if any rows are rejected.
#[track_caller]
fn check(text: &str, values: &str, cause: Option<&str>) {
    let yard = Yard::new();
    let outcome = yard.run(&skipping(through(yard.write("a.jsonl", RECORDS), query(text))));
    assert_eq!(outcome.status, if cause.is_some() { 3 } else { 0 }, "{text}: {}", outcome.stderr);
    outcome.says(cause.as_slice());
    assert_eq!(column(&yard.jsonl("out.jsonl"), "v").to_string(), values, "{text}");
}

#[track_caller]
fn check_all(cases: &[(&str, &str, Option<&str>)]) {
    cases.iter().for_each(|(expr, values, cause)| check(&format!("select {expr} as v from input"), values, *cause));
}

#[test]
fn a_failure_rejects_its_row_alone() {
    check_all(&[
        ("n - 1", "[1,9007199254740992]", Some("`n` is `-9223372036854775808`: overflow")),
        ("-n", "[-2,-9007199254740993]", Some("overflow")),
        ("abs(n)", "[2,9007199254740993]", Some("overflow")),
        ("n / m", "[2251799813685248]", Some("`m` is `0`: division by zero")),
        ("8 % m", "[0,0]", Some("division by zero")),
        ("0 / f", "[0.0,0.0]", Some("division by zero")),
        ("m / 0", "[]", Some("division by zero")),
        ("f * 10 > 1", "[true,false]", Some("overflow")),
        (
            "n * 100000000000000000000.0",
            "[200000000000000000000.0,900719925474099300000000000000000000.0]",
            Some("overflow"),
        ),
        ("cast(n as int)", "[2]", Some("overflow of int32")),
        ("cast(m as tinyint unsigned)", "[0,4]", Some("overflow of uint8")),
        ("cast(f as real)", "[19.99,0.0]", Some("overflow")),
        ("cast(f as decimal(22,20))", "[19.99000000000000000000,0.00000000000000000000]", Some("overflow")),
        ("cast(f as bigint)", "[0]", Some("it has a fraction")),
        ("cast(m * 0.5 as bigint)", "[0,2]", Some("it has a fraction")),
        ("cast(s as bigint)", "[1]", Some("`s` is `x`: it is not a valid int64")),
        ("cast(s || 'e999' as double)", "[]", Some("overflow of float64")),
        ("cast([s] as bigint[])", "[[1]]", Some("`[x]`")),
        ("try_cast(s as bigint)", "[1,null,null]", None),
    ]);
}

#[test]
fn what_is_not_needed_rejects_nothing() {
    check_all(&[
        ("case when m <> 0 then 8 / m else 0 end", "[0,-8,2]", None),
        ("case s when '1' then cast(s as int) end", "[1,null,null]", None),
        ("coalesce(none, m, 1 / 0)", "[0,-1,4]", None),
        ("8 / m > 0 or m = 0", "[true,false,true]", None),
        ("8 / m > 0 or m > 0", "[false,true]", Some("division by zero")),
    ]);
    check("select 8 / m as v from input where m <> 0", "[-8,2]", None);
    check("select m as v from input where 8 / m > 1 and m <> 0", "[4]", None);
    check("select m as v from input where 8 / m > 1 and none", "[]", None);
    check("select v from (select 8 / m as v, -n as unused, m from input) t where t.m <> 0", "[-8,2]", None);
    check("select m as v from input where 8 / m > 1", "[4]", Some("division by zero"));
}

#[test]
fn numbers_stay_exact() {
    check_all(&[
        ("n * 1.5", "[3.0,-13835058055282163712.0,13510798882111489.5]", None),
        ("m * 0.1 + 0.2", "[0.2,0.1,0.6]", None),
        ("floor(n)", "[2,-9223372036854775808,9007199254740993]", None),
        ("m + 16777217 + cast(0 as real)", "[16777217.0,16777216.0,16777221.0]", None),
        ("coalesce(m + 16777217, cast(0 as real))", "[16777217.0,16777216.0,16777221.0]", None),
        ("trunc(n, 0)", "[2,-9223372036854775808,9007199254740993]", None),
        ("trunc(n, -1)", "[0,-9223372036854775800,9007199254740990]", None),
        ("nullif(-f, 0)", "[-19.99,-1e+308,null]", None),
        ("n = 9007199254740992.0", "[false,false,false]", None),
        ("f > 19.98 and f in (19.99, 1e308)", "[true,true,false]", None),
        ("m / 3.0", "[0.0,-0.3333333333333333,1.3333333333333333]", None),
    ]);
}

/// `cases` are expressions over one row, and their values as JSON.
#[track_caller]
fn check_on(row: &str, cases: &[(&str, &str)]) {
    let yard = Yard::new();
    let items: Vec<String> = cases.iter().zip(0..).map(|((expr, _), index)| format!("{expr} as v{index}")).collect();
    let text = format!("select {} from input", items.join(", "));
    yard.run(&through(yard.write("a.jsonl", row), query(&text))).expect(0);
    let found = &yard.jsonl("out.jsonl")[0];
    for ((expr, value), index) in cases.iter().zip(0..) {
        assert_eq!(found[format!("v{index}")].to_string(), *value, "{expr}");
    }
}

#[test]
fn text_is_not_cut_to_the_type_that_it_meets() {
    let row = r#"{"s":"10.04","big":"1000.5","l":["10.04"],"at":"2025-01-02T03:00:00Z"}"#;
    check_on(
        row,
        &[
            ("s = 10.0", "false"),
            ("s = 10.040", "true"),
            ("s > 10.0 and big > 10.0", "true"),
            ("s in (10.0, 2.5)", "false"),
            ("s between 9.0 and 10.0", "false"),
            ("case s when 10.0 then 1.5 else 2.5 end", "2.5"),
            ("array_has(l, 10.0)", "false"),
            ("at > date '2025-01-02'", "true"),
            ("cast(at as date) < '2025-01-02 01:00:00'", "true"),
            ("cast(at as date) = '2025-01-02'", "true"),
            ("s || 1.50", r#""10.041.50""#),
        ],
    );
    for expr in ["coalesce(s, 10.0)", "nullif(s, 10.0)", "greatest(10.0, s)", "[s, 10.0]"] {
        let (yard, text) = (Yard::new(), format!("select {expr} as v from input"));
        yard.run(&through(yard.write("a.jsonl", row), query(&text))).expect(2).says(&["`s` is text", "cast it"]);
    }
}

#[test]
fn a_time_moves_by_the_whole_of_an_interval() {
    check_on(
        r#"{"day":"2025-01-02","step":"90 minutes"}"#,
        &[
            ("day::date - interval '1 hour'", r#""2025-01-01T23:00:00""#),
            ("interval '36 hours' + day::date", r#""2025-01-03T12:00:00""#),
            ("day::date + step::interval", r#""2025-01-02T01:30:00""#),
            ("day::date + time '10:00:00'", r#""2025-01-02T10:00:00""#),
            ("day::date + interval '1 month 1 day'", r#""2025-02-03""#),
            ("day::date + 1", r#""2025-01-03""#),
            ("day::timestamp(0) + interval '500 milliseconds'", r#""2025-01-02T00:00:00.500""#),
            ("day::timestamp + interval '1 nanosecond'", r#""2025-01-02T00:00:00.000000001""#),
            ("day::timestamp(0) + ((day || 'T00:00:00.5')::timestamp - day::date)", r#""2025-01-02T00:00:00.500""#),
        ],
    );
}

#[test]
fn far_times_can_be_compared() {
    let yard = Yard::new();
    yard.write("a.csv", "until,day\n9999-12-31T00:00:00,9999-12-30\n");
    let conditions = [
        "until > now()",
        "until > '2025-01-01'",
        "until between day and '9999-12-31 12:00'",
        "until in (day, '9999-12-31')",
        "coalesce(until, day) > current_date",
        "case when day < until then day else until end = day",
        "day + interval '1 day' = date_trunc('day', until)",
        "until - day = interval '24 hours'",
    ];
    let text = format!(
        "select year from (select extract(year from until) as year, * from input) where {}",
        conditions.join(" and ")
    );
    yard.run(&through("a.csv", query(&text))).expect(0);
    assert_eq!(yard.jsonl("out.jsonl"), [json!({"year": 9999})]);
}

#[test]
fn nested_mixed_and_empty_columns_can_be_used() {
    check_all(&[
        ("o.b.c", r#"["x",null,null]"#, None),
        ("items[2].k", "[2,null,null]", None),
        ("mixed", r#"[{"a":[1,"x"]},"text",7]"#, None),
        ("mixed.a[2]", r#"["x",null,null]"#, None),
        ("mixed = 'text'", "[false,true,false]", None),
        ("cast(mixed as bigint)", "[7]", Some("`mixed` is `text`")),
        ("coalesce(none + 1, length(upper(none)), none.x, 1 / none, 5)", "[5,5,5]", None),
        (r#"user || "Unit Price" || substr(md5(s), 1, 4)"#, r#"["u1c4ca",null,null]"#, None),
        ("unnest(l)", "[1,2,0,5]", None),
        ("unnest(none)", "[]", None),
        ("unnest(mixed.a)", r#"[1,"x"]"#, None),
    ]);
    check("select i.k as v from (select unnest(items) as i from input)", "[1,2]", None);
    check("with t as (select m, unnest(l) as i from input where m > 0) select i + m as v from t", "[4,9]", None);

    let yard = Yard::new();
    let text = "select o.a, m + 1, unnest(l), unnest(o.b) from input limit 1";
    yard.run(&through(yard.write("a.jsonl", RECORDS), query(text))).expect(0);
    assert_eq!(yard.jsonl("out.jsonl"), [json!({"a": 1, "m + 1": 1, "l": 1, "c": "x"})]);
}

#[test]
fn a_rejected_row_is_the_whole_input_row_and_replays() {
    let yard = Yard::new();
    yard.write("a.jsonl", "{\"id\":1,\"l\":[5,0],\"note\":\"kept\"}\n{\"id\":2,\"l\":[2]}\n");
    let spec = |text: &str| dead_lettered(through("a.jsonl", query(text)));
    yard.run(&spec("select id, 10 / unnest(l) as v, cast(null as text) as note from input")).expect(3);
    assert_eq!((yard.jsonl("out.jsonl").len(), yard.dead_letters().len()), (1, 1));

    yard.write("spec.json", spec("select id, 10 / nullif(unnest(l), 0) as v, note from input").to_string());
    yard.call(&["dlq", "replay", "spec.json"]).expect(0);
    let rows = yard.jsonl("out.jsonl");
    assert_eq!((column(&rows, "v"), column(&rows, "note")), (json!([5, 2, null]), json!([null, "kept", "kept"])));
}

#[test]
fn validate_refuses_what_cannot_run_row_by_row() {
    let long = format!("select {} from input", ["a"; 400].join(" + "));
    let huge = format!("select {} from input", ["a"; 50_000].join(" + "));
    for (text, complaint) in [
        ("select a,\n  b frm input", "Line: 2, Column: 9"),
        ("select a from input where", "Column: 26"),
        ("select sum(a) from input", "window-transform"),
        ("select a from input group by a", "window-transform"),
        ("select row_number() over () from input", "window-transform"),
        ("select distinct a from input", "dedupe-transform"),
        ("select a from input order by a", "ORDER BY"),
        ("select * from input a join input b on a.id = b.id", "join"),
        ("select a from input union all select a from input", "UNION"),
        ("select a from input where a in (select b from input)", "subquery"),
        ("select * from (select a from input limit 3)", "LIMIT"),
        ("select a from input limit 3 offset 1", "OFFSET"),
        ("select a from input tablesample (10 percent)", "only WITH"),
        ("select a from orders", "`input`"),
        ("select uper(a) from input", "`upper`"),
        ("delete from input", "SELECT"),
        (&long, "too deeply"),
        (&huge, "names and operators"),
    ] {
        validate(query(text)).expect(2).says(&[complaint]);
    }
    let deepest = format!("select {} as v from input", ["m"; 250].join(" + "));
    check(&deepest, "[0,-250,1000]", None);
}

#[test]
fn an_unknown_name_fails_with_the_nearest_before_anything_is_written() {
    for (text, hint) in [
        ("select n, usr from input", "`user`"),
        ("select N from input", "`n`"),
        ("select unit_price from input", "\"Unit Price\""),
        ("select o.b.cc from input", "`c`"),
        ("select mixd.a from input", "`mixed`"),
    ] {
        let yard = Yard::new();
        yard.run(&through(yard.write("a.jsonl", RECORDS), query(text))).expect(2).says(&["Did you mean", hint]);
        assert!(!yard.path("out.jsonl").exists());
    }
}

#[test]
fn columns_that_come_late_work_and_unused_ones_are_not_decoded() {
    let yard = Yard::new();
    yard.write(
        "a.jsonl",
        "{\"id\":1,\"pad\":\"................................\"}\n".repeat(60_000) + "{\"note\":\"x\"}\n",
    );
    yard.run(&through("a.jsonl", query("select id, note from input where note is not null"))).expect(0);
    assert_eq!(yard.jsonl("out.jsonl"), [json!({"id": null, "note": "x"})]);

    let yard = Yard::new();
    let mut spec = through(yard.write("a.csv", "id,n\n1,not a number\n"), query("select id from input"));
    spec["source"]["csv-source"]["schema"] = json!({"n": "int64"});
    yard.run(&spec).expect(0);
    assert_eq!(yard.jsonl("out.jsonl"), [json!({"id": 1})]);
}

#[test]
fn limit_counts_over_the_whole_stream_and_ends_an_endless_one() {
    let yard = Yard::new();
    let mut spec = checkpointed(pipeline(json!({"generator-source": {}}), to_file("jsonl", "out/")), 1000);
    spec["transforms"] = query("select id from input where id % 10000 = 0 limit 4");
    yard.run(&spec).expect(0);
    assert_eq!(column(&yard.jsonl("out/"), "id"), json!([0, 10_000, 20_000, 30_000]));

    let mut spec = pipeline(json!({"generator-source": {}}), to_file("csv", "-"));
    spec["transforms"] = query("select id, paid from input limit 0");
    assert_eq!(yard.run(&spec).expect(0).stdout, "id,paid\n");
}

#[test]
fn copy_takes_a_query() {
    let yard = Yard::new();
    yard.write("a.csv", "Id,Name\n1,ash\n2,elm\n");
    yard.call(&["copy", "a.csv", "b.csv", "--sql", "SELECT upper(Name) AS tree FROM input WHERE Id > 1"]).expect(0);
    assert_eq!(yard.read("b.csv"), "tree\nELM\n");
}
