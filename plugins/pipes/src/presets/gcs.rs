use pipeyard_plugin::Result;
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
    /// Has no effect: a bucket's name is enough to find it.
    project_id: Option<String>,
    /// Options of `gcs-store`, such as `credentialsFile`. Without any, the application default credentials are used.
    #[serde(default)]
    store: StoreOptions,
}

impl Bucket {
    fn expand(self) -> Result<Value> {
        no_effect(&[("projectId", self.project_id.is_some())]);
        bucket("gs", ("bucket", &self.bucket), Value::Null, self.store)
    }
}

/// Lists the objects of a Google Cloud Storage bucket, except empty ones. With a `checkpoint`, a later run takes only
/// those that are new or have changed.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Iterator {
    #[serde(flatten)]
    bucket: Bucket,
    #[serde(flatten)]
    binding: Binding,
    /// Takes only names that start with this. It stays part of the key.
    prefix: Option<String>,
}

preset!(Iterator: Iterator "gcs-pipes-iterator" => StoreIterator,
    r#"{"bucket": "lake", "prefix": "reports/", "fetcherId": "in", "emitterId": "out"}"#,
    |own| Ok(merged([own.bucket.expand()?, json!(own.binding), json!({"prefix": own.prefix, "skipEmpty": true})]))
);

/// Gets documents from a Google Cloud Storage bucket.
#[derive(Deserialize, JsonSchema)]
pub struct Fetcher {
    #[serde(flatten)]
    bucket: Bucket,
    #[serde(flatten)]
    fetching: Fetching,
}

preset!(Fetcher: Fetcher "gcs-fetcher" => StoreFetcher, r#"{"bucket": "lake"}"#,
    |own| Ok(own.fetching.expand(own.bucket.expand()?, "gcs:"))
);

/// Writes each result of a document pipeline as an object in a Google Cloud Storage bucket, replacing any that is
/// there.
#[derive(Deserialize, JsonSchema)]
pub struct Emitter {
    #[serde(flatten)]
    bucket: Bucket,
    #[serde(flatten)]
    naming: Naming,
}

preset!(Emitter: Emitter "gcs-emitter" => StoreEmitter, r#"{"bucket": "lake", "prefix": "results"}"#,
    |own| Ok(own.naming.expand(own.bucket.expand()?, OnExists::Replace))
);
