//! What the databases that are reached over a network have in common.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use pipeyard_plugin::{Error, Host, Result};
use url::Url;

use super::{take_parameter, too_slow};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this much silence, the system asks whether the server is still there.
pub const KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Server {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The other parameters.
    pub query: String,
}

impl Server {
    /// `rest` is what follows `jdbc:NAME:`, which is `//HOST:PORT/DATABASE?QUERY` or only `DATABASE?QUERY`.
    pub fn parse(rest: &str, default_port: u16) -> Result<Self, String> {
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let place = if place.starts_with("//") { format!("db:{place}") } else { format!("db://localhost/{place}") };
        let url = Url::parse(&place).ok().filter(|url| url.host_str().is_some_and(|host| !host.contains(',')));
        let url = url.filter(|url| !url.path().contains([':', ';', '@']));
        let url = url.ok_or("it must go on with //HOST:PORT/DATABASE, and name one host")?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut query = query.to_owned();
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(default_port),
            database: decoded(url.path().trim_start_matches('/')),
            user: take_parameter(&mut query, "user").or(Some(decoded(url.username())).filter(|user| !user.is_empty())),
            password: take_parameter(&mut query, "password").or(url.password().map(decoded)),
            query,
        })
    }

    pub fn location(&self, scheme: &str) -> String {
        format!("{scheme}://{}:{}/{}", self.host, self.port, self.database)
    }
}

pub fn await_connection<T>(host: &Host, connecting: impl Future<Output = T>) -> Result<T> {
    let outcome = host.block_on(async { tokio::time::timeout(CONNECT_TIMEOUT, connecting).await })?;
    outcome.map_err(|_| Error::transient("no answer in time"))
}

pub fn await_query<T>(host: &Host, limit: Option<Duration>, query: impl Future<Output = Result<T>>) -> Result<T> {
    host.block_on(async { tokio::time::timeout(limit.unwrap_or(Duration::MAX), query).await })?
        .map_err(|_| too_slow())?
}
