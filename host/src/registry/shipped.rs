//! What to say of a component that is not installed, where more can be said than the nearest name.

/// Pipeyard's own plugins, each with how its components' names start and the URL schemes that it serves.
pub const SHIPPED: [(&str, &[&str], &[&str]); 11] = [
    ("files", &[], &[]),
    ("documents", &["default-parser"], &[]),
    ("http", &["http-"], &["http", "https"]),
    ("jdbc", &["jdbc-"], &[]),
    ("kafka", &["kafka-"], &["kafka"]),
    ("object-store", &["s3-store", "gcs-store", "azure-store"], &["s3", "gs", "az"]),
    (
        "pipes",
        &["file-system-", "s3-", "gcs-", "az-blob-", "store-", "source-pipes-", "csv-pipes-", "json-pipes-"],
        &[],
    ),
    ("postgres", &["postgres-"], &["postgres", "postgresql"]),
    ("redis", &["redis-"], &["redis", "rediss"]),
    ("solr", &["solr-"], &[]),
    ("sql", &["sql-transform", "check-transform", "dedupe-transform", "window-transform"], &[]),
];

const ONLY_IN_TIKA: [&str; 5] = ["google-drive-", "microsoft-graph-", "atlassian-jwt-", "es-", "opensearch-"];

fn how_to_get(plugin: &str) -> String {
    format!("is in the plugin `{plugin}`, which is not installed; get it with `pipeyard plugins install {plugin}`")
}

pub fn explain_component(name: &str, is_installed: impl Fn(&str) -> bool) -> Option<String> {
    if ONLY_IN_TIKA.iter().any(|start| name.starts_with(start)) {
        return Some(format!("`{name}` is one of Apache Tika's components that Pipeyard does not have"));
    }
    let (plugin, ..) = SHIPPED.iter().find(|(_, starts, _)| starts.iter().any(|start| name.starts_with(start)))?;
    (!is_installed(plugin)).then(|| format!("`{name}` {}", how_to_get(plugin)))
}

pub fn explain_scheme(scheme: &str, is_installed: impl Fn(&str) -> bool) -> Option<String> {
    let (plugin, ..) = SHIPPED.iter().find(|(.., schemes)| schemes.contains(&scheme))?;
    (!is_installed(plugin)).then(|| format!("`{scheme}:` {}", how_to_get(plugin)))
}
