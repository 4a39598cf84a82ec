//! Durations and calendar intervals in ISO 8601.

use arrow_buffer::IntervalMonthDayNano;

use super::Fill;
use super::calendar::fraction_digits;
use crate::cells::Text;

const NANOSECONDS: i64 = 1_000_000_000;

pub fn durations(values: &[i64], per_second: i64, json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| {
        cells.fill_whole(values[rows].iter(), |ticks, text| period(0, 0, *ticks, per_second, json, text));
    })
}

pub fn intervals<T: Copy>(values: &[T], json: bool, widen: fn(T) -> IntervalMonthDayNano) -> Fill<'_> {
    Box::new(move |rows, cells| {
        cells.fill_whole(values[rows].iter(), |value, text| {
            let IntervalMonthDayNano { months, days, nanoseconds } = widen(*value);
            period(months.into(), days.into(), nanoseconds, NANOSECONDS, json, text);
        });
    })
}

/// One sign leads the whole, as in `-P1DT2H`, unless the parts disagree, as in `P1DT-2H`. Hours never become days.
fn period(months: i64, days: i64, ticks: i64, per_second: i64, json: bool, text: &mut Text) {
    let quote: &[u8] = if json { b"\"" } else { b"" };
    let parts = [months, days, ticks];
    let backwards = parts.iter().all(|part| *part <= 0) && parts != [0; 3];
    let number = |of: i64, count: u64, text: &mut Text| {
        if of < 0 && !backwards {
            text.push(b'-');
        }
        text.extend(itoa::Buffer::new().format(count).as_bytes());
    };
    let part = |count: i64, letter: u8, text: &mut Text| {
        if count != 0 {
            number(count, count.unsigned_abs(), text);
            text.push(letter);
        }
    };
    text.extend(quote);
    text.extend(if backwards { b"-P" } else { b"P" });
    part(months / 12, b'Y', text);
    part(months % 12, b'M', text);
    part(days, b'D', text);
    if ticks != 0 || parts == [0; 3] {
        let seconds = ticks / per_second;
        let nanoseconds = (ticks % per_second * (NANOSECONDS / per_second)).abs();
        text.push(b'T');
        part(seconds / 3600, b'H', text);
        part(seconds / 60 % 60, b'M', text);
        if seconds % 60 != 0 || nanoseconds != 0 || ticks == 0 {
            number(ticks, (seconds % 60).unsigned_abs(), text);
            if nanoseconds != 0 {
                let mut padded = itoa::Buffer::new();
                let padded = &padded.format(NANOSECONDS + nanoseconds).as_bytes()[1..];
                text.push(b'.');
                text.extend(&padded[..fraction_digits(nanoseconds as u32)]);
            }
            text.push(b'S');
        }
    }
    text.extend(quote);
}
