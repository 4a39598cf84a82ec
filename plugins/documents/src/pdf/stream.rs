//! Decodes streams up to a limit, which `hayro-syntax` has no way to be given.

use std::{
    borrow::Cow,
    io::{ErrorKind, Read},
};

use flate2::bufread::DeflateDecoder;
use hayro_syntax::{Filter, object::Stream};
use pipeyard_plugin::{Error, Result};

use crate::limits::Budget;

/// The most that one byte becomes under any filter, which is LZW's.
const GREATEST_RATIO: u64 = 4096;

pub fn read<'a>(stream: &Stream<'a>, budget: &Budget) -> Result<Cow<'a, [u8]>> {
    let data = decode(stream, budget.left() + 1)?;
    budget.spend(data.len())?;
    Ok(data)
}

/// The stream's content, which is not inflated beyond `most` bytes.
pub fn decode<'a>(stream: &Stream<'a>, most: u64) -> Result<Cow<'a, [u8]>> {
    let filters = stream.filters();
    let has_predictor = memchr::memmem::find(stream.dict().data(), b"/Predictor").is_some();
    let is_usual = |filter: &Filter| matches!(filter, Filter::FlateDecode | Filter::Ascii85Decode);
    if has_predictor || !filters.iter().all(is_usual) {
        let expanding =
            |filter: &&Filter| matches!(filter, Filter::FlateDecode | Filter::LzwDecode | Filter::RunLengthDecode);
        let ratio = GREATEST_RATIO.saturating_pow(filters.iter().filter(expanding).count() as u32);
        if ratio > GREATEST_RATIO && ratio.saturating_mul(stream.raw_data().len() as u64) > most {
            return Err(Error::new("a stream is compressed several times over, and could unpack to any size"));
        }
        return stream.decoded_data().map_err(|_| damaged());
    }
    let mut data = stream.raw_data();
    for filter in filters {
        data = if filter == Filter::FlateDecode { inflate(&data, most)? } else { ascii85(&data) }.into();
        if data.len() as u64 >= most {
            break;
        }
    }
    Ok(data)
}

fn damaged() -> Error {
    Error::new("a stream is damaged")
}

/// Viewers overlook a wrong checksum and a missing last block, and so some writers never learnt of theirs.
fn inflate(data: &[u8], most: u64) -> Result<Vec<u8>> {
    let mut inflated = Vec::with_capacity(data.len().saturating_mul(4).min(most as usize));
    match DeflateDecoder::new(data.get(2..).unwrap_or_default()).take(most).read_to_end(&mut inflated) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(damaged()),
        _ => Ok(inflated),
    }
}

fn ascii85(text: &[u8]) -> Vec<u8> {
    let (mut bytes, mut group, mut digits) = (Vec::with_capacity(text.len()), 0u32, 0);
    let add = |group: u32, digit: u8| group.wrapping_mul(85).wrapping_add((digit - b'!').into());
    for &character in text.strip_prefix(b"<~").unwrap_or(text) {
        match character {
            b'!'..=b'u' => (group, digits) = (add(group, character), digits + 1),
            b'z' => digits = 5,
            b'~' => break,
            _ => {}
        }
        if digits == 5 {
            bytes.extend(group.to_be_bytes());
            (group, digits) = (0, 0);
        }
    }
    if digits > 1 {
        bytes.extend(&(digits..5).fold(group, |group, _| add(group, b'u')).to_be_bytes()[..digits - 1]);
    }
    bytes
}
