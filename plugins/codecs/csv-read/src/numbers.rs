//! Numbers as people write them, and which decimal mark they imply.

use pipeyard_codec::scalar::Number;
use serde::{Deserialize, Serialize};

use crate::DecimalMark::{self, Comma, Point};

/// What a number's punctuation says about its column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Marking {
    /// It reads alike under both marks.
    Neutral,
    Proves(DecimalMark),
    /// `1.234` or `1,234`: a fraction under this mark, and a thousand under the other.
    FractionUnder(DecimalMark),
    /// A number only with decimal commas, but as likely something else: a list such as `1,2`, an IP address.
    NeedsComma,
    /// `123 456`, which may be a postal code or a telephone number.
    Spaced,
}

impl Marking {
    /// The mark to read the number with if its column has none. A `declared` number cannot be something else.
    pub fn own_mark(self, declared: bool) -> Option<DecimalMark> {
        match self {
            Self::Neutral => Some(Point),
            Self::Proves(mark) => Some(mark),
            Self::NeedsComma | Self::Spaced if declared => Some(Comma),
            _ => None,
        }
    }
}

/// The markings seen in one column, in files of one dialect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Markings(u8);

/// A value for each dialect's usual mark. They are judged apart, so that files may differ in their mark.
pub(crate) type PerDialect<T> = [T; 3];

pub(crate) fn dialect(usual_mark: Option<DecimalMark>) -> usize {
    usual_mark.map_or(2, |mark| mark as usize)
}

impl Markings {
    fn bit(marking: Marking) -> u8 {
        match marking {
            Marking::Neutral => 0,
            Marking::Proves(mark) => 1 << mark as u8,
            Marking::FractionUnder(mark) => 4 << mark as u8,
            Marking::NeedsComma => 16,
            Marking::Spaced => 32,
        }
    }

    pub fn add(&mut self, marking: Marking) {
        self.0 |= Self::bit(marking);
    }

    pub fn merge(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn has(self, marking: Marking) -> bool {
        self.0 & Self::bit(marking) != 0
    }

    /// The one mark that the values prove.
    pub fn mark(self, declared: bool) -> Option<DecimalMark> {
        let (proves_comma, needs_comma) = (self.has(Marking::Proves(Comma)), self.has(Marking::NeedsComma));
        if self.has(Marking::Proves(Point)) {
            (!proves_comma && !needs_comma).then_some(Point)
        } else {
            (proves_comma || (needs_comma && declared)).then_some(Comma)
        }
    }

    pub fn is_ambiguous(self) -> bool {
        self.0 != 0 && self.mark(false).is_none()
    }
}

/// `None` if `text` is a number under neither mark.
pub(crate) fn spelling(text: &[u8], usual: Option<DecimalMark>, scratch: &mut Vec<u8>) -> Option<Marking> {
    let [point, comma] = [Point, Comma].map(|mark| {
        let punctuation = respell(text, mark, scratch)?;
        Number::parse(scratch, b'.').map(|_| punctuation)
    });
    Some(match (point, comma) {
        (None, None) => return None,
        (Some(_), None) => Marking::Proves(Point),
        (Some(point), Some(comma)) if point.marked || comma.marked => {
            let mark = if point.marked { Point } else { Comma };
            if usual == Some(mark) { Marking::Proves(mark) } else { Marking::FractionUnder(mark) }
        }
        (Some(both), Some(_)) if both.separator == Some(' ') => Marking::Spaced,
        (Some(_), Some(_)) => Marking::Neutral,
        (None, Some(comma)) => {
            // No list has a member such as the `05` of `1,05`.
            let padded = text.windows(3).any(|three| matches!(three, [b',', b'0', b'0'..=b'9']));
            let unmistakable = comma.marked && (comma.groups > 0 || padded);
            let like_address = !comma.marked && comma.groups == 3;
            let doubtful = like_address || (usual == Some(Point) && !unmistakable);
            if doubtful { Marking::NeedsComma } else { Marking::Proves(Comma) }
        }
    })
}

/// The number that `text` is under `mark`. Its own text, in `scratch`, has no thousands separators.
pub(crate) fn read<'a>(text: &[u8], mark: DecimalMark, scratch: &'a mut Vec<u8>) -> Option<Number<'a>> {
    respell(text, mark, scratch)?;
    Number::parse(scratch, b'.')
}

/// Whether it is `NaN` or an infinity.
pub(crate) fn is_non_finite(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    text.eq_ignore_ascii_case(b"nan")
        || [&b"inf"[..], b"infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word))
}

struct Punctuation {
    marked: bool,
    separator: Option<char>,
    /// How many thousands separators there are.
    groups: usize,
}

/// The thousands separator that `text` starts with, and what follows it.
fn strip_separator(text: &[u8]) -> Option<(char, &[u8])> {
    match text {
        [ascii @ (b',' | b'.' | b' ' | b'\''), rest @ ..] => Some((char::from(*ascii), rest)),
        [0xC2, 0xA0, rest @ ..] => Some(('\u{a0}', rest)),
        [0xE2, 0x80, 0xAF, rest @ ..] => Some(('\u{202f}', rest)),
        [0xE2, 0x80, 0x99, rest @ ..] => Some(('\u{2019}', rest)),
        _ => None,
    }
}

/// Writes `text` to `plain` with a point for `mark`, without thousands separators, and with a 0 before `.5`.
fn respell(text: &[u8], mark: DecimalMark, plain: &mut Vec<u8>) -> Option<Punctuation> {
    let count_digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (sign, text): (&[u8], _) = match text {
        // Several locales write U+2212.
        [0xE2, 0x88, 0x92, unsigned @ ..] => (b"-", unsigned),
        _ => text.split_at(usize::from(matches!(text.first()?, b'-' | b'+'))),
    };
    let lead = count_digits(text);
    let (start, mut rest) = text.split_at(lead);
    let starts_with_mark = |rest: &[u8]| rest.first() == Some(&mark.byte());
    plain.clear();
    plain.extend_from_slice(sign);
    plain.extend_from_slice(start);
    if lead == 0 {
        if !starts_with_mark(rest) || count_digits(&rest[1..]) == 0 {
            return None;
        }
        plain.push(b'0');
    }
    let (mut separator, mut groups) = (None, 0);
    if (1..=3).contains(&lead) && text[0] != b'0' && rest.len() > 3 && !starts_with_mark(rest) {
        let first = strip_separator(rest).map(|(first, _)| first);
        while let Some((next, group)) = strip_separator(rest)
            && Some(next) == first
            && count_digits(group) == 3
        {
            plain.extend_from_slice(&group[..3]);
            (rest, separator, groups) = (&group[3..], first, groups + 1);
        }
    }
    let marked = starts_with_mark(rest);
    if marked {
        plain.push(b'.');
        rest = &rest[1..];
    }
    let is_tail = |byte: &u8| byte.is_ascii_digit() || (groups == 0 && matches!(byte, b'e' | b'E' | b'-' | b'+'));
    rest.iter().all(is_tail).then(|| {
        plain.extend_from_slice(rest);
        Punctuation { marked, separator, groups }
    })
}
