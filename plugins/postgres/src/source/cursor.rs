//! Reads in cursor order from a saved position, once or again and again.
//!
//! A row may commit long after its cursor value was drawn. So each pass starts from a mark: the greatest value in
//! sight, and the transactions open just after it was seen. Once those have ended, nothing can appear below that value,
//! and the position may move up to it. Rows beyond are delivered too, but remembered, since they will be read again.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use pipeyard_plugin::{Error, Result, State};

use super::{
    LateCommits, Options,
    layout::Layout,
    relation::{Input, Relation, View},
    stream::{RowStream, Rows, Sender, send},
    tracker::{BUCKETS, MOST_REMEMBERED, Tracker},
};
use crate::{
    connection::{Address, Session},
    sql::{joined, literal},
};

/// Most transactions end this soon, which spares remembering rows.
const SHORT_TRANSACTION: Duration = Duration::from_secs(1);

/// With `$1`, only those that write to that table or draw from a sequence. Prepared transactions have no process.
const OPEN_TRANSACTIONS: &str = "
    select distinct virtualtransaction, l.pid
    from pg_locks l left join pg_stat_activity a using (pid) left join pg_class c on c.oid = relation
    where l.pid is distinct from pg_backend_pid() and mode <> 'SIReadLock'
        and (l.pid is null or a.datname = current_database() and usesysid is not null)
        and case when $1::text is null then locktype in ('virtualxid', 'transactionid')
            else mode = 'RowExclusiveLock' and (
                relkind = 'S' or c.oid = $1::regclass or c.oid in (select inhrelid from pg_inherits)) end";

const IS_SERIAL: &str = "
    select attidentity <> '' or coalesce(pg_get_expr(adbin, adrelid) like 'nextval(%', false)
    from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where attrelid = $1::text::regclass and attname = $2::text";

struct Mark {
    greatest: Option<Vec<String>>,
    /// Each with its process.
    open: Vec<(String, Option<i32>)>,
}

pub struct Follower {
    session: Session,
    address: Address,
    relation: Arc<Relation>,
    /// The cursor, and then what is left of the primary key.
    order: Vec<String>,
    /// How many of those rise with time. Key columns at the end only break ties, in no order of arrival.
    rising: usize,
    /// The table, if a transaction must have begun to write before it can hold a cursor value. One that will stamp a
    /// row with `now()` need not have.
    written: Option<String>,
    /// The order is that of a key which is not serial.
    may_not_rise: bool,
    late_commits: LateCommits,
    poll_interval: Option<Duration>,
    tracker: Tracker,
    announced: Option<Arc<Layout>>,
}

impl Follower {
    pub async fn new(
        session: Session,
        address: Address,
        relation: Arc<Relation>,
        options: &Options,
        state: &State,
    ) -> Result<Self> {
        let Relation { input, key, cursor, .. } = &*relation;
        let mut order = cursor.clone();
        order.extend(key.iter().filter(|name| !cursor.contains(name)).cloned());
        let lacks_cursor = |why: &str| {
            let advice = "set `cursor` to columns whose values rise as rows are added";
            Error::new(format!("the {} {why}: {advice}", input.label()))
        };
        let first = order.first().ok_or_else(|| lacks_cursor("has no primary key to resume by"))?;
        let (table, is_serial) = match input {
            Input::Table(table) => {
                let table = table.to_string();
                let is_serial = session.row(IS_SERIAL, &[&table, first]).await?.try_get(0)?;
                (Some(table), is_serial)
            }
            Input::Query(_) => (None, false),
        };
        let may_not_rise = cursor.is_empty() && !is_serial;
        if may_not_rise && options.poll_interval_ms.is_some() {
            return Err(lacks_cursor("has no serial key to find new rows by"));
        }
        let is_standby: bool = session.row("select pg_is_in_recovery()", &[]).await?.try_get(0)?;
        let finds_new_rows = !cursor.is_empty() || options.poll_interval_ms.is_some();
        if is_standby && finds_new_rows && options.late_commits == LateCommits::Catch {
            return Err(Error::new(
                "a standby cannot see open transactions, so a `cursor` could miss rows that commit late: \
                 read from the primary, or set `lateCommits` to `ignore`",
            ));
        }
        let mut tracker = Tracker::restore(state, &order, !key.is_empty(), may_not_rise)?;
        let may_have_missed = may_not_rise || (is_standby && !finds_new_rows);
        if may_have_missed && tracker.position.caught_up && !tracker.position.values.is_empty() {
            let view = relation.view(&session).await?;
            let columns = view.aliases(&order)?;
            let (bucket, passed) = (bucket(&columns, may_not_rise), compare(&columns, "<=", &tracker.position.values));
            let (from, share) = (view.from(), view.share()?);
            let count = format!("select {bucket}, count(*) from {from} where {share} and {passed} group by 1");
            let rows = session.rows(&count, &[]).await?;
            let counts = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<Vec<_>>>()?;
            if !tracker.recount(&counts) {
                return Err(lacks_cursor("has new rows whose keys are below the saved position"));
            }
        }
        let rising = match cursor.len() {
            0 => key.len(),
            _ => cursor.iter().rposition(|name| !key.contains(name)).map_or(1, |place| place + 1),
        };
        Ok(Self {
            written: table.filter(|_| is_serial || cursor.is_empty()),
            late_commits: options.late_commits,
            poll_interval: options.poll_interval_ms.map(Duration::from_millis),
            announced: None,
            may_not_rise,
            session,
            address,
            relation,
            order,
            rising,
            tracker,
        })
    }

