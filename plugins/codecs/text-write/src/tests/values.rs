//! The spelling of each scalar type, against fixed answers and independent printers.

use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::i256;
use half::f16;

use super::*;

/// Each value's JSON text, which CSV must agree with.
fn spelled(array: impl Array + 'static) -> Vec<String> {
    let array: ArrayRef = Arc::new(array);
    let cells = file(&csv(), &batch([("v", array.clone())]));
    let values = in_json(field_of("v", &array), array);
    assert!(cells.lines().skip(1).eq(values.iter().map(|value| value.trim_matches('"'))), "{cells} and {values:?}");
    values
}

fn in_json(field: Field, array: ArrayRef) -> Vec<String> {
    let rows = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![array]).unwrap();
    file(&json(), &rows).lines().map(|line| line["{\"v\":".len()..line.len() - 1].to_owned()).collect()
}

#[track_caller]
fn assert_strings(array: impl Array + 'static, expected: &[impl AsRef<str>]) {
    assert_eq!(spelled(array), expected.iter().map(|text| format!("\"{}\"", text.as_ref())).collect::<Vec<_>>());
}

#[test]
fn integers_of_every_length() {
    for power in 0..20 {
        let values = [0, 10u64.pow(power) - 1, 10u64.pow(power), u64::MAX >> (63 - 3 * power)];
        assert_eq!(spelled(UInt64Array::from(values.to_vec())), values.map(|value| value.to_string()));
        let values = values.map(|value| (value as i64).wrapping_neg());
        assert_eq!(spelled(Int64Array::from(values.to_vec())), values.map(|value| value.to_string()));
    }
    assert_eq!(spelled(UInt64Array::from(vec![u64::MAX])), ["18446744073709551615"]);
    assert_eq!(spelled(Int64Array::from(vec![i64::MIN])), ["-9223372036854775808"]);
    assert_eq!(spelled(Int8Array::from(vec![i8::MIN, i8::MAX])), ["-128", "127"]);
    assert_eq!(spelled(Int16Array::from(vec![i16::MIN])), ["-32768"]);
    assert_eq!(spelled(Int32Array::from(vec![i32::MIN])), ["-2147483648"]);
    assert_eq!(spelled(UInt8Array::from(vec![u8::MAX])), ["255"]);
    assert_eq!(spelled(UInt16Array::from(vec![u16::MAX])), ["65535"]);
    assert_eq!(spelled(UInt32Array::from(vec![u32::MAX])), ["4294967295"]);
}

#[test]
fn decimals_of_every_size_and_scale() {
    let mut rng = fastrand::Rng::with_seed(2);
    for (scale, shift) in (1..=38).flat_map(|scale| (1..128).step_by(3).map(move |shift| (scale, shift))) {
        let values: Vec<_> = (0..4).map(|_| rng.i128(..) >> shift).collect();
        let expected = values.iter().map(|value| {
            let (sign, one) = (if *value < 0 { "-" } else { "" }, 10i128.pow(scale as u32));
            format!("{sign}{}.{:0scale$}", value.abs() / one, value.abs() % one)
        });
        let array = Decimal128Array::from(values.clone()).with_precision_and_scale(38, scale as i8).unwrap();
        assert_eq!(spelled(array), expected.collect::<Vec<_>>());
    }
    assert_eq!(spelled(Decimal32Array::from(vec![-12, 0]).with_precision_and_scale(9, -3).unwrap()), ["-12000", "0"]);
    assert_eq!(spelled(Decimal64Array::from(vec![-5, 0]).with_precision_and_scale(9, 2).unwrap()), ["-0.05", "0.00"]);
    let wide = Decimal256Array::from(vec![i256::MIN, i256::from_i128(15)]).with_precision_and_scale(76, 1).unwrap();
    let least = "-5789604461865809771178549250434395392663499233282028201972879200395656481996.8";
    assert_eq!(spelled(wide), [least, "1.5"]);
}

