//! Rich Text Format: one pass over its groups and control words, with the groups on a stack of their own.

use encoding_rs::{Encoding, WINDOWS_1252};
use foldhash::HashMap;
use pipeyard_plugin::{Error, Result};

use crate::{
    binary::{self, Fields},
    charset, field,
    limits::DEEPEST_STACK,
    ole,
    output::{Embedded, Output},
    properties,
};

pub fn parse(bytes: &[u8], out: &mut Output) -> Result<()> {
    if !bytes.starts_with(b"{\\rtf") {
        return Err(Error::new("it does not start as RTF does"));
    }
    let mut reader = Reader { out, state: State::default() };
    let mut rest = bytes;
    // Pictures and objects may follow the last text that is wanted, so the whole file is always read.
    while let [first, after @ ..] = rest {
        rest = match first {
            b'{' if reader.state.outer.len() == DEEPEST_STACK => {
                return Err(Error::new(format!("its groups nest more than {DEEPEST_STACK} deep")));
            }
            b'{' => reader.open(after),
            b'}' => {
                reader.close()?;
                if reader.state.outer.is_empty() {
                    return Ok(());
                }
                after
            }
            b'\\' => reader.control(after),
            _ => {
                let (text, after) = rest.split_at(memchr::memchr3(b'\\', b'{', b'}', rest).unwrap_or(rest.len()));
                text.split(|byte| matches!(byte, b'\r' | b'\n')).for_each(|line| reader.bytes(line));
                after
            }
        };
    }
    reader.flush();
    Err(Error::new("it is cut off"))
}

/// Where a group's text goes.
#[derive(Clone, Copy, Default, PartialEq)]
enum Destination {
    #[default]
    Text,
    Ignored,
    /// Nowhere, though groups within may have a destination.
    Container,
    Fonts,
    Property(&'static str),
    Date(&'static str),
    Instruction,
    Picture,
    Object,
}

/// What the end of a group must do.
#[derive(Clone, Copy, Default, PartialEq)]
enum Ending {
    #[default]
    Nothing,
    Aside,
    Link,
    Collected,
}

#[derive(Clone, Copy, Default)]
struct Group {
    destination: Destination,
    ending: Ending,
    font: Option<i32>,
    /// How many stand-ins follow a Unicode character, if not the usual one.
    stand_ins: Option<usize>,
    in_table: bool,
    deleted: bool,
}

#[derive(Default)]
struct State {
    group: Group,
    outer: Vec<Group>,
    code_page: Option<&'static Encoding>,
    default_font: Option<i32>,
    fonts: HashMap<i32, &'static Encoding>,
    /// The next control word may be ignored, with its group, by a reader that does not know it.
    optional: bool,
    to_skip: usize,
    high_surrogate: Option<u16>,
    /// Text that is still in its font's encoding, or the digits of a picture or an object.
    pending: Vec<u8>,
    collected: String,
    binary: Vec<u8>,
    date: [i32; 6],
}

struct Reader<'a, 'b> {
    out: &'a mut Output<'b>,
    state: State,
}

impl Reader<'_, '_> {
    fn open<'r>(&mut self, rest: &'r [u8]) -> &'r [u8] {
        self.flush();
        self.state.outer.push(self.state.group);
        (self.state.group.ending, self.state.to_skip) = (Ending::Nothing, 0);
        rest
    }

    fn close(&mut self) -> Result<()> {
        self.flush();
        let state = &mut self.state;
        let group = std::mem::replace(&mut state.group, state.outer.pop().unwrap_or_default());
        (state.to_skip, state.optional) = (0, false);
        match group.ending {
            Ending::Nothing => {}
            Ending::Aside => self.out.text.end_aside(),
            Ending::Link => self.out.text.end_link(),
            Ending::Collected => return self.deliver(group.destination),
        }
        Ok(())
    }

