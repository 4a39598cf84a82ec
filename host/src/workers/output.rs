//! A parsed container as its emitter wants it: Tika's list of maps, or a row for each document.

use arrow_array::{RecordBatch, StringArray};
use pipeyard_plugin::{
    Result,
    documents::{DocumentResult, ResultForm, Tuple, Values, batch, column, json_column},
    indexmap::IndexMap,
};

use super::{
    Status,
    extract::{CONTENT_TYPE, Node, RESOURCE_NAME},
    filters,
    protocol::{Setup, Task},
};
use crate::spec::tika::{MetadataFilter, ParseMode, SuffixStrategy};

const CONTENT: &str = "tk:content";
const LONGEST_ENDING: usize = 16;

type Failure = (Status, String);

pub fn too_large(limit: u64) -> Failure {
    let advice = "set a `writeLimit` to cut the text, or raise `pipes.maxIpcPayloadBytes`";
    (Status::PayloadLimitExceeded, format!("its result is larger than {limit} bytes; {advice}"))
}

/// By emitter.
pub fn batches(
    setup: &Setup,
    task: &Task,
    status: Status,
    mut nodes: Vec<Node>,
) -> Result<Result<Vec<(usize, RecordBatch)>, Failure>> {
    let (settings, tuple) = (&setup.spec.settings, &task.tuple);
    let mut batches = Vec::new();
    let unpacked = unpacked(task, &mut nodes);
    if !unpacked.is_empty() {
        let id = task.context.unpack_config.emitter.as_ref().unwrap_or(&setup.emitters[task.emitter].0);
        let Some(emitter) = setup.emitters.iter().position(|(known, takes_documents)| known == id && *takes_documents)
        else {
            return Ok(Err((Status::EmitterNotFound, format!("`{id}` is no emitter that can store unpacked bytes"))));
        };
        batches.push((emitter, DocumentResult::batch(&unpacked)?));
    }
    if matches!(settings.pipes.parse_mode, ParseMode::Concatenate | ParseMode::ContentOnly) {
        let texts: Vec<&str> = nodes.iter().map(|node| node.text.trim_end()).filter(|text| !text.is_empty()).collect();
        nodes[0].text = texts.iter().map(|text| format!("{text}\n")).collect::<Vec<_>>().join("\n");
        nodes.truncate(1);
    }
    let main = match setup.emitters[task.emitter].1 {
        true if settings.pipes.parse_mode == ParseMode::ContentOnly => {
            DocumentResult::batch(&[result(tuple, ResultForm::Text, nodes.swap_remove(0).text.into())])?
        }
        true => as_maps(tuple, &settings.filters, nodes)?,
        false => as_rows(tuple, &settings.filters, status, nodes)?,
    };
    if pipeyard_plugin::batch_bytes(&main) as u64 > settings.pipes.max_ipc_payload_bytes {
        return Ok(Err(too_large(settings.pipes.max_ipc_payload_bytes)));
    }
    batches.push((task.emitter, main));
    Ok(Ok(batches))
}

/// All that is known of a document whose worker died.
pub fn notice(tuple: &Tuple, status: Status, as_documents: bool) -> Result<RecordBatch> {
    let mut node = Node::default();
    node.set("tk:pipes-result", status);
    if as_documents { as_maps(tuple, &[], vec![node]) } else { as_rows(tuple, &[], status, vec![node]) }
}

fn result(tuple: &Tuple, form: ResultForm, bytes: bytes::Bytes) -> DocumentResult {
    DocumentResult { id: tuple.id.clone(), key: tuple.emit_key().into(), form, bytes, again: tuple.again == Some(true) }
}

/// Named by number, so that no name inside an archive can steer where they go.
fn unpacked(task: &Task, nodes: &mut [Node]) -> Vec<DocumentResult> {
    let config = &task.context.unpack_config;
    let one = |(id, node): (usize, &mut Node)| {
        let ending = node.get(RESOURCE_NAME).and_then(|name| name.rsplit_once('.')).map(|(_, ending)| ending);
        let is_plain = |ending: &&str| {
            (1..=LONGEST_ENDING).contains(&ending.len()) && ending.chars().all(|c| c.is_ascii_alphanumeric())
        };
        let ending = ending.filter(is_plain).filter(|_| config.suffix_strategy == SuffixStrategy::Existing);
        let ending = ending.map(|ending| format!(".{ending}")).unwrap_or_default();
        let key = format!("{}-embed/{id:0width$}{ending}", task.tuple.emit_key(), width = config.zero_pad_name);
        Some(DocumentResult { key, ..result(&task.tuple, ResultForm::Unpacked, node.bytes.take()?) })
    };
    nodes.iter_mut().enumerate().filter_map(one).collect()
}

fn map(tuple: &Tuple, filters: &[MetadataFilter], node: Node) -> IndexMap<String, Values> {
    let filtered = filters.iter().fold(node.metadata, |metadata, filter| filters::apply(filter, metadata));
    let filtered =
        filtered.into_iter().filter(|(_, values)| !values.is_empty()).map(|(key, values)| (key, values.into()));
    let own = tuple.metadata.iter().flatten().filter(|_| node.path.is_empty());
    filtered.chain(own.map(|(key, values)| (key.clone(), values.as_slice().to_vec().into()))).collect()
}

fn as_maps(tuple: &Tuple, filters: &[MetadataFilter], nodes: Vec<Node>) -> Result<RecordBatch> {
    let with_text = |mut node: Node| {
        if !node.text.is_empty() {
            node.metadata.insert(CONTENT.into(), vec![std::mem::take(&mut node.text)]);
        }
        map(tuple, filters, node)
    };
    let json = serde_json::to_vec(&nodes.into_iter().map(with_text).collect::<Vec<_>>())?;
    DocumentResult::batch(&[result(tuple, ResultForm::Maps, json.into())])
}

fn as_rows(tuple: &Tuple, filters: &[MetadataFilter], status: Status, nodes: Vec<Node>) -> Result<RecordBatch> {
    let repeated =
        |name, value: &str| column(name, StringArray::from_iter_values(std::iter::repeat_n(value, nodes.len())));
    let each = |name, get: fn(&Node) -> Option<&str>| column(name, nodes.iter().map(get).collect::<StringArray>());
    let status = repeated("status", &status.to_string());
    let mut columns = vec![
        repeated("id", &tuple.id),
        repeated("key", tuple.emit_key()),
        each("embedded_path", |node| Some(node.path.as_str()).filter(|path| !path.is_empty())),
        each("content_type", |node| node.get(CONTENT_TYPE)),
        each("content", |node| Some(&node.text)),
    ];
    let metadata = nodes.into_iter().map(|node| serde_json::to_string(&map(tuple, filters, node)).map(Some));
    columns.extend([json_column("metadata", metadata.collect::<Result<_, _>>()?), status]);
    batch(columns)
}
