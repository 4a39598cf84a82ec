//! One tuple, from its fetcher through the parsers of the document and of everything in it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use pipeyard_plugin::{
    Document, EmbeddedSink, EmbeddedSinkHandle, ErrorKind, Metadata, ParseSettings, ParserHandle, Result,
    documents::{Fetch, FetcherHandle},
};

use super::{
    Answer, Status, output,
    protocol::{Setup, Task},
};
use crate::{
    registry::Services,
    spec::tika::{OnParseException, ParseContext, ParseMode},
};

pub const CONTENT_TYPE: &str = "Content-Type";
pub const RESOURCE_NAME: &str = "tk:resource-name";
const ANY_TYPE: &str = "*/*";
const UNKNOWN_TYPE: &str = "application/octet-stream";
const DEFAULT_DEPTH: u64 = 16;
/// What a worker's stack holds, whatever the spec allows.
const GREATEST_DEPTH: u64 = 256;
const DEFAULT_COUNT: u64 = 100_000;
const DEFAULT_BYTES: u64 = 4 << 30;

/// Tells the host that the worker is getting on.
pub type Pulse = Arc<dyn Fn() -> Result<()> + Send + Sync>;

struct OpenParser {
    name: String,
    content_types: Vec<String>,
    handle: ParserHandle,
}

pub struct Extractor {
    setup: Setup,
    fetchers: HashMap<String, FetcherHandle>,
    parsers: Vec<OpenParser>,
    /// One document must leave the worker room to parse it.
    largest_document: u64,
    pulse: Pulse,
}

/// The container, or one document in it.
#[derive(Default)]
pub struct Node {
    /// As in `/mail.eml/notes.txt`; empty for the container.
    pub path: String,
    pub metadata: Metadata,
    pub text: String,
    /// For the parse mode `unpack`.
    pub bytes: Option<Bytes>,
}

impl Node {
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.metadata.insert(key.into(), vec![value.to_string()]);
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.first().map(String::as_str)
    }
}

/// What has been found in one container so far.
#[derive(Default)]
struct Tree {
    /// Each before those that are in it, so its index is its embedded id.
    nodes: Vec<Node>,
    embedded_bytes: u64,
    kept_bytes: u64,
    characters: u64,
    text_bytes: u64,
    /// No more embedded documents are wanted.
    closed: bool,
    failure: Option<(Status, String)>,
    /// A parser's panic, which the parsers around it must not swallow.
    panic: Option<pipeyard_plugin::Error>,
}

/// Where in the tree a parser's embedded documents go.
#[derive(Clone)]
struct Branch {
    extractor: Arc<Extractor>,
    context: Arc<ParseContext>,
    tree: Arc<Mutex<Tree>>,
    began: Instant,
    depth: u64,
    path: String,
    id_path: String,
}

impl Extractor {
    pub fn new(services: &Services, setup: Setup, pulse: Pulse) -> Result<Self> {
        let fetchers = setup.spec.fetchers.iter().map(|(id, spec)| Ok((id.clone(), services.fetcher(spec)?)));
        let parsers = setup.spec.parsers.iter().map(|spec| {
            let content_types = services.registry.find(&spec.name, None)?.info.content_types.clone();
            Ok(OpenParser { name: spec.name.clone(), content_types, handle: services.parser(spec)? })
        });
        let (fetchers, mut parsers) = (fetchers.collect::<Result<_>>()?, parsers.collect::<Result<Vec<_>>>()?);
        parsers.sort_by_key(|parser| parser.takes(ANY_TYPE));
        let largest_document = setup.spec.settings.pipes.memory_bytes().unwrap_or(u64::MAX) / 2;
        Ok(Self { setup, fetchers, parsers, largest_document, pulse })
    }

    /// An error is an outage, or a plugin's panic.
    pub fn extract(self: &Arc<Self>, task: Task) -> Result<Answer> {
        let (began, tuple) = (Instant::now(), &task.tuple);
        let mut fetch = Fetch::default();
        let end = |end: Option<i64>| u64::try_from(end?).ok();
        (fetch.key, fetch.max_bytes) = (tuple.fetch_key.clone(), self.largest_document);
        fetch.range = end(tuple.fetch_range_start).zip(end(tuple.fetch_range_end));
        let fetched = match self.fetchers[&tuple.fetcher].fetch(&fetch) {
            Err(error) if !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Panic) => {
                return Ok((Status::FetchException, Some(error.to_string()), Vec::new()));
            }
            fetched => fetched?,
        };
        (self.pulse)()?;

        let mut container = Node { metadata: fetched.metadata, ..Node::default() };
        let hint = |key: &str| {
            let given = tuple.metadata.as_ref().and_then(|metadata| metadata.get(key)?.as_slice().first());
            given.map(String::as_str).or(container.get(key)).map(String::from)
        };
        let last_step = tuple.fetch_key.rsplit('/').next().map(String::from);
        let document = Document {
            bytes: fetched.bytes,
            name: hint(RESOURCE_NAME).or(last_step),
            content_type: hint(CONTENT_TYPE),
        };
        container.set("tk:embedded-depth", 0);
        let (extractor, context) = (self.clone(), Arc::new(task.context.clone()));
        let root = Branch {
            extractor,
            context,
            tree: Arc::default(),
            began,
            depth: 0,
            path: String::new(),
            id_path: String::new(),
        };
        let error = root.add(container, &document)?;

