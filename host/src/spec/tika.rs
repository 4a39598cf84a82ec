//! The keys of a document pipeline that the host itself acts on, as Apache Tika Pipes spells them.

use std::collections::BTreeMap;

use pipeyard_plugin::Markup;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Keys of `pipes` that tune only Tika's own processes.
pub const PIPES_WITHOUT_EFFECT: [&str; 16] = [
    "emitStrategy",
    "socketTimeoutMillis",
    "heartbeatIntervalMillis",
    "maxWaitForClientMillis",
    "queueSize",
    "numEmitters",
    "emitWithinMillis",
    "emitMaxEstimatedBytes",
    "maxInlineBytes",
    "useSharedServer",
    "tempDirectory",
    "javaPath",
    "configStoreType",
    "configStoreParams",
    "stopOnlyOnFatal",
    "staleFetcherTimeoutSeconds",
];
/// Top-level keys that concern only a JVM or Tika's servers.
pub const KEYS_WITHOUT_EFFECT: [&str; 5] = ["metadata-list", "service-loader", "xml-reader-utils", "server", "grpc"];
/// Top-level keys that would change the result, unless they name only Tika's defaults.
pub const KEYS_NOT_IMPLEMENTED: [&str; 5] =
    ["detectors", "encoding-detectors", "renderers", "translator", "auto-detect-parser"];

/// What a worker process needs to know of the spec, beside its components.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DocumentSettings {
    pub pipes: Pipes,
    pub handler: ContentHandler,
    pub context: ParseContext,
    pub filters: Vec<MetadataFilter>,
}

/// The worker processes, and the shape of their results.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pipes {
    /// How many worker processes fetch and parse. By default there is one for each thread.
    #[schemars(range(min = 1, max = 1024))]
    pub num_clients: Option<usize>,
    pub parse_mode: ParseMode,
    /// Whether what could be read of a corrupt document is emitted. A tuple's own value comes first.
    pub on_parse_exception: OnParseException,
    /// A worker is replaced after this many documents.
    #[schemars(range(min = 1))]
    pub max_files_processed_per_process: u64,
    /// After a crash or a timeout, emits one map that has the status in `tk:pipes-result`.
    pub emit_intermediate_results: bool,
    /// Only `-Xmx` counts: the most memory that a worker may use, as in `-Xmx4g`. The default is 2 GiB.
    pub forked_jvm_args: Vec<String>,
    /// How long a worker may take to start.
    #[schemars(range(min = 1))]
    pub startup_timeout_millis: u64,
    /// The longest that a tuple's own `parse-context` may ask for.
    #[schemars(range(min = 1))]
    pub max_total_task_timeout_millis: u64,
    /// The largest result. A larger one fails its document.
    pub max_ipc_payload_bytes: u64,
}

impl Default for Pipes {
    fn default() -> Self {
        Self {
            num_clients: None,
            parse_mode: ParseMode::default(),
            on_parse_exception: OnParseException::default(),
            max_files_processed_per_process: 10_000,
            emit_intermediate_results: false,
            forked_jvm_args: Vec::new(),
            startup_timeout_millis: 60_000,
            max_total_task_timeout_millis: 3_600_000,
            max_ipc_payload_bytes: 100 << 20,
        }
    }
}

