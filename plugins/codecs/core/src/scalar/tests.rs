use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int8Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, TimeUnit};

use super::*;

fn number(text: &str) -> Number<'_> {
    Number::parse(text.as_bytes(), b'.').unwrap_or_else(|| panic!("{text} is a number"))
}

fn inferred(values: &[&str]) -> Option<DataType> {
    let (mut whole, mut merged) = (NumberEvidence::default(), NumberEvidence::default());
    values.iter().for_each(|value| whole.observe(&number(value)));
    for value in values.iter().rev() {
        let mut one = NumberEvidence::default();
        one.observe(&number(value));
        merged.merge(&one);
    }
    assert_eq!(whole, merged);
    if let Some(mut column) = whole.data_type().and_then(|data_type| ScalarColumn::new(&data_type)) {
        assert!(values.iter().all(|value| column.append_number(&number(value))), "{values:?}");
    }
    whole.data_type()
}

fn column(spelling: &str) -> ScalarColumn {
    ScalarColumn::new(parse_field("x", spelling).unwrap().data_type()).unwrap()
}

fn filled(spelling: &str, fitting: &[&str], refused: &[&str]) -> ArrayRef {
    let mut column = column(spelling);
    for text in fitting {
        assert!(column.append_text(text.as_bytes(), b'.'), "{text} fits {spelling}");
    }
    for text in refused {
        assert!(!column.append_text(text.as_bytes(), b'.'), "{text} does not fit {spelling}");
    }
    let array = column.finish().unwrap();
    assert_eq!(array.len(), fitting.len());
    array
}

/// The significant digits and the place of the first, worked out on text alone.
fn normal_form(text: &str) -> (String, i64) {
    let (digits, exponent) =
        text.trim_start_matches('-').split_once('e').unwrap_or((text.trim_start_matches('-'), "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let all = format!("{whole}{fraction}");
    let significant = all.trim_start_matches('0');
    let place = significant.len() as i64 - fraction.len() as i64 + exponent.parse::<i64>().unwrap();
    (significant.trim_end_matches('0').to_owned(), if significant.is_empty() { 0 } else { place })
}

#[test]
fn numbers_get_the_type_that_holds_them() {
    let decimal = |scale| Some(DataType::Decimal128(38, scale));
    assert_eq!(inferred(&["9007199254740993", "9223372036854775807", "-9223372036854775808"]), Some(DataType::Int64));
    assert_eq!(inferred(&["0", "9223372036854775808", "18446744073709551615"]), Some(DataType::UInt64));
    assert_eq!(inferred(&["-1", "9223372036854775808"]), decimal(0));
    assert_eq!(inferred(&["18446744073709551616", "123456789012345678901234567890"]), decimal(0));
    assert_eq!(inferred(&["-9223372036854775809"]), decimal(0));
    assert_eq!(inferred(&["1", "1.50", "1e3", "0.30000000000000004", "5e-324", "0e999"]), Some(DataType::Float64));
    assert_eq!(inferred(&["9007199254740992", "0.5", "100000000000000000000000"]), Some(DataType::Float64));
    assert_eq!(inferred(&["9007199254740993", "0.5"]), decimal(1));
    assert_eq!(inferred(&["0.10000000000000001", "1e3"]), decimal(17));
    assert_eq!(inferred(&["0.10000000000000001", "1e30"]), None);
    for beyond in ["1e400", "1e-400", "1e99999999999999999999", &"9".repeat(39), &"9".repeat(300)] {
        assert_eq!(inferred(&[beyond]), None, "{beyond}");
    }
}

#[test]
fn a_float_is_given_exactly_when_it_survives() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..60_000 {
        let float = match rng.u8(..4) {
            0 => f64::from_bits(rng.u64(..0x7FF0 << 48)),
            1 => f64::from_bits((rng.u64(1000..1080) << 52) + rng.u64(..8) - 4),
            _ => (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-8..20)),
        };
        let text = match rng.u8(..4) {
            0 => format!("{float:.*e}", rng.usize(12..20)),
            1 => format!("{float:.*}", rng.usize(..22)),
            2 => format!("{}e-{}", rng.u64(1..) >> rng.u8(..16), rng.u8(..24)),
            _ => format!("{float:?}"),
        };
        let nearest: f64 = text.parse().unwrap();
        let survives = nearest.is_finite() && normal_form(zmij::Buffer::new().format(nearest)) == normal_form(&text);
        let padded = format!("{text},12345678");
        for number in [number(&text), Number::scan(padded.as_bytes(), b'.').unwrap()] {
            assert_eq!(number.to_f64().map(f64::to_bits), survives.then_some(nearest.to_bits()), "{text}");
            assert_eq!(number.survives_f64(), survives, "{text}");
        }
    }
}

