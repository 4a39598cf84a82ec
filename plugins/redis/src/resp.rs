//! The wire format, RESP2. Values are found in place: a client that allocates each would be the slowest step.

use std::{io::Read, ops::Range};

use pipeyard_plugin::{Error, Result};

const LEAST_READ: usize = 64 << 10;
const KEPT_BUFFER: usize = 8 << 20;
const DEEPEST: usize = 16;
/// Redis's own limit on a line.
const LONGEST_LINE: usize = 64 << 10;

pub enum Token {
    Text(Range<usize>),
    Refusal(Range<usize>),
    Integer(i64),
    Array(usize),
    Nil,
}

pub fn garbled() -> Error {
    Error::new(
        "the reply is not one that Redis 7 or later would give; check the address, and whether it needs rediss://",
    )
}

/// The token at `at` and where the next one starts, or `None` if more bytes are needed.
#[inline]
pub fn token(bytes: &[u8], at: usize) -> Result<Option<(Token, usize)>> {
    match short_text(bytes, at) {
        Some(text) => Ok(Some((Token::Text(text.clone()), text.end + 2))),
        None => any_token(bytes, at),
    }
}

/// Nearly every token is text of under 100 bytes.
#[inline(always)]
pub fn short_text(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let (start, length) = match *bytes.get(at..)?.first_chunk()? {
        [b'$', units @ b'0'..=b'9', b'\r', _] => (at + 4, units - b'0'),
        [b'$', tens @ b'0'..=b'9', units @ b'0'..=b'9', b'\r'] => (at + 5, (tens - b'0') * 10 + (units - b'0')),
        _ => return None,
    };
    let end = start + usize::from(length);
    (end + 2 <= bytes.len()).then_some(start..end)
}

fn any_token(bytes: &[u8], at: usize) -> Result<Option<(Token, usize)>> {
    let Some(&kind) = bytes.get(at) else { return Ok(None) };
    if !b"+-:$*".contains(&kind) {
        return Err(garbled());
    }
    let Some(length) = memchr::memchr(b'\r', &bytes[at..]) else {
        return if bytes.len() - at > LONGEST_LINE { Err(garbled()) } else { Ok(None) };
    };
    let (line, mut next) = (at + 1..at + length, at + length + 2);
    let number =
        || str::from_utf8(&bytes[line.clone()]).ok().and_then(|text| text.parse::<i64>().ok()).ok_or_else(garbled);
    let token = match kind {
        b'+' => Token::Text(line),
        b'-' => Token::Refusal(line),
        b':' => Token::Integer(number()?),
        _ => match usize::try_from(number()?) {
            Err(_) => Token::Nil,
            Ok(count) if kind == b'*' => Token::Array(count),
            Ok(length) => {
                next += length + 2;
                Token::Text(next - 2 - length..next - 2)
            }
        },
    };
    Ok((next <= bytes.len()).then_some((token, next)))
}

/// A small reply, taken apart.
#[derive(Debug, PartialEq)]
pub enum Value {
    Text(Vec<u8>),
    Refusal(String),
    Integer(i64),
    Array(Vec<Value>),
    Nil,
}

impl Value {
    pub fn accepted(self) -> Result<Self> {
        if let Self::Refusal(text) = &self { Err(refused(text)) } else { Ok(self) }
    }

    pub fn is_refusal(&self, start: &str) -> bool {
        matches!(self, Self::Refusal(text) if text.starts_with(start))
    }

    pub fn text(&self) -> &[u8] {
        if let Self::Text(text) = self { text } else { &[] }
    }

