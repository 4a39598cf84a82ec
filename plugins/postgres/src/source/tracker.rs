//! The saved position of a cursor, and the rows beyond it that were delivered already.
//!
//! Each row starts with these cells: whether the position may move up to it; without a key, a number that rows with
//! equal cursors share, and with one its bucket in the tally, if any; and the text of each column of the order.

use std::{
    collections::{HashMap, HashSet},
    hash::Hasher,
};

use pipeyard_plugin::{Changes, Error, Result, State};
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::{decode::malformed, layout::Layout, stream::Rows};
use crate::binary::cell;

pub const MOST_REMEMBERED: usize = 1_000_000;
/// A power of two.
pub const BUCKETS: usize = 4096;
const POSITION_KEY: &str = "position";
const TALLY_KEY: &str = "tally";
const SEEN_PREFIX: &str = "seen/";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    columns: Vec<String>,
    /// As text; empty at the top. With a key, reading goes on after them, and otherwise from them.
    pub values: Vec<String>,
    keyed: bool,
    /// How many rows it has passed.
    pub rows: i64,
    /// Some pass has reached the end.
    pub caught_up: bool,
}

#[derive(Default)]
pub struct Tracker {
    pub position: Position,
    /// For a key that may not rise: how many rows up to the position have each hash. Deletes can only lower a count.
    tally: Vec<u32>,
    /// The state lacks the last recount.
    recounted: bool,
    /// What earlier passes delivered beyond the position. Entries that it has since passed match no row again.
    seen: HashSet<u128>,
    /// The keys under which the state holds `seen`.
    seen_keys: Vec<String>,
    next_key: u64,
    pass: Pass,
}

#[derive(Default)]
struct Pass {
    /// How often each row beyond the position has come. Only rows without a key can come twice.
    beyond: HashMap<u128, u32>,
    remembered: usize,
    /// The keys under which the state holds those that were new.
    keys: Vec<String>,
    group: Vec<u8>,
    moved: bool,
}

impl Pass {
    fn identities(&self) -> impl Iterator<Item = u128> {
        self.beyond.iter().flat_map(|(hash, &count)| (1..=count).map(|nth| hash.wrapping_add(nth.into())))
    }
}

impl Tracker {
    pub fn restore(state: &State, order: &[String], keyed: bool, tallied: bool) -> Result<Self> {
        let at_top = || Position { columns: order.to_vec(), keyed, ..Position::default() };
        let mut tracker = Self { position: state.get(POSITION_KEY)?.unwrap_or_else(at_top), ..Self::default() };
        if tracker.position.columns != order || tracker.position.keyed != keyed {
            return Err(Error::new(format!(
                "the `cursor` or the primary key has changed since the position was saved by `{}`: \
                 change it back, or start over with `pipeyard checkpoint reset`",
                tracker.position.columns.join("`, `")
            )));
        }
        if tallied && tracker.position.values.is_empty() {
            tracker.tally = vec![0; BUCKETS];
        } else if let Some(saved) = state.0.get(TALLY_KEY).filter(|_| tallied) {
            tracker.tally = saved.0.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        }
        for (number, bytes) in state.bytes_under(SEEN_PREFIX) {
            tracker.seen.extend(bytes.as_chunks().0.iter().copied().map(u128::from_le_bytes));
            tracker.seen_keys.push(format!("{SEEN_PREFIX}{number}"));
            tracker.next_key = tracker.next_key.max(number.parse::<u64>()? + 1);
        }
        Ok(tracker)
    }

    /// Takes the counts of the rows that are now up to the position, by bucket if they are tallied. Says whether none
    /// has risen.
    pub fn recount(&mut self, counts: &[(Option<i32>, i64)]) -> bool {
        let mut tally = Vec::new();
        for (bucket, count) in counts.iter().filter_map(|&(bucket, count)| Some((bucket?, count))) {
            tally.resize(BUCKETS, 0);
            tally[bucket as usize] = u32::try_from(count).unwrap_or(u32::MAX);
        }
        tally.resize(tally.len().max(self.tally.len()), 0);
        let rows = counts.iter().map(|(_, count)| count).sum();
        let holds = rows <= self.position.rows && tally.iter().zip(&self.tally).all(|(now, before)| now <= before);
        self.recounted = rows != self.position.rows;
        (self.position.rows, self.tally) = (rows, tally);
        holds
    }

    fn save_position(&self, changes: &mut Changes) -> Result<()> {
        match &self.tally[..] {
            [] => changes.remove(TALLY_KEY),
            tally => {
                changes.set_bytes(TALLY_KEY, tally.iter().flat_map(|count| count.to_le_bytes()).collect::<Vec<_>>())
            }
        }
        changes.set(POSITION_KEY, &self.position)
    }

