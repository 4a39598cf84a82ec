//! Sweeps through a listing from page to page, guards against loops, and keeps the position.

use std::collections::HashSet;

use bytes::Bytes;
use pipeyard_plugin::{Changes, Error, Result, State};
use serde::{Deserialize, Serialize};

use super::{
    link::SavedLink,
    memory::Memory,
    pages::{Fetched, Page, Pages, Place},
};
use crate::{Digest, digest};

pub const POSITION_KEY: &str = "position";
const MOST_EMPTY_PAGES: u32 = 1000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    listing: String,
    /// How many times the last page was reached.
    sweeps: u64,
    pages_read: u64,
    next: Place<SavedLink>,
    last_filled: Place<SavedLink>,
}

/// What one page adds.
pub struct Step {
    /// The new records, each with its number on the page.
    pub records: Vec<(usize, Bytes)>,
    pub changes: Changes,
    /// For messages.
    pub page: String,
    pub ends_sweep: bool,
}

pub struct Walk {
    pages: Pages,
    /// `None` when no later sweep or run could use it.
    memory: Option<Memory>,
    sweeps: u64,
    pages_read: u64,
    next: Place,
    /// The latest page that had records.
    last_filled: Place,
    /// `next` is not from the response before, so the server may have forgotten it.
    is_stale: bool,
    guard: Guard,
    changes: Changes,
}

/// What shows that a sweep would never end.
#[derive(Default)]
struct Guard {
    visited: HashSet<Digest>,
    last_records: Vec<Bytes>,
    empty_pages: u32,
}

impl Walk {
    pub fn new(pages: Pages, state: &State, remembers: bool) -> Result<Self> {
        let mut walk = Self {
            pages,
            memory: remembers.then(|| Memory::restore(state)),
            sweeps: 0,
            pages_read: 0,
            next: Place::First,
            last_filled: Place::First,
            is_stale: true,
            guard: Guard::default(),
            changes: Changes::default(),
        };
        let Some(saved) = state.get::<Position>(POSITION_KEY)? else { return Ok(walk) };
        (walk.sweeps, walk.pages_read) = (saved.sweeps, saved.pages_read);
        match walk.pages.restore(saved.next).zip(walk.pages.restore(saved.last_filled)) {
            Some((Place::First, _)) => {}
            Some(places) if saved.listing == walk.pages.fingerprint() => (walk.next, walk.last_filled) = places,
            _ => walk.start_over("the request has changed since the checkpoint"),
        }
        Ok(walk)
    }

    fn start_over(&mut self, why: &str) {
        let location = self.pages.location();
        let outcome =
            if self.pages.options.append_only { "records may repeat" } else { "known records are passed over" };
        log::warn!("{why}, so {location} is read from its first page; {outcome}");
        (self.next, self.last_filled, self.pages_read) = (Place::First, Place::First, 0);
        if let Some(memory) = &mut self.memory {
            memory.keep_all(&mut self.changes);
        }
    }

    pub fn step(&mut self) -> Result<Step> {
        let may_start_over = std::mem::take(&mut self.is_stale) && self.next != Place::First;
        let mut page = match self.pages.fetch(&self.next)? {
            Fetched::Page(page) => page,
            // Under `appendOnly` the earlier records are forgotten, and all of them would repeat.
            Fetched::Unknown(_, error) if may_start_over && self.pages.options.append_only => {
                return Err(Error::new(format!(
                    "{error}; if the saved page has expired, run `pipeyard checkpoint reset`"
                )));
            }
            Fetched::Unknown(_, error) if may_start_over => {
                self.start_over(&format!("the saved page is refused ({error})"));
                return self.step();
            }
            Fetched::Unknown(_, error) => return Err(error),
        };
        self.pages_read += 1;
        let name = format!("{}, page {}", self.pages.location(), self.pages_read);
        self.guard_against_loops(&mut page).map_err(|error| error.context(&name))?;
        if !page.records.is_empty() {
            self.last_filled = self.next.clone();
        }
        let are_new = match &mut self.memory {
            Some(memory) => memory.meet(page.records.iter().map(|record| digest(record)).collect(), &mut self.changes),
            None => vec![true; page.records.len()],
        };
        let records = (1..).zip(page.records).zip(are_new).filter_map(|(record, new)| new.then_some(record)).collect();
        let ends_sweep = page.next.is_none();
        match page.next {
            Some(next) => self.next = next,
            None => self.end_sweep(),
        }
        let position = Position {
            listing: self.pages.fingerprint(),
            sweeps: self.sweeps,
            pages_read: self.pages_read,
            next: self.pages.save(&self.next),
            last_filled: self.pages.save(&self.last_filled),
        };
        self.changes.set(POSITION_KEY, &position)?;
        Ok(Step { records, changes: std::mem::take(&mut self.changes), page: name, ends_sweep })
    }

    fn end_sweep(&mut self) {
        let append_only = self.pages.options.append_only;
        match &mut self.memory {
            Some(memory) if append_only => memory.keep_last_page(&mut self.changes),
            Some(memory) => memory.keep_sweep(&mut self.changes),
            None => {}
        }
        if !append_only {
            self.last_filled = Place::First;
        }
        (self.next, self.is_stale, self.guard) = (self.last_filled.clone(), true, Guard::default());
        (self.sweeps, self.pages_read) = (self.sweeps + 1, 0);
    }

    fn guard_against_loops(&mut self, page: &mut Page) -> Result<()> {
        let name = |place: &Place| digest(self.pages.url_of(place).as_str().as_bytes());
        let guard = &mut self.guard;
        guard.visited.insert(name(&self.next));
        guard.empty_pages = if page.records.is_empty() { guard.empty_pages + 1 } else { 0 };
        // This is how many feeds say that they have nothing more for now.
        page.next.take_if(|next| page.records.is_empty() && name(next) == name(&self.next));
        let Some(next) = &page.next else { return Ok(()) };
        let fault = if guard.visited.contains(&name(next)) {
            "it leads back to a page that was read already".into()
        } else if !page.records.is_empty() && page.records == guard.last_records {
            "it has the same records as the page before".into()
        } else if guard.empty_pages >= MOST_EMPTY_PAGES {
            format!("{MOST_EMPTY_PAGES} pages in a row were empty")
        } else {
            guard.last_records.clone_from(&page.records);
            return Ok(());
        };
        Err(Error::new(format!(
            "{fault}, so the pages would never end; check `pagination`, or set `morePath` if the server marks its last page"
        )))
    }
}
