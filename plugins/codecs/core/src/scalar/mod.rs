//! Exact scalar values read from text: type names, numbers, times, and the columns that hold them.

mod column;
mod evidence;
mod float;
mod names;
mod nulls;
mod number;
mod short;
mod temporal;
#[cfg(test)]
mod tests;

pub use column::ScalarColumn;
pub use evidence::NumberEvidence;
pub use names::{is_json, json_field, nearest_name, parse_field, type_name};
pub use nulls::Nulls;
pub use number::Number;
pub use short::NumberCell;
pub use temporal::{Timestamp, days_from_civil, parse_date, parse_time, parse_timestamp};

/// `true` or `false`, in any case.
#[inline]
pub fn parse_bool(text: &[u8]) -> Option<bool> {
    // Without a branch on the value, which cannot be predicted.
    let (head, last) = (text.first_chunk::<4>()?.map(|byte| byte | 0x20), text.last()? | 0x20);
    let is_true = (text.len() == 4) & (head == *b"true");
    (is_true | ((text.len() == 5) & (head == *b"fals") & (last == b'e'))).then_some(is_true)
}

/// The start of a value, short enough for a message and on one line.
pub fn excerpt(value: &[u8]) -> String {
    const SHOWN: usize = 80;
    let start = String::from_utf8_lossy(&value[..value.len().min(SHOWN * 4 + 4)]);
    let mut shown = String::new();
    for (index, character) in start.chars().enumerate() {
        match character {
            _ if index == SHOWN => return shown + "...",
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}