    fn deliver(&mut self, destination: Destination) -> Result<()> {
        let text = std::mem::take(&mut self.state.collected);
        let mut data = std::mem::take(&mut self.state.binary);
        match destination {
            Destination::Property(key) => self.out.properties.add(key, &text),
            Destination::Date(key) => {
                if let [year @ 1..=9999, month, day, hour, minute, second] = std::mem::take(&mut self.state.date) {
                    let date = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}");
                    self.out.properties.add(key, &date);
                }
            }
            Destination::Instruction => field::start(&text, &mut self.out.text),
            Destination::Picture | Destination::Object => {
                data.extend(binary::unhex(text.as_bytes()));
                let found = match destination {
                    Destination::Picture => Some((Embedded::picture(None), data.into())),
                    _ => embedded_object(&data),
                };
                if let Some((embedded, content)) = found {
                    self.out.embed(embedded, |_| Ok(content))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn bytes(&mut self, bytes: &[u8]) {
        let skipped = self.state.to_skip.min(bytes.len());
        self.state.to_skip -= skipped;
        if !matches!(self.state.group.destination, Destination::Ignored | Destination::Container | Destination::Fonts) {
            self.state.pending.extend_from_slice(&bytes[skipped..]);
        }
    }

    fn flush(&mut self) {
        let state = &mut self.state;
        if state.pending.is_empty() {
            return;
        }
        let font = state.group.font.or(state.default_font).and_then(|font| state.fonts.get(&font));
        let encoding = font.copied().or(state.code_page).unwrap_or(WINDOWS_1252);
        let mut pending = std::mem::take(&mut state.pending);
        self.text(&encoding.decode_without_bom_handling(&pending).0);
        pending.clear();
        self.state.pending = pending;
    }

    fn text(&mut self, text: &str) {
        match self.state.group {
            Group { deleted: true, .. } => {}
            Group { destination: Destination::Ignored | Destination::Container | Destination::Fonts, .. } => {}
            Group { destination: Destination::Text, in_table, .. } => {
                self.out.text.set_in_table(in_table);
                self.out.text.text(text);
            }
            _ => self.state.collected.push_str(text),
        }
    }

    /// Acts on what follows a backslash, and returns what is left.
    fn control<'r>(&mut self, rest: &'r [u8]) -> &'r [u8] {
        let (word, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        if word.is_empty() {
            return self.symbol(rest);
        }
        let sign = usize::from(matches!(rest, [b'-', b'0'..=b'9', ..]));
        let (digits, rest) = rest.split_at(sign + rest[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count());
        let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        let rest = rest.strip_prefix(b" ").unwrap_or(rest);
        if word == b"bin" {
            let (data, rest) = rest.split_at(rest.len().min(number.map_or(0, |length: i32| length.max(0) as usize)));
            if matches!(self.state.group.destination, Destination::Picture | Destination::Object) {
                self.state.binary.extend_from_slice(data);
            }
            return rest;
        }
        if self.state.group.destination != Destination::Ignored {
            self.flush();
            self.state.to_skip = 0;
            self.word(word, number);
        }
        self.state.optional = false;
        rest
    }

    fn symbol<'r>(&mut self, rest: &'r [u8]) -> &'r [u8] {
        let [symbol, rest @ ..] = rest else { return rest };
        match symbol {
            b'\'' => {
                let (digits, rest) = rest.split_at(rest.iter().take(2).take_while(|b| b.is_ascii_hexdigit()).count());
                self.bytes(&binary::unhex(digits));
                return rest;
            }
            b'\\' | b'{' | b'}' => self.bytes(&[*symbol]),
            b'_' => self.bytes(b"-"),
            b'*' => self.state.optional = true,
            b'~' | b'\r' | b'\n' => {
                self.flush();
                self.text(if *symbol == b'~' { "\u{a0}" } else { "\n" });
            }
            _ => {}
        }
        rest
    }

    fn word(&mut self, word: &[u8], number: Option<i32>) {
        let (state, value) = (&mut self.state, number.unwrap_or(0));
        match word {
            b"ansicpg" => state.code_page = Some(charset::code_page(value as u32)),
            b"mac" => state.code_page = Some(encoding_rs::MACINTOSH),
            b"deff" => state.default_font = number,
            b"f" => state.group.font = number,
            b"fcharset" => state.fonts.extend(state.group.font.zip(font_code_page(value).map(charset::code_page))),
            b"cpg" => state.fonts.extend(state.group.font.zip(Some(charset::code_page(value as u32)))),
            b"plain" => (state.group.font, state.group.deleted) = (None, false),
            b"deleted" => state.group.deleted = number != Some(0),
            b"uc" => state.group.stand_ins = Some(value.max(0) as usize),
            b"u" => self.unicode(value as u16),
            b"pard" => state.group.in_table = false,
            b"intbl" => state.group.in_table = true,
            b"yr" => state.date[0] = value,
            b"mo" => state.date[1] = value,
            b"dy" => state.date[2] = value,
            b"hr" => state.date[3] = value,
            b"min" => state.date[4] = value,
            b"sec" => state.date[5] = value,
            b"nofpages" => self.out.properties.add(properties::PAGES, &value.to_string()),
            _ => match character(word) {
                Some(text) => self.text(text),
                None if self.destination(word) => {}
                None if self.state.group.destination == Destination::Text => self.structure(word, value),
                None => {}
            },
        }
    }

    fn unicode(&mut self, unit: u16) {
        self.state.to_skip = self.state.group.stand_ins.unwrap_or(1);
        if (0xd800..0xdc00).contains(&unit) {
            self.state.high_surrogate = Some(unit);
            return;
        }
        for character in char::decode_utf16(self.state.high_surrogate.take().into_iter().chain([unit])) {
            self.text(character.unwrap_or('\u{fffd}').encode_utf8(&mut [0; 4]));
        }
    }

    fn structure(&mut self, word: &[u8], value: i32) {
        let writer = &mut self.out.text;
        match word {
            b"par" | b"sect" | b"page" | b"nestcell" => writer.end_block(),
            b"outlinelevel" if (0..9).contains(&value) => writer.heading(value as usize + 1),
            b"cell" => {
                writer.set_in_table(true);
                writer.start_cell();
            }
            b"row" => {
                writer.start_row();
                writer.start_cell();
            }
            _ => {}
        }
    }

    /// Returns whether the word named its group's destination.
    fn destination(&mut self, word: &[u8]) -> bool {
        let group = &mut self.state.group;
        let collected = |destination| (destination, Ending::Collected);
        let (destination, ending) = match word {
            b"fonttbl" => (Destination::Fonts, Ending::Nothing),
            // After `upr` comes the same text twice: in the code page, and then under `ud` in Unicode.
            b"info" | b"shpinst" | b"shppict" | b"do" | b"upr" => (Destination::Container, Ending::Nothing),
            b"ud" => (Destination::Text, Ending::Nothing),
            b"title" => collected(Destination::Property(properties::TITLE)),
            b"author" => collected(Destination::Property(properties::CREATOR)),
            b"subject" => collected(Destination::Property(properties::SUBJECT)),
            b"keywords" => collected(Destination::Property(properties::KEYWORDS)),
            b"doccomm" => collected(Destination::Property(properties::DESCRIPTION)),
            b"operator" => collected(Destination::Property(properties::LAST_AUTHOR)),
            b"company" => collected(Destination::Property(properties::COMPANY)),
            b"creatim" => collected(Destination::Date(properties::CREATED)),
            b"revtim" => collected(Destination::Date(properties::MODIFIED)),
            b"fldinst" => collected(Destination::Instruction),
            b"pict" => collected(Destination::Picture),
            b"objdata" => collected(Destination::Object),
            b"field" => (group.destination, Ending::Link),
            b"footnote" | b"annotation" | b"shptxt" | b"dptxbxtext" | b"header" | b"headerl" | b"headerr"
            | b"headerf" | b"footer" | b"footerl" | b"footerr" | b"footerf" => (Destination::Text, Ending::Aside),
            b"colortbl" | b"stylesheet" | b"listtable" | b"listoverridetable" | b"revtbl" | b"nonshppict" | b"sp"
            | b"shprslt" | b"nonesttables" | b"xe" | b"tc" | b"pntxta" | b"pntxtb" => {
                (Destination::Ignored, Ending::Nothing)
            }
            _ if self.state.optional => (Destination::Ignored, Ending::Nothing),
            _ => return false,
        };
        if group.ending == Ending::Nothing {
            (group.destination, group.ending) = (destination, ending);
            if ending == Ending::Aside {
                group.in_table = false;
                self.out.text.start_aside();
            }
        }
        true
    }
}

fn character(word: &[u8]) -> Option<&'static str> {
    Some(match word {
        b"line" => "\n",
        b"tab" => "\t",
        b"emdash" => "—",
        b"endash" => "–",
        b"lquote" => "‘",
        b"rquote" => "’",
        b"ldblquote" => "“",
        b"rdblquote" => "”",
        b"bullet" => "•",
        b"emspace" | b"enspace" | b"qmspace" => " ",
        b"zwj" => "\u{200d}",
        b"zwnj" => "\u{200c}",
        _ => return None,
    })
}

fn font_code_page(charset: i32) -> Option<u32> {
    Some(match charset {
        0 => 1252,
        77 => 10000,
        128 => 932,
        129 => 949,
        134 => 936,
        136 => 950,
        161 => 1253,
        162 => 1254,
        163 => 1258,
        177 => 1255,
        178 => 1256,
        186 => 1257,
        204 => 1251,
        222 => 874,
        238 => 1250,
        _ => return None,
    })
}

/// The content of an OLE 1 object, which follows a version, a kind, and the names of its class, topic and item.
fn embedded_object(data: &[u8]) -> Option<(Embedded, bytes::Bytes)> {
    const EMBEDDED: u32 = 2;
    let mut rest = data.get(8..).filter(|_| data.u32_at(4) == Some(EMBEDDED))?;
    let mut next = || {
        let (counted, after) = rest.get(4..)?.split_at_checked(rest.size_at(0)?)?;
        rest = after;
        Some(counted)
    };
    let [class, _, _, content] = [next()?, next()?, next()?, next()?];
    let (name, content) = if class == b"Package\0" { ole::packaged_file(content)? } else { (None, content) };
    Some((Embedded::object(name), content.to_vec().into()))
}
