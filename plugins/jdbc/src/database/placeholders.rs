//! JDBC's `?` as PostgreSQL's `$1`.

/// A `?` in a string, a quoted name or a comment stays, and `??` is the operator `?`.
pub fn numbered(mut sql: &str) -> String {
    let (mut done, mut count) = (String::with_capacity(sql.len()), 0);
    while !sql.is_empty() {
        let (token, rest) = sql.split_at(token_length(sql).unwrap_or(sql.len()));
        match token {
            "??" => done.push('?'),
            "?" => {
                count += 1;
                // A word on either side would swallow it.
                done += &format!(" ${count} ");
            }
            _ => done += token,
        }
        sql = rest;
    }
    done
}

/// `None` for one that is never closed.
fn token_length(sql: &str) -> Option<usize> {
    let through = |start: usize, end: &str| Some(start + sql[start..].find(end)? + end.len());
    let is_wordy = |c: char| c.is_alphanumeric() || c == '_' || !c.is_ascii();
    match sql.as_bytes() {
        [b'?', b'?', ..] => Some(2),
        // A doubled quote ends one token and starts the next.
        [b'\'' | b'"', ..] => through(1, &sql[..1]),
        [b'e' | b'E', b'\'', ..] => escaped_string_length(sql.as_bytes()),
        [b'-', b'-', ..] => through(2, "\n"),
        [b'/', b'*', ..] => comment_length(sql.as_bytes()),
        [b'$', ..] => match sql[1..].find(|c| !is_wordy(c)).filter(|&end| sql[1 + end..].starts_with('$')) {
            Some(end) => through(end + 2, &sql[..end + 2]),
            None => Some(1),
        },
        _ if sql.starts_with(is_wordy) => sql.find(|c| !is_wordy(c) && c != '$'),
        _ => Some(1),
    }
}

fn escaped_string_length(sql: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match sql.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// They nest.
fn comment_length(sql: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match sql.get(at..)? {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_are_numbered() {
        assert_eq!(numbered("values (?,?::jsonb ?? 'k')"), "values ( $1 , $2 ::jsonb ? 'k')");
        for kept in
            ["'it''s ?'", "\"é?\"", r"E'\'?''\'?'", "-- ?\n", "/* /* ? */ ? */", "$$?$$", "$a$ $$ ? $a$", r"time'\'"]
        {
            assert_eq!(numbered(&format!("{kept},?")), format!("{kept}, $1 "));
        }
        for unclosed in ["'?", "E'?\\", "/* ?", "$a$ ?", "$"] {
            assert_eq!(numbered(unclosed), unclosed);
        }
    }
}
