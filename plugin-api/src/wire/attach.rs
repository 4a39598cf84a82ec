//! Lets bytes, batches and objects stand in serde types: they travel beside the JSON, which holds their index.

#![allow(unsafe_code)]

use std::{cell::RefCell, sync::Arc};

use arrow_array::RecordBatch;
use bytes::Bytes;
use pipeyard_abi::{Blob, Message, Object};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use super::{
    arrow,
    serve::{Serve, serve_with},
};
use crate::{Error, Result};

#[derive(Default)]
struct Attachments {
    blobs: Vec<Bytes>,
    batches: Vec<RecordBatch>,
    objects: Vec<Object>,
    last_shared: Arc<str>,
}

thread_local! {
    // Serde has no way to pass context to a field.
    static CURRENT: RefCell<Attachments> = RefCell::default();
}

fn with_attachments<R>(attachments: Attachments, work: impl FnOnce() -> R) -> (R, Attachments) {
    let outer = CURRENT.replace(attachments);
    let outcome = work();
    (outcome, CURRENT.replace(outer))
}

pub(crate) fn pack(value: &impl Serialize) -> Result<Message> {
    let (json, attached) = with_attachments(Attachments::default(), || serde_json::to_vec(value));
    Ok(Message {
        json: json?.into(),
        blobs: attached.blobs.into_iter().map(lend).collect(),
        batches: attached.batches.into_iter().map(arrow::export).collect::<Result<_>>()?,
        objects: attached.objects.into(),
    })
}

pub(crate) fn unpack<T: DeserializeOwned>(message: Message) -> Result<T> {
    let attached = Attachments {
        blobs: message.blobs.into_iter().map(Bytes::from_owner).collect(),
        batches: message.batches.into_iter().map(arrow::import).collect::<Result<_>>()?,
        objects: message.objects.into_iter().collect(),
        ..Attachments::default()
    };
    let (value, _) = with_attachments(attached, || serde_json::from_slice(&message.json));
    value.map_err(|error| Error::new(format!("a malformed message crossed the plugin boundary: {error}")))
}

/// An object with no operations, which only keeps something alive.
pub(super) struct Keep<T>(pub(super) T);

impl<T: Send + Sync + 'static> Serve for Keep<T> {
    fn call(&self, _: u32, _: Message) -> Option<Result<Message>> {
        None
    }
}

fn lend(bytes: Bytes) -> Blob {
    let (owner, (start, length)) = serve_with(Keep(bytes), |kept| (kept.0.as_ptr(), kept.0.len()));
    // SAFETY: the owner holds the `Bytes`, whose content neither moves nor changes.
    unsafe { Blob::new(start, length, owner) }
}

macro_rules! attachment {
    ($module:ident, $type:ty, $list:ident) => {
        pub(crate) mod $module {
            use super::*;

            pub(crate) fn serialize<S: Serializer>(value: &$type, serializer: S) -> Result<S::Ok, S::Error> {
                let count = CURRENT.with_borrow_mut(|current| {
                    current.$list.push(value.clone());
                    current.$list.len()
                });
                (count - 1).serialize(serializer)
            }

            pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<$type, D::Error> {
                let index = usize::deserialize(deserializer)?;
                let found = CURRENT.with_borrow(|current| current.$list.get(index).cloned());
                found.ok_or_else(|| serde::de::Error::custom("an attachment is missing"))
            }
        }
    };
}

attachment!(blob, Bytes, blobs);
attachment!(batch, RecordBatch, batches);
attachment!(object, Object, objects);

/// A text that many values of a message have in common. It crosses once, and each repeat as `null`.
pub(crate) mod shared {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(text: &Arc<str>, serializer: S) -> Result<S::Ok, S::Error> {
        let last = CURRENT.with_borrow_mut(|current| std::mem::replace(&mut current.last_shared, text.clone()));
        (!Arc::ptr_eq(text, &last)).then_some(text).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
        let new = Option::<Arc<str>>::deserialize(deserializer)?;
        Ok(CURRENT.with_borrow_mut(|current| {
            current.last_shared = new.unwrap_or_else(|| current.last_shared.clone());
            current.last_shared.clone()
        }))
    }
}

pub(crate) mod batches {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Attached(#[serde(with = "batch")] RecordBatch);

    pub(crate) fn serialize<S: Serializer>(batches: &[RecordBatch], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(batches.iter().cloned().map(Attached))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RecordBatch>, D::Error> {
        Ok(Vec::<Attached>::deserialize(deserializer)?.into_iter().map(|attached| attached.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reject;

    #[test]
    fn a_shared_context_crosses_once_and_stays_shared() {
        let (wide, other): (Arc<str>, Arc<str>) = ("header,".repeat(10_000).into(), "other".into());
        let contexts = [&wide, &wide, &wide, &other, &"".into()];
        let message = pack(&contexts.map(|text| Reject::raw(String::new(), Bytes::new(), text.clone(), ""))).unwrap();
        assert!(message.json.len() < 2 * wide.len());
        let rejects: Vec<Reject> = unpack(message).unwrap();
        let found: Vec<&str> = rejects.iter().map(|reject| reject.raw_parts().unwrap().1).collect();
        assert_eq!(found, contexts.map(|text| &**text));
        assert!(std::ptr::eq(found[0], found[2]));
    }
}
