use std::time::Duration;

use percent_encoding::percent_decode_str;
use pipeyard_plugin::{Error, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::{Config, config::Host};

use crate::sql::joined;
use pipeyard_net::postgres::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);
const DEFAULT_PORT: u16 = 5432;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ConnectionOptions {
    /// As in `postgresql://user:password@host:5432/database?sslmode=verify-full`. It takes libpq's `sslmode`,
    /// `sslrootcert`, `sslcert`, `sslkey`, `connect_timeout`, `options` and `target_session_attrs`, among others.
    pub url: String,
    /// The password, if the URL has none. It needs no percent-encoding here. By default, `PGPASSWORD`.
    pub password: Option<Secret>,
}

/// A server and how to log in to it.
#[derive(Clone)]
pub struct Address {
    pub(super) config: Config,
    pub(super) tls: Tls,
}

impl Address {
    /// Opens no file and no connection.
    pub fn new(options: &ConnectionOptions) -> Result<Self> {
        let wrong = |cause: String| Error::option("url", format!("`url` is wrong: {cause}"));
        // The host can mask a password only in a URL, so libpq's `key=value` form is not taken.
        if !crate::SCHEMES.iter().any(|scheme| options.url.starts_with(&format!("{scheme}://"))) {
            return Err(wrong("its scheme must be `postgresql` or `postgres`".into()));
        }
        let mut url = with_one_at_sign(&options.url);
        let tls = Tls::take_from(|name| take_parameter(&mut url, name)).map_err(wrong)?;
        let mut config: Config = url.parse().map_err(|error| wrong(Error::from(error).to_string()))?;
        if config.get_hosts().is_empty() {
            return Err(wrong("it names no host".into()));
        }
        config.ssl_mode(tls.negotiation());
        let password = options.password.as_ref().map(|password| password.reveal().to_owned());
        if let (None, Some(password)) = (config.get_password(), password.or_else(|| std::env::var("PGPASSWORD").ok())) {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("pipeyard");
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(KEEPALIVE_AFTER);
        }
        Ok(Self { config, tls })
    }

    /// The hosts and the database, without secrets.
    pub fn location(&self) -> String {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(index, host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                #[cfg(unix)]
                Host::Unix(folder) => format!("{}:{port}", folder.display()),
            }
        });
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("postgresql://{}/{database}", joined(hosts, ","))
    }

    /// For the whole login, on each host in turn.
    pub(super) fn patience(&self) -> Duration {
        let each = self.config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        each.saturating_mul(self.config.get_hosts().len() as u32)
    }
}

/// The place of the authority's last `@`. A password may hold a plain `@` or `?`, and a query a plain `@`.
fn end_of_credentials(url: &str) -> Option<usize> {
    let start = url.find("://")? + "://".len();
    let authority = url[start..].split('/').next()?;
    let starts_query = |&place: &usize| {
        let (before, after) = authority.split_at(place);
        let host = before.rsplit(['@', ',']).next().unwrap_or_default();
        let has_valid_port = host.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
        (has_valid_port || host.ends_with(']')) && after.split('@').next().is_some_and(|pair| pair.contains('='))
    };
    let end = authority.match_indices('?').map(|(place, _)| place).find(starts_query).unwrap_or(authority.len());
    Some(start + authority[..end].rfind('@')?)
}

/// The driver takes the first `@` anywhere for the end of the credentials.
fn with_one_at_sign(url: &str) -> String {
    let encoded = |part: &str| part.replace('@', "%40");
    end_of_credentials(url)
        .map_or_else(|| encoded(url), |at| format!("{}@{}", encoded(&url[..at]), encoded(&url[at + 1..])))
}

/// Removes a parameter from a URL's query, and gives its value.
pub fn take_parameter(url: &mut String, name: &str) -> Option<String> {
    let host = end_of_credentials(url).unwrap_or(0);
    let (base, query) = url.split_at(host + url[host..].find('?')?);
    let (taken, kept): (Vec<&str>, Vec<&str>) =
        query[1..].split('&').partition(|pair| pair.split_once('=').is_some_and(|(key, _)| key == name));
    let value = percent_decode_str(&taken.last()?[name.len() + 1..]).decode_utf8_lossy().into_owned();
    *url = if kept.is_empty() { base.to_owned() } else { format!("{base}?{}", kept.join("&")) };
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str) -> Result<Address> {
        Address::new(&ConnectionOptions { url: url.into(), password: None })
    }

    #[test]
    fn a_parameter_is_taken_and_the_rest_is_kept() {
        let mut url = "postgres://u:a?table=x@h/db?table=my%20table&sslmode=require".to_owned();
        assert_eq!(take_parameter(&mut url, "table").unwrap(), "my table");
        assert_eq!(take_parameter(&mut url, "table"), None);
        assert_eq!(take_parameter(&mut url, "sslmode").unwrap(), "require");
        assert_eq!(url, "postgres://u:a?table=x@h/db");
    }

    #[test]
    fn the_location_has_no_secret() {
        let address = address("postgres://ann:hunter2@a,b:6000/shop?sslmode=verify-full").unwrap();
        assert_eq!(address.location(), "postgresql://a:5432,b:6000/shop");
    }

    #[test]
    fn only_the_last_at_sign_of_the_authority_ends_the_credentials() {
        for (url, user, password, location) in [
            ("postgres://u:p@ssword@db/shop", "u", "p@ssword", "db:5432/shop"),
            ("postgres://me@srv:p@s?s@db/shop", "me@srv", "p@s?s", "db:5432/shop"),
            ("postgres://u:a?b=c@db/my@shop", "u", "a?b=c", "db:5432/my@shop"),
            ("postgres://db/shop?user=me@srv&password=p@ss", "me@srv", "p@ss", "db:5432/shop"),
            ("postgres://db:6000?user=me@srv&password=p&dbname=shop", "me@srv", "p", "db:6000/shop"),
            ("postgres://u:p@db?application_name=a@b&sslmode=disable", "u", "p", "db:5432/u"),
        ] {
            let address = address(url).unwrap();
            assert_eq!(
                (address.config.get_user(), address.config.get_password()),
                (Some(user), Some(password.as_bytes()))
            );
            assert_eq!(address.location(), format!("postgresql://{location}"));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (url, phrase) in [
            ("host=h password=hunter2", "scheme"),
            ("postgres:///db", "no host"),
            ("postgres://h/db?sslmode=on", "verify-full"),
            ("postgres://h/db?sslcert=c.pem", "sslkey"),
            ("postgres://h/db?colour=red", "colour"),
        ] {
            let message = address(url).err().unwrap().to_string();
            assert!(message.contains(phrase) && !message.contains("hunter2"), "{message}");
        }
    }
}
