//! Apache Tika's names and options for the generic components.

pub mod azure;
pub mod file_system;
pub mod gcs;
pub mod s3;
pub mod work_lists;

use pipeyard_plugin::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::store::{OnExists, StoreOptions};

/// Makes an options struct a preset. `$expand` gives the options of the component that it stands for.
macro_rules! preset {
    ($options:ident: $kind:ident $name:literal => $generic:ty, $example:literal, $expand:expr) => {
        impl pipeyard_plugin::Component for $options {
            const NAME: &str = $name;
            const EXAMPLE: &str = $example;
            type Options = Self;
        }

        impl pipeyard_plugin::Preset for $options {
            const KIND: pipeyard_plugin::Kind = pipeyard_plugin::Kind::$kind;

            fn expand(options: Self) -> pipeyard_plugin::Result<(&'static str, serde_json::Value)> {
                let expand: fn(Self) -> pipeyard_plugin::Result<serde_json::Value> = $expand;
                Ok((<$generic as pipeyard_plugin::Component>::NAME, expand(options)?))
            }
        }
    };
}
use preset;

/// The entries of all these objects, a later one winning, without those that are null.
fn merged<const COUNT: usize>(objects: [Value; COUNT]) -> Value {
    let entries = objects.into_iter().filter_map(|object| match object {
        Value::Object(entries) => Some(entries),
        _ => None,
    });
    Value::Object(entries.flatten().filter(|(_, value)| !value.is_null()).collect())
}

/// The `path` and `store` of a generic component. The user's own `store` options win.
fn bucket(scheme: &str, (option, name): (&str, &str), mapped: Value, own: StoreOptions) -> Result<Value> {
    if name.is_empty() || name.contains(['/', ':', '@']) {
        return Err(Error::option(option, format!("`{option}` must be a name alone; folders go in `prefix`")));
    }
    Ok(json!({"path": format!("{scheme}://{name}/"), "store": merged([mapped, own.into()])}))
}

// What the fetchers of all three clouds take.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Fetching {
    /// Adds each object's user metadata, with the cloud's name and a colon before each key. It does by default.
    extract_user_metadata: Option<bool>,
    /// Has no effect.
    spool_to_temp: Option<bool>,
}

impl Fetching {
    fn expand(&self, bucket: Value, metadata_prefix: &str) -> Value {
        pipeyard_tika::no_effect(&[("spoolToTemp", self.spool_to_temp.is_some())]);
        let prefix = (self.extract_user_metadata != Some(false)).then_some(metadata_prefix);
        merged([bucket, json!({"metadataPrefix": prefix})])
    }
}

// What the emitters of all three clouds take.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Naming {
    /// The folder for the results. A `/` joins it to each emit key.
    #[serde(default)]
    prefix: String,
    /// Added to each key after a dot, also for unpacked bytes. It is `json` by default; an empty one adds nothing.
    file_extension: Option<String>,
}

impl Naming {
    fn expand(&self, bucket: Value, on_exists: OnExists) -> Value {
        let path = format!("{}{}", bucket["path"].as_str().unwrap_or_default(), self.prefix);
        let extension = self.file_extension.as_deref().unwrap_or("json");
        merged([
            bucket,
            json!({"path": path, "fileExtension": extension, "extendUnpacked": true, "onExists": on_exists}),
        ])
    }
}
