use super::*;

fn stream(entries: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("<< {entries} /Length {} >>\nstream\n", content.as_ref().len());
    [head.as_bytes(), content.as_ref(), b"\nendstream"].concat()
}

/// A PDF of one page, whose content is object 4. The `objects` are numbered from 5.
#[derive(Default)]
struct Pdf<'a> {
    catalog: &'a str,
    page: &'a str,
    font: &'a str,
    trailer: &'a str,
    objects: Vec<Vec<u8>>,
}

impl Pdf<'_> {
    fn drawing(&self, operators: &str) -> Job {
        self.with_content(stream("", format!("BT /F 10 Tf 50 700 Td {operators} ET")))
    }

    fn with_content(&self, content: Vec<u8>) -> Job {
        let font = if self.font.is_empty() { "/Subtype /Type1 /BaseFont /Helvetica" } else { self.font };
        let resources = format!("<< /Font << /F << {font} >> >> /XObject << /X 5 0 R >> >>");
        let own = [
            format!("<< /Type /Catalog /Pages 2 0 R {} >>", self.catalog).into(),
            "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".into(),
            format!("<< /Type /Page /Parent 2 0 R /Contents 4 0 R /Resources {resources} {} >>", self.page).into(),
            content,
        ];
        let (mut file, mut table) = (b"%PDF-1.7\n".to_vec(), String::from("0000000000 65535 f \n"));
        for (number, object) in (1..).zip(own.iter().chain(&self.objects)) {
            table += &format!("{:010} 00000 n \n", file.len());
            file.extend([format!("{number} 0 obj\n").as_bytes(), object, b"\nendobj\n"].concat());
        }
        let (size, start, more) = (table.lines().count(), file.len(), self.trailer);
        write!(file, "xref\n0 {size}\n{table}trailer << /Size {size} /Root 1 0 R {more} >>\nstartxref\n{start}\n%%EOF")
            .unwrap();
        job("a.pdf", file)
    }
}

#[test]
fn gaps_make_words_lines_and_paragraphs() {
    for (operators, expected) in [
        ("[(W) 80 (ord) -300 (gap)] TJ", "Word gap\n"),
        ("(ill) Tj 6.66 0 Td (WW) Tj 22 0 Td (x) Tj", "illWW x\n"),
        ("12 TL (one) Tj (two) ' 0 -30 Td (three) Tj", "one\ntwo\n\nthree\n"),
        ("(x) Tj 5 4 Td /F 6 Tf (2) Tj", "x2\n"),
        ("(bold) Tj 0.3 0 Td (bold) Tj", "bold\n"),
        ("(on) Tj 3 Tc (et) Tj 0 Tc [300 (wo)] TJ", "one two\n"),
        ("0 1 -1 0 90 90 Tm (up) Tj ( the) Tj 0 -12 Td (side) Tj", "up the\nside\n"),
        ("/Span << /ActualText (real) >> BDC (a) Tj (b) Tj EMC (ly) Tj", "really\n"),
        ("(a-b \\256x) Tj", "a-b fix\n"),
    ] {
        assert_eq!(Pdf::default().drawing(operators).text(), expected, "{operators}");
    }
}

#[test]
fn codes_become_text_by_whatever_the_font_offers() {
    let font = "/Subtype /Type1 /Encoding << /BaseEncoding /WinAnsiEncoding /Differences [1 /eacute /f_f /uni0416] >>";
    assert_eq!(Pdf { font, ..Pdf::default() }.drawing("<01020380> Tj").text(), "éffЖ€\n");

    let font = "/Subtype /Type1 /Encoding << /Differences [48 /prime /summationtext /unheard /g7] >>";
    assert_eq!(Pdf { font, ..Pdf::default() }.drawing("(0123) Tj").text(), "′∑3\n");

    let font = "/Subtype /Type1 /FontDescriptor << /FontFile 5 0 R >>";
    let objects = vec![stream("", "%!PS /Encoding 256 array\ndup 12 /fi put\ndup 65 /alpha put\ncurrentfile eexec")];
    assert_eq!(Pdf { font, objects, ..Pdf::default() }.drawing("<0c41> Tj").text(), "fiα\n");

    let font = "/Subtype /Type0 /Encoding /90ms-RKSJ-H \
        /DescendantFonts [<< /CIDSystemInfo << /Registry (Adobe) /Ordering (Japan1) >> >>]";
    assert_eq!(Pdf { font, ..Pdf::default() }.drawing("<93fa41967b> Tj").text(), "日A本\n");

    let font = "/Subtype /Type0 /Encoding /Identity-H /ToUnicode 5 0 R /DescendantFonts [<< /W [1 9 500] >>]";
    let map = "1 begincodespacerange <0000> <ffff> endcodespacerange \
        2 beginbfrange <0001> <0003> <05d0> <0004> <0005> <0031> endbfrange";
    let hebrew = Pdf { font, objects: vec![stream("", map)], ..Pdf::default() };
    assert_eq!(hebrew.drawing("[<00040005> -400 <000300020001>] TJ").text(), "אבג 12\n");
}

