//! The emitter's session: its transactions, and the table's shape.

use std::{collections::VecDeque, sync::Arc};

use arrow_schema::Schema;
use pipeyard_plugin::{Context, EmitterStart, Epoch, Error, ErrorKind, FormatHandle, Prepared, Reject, Result};
use serde::{Deserialize, Serialize};

use super::{
    Mode, NewColumns, Options,
    encode::{Encoder, Piece},
    group::Member,
    ledger::{Ledger, definition_lock, exists},
    load::{Load, Route},
    replace,
    table::{Table, definition},
};
use crate::{
    connection::{Address, Session},
    sql::{LONGEST_NAME, TableName, is_valid_name, joined, quoted_list},
};

const STAGING_KEY: &str = "staging";

/// While a checkpointed replace is under way.
#[derive(Serialize, Deserialize)]
struct Staging {
    /// Its table waits for the first columns if the target is missing.
    created: bool,
}

pub struct Writer {
    pub encoder: Encoder,
    pub member: Option<Member>,
    session: Session,
    ledger: Option<Ledger>,
    target: TableName,
    /// Where rows go instead, during a checkpointed replace.
    staging: Option<TableName>,
    /// The primary key of a new table.
    key: Vec<String>,
    /// Why no column can be added, if none can.
    closed: Option<String>,
    /// The next transaction starts a replace.
    replaces: bool,
    /// Otherwise the whole run is one transaction.
    commits_each_epoch: bool,
    /// Other processes write to the table too.
    shared: bool,
    transaction: Transaction,
    route: Option<Route>,
    waiting: VecDeque<Piece>,
    loading: Option<Load>,
    has_refused: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    Open { has_changes: bool },
    Prepared,
}

impl Writer {
    pub async fn open(options: &Options, start: EmitterStart, json: FormatHandle) -> Result<Self> {
        let (address, target) = (Address::new(&options.connection)?, TableName::parse(&options.table)?);
        let session = Session::open(&address).await?;
        let (mut ledger, mut member) = (None, None);
        if let Some(writer) = &start.writer {
            ledger = Some(Ledger::open(&session, &target, writer).await?);
        }
        if let Some(group) = &start.facts.group {
            member = Some(Member::join(&session, &address, &target, group).await?);
        }
        let replaces = options.mode == Mode::Replace && start.from_top;
        let saved: Option<Staging> = start.state.get(STAGING_KEY)?.filter(|_| !start.from_top);
        let staging = start.writer.filter(|_| replaces || saved.is_some());
        let staging = staging.map(|writer| replace::staging_name(&target, &writer));
        if let (Some(staging), Some(Staging { created: true })) = (&staging, &saved)
            && !exists(&session, staging).await?
        {
            let advice = "start over with `pipeyard checkpoint reset`";
            return Err(Error::new(format!("{staging}, which held the rows read so far, has gone: {advice}")));
        }

        let table = Table::describe(&session, &target).await?;
        let key = match (options.mode, &table) {
            (Mode::Upsert, Some(table)) if options.key.is_empty() => table.primary_key.clone(),
            (Mode::Upsert, _) => options.key.clone(),
            _ => Vec::new(),
        };
        if options.mode == Mode::Upsert && key.is_empty() {
            return Err(Error::new(format!("`upsert` needs `key`, since {target} has no primary key")));
        }
        if let Some(name) = key.iter().find(|name| table.as_ref().is_some_and(|table| table.column(name).is_none())) {
            return Err(Error::new(format!("`key` names `{name}`, but {target} has no such column")));
        }
        let writer = Self {
            encoder: Encoder { table: Arc::default(), key, json },
            key: options.key.clone(),
            closed: (options.new_columns == NewColumns::Reject).then(|| "`newColumns` is `reject`".into()),
            commits_each_epoch: start.facts.checkpointed || start.facts.endless || member.is_some(),
            shared: start.facts.shard.is_some() || member.is_some(),
            transaction: Transaction::None,
            route: None,
            waiting: VecDeque::new(),
            loading: None,
            has_refused: false,
            member,
            session,
            ledger,
            target,
            staging,
            replaces,
        };
        writer.look().await?;
        Ok(writer)
    }

