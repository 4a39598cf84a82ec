//! Outcomes as rows.

use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use jiff::Timestamp;
use pipeyard_plugin::{
    Component, Emitter, EmitterPlan, EmitterStart, Epoch, Error, Host, Prepared, Reject, Result, RunFacts, Unencoded,
    documents::Outcome, options::suggest,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    database::{Address, Parameter},
    inserter::{Inserter, Item},
};

const STATUSES: [&str; 20] = [
    "EMIT_SUCCESS",
    "EMIT_SUCCESS_PARSE_EXCEPTION",
    "EMIT_SUCCESS_PASSBACK",
    "PARSE_SUCCESS",
    "PARSE_SUCCESS_WITH_EXCEPTION",
    "PARTIAL_TIMEOUT",
    "PARSE_EXCEPTION_NO_EMIT",
    "EMPTY_OUTPUT",
    "FETCH_EXCEPTION",
    "EMIT_EXCEPTION",
    "PAYLOAD_LIMIT_EXCEEDED",
    "TIMEOUT",
    "OOM",
    "UNSPECIFIED_CRASH",
    "FETCHER_NOT_FOUND",
    "EMITTER_NOT_FOUND",
    "FETCHER_INITIALIZATION_EXCEPTION",
    "EMITTER_INITIALIZATION_EXCEPTION",
    "CLIENT_UNAVAILABLE_WITHIN_MS",
    "FAILED_TO_INITIALIZE",
];

/// Adds a row of id, status and time for each document to a table in PostgreSQL, MySQL, MariaDB or SQLite.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// A JDBC URL: `jdbc:postgresql://HOST/DATABASE?user=U&password=P`, the same with `mysql` or `mariadb`, or
    /// `jdbc:sqlite:FILE`.
    connection_string: String,
    /// The table, as SQL spells it. The default is `tika_status`.
    #[schemars(length(min = 1))]
    table_name: Option<String>,
    /// Creates the table if it is missing, which it does by default. Rows that are there stay.
    create_table: Option<bool>,
    /// A statement to run for each document in place of the insert.
    report_sql: Option<String>,
    /// What the `?` of `reportSql` stand for, in order. The default is `id`, `status`, `timestamp`.
    #[serde(default)]
    report_variables: Vec<Variable>,
    /// Runs on each new connection.
    post_connection_sql: Option<String>,
    /// Rows that have waited this long are written with the next. The default is 10000. A checkpoint writes all.
    report_within_ms: Option<u64>,
    /// Rows are written once this many have gathered. The default is 100.
    cache_size: Option<usize>,
    /// Reports only these statuses.
    #[serde(default)]
    includes: Vec<String>,
    /// Reports all but these statuses.
    #[serde(default)]
    excludes: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Variable {
    /// The id of the document's tuple.
    Id,
    /// Such as `EMIT_SUCCESS`.
    Status,
    /// When it was reported.
    Timestamp,
}

impl Options {
    fn address(&self) -> Result<Address> {
        Address::parse(&self.connection_string, "connectionString")
    }

    fn table(&self) -> &str {
        self.table_name.as_deref().unwrap_or("tika_status")
    }

    fn variables(&self) -> &[Variable] {
        match self.report_variables.as_slice() {
            [] => &[Variable::Id, Variable::Status, Variable::Timestamp],
            variables => variables,
        }
    }

    fn reports(&self, status: &str) -> bool {
        let is_among = |statuses: &[String]| statuses.iter().any(|other| other.eq_ignore_ascii_case(status));
        (self.includes.is_empty() || is_among(&self.includes)) && !is_among(&self.excludes)
    }
}

pub struct JdbcReporter {
    options: Options,
    inserter: Inserter,
    sql: String,
    waiting: Vec<Item>,
    written_at: Instant,
}

impl Component for JdbcReporter {
    const NAME: &str = "jdbc-reporter";
    const EXAMPLE: &str = r#"{"connectionString": "jdbc:sqlite:status.db", "excludes": ["EMIT_SUCCESS"]}"#;
    type Options = Options;
}

impl Emitter for JdbcReporter {
    type Encoder = Unencoded;

    fn plan(options: &Options, _: &RunFacts, _: &Host) -> Result<EmitterPlan> {
        if !options.includes.is_empty() && !options.excludes.is_empty() {
            return Err(Error::option("excludes", "give `includes` or `excludes`, not both"));
        }
        for (name, statuses) in [("includes", &options.includes), ("excludes", &options.excludes)] {
            if let Some(odd) = statuses.iter().find(|status| !STATUSES.contains(&status.to_uppercase().as_str())) {
                return Err(Error::option(name, format!("`{odd}` is no status: {}", suggest(odd, STATUSES))));
            }
        }
        if options.report_sql.is_none() && !options.report_variables.is_empty() {
            return Err(Error::option("reportVariables", "`reportVariables` needs `reportSql`"));
        }
        Ok(EmitterPlan { location: options.address()?.location().into(), ..EmitterPlan::default() })
    }

    fn open(options: &Options, _: EmitterStart, host: &Host) -> Result<(Self, Unencoded)> {
        let greeting = ("postConnectionSql", &options.post_connection_sql);
        let (mut inserter, table) = (Inserter::open(&options.address()?, greeting, None, host)?, options.table());
        if options.create_table != Some(false) {
            let time = inserter.database().dialect().timestamp_type;
            inserter.ensure_table(table, &format!("id text, status varchar(64), timestamp {time}"))?;
        }
        let (option, sql) = match &options.report_sql {
            Some(sql) => ("reportSql", sql.clone()),
            None => ("tableName", format!("insert into {table} (id, status, timestamp) values (?, ?, ?)")),
        };
        let name = |variable: &Variable| ["id", "status", "timestamp"][*variable as usize];
        inserter.check(option, &sql, &options.variables().iter().map(name).collect::<Vec<_>>())?;
        Ok((
            Self { options: options.clone(), inserter, sql, waiting: Vec::new(), written_at: Instant::now() },
            Unencoded,
        ))
    }

    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<Vec<Reject>> {
        let now = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
        for batch in &batches {
            for Outcome { id, status, .. } in Outcome::all(batch)? {
                let parameter = |variable: &Variable| match variable {
                    Variable::Id => Parameter::Text(id.clone()),
                    Variable::Status => Parameter::Text(status.clone()),
                    Variable::Timestamp => Parameter::Time(now),
                };
                if self.options.reports(&status) {
                    let rows = vec![self.options.variables().iter().map(parameter).collect()];
                    self.waiting.push(Item { fingerprint: None, rows });
                }
            }
        }
        let patience = Duration::from_millis(self.options.report_within_ms.unwrap_or(10_000));
        if self.waiting.len() >= self.options.cache_size.unwrap_or(100) || self.written_at.elapsed() >= patience {
            self.flush()?;
        }
        Ok(Vec::new())
    }

    fn prepare(&mut self, _: &Epoch) -> Result<Prepared> {
        self.flush().map(|()| Prepared::default())
    }
}

impl JdbcReporter {
    /// A document whose report is refused has still not failed.
    fn flush(&mut self) -> Result<()> {
        for (_, cause) in self.inserter.insert(&self.sql, &std::mem::take(&mut self.waiting))? {
            log::warn!("the database refused a report: {cause}");
        }
        self.written_at = Instant::now();
        Ok(())
    }
}