impl Pipes {
    /// `None` for a size that a JVM would refuse too.
    pub fn memory_bytes(&self) -> Option<u64> {
        let Some(size) = self.forked_jvm_args.iter().rev().find_map(|argument| argument.strip_prefix("-Xmx")) else {
            return Some(2 << 30);
        };
        let digits = size.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = ["", "k", "m", "g", "t"].iter().position(|unit| unit.eq_ignore_ascii_case(&size[digits.len()..]))?;
        digits.parse::<u64>().ok()?.checked_mul(1 << (10 * unit))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ParseMode {
    /// A map for each document, the container's first.
    #[default]
    Rmeta,
    /// One map, with all the text.
    Concatenate,
    /// All the text, as a plain file.
    ContentOnly,
    /// Only the content type.
    NoParse,
    /// As `rmeta`, and the bytes of each embedded document too.
    Unpack,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnParseException {
    #[default]
    Emit,
    Skip,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct ContentHandlerFactory {
    pub basic_content_handler_factory: ContentHandler,
}

/// The form and the length of the text.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContentHandler {
    #[serde(rename = "type")]
    pub kind: HandlerKind,
    /// The most characters for a document and all that is in it; -1 for no limit. Text that is cut is flagged.
    pub write_limit: i64,
    /// Whether the limit also ends the search for embedded documents.
    pub throw_on_write_limit_reached: bool,
}

impl Default for ContentHandler {
    fn default() -> Self {
        Self { kind: HandlerKind::Markdown, write_limit: -1, throw_on_write_limit_reached: true }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HandlerKind {
    Markdown,
    Text,
    /// The same as `text`.
    Body,
    /// No text.
    Ignore,
}

impl HandlerKind {
    pub fn markup(self) -> Markup {
        match self {
            Self::Markdown => Markup::Markdown,
            Self::Text | Self::Body => Markup::Text,
            Self::Ignore => Markup::Ignore,
        }
    }
}

/// Limits for each document. A tuple's own `parse-context` overrides them, a group at a time.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct ParseContext {
    pub timeout_limits: TimeoutLimits,
    pub embedded_limits: EmbeddedLimits,
    pub unpack_config: UnpackConfig,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TimeoutLimits {
    /// The most time for a document and all that is in it.
    #[schemars(range(min = 1))]
    pub total_task_timeout_millis: u64,
    /// The most time for fetching it, or between one embedded document and the next.
    #[schemars(range(min = 1))]
    pub progress_timeout_millis: u64,
    /// Whether nothing is emitted when the total is spent, rather than the documents that were done by then.
    pub throw_on_deadline: bool,
}

impl Default for TimeoutLimits {
    fn default() -> Self {
        Self { total_task_timeout_millis: 3_600_000, progress_timeout_millis: 120_000, throw_on_deadline: false }
    }
}

/// A document that reaches one of these is flagged; -1 lifts one. Reaching a default also makes it a failure.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EmbeddedLimits {
    /// How deep documents may lie in one another. The default is 16.
    pub max_depth: Option<i64>,
    /// How many documents one may hold, at any depth. The default is 100,000.
    pub max_count: Option<i64>,
    /// How many bytes they may inflate to in all. The default is 4 GiB.
    pub max_bytes: Option<i64>,
    /// Whether reaching `maxDepth` makes the document a failure.
    pub throw_on_max_depth: bool,
    /// Whether reaching `maxCount` does.
    pub throw_on_max_count: bool,
}

/// For the parse mode `unpack`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UnpackConfig {
    /// The id of the emitter for the bytes. By default it is the tuple's.
    pub emitter: Option<String>,
    /// Pads the number in each name with zeros, to this width.
    #[schemars(range(max = 64))]
    pub zero_pad_name: usize,
    pub suffix_strategy: SuffixStrategy,
    /// Also emits the container's own bytes, as number 0.
    pub include_original: bool,
    /// Only `false` is implemented.
    pub zip_embedded_files: bool,
    /// The most bytes to emit for one container; -1 for no limit.
    pub max_unpack_bytes: i64,
}

impl Default for UnpackConfig {
    fn default() -> Self {
        Self {
            emitter: None,
            zero_pad_name: 0,
            suffix_strategy: SuffixStrategy::None,
            include_original: false,
            zip_embedded_files: false,
            max_unpack_bytes: 10 << 30,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SuffixStrategy {
    None,
    /// The ending of the embedded document's own name.
    Existing,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum MetadataFilter {
    Include(IncludeFields),
    Exclude(ExcludeFields),
    Rename(FieldNameMapping),
    ToLegacyKeys,
    FromLegacyKeys,
}

/// Keeps only these keys.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct IncludeFields {
    pub include: Vec<String>,
}

/// Drops these keys.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExcludeFields {
    pub exclude: Vec<String>,
}

/// Renames keys.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldNameMapping {
    pub mappings: BTreeMap<String, String>,
    /// Drops the keys that `mappings` does not name.
    #[serde(default = "FieldNameMapping::default_exclude_unmapped")]
    pub exclude_unmapped: bool,
}

impl FieldNameMapping {
    fn default_exclude_unmapped() -> bool {
        true
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct LegacyKeyMigration {
    direction: Direction,
}

#[derive(Default, Deserialize, JsonSchema)]
enum Direction {
    #[default]
    #[serde(rename = "V4_TO_V3")]
    ToLegacy,
    #[serde(rename = "V3_TO_V4")]
    FromLegacy,
}

impl MetadataFilter {
    pub fn parse(name: &str, options: &Value) -> pipeyard_plugin::Result<Self> {
        use pipeyard_plugin::options::{parse, suggest};
        const NAMES: [&str; 4] = [
            "include-field-metadata-filter",
            "exclude-field-metadata-filter",
            "field-name-mapping-filter",
            "legacy-key-migration-filter",
        ];
        match NAMES.iter().position(|known| *known == name) {
            Some(0) => parse(options).map(Self::Include),
            Some(1) => parse(options).map(Self::Exclude),
            Some(2) => parse(options).map(Self::Rename),
            Some(_) => parse(options).map(|LegacyKeyMigration { direction }| match direction {
                Direction::ToLegacy => Self::ToLegacyKeys,
                Direction::FromLegacy => Self::FromLegacyKeys,
            }),
            None => Err(pipeyard_plugin::Error::new(format!(
                "the filter `{name}` is not implemented: {}",
                suggest(name, NAMES)
            ))),
        }
    }
}
