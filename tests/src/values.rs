//! No default rounds, truncates, nulls or drops a value.

use serde_json::{Value, json};

use crate::harness::*;

/// The last record after `filler` many times, by way of Parquet and straight to a pipe.
fn last_record(name: &str, options: Value, top: &str, filler: &str, last: &str) -> String {
    let mut yard = Yard::for_faults();
    yard.threads = Some(3);
    let source = with(from_file(yard.write(name, format!("{top}{}{last}", filler.repeat(1500)))), options);
    let piped = yard.run(&pipeline(source.clone(), to_file("jsonl", "-"))).expect(0).stdout;
    yard.run(&pipeline(source, to_file("parquet", "out.parquet"))).expect(0);
    assert_eq!(yard.summary()["written"], 1501);
    assert!(yard.call(&["copy", "out.parquet", "-", "--to-format", "jsonl"]).expect(0).stdout == piped, "{last}");
    piped.lines().last().unwrap().into()
}

#[test]
fn a_late_csv_value_gets_a_type_that_holds_it() {
    for (filler, last, expected) in [
        ("1", "2.6", "2.6"),
        ("1", "00501", r#""00501""#),
        ("1", "+47", r#""+47""#),
        ("1", "NA", r#""NA""#),
        ("1", "18446744073709551615", "18446744073709551615"),
        ("0.5", "9007199254740993", "9007199254740993.0"),
        ("", "7", "7"),
        ("x", "\"\"", r#""""#),
        ("01/02/2025", "13/02/2025", r#""2025-02-13""#),
    ] {
        let record = last_record("a.csv", json!({}), "k,v\n", &format!("k,{filler}\n"), &format!("k,{last}"));
        assert_eq!(record, format!(r#"{{"k":"k","v":{expected}}}"#));
    }
}

#[test]
fn a_late_json_value_keeps_its_kind_and_its_digits() {
    for (filler, last) in [
        ("1", "2.9"),
        ("1", r#""7""#),
        ("1", "-9223372036854775808"),
        ("1", "123456789012345678901234567890"),
        ("1", r#"1,"late":{"a!b":1,"a%b":[2]}"#),
        ("null", "[[1],[]]"),
        (r#"{"a":1}"#, r#"{"a":null,"b":"2025-01-01"}"#),
    ] {
        let last = format!(r#"{{"v":{last}}}"#);
        assert_eq!(last_record("a.jsonl", json!({}), "", &format!("{{\"v\":{filler}}}\n"), &last), last);
    }
}

#[test]
fn a_late_value_settles_the_spelling_of_a_declared_column() {
    for (declared, filler, last, expected) in
        [("date", "01/02/2025", "13/02/2025", r#""2025-02-13""#), ("float64", "1.234", "2,5", "2.5")]
    {
        let options = json!({"schema": {"v": declared}});
        let record = last_record("a.csv", options, "k;v\n", &format!("k;{filler}\n"), &format!("k;{last}"));
        assert_eq!(record, format!(r#"{{"k":"k","v":{expected}}}"#));
    }
}

#[test]
fn a_spelling_that_is_never_settled_is_not_guessed() {
    let yard = Yard::new();
    let read = |options| yard.run(&pipeline(with(from_file("a.csv"), options), to_file("csv", "-")));
    yard.write("a.csv", "k,v\nk,01/02/2025\n");
    read(json!({})).expect(0).says(&["`dateFormat`"]).prints(&["01/02/2025"]);
    read(json!({"schema": {"v": "date"}})).expect(1).says(&["a.csv:2", "`dateFormat`"]);
    read(json!({"dateFormat": "%d/%m/%Y"})).expect(0).prints(&["2025-02-01"]);
}

#[test]
fn csv_as_people_save_it_reads_like_the_clean_file() {
    let yard = Yard::new();
    for saved in [
        "\u{feff}item,price\r\n\"pipe 5\"\"\",2.5\r\n\r\nnut,10\r\n",
        "item;price\rpipe 5\";2,5\rnut;10",
        "Price list\n\nitem|price\npipe 5\"|2.5\nnut|10\n",
        "sep=\t\nitem\tprice\npipe 5\"\t2.5\n\t\nnut\t10\n",
    ] {
        let read = yard.call(&["copy", yard.write("a.csv", saved), "-", "--to-format", "csv"]).expect(0);
        assert_eq!(read.stdout, "item,price\n\"pipe 5\"\"\",2.5\nnut,10.0\n", "{saved:?}");
    }
}

#[test]
fn json_as_people_save_it_reads_like_the_clean_file() {
    let yard = Yard::for_faults();
    let records: Vec<_> = (0..2000).map(|id| json!({"id": id, "tags": ["é", "],"]})).collect();
    let (array, lines) = (json!(records), records.iter().map(Value::to_string).collect::<Vec<_>>());
    let windows = format!("\u{feff}{array:#}").replace('\n', "\r\n");
    for (name, saved) in [
        ("a.json", array.to_string().into_bytes()),
        ("a.json", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("a.json.gz", gzip(windows.as_bytes())),
        ("a.jsonl", lines.join("\r").into_bytes()),
    ] {
        yard.call(&["copy", yard.write(name, saved), "out.jsonl", "--overwrite"]).expect(0);
        assert!(yard.jsonl("out.jsonl") == records, "{name}");
    }
}

#[test]
fn a_file_of_another_kind_is_named_for_what_it_is() {
    let yard = Yard::new();
    for (bytes, phrase) in [
        (&b"PK\x03\x04\x14\0"[..], "an Excel workbook"),
        (&gzip(b"a\n1\n"), "`.gz`"),
        (b"\n<!DOCTYPE HTML>\n<p>Sign in\n", "a web page"),
        (b"\xef\xbb\xbf```\npath\na\n```\n", "a Markdown fence"),
    ] {
        for name in ["a.csv", "a.json"] {
            yard.call(&["copy", yard.write(name, bytes), "out.parquet"]).expect(1).says(&[name, phrase]);
        }
    }
}

#[test]
fn files_bind_by_name_and_projection_keeps_every_row() {
    let yard = Yard::new();
    yard.write("csv/a.csv.gz", [gzip(b"x,y\n1,pipe 5\"\n"), gzip(b"2,\"\"\n")].concat());
    yard.write("csv/b.csv", "y;x;x\n;3;4\n");
    let read = |options| yard.run(&pipeline(with(from_file("csv/"), options), to_file("csv", "-")));
    assert_eq!(read(json!({})).expect(0).stdout, "x,y,x_2\n1,\"pipe 5\"\"\",\n2,\"\",\n3,,4\n");
    assert_eq!(read(json!({"columns": ["x"]})).expect(0).stdout, "x\n1\n2\n3\n");
    read(json!({"columns": ["z"]})).expect(1).says(&["no column `z`"]);
}

#[test]
fn a_pipe_cannot_be_read_twice_so_a_late_misfit_is_rejected() {
    let yard = Yard::new();
    let filler = format!("1,{}\n", "x".repeat(100_000)).repeat(100);
    yard.write("in.csv", format!("n,text\n{filler}2.6,x\n"));
    let outcome = yard.call_with_input(&["copy", "-", "out.parquet", "--from-format", "csv"], "in.csv");
    outcome.expect(1).says(&["stdin:102", "`2.6`", "`schema`"]);
}

#[test]
fn the_excel_dialect_keeps_formulas_as_text() {
    let source = json!({"inline-source": {"records": [{"a": "=1+1", "b": -2}]}});
    let outcome = Yard::new().run(&pipeline(source, with(to_file("csv", "-"), json!({"dialect": "excel"}))));
    assert_eq!(outcome.expect(0).stdout.replace('"', ""), "\u{feff}a,b\r\n'=1+1,-2\r\n");
}

#[test]
fn deep_objects_with_a_few_fixed_keys_are_structs() {
    let (yard, mut record) = (Yard::new(), json!({"name": "leaf"}));
    for size in 0..20 {
        record = json!({"name": "node", "size": size, "child": record});
    }
    let said = yard.call(&["copy", yard.write("a.jsonl", record.to_string()), "b.jsonl", "--quiet"]).expect(0).stderr;
    assert_eq!((said.as_str(), yard.jsonl("b.jsonl")), ("", vec![record]));
}
