//! A consumer group: its offsets, and this process's membership. Its client fetches nothing.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use pipeyard_plugin::{Error, ErrorKind, Result};
use rdkafka::{
    Offset,
    consumer::{CommitMode, Consumer as _},
    error::RDKafkaErrorCode as Code,
};

use crate::{
    client::{self, Connection, Consumer, REQUEST_TIMEOUT, Rebalance, answer_rebalance, failure},
    native,
    options::Cluster,
    positions::{Member, Offsets, Partition, commit_list, query},
};

const MARK_PREFIX: &str = "pipeyard:";
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Group {
    pub consumer: Consumer,
    pub name: String,
    mark: String,
    joined: bool,
    /// The group waits for this member to give partitions up.
    owes_answer: bool,
    /// It will not be back soon, so that even a static member should leave.
    pub leaves: bool,
}

#[derive(Clone, Copy)]
pub struct Committed {
    pub offset: i64,
    /// Another Pipeyard process committed it, and so has delivered all before it.
    pub by_peer: bool,
    /// Some Pipeyard process committed it, perhaps this one.
    pub by_pipeyard: bool,
}

impl Group {
    /// A `reader` with the same name takes a killed one's place at once, as a static member.
    pub fn new(cluster: &Cluster, name: &str, reader: Option<&str>) -> Result<Self> {
        let instance = reader.map(|reader| format!("pipeyard-{reader}"));
        let mut settings = vec![
            ("group.id", name),
            ("enable.auto.commit", "false"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "500"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ];
        settings.extend(instance.as_deref().map(|instance| ("group.instance.id", instance)));
        // This makes the offsets wait for any transaction that is about to move them.
        let consumer = client::create(cluster.config(&settings).set("isolation.level", "read_committed"))?;
        let mark = format!("{MARK_PREFIX}{}", reader.map_or_else(|| format!("{:x}", fastrand::u64(..)), str::to_owned));
        Ok(Self { consumer, name: name.into(), mark, joined: false, owes_answer: false, leaves: false })
    }

    /// Whether the group has passed any message. It waits for no transaction, since a killed run's own may be open.
    pub fn has_progress(cluster: &Cluster, name: &str, partitions: &[Partition]) -> Result<bool> {
        let mut config = cluster.config(&[("group.id", name), ("enable.auto.commit", "false")]);
        let consumer: Consumer = client::create(config.set("isolation.level", "read_uncommitted"))?;
        let offsets = committed(&consumer, name, partitions, "", REQUEST_TIMEOUT)?;
        let offsets = offsets.ok_or_else(|| Error::transient(format!("the group `{name}` does not answer")))?;
        Ok(offsets.values().any(|committed| committed.offset > 0))
    }

    /// `None` if they are not to be had within `wait`.
    pub fn committed(
        &self,
        partitions: &[Partition],
        wait: Duration,
    ) -> Result<Option<BTreeMap<Partition, Committed>>> {
        committed(&self.consumer, &self.name, partitions, &self.mark, wait)
    }

    /// Says whether the group took them. If it is busy or away, they can be committed later.
    pub fn commit(&self, offsets: &Offsets) -> Result<bool> {
        let Err(error) = self.consumer.commit(&commit_list(offsets, &self.mark)?, CommitMode::Sync) else {
            return Ok(true);
        };
        let error = failure(&format!("cannot commit offsets for the group `{}`", self.name), &error);
        if error.kind() != ErrorKind::Transient {
            return Err(error);
        }
        log::warn!("{error}");
        Ok(false)
    }

    pub fn member(&self) -> Result<Member> {
        native::member(&self.consumer, &self.mark)
    }

    /// Joins on the first call. A revocation must be answered by [`Self::release`].
    pub fn next_rebalance(&mut self, topics: &[String]) -> Result<Option<Rebalance>> {
        if !std::mem::replace(&mut self.joined, true) {
            let subscribed = self.consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>());
            subscribed.map_err(|error| failure(&format!("cannot join the group `{}`", self.name), &error))?;
        }
        let rebalance = self.consumer.heard().rebalances.pop_front();
        self.owes_answer |= matches!(rebalance, Some(Rebalance::Revoked(_)));
        if self.owes_answer && self.consumer.assignment_lost() {
            let name = &self.name;
            return Err(Error::transient(format!(
                "the group `{name}` took this process for dead, and moved its partitions"
            )));
        }
        Ok(rebalance)
    }

    pub fn release(&mut self) -> Result<()> {
        self.owes_answer = false;
        answer_rebalance(&self.consumer, false).map_err(|error| failure("cannot give partitions up", &error))
    }

    fn was_revoked(&self) -> bool {
        self.consumer.heard().rebalances.drain(..).any(|rebalance| matches!(rebalance, Rebalance::Revoked(_)))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.consumer.heard().closing = true;
        let rebalancing = self.was_revoked() || self.owes_answer;
        // Closing alone would keep a static member's partitions from the others until its session ends.
        if self.joined && self.leaves {
            self.consumer.unsubscribe();
        }
        if rebalancing {
            // If this fails, the session's end has the same effect.
            let _ = self.release();
        } else if self.joined && self.leaves {
            let began = Instant::now();
            while !self.was_revoked() && began.elapsed() < LEAVE_TIMEOUT {
                std::thread::sleep(Duration::from_millis(1));
                self.consumer.serve_events();
            }
        }
    }
}

fn committed(
    consumer: &Consumer,
    name: &str,
    partitions: &[Partition],
    own_mark: &str,
    wait: Duration,
) -> Result<Option<BTreeMap<Partition, Committed>>> {
    let mut offsets = BTreeMap::new();
    if partitions.is_empty() {
        return Ok(Some(offsets));
    }
    let answer = consumer.committed_offsets(query(partitions, Offset::Invalid)?, wait).and_then(|list| {
        for element in list.elements() {
            element.error()?;
            if let Offset::Offset(offset) = element.offset() {
                let by_pipeyard = element.metadata().starts_with(MARK_PREFIX);
                let by_peer = by_pipeyard && element.metadata() != own_mark;
                offsets.insert(Partition::of(&element), Committed { offset, by_peer, by_pipeyard });
            }
        }
        Ok(())
    });
    match answer.as_ref().map_err(|error| (client::code(error), error)) {
        Ok(()) => Ok(Some(offsets)),
        Err((Code::OperationTimedOut | Code::UnstableOffsetCommit, _)) => Ok(None),
        Err((_, error)) => Err(failure(&format!("cannot read the offsets of the group `{name}`"), error)),
    }
}
