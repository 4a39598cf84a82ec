//! The property sets of a compound file, as [MS-OLEPS] lays them out.

use crate::{
    binary::Fields,
    charset,
    properties::{self, Properties},
};

type Keys = &'static [(u32, &'static str)];

/// Each set's stream, and the keys of its properties.
pub const SETS: [(&str, Keys); 2] = [
    (
        "\u{5}SummaryInformation",
        &[
            (2, properties::TITLE),
            (3, properties::SUBJECT),
            (4, properties::CREATOR),
            (5, properties::KEYWORDS),
            (6, properties::DESCRIPTION),
            (8, properties::LAST_AUTHOR),
            (12, properties::CREATED),
            (13, properties::MODIFIED),
            (14, properties::PAGES),
            (18, properties::APPLICATION),
        ],
    ),
    ("\u{5}DocumentSummaryInformation", &[(2, "cp:category"), (15, properties::COMPANY)]),
];

const CODE_PAGE: u32 = 1;
const INTEGER: u16 = 3;
const STRING: u16 = 30;
const WIDE_STRING: u16 = 31;
const TIME: u16 = 64;
const SECONDS_FROM_1601_TO_1970: i64 = 11_644_473_600;

/// Whatever is damaged is left out.
pub fn read(stream: &[u8], keys: Keys, properties: &mut Properties) -> Option<()> {
    let set = stream.get(stream.size_at(44)?..)?;
    let places = set.span(8, set.size_at(4)? * 8)?;
    let value = |id| set.get(places.chunks(8).find(|place| place.u32_at(0) == Some(id))?.size_at(4)?..);
    let encoding = charset::code_page(value(CODE_PAGE).and_then(|value| value.u16_at(4)).unwrap_or(1252).into());
    for (value, key) in keys.iter().filter_map(|(id, key)| Some((value(*id)?, *key))) {
        let size = value.size_at(4)?;
        match value.u16_at(0)? {
            INTEGER if size > 0 => properties.add(key, &size.to_string()),
            STRING => properties.add(key, &encoding.decode_without_bom_handling(value.span(8, size)?).0),
            WIDE_STRING => properties.add(key, &charset::utf16(value.span(8, size * 2)?)),
            TIME => {
                if let ticks @ 1.. = value.u64_at(4)? {
                    properties.add_time(key, (ticks / 10_000_000) as i64 - SECONDS_FROM_1601_TO_1970);
                }
            }
            _ => {}
        }
    }
    Some(())
}
