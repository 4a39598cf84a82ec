//! The keys of a spec. Components' own options are their plugins' business.

use std::path::PathBuf;

use pipeyard_plugin::{
    Mistake,
    options::{self, child_pointer},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

/// A Pipeyard pipeline: one source, any transforms, and the emitters that get every record.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct SpecFile {
    /// For editors: the file that `pipeyard schema` wrote.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Where the records come from: `{"NAME-source": {options}}`.
    #[serde(rename = "source")]
    _source: Value,
    /// What is done to them, in order: a list of `{"NAME-transform": {options}}`.
    #[serde(rename = "transforms")]
    _transforms: Vec<Value>,
    /// Where they go, by an id of your choice: `{"ID": {"NAME-emitter": {options}}}`.
    #[serde(rename = "emitters")]
    _emitters: Map<String, Value>,
    /// Saves progress, so that a killed run resumes and a later run takes only what is new.
    checkpoint: Option<Checkpoint>,
    /// What becomes of bad records.
    on_error: OnError,
    /// How outages are waited out.
    retry: Retry,
    /// Folders to search for plugins, after those of `--plugins`.
    plugin_roots: Option<Folders>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Folders {
    One(PathBuf),
    Many(Vec<PathBuf>),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// The state file. It is made on the first run.
    #[schemars(length(min = 1))]
    pub path: PathBuf,
    /// The time between checkpoints.
    #[serde(default = "Checkpoint::default_interval_ms")]
    #[schemars(range(min = 1))]
    pub interval_ms: u64,
}

impl Checkpoint {
    pub fn default_interval_ms() -> u64 {
        1000
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OnError {
    pub policy: Policy,
    /// The dead-letter queue's file.
    #[schemars(length(min = 1))]
    pub path: Option<PathBuf>,
    /// The run fails once it has rejected more records than this.
    pub max_rejects: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// The first bad record fails the run.
    #[default]
    Fail,
    /// Bad records are counted and dropped.
    Skip,
    /// Bad records are kept in the queue at `path`, to be replayed.
    DeadLetter,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Retry {
    /// How long one outage may last before the run fails.
    pub budget_ms: u64,
    /// The first wait. Each later one is twice as long.
    #[schemars(range(min = 1))]
    pub first_wait_ms: u64,
    /// The longest wait.
    #[schemars(range(min = 1))]
    pub max_wait_ms: u64,
}

impl Default for Retry {
    fn default() -> Self {
        Self { budget_ms: 120_000, first_wait_ms: 200, max_wait_ms: 5000 }
    }
}

#[derive(Clone)]
pub struct ComponentSpec {
    pub name: String,
    pub options: Value,
    /// Of its options, in the spec.
    pub pointer: String,
}

/// As much of a spec as makes sense. It may be run only if reading it added no mistake.
pub struct Spec {
    pub source: Option<ComponentSpec>,
    pub transforms: Vec<ComponentSpec>,
    pub emitters: Vec<(String, ComponentSpec)>,
    pub checkpoint: Option<Checkpoint>,
    pub on_error: OnError,
    pub retry: Retry,
    pub plugin_roots: Vec<PathBuf>,
}

impl Spec {
    pub fn read(value: &Value, mistakes: &mut Vec<Mistake>) -> Self {
        let file = settings(value, mistakes);
        let mut note = |pointer: &str, message: &str| {
            mistakes.push(Mistake { pointer: pointer.into(), message: message.into() });
        };
        let mut component = |value: &Value, pointer: String| {
            let only = value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter().next());
            if only.is_none() {
                note(&pointer, r#"a component is written `{"component-name": {options}}`, with one name"#);
            }
            only.map(|(name, options)| ComponentSpec {
                name: name.clone(),
                options: options.clone(),
                pointer: child_pointer(&pointer, name),
            })
        };
        let source = value.get("source").and_then(|source| component(source, "/source".into()));
        let transforms = value["transforms"].as_array().into_iter().flatten().enumerate();
        let transforms = transforms.filter_map(|(at, step)| component(step, format!("/transforms/{at}"))).collect();
        let listed = || value["emitters"].as_object().into_iter().flatten();
        let emitters = listed()
            .filter_map(|(id, emitter)| Some((id.clone(), component(emitter, child_pointer("/emitters", id))?)))
            .collect();

        if value.get("source").is_none() {
            note("", r#"the spec needs a `source`, as in `"source": {"csv-source": {"path": "in.csv"}}`"#);
        }
        for (id, _) in listed() {
            if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
                note(&child_pointer("/emitters", id), "an emitter's id has only letters, digits, `.`, `_` and `-`");
            }
        }
        match (file.on_error.policy, &file.on_error.path, &file.checkpoint) {
            (Policy::DeadLetter, None, _) => note("/on-error", "`dead-letter` needs a `path` for its queue"),
            (_, Some(queue), Some(checkpoint)) if *queue == checkpoint.path => {
                note("/on-error/path", "the dead-letter queue and the checkpoint need different files");
            }
            _ => {}
        }
        let plugin_roots = match file.plugin_roots {
            Some(Folders::One(folder)) => vec![folder],
            Some(Folders::Many(folders)) => folders,
            None => Vec::new(),
        };
        let SpecFile { checkpoint, on_error, retry, .. } = file;
        Self { source, transforms, emitters, checkpoint, on_error, retry, plugin_roots }
    }
}

/// Parses each key alone, so that a mistake in one leaves the others for the checks that follow.
fn settings(value: &Value, mistakes: &mut Vec<Mistake>) -> SpecFile {
    let Some(keys) = value.as_object() else {
        mistakes.push(Mistake { pointer: String::new(), message: "a spec is a JSON object".into() });
        return SpecFile::default();
    };
    options::parse(value).unwrap_or_else(|error| {
        mistakes.extend_from_slice(error.mistakes());
        let alone = |key: &String, value: &Value| Value::Object(Map::from_iter([(key.clone(), value.clone())]));
        let sound = keys.iter().filter(|(key, value)| options::parse::<SpecFile>(&alone(key, value)).is_ok());
        options::parse(&sound.map(|(key, value)| (key.clone(), value.clone())).collect()).unwrap_or_default()
    })
}
