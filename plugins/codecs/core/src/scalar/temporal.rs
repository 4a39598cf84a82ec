//! ISO 8601 dates, times and timestamps.

use arrow_schema::TimeUnit;

use super::number::POWERS_OF_TEN;

const SECONDS_A_DAY: i64 = 86_400;

/// A point on the calendar or, if `zoned`, an instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timestamp {
    /// Since 1970, in UTC if `zoned`.
    pub seconds: i64,
    pub nanos: u32,
    /// Whether it was written with `Z` or an offset.
    pub zoned: bool,
}

impl Timestamp {
    /// `None` if it is finer than `unit`, or out of its range.
    #[inline]
    pub fn in_unit(&self, unit: TimeUnit) -> Option<i64> {
        let scaled = |per_second: u32| {
            let nanos_each = 1_000_000_000 / per_second;
            let count = i128::from(self.seconds) * i128::from(per_second) + i128::from(self.nanos / nanos_each);
            i64::try_from(count).ok().filter(|_| self.nanos.is_multiple_of(nanos_each))
        };
        match unit {
            TimeUnit::Second => scaled(1),
            TimeUnit::Millisecond => scaled(1_000),
            TimeUnit::Microsecond => scaled(1_000_000),
            TimeUnit::Nanosecond => scaled(1_000_000_000),
        }
    }
}

/// Days since 1970 of a day in the years 0 to 9999, if the calendar has it.
#[inline]
pub fn days_from_civil(year: u32, month: u32, day: u32) -> Option<i32> {
    const LENGTHS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let length = *LENGTHS.get(month.wrapping_sub(1) as usize)?;
    let is_leap = || year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    if year > 9999 || (day.wrapping_sub(1) >= length && !((month, day) == (2, 29) && is_leap())) {
        return None;
    }
    // Years start in March here, so that a leap day comes last, and 400 years early, so that none is negative.
    let early = u32::from(month <= 2);
    let (year, month) = (year + 400 - early, month + 12 * early - 3);
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1;
    Some(days as i32 - 865_565)
}

/// `2024-02-29`, as days since 1970.
#[inline]
pub fn parse_date(text: &[u8]) -> Option<i32> {
    let &[c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    days_from_civil(two_digits(c1, c2)? * 100 + two_digits(y1, y2)?, two_digits(m1, m2)?, two_digits(d1, d2)?)
}

/// `13:45`, `13:45:30` or `13:45:30.25`, in `unit` since midnight.
#[inline]
pub fn parse_time(text: &[u8], unit: TimeUnit) -> Option<i64> {
    let (seconds, nanos, []) = read_clock(text)? else { return None };
    Timestamp { seconds, nanos, zoned: false }.in_unit(unit)
}

/// A date, `T` or a space, a time, and perhaps `Z`, `+01`, `+0100` or `+01:00`.
#[inline]
pub fn parse_timestamp(text: &[u8]) -> Option<Timestamp> {
    let (date, [b'T' | b't' | b' ', time @ ..]) = text.split_at_checked(10)? else { return None };
    let (seconds, nanos, zone) = read_clock(time)?;
    let offset = match zone {
        [] | [b'Z' | b'z'] => 0,
        _ => read_offset(zone)?,
    };
    let seconds = i64::from(parse_date(date)?) * SECONDS_A_DAY + seconds - offset;
    Some(Timestamp { seconds, nanos, zoned: !zone.is_empty() })
}

/// Seconds since midnight, nanoseconds, and the text that follows. No type holds a leap second.
#[inline(always)]
fn read_clock(text: &[u8]) -> Option<(i64, u32, &[u8])> {
    let &[h1, h2, b':', m1, m2, ref rest @ ..] = text else { return None };
    let seconds = hours_and_minutes([h1, h2], [m1, m2])?;
    let &[b':', s1, s2, ref rest @ ..] = rest else { return Some((seconds, 0, rest)) };
    let seconds = seconds + i64::from(two_digits(s1, s2).filter(|second| *second < 60)?);
    let [b'.' | b',', rest @ ..] = rest else { return Some((seconds, 0, rest)) };
    let (mut nanos, mut count) = (0, 0);
    while let Some(digit) = rest.get(count).map(|byte| byte.wrapping_sub(b'0')).filter(|digit| *digit < 10) {
        if count < 9 {
            nanos = nanos * 10 + u32::from(digit);
        } else if digit != 0 {
            return None;
        }
        count += 1;
    }
    (count > 0).then(|| (seconds, nanos * POWERS_OF_TEN[9 - count.min(9)] as u32, &rest[count..]))
}

#[inline]
fn read_offset(text: &[u8]) -> Option<i64> {
    let &[sign @ (b'+' | b'-'), h1, h2, ref minutes @ ..] = text.strip_prefix(b" ").unwrap_or(text) else {
        return None;
    };
    let seconds = match *minutes {
        [] => hours_and_minutes([h1, h2], *b"00")?,
        [m1, m2] | [b':', m1, m2] => hours_and_minutes([h1, h2], [m1, m2])?,
        _ => return None,
    };
    Some(if sign == b'-' { -seconds } else { seconds })
}

#[inline(always)]
fn hours_and_minutes([h1, h2]: [u8; 2], [m1, m2]: [u8; 2]) -> Option<i64> {
    let (hours, minutes) = (two_digits(h1, h2)?, two_digits(m1, m2)?);
    (hours < 24 && minutes < 60).then_some(i64::from(hours * 3600 + minutes * 60))
}

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (u32::from(tens.wrapping_sub(b'0')), u32::from(ones.wrapping_sub(b'0')));
    (tens < 10 && ones < 10).then_some(tens * 10 + ones)
}
