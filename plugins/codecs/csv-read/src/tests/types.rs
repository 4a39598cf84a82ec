use super::*;

/// One column of a file of two. Its values are separated by `|`.
fn column(options: Value, delimiter: char, values: &str) -> Table {
    let rows: String = values.split('|').map(|value| format!("k{delimiter}\"{value}\"\n")).collect();
    let reader = reader_of(options, Selection { columns: Some(vec!["v".into()]), used: None }).unwrap();
    read_files(&reader, &[format!("k{delimiter}v\n{rows}").as_bytes()])
}

#[track_caller]
fn check(options: Value, delimiter: char, values: &str, data_type: &str, expected: &str) {
    let table = column(options, delimiter, values);
    assert_eq!((table.types[0].as_str(), table.lines().join("|").as_str()), (data_type, expected), "{values}");
    assert_eq!((table.bad, table.remarks), (vec![], vec![]), "{values}");
}

#[track_caller]
fn check_doubt(delimiter: char, values: &str, option: &str) {
    let table = column(json!({}), delimiter, values);
    assert_eq!(table.lines().join("|"), values);
    assert!(table.types == ["string"] && table.mentions(option), "{table:?}");
}

#[test]
fn a_column_gets_the_type_that_holds_every_value() {
    for (values, data_type, expected) in [
        ("true|FALSE|| True ", "bool", "true|false|~|true"),
        ("1| -2 || |9007199254740993", "int64", "1|-2|~|~|9007199254740993"),
        ("1|18446744073709551615", "uint64", "1|18446744073709551615"),
        ("-1|18446744073709551615", "decimal(38,0)", "-1|18446744073709551615"),
        ("1|1|2.6", "float64", "1|1|2.6"),
        ("1.234|.5|-.25|1e3", "float64", "1.234|0.5|-0.25|1000"),
        ("1|NaN|inf|-inf", "float64", "1|NaN|inf|-inf"),
        ("0.5|9007199254740993", "decimal(38,1)", "0.5|9007199254740993.0"),
        ("0.10000000000000001", "decimal(38,17)", "0.10000000000000001"),
    ] {
        check(json!({}), ',', values, data_type, expected);
    }
}

#[test]
fn what_a_type_would_change_is_text() {
    for values in [
        "1|00501",
        "1|+2",
        "1|NA|None|null",
        "1|true",
        "yes|no",
        "1.|2.",
        "NaN|inf",
        "9007199254740993|NaN",
        "1|1e999",
        "1234567890123456789012345678901234567890",
        "| ",
        "1,23,456",
        "2025-02-30",
        "2025-01-01|7",
        "2024.1.2",
        "Mon, 31 Dec 2025",
        "2025-01-01T00:00:00Z|2025-01-01T00:00:00",
        "2016-12-31T23:59:60",
        "2025-01-01T00:00:00.000000001|9999-01-01T00:00:00",
        "12/31/2025 13:00 PM",
    ] {
        check(json!({}), ',', values, "string", values);
    }
    assert_eq!(read("a,b\n1,\n").types, ["int64", "string"]);
    check(json!({"inferTypes": false}), ',', "1||1,234", "string", "1||1,234");
}

#[test]
fn null_values_apply_to_every_type() {
    let options = || json!({"nullValues": ["NA", "-999"]});
    check(options(), ',', "1|NA| NA |-999", "int64", "1|~|~|~");
    check(options(), ',', "x|NA||na", "string", "x|~||na");
    check(json!({"nullValues": [""]}), ',', "x|", "string", "x|~");
}

#[test]
fn separators_are_read_where_the_column_settles_them() {
    for (delimiter, values, data_type, expected) in [
        (',', "1,234|1,234,567|5", "int64", "1234|1234567|5"),
        (',', "1,234|2.5|-1,000.25", "float64", "1234|2.5|-1000.25"),
        (',', "1,5|1.234,5", "float64", "1.5|1234.5"),
        (',', "1,5|2,05", "float64", "1.5|2.05"),
        (';', "1.234|2,5|1,234", "float64", "1234|2.5|1.234"),
        (';', "1.234|2.5", "float64", "1.234|2.5"),
        (';', "1.234|1.234.567", "int64", "1234|1234567"),
        (';', "1 234|1 234,5|2\u{a0}000", "float64", "1234|1234.5|2000"),
        (';', "1'234|12'345'678", "int64", "1234|12345678"),
        ('\t', "1.234|2.345", "float64", "1.234|2.345"),
    ] {
        check(json!({}), delimiter, values, data_type, expected);
    }
    assert_eq!(read("a;b;c\n1,5;1,789;1.234\n").lines(), ["1.5|1.789|1.234"]);
}

