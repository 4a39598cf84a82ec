//! The bytes of many messages, gathered for one chunk, and the form that one takes as a dead letter.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use pipeyard_plugin::{Context, Messages, Reject, Result};
use serde::{Deserialize, Serialize};

use crate::positions::Partition;

/// Messages, as they are being gathered.
#[derive(Default)]
pub struct Gathering {
    haul: Haul,
    values: Vec<u8>,
    value_ends: Vec<usize>,
}

#[derive(Default)]
pub struct Haul {
    /// Of the messages that are no tombstones.
    pub values: Messages,
    pub notes: Vec<Note>,
    partitions: Vec<Partition>,
    headers: Vec<(Range<usize>, Option<Range<usize>>)>,
    /// Keys and headers.
    extras: Vec<u8>,
}

/// All of a message but its bytes.
pub struct Note {
    pub offset: i64,
    pub timestamp: Option<i64>,
    /// Its place in [`Haul::values`].
    pub value: Option<u32>,
    partition: u32,
    key: Option<Range<usize>>,
    headers: Range<u32>,
}

pub struct Message<'a, H> {
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: H,
}

/// What a dead letter holds beside the value. Bytes are in Base64.
#[derive(Serialize, Deserialize)]
struct Envelope {
    topic: String,
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    key: Option<String>,
    headers: Vec<(String, Option<String>)>,
    tombstone: bool,
}

impl Gathering {
    pub fn count(&self) -> usize {
        self.haul.notes.len()
    }

    pub fn bytes(&self) -> usize {
        self.values.len() + self.haul.extras.len() + self.count() * size_of::<Note>()
    }

    /// The messages that follow are from this partition.
    pub fn turn_to(&mut self, partition: &Partition) {
        if self.haul.partitions.last() != Some(partition) {
            self.haul.partitions.push(partition.clone());
        }
    }

    pub fn push<'a>(&mut self, message: Message<'a, impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>>) {
        let Haul { notes, partitions, headers, extras, .. } = &mut self.haul;
        let mut keep = |bytes: &[u8]| {
            extras.extend_from_slice(bytes);
            extras.len() - bytes.len()..extras.len()
        };
        let first_header = headers.len() as u32;
        headers.extend(message.headers.map(|(name, value)| (keep(name), value.map(&mut keep))));
        let value = message.value.map(|value| {
            self.values.extend_from_slice(value);
            self.value_ends.push(self.values.len());
            self.value_ends.len() as u32 - 1
        });
        notes.push(Note {
            offset: message.offset,
            timestamp: message.timestamp,
            value,
            partition: partitions.len() as u32 - 1,
            key: message.key.map(keep),
            headers: first_header..headers.len() as u32,
        });
    }

    pub fn finish(self) -> Haul {
        Haul { values: Messages::new(self.values, &self.value_ends), ..self.haul }
    }
}

impl Haul {
    pub fn partition(&self, note: &Note) -> &Partition {
        &self.partitions[note.partition as usize]
    }

    pub fn key(&self, note: &Note) -> Option<&[u8]> {
        note.key.clone().map(|key| &self.extras[key])
    }

    pub fn value(&self, note: &Note) -> Option<bytes::Bytes> {
        note.value.map(|index| self.values.get(index as usize))
    }

    pub fn headers(&self, note: &Note) -> impl Iterator<Item = (std::borrow::Cow<'_, str>, Option<&[u8]>)> {
        self.headers[note.headers.start as usize..note.headers.end as usize].iter().map(|(name, value)| {
            (String::from_utf8_lossy(&self.extras[name.clone()]), value.clone().map(|value| &self.extras[value]))
        })
    }

    pub fn position(&self, note: &Note) -> String {
        format!("{} offset {}", self.partition(note), note.offset)
    }

    pub fn reject(&self, note: &Note, cause: String) -> Result<Reject> {
        let text = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
        let envelope = Envelope {
            topic: self.partition(note).topic.to_string(),
            partition: self.partition(note).id,
            offset: note.offset,
            timestamp: note.timestamp,
            key: self.key(note).map(text),
            headers: self.headers(note).map(|(name, value)| (name.into_owned(), value.map(text))).collect(),
            tombstone: note.value.is_none(),
        };
        let context = serde_json::to_string(&envelope)?;
        Ok(Reject::raw(self.position(note), self.value(note).unwrap_or_default(), context, cause))
    }

    /// The reverse of [`Self::reject`].
    pub fn of_rejects(rejects: &[Reject]) -> Result<Self> {
        let mut gathering = Gathering::default();
        for reject in rejects {
            let (bytes, context) = reject.raw_parts()?;
            let envelope: Envelope = serde_json::from_str(context).context(|| "a dead letter cannot be read")?;
            let decoded = |text: &Option<String>| text.as_ref().map(|text| BASE64_STANDARD.decode(text)).transpose();
            let header_values = envelope.headers.iter().map(|(_, value)| decoded(value));
            let header_values = header_values.collect::<Result<Vec<_>, _>>()?;
            let names = envelope.headers.iter().map(|(name, _)| name.as_bytes());
            gathering.turn_to(&Partition { topic: envelope.topic.as_str().into(), id: envelope.partition });
            gathering.push(Message {
                offset: envelope.offset,
                timestamp: envelope.timestamp,
                key: decoded(&envelope.key)?.as_deref(),
                value: (!envelope.tombstone).then_some(bytes),
                headers: names.zip(header_values.iter().map(Option::as_deref)),
            });
        }
        Ok(gathering.finish())
    }
}
