//! What differs among the clouds: their options, their environment variables, and the client that those give.

mod aws_profile;
mod azure;
mod gcs;
mod s3;

pub use azure::Azure;
pub use gcs::Gcs;
use object_store::RetryConfig;
use pipeyard_plugin::{Error, Result};
pub use s3::S3;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use url::Url;

use crate::bucket::Bucket;

/// A store's options.
pub trait Cloud: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const NAME: &'static str;
    const SCHEME: &'static str;
    const EXAMPLE: &'static str;

    /// Looks at the options alone.
    fn check(&self) -> Result<()>;

    /// Reads the environment and credential files, and connects to nothing.
    fn bucket(&self, name: &str) -> Result<Bucket>;
}

/// The host has the one retry policy.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

struct Endpoint(Url);

impl Endpoint {
    fn parse(text: Option<&str>) -> Result<Option<Self>> {
        let is_plain = |url: &Url| {
            let has_more = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
            matches!(url.scheme(), "http" | "https") && !has_more
        };
        let wrong =
            || Error::option("endpoint", "the endpoint must be an http:// or https:// URL with no user or query");
        text.map(|text| Url::parse(text).ok().filter(is_plain).map(Self).ok_or_else(wrong)).transpose()
    }

    fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    /// Whoever writes `http://` means it, so that takes no second setting.
    fn allows_http(&self) -> bool {
        self.0.scheme() == "http"
    }
}

/// Checks that options which make one credential come together.
fn all_or_none(options: &[(&str, bool)]) -> Result<()> {
    match (options.iter().find(|(_, is_set)| *is_set), options.iter().find(|(_, is_set)| !is_set)) {
        (Some((set, _)), Some((unset, _))) => Err(Error::option(set, format!("`{set}` needs `{unset}`"))),
        _ => Ok(()),
    }
}

/// Checks that the options name one way to sign in at most.
fn at_most_one(options: &[(&str, bool)]) -> Result<()> {
    let mut set = options.iter().filter(|(_, is_set)| *is_set);
    match (set.next(), set.next()) {
        (Some((one, _)), Some((other, _))) => Err(Error::option(other, format!("give `{one}` or `{other}`, not both"))),
        _ => Ok(()),
    }
}
