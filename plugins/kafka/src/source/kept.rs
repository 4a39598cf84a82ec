//! Offsets that a database commits with its rows. They outlive both the checkpoint and the group's offsets.

use std::collections::BTreeMap;

use pipeyard_plugin::{Error, Result, State};

use super::group::Committed;
use crate::positions::{Offsets, Partition};

pub struct Kept {
    /// Several clusters may have a group and a topic of one name.
    pub cluster: String,
}

impl Kept {
    pub fn key(&self, partition: &Partition) -> String {
        format!("cluster/{}/{partition}", self.cluster)
    }

    pub fn offsets(&self, state: &State, partitions: &[Partition]) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        for partition in partitions {
            offsets.extend(state.get::<i64>(&self.key(partition))?.map(|offset| (partition.clone(), offset)));
        }
        Ok(offsets)
    }

    /// A member marks a partition's offset in the group before it reads. So the group may lag behind the database
    /// after a kill, but an offset that is gone or unmarked was reset.
    pub fn refuse_reset(
        &self,
        group: &str,
        kept: &Offsets,
        committed: &BTreeMap<Partition, Committed>,
        oldest: &Offsets,
    ) -> Result<()> {
        let was_reset = |(partition, offset): &(&Partition, &i64)| match committed.get(partition) {
            Some(committed) => !committed.by_pipeyard && committed.offset != **offset,
            None => oldest.get(partition) < Some(offset),
        };
        let (places, keys): (Vec<_>, Vec<_>) = (kept.iter().filter(was_reset))
            .map(|(partition, offset)| (format!("{partition} at {offset}"), literal(&self.key(partition))))
            .unzip();
        if keys.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!(
            "the offsets of the group `{group}` were reset or have expired, but the emitter's database still has its \
             own: {}. To go on from those, set the group's offsets to them. To follow the reset, run \
             `delete from pipeyard_positions where group_name = {} and key in ({})` in the table's schema",
            places.join(", "),
            literal(&group_name(group)),
            keys.join(", ")
        )))
    }
}

/// As emitters know the group.
pub fn group_name(group: &str) -> String {
    format!("kafka:{group}")
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