#[test]
fn spellings_of_numbers() {
    for text in ["0", "-0", "0.5", "10", "1E+2", "-1.0e-2"] {
        assert!(number(text).is_plain(), "{text}");
    }
    for text in ["+1", "01", "-01", "00.5", ".5", "5."] {
        assert!(!number(text).is_plain(), "{text}");
    }
    for text in ["", "-", ".", "1e", "1e+", "e1", "1 ", "1,5", "0x1", "1.2.3", "1234567\u{e9}"] {
        assert!(Number::parse(text.as_bytes(), b'.').is_none(), "{text}");
    }
    assert_eq!(Number::parse(b"-1,5e300", b',').unwrap().to_f64(), Some(-1.5e300));
    assert_eq!(Number::parse(b"0,05", b',').unwrap().to_decimal128(3, 3), Some(50));
}

#[test]
fn columns_refuse_what_does_not_fit() {
    let ints =
        filled("int64", &["007", "+7", "2.0", "1e3", "-9223372036854775808"], &["2.9", "9223372036854775808", ""]);
    assert_eq!(ints.as_primitive::<Int64Type>().values(), &[7, 7, 2, 1000, i64::MIN]);
    assert_eq!(filled("int8", &["-128", "127"], &["128", "-129"]).as_primitive::<Int8Type>().values(), &[-128, 127]);
    filled("UInt32", &["4294967295"], &["4294967296", "-1"]);
    filled("uint64", &["18446744073709551615", "-0"], &["18446744073709551616", "-1"]);
    let floats = filled("float64", &["-inf", "+.5"], &["1e999", "9007199254740993", "x"]);
    assert_eq!(floats.as_primitive::<Float64Type>().values(), &[f64::NEG_INFINITY, 0.5]);
    assert_eq!(filled("Float32", &["-0.1"], &["16777217", "1e39"]).as_primitive::<Float32Type>().value(0), -0.1);
    let decimals = filled("DECIMAL(5, 2)", &["999.99", "-1.500", "1e2", "0e9", "10e-3"], &["1000", "0.001", "1e-9"]);
    assert_eq!(decimals.as_primitive::<Decimal128Type>().values(), &[99999, -150, 10000, 0, 1]);
    let wide = format!("-{}", "9".repeat(76));
    let decimals = filled("decimal(76,0)", &["1", &wide], &[&"9".repeat(77)]);
    assert_eq!(decimals.as_primitive::<Decimal256Type>().value(1).to_string(), wide);
    assert_eq!(filled("bool", &["TRUE", "no", "1"], &["2", ""]).as_boolean().true_count(), 2);
    filled("timestamp", &["2024-02-29", "2024-02-29 23:59:59.123456000"], &["2024-02-29T00:00:00.1234567"]);
    filled("timestamp", &[], &["2024-01-01T00:00Z", "2023-02-29", "2016-12-31T23:59:60"]);
    filled("timestamptz", &["2024-01-01T00:00Z"], &["2024-01-01T00:00", "2024-01-01T00:00+1"]);
    filled("Timestamp(ns)", &["2262-04-11T23:47:16.854775807"], &["2262-04-11T23:47:16.854775808"]);
    filled("Time32(s)", &["23:59", "23:59:59.0"], &["24:00", "23:59:59.5", "23:59:59."]);
}

