//! The metadata filters.

use pipeyard_plugin::Metadata;

use crate::spec::tika::MetadataFilter;

/// Tika 4's keys whose Tika 3 names follow no rule.
const IRREGULAR: [(&str, &str); 10] = [
    ("tk:parsed-by", "X-TIKA:Parsed-By"),
    ("tk:source-path", "X-TIKA:sourcePath"),
    ("tk:detected-encoding", "X-TIKA:detectedEncoding"),
    ("tk:resource-name", "resourceName"),
    ("tk:embedded-resource-type", "embeddedResourceType"),
    ("message:from", "Message-From"),
    ("message:to", "Message-To"),
    ("message:cc", "Message-Cc"),
    ("message:bcc", "Message-Bcc"),
    ("message:recipient-address", "Message-Recipient-Address"),
];
const PREFIXES: [(&str, &str); 2] = [("tk:exception:", "X-TIKA:EXCEPTION:"), ("tk:", "X-TIKA:")];

pub fn apply(filter: &MetadataFilter, metadata: Metadata) -> Metadata {
    let new_key = |key: String| match filter {
        MetadataFilter::Include(fields) => fields.include.contains(&key).then_some(key),
        MetadataFilter::Exclude(fields) => (!fields.exclude.contains(&key)).then_some(key),
        MetadataFilter::Rename(names) => names.mappings.get(&key).cloned().or((!names.exclude_unmapped).then_some(key)),
        MetadataFilter::ToLegacyKeys => Some(migrated(key, |pair| pair, ("-", "_"))),
        MetadataFilter::FromLegacyKeys => Some(migrated(key, |(new, old)| (old, new), ("_", "-"))),
    };
    let mut filtered = Metadata::new();
    for (key, values) in metadata {
        // Keys that end up with one name keep all their values.
        if let Some(key) = new_key(key) {
            filtered.entry(key).or_default().extend(values);
        }
    }
    filtered
}

type Pair = (&'static str, &'static str);

fn migrated(key: String, direction: fn(Pair) -> Pair, (separator, new_separator): Pair) -> String {
    let irregular = IRREGULAR.into_iter().map(direction).find(|(from, _)| *from == key).map(|(_, to)| to.into());
    let by_rule = |(from, to): Pair| Some(format!("{to}{}", key.strip_prefix(from)?.replace(separator, new_separator)));
    irregular.or_else(|| PREFIXES.into_iter().map(direction).find_map(by_rule)).unwrap_or(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_to_tika_3_and_back() {
        let new =
            ["tk:content", "tk:embedded-id-path", "tk:exception:write-limit-reached", "tk:resource-name", "dc:title"];
        let metadata: Metadata = new.iter().map(|&key| (key.into(), vec!["x".into()])).collect();
        let old = apply(&MetadataFilter::ToLegacyKeys, metadata.clone());
        let expected = [
            "X-TIKA:content",
            "X-TIKA:embedded_id_path",
            "X-TIKA:EXCEPTION:write_limit_reached",
            "resourceName",
            "dc:title",
        ];
        assert!(old.keys().eq(expected));
        assert_eq!(apply(&MetadataFilter::FromLegacyKeys, old), metadata);
    }
}
