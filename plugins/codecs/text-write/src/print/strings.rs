//! Text, bytes, and text that holds JSON.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, ByteViewType};
use arrow_array::{Array, FixedSizeBinaryArray, GenericByteArray, GenericByteViewArray};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use base64::Engine;
use serde::de::IgnoredAny;

use super::{Fill, Style};
use crate::cells::{Piece, Text};
use crate::escape::{HEX, json_string};

#[expect(clippy::redundant_closure, reason = "the closure forces its call to be inlined")]
pub fn text(array: &dyn Array, style: Style) -> Fill<'_> {
    match style {
        Style::Csv(quoting) => each(
            array,
            #[inline(always)]
            move |value, text| quoting.cell(value, text),
        ),
        Style::Json { .. } => each_whole(
            array,
            #[inline(always)]
            |value, text| json_string(value, text),
        ),
    }
}

/// Text that is not JSON after all becomes a JSON string.
pub fn json(array: &dyn Array) -> Fill<'_> {
    each_whole(array, |value, text| {
        let mut rest = value.bytes().trim_ascii();
        if rest.is_empty() || serde_json::from_slice::<IgnoredAny>(value.bytes()).is_err() {
            return json_string(value, text);
        }
        // In valid JSON a line end is outside every string, and so is the white space around it.
        while let Some(line_end) = memchr::memchr2(b'\n', b'\r', rest) {
            text.extend(rest[..line_end].trim_ascii_end());
            rest = rest[line_end..].trim_ascii_start();
        }
        text.extend(rest);
    })
}

pub fn base64(array: &dyn Array, json: bool) -> Fill<'_> {
    each(array, move |value, text| {
        let size = value.len.div_ceil(3) * 4;
        in_quotes(json, text, |text| {
            let encoded = base64::prelude::BASE64_STANDARD.encode_slice(value.bytes(), text.room(size));
            text.advance(encoded.expect("the room is the size of the encoding"));
        })
    })
}

pub fn uuid(array: &FixedSizeBinaryArray, json: bool) -> Fill<'_> {
    each(array, move |value, text| {
        const PLACES: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
        let mut uuid = [b'-'; 36];
        for (place, byte) in PLACES.into_iter().zip(value.bytes()) {
            uuid[place] = HEX[usize::from(byte >> 4)];
            uuid[place + 1] = HEX[usize::from(byte & 15)];
        }
        in_quotes(json, text, |text| text.extend(&uuid))
    })
}

fn in_quotes(json: bool, text: &mut Text, write: impl FnOnce(&mut Text)) -> Range<usize> {
    let (start, bare) = (text.len(), usize::from(!json));
    text.push(b'"');
    write(text);
    text.push(b'"');
    start + bare..text.len() - bare
}

fn each_whole<'a>(array: &'a dyn Array, print: impl Fn(Piece, &mut Text) + 'a) -> Fill<'a> {
    each(
        array,
        #[inline(always)]
        move |value, text| {
            let start = text.len();
            print(value, text);
            start..text.len()
        },
    )
}

trait Print<'a>: Fn(Piece, &mut Text) -> Range<usize> + 'a {}
impl<'a, F: Fn(Piece, &mut Text) -> Range<usize> + 'a> Print<'a> for F {}

/// Prints each value of an array of strings or bytes, whatever its layout.
fn each<'a>(array: &'a dyn Array, print: impl Fn(Piece, &mut Text) -> Range<usize> + 'a) -> Fill<'a> {
    match array.data_type() {
        DataType::Utf8 => by_offsets(array.as_string::<i32>(), print),
        DataType::LargeUtf8 => by_offsets(array.as_string::<i64>(), print),
        DataType::Binary => by_offsets(array.as_binary::<i32>(), print),
        DataType::LargeBinary => by_offsets(array.as_binary::<i64>(), print),
        DataType::Utf8View => by_views(array.as_string_view(), print),
        DataType::BinaryView => by_views(array.as_binary_view(), print),
        _ => {
            let array = array.as_fixed_size_binary();
            Box::new(move |rows, cells| cells.fill(rows, |row, text| Some(print(Piece::whole(array.value(row)), text))))
        }
    }
}

fn by_offsets<'a, T: ByteArrayType>(array: &'a GenericByteArray<T>, print: impl Print<'a>) -> Fill<'a> {
    Box::new(move |rows, cells| {
        let bytes = array.value_data();
        cells.fill(
            array.value_offsets()[rows.start..=rows.end].windows(2),
            #[inline(always)]
            |ends, text| {
                let (start, end) = (ends[0].as_usize(), ends[1].as_usize());
                Some(print(Piece { tail: &bytes[start..], len: end - start }, text))
            },
        );
    })
}

fn by_views<'a, T: ByteViewType>(array: &'a GenericByteViewArray<T>, print: impl Print<'a>) -> Fill<'a> {
    const MAX_INLINE: usize = 12;
    // The views come last, so that a short value is found just as a long one is: no branch could predict which is next.
    let mut buffers: Vec<&[u8]> = array.data_buffers().iter().map(|buffer| buffer.as_slice()).collect();
    buffers.push(array.views().inner());
    Box::new(move |rows, cells| {
        cells.fill(
            array.views()[rows.clone()].iter().zip(rows),
            #[inline(always)]
            |(view, row), text| {
                let [len, buffer, start] = [0, 64, 96].map(|shift| (view >> shift) as u32 as usize);
                let buffer = std::hint::select_unpredictable(len <= MAX_INLINE, buffers.len() - 1, buffer);
                let start = std::hint::select_unpredictable(len <= MAX_INLINE, row * 16 + 4, start);
                Some(print(Piece { tail: &buffers[buffer][start..], len }, text))
            },
        );
    })
}