#[test]
fn a_truncated_column_forgets_values_and_nulls() {
    for spelling in ["int64", "decimal(9,1)", "decimal(50,1)", "Decimal32(9, 1)", "string", "Utf8View", "bool"] {
        let (mut taken_back, mut direct) = (column(spelling), column(spelling));
        for column in [&mut taken_back, &mut direct] {
            assert!(column.append_text(b"1", b'.'));
            column.pad_to(70);
        }
        taken_back.append_null();
        assert!(taken_back.append_text(b"1", b'.'));
        taken_back.pad_to(200);
        taken_back.truncate(70);
        for column in [&mut taken_back, &mut direct] {
            assert!(column.append_text(b"0", b'.') && column.append_text(b"0", b'.'));
            column.append_null();
        }
        let array = taken_back.finish().unwrap();
        assert_eq!((array.len(), array.null_count()), (73, 70));
        assert_eq!(&array, &direct.finish().unwrap());
    }
}

#[test]
fn timestamps_agree_with_jiff() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let date = format!("{:04}-{:02}-{:02}", rng.u32(..9999), rng.u32(..14), rng.u32(..33));
        let time = format!("{:02}:{:02}:{:02}.{}", rng.u32(..24), rng.u32(..60), rng.u32(..60), rng.u32(..1_000_000));
        let text = format!("{date}T{time}{}", rng.choice(["Z", "+01", "-0930", "+05:45"]).unwrap());
        let expected = text.parse::<jiff::Timestamp>().ok().map(|instant| instant.as_microsecond());
        let actual = parse_timestamp(text.as_bytes()).and_then(|instant| instant.in_unit(TimeUnit::Microsecond));
        assert_eq!(actual, expected, "{text}");
    }
}

#[test]
fn type_names_are_read_and_suggested() {
    for name in
        ["bool", "int64", "uint8", "float64", "decimal(9,2)", "string", "date", "timestamp", "timestamptz", "json"]
    {
        assert_eq!(type_name(&parse_field("x", &name.to_uppercase()).unwrap()), name);
    }
    assert!(matches!(parse_field("x", "List(Int64)").unwrap().data_type(), DataType::List(_)));
    let lists = |depth| parse_field("x", &format!("{}Int64{}", "List(".repeat(depth), ")".repeat(depth)));
    assert!(lists(32).is_ok() && lists(100_000).unwrap_err().to_string().contains("more than 32 deep"));
    for (wrong, hint) in [("strng", "`string`?"), ("Integer", "`int64`?"), ("decimal(2,5)", "`decimal(18,2)`")] {
        let message = parse_field("x", wrong).unwrap_err().to_string();
        assert!(message.contains(hint) && message.contains("`x`"), "{message}");
    }
}

#[test]
fn text_that_is_not_utf8_makes_no_array() {
    for values in [&[&b"\xff"[..]][..], &[b"\xc3", b"\xa9"]] {
        let mut column = column("string");
        values.iter().for_each(|value| column.append_str(value));
        assert!(column.finish().is_err());
    }
    assert_eq!(filled("string", &["\u{e9}", ""], &[]).as_string::<i32>().value(0), "\u{e9}");
}

#[test]
fn short_numbers_are_read_as_all_others() {
    let (mut rng, mut taken) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..60_000 {
        let letters = rng.choice([&b"00011223456789..-,e+\xff"[..], b"00011223456789012345678901234567890.-"]).unwrap();
        let text: Vec<u8> = (0..40).map(|_| *rng.choice(letters).unwrap()).collect();
        let (cell, spelling) = (20..20 + rng.usize(..=19), rng.choice(["int64", "float64", "decimal(12,3)"]).unwrap());
        let [(mut short, mut seen), (mut general, mut expected)] =
            [(); 2].map(|()| (column(spelling), Default::default()));
        let cells = || std::iter::once((2, cell.clone()));
        let count = short.append_leading_numbers(&text, cells(), 3, b'.', &mut seen);
        if count == 1 {
            general.pad_to(2);
            let number = Number::parse(&text[cell.clone()], b'.').filter(Number::is_plain).unwrap();
            assert!(general.append_observed(&number, &mut expected));
            let mut surveyed = NumberEvidence::default();
            assert_eq!((surveyed.observe_leading(&text, cells(), b'.'), surveyed), (1, expected));
        }
        assert_eq!((seen, &short.finish().unwrap()), (expected, &general.finish().unwrap()), "{:?}", &text[cell]);
        taken += count;
    }
    assert!(taken > 10_000);
}
