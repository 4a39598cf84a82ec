//! Where a reader puts what it finds: text, metadata, embedded documents and damage.

use bytes::Bytes;
use pipeyard_plugin::{Document, EmbeddedSinkHandle, Error, Metadata, ParseSettings, Parsed, Result};

use crate::{limits, ole, properties::Properties, writer::Writer};

pub const ENCRYPTED: &str = "it is encrypted; remove its password and send it again";

pub struct Output<'a> {
    pub text: Writer,
    pub properties: Properties,
    sink: &'a EmbeddedSinkHandle,
    damage: Option<Error>,
}

/// What is known of an embedded document before it is unpacked.
#[derive(Default)]
pub struct Embedded {
    pub name: Option<String>,
    pub content_type: Option<String>,
    pub properties: Properties,
    /// It may be an OLE object that only wraps the file that a user inserted.
    pub wrapped: bool,
}

impl Embedded {
    pub fn entry(name: Option<String>) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn attachment(name: Option<String>) -> Self {
        Self::entry(name).of_kind("ATTACHMENT")
    }

    pub fn picture(name: Option<String>) -> Self {
        Self::entry(name).of_kind("INLINE")
    }

    pub fn object(name: Option<String>) -> Self {
        Self { wrapped: true, ..Self::attachment(name) }
    }

    fn of_kind(mut self, kind: &str) -> Self {
        self.properties.add("tk:embedded-resource-type", kind);
        self
    }
}

impl<'a> Output<'a> {
    pub fn new(settings: &ParseSettings, sink: &'a EmbeddedSinkHandle, size: usize) -> Self {
        let text = Writer::new(settings, limits::expansion(size));
        Self { text, properties: Properties::default(), sink, damage: None }
    }

    /// Notes a failure that leaves the rest of the document readable. The first one is reported.
    pub fn survive<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| _ = self.damage.get_or_insert(error)).ok()
    }

    /// Hands over one embedded document, of which `unpack` gives at most the number of bytes that it is asked for.
    /// Returns whether the host still wanted it.
    pub fn embed<B: Into<Bytes>>(&mut self, embedded: Embedded, unpack: impl FnOnce(u64) -> Result<B>) -> Result<bool> {
        let Some(allowance) = self.sink.allowance()? else { return Ok(false) };
        let Embedded { mut name, content_type, properties, wrapped } = embedded;
        let (mut bytes, error) = match unpack(allowance.saturating_add(1)) {
            Ok(bytes) => (bytes.into(), None),
            Err(error) => (Bytes::new(), Some(error.to_string())),
        };
        if wrapped
            && bytes.len() as u64 <= allowance
            && let Some((inner_name, inner)) = ole::unwrap_object(&bytes)
        {
            (name, bytes) = (inner_name.or(name), inner);
        }
        let metadata: Metadata = properties.into();
        self.sink.accept(&Document { bytes: bytes.into(), name, content_type }, &metadata, &error)?;
        Ok(true)
    }

    pub fn set_encoding(&mut self, essence: &str, encoding: &str, more: &str) {
        self.properties.add("Content-Type", &format!("{essence}; charset={encoding}{more}"));
        self.properties.add("tk:detected-encoding", encoding);
    }

    pub fn finish(self, outcome: Result<()>) -> Parsed {
        let damage = self.damage.map(|error| error.context("part of this document cannot be read"));
        let overflow = self.text.overflowed().then(|| limits::exceeded("the document's text").into());
        let error = outcome.err().or(damage).or(overflow).map(|error| error.to_string());
        Parsed { metadata: self.properties.into(), text: self.text.finish().into(), error }
    }
}
