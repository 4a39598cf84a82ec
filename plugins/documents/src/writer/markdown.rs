//! Keeps a document's own text from being read as Markdown.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const UNSAFE_IN_LINKS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'(').add(b')').add(b'<').add(b'>').add(b'\\').add(b'|').add(b'`').add(b'"');

/// The bytes that mean something in at least one place.
const SPECIAL: [bool; 256] = {
    let (mut special, mut bytes) = ([false; 256], b"\\`*_[]<>|~&#-+=:.)".as_slice());
    while let [byte, rest @ ..] = bytes {
        (special[*byte as usize], bytes) = (true, rest);
    }
    special
};

/// Appends `text` to `out`, whose current line has its content from `line_start`.
pub fn escape(mut text: &str, out: &mut String, line_start: usize, in_heading: bool) {
    let may_name_entity = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'#';
    if out.ends_with('&') && text.as_bytes().first().is_some_and(may_name_entity) {
        out.insert(out.len() - 1, '\\');
    }
    while let Some(at) = text.bytes().position(|byte| SPECIAL[usize::from(byte)]) {
        out.push_str(&text[..at]);
        let line = out.as_bytes().get(line_start..).unwrap_or_default();
        // The end of `text` may be followed by anything.
        let (byte, next) = (text.as_bytes()[at], text.as_bytes().get(at + 1));
        let may_mark = next.is_none_or(|next| !next.is_ascii_alphanumeric());
        let escaped = match byte {
            b'#' => line.is_empty() || in_heading,
            b'-' | b'+' | b'=' | b':' => line.is_empty() && may_mark,
            b'>' => line.is_empty(),
            b'.' | b')' => may_mark && (1..10).contains(&line.len()) && line.iter().all(u8::is_ascii_digit),
            b'&' => next.is_some_and(may_name_entity),
            _ => true,
        };
        if escaped {
            out.push('\\');
        }
        out.push(byte.into());
        text = &text[at + 1..];
    }
    out.push_str(text);
}

pub fn open_link(out: &mut String) {
    // After an exclamation mark, a link would be an image.
    if out.ends_with('!') {
        out.insert(out.len() - 1, '\\');
    }
    out.push('[');
}

/// An address as a link may hold it, unless it leads within the document or could run a script.
pub fn destination(address: &str) -> Option<String> {
    let address = address.trim();
    let scheme = address.split(['/', '?', '#']).next()?.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
    let harmless = matches!(scheme.as_deref(), None | Some("http" | "https" | "ftp" | "mailto" | "tel"));
    if !harmless || address.is_empty() || address.starts_with('#') {
        return None;
    }
    let encoded = utf8_percent_encode(address, UNSAFE_IN_LINKS).to_string();
    // A character reference such as `&colon;` would be decoded.
    Some(if encoded.contains(';') { encoded.replace('&', "\\&") } else { encoded })
}

pub fn fenced(code: &str) -> String {
    let longest = code.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest + 1));
    format!("{fence}\n{code}\n{fence}")
}
