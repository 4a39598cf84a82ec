//! The positions of a group of processes, such as Kafka consumers. They commit with the records, and only their
//! present owner can commit them.

use std::{collections::HashSet, time::Duration};

use pipeyard_plugin::{Changes, Error, Result, State};

use super::ledger::{LOCK_HOLDERS, create_once};
use crate::{
    connection::{Address, Session, Task},
    sql::{TableName, fingerprint},
};

const TABLE: &str = "pipeyard_positions";
const COLUMNS: &str = "group_name text, key text, owner bigint not null, value bytea, primary key (group_name, key)";

/// A member that has kept another waiting this long, with no word to the server, counts as frozen.
const FROZEN_AFTER: &str = "5 s";
const WATCH_EVERY: Duration = Duration::from_secs(1);

pub struct Member {
    address: Address,
    table: TableName,
    group: String,
    /// Tells this opening of the emitter from every other.
    owner: i64,
    claimed: HashSet<String>,
    _watch: Task<()>,
}

impl Member {
    pub async fn join(session: &Session, address: &Address, target: &TableName, group: &str) -> Result<Self> {
        let table = target.beside(TABLE);
        create_once(session, &table, COLUMNS).await?;
        enrol(session, group).await?;
        let (watched, lock) = (address.clone(), roll(group));
        let watch = tokio::spawn(async move {
            loop {
                let Err(error) = end_frozen_members(&watched, lock).await;
                log::debug!("cannot look for frozen members: {error}");
                tokio::time::sleep(WATCH_EVERY).await;
            }
        });
        let (address, group, owner) = (address.clone(), group.to_owned(), fastrand::i64(..));
        Ok(Self { address, table, group, owner, claimed: HashSet::new(), _watch: Task(watch) })
    }

    /// An earlier owner that has written a key holds its row, so this waits to see that transaction's outcome.
    pub async fn claim(&mut self, keys: &[String]) -> Result<State> {
        let session = Session::open(&self.address).await?;
        enrol(&session, &self.group).await?;
        let sql = format!(
            "insert into {} select distinct $1::text, key, $3::int8 from unnest($2::text[]) key order by key
             on conflict (group_name, key) do update set owner = $3 returning key, value",
            self.table
        );
        let mut state = State::default();
        for row in session.rows(&sql, &[&self.group, &keys, &self.owner]).await? {
            if let Some(value) = row.try_get::<_, Option<Vec<u8>>>(1)? {
                state.0.insert(row.try_get(0)?, value.into());
            }
        }
        self.claimed.extend(keys.iter().cloned());
        Ok(state)
    }

    /// Within the records' transaction. Keys that were never claimed are the source's own affair.
    pub async fn store(&self, session: &Session, positions: &Changes) -> Result<()> {
        let claimed = positions.0.iter().filter(|(key, _)| self.claimed.contains(*key));
        let (keys, values): (Vec<&String>, Vec<Option<&[u8]>>) =
            claimed.map(|(key, value)| (key, value.as_ref().map(|value| &value.0[..]))).unzip();
        if keys.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "update {} p set value = n.value from unnest($2::text[], $3::bytea[]) n (key, value)
             where group_name = $1 and p.key = n.key and owner = $4 returning p.key",
            self.table
        );
        let stored = session.texts(&sql, &[&self.group, &keys, &values, &self.owner]).await?;
        match keys.iter().find(|key| !stored.contains(key)) {
            Some(key) => Err(Error::transient(format!("another member of the group has taken `{key}` over"))),
            None => Ok(()),
        }
    }
}

/// The advisory lock that the sessions of a group's members share, to know each other by.
fn roll(group: &str) -> i64 {
    fingerprint(&format!("pipeyard group {group}"))
}

async fn enrol(session: &Session, group: &str) -> Result<()> {
    session.rows("select pg_advisory_lock_shared($1)", &[&roll(group)]).await.map(drop)
}

/// A frozen member's transaction may hold a position, or the very rows that its successor must write again.
async fn end_frozen_members(address: &Address, roll: i64) -> Result<std::convert::Infallible> {
    let sql = format!(
        "with members as materialized ({LOCK_HOLDERS})
         select pg_terminate_backend(pid) from pg_stat_activity
         where pid in (select pid from members) and pid in (select unnest(pg_blocking_pids(pid)) from members)
             and wait_event in ('ClientRead', 'ClientWrite') and state_change < now() - interval '{FROZEN_AFTER}'"
    );
    let session = Session::open(address).await?;
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        if !session.rows(&sql, &[&roll]).await?.is_empty() {
            log::warn!("ended the session of a frozen member of the group, which held others up");
        }
    }
}
