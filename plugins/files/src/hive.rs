//! Folders named `column=value`, as Hive and Spark lay out partitions.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// What would change a path's meaning, or a glob's or a URL's.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'[')
    .add(b']')
    .add(b'^')
    .add(b'{')
    .add(b'}')
    .add(b'<')
    .add(b'>')
    .add(b'|')
    .add(b' ');

pub fn folder_name(column: &str, value: Option<&str>) -> String {
    let escaped = |text| utf8_percent_encode(text, ESCAPED).to_string();
    let column = escaped(column);
    // Readers pass over names that start with these.
    let column = match column.split_at_checked(1) {
        Some((".", rest)) => format!("%2E{rest}"),
        _ => column,
    };
    format!("{column}={}", value.map_or(NULL.into(), escaped))
}

/// The columns and values in a file's path.
pub fn partition_values(path: &str) -> impl Iterator<Item = (String, Option<String>)> {
    let plain = |text| percent_decode_str(text).decode_utf8().map_or_else(|_| String::from(text), String::from);
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(column, _)| !column.is_empty());
    pairs.map(move |(column, value)| (plain(column), (value != NULL).then(|| plain(value))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_stays_inside_one_folder_name_and_reads_back() {
        for value in [Some("../../etc"), Some("a=b%2F é\n"), Some(""), None] {
            let name = folder_name(".a/b", value);
            assert!(!name.contains('/') && !name.starts_with('.'), "{name}");
            let read: Vec<_> = partition_values(&format!("{name}/part.csv")).collect();
            assert_eq!(read, [(".a/b".to_owned(), value.map(String::from))]);
        }
    }
}