    fn destination(&self) -> &TableName {
        self.staging.as_ref().unwrap_or(&self.target)
    }

    fn table(&self) -> Option<Arc<Table>> {
        self.encoder.table.lock().clone()
    }

    /// Tells the encoder how the table is now.
    async fn look(&self) -> Result<Option<Arc<Table>>> {
        let table = Table::describe(&self.session, self.destination()).await?;
        let table = table.map(|table| Arc::new(Table { closed: self.closed.clone(), ..table }));
        self.encoder.table.lock().clone_from(&table);
        Ok(table)
    }

    async fn begin(&mut self) -> Result<()> {
        if self.transaction != Transaction::None {
            return Ok(());
        }
        // A deferred constraint would fail the commit, and with it every row.
        self.session.run("begin; set constraints all immediate").await?;
        let replaces = std::mem::take(&mut self.replaces);
        self.transaction = Transaction::Open { has_changes: replaces };
        match &self.staging {
            Some(staging) if replaces => replace::start_staging(&self.session, &self.target, staging).await?,
            None if replaces && exists(&self.session, &self.target).await? => {
                replace::delete_rows(&self.session, &self.target).await?;
            }
            _ => {}
        }
        // Binary rows would be misread if a column changed its type. Unlike LOCK, this needs no right to the table.
        if exists(&self.session, self.destination()).await? {
            self.session.prepare(&format!("select from {}", self.destination())).await?;
        }
        self.look().await.map(drop)
    }

    pub async fn write(&mut self, block: Vec<Piece>) -> Result<Vec<Reject>> {
        self.waiting.extend(block);
        self.drain(!self.has_refused).await
    }

    /// Under `on-error: fail` the first refusal ends the run, so the search for more can wait for the next call.
    async fn drain(&mut self, stop_at_refusal: bool) -> Result<Vec<Reject>> {
        let mut rejects = Vec::new();
        while rejects.is_empty() || !stop_at_refusal {
            match (&mut self.loading, &self.route) {
                (Some(load), Some(route)) if !load.is_done() => {
                    let refused = load.step(&self.session, route).await;
                    rejects.extend(refused.context(|| format!("cannot write to {}", self.target))?);
                }
                _ => {
                    self.loading = None;
                    let Some(piece) = self.waiting.pop_front() else { break };
                    self.loading = self.start_load(piece, &mut rejects).await?;
                }
            }
        }
        self.has_refused |= !rejects.is_empty();
        Ok(rejects)
    }

    async fn start_load(&mut self, Piece { batch, rows }: Piece, rejects: &mut Vec<Reject>) -> Result<Option<Load>> {
        let schema = batch.schema();
        let is_ready = |table: &Arc<Table>| table.takes(&schema);
        if batch.num_rows() == 0 && (schema.fields().is_empty() || self.table().as_ref().is_some_and(is_ready)) {
            return Ok(None);
        }
        // Others must not wait for our first commit to see the table.
        if self.shared && self.transaction == Transaction::None && !self.table().as_ref().is_some_and(is_ready) {
            self.session.run("begin").await?;
            self.shape(&schema).await?;
            self.session.run("commit").await?;
        }
        self.begin().await?;
        self.transaction = Transaction::Open { has_changes: true };
        let table = match self.table().filter(is_ready) {
            Some(table) => table,
            None => self.shape(&schema).await?,
        };
        let rows = match rows {
            Some(rows) if rows.table == table => rows,
            Some(stale) => self.encoder.rows(table, &batch, stale.ends.iter().map(|(row, _)| *row), rejects)?,
            None => self.encoder.rows(table, &batch, 0..batch.num_rows(), rejects)?,
        };
        if rows.ends.is_empty() {
            return Ok(None);
        }
        if !self.route.as_ref().is_some_and(|route| route.serves(&rows)) {
            let route = Route::new(&self.session, self.destination(), &rows, &self.encoder.key).await;
            self.route = Some(route.context(|| format!("cannot write to {}", self.target))?);
        }
        Ok(Some(Load::new(batch, rows)))
    }

