//! What people, editors and other languages write in the place of JSON.

/// What to do about a fault of syntax at `at`, if it is a common one. It quotes nothing, as a spec may hold secrets.
pub fn advice_for_slip(text: &[u8], at: usize) -> Option<String> {
    let (before, rest) = text.split_at_checked(at)?;
    let unsigned = rest.strip_prefix(b"-").unwrap_or(rest);
    let word = &unsigned[..unsigned.iter().take(16).take_while(|byte| byte.is_ascii_alphabetic()).count()];
    let is_one_of = |words: &[&str]| words.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    let first = rest[..rest.len().min(4)].utf8_chunks().next()?.valid().chars().next()?;
    let advice = match (first, rest) {
        ('`', [_, b'`', b'`', ..]) => "remove the Markdown fence",
        ('\u{2018}'..='\u{201f}', _) => "use straight double quotes in the place of curly ones",
        ('\'', _) => "use double quotes in the place of single ones",
        ('#', _) | ('/', [_, b'/' | b'*', ..]) => "remove the comment",
        ('}' | ']', _) if before.trim_ascii_end().ends_with(b",") => "remove the comma before it",
        (',', [_]) => "remove the comma",
        ('0'..='9', _) if matches!(before, [.., b'0'..=b'9', b',']) => "write a number without commas",
        ('+' | '0', [_, b'0'..=b'9', ..]) => "put digits with a leading zero or `+` in double quotes",
        _ if is_one_of(&["nan", "inf", "infinity"]) => "JSON has no such number, so write `null` or a string",
        _ if is_one_of(&["true", "false", "null", "none", "undefined"]) => "write `true`, `false` or `null`",
        ('\0', _) => "if the text is UTF-16, save it as UTF-8",
        (' '..='~' | '\t' | '\r' | '\n', _) => return None,
        _ => return Some(format!("remove or retype the character U+{:04X}", u32::from(first))),
    };
    Some(advice.into())
}
