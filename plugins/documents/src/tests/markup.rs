use super::*;

const PAGE: &str = r#"<html lang=en><title> A
    title </title><meta name="tk:content" content="forged"><style>p { color: red }</style>
    <script>if (a<b) document.write("<p>no</p>")</script><template><p>no</p></template>
    <h2>Pipes &amp; <i>joints</i></h2><p>One
    line<br>two <a href="/a(1)">linked</a>.<ol start=3><li><p>three<ul><li>inner</ul><li>four</ol>
    <table><caption>Stock</caption><tr><th colspan=2>wide<th>c<tr><td>1<td><td>3<td>4</table>
    <pre>  ```
    code</pre><noscript><p>shown</p></noscript>"#;

#[test]
fn html_becomes_text_or_markdown() {
    let outcome = job("a", PAGE).run();
    let text = "Pipes & joints\n\nOne line\ntwo linked.\n\nthree\ninner\nfour\n\nStock\n\nwide\t\tc\n1\t\t3\t4\n\n";
    assert_eq!(outcome.text, format!("{text}  ```\n    code\n\nshown\n"));
    assert_eq!(outcome.metadata["dc:title"], ["A title"]);
    assert!(!outcome.metadata.contains_key("tk:content"));
    let blocks = [
        "## Pipes & joints",
        "One line\ntwo [linked](/a%281%29).",
        "3. three\n    - inner\n4. four",
        "Stock",
        "| wide |  | c | |\n| --- | --- | --- | --- |\n| 1 |  | 3 | 4 |",
        "````\n  ```\n    code\n````",
        "shown\n",
    ];
    assert_eq!(job("a", PAGE).markdown(), blocks.join("\n\n"));
}

#[test]
fn html_is_in_the_charset_that_it_declares() {
    let page = b"<html><meta http-equiv=Content-Type content='text/html; charset=koi8-r'><script/><p>\xe4\xc1";
    let outcome = job("a", page).run();
    assert_eq!(outcome.text, "Да\n");
    assert_eq!(outcome.metadata["Content-Type"], ["text/html; charset=KOI8-R"]);
}

#[test]
fn a_documents_own_text_is_never_markdown() {
    let text = "# a\n    - b\n12. c 3.5 - d\n> *e* _f_ `g` [h](i) <j> &amp; \\ |\n===\n-5";
    let escaped =
        "\\# a\n\\- b\n12\\. c 3.5 - d\n\\> \\*e\\* \\_f\\_ \\`g\\` \\[h\\](i) \\<j> \\&amp; \\\\ \\|\n\\===\n-5\n";
    assert_eq!(job("a.txt", text).markdown(), escaped);

    assert_eq!(job("a.html", "<p>a &amp; b &amp;<b>lt;</b>").markdown(), "a & b \\&lt;\n");
    let page = "<p>1<b>.</b> a!<a href=b>c</a> <a href=' JavaScript:x'>d</a> <a href='javascript&amp;colon;x'>e</a>";
    assert_eq!(job("a.html", page).markdown(), "1\\. a\\![c](b) d [e](javascript\\&colon;x)\n");
}

#[test]
fn xml_gives_a_line_an_element_and_its_dublin_core() {
    let xml = b"<?xml version='1.0' encoding='iso-8859-1'?><r><dc:title>Caf\xe9</dc:title><p>a <i>b</i> c&#33;</p>\
        <dc:date>2024-03-05T11:20:30.5+01:00</dc:date><p><![CDATA[<d>]]></p></r>";
    let outcome = job("a", xml).run();
    assert_eq!(outcome.text, "Café\na b c!\n2024-03-05T11:20:30.5+01:00\n<d>\n");
    assert_eq!(outcome.metadata["dc:title"], ["Café"]);
    assert_eq!(outcome.metadata["dcterms:created"], ["2024-03-05T10:20:30Z"]);
}

#[test]
fn xml_entities_are_neither_fetched_nor_expanded() {
    let xml = format!(
        r#"<?xml version="1.0"?><!DOCTYPE r [<!ENTITY a "lol"><!ENTITY b "&a;&a;">
        <!ENTITY file SYSTEM "file://{SAMPLES}/note.txt">]><r>&b; &file; &lt;</r>"#
    );
    assert_eq!(job("a.xml", xml).text(), "&b; &file; <\n");
}

#[test]
fn xml_reads_the_same_wherever_a_chunk_ends() {
    let tail = "<p a='>'>é&amp;&#x20ac;<![CDATA[<x>]]><!-- <y> -->\u{feff}z</p></r>";
    for before in 0..tail.len() {
        let xml = format!("<r>{}{tail}", " ".repeat((64 << 10) - "<r>".len() - before));
        assert_eq!(job("a.xml", xml).text().replace('\u{feff}', ""), "é&€<x>z\n", "{before}");
    }
}