    pub async fn follow(mut self, sender: Sender) -> Result<()> {
        let mut unsettled = None;
        loop {
            let began = Instant::now();
            let mut mark = match unsettled.take() {
                Some(mark) => self.settle(mark, Duration::ZERO).await?,
                None => self.settle(self.mark().await?, SHORT_TRANSACTION).await?,
            };
            let horizon = mark.greatest.as_deref().filter(|_| mark.open.is_empty());
            let before = self.tracker.position.values.clone();
            if self.pass(horizon, &sender).await? {
                let Some(interval) = self.poll_interval else { return Ok(()) };
                unsettled = (!mark.open.is_empty()).then_some(mark);
                tokio::time::sleep(interval.saturating_sub(began.elapsed())).await;
                continue;
            }
            // The old connection is still in its COPY.
            self.session = Session::open(&self.address).await?;
            if !mark.open.is_empty() {
                let names = mark.open.iter().map(|(_, id)| id.map_or("prepared".into(), |id| format!("process {id}")));
                log::warn!("waiting for open transactions, which may still add earlier rows: {}", joined(names, ", "));
                mark = self.settle(mark, Duration::MAX).await?;
                unsettled = Some(mark);
            } else if self.tracker.position.values == before {
                // Ties below the greatest value need no remembering, if a key puts them in order.
                let is_keyed = !self.relation.key.is_empty();
                let or_else =
                    if is_keyed { ", or give just one row a greater value, and all rows some value" } else { "" };
                return Err(Error::new(format!(
                    "more than {MOST_REMEMBERED} rows share one value of `{}` or have none: use a finer `cursor`{or_else}",
                    self.order[..self.rising].join("`, `")
                )));
            }
        }
    }

    async fn mark(&self) -> Result<Mark> {
        let view = self.relation.view(&self.session).await?;
        let columns = view.aliases(&self.order[..self.rising])?;
        let greatest = format!(
            "select array[{}] from {} where {} order by {} limit 1",
            each(&columns, "::text", ", "),
            view.from(),
            each(&columns, " is not null", " and "),
            each(&columns, " desc", ", "),
        );
        let greatest = self.session.rows(&greatest, &[]).await?.first().map(|row| row.try_get(0)).transpose()?;
        Ok(Mark { greatest, open: self.open_transactions().await? })
    }

