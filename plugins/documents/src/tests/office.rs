use std::io::Read;

use super::*;

#[test]
fn every_sample_is_detected_by_its_content_and_read() {
    let (open, office) = ("application/vnd.oasis.opendocument", "application/vnd.openxmlformats-officedocument");
    let expected = [
        ("report.doc", "application/msword".into()),
        ("report.docx", format!("{office}.wordprocessingml.document")),
        ("report.epub", "application/epub+zip".into()),
        ("report.fodt", format!("{open}.flat.text")),
        ("report.odt", format!("{open}.text")),
        ("report.pdf", "application/pdf".into()),
        ("report.rtf", "application/rtf".into()),
        ("stock.ods", format!("{open}.spreadsheet")),
        ("stock.xls", "application/vnd.ms-excel".into()),
        ("stock.xlsx", format!("{office}.spreadsheetml.sheet")),
        ("talk.odp", format!("{open}.presentation")),
        ("talk.ppt", "application/vnd.ms-powerpoint".into()),
        ("talk.pptx", format!("{office}.presentationml.presentation")),
        ("page.html", "text/html".into()),
    ];
    for (name, content_type) in expected {
        let outcome = job("misleading.txt", sample(name)).claiming("image/png").run();
        assert_eq!((outcome.content_type, outcome.error), (content_type, None));
        assert_has(&outcome.text, "brass elbow joint");
        assert!(outcome.metadata["dc:title"][0].starts_with("Yard "), "{name}");
        assert_eq!(outcome.metadata["dc:creator"], ["Pipeyard"], "{name}");

        let ignored = job(name, sample(name)).markup(Markup::Ignore).run();
        assert_eq!((ignored.text.as_str(), ignored.error), ("", None), "{name}");
        assert_eq!(ignored.metadata["dc:title"], outcome.metadata["dc:title"]);
    }
}

#[test]
fn reports_keep_their_notes_margins_comments_boxes_and_structure() {
    for name in ["report.doc", "report.docx", "report.odt", "report.fodt", "report.rtf"] {
        let outcome = job(name, sample(name)).markup(Markup::Markdown).run();
        let blocks: Vec<_> = outcome.text.trim_end().split("\n\n").collect();
        for block in [
            "# Fittings",
            "One brass elbow joint came from Zürich.",
            "Труба and σωλήνας mean pipe.",
            "See [the list](https://example.com/list) first.",
            "| Part | Bin | Count |\n| --- | --- | --- |\n| Tee |  | 12 |",
            "A footnote on threads.",
            "A comment on spelling.",
            "A text box on valves.",
            "Header of the yard",
            "Footer of the yard",
        ] {
            assert_eq!(blocks.iter().filter(|found| **found == block).count(), 1, "{block} in {name}: {blocks:?}");
        }
        assert!(!outcome.text.contains("withdrawn"), "{name} shows deleted text");
        assert!(outcome.metadata["dcterms:created"][0].starts_with("2024-03-05T10:20:"), "{name}");
    }
    for name in ["report.docx", "report.odt"] {
        assert_has(&job(name, sample(name)).markdown(), "\n\n1. Measure\n2. Solder\n\n");
    }
}

#[test]
fn workbooks_show_their_cells_as_formatted() {
    for name in ["stock.xls", "stock.xlsx", "stock.ods", "stock.fods"] {
        let text = job(name, sample(name)).text();
        assert_has(&text, "\nbrass elbow joint\t\t$1,234.50\t2024-02-29\t7\t7\n");
        for part in ["Words\n", "Труба\nТруба\n", "A comment on", "A text box on", "Header of the", "Footer of the"]
        {
            assert_has(&text, part);
        }
    }
}

#[test]
fn talks_keep_their_notes_and_comments_but_not_their_masters_prompts() {
    for name in ["talk.ppt", "talk.pptx", "talk.odp", "talk.fodp"] {
        let outcome = job(name, sample(name)).markup(Markup::Markdown).run();
        let mut blocks: Vec<_> = outcome.text.trim_end().split("\n\n").collect();
        blocks[2..4].sort();
        let remarks = ["A comment on spelling.", "Speaker notes on threads."];
        assert_eq!(blocks, ["# Fittings", "One brass elbow joint", remarks[0], remarks[1], "Труба means pipe."]);
        assert_eq!(outcome.metadata["xmpTPg:NPages"], ["2"], "{name}");
    }
}

