//! Dates and times. Their text is ISO 8601 or the server's own, since it would also take `01/02/03` and `tomorrow`.

use std::borrow::Cow;

use arrow_schema::TimeUnit;
use pipeyard_codec::scalar::{Timestamp, parse_date, parse_time, parse_timestamp};

use super::values::{Misfit, OUT_OF_RANGE, ROUNDED, Value, Wire};
use crate::binary::{EPOCH_DAYS, EPOCH_MICROS, MICROS_A_DAY};

pub const NANOS_A_DAY: i64 = MICROS_A_DAY * 1000;
const SECONDS_A_DAY: i64 = 86_400;
/// The calendar repeats after 400 years.
const DAYS_A_CYCLE: i64 = 146_097;

#[inline(always)]
pub fn days(ticks: i64, tick: i64) -> Result<i32, Misfit> {
    let days =
        if tick == NANOS_A_DAY { ticks } else { exactly(ticks, NANOS_A_DAY / tick).ok_or("has a time of day")? };
    // The least number stands for minus infinity.
    let days = i32::try_from(days.saturating_sub(EPOCH_DAYS.into())).ok();
    days.filter(|days| ![i32::MIN, i32::MAX].contains(days)).ok_or(OUT_OF_RANGE)
}

#[inline(always)]
pub fn micros(ticks: i64, tick: i64, step: i64) -> Result<i64, Misfit> {
    let micros = if tick == 1 {
        exactly(ticks, 1000).ok_or(ROUNDED)?
    } else {
        ticks.checked_mul(tick / 1000).ok_or(OUT_OF_RANGE)?
    };
    if step == 1 || micros % step == 0 { Ok(micros) } else { Err(ROUNDED) }
}

#[inline(always)]
pub fn timestamp(ticks: i64, tick: i64, step: i64) -> Result<i64, Misfit> {
    micros(ticks, tick, step)?.checked_sub(EPOCH_MICROS).filter(|&micros| micros != i64::MIN).ok_or(OUT_OF_RANGE)
}

fn exactly(count: i64, divisor: i64) -> Option<i64> {
    (count % divisor == 0).then_some(count / divisor)
}

pub fn parse_clock(text: &str) -> Result<Value<'static>, Misfit> {
    let ticks = if text == "24:00:00" { Some(NANOS_A_DAY) } else { parse_time(text.as_bytes(), TimeUnit::Nanosecond) };
    Ok(Value::Time { ticks: ticks.ok_or("is not a time of day")?, tick: 1 })
}

/// To a date or a timestamp.
pub fn put_moment(wire: Wire, text: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let parsed = parse_iso(text).or_else(|| parse_far(text));
    let Timestamp { seconds, nanos, zoned } = parsed.ok_or("is not a date or time in ISO 8601")?;
    match wire {
        // The server's last years overflow a count from 1970.
        Wire::Timestamp { step, zoned: wanted } if zoned == wanted => {
            let fraction = micros(nanos.into(), 1, step)?;
            let whole = micros(seconds - i64::from(EPOCH_DAYS) * SECONDS_A_DAY, 1_000_000_000, 1)?;
            let micros = whole.checked_add(fraction).filter(|&micros| micros != i64::MAX).ok_or(OUT_OF_RANGE)?;
            Wire::Int8.put(Value::Integer(micros), out)
        }
        Wire::Date if nanos > 0 => Err("has a time of day"),
        _ => wire.put(Value::Moment { ticks: seconds, tick: 1_000_000_000, zoned }, out),
    }
}

fn parse_iso(text: &str) -> Option<Timestamp> {
    let midnight = |days| Timestamp { seconds: i64::from(days) * SECONDS_A_DAY, nanos: 0, zoned: false };
    parse_date(text.as_bytes()).map(midnight).or_else(|| parse_timestamp(text.as_bytes()))
}

/// A year with a sign, more digits or `BC`, or an offset with seconds, as the server gives for times before zones.
fn parse_far(text: &str) -> Option<Timestamp> {
    let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (year, mut rest) = text.split_at(text.get(1..)?.find('-').filter(|&length| length >= 3)? + 1);
    let year = i64::from(year.parse::<i32>().ok()?);
    let year = if is_bc { 1 - year } else { year };
    let mut offset_seconds = 0;
    if let [.., _, sign @ (b'+' | b'-'), _, _, b':', _, _, b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9'] =
        *rest.as_bytes()
    {
        offset_seconds = i64::from((tens - b'0') * 10 + ones - b'0') * if sign == b'-' { -1 } else { 1 };
        rest = &rest[..rest.len() - 3];
    }
    let near = parse_iso(&format!("{:04}{rest}", year.rem_euclid(400)))?;
    Some(Timestamp {
        seconds: near.seconds + year.div_euclid(400) * DAYS_A_CYCLE * SECONDS_A_DAY - offset_seconds,
        ..near
    })
}

/// The server takes `P-1DT-2H`, but not `-P1DT2H`.
pub fn signed_parts(interval: &str) -> Cow<'_, str> {
    let Some(parts) = interval.strip_prefix("-P") else { return interval.into() };
    let signed = parts.split_inclusive(|c: char| c.is_ascii_alphabetic());
    signed.fold("P".to_owned(), |text, part| text + if part == "T" { "" } else { "-" } + part).into()
}