    async fn open_transactions(&self) -> Result<Vec<(String, Option<i32>)>> {
        if self.late_commits == LateCommits::Ignore {
            return Ok(Vec::new());
        }
        let rows = self.session.rows(OPEN_TRANSACTIONS, &[&self.written]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Forgets the mark's transactions as they end, for so long at most.
    async fn settle(&self, mut mark: Mark, patience: Duration) -> Result<Mark> {
        let began = Instant::now();
        while !mark.open.is_empty() {
            let open = self.open_transactions().await?;
            mark.open.retain(|(id, _)| open.iter().any(|(other, _)| other == id));
            if mark.open.is_empty() || began.elapsed() >= patience {
                break;
            }
            tokio::time::sleep((began.elapsed() / 2).clamp(Duration::from_millis(5), SHORT_TRANSACTION)).await;
        }
        Ok(mark)
    }

    /// Delivers what is new. Gives up, with `false`, once there is too much to remember.
    async fn pass(&mut self, horizon: Option<&[String]>, sender: &Sender) -> Result<bool> {
        let (selects, layout) = self.selects(&self.relation.begin(&self.session).await?, horizon)?;
        // Even an input without rows has columns.
        if self.announced.replace(layout.clone()).as_ref() != Some(&layout) {
            send(sender, &layout, Rows::default(), Default::default()).await?;
        }
        for select in selects {
            let mut stream = RowStream::start(&self.session, &select).await?;
            while let Some(mut rows) = stream.next().await? {
                let changes = self.tracker.sift(&layout, &mut rows)?;
                if !rows.starts.is_empty() || !changes.is_empty() {
                    send(sender, &layout, rows, changes).await?;
                }
                if self.tracker.is_full() {
                    self.tracker.abandon_pass();
                    return Ok(false);
                }
            }
        }
        self.session.run("commit").await?;
        let changes = self.tracker.end_pass()?;
        if !changes.is_empty() {
            send(sender, &layout, Rows::default(), changes).await?;
        }
        Ok(true)
    }

    /// The rows from the position on, and then those that have no cursor value. [`Tracker`] reads the leading cells.
    fn selects(&self, view: &View, horizon: Option<&[String]>) -> Result<(Vec<String>, Arc<Layout>)> {
        let Relation { key, cursor, .. } = &*self.relation;
        let columns = view.aliases(&self.order)?;
        let (order, keyed) = (columns.join(", "), !key.is_empty());
        // More rows may yet come at the horizon itself. Without a key, the position includes its own value anyway.
        let below = if keyed && self.rising < columns.len() { "<" } else { "<=" };
        let settled = horizon.map_or("false".into(), |horizon| compare(&columns[..self.rising], below, horizon));
        let select = |settled: String, group: String| {
            let texts = columns.iter().map(|column| format!("{column}::text"));
            view.select(&[settled, group].into_iter().chain(texts).collect::<Vec<_>>())
        };
        // Values may be equal and yet differ as text.
        let group =
            if keyed { bucket(&columns, self.may_not_rise) } else { format!("dense_rank() over (order by {order})") };
        let (ordered, layout) = select(settled, group)?;
        let onward = match &self.tracker.position.values[..] {
            [] => "true".into(),
            values => compare(&columns, if keyed { ">" } else { ">=" }, values),
        };
        let present = each(&columns, " is not null", " and ");
        let mut selects = vec![format!("{ordered} and {present} and {onward} order by {order}")];
        let nullable: Vec<String> = cursor.iter().filter(|name| !key.contains(name)).cloned().collect();
        if !nullable.is_empty() {
            let absent = each(&view.aliases(&nullable)?, " is null", " or ");
            selects.push(format!("{} and ({absent})", select("false".into(), "null".into())?.0));
        }
        Ok((selects, layout))
    }
}

/// A row's place in the tally. The seed differs from that of a shard's hash.
fn bucket(key: &[String], tallied: bool) -> String {
    match tallied {
        true => format!("(hashtextextended(row({})::text, 1) & {})::int4", key.join(", "), BUCKETS - 1),
        false => "null::int4".into(),
    }
}

fn each(columns: &[String], suffix: &str, separator: &str) -> String {
    joined(columns.iter().map(|column| format!("{column}{suffix}")), separator)
}

fn compare(columns: &[String], operator: &str, values: &[String]) -> String {
    format!("({}) {operator} ({})", columns.join(", "), joined(values.iter().map(|value| literal(value)), ", "))
}
