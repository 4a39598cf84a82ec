//! Zip, tar and gzip. An archive's own text is the names of its entries; nothing is ever written to disk.

use flate2::bufread::MultiGzDecoder;
use pipeyard_plugin::{Context, Error, Result};

use crate::{
    charset, limits,
    output::{Embedded, Output},
    properties::MODIFIED,
    zip::Package,
};

pub fn parse_zip(bytes: &[u8], out: &mut Output) -> Result<()> {
    let package = Package::open(bytes)?;
    for entry in &package.entries {
        let mut embedded = Embedded::entry(Some(entry.name.clone()));
        embedded.properties.add(MODIFIED, &entry.modified.to_string());
        if !out.embed(embedded, |most| package.unpack(entry, most))? {
            break;
        }
        list(&entry.name, out);
    }
    Ok(())
}

pub fn parse_tar(bytes: &[u8], out: &mut Output) -> Result<()> {
    let mut archive = tar::Archive::new(bytes);
    for entry in archive.entries()? {
        let entry = entry?;
        let kind = entry.header().entry_type();
        if !(kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse()) {
            continue;
        }
        let name = charset::decode(&entry.path_bytes(), None).0.into_owned();
        let mut embedded = Embedded::entry(Some(name.clone()));
        if let Ok(seconds) = entry.header().mtime() {
            embedded.properties.add_time(MODIFIED, seconds as i64);
        }
        let unpack = |most: u64| {
            let wanted = entry.size().min(most);
            let content = limits::read_at_most(entry, wanted)?;
            if content.len() as u64 == wanted { Ok(content) } else { Err(Error::new("the entry is cut off")) }
        };
        if !out.embed(embedded, unpack)? {
            break;
        }
        list(&name, out);
    }
    Ok(())
}

/// A gzip file is its one entry, so damage to that is the file's own failure.
pub fn parse_gzip(bytes: &[u8], name: Option<&str>, out: &mut Output) -> Result<()> {
    let decoder = MultiGzDecoder::new(bytes);
    let stored = decoder.header().and_then(|header| header.filename());
    let name = name.and_then(inner_name).or_else(|| Some(charset::decode(stored?, None).0.into()));
    let mut failure = Ok(());
    out.embed(Embedded::entry(name), |most| {
        let content = limits::read_at_most(decoder, most).context(|| "it is damaged or cut off");
        content.inspect_err(|error| failure = Err(Error::new(error)))
    })?;
    failure
}

fn inner_name(path: &str) -> Option<String> {
    let (stem, ending) = path.rsplit('/').next()?.rsplit_once('.')?;
    match ending.to_ascii_lowercase().as_str() {
        "gz" => Some(stem.into()),
        "tgz" => Some(format!("{stem}.tar")),
        _ => None,
    }
}

fn list(name: &str, out: &mut Output) {
    out.text.item(0, None);
    out.text.flowing(name);
}
