//! Quoting, dialects, options and adding to a file.

use arrow_array::*;
use bytes::Bytes;
use pipeyard_codec::Error;

use super::*;

fn strings(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn ints(values: &[Option<i32>]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

#[test]
fn csv_quotes_only_what_needs_it_and_keeps_null_and_empty_apart() {
    let text = [None, Some(""), Some("a b;c"), Some("a,b"), Some("5\""), Some("a\rb"), Some("=1")];
    let rows = batch([("s", strings(&text)), ("n", ints(&[None; 7]))]);
    assert_eq!(file(&csv(), &rows), "s,n\n,\n\"\",\na b;c,\n\"a,b\",\n\"5\"\"\",\n\"a\rb\",\n=1,\n");
    let bytes: ArrayRef = Arc::new(BinaryArray::from(vec![Some(&b""[..]), None, Some(b"a")]));
    assert_eq!(file(&csv(), &batch([("b", bytes)])), "b\n\"\"\n\nYQ==\n");
}

#[test]
fn cells_from_which_a_reader_guesses_the_dialect_do_not_mislead_it() {
    let text = [Some("x"), None, Some("y;z"), Some("y|z"), Some("y\tz"), Some("\u{feff}x"), Some(" ")];
    let expected = "\"a;b\"\nx\n\n\"y;z\"\n\"y|z\"\n\"y\tz\"\n\"\u{feff}x\"\n\" \"\n";
    assert_eq!(file(&csv(), &batch([("a;b", strings(&text))])), expected);
    let rows = batch([("\u{feff}a|b", strings(&[Some("\u{feff}")])), ("", strings(&[Some("a;b")]))]);
    assert_eq!(file(&csv(), &rows), "\"\u{feff}a|b\",\"\"\n\u{feff},a;b\n");
    let headless = CsvWriter::new(&CsvWriteOptions { header: false, ..Default::default() }).unwrap();
    assert_eq!(file(&headless, &rows), "\"\u{feff}\",\"a;b\"\n");
}

#[test]
fn excel_keeps_formulas_as_text_and_numbers_as_numbers() {
    for formula in ["=1+1", "+1", "-1", "@A1", "\tx", " =1", "＝1"] {
        let coded: DictionaryArray<types::Int8Type> = [formula].into_iter().collect();
        let rows = batch([("=n", ints(&[Some(-1)])), ("s", strings(&[Some(formula)])), ("d", Arc::new(coded))]);
        assert_eq!(file(&excel(), &rows), format!("\u{feff}'=n,s,d\r\n-1,'{formula},'{formula}\r\n"));
    }
    let rows = batch([
        ("s", strings(&[Some("=F(\"a\",1)")])),
        ("b", Arc::new(BinaryArray::from(vec![&[0xf8u8][..]]))),
        ("d", Arc::new(DurationSecondArray::from(vec![-1]))),
        ("f", Arc::new(Float64Array::from(vec![-1.5]))),
    ]);
    assert_eq!(file(&excel(), &rows), "\u{feff}s,b,d,f\r\n\"'=F(\"\"a\"\",1)\",'+A==,'-PT1S,-1.5\r\n");
}

#[test]
fn a_delimiter_that_would_corrupt_the_file_is_refused() {
    for delimiter in ['"', '\n', '\r', 'a', '1', '§'] {
        let made = CsvWriter::new(&CsvWriteOptions { delimiter: Some(delimiter), ..Default::default() });
        assert!(matches!(made, Err(Error::Option { name: "delimiter", .. })));
    }
}

#[test]
fn options_read_as_users_write_them() {
    let options: CsvWriteOptions = serde_json::from_str(r#"{"delimiter": "\t", "dialect": "excel"}"#).unwrap();
    assert_eq!((options.delimiter, options.header, options.dialect), (Some('\t'), true, CsvDialect::Excel));
    assert!(serde_json::from_str::<JsonWriteOptions>(r#"{"omitNulls": true}"#).unwrap().omit_nulls);
}

#[test]
fn omitted_nulls_leave_objects_but_not_lists() {
    let inner = StructArray::from(batch([("x", ints(&[None, Some(2)]))]));
    let list = ListArray::from_iter_primitive::<types::Int32Type, _, _>([None, Some([None])]);
    let rows = batch([("a", ints(&[None, Some(1)])), ("o", Arc::new(inner)), ("l", Arc::new(list))]);
    let writer = JsonWriter::new(&JsonWriteOptions { omit_nulls: true }).unwrap();
    assert_eq!(file(&writer, &rows), "{\"o\":{}}\n{\"a\":1,\"o\":{\"x\":2},\"l\":[null]}\n");
}

#[test]
fn messages_have_no_line_ends() {
    let (bytes, ends) = json().messages(&batch([("a", ints(&[Some(1), None]))])).unwrap();
    assert_eq!((&bytes[..], &ends[..]), (&b"{\"a\":1}{\"a\":null}"[..], &[7, 17][..]));
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    let twice = batch([("a", ints(&[None])), ("a", ints(&[None]))]);
    assert!(json().header(&twice.schema()).unwrap_err().to_string().contains("two fields named \"a\""));
    assert!(csv().header(&batch([("o", Arc::new(StructArray::from(twice)) as _)]).schema()).is_err());
    let no_columns = batch([("a", ints(&[None]))]).project(&[]).unwrap();
    assert_eq!(file(&json(), &no_columns), "{}\n");
    assert!(csv().header(&no_columns.schema()).unwrap().is_empty());
    assert!(csv().block(&[no_columns]).is_err());
}

#[test]
fn csv_continues_under_the_same_names() {
    let first = batch([("a", ints(&[]))]).schema();
    let wider = batch([("a", ints(&[])), ("b", ints(&[]))]).schema();
    assert!(csv().continues(&first, &batch([("a", strings(&[]))]).schema()));
    assert!(!csv().continues(&first, &wider) && json().continues(&first, &wider));
}

#[test]
fn reopening_mends_the_end_and_checks_the_header() {
    let schema = batch([("a", ints(&[])), ("b", ints(&[]))]).schema();
    let mend = |writer: &dyn Encoder, file: &'static str| {
        let reopened = writer.reopen(&Bytes::from(file), &schema).ok()?;
        assert_eq!(reopened.kept_bytes, file.len() as u64);
        String::from_utf8(reopened.mend).ok()
    };
    for (file, expected) in [("", ""), ("{}", "\n"), ("{}\n", "")] {
        assert_eq!(mend(&json(), file).unwrap(), expected);
    }
    for (file, expected) in [("", "a,b\n"), ("a,b", "\n"), ("a,b\n", ""), ("a,b\n1,2", "\n")] {
        assert_eq!(mend(&csv(), file).unwrap(), expected);
    }
    for (file, expected) in [("\u{feff}", "a,b\r\n"), ("\u{feff}a,b\r", "\n"), ("\u{feff}a,b\r\n1,2", "\r\n")] {
        assert_eq!(mend(&excel(), file).unwrap(), expected);
    }
    for other in ["a", "a,bc\n", "a,b,c\n", "b,a\n1,2\n", "a;b\n"] {
        assert_eq!(mend(&csv(), other), None);
    }
}
