//! DOC, XLS and PPT: compound files, which are small file systems of streams.

mod excel;
mod powerpoint;
mod summary;
mod word;

use std::{
    io::{self, Cursor},
    path::Path,
};

use bytes::Bytes;
use pipeyard_plugin::{Context, Error, Result};

use crate::{
    binary::Fields,
    charset,
    limits::{self, Budget},
    output::{ENCRYPTED, Embedded, Output},
    types,
};

pub const SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";

/// Streams at the root, and the type that each shows.
const TELLING_STREAMS: &[(&str, &str)] = &[
    ("WordDocument", types::DOC),
    ("Workbook", types::XLS),
    ("Book", types::XLS),
    ("PowerPoint Document", types::PPT),
    ("EncryptedPackage", types::PROTECTED_OOXML),
    ("__properties_version1.0", "application/vnd.ms-outlook"),
    ("VisioDocument", "application/vnd.visio"),
];

struct Compound<'a> {
    file: cfb::CompoundFile<Cursor<&'a [u8]>>,
    budget: Budget,
}

impl<'a> Compound<'a> {
    fn open(bytes: &'a [u8]) -> Result<Self> {
        let file = cfb::CompoundFile::open(Cursor::new(bytes)).context(|| "it is damaged or cut off")?;
        Ok(Self { file, budget: Budget::for_size(bytes.len()) })
    }

    fn kind(&self) -> (&'static str, &'static str) {
        TELLING_STREAMS.iter().copied().find(|(stream, _)| self.file.is_stream(stream)).unwrap_or(("", types::OLE))
    }

    fn stream(&mut self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        Ok(limits::read_at_most(self.budget.meter(self.file.open_stream(path)?), u64::MAX)?)
    }

    /// A storage as a compound file of its own, which is what an embedded Office document would be on disk.
    fn extract(&mut self, storage: &Path) -> Result<Vec<u8>> {
        let mut copy = cfb::CompoundFile::create_with_version(cfb::Version::V3, Cursor::new(Vec::new()))?;
        let entries: Vec<_> = self.file.walk_storage(storage)?.skip(1).collect();
        for entry in entries {
            let path = entry.path().strip_prefix(storage)?;
            if entry.is_stream() {
                io::copy(&mut &self.stream(entry.path())?[..], &mut copy.create_stream(path)?)?;
            } else {
                copy.create_storage(path)?;
            }
        }
        copy.flush()?;
        Ok(copy.into_inner().into_inner())
    }

    /// Word keeps its objects in one storage, and Excel keeps them at the root.
    fn embed_objects(&mut self, out: &mut Output) -> Result<()> {
        let in_word = self.file.read_storage("ObjectPool").into_iter().flatten();
        let in_excel = self.file.read_root_storage().filter(|entry| entry.name().starts_with("MBD"));
        let objects: Vec<_> = in_word.chain(in_excel).filter(cfb::Entry::is_storage).collect();
        for object in objects {
            if !out.embed(Embedded::object(Some(object.name().into())), |_| self.extract(object.path()))? {
                break;
            }
        }
        Ok(())
    }
}

pub fn content_type(bytes: &[u8]) -> Option<&'static str> {
    Some(Compound::open(bytes).ok()?.kind().1)
}

pub fn parse(bytes: &[u8], out: &mut Output) -> Result<()> {
    let mut compound = Compound::open(bytes)?;
    for (name, keys) in summary::SETS {
        if let Ok(stream) = compound.stream(name) {
            summary::read(&stream, keys, &mut out.properties);
        }
    }
    match compound.kind() {
        (main, types::DOC) => word::read(&compound.stream(main)?, &mut compound, &mut out.text)?,
        (main, types::XLS) => excel::read(&compound.stream(main)?, &mut out.text)?,
        (main, types::PPT) => powerpoint::read(&compound.stream(main)?, &compound.stream("Current User")?, out)?,
        (_, types::PROTECTED_OOXML) => return Err(Error::new(ENCRYPTED)),
        _ => {}
    }
    compound.embed_objects(out)
}

fn damaged(what: &str) -> Error {
    Error::new(format!("its {what} is damaged or cut off"))
}

/// The file that an OLE object wraps, with its name if that was kept.
pub fn unwrap_object(bytes: &[u8]) -> Option<(Option<String>, Bytes)> {
    let mut compound = Compound::open(bytes).ok().filter(|compound| compound.kind().1 == types::OLE)?;
    if let Ok(native) = compound.stream("\u{1}Ole10Native") {
        let native = native.get(4..)?;
        let (name, content) = packaged_file(native).unwrap_or((None, native));
        return Some((name, Bytes::copy_from_slice(content)));
    }
    let content = ["Package", "CONTENTS", "package_stream"].into_iter().find_map(|name| compound.stream(name).ok())?;
    Some((None, content.into()))
}

/// The name and content of a file in the form of Windows' object packager.
pub fn packaged_file(native: &[u8]) -> Option<(Option<String>, &[u8])> {
    let mut fields = native.strip_prefix(&[2, 0])?.splitn(3, |byte| *byte == 0);
    let (label, _source, rest) = (fields.next()?, fields.next()?, fields.next()?);
    let rest = rest.get(8 + rest.size_at(4)?..)?;
    let name = (!label.is_empty()).then(|| charset::decode(label, None).0.into());
    Some((name, rest.span(4, rest.size_at(0)?)?))
}
