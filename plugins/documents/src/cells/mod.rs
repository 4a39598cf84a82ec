//! Spreadsheet values as their cells show them, for both of Excel's file formats.

mod code;
mod date;
mod number;

use std::cell::OnceCell;

use foldhash::HashMap;

use self::code::Code;
use crate::writer::Writer;

/// Excel's own limit.
const LONGEST_CODE: usize = 255;

#[derive(Default)]
pub struct NumberFormats {
    /// The workbook's own format codes, by their ids.
    pub codes: HashMap<u32, String>,
    pub counts_from_1904: bool,
    /// The format id of each cell style, and that format once it has been used.
    styles: Vec<(u32, OnceCell<Option<Code>>)>,
    shown: String,
}

impl NumberFormats {
    pub fn add_style(&mut self, format_id: u32) {
        self.styles.push((format_id, OnceCell::new()));
    }

    /// A value that its format would hide, or cannot show, is given in the general format.
    pub fn show(&mut self, value: f64, style: usize) -> &str {
        let style = self.styles.get(style);
        let code = style.and_then(|(id, code)| code.get_or_init(|| compile(&self.codes, *id)).as_ref());
        self.shown.clear();
        if code.and_then(|code| code.write(value, self.counts_from_1904, &mut self.shown)).is_none()
            || self.shown.trim().is_empty()
        {
            self.shown.clear();
            number::general(value, &mut self.shown);
        }
        self.shown.trim()
    }
}

fn compile(codes: &HashMap<u32, String>, id: u32) -> Option<Code> {
    let code = match id {
        _ if codes.contains_key(&id) => &codes[&id],
        1 => "0",
        2 => "0.00",
        3 => "#,##0",
        4 => "#,##0.00",
        5 | 6 | 37 | 38 | 41 | 42 => "#,##0;(#,##0)",
        7 | 8 | 39 | 40 | 43 | 44 => "#,##0.00;(#,##0.00)",
        9 => "0%",
        10 => "0.00%",
        11 => "0.00E+00",
        12 => "# ?/?",
        13 => "# ??/??",
        // These follow the reader's locale, so they are written in the one order that nobody misreads.
        14 | 27..=31 | 34..=36 | 50..=58 => "yyyy-mm-dd",
        22 => "yyyy-mm-dd hh:mm",
        15 => "d-mmm-yy",
        16 => "d-mmm",
        17 => "mmm-yy",
        18 => "h:mm AM/PM",
        19 => "h:mm:ss AM/PM",
        20 => "h:mm",
        21 | 32 | 33 => "h:mm:ss",
        45 => "mm:ss",
        46 => "[h]:mm:ss",
        47 => "mm:ss.0",
        48 => "0.0E+0",
        _ => return None,
    };
    (code.len() <= LONGEST_CODE).then(|| Code::parse(code))
}

/// Writes a sheet's header or footer without its formatting codes, such as `&L`, `&12` and `&"Arial,Bold"`.
pub fn write_margin(code: &str, writer: &mut Writer) {
    let (mut text, mut characters) = (String::new(), code.chars().peekable());
    while let Some(character) = characters.next() {
        if character != '&' {
            text.push(character);
            continue;
        }
        match characters.next() {
            Some('&') => text.push('&'),
            Some('L' | 'C' | 'R') => text.push('\t'),
            Some('"') => _ = characters.find(|character| *character == '"'),
            Some('K') => _ = characters.nth(5),
            Some('0'..='9') => _ = characters.next_if(char::is_ascii_digit),
            _ => {}
        }
    }
    writer.block(text.trim());
}
