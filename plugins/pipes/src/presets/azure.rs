use pipeyard_plugin::{Error, Result, Secret};
use pipeyard_tika::{Binding, no_effect};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fetching, Naming, bucket, merged, preset};
use crate::store::{OnExists, StoreEmitter, StoreFetcher, StoreIterator, StoreOptions};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Container {
    /// The container's name. It is required.
    container: Option<String>,
    /// The account's URL, such as `https://ACCOUNT.blob.core.windows.net`.
    endpoint: Option<String>,
    /// A shared access signature.
    sas_token: Option<Secret>,
    /// More options of `azure-store`, such as `accountKey`.
    #[serde(default)]
    store: StoreOptions,
}

impl Container {
    fn expand(self) -> Result<Value> {
        let missing =
            "the option `container` is missing; keys that carry their own connection string are not supported";
        let name = self.container.ok_or_else(|| Error::option("container", missing))?;
        let account = json!({"endpoint": self.endpoint, "sasToken": self.sas_token.as_ref().map(Secret::reveal)});
        bucket("az", ("container", &name), account, self.store)
    }
}

/// Lists the blobs of an Azure container, except empty ones. With a `checkpoint`, a later run takes only those that are
/// new or have changed.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Iterator {
    #[serde(flatten)]
    container: Container,
    #[serde(flatten)]
    binding: Binding,
    /// Takes only names that start with this. It stays part of the key.
    prefix: Option<String>,
    /// Has no effect.
    timeout_millis: Option<u64>,
}

preset!(Iterator: Iterator "az-blob-pipes-iterator" => StoreIterator,
    r#"{"endpoint": "https://lake.blob.core.windows.net", "container": "reports", "sasToken": "${SAS_TOKEN}",
        "fetcherId": "in", "emitterId": "out"}"#,
    |own| {
        no_effect(&[("timeoutMillis", own.timeout_millis.is_some())]);
        Ok(merged([own.container.expand()?, json!(own.binding), json!({"prefix": own.prefix, "skipEmpty": true})]))
    }
);

/// Gets documents from an Azure container.
#[derive(Deserialize, JsonSchema)]
pub struct Fetcher {
    #[serde(flatten)]
    container: Container,
    #[serde(flatten)]
    fetching: Fetching,
}

preset!(Fetcher: Fetcher "az-blob-fetcher" => StoreFetcher,
    r#"{"endpoint": "https://lake.blob.core.windows.net", "container": "reports", "sasToken": "${SAS_TOKEN}"}"#,
    |own| Ok(own.fetching.expand(own.container.expand()?, "az-blob:"))
);

/// Writes each result of a document pipeline as a blob in an Azure container.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Emitter {
    #[serde(flatten)]
    container: Container,
    #[serde(flatten)]
    naming: Naming,
    /// Replaces a blob that is there already. By default its document fails.
    #[serde(default)]
    overwrite_existing: bool,
}

preset!(Emitter: Emitter "az-blob-emitter" => StoreEmitter,
    r#"{"endpoint": "https://lake.blob.core.windows.net", "container": "results", "sasToken": "${SAS_TOKEN}"}"#,
    |own| {
        let on_exists = if own.overwrite_existing { OnExists::Replace } else { OnExists::Exception };
        Ok(own.naming.expand(own.container.expand()?, on_exists))
    }
);
