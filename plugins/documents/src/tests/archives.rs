use super::*;

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn zip_entries_keep_their_names_and_fail_alone() {
    let outcome = job("a", zip(&[("../ü b.txt", "one"), ("locked.txt", "two"), ("folder/", ""), ("c", "three")])).run();
    assert_eq!((outcome.content_type.as_str(), &outcome.error), ("application/zip", &None));
    assert_eq!(outcome.text, "../ü b.txt\nlocked.txt\nc\n");
    assert_eq!(outcome.files(), [("../ü b.txt", &b"one"[..]), ("locked.txt", b""), ("c", b"three")]);
    assert_has(outcome.embedded[1].error.as_ref().unwrap(), "encrypted");
}

#[test]
fn an_entry_with_a_wrong_checksum_is_an_error() {
    let mut archive = sample("bundle.zip");
    let directory = memchr::memmem::find(&archive, b"PK\x01\x02").unwrap();
    archive[directory + 16] ^= 1;
    let outcome = job("a.zip", archive).run();
    assert_has(outcome.embedded[0].error.as_ref().unwrap(), "damaged");
    assert_eq!(outcome.embedded[1].error, None);
}

#[test]
fn unpacking_stops_one_byte_past_the_allowance_and_at_the_count() {
    let zeros = vec![0; 100_000];
    let mut tar = tar::Builder::new(Vec::new());
    for name in ["a", "b"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(zeros.len() as u64);
        tar.append_data(&mut header, name, &zeros[..]).unwrap();
    }
    for archive in [zip(&[("a", &zeros), ("b", &zeros)]), tar.into_inner().unwrap(), gzip(&zeros)] {
        let outcome = Job { allowance: 1000, count: 1, ..job("x", archive) }.run();
        assert_eq!(outcome.files().iter().map(|(_, content)| content.len()).collect::<Vec<_>>(), [1001]);
    }
}

#[test]
fn a_tarball_is_a_tar_within_a_gzip() {
    let outer = job("some/bundle.tgz", sample("bundle.tar.gz")).run();
    let [(name, tar)] = outer.files()[..] else { panic!("{outer:?}") };
    let inner = job(name, tar).run();
    assert_eq!((name, inner.content_type.as_str()), ("bundle.tar", "application/x-gtar"));
    assert_eq!(inner.files(), [("note.txt", &sample("note.txt")[..]), ("stock.csv", &sample("stock.csv"))]);
    assert!(inner.embedded[0].metadata.contains_key("dcterms:modified"));

    let cut = job(name, &tar[..520]).run();
    assert_has(cut.embedded[0].error.as_ref().unwrap(), "cut off");
}

#[test]
fn every_member_of_a_gzip_is_read_and_a_cut_one_fails() {
    let joined = [gzip(b"one "), gzip(b"two")].concat();
    assert_eq!(job("a.txt.gz", &joined).run().files(), [("a.txt", &b"one two"[..])]);
    assert_has(&job("a.txt.gz", &joined[..joined.len() - 9]).error(), "damaged or cut off");
}
