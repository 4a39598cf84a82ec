//! A whole response, kept in a nameless temporary file so that it can be read anywhere.

use std::{fs::File, os::unix::fs::FileExt};

use parking_lot::Mutex;
use pipeyard_net::http::{Response, header};
use pipeyard_plugin::{Blob, Context, Reader, ReaderHandle, Result};
use ring::digest::SHA256;

use super::{Found, validator};
use crate::{hex, shortened};

pub struct Spool {
    file: File,
    download: Mutex<Download>,
}

struct Download {
    /// An error stays, since a body that broke off would seem to end there.
    response: Result<Response>,
    length: u64,
}

impl Spool {
    /// Downloads no more than reads ask for, unless only the whole body can tell its size or its version.
    pub fn begin(response: Response) -> Result<Found> {
        let response = response.success()?;
        let size = response.header(header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
        let version = validator(&response);
        let file = tempfile::tempfile().context(no_room)?;
        let mut download = Download { response: Ok(response), length: 0 };
        let (size, version) = match size.zip(version) {
            Some(announced) => announced,
            None => {
                let mut hash = ring::digest::Context::new(&SHA256);
                download.fill(&file, u64::MAX, |bytes| hash.update(bytes))?;
                (download.length, hex(shortened(hash.finish())))
            }
        };
        Ok((size, version, ReaderHandle::new(Self { file, download: Mutex::new(download) })))
    }
}

impl Download {
    fn fill(&mut self, file: &File, end: u64, mut see: impl FnMut(&[u8])) -> Result<()> {
        let mut fill = || -> Result<()> {
            while self.length < end
                && let Some(bytes) = self.response.as_mut().map_err(|error| error.clone())?.chunk()?
            {
                file.write_all_at(&bytes, self.length).context(no_room)?;
                self.length += bytes.len() as u64;
                see(&bytes);
            }
            Ok(())
        };
        fill().inspect_err(|error| self.response = Err(error.clone()))
    }
}

fn no_room() -> String {
    format!("cannot keep the download in {}, which `TMPDIR` sets", std::env::temp_dir().display())
}

impl Reader for Spool {
    fn read(&self, offset: &u64, length: &usize) -> Result<Blob> {
        let end = {
            let (mut download, end) = (self.download.lock(), offset.saturating_add(*length as u64));
            download.fill(&self.file, end, |_| ())?;
            end.min(download.length)
        };
        let mut bytes = vec![0; end.saturating_sub(*offset) as usize];
        self.file.read_exact_at(&mut bytes, *offset)?;
        Ok(bytes.into())
    }
}