#[test]
fn doubles_are_the_shortest_that_read_back() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut values = vec![0.0, -0.0, 1e-5, 9.9e-6, 1e-7, 1e8, 99_999_999.999_999_9, f64::MAX, f64::MIN, 5e-324];
    for _ in 0..20_000 {
        let short = (rng.i64(..) >> rng.u32(8..64)) as f64 / 10f64.powi(rng.i32(0..10));
        values.extend([short, short.next_up(), f64::from_bits(rng.u64(..))]);
    }
    values.retain(|value| value.is_finite());
    for (text, value) in spelled(Float64Array::from(values.clone())).iter().zip(values) {
        assert_eq!(text.parse::<f64>().unwrap().to_bits(), value.to_bits());
        assert_eq!(text, zmij::Buffer::new().format(value));
    }
}

#[test]
fn narrow_floats_keep_their_own_short_spelling() {
    assert_eq!(spelled(Float32Array::from(vec![0.1, -16_777_216.0])), ["0.1", "-16777216.0"]);
    let some = [0.1, 1.001, 65_504.0, 6e-8, -0.0].map(f16::from_f64);
    assert_eq!(spelled(Float16Array::from(some.to_vec())), ["0.1", "1.001", "65500.0", "6e-8", "-0.0"]);
    let all: Vec<_> = (0..0x7c00).map(f16::from_bits).collect();
    for (text, value) in spelled(Float16Array::from(all.clone())).iter().zip(all) {
        // `f16::from_f64` rounds twice, so the nearest half is searched for.
        let (read, bits) = (text.parse::<f64>().unwrap(), value.to_bits());
        let distance = |bits: &u16| ((f16::from_bits(*bits).to_f64() - read).abs().to_bits(), bits & 1);
        assert_eq!((bits.saturating_sub(1)..=bits + 1).min_by_key(distance), Some(bits), "{text}");
        assert!(text.split('e').next().unwrap().replace('.', "").trim_matches('0').len() <= 5, "{text}");
    }
}

#[test]
fn non_finite_floats_are_words() {
    let (values, words) = ([f64::NAN, f64::INFINITY, f64::NEG_INFINITY], ["NaN", "Infinity", "-Infinity"]);
    assert_strings(Float64Array::from(values.to_vec()), &words);
    assert_strings(Float32Array::from(values.map(|value| value as f32).to_vec()), &words);
    assert_strings(Float16Array::from(values.map(f16::from_f64).to_vec()), &words);
}

#[test]
fn dates_and_timestamps_agree_with_jiff() {
    let mut rng = fastrand::Rng::with_seed(4);
    let edges = (-719_600..-719_400).chain(-26_000..-25_000).chain(10_500..11_500).chain(2_932_800..2_932_895);
    let days: Vec<i32> = edges.chain((0..10_000).map(|_| rng.i32(-4_000_000..2_932_000))).collect();
    let date = |days: &i32| jiff::Timestamp::from_second(i64::from(*days) * 86_400).unwrap().to_string();
    let expected: Vec<_> = days.iter().map(|days| date(days).replace("T00:00:00Z", "")).collect();
    assert_strings(Date32Array::from(days), &expected);

    let ticks: Vec<_> = (0..10_000).map(|index| (10i64.pow(index % 10), rng.i64(..))).map(|(s, v)| v / s * s).collect();
    let expected = ticks.iter().map(|ticks| {
        let digits = [0, 3, 6, 9].into_iter().find(|digits| ticks % 10i64.pow(9 - *digits as u32) == 0).unwrap();
        format!("{:.digits$}", jiff::Timestamp::from_nanosecond((*ticks).into()).unwrap())
    });
    let array = TimestampNanosecondArray::from(ticks.clone()).with_timezone("Asia/Tokyo");
    assert_strings(array, &expected.collect::<Vec<_>>());
}

