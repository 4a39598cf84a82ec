//! Tika's iterator, as `solr-source` under the shared mapping from rows to tuples.

use pipeyard_plugin::{Component, Kind, Preset, Result};
use pipeyard_tika::{Binding, no_effect};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    collection::CollectionOptions,
    source::{Selection, SolrSource},
};

/// Takes the keys of documents from an Apache Solr collection. With a `checkpoint`, a later run takes only keys that
/// are new.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SolrIterator {
    /// The stored field that holds each document's fetch key, which is also its id and its emit key.
    #[schemars(length(min = 1))]
    id_field: String,
    #[serde(flatten)]
    binding: Binding,
    /// Has no effect: documents are listed in the order of the collection's unique key.
    parsing_id_field: Option<String>,
    /// Has no effect.
    fail_count_field: Option<String>,
    /// Has no effect.
    size_field_name: Option<String>,
    /// Has no effect. To make fields metadata, use `solr-source` in a `source-pipes-iterator`.
    additional_fields: Option<Vec<String>>,
    #[serde(flatten)]
    #[schemars(with = "PassedOn")]
    source: Map<String, Value>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes the options that go to the source as they are")]
struct PassedOn {
    #[serde(flatten)]
    collection: CollectionOptions,
    #[serde(flatten)]
    selection: Selection,
}

impl Component for SolrIterator {
    const NAME: &str = "solr-pipes-iterator";
    const EXAMPLE: &str = r#"{"solrUrls": ["http://localhost:8983/solr"], "solrCollection": "docs", "idField": "id",
        "fetcherId": "in", "emitterId": "out"}"#;
    type Options = Self;
}

impl Preset for SolrIterator {
    const KIND: Kind = Kind::Iterator;

    fn expand(mut own: Self) -> Result<(&'static str, Value)> {
        no_effect(&[
            ("parsingIdField", own.parsing_id_field.is_some()),
            ("failCountField", own.fail_count_field.is_some()),
            ("sizeFieldName", own.size_field_name.is_some()),
            ("additionalFields", own.additional_fields.is_some_and(|fields| !fields.is_empty())),
        ]);
        // Here a mistake still gets its place in the spec.
        serde_json::from_value::<CollectionOptions>(own.source.clone().into())?.check()?;
        own.source.insert("fields".into(), json!([own.id_field]));
        let mut options = json!(own.binding);
        (options["source"], options["fetchKeyColumn"]) = (json!({SolrSource::NAME: own.source}), own.id_field.into());
        Ok(("source-pipes-iterator", options))
    }
}
