//! Splits IPC input into messages, without reading their bodies where the input allows.

use std::{
    collections::VecDeque,
    io::{BufReader, Read},
    sync::Arc,
};

use bytes::Bytes;
use pipeyard_codec::{Error, ReadAt, Result};

use super::{CONTINUATION, MAGIC, footer};
use crate::{guard::data_error, window::Window};

const READ_AHEAD_BYTES: usize = 16 << 10;

pub struct Message {
    header: Bytes,
    body: Body,
}

enum Body {
    Held(Bytes),
    At { file: Arc<dyn ReadAt>, offset: u64, length: usize },
}

impl Message {
    pub fn header(&self) -> Result<arrow_ipc::Message<'_>> {
        parse(&self.header)
    }

    pub fn body(&self) -> Result<Bytes> {
        match &self.body {
            Body::Held(bytes) => Ok(bytes.clone()),
            Body::At { file, offset, length } => Ok(file.read_at(*offset, *length)?),
        }
    }
}

fn parse(header: &[u8]) -> Result<arrow_ipc::Message<'_>> {
    arrow_ipc::root_as_message_with_opts(&footer::verifier_options(), header).map_err(data_error)
}

fn cut_off() -> Error {
    data_error("it ends within a message, so it is cut off or in another format")
}

enum Input {
    File { file: Arc<dyn ReadAt>, window: Window, offset: u64 },
    Pipe(BufReader<Box<dyn Read + Send>>),
}

impl Input {
    /// Fewer bytes only at the end.
    fn up_to(&mut self, length: u64) -> Result<Bytes> {
        match self {
            Self::File { file, window, offset } => {
                let bytes = window.read(*offset, length.min(file.size().saturating_sub(*offset)) as usize)?;
                *offset += bytes.len() as u64;
                Ok(bytes)
            }
            Self::Pipe(pipe) => {
                let mut bytes = Vec::with_capacity(length.min(16 << 20) as usize);
                pipe.take(length).read_to_end(&mut bytes)?;
                Ok(bytes.into())
            }
        }
    }

    fn exactly(&mut self, length: u64) -> Result<Bytes> {
        Some(self.up_to(length)?).filter(|bytes| bytes.len() as u64 == length).ok_or_else(cut_off)
    }

    fn word(&mut self) -> Result<Option<[u8; 4]>> {
        let bytes = self.up_to(4)?;
        if bytes.is_empty() { Ok(None) } else { bytes.as_ref().try_into().map(Some).map_err(|_| cut_off()) }
    }

    fn body(&mut self, length: u64) -> Result<Body> {
        match self {
            Self::File { file, offset, .. } if length > READ_AHEAD_BYTES as u64 => {
                let start = *offset;
                *offset = start.checked_add(length).filter(|end| *end <= file.size()).ok_or_else(cut_off)?;
                Ok(Body::At { file: file.clone(), offset: start, length: length as usize })
            }
            _ => self.exactly(length).map(Body::Held),
        }
    }
}

enum Framing {
    /// Nothing has been read yet.
    Unknown,
    Stream,
    /// The file format, read in order: a stream between magic bytes and a footer.
    PipedFile,
    /// The file format: the offsets of the messages that are left.
    Listed(VecDeque<u64>),
}

pub struct Messages {
    input: Input,
    framing: Framing,
}

impl Messages {
    /// The messages at `offsets`, or without them all of a stream.
    pub fn of_file(file: Arc<dyn ReadAt>, offsets: Option<VecDeque<u64>>) -> Self {
        let window = Window::new(file.clone(), file.size(), READ_AHEAD_BYTES);
        Self {
            input: Input::File { file, window, offset: 0 },
            framing: offsets.map_or(Framing::Stream, Framing::Listed),
        }
    }

    pub fn of_pipe(pipe: Box<dyn Read + Send>) -> Self {
        Self { input: Input::Pipe(BufReader::new(pipe)), framing: Framing::Unknown }
    }

    /// After an error, a file's next call tries the same message again.
    pub fn next(&mut self) -> Result<Option<Message>> {
        let Input::File { offset, .. } = &mut self.input else { return self.read() };
        if let Framing::Listed(offsets) = &self.framing {
            let Some(next) = offsets.front() else { return Ok(None) };
            *offset = *next;
        }
        let start = *offset;
        let message = self.read();
        match (&message, &mut self.input, &mut self.framing) {
            (Err(_), Input::File { offset, .. }, _) => *offset = start,
            (_, _, Framing::Listed(offsets)) => drop(offsets.pop_front()),
            _ => {}
        }
        message
    }

    fn read(&mut self) -> Result<Option<Message>> {
        let mut word = self.input.word()?;
        if matches!(self.framing, Framing::Unknown) {
            self.framing = Framing::Stream;
            if word.is_some_and(|word| MAGIC.starts_with(&word)) {
                self.framing = Framing::PipedFile;
                self.input.exactly(4)?;
                word = self.input.word()?;
                while word == Some([0; 4]) {
                    word = self.input.word()?;
                }
                if word.is_some_and(|word| word != CONTINUATION) {
                    // Polars writes the leading schema without its length.
                    return Err(data_error(
                        "this file can only be read from its end; give its path, or pipe the stream format",
                    ));
                }
            }
        }
        // Early writers left the continuation mark out.
        if word == Some(CONTINUATION) {
            word = Some(self.input.word()?.ok_or_else(cut_off)?);
        }
        let length = word.map_or(0, u32::from_le_bytes);
        if length == 0 {
            return self.check_end().map(|()| None);
        }
        let header = self.input.exactly(length.into())?;
        let body_length = parse(&header)?.bodyLength().try_into().map_err(|_| cut_off())?;
        Ok(Some(Message { body: self.input.body(body_length)?, header }))
    }

    fn check_end(&mut self) -> Result<()> {
        let cause = match self.framing {
            Framing::Listed(_) => "the footer lists a message that is not there",
            Framing::PipedFile => {
                let rest = self.input.up_to(u32::MAX.into())?;
                if footer::length_in(&rest)
                    .is_some_and(|length| length + footer::TAIL_BYTES as u64 == rest.len() as u64)
                {
                    return Ok(());
                }
                "it does not end with its own footer, so it is cut off or joined to another file"
            }
            _ if self.input.up_to(1)?.is_empty() => return Ok(()),
            _ => "more bytes follow the end of the stream; read joined streams one by one",
        };
        Err(data_error(cause))
    }
}
