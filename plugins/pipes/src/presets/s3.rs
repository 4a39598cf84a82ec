use pipeyard_plugin::{Error, Result, Secret};
use pipeyard_tika::{Binding, no_effect};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fetching, Naming, bucket, merged, preset};
use crate::store::{OnExists, StoreEmitter, StoreFetcher, StoreIterator, StoreOptions};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Bucket {
    /// The bucket's name.
    bucket: String,
    /// Its region. The default is `AWS_REGION`, the profile's, or `us-east-1`.
    region: Option<String>,
    /// How to sign in. By default, with `accessKey` or `profile` if one is given.
    credentials_provider: Option<Provider>,
    /// A profile in `~/.aws`.
    profile: Option<String>,
    /// The id of a key.
    access_key: Option<Secret>,
    /// The secret of `accessKey`.
    secret_key: Option<Secret>,
    /// The URL of a service other than Amazon's, such as MinIO.
    endpoint_configuration_service: Option<String>,
    /// Whether the bucket is named in a request's path, which is the default, rather than in its host name.
    path_style_access_enabled: Option<bool>,
    /// Has no effect.
    max_connections: Option<u64>,
    /// More options of `s3-store`, such as `sessionToken`.
    #[serde(default)]
    store: StoreOptions,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Provider {
    /// With the `AWS_*` variables, `~/.aws`, or the role of the container or machine.
    Instance,
    /// With `profile`.
    Profile,
    /// With `accessKey` and `secretKey`.
    KeySecret,
}

impl Bucket {
    fn expand(self) -> Result<Value> {
        let has_key = self.access_key.is_some() || self.secret_key.is_some();
        let given = [(has_key, Provider::KeySecret), (self.profile.is_some(), Provider::Profile)];
        let provider =
            self.credentials_provider.or(given.into_iter().find_map(|(is_given, way)| is_given.then_some(way)));
        no_effect(&[
            ("maxConnections", self.max_connections.is_some()),
            ("accessKey", has_key && provider != Some(Provider::KeySecret)),
            ("profile", self.profile.is_some() && provider != Some(Provider::Profile)),
        ]);
        let lacks = |what| Err(Error::option("credentialsProvider", format!("signing in this way needs {what}")));
        let credentials = match (provider, &self.access_key, &self.secret_key, &self.profile) {
            (Some(Provider::KeySecret), Some(id), Some(secret), _) => {
                json!({"accessKeyId": id.reveal(), "secretAccessKey": secret.reveal()})
            }
            (Some(Provider::KeySecret), ..) => return lacks("`accessKey` and `secretKey`"),
            (Some(Provider::Profile), .., Some(profile)) => json!({"profile": profile}),
            (Some(Provider::Profile), ..) => return lacks("`profile`"),
            _ => Value::Null,
        };
        let (endpoint, path_style) = (self.endpoint_configuration_service, self.path_style_access_enabled);
        let service = json!({"region": self.region, "endpoint": endpoint, "pathStyle": path_style});
        bucket("s3", ("bucket", &self.bucket), merged([service, credentials]), self.store)
    }
}

/// Lists the objects of an S3 bucket. With a `checkpoint`, a later run takes only those that are new or have changed.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Iterator {
    #[serde(flatten)]
    bucket: Bucket,
    #[serde(flatten)]
    binding: Binding,
    /// Takes only keys that start with this. It stays part of the key.
    prefix: Option<String>,
    /// Takes only objects whose last step has a match of this regular expression.
    file_name_pattern: Option<String>,
}

preset!(Iterator: Iterator "s3-pipes-iterator" => StoreIterator,
    r#"{"bucket": "lake", "region": "eu-west-1", "prefix": "reports/", "fetcherId": "in", "emitterId": "out"}"#,
    |own| {
        let filter = json!({"prefix": own.prefix, "fileNamePattern": own.file_name_pattern});
        Ok(merged([own.bucket.expand()?, json!(own.binding), filter]))
    }
);

/// Gets documents from an S3 bucket.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fetcher {
    #[serde(flatten)]
    bucket: Bucket,
    #[serde(flatten)]
    fetching: Fetching,
    /// Goes before each key, with no `/` added. An iterator's keys have its own prefix already.
    prefix: Option<String>,
    /// A document of more bytes than this fails without being read. A negative number is no limit.
    max_length: Option<i64>,
    /// Has no effect: the spec's `retry` sets the waits.
    throttle_seconds: Option<Vec<u64>>,
}

preset!(Fetcher: Fetcher "s3-fetcher" => StoreFetcher, r#"{"bucket": "lake", "region": "eu-west-1"}"#,
    |own| {
        no_effect(&[("throttleSeconds", own.throttle_seconds.is_some())]);
        let limits = json!({"prefix": own.prefix, "maxLength": own.max_length.filter(|&length| length >= 0)});
        Ok(merged([own.fetching.expand(own.bucket.expand()?, "s3:"), limits]))
    }
);

/// Writes each result of a document pipeline as an object in an S3 bucket, replacing any that is there.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Emitter {
    #[serde(flatten)]
    bucket: Bucket,
    #[serde(flatten)]
    naming: Naming,
    /// Has no effect.
    spool_to_temp: Option<bool>,
}

preset!(Emitter: Emitter "s3-emitter" => StoreEmitter,
    r#"{"bucket": "lake", "region": "eu-west-1", "prefix": "results"}"#,
    |own| {
        no_effect(&[("spoolToTemp", own.spool_to_temp.is_some())]);
        Ok(own.naming.expand(own.bucket.expand()?, OnExists::Replace))
    }
);
