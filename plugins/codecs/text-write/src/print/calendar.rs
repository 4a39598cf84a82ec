//! Dates, times and timestamps in ISO 8601, over the whole range of their integers.

use std::ops::Range;

use super::Fill;
use crate::digits::{self, ZEROS};

/// Every part has a fixed place. A year, or an hour, grows to the left.
type Slot = [u8; 48];
const YEAR_END: usize = 14;
const DATE_END: usize = YEAR_END + "-01-01".len();
const CLOCK: usize = DATE_END + "T".len();
const CLOCK_END: usize = CLOCK + "00:00:00".len();

const DAY_SECONDS: i64 = 86_400;

pub fn dates(values: &[i32], json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| {
        cells.fill_slots(&values[rows], |days, slot| quoted(date(days.into(), slot)..DATE_END, json, slot));
    })
}

/// These should be whole days. One that is not keeps its time.
pub fn millisecond_dates(values: &[i64], json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| {
        cells.fill_slots(&values[rows], |value, slot| {
            let place = timestamp::<1000>(value, slot);
            quoted(if value % (DAY_SECONDS * 1000) == 0 { place.start..DATE_END } else { place }, json, slot)
        });
    })
}

pub fn timestamps<const PER_SECOND: i64>(values: &[i64], zoned: bool, json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| {
        cells.fill_slots(&values[rows], |value, slot| {
            let place = timestamp::<PER_SECOND>(value, slot);
            slot[place.end] = b'Z';
            quoted(place.start..place.end + usize::from(zoned), json, slot)
        });
    })
}

/// A time outside the day keeps its sign and all its hours.
pub fn times<const PER_SECOND: i64, T: Copy + Into<i64>>(values: &[T], json: bool) -> Fill<'_> {
    Box::new(move |rows, cells| {
        cells.fill_slots(&values[rows], |value, slot| {
            let value: i64 = value.into();
            let (hours, rest) = (value / (3600 * PER_SECOND), value % (3600 * PER_SECOND));
            let end = clock::<PER_SECOND>(rest.unsigned_abs(), slot);
            let start = CLOCK + 2 - digits::right_aligned::<2>(hours.unsigned_abs(), slot, CLOCK + 2).max(2);
            slot[start - 1] = b'-';
            quoted(start - usize::from(value < 0)..end, json, slot)
        });
    })
}

#[inline(always)]
fn quoted(place: Range<usize>, json: bool, slot: &mut Slot) -> Range<usize> {
    if !json {
        return place;
    }
    slot[place.start - 1] = b'"';
    slot[place.end] = b'"';
    place.start - 1..place.end + 1
}

#[inline(always)]
fn timestamp<const PER_SECOND: i64>(value: i64, slot: &mut Slot) -> Range<usize> {
    let day = DAY_SECONDS * PER_SECOND;
    date(value.div_euclid(day), slot)..clock::<PER_SECOND>(value.rem_euclid(day) as u64, slot)
}

/// Writes a date and a `T`, and returns where the date starts.
#[inline(always)]
fn date(days: i64, slot: &mut Slot) -> usize {
    // Years are counted from March, so that a leap day is the last of its year.
    const MARCH_OF_YEAR_0: i64 = -719_468;
    const JANUARY_OF_YEAR_10000: i64 = 2_932_897;
    const DAYS_IN_400_YEARS: i64 = 146_097;
    let since_march = days - MARCH_OF_YEAR_0;
    if (MARCH_OF_YEAR_0..JANUARY_OF_YEAR_10000).contains(&days) {
        let year = digits::four(month_and_day(since_march as u32, slot)) | ZEROS as u32;
        slot[YEAR_END - 4..YEAR_END].copy_from_slice(&year.to_le_bytes());
        return YEAR_END - 4;
    }
    let year = month_and_day(since_march.rem_euclid(DAYS_IN_400_YEARS) as u32, slot);
    far_year(since_march.div_euclid(DAYS_IN_400_YEARS) * 400 + i64::from(year), slot)
}

/// Writes `-MM-DDT`, and returns the year.
#[inline(always)]
fn month_and_day(since_march: u32, slot: &mut Slot) -> u32 {
    const DAYS_FROM_MARCH_TO_JANUARY: u32 = 306;
    let quarter_days = 4 * since_march + 3;
    let (century, in_century) = (quarter_days / 146_097, (quarter_days % 146_097) | 3);
    let (year, day) = (in_century / 1461, in_century % 1461 / 4);
    slot[YEAR_END..][..8].copy_from_slice(&DAYS_FROM_MARCH[day as usize]);
    century * 100 + year + u32::from(day >= DAYS_FROM_MARCH_TO_JANUARY)
}

static DAYS_FROM_MARCH: [[u8; 8]; 366] = {
    const LENGTHS: [u8; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let mut table = [[0; 8]; 366];
    let (mut index, mut month, mut day) = (0, 3, 1);
    while index < table.len() {
        table[index] = [b'-', b'0' + month / 10, b'0' + month % 10, b'-', b'0' + day / 10, b'0' + day % 10, b'T', 0];
        (month, day) = if day == LENGTHS[month as usize - 1] { (month % 12 + 1, 1) } else { (month, day + 1) };
        index += 1;
    }
    table
};

/// Outside 0 to 9999 a year has a sign and at least six digits, as in JavaScript.
#[cold]
fn far_year(year: i64, slot: &mut Slot) -> usize {
    let text = if (0..10_000).contains(&year) { format!("{year:04}") } else { format!("{year:+07}") };
    let start = YEAR_END - text.len();
    slot[start..YEAR_END].copy_from_slice(text.as_bytes());
    start
}

/// Writes a time of day, and returns where it ends.
#[inline(always)]
fn clock<const PER_SECOND: i64>(ticks: u64, slot: &mut Slot) -> usize {
    let (seconds, fraction) = ((ticks / PER_SECOND as u64) as u32, (ticks % PER_SECOND as u64) as u32);
    let (hours, minutes) = (seconds / 3600, seconds / 60);
    let pairs = u64::from(hours) | u64::from(minutes - hours * 60) << 24 | u64::from(seconds - minutes * 60) << 48;
    let tens = ((pairs * 103) >> 10) & 0x000f_0000_0f00_000f;
    let text = (tens | (pairs - tens * 10) << 8) | u64::from_le_bytes(*b"00:00:00");
    slot[CLOCK..CLOCK_END].copy_from_slice(&text.to_le_bytes());
    if fraction == 0 {
        return CLOCK_END;
    }
    let nanoseconds = fraction * (1_000_000_000 / PER_SECOND) as u32;
    slot[CLOCK_END] = b'.';
    slot[CLOCK_END + 1..][..8].copy_from_slice(&(digits::eight((nanoseconds / 10).into()) | ZEROS).to_le_bytes());
    slot[CLOCK_END + 9] = b'0' + (nanoseconds % 10) as u8;
    CLOCK_END + 1 + fraction_digits(nanoseconds)
}

/// How many digits a fraction of a second needs, in groups of three.
#[inline(always)]
pub fn fraction_digits(nanoseconds: u32) -> usize {
    9 - 3 * (usize::from(nanoseconds.is_multiple_of(1000)) + usize::from(nanoseconds.is_multiple_of(1_000_000)))
}
