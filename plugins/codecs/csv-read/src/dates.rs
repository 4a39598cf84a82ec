//! Dates and timestamps as people write them.

use jiff::fmt::strtime::{self, BrokenDownTime};
use pipeyard_codec::scalar::{Number, Timestamp, days_from_civil, parse_date, parse_timestamp};
use pipeyard_codec::{Error, Result};

const SECONDS_A_DAY: i64 = 86_400;
const SEPARATORS: [u8; 3] = *b"/.-";
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// From the day that 1970 began on.
const WEEKDAYS: [&str; 7] = ["thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday"];

/// A value for each character that may stand between day and month: `31.12.2025` says nothing about `01/02/2025`.
pub(crate) type PerSeparator<T> = [T; SEPARATORS.len()];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Order {
    DayFirst,
    MonthFirst,
}

/// Days count from 1970.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Day {
    /// It has its year first or its month's name.
    Evident(i32),
    /// As `dateFormat` describes it.
    Formatted(i32),
    /// Two numbers and then the year. At least one reading is on the calendar.
    Ordered {
        separator: usize,
        day_first: Option<i32>,
        month_first: Option<i32>,
    },
    TwoDigitYear,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Moment {
    pub day: Day,
    /// The time of day, as if the day were the first of 1970.
    pub time: Option<Timestamp>,
}

impl Moment {
    pub fn on(&self, days: i32) -> Timestamp {
        let time = self.time.unwrap_or(Timestamp { seconds: 0, nanos: 0, zoned: false });
        Timestamp { seconds: i64::from(days) * SECONDS_A_DAY + time.seconds, ..time }
    }
}

/// The `dateFormat` option.
#[derive(Debug)]
pub(crate) struct DateFormat {
    pattern: String,
    /// Whether its dates are also numbers, as with `%Y%m%d`.
    pub numeric: bool,
    /// Whether its dates can be mistaken for ISO ones, as with `%Y-%d-%m`.
    pub shadows_iso: bool,
}

impl DateFormat {
    pub fn new(pattern: &str) -> Result<Self> {
        const EXAMPLE: jiff::Timestamp = jiff::Timestamp::constant(1_006_526_146, 0);
        let example = strtime::format(pattern, EXAMPLE).unwrap_or_default();
        let format = Self {
            pattern: pattern.into(),
            numeric: Number::parse(example.as_bytes(), b'.').is_some(),
            shadows_iso: example.starts_with("2001-"),
        };
        if format.parse(example.as_bytes()).map(|moment| moment.day) == parse_date(b"2001-11-23").map(Day::Formatted) {
            return Ok(format);
        }
        let message = format!(
            "`{pattern}` does not describe a date. Give the year, month and day in strftime notation, such as \
             `%d/%m/%Y`, and any time zone as `%z`"
        );
        Err(Error::Option { name: "dateFormat", message })
    }

    pub fn parse(&self, text: &[u8]) -> Option<Moment> {
        let (fields, length) = BrokenDownTime::parse_prefix(&self.pattern, text).ok()?;
        // `%Y` would take `24` for the year 24, and `%Y%m%d` would take `123456` for a date.
        let date = fields.to_date().ok().filter(|date| date.year() >= 1000)?;
        if self.numeric && fields.to_string(&self.pattern).ok()?.as_bytes() != text {
            return None;
        }
        let day = Day::Formatted(days_from_civil(date.year() as u32, date.month() as u32, date.day() as u32)?);
        if fields.hour().is_none() && fields.offset().is_none() {
            return Some(Moment { day, time: optional_time(&text[length..])? });
        }
        // jiff reads a leap second as the one before it.
        let leap_second = fields.second() == Some(59) && text.windows(3).any(|three| three == b":60");
        if length < text.len() || leap_second || fields.iana_time_zone().is_some() {
            return None;
        }
        let time = fields.to_time().ok()?;
        let seconds = i64::from(time.hour()) * 3600 + i64::from(time.minute()) * 60 + i64::from(time.second());
        let offset = fields.offset().map(|offset| i64::from(offset.seconds()));
        let nanos = time.subsec_nanosecond() as u32;
        Some(Moment {
            day,
            time: Some(Timestamp { seconds: seconds - offset.unwrap_or(0), nanos, zoned: offset.is_some() }),
        })
    }
}

pub(crate) fn parse_iso(text: &[u8]) -> Option<Moment> {
    match parse_date(text) {
        Some(days) => Some(Moment { day: Day::Evident(days), time: None }),
        None => parse_timestamp(text).map(|time| Moment { day: Day::Evident(0), time: Some(time) }),
    }
}

/// A date in any spelling that needs no `dateFormat`, and perhaps a time.
pub(crate) fn parse_spelled(text: &[u8]) -> Option<Moment> {
    let mut cursor = Cursor(text);
    let day = cursor.numeric_date().or_else(|| {
        cursor = Cursor(text);
        cursor.named_date()
    })?;
    Some(Moment { day, time: optional_time(cursor.0)? })
}

