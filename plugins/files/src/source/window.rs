//! A view of the next bytes of a text file, whether it can be read at an offset or only in order.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError, sync_channel},
    },
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use encoding_rs::Encoding;
use pipeyard_codec::ReadAt;
use pipeyard_plugin::{Error, Result};

use super::transcode;
use crate::{compression::Compression, location::StoredFile};

const PIPE_BLOCK_BYTES: usize = 64 << 10;
const PIPE_BLOCKS: usize = 32;
const PIPE_PATIENCE: Duration = Duration::from_millis(50);

enum Feed {
    /// Plain UTF-8. What a cut leaves over is read again with the next piece, which saves a copy.
    Plain(StoredFile),
    /// Inflated or transcoded, with how many stored bytes that took.
    Filtered(Box<dyn Read + Send>, Arc<AtomicU64>),
    /// Read by a thread of its own, since a pipe may block for any time.
    Pipe(Receiver<io::Result<Vec<u8>>>),
}

pub struct Window {
    feed: Feed,
    /// Of `held`, in the text.
    offset: u64,
    held: Bytes,
    /// Nothing follows `held`.
    pub at_end: bool,
    /// The end came in the middle of a compressed stream.
    pub cut_off: bool,
}

/// Opens stdin or a named pipe.
pub fn open_pipe(path: &str) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

impl Window {
    fn new(feed: Feed) -> Self {
        Self { feed, offset: 0, held: Bytes::new(), at_end: false, cut_off: false }
    }

    pub fn of_file(
        file: StoredFile,
        compression: Compression,
        encoding: &'static Encoding,
        top: usize,
    ) -> Result<Self> {
        if compression == Compression::None {
            let mut window = Self::new(Feed::Plain(file.clone()));
            window.fill(top)?;
            if transcode::is_utf8(encoding, &window.held) {
                return Ok(window);
            }
        }
        let fetched = Arc::new(AtomicU64::new(0));
        let text = transcode::to_utf8(compression.inflate(file.sequential(fetched.clone()))?, encoding);
        Ok(Self::new(Feed::Filtered(text, fetched)))
    }

    pub fn of_pipe(path: String, compression: Compression, encoding: &'static Encoding) -> Result<Self> {
        let (sender, receiver) = sync_channel(PIPE_BLOCKS);
        let pump = move |send: &dyn Fn(Vec<u8>) -> bool| {
            let mut text = transcode::to_utf8(compression.inflate(BufReader::new(open_pipe(&path)?))?, encoding);
            loop {
                let mut block = vec![0; PIPE_BLOCK_BYTES];
                let length = uninterrupted(|| text.read(&mut block))?;
                block.truncate(length);
                if !send(block) || length == 0 {
                    return Ok(());
                }
            }
        };
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = pump(&|block| sender.send(Ok(block)).is_ok()) {
                // Nobody listens once the run is over.
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Self::new(Feed::Pipe(receiver)))
    }

    pub fn held(&self) -> &[u8] {
        &self.held
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.feed, Feed::Plain(_))
    }

    /// How many stored bytes have been used.
    pub fn progress(&self) -> u64 {
        if let Feed::Filtered(_, fetched) = &self.feed { fetched.load(Relaxed) } else { self.offset }
    }

    /// Holds at least `wanted` bytes afterwards, unless the text ends first or a pipe is slow.
    pub fn fill(&mut self, wanted: usize) -> Result<()> {
        if self.at_end || self.held.len() >= wanted {
            return Ok(());
        }
        let grown = |held: Bytes| {
            let mut buffer = Vec::from(held);
            buffer.reserve_exact(wanted + PIPE_BLOCK_BYTES - buffer.len());
            buffer
        };
        match &mut self.feed {
            Feed::Plain(file) => {
                self.held = file.read_up_to(self.offset, wanted)?;
                self.at_end = self.offset + self.held.len() as u64 >= file.size();
            }
            Feed::Filtered(text, _) => {
                let mut buffer = grown(std::mem::take(&mut self.held));
                let outcome = text.take((wanted - buffer.len()) as u64).read_to_end(&mut buffer);
                self.held = buffer.into();
                self.at_end = self.held.len() < wanted;
                self.note(outcome.map(drop))?;
            }
            Feed::Pipe(blocks) => {
                let (mut buffer, mut outcome) = (grown(std::mem::take(&mut self.held)), Ok(()));
                let deadline = Instant::now() + PIPE_PATIENCE;
                while buffer.len() < wanted && !self.at_end {
                    match blocks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                        Ok(Ok(block)) if !block.is_empty() => buffer.extend(block),
                        Ok(last) => (outcome, self.at_end) = (last.map(drop), true),
                        Err(RecvTimeoutError::Timeout) => break,
                        Err(RecvTimeoutError::Disconnected) => return Err(Error::new("its reader stopped early")),
                    }
                }
                self.held = buffer.into();
                self.note(outcome)?;
            }
        }
        Ok(())
    }

    fn note(&mut self, outcome: io::Result<()>) -> Result<()> {
        self.cut_off = outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
        if self.cut_off { Ok(()) } else { Ok(outcome?) }
    }

    pub fn take(&mut self, length: usize) -> Bytes {
        self.offset += length as u64;
        self.held.split_to(length)
    }

    /// Goes forward to `offset` without reading, if this is a plain file.
    pub fn jump(&mut self, offset: u64) {
        if self.is_plain() && offset > self.offset {
            self.held.advance(self.held.len().min((offset - self.offset) as usize));
            self.offset = offset;
        }
    }
}

fn uninterrupted(mut read: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match read() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