#[test]
fn far_moments_do_not_wrap() {
    let ends = || vec![i64::MIN, i64::MAX];
    assert_strings(
        TimestampSecondArray::from(ends()).with_timezone("UTC"),
        &["-292277022657-01-27T08:29:52Z", "+292277026596-12-04T15:30:07Z"],
    );
    assert_strings(
        TimestampMillisecondArray::from(ends()),
        &["-292275055-05-16T16:47:04.192", "+292278994-08-17T07:12:55.807"],
    );
    assert_strings(
        TimestampMicrosecondArray::from(ends()),
        &["-290308-12-21T19:59:05.224192", "+294247-01-10T04:00:54.775807"],
    );
    assert_strings(
        TimestampNanosecondArray::from(ends()),
        &["1677-09-21T00:12:43.145224192", "2262-04-11T23:47:16.854775807"],
    );
    assert_strings(
        Date32Array::from(vec![i32::MIN, i32::MAX, 2_932_896, 2_932_897]),
        &["-5877641-06-23", "+5881580-07-11", "9999-12-31", "+010000-01-01"],
    );
    assert_strings(Date64Array::from(vec![-86_400_000, 1]), &["1969-12-31", "1970-01-01T00:00:00.001"]);
}

#[test]
fn times_of_day() {
    assert_strings(Time32SecondArray::from(vec![0, 86_399, 86_400]), &["00:00:00", "23:59:59", "24:00:00"]);
    assert_strings(Time32MillisecondArray::from(vec![3_723_500, -1]), &["01:02:03.500", "-00:00:00.001"]);
    assert_strings(Time64MicrosecondArray::from(vec![10, i64::MIN]), &["00:00:00.000010", "-2562047788:00:54.775808"]);
    assert_strings(Time64NanosecondArray::from(vec![1]), &["00:00:00.000000001"]);
}

#[test]
fn durations_and_intervals() {
    assert_strings(
        DurationMillisecondArray::from(vec![0, -500, 60_000, 90_061_001]),
        &["PT0S", "-PT0.500S", "PT1M", "PT25H1M1.001S"],
    );
    assert_strings(DurationSecondArray::from(vec![i64::MIN]), &["-PT2562047788015215H30M8S"]);
    assert_strings(IntervalYearMonthArray::from(vec![14, -1]), &["P1Y2M", "-P1M"]);
    assert_strings(IntervalDayTimeArray::from(vec![IntervalDayTime::new(2, 1500)]), &["P2DT1.500S"]);
    assert_strings(
        IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, -2, -3)]),
        &["P1M-2DT-0.000000003S"],
    );
}

#[test]
fn bytes_are_base64_unless_they_are_a_uuid() {
    let bytes: [u8; 16] = std::array::from_fn(|index| index as u8 * 17);
    let fixed = FixedSizeBinaryArray::try_from_iter([bytes].into_iter()).unwrap();
    assert_strings(fixed.clone(), &["ABEiM0RVZneImaq7zN3u/w=="]);
    assert_strings(LargeBinaryArray::from(vec![&b"ab"[..]]), &["YWI="]);
    assert_strings(BinaryViewArray::from(vec![&b"ab"[..], &bytes]), &["YWI=", "ABEiM0RVZneImaq7zN3u/w=="]);
    let field = Field::new("v", fixed.data_type().clone(), true).with_extension_type(arrow_schema::extension::Uuid);
    assert_eq!(in_json(field, Arc::new(fixed)), ["\"00112233-4455-6677-8899-aabbccddeeff\""]);
}

#[test]
fn a_json_column_is_json_on_one_line_whatever_it_holds() {
    let texts = [" {\r\n  \"a b\": [1,\n 2e400]\n}\n", "\"one\"", "1}\n{", "", "\"a\nb\"", "1 2", "1\u{c}"];
    let expected =
        [r#"{"a b": [1,2e400]}"#, r#""one""#, r#""1}\n{""#, r#""""#, r#""\"a\nb\"""#, r#""1 2""#, r#""1\f""#];
    let field = pipeyard_codec::scalar::json_field("v");
    assert_eq!(in_json(field.clone(), Arc::new(StringArray::from(texts.to_vec()))), expected);
    let coded: DictionaryArray<Int8Type> = texts.into_iter().collect();
    assert_eq!(in_json(field.with_data_type(coded.data_type().clone()), Arc::new(coded)), expected);
}