#[test]
fn streams_are_read_through_their_filters() {
    let content = |entries, data| Pdf::default().with_content(stream(entries, data)).text();
    assert_eq!(content("/Filter /ASCII85Decode", r#"01I'E+B2qq.!]6AA18X#C&~>"#), "yard\n");
    assert_eq!(content("/Filter /ASCIIHexDecode", "2f4620392054662028782920546a>"), "x\n");
    let damaged = Pdf::default().with_content(stream("/Filter /FlateDecode", b"x\x9c\xff\xff\xff"));
    assert_has(&damaged.error(), "page 1: a stream is damaged");
}

#[test]
fn a_stream_that_inflates_without_end_is_refused() {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&vec![b' '; 70 << 20]).unwrap();
    let mut twice = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    twice.write_all(&encoder.finish().unwrap()).unwrap();
    let bomb = stream("/Filter [/FlateDecode /FlateDecode]", twice.finish().unwrap());
    assert_has(&Pdf::default().with_content(bomb).error(), "larger than the limit");
}

#[test]
fn forms_comments_fields_and_attachments_count_even_if_they_loop() {
    let pdf = Pdf {
        catalog: "/AcroForm << /Fields [6 0 R] >> /Names << /EmbeddedFiles << /Kids [7 0 R] >> >>",
        page: "/Annots [<< /Subtype /Text /Contents <feff0416> >>]",
        trailer: "/Info 9 0 R",
        objects: vec![
            stream("/Subtype /Form", "BT /F 10 Tf (in a form) Tj ET /X Do"),
            "<< /T (Part) /V (tee) /Kids [6 0 R] >>".into(),
            "<< /Kids [7 0 R] /Names [(a) << /F (a.txt) /EF << /F 8 0 R >> >>] >>".into(),
            stream("", "attached"),
            "<< /Title (A \\215title\\216) /CreationDate (D:20240305045030-05'30') >>".into(),
        ],
        ..Pdf::default()
    };
    let outcome = pdf.drawing("(body) Tj /X Do").run();
    assert_eq!((outcome.text.as_str(), &outcome.error), ("body\n\nin a form\n\nЖ\n\nPart: tee\n", &None));
    assert_eq!(outcome.files(), [("a.txt", &b"attached"[..])]);
    assert_eq!(outcome.metadata["dc:title"], ["A “title”"]);
    assert_eq!(outcome.metadata["dcterms:created"], ["2024-03-05T10:20:30Z"]);
    assert_eq!(outcome.metadata["xmpTPg:NPages"], ["1"]);
}

#[test]
fn a_pdf_with_a_password_says_so() {
    let key = "41".repeat(32);
    let objects = vec![format!("<< /Filter /Standard /V 1 /R 2 /P -4 /O <{key}> /U <{key}> >>").into()];
    let pdf = Pdf { trailer: "/Encrypt 5 0 R /ID [<00> <00>]", objects, ..Pdf::default() };
    assert_has(&pdf.drawing("(x) Tj").error(), "it is encrypted");
}

#[test]
fn deep_objects_do_not_overflow_the_stack() {
    let deep = format!("/Deep {}{}", "[<</a ".repeat(50_000), ">>]".repeat(50_000));
    assert!(Pdf { page: &deep, ..Pdf::default() }.drawing("(x) Tj").run().text.len() <= 2);
    assert_has(&Pdf::default().drawing(&format!("(x) Tj {}", "[".repeat(100_000))).run().text, "x");
}

#[test]
fn saved_states_may_not_pile_up_without_end() {
    let saving = |times| Pdf::default().drawing(&format!("{}(x) Tj", "q ".repeat(times)));
    assert_eq!(saving(100_000).text(), "x\n");
    assert_has(&saving(100_001).error(), "nest more than 100000 deep");
}
