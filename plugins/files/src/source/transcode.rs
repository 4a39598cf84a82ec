//! Text in another encoding as UTF-8. Unlike the usual readers, this one fails rather than replace a character.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

const BOM_BYTES: u64 = 3;

/// A byte order mark outranks the option.
fn actual(encoding: &'static Encoding, top: &[u8]) -> &'static Encoding {
    Encoding::for_bom(top).map_or(encoding, |(marked, _)| marked)
}

pub fn is_utf8(encoding: &'static Encoding, top: &[u8]) -> bool {
    actual(encoding, top) == UTF_8
}

/// UTF-8 passes unchecked, so that the codec can reject just the records that are not.
pub fn to_utf8(mut bytes: Box<dyn Read + Send>, encoding: &'static Encoding) -> Box<dyn Read + Send> {
    let mut top = Vec::new();
    if let Err(error) = bytes.by_ref().take(BOM_BYTES).read_to_end(&mut top) {
        return Box::new(Failed(Some(error)));
    }
    let encoding = actual(encoding, &top);
    let bytes = Cursor::new(top).chain(bytes);
    if encoding == UTF_8 {
        return Box::new(bytes);
    }
    let decoder = Some(encoding.new_decoder_with_bom_removal());
    Box::new(Transcoder { bytes: BufReader::new(bytes), decoder, text: Cursor::default(), lines: 0 })
}

struct Failed(Option<io::Error>);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

struct Transcoder<R> {
    bytes: R,
    /// `None` after the end.
    decoder: Option<Decoder>,
    text: Cursor<String>,
    lines: usize,
}

impl<R: BufRead> Read for Transcoder<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            let Some(decoder) = &mut self.decoder else { break };
            let bytes = self.bytes.fill_buf()?;
            let is_last = bytes.is_empty();
            let mut text = String::with_capacity(4 * bytes.len() + 16);
            let (outcome, used) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
            self.bytes.consume(used);
            self.lines += memchr::memchr_iter(b'\n', text.as_bytes()).count();
            if let DecoderResult::Malformed(..) = outcome {
                let (line, name) = (self.lines + 1, decoder.encoding().name());
                return Err(io::Error::other(format!("line {line} is not {name}; set `encoding` to the file's own")));
            }
            self.decoder.take_if(|_| is_last);
            self.text = Cursor::new(text);
        }
        self.text.read(into)
    }
}