#[test]
fn a_write_limit_stops_each_reader_just_past_it() {
    for name in sample_names().iter().filter(|name| !name.starts_with("bundle")) {
        let (whole, cut) = (job(name, sample(name)).text(), job(name, sample(name)).limit(5).text());
        assert!(cut.chars().count() > 5 && cut.len() <= whole.len().min(50), "{name}: {cut:?}");
        assert_eq!(cut.chars().take(5).collect::<String>(), whole.chars().take(5).collect::<String>(), "{name}");
    }
}

#[test]
fn word_fields_merged_cells_and_nested_tables() {
    let cell = |properties: &str, content: &str| format!("<tc><tcPr>{properties}</tcPr>{content}</tc>");
    let text = |text: &str| format!("<p><r><t>{text}</t></r></p>");
    let inner = format!("<tbl><tr>{}{}</tr></tbl>", cell("", &text("x")), cell("", &text("y")));
    let body = format!(
        r#"<document><p><pPr><tabs><tab val="left"/></tabs></pPr><r><t>A</t><tab/><t>B &amp; C</t></r>
        <r><fldChar fldCharType="begin"/><instrText>HYPERLINK "http://example.com/a b"</instrText></r>
        <r><fldChar fldCharType="separate"/><t>link</t><fldChar fldCharType="end"/><t>.</t></r></p>
        <tbl><tr>{}{}</tr><tr>{}</tr></tbl></document>"#,
        cell(r#"<gridSpan val="2"/>"#, &text("wide")),
        cell("", &text("third")),
        cell("", &inner),
    );
    let document = repack(&sample("report.docx"), &[("word/document.xml", body.as_bytes())]);
    let start = "A\tB & C[link](http://example.com/a%20b).\n\n| wide |  | third |\n| --- | --- | --- |\n| x<br>y |\n";
    assert_has(&job("a.docx", document).markdown(), start);
}

#[test]
fn every_kind_of_workbook_cell() {
    let sheet = r#"<x:worksheet><x:sheetData><x:row>
        <x:c t="inlineStr"><x:is><x:r><x:t>in</x:t></x:r><x:t>line_x000A_a_x005F_x0041_</x:t><x:rPh><x:t>?</x:t></x:rPh></x:is></x:c>
        <x:c t="b"><x:v>1</x:v></x:c><x:c t="e"><x:f>1/0</x:f><x:v>#DIV/0!</x:v></x:c>
        <x:c r="F1"><x:v>0.30000000000000004</x:v></x:c><x:c><x:v>123456789012345</x:v></x:c>
        </x:row></x:sheetData></x:worksheet>"#;
    let book =
        |sheet: &str| job("a.xlsx", repack(&sample("stock.xlsx"), &[("xl/worksheets/sheet1.xml", sheet.as_bytes())]));
    assert_has(&book(sheet).text(), "inline\na_x0041_\tTRUE\t#DIV/0!\t\t\t0.3\t123456789012345\n");

    let outcome = book(r#"<worksheet><sheetData><row><c t="s"><v>99</v></c></row></sheetData></worksheet>"#).run();
    assert_has(&outcome.error.unwrap(), "sheet1.xml: a cell's text is missing");
    assert_has(&outcome.text, "Труба");
}

/// A workbook of one sheet, named S.
fn workbook(version: u8, globals: &[(u16, &[u8])], sheet: &[(u16, &[u8])]) -> Vec<u8> {
    let (begin, end) = ((0x809, &[0, version, 0, 0][..]), (0x0a, &[][..]));
    let name: &[u8] = if version == 6 { b"\0\0\0\0\0\0\x01\0S" } else { b"\0\0\0\0\0\0\x01S" };
    let records = [&[begin], globals, &[(0x85, name), end, begin], sheet, &[end]].concat();
    let bytes = |(kind, data): &(u16, &[u8])| [&kind.to_le_bytes(), &(data.len() as u16).to_le_bytes(), *data].concat();
    compound(None, &[("/Workbook", &records.iter().flat_map(bytes).collect::<Vec<_>>())])
}

#[test]
fn an_old_workbooks_string_may_change_width_where_its_record_is_continued() {
    let strings: [(u16, &[u8]); 2] = [(0xfc, b"\x02\0\0\0\x02\0\0\0\x03\0\0a\xe9"), (0x3c, b"\x01\x16\x04\x01\0\0z")];
    let cells: [(u16, &[u8]); 4] = [
        (0xfd, b"\0\0\0\0\0\0\0\0\0\0"),
        (0xfd, b"\0\0\x01\0\0\0\x01\0\0\0"),
        (0x06, b"\x01\0\0\0\0\0\0\0\0\0\0\0\xff\xff"),
        (0x207, b"\x03\0\0sum"),
    ];
    assert_eq!(job("a.xls", workbook(6, &strings, &cells)).text(), "S\n\naéЖ\tz\nsum\n");
}

#[test]
fn an_excel_95_workbook_is_in_its_code_page() {
    let book = workbook(5, &[(0x42, &1251u16.to_le_bytes())], &[(0x204, b"\0\0\0\0\0\0\x02\0\xc4\xe0")]);
    assert_eq!(job("a.xls", book).text(), "S\n\nДа\n");
}

/// A file as Windows' object packager wraps it.
fn packaged() -> Vec<u8> {
    b"\x02\0a.txt\0C:\\a.txt\0\0\0\x03\0\x02\0\0\0t\0\x05\0\0\0inner".into()
}

#[test]
fn embedded_files_come_out_of_their_wrappers() {
    let native = [&[0; 4], &packaged()[..]].concat();
    let object = compound(None, &[("/\u{1}Ole10Native", &native)]);
    let parts: [(&str, &[u8]); 2] = [("word/embeddings/oleObject1.bin", &object), ("word/media/a.png", b"picture")];
    let outcome = job("a.docx", repack(&sample("report.docx"), &parts)).run();
    assert_eq!(outcome.files(), [("a.txt", &b"inner"[..]), ("a.png", b"picture")]);
    assert_eq!(outcome.embedded[1].metadata["tk:embedded-resource-type"], ["INLINE"]);

    let book = stream(sample("stock.xls"), "Workbook");
    let streams: [(&str, &[u8]); 2] =
        [("/ObjectPool/_1/\u{1}Ole10Native", &native), ("/ObjectPool/_2/Workbook", &book)];
    let outcome = job("a.doc", compound(Some(sample("report.doc")), &streams)).run();
    assert_eq!(outcome.files()[0], ("a.txt", &b"inner"[..]));
    assert_has(&job("", outcome.files()[1].1).text(), "$1,234.50");

    let head = b"\x01\x05\0\0\x02\0\0\0\x08\0\0\0Package\0\0\0\0\0\0\0\0\0";
    let data = [head, &(packaged().len() as u32).to_le_bytes()[..], &packaged()].concat();
    let digits: String = data.iter().map(|byte| format!("{byte:02x}")).collect();
    let outcome = job("a.rtf", format!(r"{{\rtf1 a{{\object{{\*\objdata {digits}}}}}{{\pict\pngblip 4142}}b}}")).run();
    assert_eq!((outcome.text.as_str(), outcome.files()), ("ab\n", vec![("a.txt", &b"inner"[..]), ("", b"AB")]));
}

fn stream(file: Vec<u8>, name: &str) -> Vec<u8> {
    let mut content = Vec::new();
    let mut file = cfb::CompoundFile::open(std::io::Cursor::new(file)).unwrap();
    file.open_stream(name).unwrap().read_to_end(&mut content).unwrap();
    content
}

#[test]
fn encrypted_documents_say_so() {
    let mut word = stream(sample("report.doc"), "WordDocument");
    word[11] |= 1;
    let mut user = stream(sample("talk.ppt"), "Current User");
    user[12..16].copy_from_slice(&0xf3d1_c4dfu32.to_le_bytes());
    let manifest = b"<manifest:manifest><manifest:encryption-data/></manifest:manifest>";
    let rights = br#"<encryption><CipherReference URI="OEBPS/sections/section0001.xhtml"/></encryption>"#;
    let documents = [
        compound(Some(sample("report.doc")), &[("/WordDocument", &word)]),
        compound(Some(sample("talk.ppt")), &[("/Current User", &user)]),
        workbook(6, &[(0x2f, b"\x01\0")], &[]),
        compound(None, &[("/EncryptedPackage", b"secret")]),
        repack(&sample("report.odt"), &[("META-INF/manifest.xml", manifest)]),
        repack(&sample("report.epub"), &[("META-INF/encryption.xml", rights)]),
        b"From: a@example.com\nContent-Type: application/pkcs7-mime; smime-type=enveloped-data\n\nAAAA".into(),
    ];
    for document in documents {
        assert_has(&job("a", document).error(), "it is encrypted");
    }
}

#[test]
fn rtf_follows_each_fonts_code_page_and_unicode_escapes() {
    let fonts = r"{\fonttbl{\f0\fcharset204 A;}{\f1\fcharset128 B;}}";
    let body =
        r"\f0\'c4\'e0 {\f1\'93\'fa}\'c4 \u-10179?\u-8704?{\uc2\u233\'65\'65}\{x\}{\*\new hidden}{\deleted no}\bin2 }}!";
    assert_eq!(job("a.rtf", format!(r"{{\rtf1\ansi{fonts}{body}}}")).text(), "Да 日Д 😀é{x}!\n");
}