/// What follows a date: nothing, or a time. `None` for anything else.
fn optional_time(text: &[u8]) -> Option<Option<Timestamp>> {
    if text.is_empty() { Some(None) } else { Cursor(text).time().map(Some) }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        taken
    }

    /// Takes the first of `words` that comes next, in any case.
    #[inline]
    fn take_any(&mut self, words: &[&str]) -> bool {
        let is_next =
            |word: &&&str| self.0.get(..word.len()).is_some_and(|next| next.eq_ignore_ascii_case(word.as_bytes()));
        words.iter().find(is_next).map(|word| self.0 = &self.0[word.len()..]).is_some()
    }

    /// Up to four digits, and how many there were.
    #[inline]
    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        let value = || digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
        (1..=4).contains(&digits.len()).then(|| (value(), digits.len()))
    }

    /// Takes one of `names`, or three or more of its first letters.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let mut ahead = Cursor(self.0);
        let word = Some(ahead.take_while(u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
        let begins =
            |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let index = names.iter().position(begins)?;
        self.0 = ahead.0;
        Some(index as u32)
    }

    fn numeric_date(&mut self) -> Option<Day> {
        let first = self.number()?;
        let mark = *self.0.split_off_first()?;
        let separator = SEPARATORS.iter().position(|known| *known == mark)?;
        let second = self.number()?;
        self.0.split_off_first().filter(|again| **again == mark)?;
        match (first, second, self.number()?) {
            // `2024.1.2` is as likely a version.
            ((_, 4), (_, 1), _) | ((_, 4), _, (_, 1)) if mark == b'.' => None,
            ((year @ 1000.., _), (month, ..=2), (day, ..=2)) => days_from_civil(year, month, day).map(Day::Evident),
            ((first, ..=2), (second, ..=2), (year @ 1000.., _)) => {
                let (day_first, month_first) =
                    (days_from_civil(year, second, first), days_from_civil(year, first, second));
                day_first.or(month_first).map(|_| Day::Ordered { separator, day_first, month_first })
            }
            ((first, ..=2), (second, ..=2), (third, 2)) => {
                let readings = [(second, first), (first, second), (second, third)];
                readings.iter().find_map(|&(month, day)| days_from_civil(2000, month, day)).map(|_| Day::TwoDigitYear)
            }
            _ => None,
        }
    }

    /// `31 Dec 2025`, `December 31st, 2025` or `2025-Dec-31`, perhaps after the right weekday.
    fn named_date(&mut self) -> Option<Day> {
        let gap = |cursor: &mut Self| _ = cursor.take_while(|byte| b" ,.-/".contains(byte));
        let ordinal = |cursor: &mut Self| cursor.number().inspect(|_| _ = cursor.take_any(&["st", "nd", "rd", "th"]));
        let weekday = self.name(&WEEKDAYS).inspect(|_| gap(self));
        let leading_month = self.name(&MONTHS).inspect(|_| gap(self));
        let first = ordinal(self)?;
        gap(self);
        let month = 1 + leading_month.or_else(|| self.name(&MONTHS).inspect(|_| gap(self)))?;
        let days = match (first, self.number()?) {
            ((day, ..=2), (year @ 1000.., _)) => days_from_civil(year, month, day)?,
            ((year @ 1000.., _), (day, ..=2)) if leading_month.is_none() => days_from_civil(year, month, day)?,
            ((_, ..=2), (_, 2)) => return Some(Day::TwoDigitYear),
            _ => return None,
        };
        weekday.is_none_or(|weekday| days.rem_euclid(7) as u32 == weekday).then_some(Day::Evident(days))
    }

    /// `9:05`, `9:05:30.5 PM` or `9 pm`, perhaps with a zone. It is respelled for the ISO parser to judge.
    fn time(mut self) -> Option<Timestamp> {
        let spaces = |cursor: &mut Self| while cursor.take_any(&[" ", "\u{202f}", "\u{a0}"]) {};
        self.take_any(&[" at ", " ", "T", ", "]).then(|| spaces(&mut self))?;
        let (mut hour, ..=2) = self.number()? else { return None };
        let mut clock = self.take_while(|byte| byte.is_ascii_digit() || b":.,".contains(byte));
        spaces(&mut self);
        let afternoon = self.take_any(&["pm", "p.m."]);
        if afternoon || self.take_any(&["am", "a.m."]) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * u32::from(afternoon))?;
            clock = if clock.is_empty() { b":00" } else { clock };
            spaces(&mut self);
        }
        let zone = if self.take_any(&["UTC", "GMT"]) && self.0.is_empty() { b"Z" } else { self.0 };
        if !matches!(zone, [] | [b'Z' | b'z' | b'+' | b'-', ..]) {
            return None;
        }
        let (mut iso, mut length) = ([0; 48], 0);
        for part in [b"1970-01-01T", &[b'0' + (hour / 10) as u8, b'0' + (hour % 10) as u8][..], clock, zone] {
            iso.get_mut(length..length + part.len())?.copy_from_slice(part);
            length += part.len();
        }
        parse_timestamp(&iso[..length])
    }
}