#[test]
fn doubtful_numbers_stay_text_until_the_mark_is_given() {
    for (delimiter, values) in [
        (';', "1.234|12.345|7"),
        (';', "1,234"),
        (';', "1,5|2.5"),
        (';', "192.168.100.200"),
        (',', "1,234|567"),
        (',', "1,2|3,10"),
        (',', "555.123.456"),
        (',', "114 550"),
    ] {
        check_doubt(delimiter, values, "decimalMark");
    }
    check(json!({"decimalMark": ","}), ';', "1.234|12.345", "int64", "1234|12345");
    check(json!({"decimalMark": "."}), ';', "1.234|1,234", "float64", "1.234|1234");
    check(json!({"decimalMark": ","}), ',', "1,2|3", "float64", "1.2|3");
}

#[test]
fn dates_are_read_where_the_column_settles_them() {
    for (values, data_type, expected) in [
        ("01/02/2025|13/2/2025", "date", "2025-02-01|2025-02-13"),
        ("01-02-2025|2-13-2025|2025-03-04", "date", "2025-01-02|2025-02-13|2025-03-04"),
        ("1.1.2025|2025.03.04", "date", "2025-01-01|2025-03-04"),
        ("Wed, 31 Dec 2025|31DEC2025|Sept. 3 2025|2025-Mar-4", "date", "2025-12-31|2025-12-31|2025-09-03|2025-03-04"),
        ("12/31/2025 12:05 AM|1/2/2025 3 pm", "timestamp", "2025-12-31T00:05:00|2025-01-02T15:00:00"),
        ("2025-01-02|2025-01-02 9:04:05.25", "timestamp", "2025-01-02T00:00:00|2025-01-02T09:04:05.25"),
        ("2025-01-02T03:04+01:00|2 Jan 2025 03:04:05 GMT", "timestamptz", "2025-01-02T02:04:00|2025-01-02T03:04:05"),
        ("2025-01-02T03:04:05.123456789", "Timestamp(ns)", "2025-01-02T03:04:05.123456789"),
    ] {
        check(json!({}), ',', values, data_type, expected);
    }
}

#[test]
fn doubtful_dates_stay_text_until_the_format_is_given() {
    for values in ["01/02/2025|03/04/2025", "13/01/2025|01/13/2025", "31.12.2025|01/02/2025", "12/31/25", "3-Mar-25"] {
        check_doubt(',', values, "dateFormat");
    }
    for (format, values, data_type, expected) in [
        ("%d/%m/%Y", "01/02/2025|2025-03-04", "date", "2025-02-01|2025-03-04"),
        ("%m/%d/%y", "1/2/77 3:04 PM", "timestamp", "1977-01-02T15:04:00"),
        ("%m/%d/%y", "31.12.2025", "date", "2025-12-31"),
        ("%Y-%d-%m", "2025-01-02", "date", "2025-02-01"),
        ("%Y%m%d", "20250102", "date", "2025-01-02"),
        ("%Y%m%d", "20250102|123456", "int64", "20250102|123456"),
        ("%d/%b/%Y:%H:%M:%S %z", "02/Jan/2025:03:04:05 +0100", "timestamptz", "2025-01-02T02:04:05"),
    ] {
        check(json!({"dateFormat": format}), ',', values, data_type, expected);
    }
    for values in ["01/02/2025|12/31/2025", "01/02/25"] {
        assert_eq!(column(json!({"dateFormat": "%d/%m/%Y"}), ',', values).lines().join("|"), values);
    }
}

#[test]
fn a_declared_type_takes_any_exact_spelling() {
    for (delimiter, values, data_type, expected) in [
        (',', "007|+1|2.0|", "int64", "7|1|2|~"),
        (',', "1,5|2", "float64", "1.5|2"),
        (';', "1.234|2,5", "decimal(9,2)", "1234.00|2.50"),
        (',', "1|no|TRUE", "bool", "true|false|true"),
        (',', "1.50|", "string", "1.50|"),
        (',', "01/02/2025|13/02/2025", "date", "2025-02-01|2025-02-13"),
        (',', "2025-01-02", "timestamp", "2025-01-02T00:00:00"),
        (',', "{\"\"a\"\": 1}|", "json", "{\"a\": 1}|~"),
    ] {
        check(json!({"schema": {"v": data_type}}), delimiter, values, data_type, expected);
    }
}
