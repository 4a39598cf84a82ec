//! Small objects are fetched whole, and before they are opened if the last listing is being read in name order.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use pipeyard_plugin::{Entry, Result};

use super::Fetch;
use crate::request::Remote;

const SMALL_BYTES: u64 = 2 << 20;
const MOST_OBJECTS: usize = 32;
const MOST_BYTES: u64 = 8 << 20;
/// How far to look for objects like those opened so far.
const HORIZON: usize = 256;

#[derive(Default)]
pub struct Upcoming {
    /// The small objects, in name order.
    listed: Vec<Entry>,
    /// Of the objects opened so far. Others in the folder are probably passed over.
    endings: BTreeSet<String>,
    expected: Option<String>,
    /// How many objects to fetch ahead. It grows while the expected object is the one that is opened.
    window: usize,
    started: VecDeque<(Entry, Arc<Fetch>)>,
}

fn is_small(entry: &Entry) -> bool {
    (1..=SMALL_BYTES).contains(&entry.size)
}

fn ending(entry: &Entry) -> &str {
    let name = entry.url.rsplit('/').next().unwrap_or_default();
    name.rsplit_once('.').map_or("", |(_, ending)| ending)
}

impl Upcoming {
    pub fn among(entries: &[Entry]) -> Self {
        let mut listed: Vec<Entry> = entries.iter().filter(|entry| is_small(entry)).cloned().collect();
        listed.sort_unstable_by(|a, b| a.url.cmp(&b.url));
        Self { listed, ..Self::default() }
    }

    /// All of this object, if it is small.
    pub fn open(&mut self, entry: &Entry, remote: &Remote) -> Result<Option<Arc<Fetch>>> {
        if !is_small(entry) {
            return Ok(None);
        }
        self.started.retain(|(started, _)| started.url > entry.url || started == entry);
        let own = match self.started.pop_front_if(|(started, _)| started == entry) {
            Some((_, fetch)) => fetch,
            None => Fetch::start(remote, entry, 0..entry.size)?,
        };
        if let Ok(index) = self.listed.binary_search_by(|listed| listed.url.cmp(&entry.url)) {
            self.look_past(index, remote)?;
        }
        Ok(Some(own))
    }

    fn look_past(&mut self, index: usize, remote: &Remote) -> Result<()> {
        let opened = &self.listed[index];
        self.window =
            if self.expected.as_ref() == Some(&opened.url) { (2 * self.window + 1).min(MOST_OBJECTS) } else { 0 };
        self.endings.insert(ending(opened).into());
        let later = self.listed[index + 1..].iter().take(HORIZON).filter(|later| self.endings.contains(ending(later)));
        self.expected = later.clone().next().map(|next| next.url.clone());
        let mut bytes: u64 = self.started.iter().map(|(started, _)| started.size).sum();
        for entry in later.take(self.window) {
            if self.started.back().is_none_or(|(last, _)| last.url < entry.url) {
                bytes += entry.size;
                if bytes > MOST_BYTES {
                    break;
                }
                self.started.push_back((entry.clone(), Fetch::start(remote, entry, 0..entry.size)?));
            }
        }
        Ok(())
    }
}
