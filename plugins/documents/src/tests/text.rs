use encoding_rs::{GBK, IBM866, ISO_2022_JP, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

use super::*;

#[test]
fn text_is_read_in_whatever_encoding_it_has() {
    let russian = "Латунное колено лежит на складе, а медную трубу привезут только завтра утром.\n";
    let japanese = "真鍮のエルボ継手は倉庫にあります。銅の管は明日の朝に届きます。\n";
    let texts = [
        (WINDOWS_1251, russian),
        (IBM866, russian),
        (SHIFT_JIS, japanese),
        (ISO_2022_JP, japanese),
        (GBK, "黄铜弯头接头在仓库里，铜管明天早上才能送到我们的工地。\n"),
        (WINDOWS_1252, "  The “brass” joint\r\n\r\n\r\ncosts 5 € at the café.\n"),
    ];
    for (encoding, text) in texts {
        let outcome = job("a", encoding.encode(text).0).run();
        assert_eq!(outcome.text, text);
        assert_eq!(outcome.metadata["Content-Type"], [format!("text/plain; charset={}", encoding.name())]);
        assert_eq!(outcome.metadata["tk:detected-encoding"], [encoding.name()]);
    }
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    assert_eq!(job("a", utf16("\u{feff}Труба\n", u16::to_be_bytes)).text(), "Труба\n");
    assert_eq!(job("a", utf16("no mark é\n", u16::to_le_bytes)).text(), "no mark é\n");
    let utf32: Vec<_> = "\u{feff}Труба\n".chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    assert_eq!(job("a", utf32).text(), "Труба\n");
}

#[test]
fn a_claimed_charset_counts_unless_the_bytes_belie_it() {
    assert_eq!(job("a", b"\xc4\xe0\n").claiming("text/plain; charset=\"windows-1251\"").text(), "Да\n");
    assert_eq!(job("a", "Zürich\n").claiming("text/plain; charset=us-ascii").text(), "Zürich\n");
    assert_eq!(job("a", b"the caf\xe9 is open\n").claiming("text/plain; charset=utf-8").text(), "the café is open\n");
    assert_eq!(job("a", ["Труба".as_bytes(), b"\xff\n"].concat()).text(), "Труба\u{fffd}\n");
}

#[test]
fn names_and_claims_only_narrow_what_the_content_leaves_open() {
    let cases: [(&str, &str, &[u8], &str); 14] = [
        ("a.csv", "", b"a,b\n", "text/csv"),
        ("a.txt", "text/csv", b"a,b\n", "text/csv"),
        ("a.pdf", "", b"only words", "text/plain"),
        ("a.pdf", "", b"\0\x01\x02", "application/pdf"),
        ("a.txt", "", b"", "text/plain"),
        ("a", "", b"\0\x01\x02", "application/octet-stream"),
        ("a", "video/x-new; a=b", b"\0\x01\x02", "video/x-new"),
        ("a.txt", "", b"\x89PNG\r\n\x1a\n\0\0\0\r", "image/png"),
        ("a", "", b"BMW parts", "text/plain"),
        ("a", "", b"<!-- <a> --><html xmlns='http://www.w3.org/1999/xhtml'/>", "application/xhtml+xml"),
        ("a.md", "", b"<p>x</p>\n# Title", "text/markdown"),
        ("a", "", b"<?xml version='1.0'?><svg/>", "image/svg+xml"),
        ("a", "", b"From: a@example.com\nSubject: x\n\nbody", "message/rfc822"),
        ("memo.txt", "", b"From: the yard\nTo: all\n\nbody", "text/plain"),
    ];
    for (name, claimed, bytes, expected) in cases {
        assert_eq!(job(name, bytes).claiming(claimed).run().content_type, expected, "{name} {bytes:?}");
    }
}

#[test]
fn an_unknown_type_gives_no_text_and_no_error() {
    let outcome = job("a.bin", [0, 1, 2, 3]).run();
    assert_eq!((outcome.text.as_str(), outcome.error), ("", None));
}

#[test]
fn csv_is_a_table() {
    let csv = "a;\"b,c,d\"\n1;\"two\nlines\";x|y\n";
    let outcome = job("a.csv", csv).run();
    assert_eq!(outcome.text, "a\tb,c,d\n1\ttwo\nlines\tx|y\n");
    assert_eq!(outcome.metadata["Content-Type"], ["text/csv; charset=UTF-8; delimiter=semicolon"]);
    assert_eq!(job("a.csv", csv).markdown(), "| a | b,c,d | |\n| --- | --- | --- |\n| 1 | two<br>lines | x\\|y |\n");
}

#[test]
fn mail_gives_its_headers_body_and_attachments() {
    let outcome = job("order", sample("order.eml")).run();
    assert_eq!(outcome.text, "Send one brass elbow joint to Zürich.\n");
    assert_eq!(outcome.metadata["dc:title"], ["Order from Zürich"]);
    assert_eq!(outcome.metadata["message:from"], ["Sales <sales@example.com>"]);
    assert_eq!(outcome.metadata["message:to"], ["yard@example.com", "stores@example.com"]);
    assert_eq!(outcome.metadata["dcterms:created"], ["2024-03-05T10:20:30Z"]);
    assert_eq!(outcome.files(), [("stock.csv", &b"part,count\nbrass elbow joint,12\n"[..])]);
}

#[test]
fn mail_prefers_html_and_passes_attachments_on_byte_for_byte() {
    let mail = b"From: a@example.com\nContent-Type: multipart/mixed; boundary=o\n\n\
        --o\nContent-Type: multipart/alternative; boundary=i\n\n\
        --i\nContent-Type: text/plain\n\nplain\n--i\nContent-Type: text/html\n\n<p>rich</p>\n--i--\n\
        --o\nContent-Type: text/plain; charset=windows-1251; name=a.txt\nContent-Disposition: attachment\n\n\xc4\xe0\n\
        --o\nContent-Type: message/rfc822\n\nFrom: b@example.com\nSubject: inner\n\nforwarded\n--o--\n";
    let outcome = job("a.eml", mail).run();
    assert_eq!(outcome.text, "rich\n");
    assert_eq!(
        outcome.files(),
        [("a.txt", &b"\xc4\xe0"[..]), ("", b"From: b@example.com\nSubject: inner\n\nforwarded")]
    );
    assert_eq!(outcome.embedded[0].document.content_type.as_deref(), Some("text/plain; charset=windows-1251"));
}