    /// Creates the table, or adds the columns that it lacks.
    async fn shape(&mut self, schema: &Schema) -> Result<Arc<Table>> {
        let name = self.destination().clone();
        self.session.run(&definition_lock(&name)).await?;
        let table = self.look().await?;
        let mut definitions = Vec::new();
        for field in schema.fields() {
            match &table {
                None if !is_valid_name(field.name()) => {
                    let rule = format!("a column's name must have 1 to {LONGEST_NAME} bytes");
                    return Err(Error::new(format!("cannot create {name}: {rule}, so rename `{}`", field.name())));
                }
                Some(table) if table.column(field.name()).is_some() || table.closed.is_some() => {}
                _ if is_valid_name(field.name()) => definitions.push(definition(&self.session, field).await?),
                _ => {}
            }
        }
        if table.is_none() {
            definitions.extend((!self.key.is_empty()).then(|| format!("primary key ({})", quoted_list(&self.key))));
            let created = self.session.run(&format!("create table {name} ({})", definitions.join(", "))).await;
            created.context(|| format!("cannot create {}", self.target))?;
        } else if !definitions.is_empty() {
            self.add_columns(&name, &definitions).await?;
        }
        self.look().await?.ok_or_else(|| Error::new(format!("{name} has gone")))
    }

    async fn add_columns(&mut self, name: &TableName, definitions: &[String]) -> Result<()> {
        let additions = joined(definitions.iter().map(|definition| format!("add {definition}")), ", ");
        // Every other user of the table waits behind an ALTER that waits.
        let alter = format!(
            "savepoint shape; set local lock_timeout = '10s'; alter table {name} {additions};
             set local lock_timeout = default; release shape"
        );
        match self.session.run(&alter).await {
            Ok(()) => log::info!("added to {}: {}", self.target, definitions.join(", ")),
            Err(error) if error.kind() == ErrorKind::Transient => {
                return Err(error.context(format!("cannot alter {name}")));
            }
            Err(error) => {
                self.closed = Some(error.to_string());
                self.session.run("rollback to shape; release shape").await?;
            }
        }
        Ok(())
    }

    pub async fn prepare(&mut self, epoch: &Epoch) -> Result<Prepared> {
        let mut prepared = Prepared { rejects: self.drain(false).await?, ..Prepared::default() };
        if !self.commits_each_epoch && !epoch.last {
            return Ok(Prepared { holding: true, invisible: true, ..prepared });
        }
        // A replace by no rows at all is one too.
        self.begin().await?;
        prepared.invisible = self.staging.is_some() || self.transaction == Transaction::Open { has_changes: false };
        match (&self.staging, self.table()) {
            (Some(staging), table) if epoch.complete => {
                if let Some(table) = table {
                    replace::publish(&self.session, &self.target, staging, &table).await?;
                }
                prepared.changes.remove(STAGING_KEY);
                prepared.invisible = false;
            }
            (Some(_), table) => prepared.changes.set(STAGING_KEY, &Staging { created: table.is_some() })?,
            (None, _) => prepared.changes.remove(STAGING_KEY),
        }
        if let Some(member) = &self.member {
            member.store(&self.session, &epoch.positions).await?;
        }
        if let Some(ledger) = &self.ledger {
            ledger.record(&self.session, epoch.id).await?;
        }
        self.transaction = Transaction::Prepared;
        Ok(prepared)
    }

    pub async fn commit(&mut self) -> Result<()> {
        if self.transaction == Transaction::Prepared {
            self.session.run("commit").await.context(|| format!("cannot commit to {}", self.target))?;
            self.transaction = Transaction::None;
        }
        Ok(())
    }
}
