//! Ranged reads of one version of an object, with requests under way before their bytes are asked for.

mod extents;
mod upcoming;

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use extents::Extents;
pub use extents::budget;
use parking_lot::Mutex;
use pipeyard_plugin::{Blob, Entry, Reader, Result};
use tokio::sync::Semaphore;
pub use upcoming::Upcoming;

use crate::{
    bucket::Metadata,
    request::{Remote, Request},
};

/// A range on its way, or arrived. Several threads may wait for it.
pub struct Fetch(Mutex<Progress>);

enum Progress {
    Asked(Request<(Bytes, Metadata)>),
    Arrived(Bytes),
}

impl Fetch {
    fn start(remote: &Remote, entry: &Entry, range: Range<u64>) -> Result<Arc<Self>> {
        let entry = entry.clone();
        let request = remote.start(move |bucket| async move { bucket.read(&entry, range).await })?;
        Ok(Arc::new(Self(Mutex::new(Progress::Asked(request)))))
    }

    fn wait(&self, metadata: &OnceLock<Metadata>) -> Result<Bytes> {
        let mut progress = self.0.lock();
        let (bytes, sent_along) = match &mut *progress {
            Progress::Arrived(bytes) => return Ok(bytes.clone()),
            Progress::Asked(request) => request.wait()?,
        };
        metadata.get_or_init(|| sent_along);
        *progress = Progress::Arrived(bytes.clone());
        Ok(bytes)
    }
}

pub struct ObjectReader {
    remote: Remote,
    entry: Entry,
    extents: Mutex<Extents<Arc<Fetch>>>,
    metadata: OnceLock<Metadata>,
}

impl ObjectReader {
    pub fn new(remote: Remote, entry: &Entry, whole: Option<Arc<Fetch>>, budget: Arc<Semaphore>) -> Self {
        let extents = Mutex::new(Extents::new(entry.size, whole, budget));
        Self { remote, entry: entry.clone(), extents, metadata: OnceLock::new() }
    }
}

impl Reader for ObjectReader {
    fn read(&self, offset: &u64, length: &usize) -> Result<Blob> {
        let wanted = *offset..offset.saturating_add(*length as u64).min(self.entry.size);
        if wanted.is_empty() {
            return Ok(Bytes::new().into());
        }
        let fetches =
            self.extents.lock().read(wanted.clone(), |range| Fetch::start(&self.remote, &self.entry, range))?;
        let share = |(start, fetch): &(u64, Arc<Fetch>)| {
            let bytes = fetch.wait(&self.metadata)?;
            Ok(bytes
                .slice(wanted.start.saturating_sub(*start) as usize..bytes.len().min((wanted.end - start) as usize)))
        };
        Ok(match &fetches.iter().map(share).collect::<Result<Vec<Bytes>>>()?[..] {
            [only] => only.clone().into(),
            several => several.concat().into(),
        })
    }

    fn metadata(&self) -> Result<Metadata> {
        let ask = || self.remote.call(async |bucket| bucket.metadata(&self.entry).await);
        self.metadata.get().cloned().map_or_else(ask, Ok)
    }
}