        let mut tree = std::mem::take(&mut *root.tree.lock());
        if let Some(panic) = tree.panic {
            return Err(panic);
        }
        let (mut status, error) = match tree.failure.or(error.map(|error| (Status::EmitSuccessParseException, error))) {
            Some((status, error)) => (status, Some(error)),
            None => (Status::EmitSuccess, None),
        };
        let skips = match &tuple.on_parse_exception {
            Some(choice) => choice.eq_ignore_ascii_case("skip"),
            None => self.setup.spec.settings.pipes.on_parse_exception == OnParseException::Skip,
        };
        if status == Status::EmitSuccessParseException && skips {
            status = Status::ParseExceptionNoEmit;
        }
        if !matches!(status, Status::EmitSuccess | Status::EmitSuccessParseException | Status::PartialTimeout) {
            return Ok((status, error, Vec::new()));
        }
        if let Some(error) = &error {
            tree.nodes[0].set("tk:exception:container-exception", error);
        }
        match output::batches(&self.setup, &task, status, tree.nodes)? {
            Ok(batches) => Ok((status, error, batches)),
            Err((status, error)) => Ok((status, Some(error), Vec::new())),
        }
    }

    fn detect(&self, document: &Document) -> Result<String> {
        for parser in &self.parsers {
            if let Some(found) = parser.handle.detect(document)? {
                return Ok(found);
            }
        }
        Ok(UNKNOWN_TYPE.into())
    }
}

impl OpenParser {
    fn takes(&self, content_type: &str) -> bool {
        let plain = content_type.split(';').next().unwrap_or_default().trim();
        self.content_types.iter().any(|known| known.eq_ignore_ascii_case(plain))
    }
}

impl Tree {
    /// Flags the container, and fails it too if `failure` says why.
    fn flag(&mut self, flag: &str, failure: Option<String>) {
        self.nodes[0].set(&format!("tk:exception:{flag}"), true);
        if let Some(error) = failure {
            self.failure.get_or_insert((Status::EmitSuccessParseException, error));
        }
    }
}

/// A limit's value, and what to report if it is reached. The user who set one expects it; a default is news.
fn limit(name: &str, given: Option<i64>, default: u64, throws: bool) -> (u64, impl Fn() -> Option<String>) {
    let value = given.map_or(default, |given| u64::try_from(given).unwrap_or(u64::MAX));
    let advice = move || format!("some of its embedded documents were left out: `embedded-limits.{name}` is {value}");
    (value, move || (throws || given.is_none()).then(advice))
}

impl Branch {
    /// Parses the document at this place in the tree. Gives what is wrong with it, if anything.
    fn add(&self, mut node: Node, document: &Document) -> Result<Option<String>> {
        let settings = &self.extractor.setup.spec.settings;
        let content_type = self.extractor.detect(document)?;
        node.set(CONTENT_TYPE, &content_type);
        node.set("Content-Length", document.bytes.0.len());
        if let Some(name) = &document.name {
            node.metadata.entry(RESOURCE_NAME.into()).or_insert_with(|| vec![name.clone()]);
        }
        let index = self.keep(node, &document.bytes.0);
        let parsers = || self.extractor.parsers.iter().filter(|_| settings.pipes.parse_mode != ParseMode::NoParse);
        let parser = parsers().find(|parser| parser.takes(&content_type));
        let Some(parser) = parser.or_else(|| parsers().find(|parser| parser.takes(ANY_TYPE))) else { return Ok(None) };

        let write_limit = u64::try_from(settings.handler.write_limit).ok();
        let characters_left = || write_limit.map(|limit| limit.saturating_sub(self.tree.lock().characters));
        let mut asked = ParseSettings::default();
        asked.markup = settings.handler.kind.markup();
        asked.write_limit = Some(characters_left().unwrap_or(u64::MAX).min(settings.pipes.max_ipc_payload_bytes));
        let charset = document
            .content_type
            .as_deref()
            .and_then(|claimed| claimed.split_once(';'))
            .map(|(_, parameters)| parameters);
        let content_type = match charset.filter(|_| !content_type.contains(';')) {
            Some(parameters) => format!("{content_type};{parameters}"),
            None => content_type,
        };
        let document = Document { content_type: Some(content_type), ..document.clone() };
        let parsed = match parser.handle.parse(&document, &asked, &EmbeddedSinkHandle::new(self.clone())) {
            Err(error) if error.kind() != ErrorKind::Panic => return Ok(Some(error.to_string())),
            parsed => parsed?,
        };

        let mut text = String::from_utf8_lossy(&parsed.text.0).into_owned();
        let cut = characters_left().and_then(|left| text.char_indices().nth(usize::try_from(left).ok()?));
        let mut tree = self.tree.lock();
        if let Some((cut, _)) = cut {
            text.truncate(cut);
            tree.nodes[index].set("tk:exception:write-limit-reached", true);
            tree.flag("write-limit-reached", None);
            tree.closed |= settings.handler.throw_on_write_limit_reached;
        }
        tree.characters += write_limit.map_or(0, |_| text.chars().count() as u64);
        tree.text_bytes += text.len() as u64;
        if tree.text_bytes > settings.pipes.max_ipc_payload_bytes {
            (tree.closed, tree.failure) = (true, Some(output::too_large(settings.pipes.max_ipc_payload_bytes)));
        }
        let node = &mut tree.nodes[index];
        node.metadata.extend(parsed.metadata);
        node.set("tk:parsed-by", &parser.name);
        node.text = text;
        Ok(parsed.error)
    }

