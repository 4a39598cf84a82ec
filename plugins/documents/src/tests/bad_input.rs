use super::*;
use crate::zip::Package;

#[test]
fn a_document_that_is_cut_off_is_an_error() {
    let without_an_end = ["note.txt", "stock.csv", "page.html", "order.eml"];
    for name in sample_names().iter().filter(|name| !without_an_end.contains(&name.as_str())) {
        let whole = sample(name);
        for length in [0, whole.len() / 2, whole.len() * 3 / 4] {
            assert!(
                job(name, &whole[..length]).run().error.is_some() || length == 0 && name.contains(".fod"),
                "{name} at {length}"
            );
        }
    }
}

fn damage(bytes: &mut [u8], chance: &mut fastrand::Rng) {
    for _ in 0..bytes.len().min(chance.usize(1..20)) {
        let (to, from) = (chance.usize(..bytes.len()), chance.usize(..bytes.len()));
        bytes[to] = [0, 0xff, chance.u8(..), bytes[from]][chance.usize(..4)];
    }
}

/// A parser's panic would reach the host as an error too, but would say nothing of the document.
#[test]
fn damage_never_panics() {
    let mut chance = fastrand::Rng::with_seed(11);
    for name in sample_names() {
        let whole = sample(&name);
        for _ in 0..30 {
            let mut bytes = whole.clone();
            match Package::open(&whole) {
                Ok(package) if chance.bool() => {
                    let part = &package.entries[chance.usize(..package.entries.len())].name;
                    let mut content = package.read(part).unwrap();
                    damage(&mut content, &mut chance);
                    bytes = repack(&whole, &[(part, &content)]);
                }
                _ => damage(&mut bytes, &mut chance),
            }
            let outcome = job(&name, bytes).markup([Markup::Text, Markup::Markdown][chance.usize(..2)]).run();
            assert!(outcome.text.len() < 1 << 20, "{name}");
        }
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let nest = |open: &str, close: &str| format!("{}deep{}", open.repeat(20_000), close.repeat(20_000));
    let word = nest("<tbl><tr><tc><p><txbxContent><t>", "</t></txbxContent></p></tc></tr></tbl>");
    let open = nest("<list><list-item><frame><p>", "</p></frame></list-item></list>");
    let documents = [
        ("a.xml", nest("<a>", "</a>").into()),
        ("a.html", nest("<ul><li><table><td>", "").into()),
        ("a.rtf", format!(r"{{\rtf1 {}}}", nest(r"{\footnote ", "}")).into()),
        ("a.docx", repack(&sample("report.docx"), &[("word/document.xml", word.as_bytes())])),
        ("a.odt", repack(&sample("report.odt"), &[("content.xml", open.as_bytes())])),
    ];
    for (name, bytes) in documents {
        assert_has(&job(name, bytes).markdown(), "deep");
    }
    let mail = nest("Content-Type: message/rfc822\n\n", "");
    assert_eq!(job("a.eml", mail).run().embedded.len(), 1);
}

#[test]
fn a_package_may_not_inflate_out_of_proportion() {
    let archive = zip(&[("part", vec![0; 1 << 20])]);
    let package = Package::open(&archive).unwrap();
    let (reads, error) = (0..100).find_map(|reads| Some((reads, package.read("part").err()?))).unwrap();
    assert!(reads >= 64, "{reads}");
    assert_has(&error.to_string(), "larger than the limit of 64 MiB");
}

#[test]
fn repeated_cells_may_not_multiply_the_text_without_end() {
    let sheet = |cell: &str| {
        let row = format!(r#"<table-cell number-columns-repeated="16000">{cell}</table-cell>"#);
        let table = format!(r#"<table><table-row number-rows-repeated="999999999999">{row}</table-row></table>"#);
        job("a.ods", zip(&[("mimetype", "application/vnd.oasis.opendocument.spreadsheet"), ("content.xml", &table)]))
    };
    assert_eq!(sheet("").text(), "");
    let outcome = sheet("<p>again</p>").run();
    assert_has(&outcome.error.unwrap(), "text is larger than the limit");
    assert!(outcome.text.len() < 65 << 20);
    assert!(sheet("<p>again</p>").limit(100).text().len() < 200);
}

#[test]
fn rtf_groups_may_not_pile_up_without_end() {
    let nested = |depth| job("a.rtf", format!(r"{{\rtf1 {}x{}}}", "{".repeat(depth), "}".repeat(depth)));
    assert_eq!(nested(99_999).text(), "x\n");
    assert_has(&nested(100_000).error(), "nest more than 100000 deep");
}