    /// Drops the rows that were delivered before, and gives what the others change.
    pub fn sift(&mut self, layout: &Layout, rows: &mut Rows) -> Result<Changes> {
        let (mut changes, mut new, mut last_settled) = (Changes::default(), Vec::new(), None);
        let (data, keyed) = (&rows.data, self.position.keyed);
        for start in std::mem::take(&mut rows.starts) {
            let mut at = start;
            let settled = cell(data, &mut at).ok_or_else(malformed)? == Some(&[1]);
            let group = cell(data, &mut at).ok_or_else(malformed)?.unwrap_or_default();
            if settled {
                self.position.rows += 1;
                let bucket = group.try_into().ok().map(u32::from_be_bytes);
                if let Some(count) = bucket.and_then(|bucket| self.tally.get_mut(bucket as usize)) {
                    *count = count.saturating_add(1);
                }
                if keyed || group != self.pass.group {
                    last_settled = Some(at);
                    new.clear();
                    self.move_up(group, &mut changes);
                }
            }
            let is_passed = settled && keyed;
            if is_passed && self.seen.is_empty() {
                rows.starts.push(start);
                continue;
            }
            let hash = self.hash(layout, data, at).ok_or_else(malformed)?;
            let mut nth = 1;
            if !is_passed {
                nth = *self.pass.beyond.entry(hash).and_modify(|count| *count += 1).or_insert(1);
                self.pass.remembered += 1;
            }
            let identity = hash.wrapping_add(nth.into());
            if !self.seen.contains(&identity) {
                rows.starts.push(start);
                new.extend((!is_passed).then_some(identity));
            }
        }
        let mut moved = false;
        if let Some(mut at) = last_settled {
            let text = |_| String::from_utf8(cell(data, &mut at)??.to_vec()).ok();
            let values = self.position.columns.iter().map(text).collect::<Option<_>>().ok_or_else(malformed)?;
            moved = std::mem::replace(&mut self.position.values, values) != self.position.values;
            self.pass.moved |= moved;
        }
        if moved || !new.is_empty() {
            self.save_position(&mut changes)?;
        }
        let key = self.save(&new, &mut changes);
        self.pass.keys.extend(key);
        Ok(changes)
    }

    fn move_up(&mut self, group: &[u8], changes: &mut Changes) {
        let pass = &mut self.pass;
        group.clone_into(&mut pass.group);
        pass.keys.drain(..).for_each(|key| changes.remove(key));
        pass.remembered = 0;
        pass.beyond.clear();
        // Clearing takes as long as the map once was large.
        pass.beyond.shrink_to(16);
    }

    /// Of the cursor and the key, so that a changed row is a new one; without a key, of all values.
    fn hash(&self, layout: &Layout, data: &[u8], mut at: usize) -> Option<u128> {
        let columns = if self.position.keyed { &[][..] } else { &layout.columns };
        let mut hasher = SipHasher13::new();
        for name in self.position.columns.iter().chain(columns.iter().map(|column| &column.name)) {
            let start = at;
            // Leaving nulls out keeps a row the same when the table gains a column.
            if cell(data, &mut at)?.is_some() {
                hasher.write(name.as_bytes());
                hasher.write(&data[start..at]);
            }
        }
        Some(hasher.finish128().as_u128())
    }

    fn save(&mut self, identities: &[u128], changes: &mut Changes) -> Option<String> {
        let key = (!identities.is_empty()).then(|| format!("{SEEN_PREFIX}{}", self.next_key))?;
        self.next_key += 1;
        changes.set_bytes(&key, identities.iter().flat_map(|identity| identity.to_le_bytes()).collect::<Vec<_>>());
        Some(key)
    }

    pub fn is_full(&self) -> bool {
        self.pass.remembered > MOST_REMEMBERED
    }

    pub fn abandon_pass(&mut self) {
        let pass = std::mem::take(&mut self.pass);
        self.seen.extend(pass.identities());
        self.seen_keys.extend(pass.keys);
    }

    /// Only a whole pass shows which rows are still beyond the position.
    pub fn end_pass(&mut self) -> Result<Changes> {
        let mut changes = Changes::default();
        if !std::mem::replace(&mut self.position.caught_up, true) || std::mem::take(&mut self.recounted) {
            self.save_position(&mut changes)?;
        }
        if !self.pass.moved {
            self.abandon_pass();
            return Ok(changes);
        }
        let pass = std::mem::take(&mut self.pass);
        let beyond: Vec<u128> = pass.identities().collect();
        self.seen_keys.drain(..).chain(pass.keys).for_each(|key| changes.remove(key));
        self.seen_keys = self.save(&beyond, &mut changes).into_iter().collect();
        self.seen = beyond.into_iter().collect();
        Ok(changes)
    }
}