    fn keep(&self, mut node: Node, bytes: &Bytes) -> usize {
        let (mut tree, unpack) = (self.tree.lock(), &self.context.unpack_config);
        let unpacks = self.extractor.setup.spec.settings.pipes.parse_mode == ParseMode::Unpack;
        let is_wanted = unpacks && (self.depth > 0 || unpack.include_original);
        tree.kept_bytes += if is_wanted { bytes.len() as u64 } else { 0 };
        let fits = u64::try_from(unpack.max_unpack_bytes).map_or(true, |most| tree.kept_bytes <= most);
        node.bytes = (is_wanted && fits).then(|| bytes.clone());
        tree.nodes.push(node);
        if is_wanted && !fits {
            tree.flag("unpack-limit-reached", None);
        }
        tree.nodes.len() - 1
    }

    fn bytes_left(&self, tree: &Tree) -> u64 {
        let (most, _) = limit("maxBytes", self.context.embedded_limits.max_bytes, DEFAULT_BYTES, false);
        most.saturating_sub(tree.embedded_bytes).min(self.extractor.largest_document / 2)
    }
}

impl EmbeddedSink for Branch {
    /// Parsers ask this only when they have another document, so a refusal always leaves one out.
    fn allowance(&self) -> Result<Option<u64>> {
        let (mut tree, limits, times) = (self.tree.lock(), &self.context.embedded_limits, &self.context.timeout_limits);
        let (depth, too_deep) = limit("maxDepth", limits.max_depth, DEFAULT_DEPTH, limits.throw_on_max_depth);
        let (count, too_many) = limit("maxCount", limits.max_count, DEFAULT_COUNT, limits.throw_on_max_count);
        if tree.closed || tree.panic.is_some() {
            return Ok(None);
        } else if self.began.elapsed() > Duration::from_millis(times.total_task_timeout_millis) {
            let status = if times.throw_on_deadline { Status::Timeout } else { Status::PartialTimeout };
            tree.failure =
                Some((status, "`totalTaskTimeoutMillis` ran out before all embedded documents were read".into()));
            tree.closed = true;
        } else if self.depth >= depth.min(GREATEST_DEPTH) {
            tree.flag("embedded-depth-limit-reached", too_deep());
        } else if tree.nodes.len() as u64 > count {
            tree.flag("embedded-resource-limit-reached", too_many());
        } else {
            return Ok(Some(self.bytes_left(&tree)));
        }
        Ok(None)
    }

    fn accept(&self, document: &Document, metadata: &Metadata, error: &Option<String>) -> Result<()> {
        let Some(allowance) = self.allowance()? else { return Ok(()) };
        (self.extractor.pulse)()?;
        let (size, id) = (document.bytes.0.len() as u64, self.tree.lock().nodes.len());
        let name = document.name.clone().unwrap_or_else(|| format!("embedded-{id}"));
        let (path, id_path) =
            (format!("{}/{}", self.path, name.trim_start_matches('/')), format!("{}/{id}", self.id_path));
        let mut node = Node { path: path.clone(), metadata: metadata.clone(), ..Node::default() };
        node.set("tk:embedded-resource-path", &path);
        node.set("tk:final-embedded-resource-path", &path);
        node.set("tk:embedded-depth", self.depth + 1);
        node.set("tk:embedded-id", id);
        node.set("tk:embedded-id-path", &id_path);
        self.tree.lock().embedded_bytes += size;

        let mut error = error.clone();
        if size > allowance {
            let cause = format!(
                "{path} inflates to more than the {allowance} bytes that `embedded-limits.maxBytes` and `-Xmx` leave it"
            );
            let mut tree = self.tree.lock();
            tree.flag(
                "embedded-bytes-limit-reached",
                self.context.embedded_limits.max_bytes.is_none().then(|| cause.clone()),
            );
            tree.closed |= self.bytes_left(&tree) == 0;
            error = Some(cause);
        }
        if error.is_some() {
            node.metadata.entry(RESOURCE_NAME.into()).or_insert(vec![name]);
            self.tree.lock().nodes.push(node);
        } else {
            let added = Self { depth: self.depth + 1, path, id_path, ..self.clone() }.add(node, document);
            error = added.inspect_err(|panic| self.tree.lock().panic = Some(panic.clone()))?;
        }
        if let Some(error) = error {
            self.tree.lock().nodes[id].set("tk:exception:embedded-exception", error);
        }
        Ok(())
    }
}
