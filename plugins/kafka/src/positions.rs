//! Partitions, and how their offsets are written in saved state and in a group.

use std::{collections::BTreeMap, fmt, sync::Arc};

use pipeyard_plugin::{Changes, Error, Result, State};
use rdkafka::{Offset, TopicPartitionList, topic_partition_list::TopicPartitionListElem};
use serde::{Deserialize, Serialize};

const OFFSET_PREFIX: &str = "offset/";
/// Beside offsets that an emitter is to commit in its transaction: the [`Member`] that read them.
pub const MEMBER_KEY: &str = "member";
/// In an emitter's answer to a claim: the cluster whose groups' offsets it can commit.
pub const CLUSTER_KEY: &str = "kafka-cluster";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: Arc<str>,
    pub id: i32,
}

/// For each partition, the offset to read next.
pub type Offsets = BTreeMap<Partition, i64>;

impl Partition {
    pub fn of(element: &TopicPartitionListElem<'_>) -> Self {
        Self { topic: element.topic().into(), id: element.partition() }
    }

    /// The reverse of its `Display`.
    pub fn parse(name: &str) -> Result<Self> {
        let parsed =
            name.split_once('/').and_then(|(topic, id)| Some(Self { topic: topic.into(), id: id.parse().ok()? }));
        parsed.ok_or_else(|| Error::new(format!("the saved state names `{name}`, which is no partition")))
    }

    pub fn key(&self) -> String {
        format!("{OFFSET_PREFIX}{self}")
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.id)
    }
}

pub fn saved_offsets(state: &State) -> Result<Offsets> {
    state.under(OFFSET_PREFIX)?.into_iter().map(|(name, offset)| Ok((Partition::parse(&name)?, offset))).collect()
}

pub fn as_state(changes: &Changes) -> State {
    let mut state = State::default();
    state.apply(changes.clone());
    state
}

/// Asks the same of each partition.
pub fn query(partitions: &[Partition], offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.id).set_offset(offset)?;
    }
    Ok(list)
}

/// Offsets to commit, each marked with who commits it.
pub fn commit_list(offsets: &Offsets, mark: &str) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, &offset) in offsets {
        let mut element = list.add_partition(&partition.topic, partition.id);
        element.set_offset(Offset::Offset(offset))?;
        element.set_metadata(mark);
    }
    Ok(list)
}

/// One generation of one group member. The broker refuses a transaction's offsets once that generation is over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Member {
    pub group: String,
    pub generation: i32,
    pub id: String,
    pub instance: Option<String>,
    /// Goes with each offset that it commits.
    pub mark: String,
}

impl Member {
    /// For a group that only stores offsets, and has no members.
    pub fn outsider(group: &str) -> Self {
        Self { group: group.into(), generation: -1, id: String::new(), instance: None, mark: "pipeyard".into() }
    }
}
