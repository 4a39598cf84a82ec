use pipeyard_plugin::{Error, Result};
use pipeyard_tika::Binding;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{merged, preset};
use crate::store::{OnExists, StoreEmitter, StoreFetcher, StoreIterator};

/// Lists the files under a local folder, hidden ones too. Links to folders are not followed. With a `checkpoint`, a
/// later run takes only files that are new or have changed.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Iterator {
    /// The folder. A document's key is its path below this.
    #[schemars(length(min = 1))]
    base_path: String,
    #[serde(flatten)]
    binding: Binding,
    /// Lists the folder once beforehand, so that progress has a total. It does by default.
    count_total: Option<bool>,
}

preset!(Iterator: Iterator "file-system-pipes-iterator" => StoreIterator,
    r#"{"basePath": "documents", "fetcherId": "in", "emitterId": "out"}"#,
    |own| Ok(merged([json!(own.binding), json!({"path": own.base_path, "countTotal": own.count_total != Some(false)})]))
);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Folder {
    /// The folder that keys start from. None can lead out of it, by `..`, an absolute path or a link.
    #[schemars(length(min = 1))]
    base_path: Option<String>,
    /// Without a `basePath`, lets a key name any file.
    #[serde(default)]
    allow_absolute_paths: bool,
}

impl Folder {
    fn expand(&self) -> Result<Value> {
        if self.base_path.is_none() && !self.allow_absolute_paths {
            let message = "give `basePath`, or set `allowAbsolutePaths` to let keys name any file";
            return Err(Error::option("basePath", message));
        }
        Ok(json!({"path": self.base_path, "allowAbsolutePaths": self.allow_absolute_paths}))
    }
}

/// Gets documents from local files.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fetcher {
    #[serde(flatten)]
    folder: Folder,
    /// Adds `fs:created`, `fs:modified` and `fs:accessed`.
    #[serde(default)]
    extract_file_system_metadata: bool,
}

preset!(Fetcher: Fetcher "file-system-fetcher" => StoreFetcher, r#"{"basePath": "documents"}"#,
    |own| Ok(merged([own.folder.expand()?, json!({"fileTimes": own.extract_file_system_metadata})]))
);

/// Writes each result of a document pipeline as a local file, which appears whole or not at all.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Emitter {
    #[serde(flatten)]
    folder: Folder,
    /// Added to each key after a dot, except for unpacked bytes: `json` turns `a.pdf` into `a.pdf.json`. None by
    /// default.
    file_extension: Option<String>,
    /// What to do about a file that is there already, unless it is this pipeline's result of a document that changed.
    #[serde(default)]
    on_exists: OnExists,
    /// Indents the JSON, and sorts its keys with the content last.
    #[serde(default)]
    pretty_print: bool,
}

preset!(Emitter: Emitter "file-system-emitter" => StoreEmitter, r#"{"basePath": "results", "fileExtension": "json"}"#,
    |own| {
        let files = json!({
            "fileExtension": own.file_extension, "onExists": own.on_exists, "prettyPrint": own.pretty_print,
        });
        Ok(merged([own.folder.expand()?, files]))
    }
);