    pub fn count(&self) -> Option<u64> {
        if let Self::Integer(number) = self { u64::try_from(*number).ok() } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub fn item(&self, index: usize) -> &Self {
        self.items().get(index).unwrap_or(&Self::Nil)
    }

    /// In an array of names and values.
    pub fn field(&self, name: &str) -> &Self {
        let pair = self.items().as_chunks().0.iter().find(|[key, _]| key.text() == name.as_bytes());
        pair.map_or(&Self::Nil, |[_, value]| value)
    }
}

fn refused(text: &str) -> Error {
    let answered = format!("Redis answered {text}");
    match text.split(' ').next().unwrap_or_default() {
        // A group that has gone is made again when the source is opened again.
        "LOADING" | "BUSY" | "TRYAGAIN" | "CLUSTERDOWN" | "MASTERDOWN" | "READONLY" | "NOREPLICAS" | "OOM"
        | "MISCONF" | "UNBLOCKED" | "NOGROUP" => Error::transient(answered),
        "ERR" if text.contains("max number of clients") => Error::transient(answered),
        "NOAUTH" | "WRONGPASS" => Error::new(format!("{answered} Check the user and the password")),
        "MOVED" | "ASK" => Error::new(format!("{answered}: another node of the cluster has this key, so use its URL")),
        _ => Error::new(answered),
    }
}

/// Reads tokens as they arrive. Their ranges stay good until [`Self::forget`].
pub struct Reader<R> {
    pub input: R,
    buffer: Vec<u8>,
    filled: usize,
    at: usize,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), filled: 0, at: 0 }
    }

    /// The tokens read so far.
    #[inline]
    pub fn passed(&self) -> &[u8] {
        &self.buffer[..self.at]
    }

    pub fn forget(&mut self) {
        self.buffer.copy_within(self.at..self.filled, 0);
        (self.filled, self.at) = (self.filled - self.at, 0);
        if self.buffer.len() > KEPT_BUFFER {
            self.buffer = self.buffer[..self.filled].to_vec();
        }
    }

    fn any_token(&mut self) -> Result<Token> {
        loop {
            if let Some((token, next)) = token(&self.buffer[..self.filled], self.at)? {
                self.at = next;
                return Ok(token);
            }
            if self.buffer.len() - self.filled < LEAST_READ {
                self.buffer.resize(self.filled + self.filled / 2 + LEAST_READ, 0);
            }
            match self.input.read(&mut self.buffer[self.filled..]) {
                Ok(0) => return Err(Error::transient("the connection was closed")),
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => return Err(crate::connection::broken(error)),
            }
        }
    }

    /// Any token but a refusal, which is an error.
    fn token(&mut self) -> Result<Token> {
        match self.any_token()? {
            Token::Refusal(text) => Err(refused(&String::from_utf8_lossy(&self.buffer[text]))),
            token => Ok(token),
        }
    }

    #[inline(always)]
    pub fn text(&mut self) -> Result<Range<usize>> {
        if let Some(text) = short_text(&self.buffer[..self.filled], self.at) {
            self.at = text.end + 2;
            return Ok(text);
        }
        if let Token::Text(text) = self.token()? { Ok(text) } else { Err(garbled()) }
    }

    /// The length of the array that comes next; 0 for nil.
    pub fn array(&mut self) -> Result<usize> {
        match self.token()? {
            Token::Array(length) => Ok(length),
            Token::Nil => Ok(0),
            _ => Err(garbled()),
        }
    }

    pub fn value(&mut self) -> Result<Value> {
        self.nested(0)
    }

    fn nested(&mut self, depth: usize) -> Result<Value> {
        Ok(match self.any_token()? {
            Token::Text(text) => Value::Text(self.buffer[text].to_vec()),
            Token::Refusal(text) => Value::Refusal(String::from_utf8_lossy(&self.buffer[text]).into()),
            Token::Integer(number) => Value::Integer(number),
            Token::Array(_) if depth == DEEPEST => return Err(garbled()),
            Token::Array(length) => Value::Array((0..length).map(|_| self.nested(depth + 1)).collect::<Result<_>>()?),
            Token::Nil => Value::Nil,
        })
    }
}

/// Commands, ready to send.
#[derive(Default)]
pub struct Commands(pub Vec<u8>);

impl Commands {
    /// Begins a command of so many words, its name included.
    #[inline]
    pub fn begin(&mut self, words: usize) {
        self.header(b'*', words);
    }

    #[inline]
    pub fn word(&mut self, word: &[u8]) {
        self.header(b'$', word.len());
        self.0.extend_from_slice(word);
        self.0.extend_from_slice(b"\r\n");
    }

    pub fn push(&mut self, words: &[&str]) {
        self.begin(words.len());
        words.iter().for_each(|word| self.word(word.as_bytes()));
    }

    #[inline]
    fn header(&mut self, kind: u8, number: usize) {
        self.0.push(kind);
        self.0.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.0.extend_from_slice(b"\r\n");
    }
}

#[cfg(test)]
mod tests {
    use pipeyard_plugin::ErrorKind;

    use super::*;

    #[test]
    fn a_reply_reads_alike_wherever_it_is_cut() {
        let long = "x\r\n".repeat(40);
        let reply = format!(
            "*7\r\n+OK\r\n:-3\r\n$0\r\n\r\n$-1\r\n*1\r\n$12\r\nline\r\n$4\r\nab\r\n$120\r\n{long}\r\n-ERR no\r\n"
        );
        let text = |text: &str| Value::Text(text.into());
        let inner = Value::Array(vec![text("line\r\n$4\r\nab")]);
        let items =
            [text("OK"), Value::Integer(-3), text(""), Value::Nil, inner, text(&long), Value::Refusal("ERR no".into())];
        for cut in 0..reply.len() {
            let (first, second) = reply.as_bytes().split_at(cut);
            assert_eq!(Reader::new(first.chain(second)).value().unwrap().items(), items);
            assert_eq!(Reader::new(first).value().unwrap_err().kind(), ErrorKind::Transient);
        }
    }

    #[test]
    fn what_is_not_redis_is_a_final_error() {
        for reply in ["HTTP/1.1 400 Bad Request\r\n", "$x\r\n", "*99999999999999999999\r\n", &"*1\r\n".repeat(100)] {
            assert_eq!(Reader::new(reply.as_bytes()).value().unwrap_err().kind(), ErrorKind::Failed, "{reply}");
        }
    }
}
