//! What both directions know of COPY's binary format.

/// The signature, no flags and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = b"\xff\xff";

/// PostgreSQL counts from the year 2000, and Arrow from 1970.
pub const EPOCH_DAYS: i32 = 10_957;
pub const MICROS_A_DAY: i64 = 86_400_000_000;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_A_DAY;

pub const JSONB_VERSION: u8 = 1;

/// The sign word of a `numeric`.
pub mod sign {
    pub const POSITIVE: u16 = 0;
    pub const NEGATIVE: u16 = 0x4000;
    pub const NAN: u16 = 0xC000;
    pub const INFINITY: u16 = 0xD000;
    pub const MINUS_INFINITY: u16 = 0xF000;
}

/// On a field of text, the built-in type that it was read from, so that a table made for it gets that type again.
pub const TYPE_METADATA: &str = "postgres.type";
pub const UUID_EXTENSION: &str = "arrow.uuid";

/// The precision and scale in a `numeric`'s type modifier.
pub fn numeric_size(modifier: i32) -> Option<(i32, i32)> {
    // The scale is a signed number of 11 bits.
    (modifier >= 4).then(|| ((modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400))
}

/// The value at `at`, which moves past it; `Some(None)` for a null, and `None` if the data is cut short.
#[inline(always)]
pub fn cell<'a>(data: &'a [u8], at: &mut usize) -> Option<Option<&'a [u8]>> {
    let (length, rest) = data.get(*at..)?.split_first_chunk()?;
    *at += 4;
    let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else { return Some(None) };
    *at += length;
    rest.get(..length).map(Some)
}

#[inline(always)]
pub fn put_cell(out: &mut Vec<u8>, value: Option<&[u8]>) {
    out.extend_from_slice(&value.map_or(-1, |value| value.len() as i32).to_be_bytes());
    out.extend_from_slice(value.unwrap_or_default());
}
