use std::error::Error as _;

use pipeyard_plugin::{Context, Error, Result};
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Row, Statement, error::DbError, types::ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Address;

/// Text must mean the same in every session, and a commit must survive a crash of the server. A COPY or a transaction
/// lasts as long as the other end of the pipeline takes, so only time limits in the URL's `options` hold.
const SETTINGS: &str = "
    set datestyle = iso; set intervalstyle = iso_8601; set extra_float_digits = 3; set bytea_output = hex;
    set client_min_messages = warning; set default_transaction_isolation = 'read committed';
    select set_config(name, '0', false) from pg_settings where source <> 'client' and name in (
        'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout');
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

/// A task that ends when this is dropped.
pub struct Task<T>(pub JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One connection. Dropping it closes the socket at once, which ends its COPY and rolls its transaction back.
pub struct Session {
    /// Its errors must pass through [`failure`].
    pub client: Client,
    _driver: Task<()>,
}

impl Session {
    pub async fn open(address: &Address) -> Result<Self> {
        let login = address.config.connect(MakeRustlsConnect::new(address.tls.client_config()?));
        let connected = match tokio::time::timeout(address.patience(), login).await {
            Ok(Err(error)) if error.source().is_some_and(|cause| cause.to_string() == "password missing") => {
                Err(Error::new("password missing: give it in the URL, as `password`, or in PGPASSWORD"))
            }
            Ok(connected) => connected.map_err(failure),
            Err(_) => Err(Error::transient(format!("no answer within {} s", address.patience().as_secs()))),
        };
        let (client, connection) = connected.context(|| format!("cannot connect to {}", address.location()))?;
        let driver = tokio::spawn(async {
            if let Err(error) = connection.await {
                log::debug!("a connection ended: {}", failure(error));
            }
        });
        let session = Self { client, _driver: Task(driver) };
        session.run(SETTINGS).await?;
        Ok(session)
    }

    /// Any number of statements.
    pub async fn run(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(failure)
    }

    pub async fn rows(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.client.query(sql, parameters).await.map_err(failure)
    }

    pub async fn row(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Row> {
        self.client.query_one(sql, parameters).await.map_err(failure)
    }

    /// The first column, which is text and never null.
    pub async fn texts(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<String>> {
        self.rows(sql, parameters).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub async fn prepare(&self, sql: &str) -> Result<Statement> {
        self.client.prepare(sql).await.map_err(failure)
    }
}

/// Transient if the same work may succeed on a new connection.
pub fn failure(error: tokio_postgres::Error) -> Error {
    let is_outage = pipeyard_net::postgres::is_outage(&error);
    let error = error.as_db_error().map(explain).map_or_else(|| error.into(), Error::new);
    if is_outage { Error::transient(error) } else { error }
}

/// The server's message, detail and hint, on one line.
pub fn explain(refusal: &DbError) -> String {
    let notes = [refusal.detail(), refusal.hint()].into_iter().flatten();
    notes.fold(refusal.message().to_owned(), |text, note| format!("{text} ({note})")).replace('\n', " ")
}
