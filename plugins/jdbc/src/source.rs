//! A query's rows as text, and Tika's iterator as that under the shared mapping from rows to tuples.
//!
//! The result goes to a temporary file first. Documents are slow, and a query that waited for them would hold its locks
//! and its snapshot for hours, also against an emitter of the same run.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Lines, Seek, Write},
    time::{Duration, Instant},
};

use arrow_array::StringArray;
use indexmap::IndexSet;
use pipeyard_plugin::{
    Component, Context, Error, ErrorKind, Host, Kind, Outage, Preset, RecordSource, Result, RunFacts, SourcePlan,
    Yield,
    documents::{batch, column},
};
use pipeyard_tika::{Binding, KeyColumns, no_effect};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::database::{Address, Database};

const BATCH_BYTES: usize = 256 << 10;

/// Reads the rows of a query, with every value as the database's own text. Every run reads all of them.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    /// A JDBC URL: `jdbc:postgresql://HOST/DATABASE?user=U&password=P`, the same with `mysql` or `mariadb`, or
    /// `jdbc:sqlite:FILE`.
    connection: String,
    /// One query.
    #[schemars(length(min = 1))]
    select: String,
    /// The run fails if the query takes longer than this. By default, or if it is not positive, there is no limit.
    query_timeout_seconds: Option<i32>,
}

pub struct JdbcSource {
    names: IndexSet<String>,
    /// Each is a row, as a JSON list.
    lines: Lines<BufReader<File>>,
    total: u64,
}

impl Component for JdbcSource {
    const NAME: &str = "jdbc-source";
    const EXAMPLE: &str = r#"{"connection": "jdbc:sqlite:work.db", "select": "select * from work"}"#;
    type Options = Query;
}

impl RecordSource for JdbcSource {
    type Record = ();
    type Position = ();

    fn plan(query: &Query, _: &RunFacts) -> Result<SourcePlan> {
        let location = Address::parse(&query.connection, "connection")?.location().into();
        Ok(SourcePlan { location, rereadable: true, ..SourcePlan::default() })
    }

    fn open(query: &Query, _: Option<()>, host: &Host) -> Result<Self> {
        let address = Address::parse(&query.connection, "connection")?;
        let mut outcome = Self::run(query, address.connect(false, host)?);
        // The host gives an opening only seconds, in case its address is wrong. Any `wait` says that it is not.
        let (began, mut failures, wait) = (Instant::now(), 0, Some(Duration::ZERO));
        while let Some(error) = outcome.as_ref().err().filter(|error| error.kind() == ErrorKind::Transient) {
            failures += 1;
            host.back_off(&Outage { cause: error.to_string(), failures, lasted: began.elapsed(), wait })?;
            outcome = address.connect(false, host).and_then(|database| Self::run(query, database));
        }
        outcome
    }

    fn next(&mut self) -> Result<Yield<()>> {
        let (mut rows, mut bytes) = (Vec::<Vec<Option<String>>>::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(line) = self.lines.next().transpose()?
        {
            bytes += line.len();
            rows.push(serde_json::from_str(&line)?);
        }
        if rows.is_empty() {
            return Ok(Yield::End);
        }
        let values = |index: usize| rows.iter().map(|row| row.get(index)?.as_deref()).collect::<StringArray>();
        Ok(Yield::Batch(batch(
            self.names.iter().enumerate().map(|(index, name)| column(name, values(index))).collect(),
        )?))
    }

    fn position(&self) {}

    fn remaining(&self) -> Option<u64> {
        Some(self.total)
    }
}

impl JdbcSource {
    fn run(query: &Query, mut database: Box<dyn Database>) -> Result<Self> {
        let no_room = || "cannot keep the rows in a temporary file";
        let (mut spool, mut total) = (BufWriter::new(tempfile::tempfile().context(no_room)?), 0);
        let seconds = query.query_timeout_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let labels = database.select(&query.select, seconds.filter(|&s| s > 0).map(Duration::from_secs), &mut |row| {
            total += 1;
            serde_json::to_writer(&mut spool, row).context(no_room)?;
            spool.write_all(b"\n").context(no_room)
        });
        let names = unique(labels.context(|| "`select` failed")?);
        if names.is_empty() {
            return Err(Error::new("`select` must be a query that gives columns"));
        }
        let mut spool = spool.into_inner().context(no_room)?;
        spool.rewind()?;
        Ok(Self { names, lines: BufReader::new(spool).lines(), total })
    }
}

/// A join may repeat a name: the second `id` becomes `id_2`.
fn unique(labels: Vec<String>) -> IndexSet<String> {
    let mut names = IndexSet::new();
    for label in &labels {
        let (mut name, mut count) = (label.clone(), 1);
        while names.contains(&name) || (count > 1 && labels.contains(&name)) {
            count += 1;
            name = format!("{label}_{count}");
        }
        names.insert(name);
    }
    names
}

/// Makes a document of each row of a query. With a `checkpoint`, a later run takes only rows that are new or have
/// changed.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JdbcIterator {
    #[serde(flatten)]
    query: Query,
    #[serde(flatten)]
    binding: Binding,
    #[serde(flatten)]
    columns: KeyColumns,
    /// Has no effect: rows are always streamed.
    fetch_size: Option<i64>,
}

impl Component for JdbcIterator {
    const NAME: &str = "jdbc-pipes-iterator";
    const EXAMPLE: &str = r#"{"connection": "jdbc:sqlite:work.db", "select": "select * from work",
        "fetchKeyColumn": "path", "fetcherId": "in", "emitterId": "out"}"#;
    type Options = Self;
}

impl Preset for JdbcIterator {
    const KIND: Kind = Kind::Iterator;

    fn expand(own: Self) -> Result<(&'static str, Value)> {
        no_effect(&[("fetchSize", own.fetch_size.is_some())]);
        // Here a mistake still gets its place in the spec.
        Address::parse(&own.query.connection, "connection")?;
        own.columns.require_fetch_key()?;
        let mut options = json!(own.columns);
        (options["fetcherId"], options["emitterId"]) = (own.binding.fetcher_id.into(), own.binding.emitter_id.into());
        options["source"] = json!({JdbcSource::NAME: own.query});
        Ok(("source-pipes-iterator", options))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn repeated_labels_take_no_other_columns_name() {
        let names = super::unique(["id", "id", "id_2"].map(String::from).into());
        assert_eq!(Vec::from_iter(names), ["id", "id_3", "id_2"]);
    }
}
