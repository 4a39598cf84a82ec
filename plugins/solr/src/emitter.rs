//! Results as Solr documents, many to a request.

use arrow_array::RecordBatch;
use indexmap::IndexMap;
use pipeyard_net::http::{Method, Request};
use pipeyard_plugin::{
    Commit, Component, Emitter, EmitterPlan, EmitterStart, Encode, Encoded, Host, Reject, Result, RunFacts,
    documents::{DocumentResult, Values},
};
use pipeyard_tika::fingerprint;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    collection::{Collection, CollectionOptions},
    javabin::{Body, Document, Value},
};

const BLOCK_BYTES: usize = 2 << 20;
const JAVABIN: &str = "application/javabin";
const MOST_ANSWER_BYTES: usize = 1 << 20;
/// Solr acts on these, so a document's own metadata must not set them.
const STEERING_FIELDS: [&str; 6] =
    ["_version_", "_root_", "_route_", "_childDocuments_", "_nest_path_", "_nest_parent_"];

/// Indexes each result of a document pipeline in Apache Solr, under its emit key, with a field for each metadata key.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    #[serde(flatten)]
    collection: CollectionOptions,
    #[serde(flatten)]
    layout: Layout,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Layout {
    /// The collection's unique key, which gets the emit key.
    #[schemars(length(min = 1))]
    id_field: String,
    /// Where embedded documents go.
    attachment_strategy: Attachments,
    /// What to do about a document of the same id.
    update_strategy: Update,
    /// Under `parent-child`, the field that holds the embedded documents.
    #[schemars(length(min = 1))]
    embedded_file_field_name: String,
    /// Solr makes results searchable within this many milliseconds; -1 leaves that to its own settings.
    #[schemars(range(min = -1))]
    commit_within: i32,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            id_field: "id".into(),
            attachment_strategy: Attachments::ParentChild,
            update_strategy: Update::Add,
            embedded_file_field_name: "embedded".into(),
            commit_within: 1000,
        }
    }
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Attachments {
    /// They are nested in their container.
    ParentChild,
    /// Each is a document of its own.
    SeparateDocuments,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Update {
    /// It is replaced.
    Add,
    /// It gets the result's fields and keeps its others. If there is none, the document fails.
    #[serde(rename = "update-must-exist")]
    MustExist,
    /// It stays, and the document fails, unless it is this pipeline's result of a document that changed.
    #[serde(rename = "update-must-not-exist")]
    MustNotExist,
}

/// The update commands for one result.
pub struct Commands {
    body: Body,
    row: RecordBatch,
}

impl Layout {
    fn commands(&self, result: &DocumentResult) -> Result<Body> {
        let mut maps = pipeyard_tika::maps(result)?.into_iter();
        let mut parent = self.fields(maps.next().unwrap_or_default());
        // The hash keeps `a`'s first child apart from a document whose key is `a-1`.
        let family = format!("{}-{:08x}-", result.key, fingerprint(&[result.key.as_bytes()]) as u32);
        let child = |(index, map): (usize, _)| self.document(format!("{family}{}", index + 1), self.fields(map));
        let mut children: Vec<Document> = maps.enumerate().map(child).collect();
        let is_nested = self.attachment_strategy == Attachments::ParentChild;
        let is_partial = self.update_strategy == Update::MustExist;
        if is_nested && (!children.is_empty() || (is_partial && result.again)) {
            let nested = Value::List(children.drain(..).map(Value::Child).collect());
            parent.retain(|(name, _)| *name != self.embedded_file_field_name);
            parent.push((self.embedded_file_field_name.clone(), nested));
        }
        if is_partial {
            parent = parent.into_iter().map(|(name, value)| (name, Value::Set(value.into()))).collect();
            parent.push(("_version_".into(), Value::Long(1)));
        } else if self.update_strategy == Update::MustNotExist && !result.again {
            parent.push(("_version_".into(), Value::Long(-1)));
        }

        // It may have fewer children than before. What follows the braces is taken letter for letter.
        let stale = (result.again && !is_nested).then(|| format!("{{!prefix f={}}}{family}", self.id_field));
        // The container goes first, so that nothing else happens if Solr refuses it.
        let mut body = Body::default();
        body.request(&[self.document(result.key.clone(), parent)], stale.as_slice(), self.commit_within);
        if !children.is_empty() {
            body.request(&children, &[], self.commit_within);
        }
        Ok(body)
    }

    fn fields(&self, map: IndexMap<String, Values>) -> Document {
        let is_free = |name: &String| *name != self.id_field && !STEERING_FIELDS.contains(&name.as_str());
        let value = |values| match values {
            Values::One(text) => Value::Text(text),
            Values::Many(texts) => Value::List(texts.into_iter().map(Value::Text).collect()),
        };
        map.into_iter().filter(|(name, _)| is_free(name)).map(|(name, values)| (name, value(values))).collect()
    }

    fn document(&self, id: String, fields: Document) -> Document {
        [(self.id_field.clone(), Value::Text(id))].into_iter().chain(fields).collect()
    }
}

impl Encode for Layout {
    type Block = Vec<Commands>;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Encoded<Vec<Commands>>> {
        let (mut block, mut rejects) = (Vec::new(), Vec::new());
        for batch in &batches {
            for (row, result) in DocumentResult::all(batch)?.iter().enumerate() {
                match self.commands(result) {
                    Ok(body) => block.push(Commands { body, row: batch.slice(row, 1) }),
                    Err(error) => rejects.push(Reject::row(batch, row, error.to_string()).of_kind("not a document")),
                }
            }
        }
        // The rows take as much again.
        Ok(Encoded { bytes: block.iter().map(|commands| 2 * commands.body.0.len()).sum(), block, rejects })
    }
}

pub struct SolrEmitter {
    collection: Collection,
    update: Request,
    /// Solr keeps what came before a document that it refuses. Sent again, that would conflict with itself.
    one_at_a_time: bool,
}

impl Component for SolrEmitter {
    const NAME: &str = "solr-emitter";
    const EXAMPLE: &str = r#"{"solrUrls": ["http://localhost:8983/solr"], "solrCollection": "docs"}"#;
    type Options = Options;
}

impl Emitter for SolrEmitter {
    type Encoder = Layout;

    fn plan(options: &Options, _: &RunFacts, _: &Host) -> Result<EmitterPlan> {
        let conflicts = options.layout.update_strategy == Update::MustNotExist;
        Ok(EmitterPlan {
            location: options.collection.check()?,
            commit: if conflicts { Commit::Immediate } else { Commit::Idempotent },
            commit_limit: conflicts.then(|| "cannot tell its own earlier documents from others' that exist".into()),
            block_bytes: BLOCK_BYTES,
            documents: true,
            waits: true,
            ..EmitterPlan::default()
        })
    }

    fn open(options: &Options, _: EmitterStart, host: &Host) -> Result<(Self, Layout)> {
        let collection = options.collection.connect(host)?;
        let (update, mut nothing) = (collection.request(Method::POST, "update?wt=json")?, Body::default());
        // A wrong collection or password shows before any document is parsed.
        nothing.request(&[], &[], -1);
        let probe = update.clone().with_body(JAVABIN, nothing.0);
        collection.client.exchange(&probe, |response| collection.success(response)?.bytes(MOST_ANSWER_BYTES))?;
        let one_at_a_time = options.layout.update_strategy == Update::MustNotExist;
        Ok((Self { collection, update, one_at_a_time }, options.layout.clone()))
    }

    fn write(&mut self, block: Vec<Commands>) -> Result<Vec<Reject>> {
        let mut rejects = Vec::new();
        for results in block.chunks(if self.one_at_a_time { 1 } else { usize::MAX }) {
            self.send(results, &mut rejects)?;
        }
        Ok(rejects)
    }
}

impl SolrEmitter {
    /// Halves what Solr refuses until the results at fault stand alone.
    fn send(&self, results: &[Commands], rejects: &mut Vec<Reject>) -> Result<()> {
        let bodies: Vec<&[u8]> = results.iter().map(|result| result.body.0.as_slice()).collect();
        let request = self.update.clone().with_body(JAVABIN, bodies.concat());
        let refusal = self.collection.client.exchange(&request, |mut response| {
            let status = response.status();
            if !matches!(status.as_u16(), 400 | 409 | 413) {
                return self.collection.success(response)?.bytes(MOST_ANSWER_BYTES).map(|_| None);
            }
            let answer = response.bytes(MOST_ANSWER_BYTES).ok().and_then(|body| serde_json::from_slice(&body).ok());
            Ok(Some(cause(&answer.unwrap_or_default()).unwrap_or_else(|| status.to_string())))
        })?;
        match (refusal, results) {
            (None, _) => {}
            (Some(cause), [result]) => {
                rejects.push(Reject::rows(result.row.clone(), format!("Solr refused it: {cause}")).of_kind("refused"));
            }
            (Some(_), _) => results.chunks(results.len().div_ceil(2)).try_for_each(|half| self.send(half, rejects))?,
        }
        Ok(())
    }
}

/// Solr's message may quote a whole text.
fn cause(answer: &serde_json::Value) -> Option<String> {
    let message = answer["error"]["msg"].as_str()?.split_whitespace().collect::<Vec<_>>().join(" ");
    let advice = if message.contains("unknown field") {
        "; add it to the schema or filter it out with `metadata-filters`: Solr guesses no fields for nested documents"
    } else if message.contains("Error adding field") {
        "; give the field a type that takes any text, or filter it out with `metadata-filters`"
    } else {
        ""
    };
    Some(format!("{message:.500}{advice}"))
}
