//! A spec's syntax, which is JSON with comments and trailing commas, and what to do about a slip in it.

use jsonc_parser::{
    CollectOptions, ParseOptions, ParseStringErrorKind, ast,
    errors::{ParseError, ParseErrorKind},
    parse_to_ast,
};
use pipeyard_json_read::advice_for_slip;

const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// `None` if the text has no value. An error is an offset and what is wrong there.
pub fn parse(text: &str) -> Result<Option<ast::Value<'_>>, (usize, String)> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &SYNTAX).map_err(|error| {
        let at = text.floor_char_boundary(error.range().start);
        (at, format!("this is not JSON: {}", advice(text, at, &error)))
    })?;
    Ok(parsed.value)
}

/// It quotes nothing of the text, whose secrets are not known yet.
fn advice(text: &str, at: usize, error: &ParseError) -> String {
    use ParseErrorKind as Kind;
    let (before, rest) = text.split_at(at);
    let line = before.rsplit(['\n', '\r']).next().unwrap_or_default();
    let advice = match error.kind() {
        Kind::String(ParseStringErrorKind::InvalidEscape | ParseStringErrorKind::ExpectedFourHexDigits) => {
            r"write a backslash as `\\`"
        }
        Kind::UnterminatedObject => "this `{` is never closed; add its `}`",
        Kind::UnterminatedArray => "this `[` is never closed; add its `]`",
        Kind::UnterminatedCommentBlock => "this comment is never closed; add its `*/`",
        Kind::NestingDepthExceeded => "it is nested too deep",
        _ if rest.starts_with('#') => "start a comment with `//`",
        _ if rest.starts_with("${") => "a variable works only inside a string",
        _ if line.contains(['“', '”']) => "look on this line for a curly quote in the place of a straight one",
        Kind::String(_) if rest.starts_with(['\n', '\r', '\t', '"']) => {
            r"close the string on its line, and write a line end as `\n` and a tab as `\t`"
        }
        Kind::ExpectedComma if rest.starts_with(char::is_whitespace) => "add a comma",
        _ if let Some(advice) = advice_for_slip(text.as_bytes(), at) => return advice,
        _ if !before.contains('{') => "a spec is one JSON object, and starts with `{`",
        Kind::MultipleRootJsonValues => "the spec has ended before this; look for a `}` too many",
        Kind::ExpectedStringObjectProperty => "expected a key in double quotes",
        Kind::ExpectedColonAfterObjectKey => "expected `:` after the key",
        Kind::UnexpectedWord => "put text in double quotes",
        Kind::UnexpectedToken => return format!("unexpected {:?}", rest.chars().next().unwrap_or(' ')),
        other => return other.to_string().to_lowercase(),
    };
    advice.into()
}
