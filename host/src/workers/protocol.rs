//! What the host and a worker say to each other. Both are the same program, so this is no stable format.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
};

use pipeyard_plugin::{Error, documents::Tuple};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Status;
use crate::spec::{DocumentSpec, tika::ParseContext};

/// The exit status of a worker that has passed its memory limit.
pub const OUT_OF_MEMORY: i32 = 86;

/// The first frame. It travels this way, and not as arguments, because it holds secrets.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub host_process: i32,
    pub libraries: Vec<PathBuf>,
    pub spec: DocumentSpec,
    /// Each emitter's id, and whether it takes documents rather than rows.
    pub emitters: Vec<(String, bool)>,
    pub json_log: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub tuple: Tuple,
    pub emitter: usize,
    pub context: ParseContext,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready,
    /// The document has been fetched, or another one inside it begun.
    Progress,
    /// Not the document's fault: the worker cannot start, or its fetcher's service is down.
    Trouble(Error),
    /// One frame of Arrow IPC follows for each of these emitters.
    Done {
        status: Status,
        error: Option<String>,
        emitters: Vec<usize>,
    },
}

pub fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    send_bytes(to, &serde_json::to_vec(message)?)
}

pub fn send_bytes(to: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&(bytes.len() as u64).to_le_bytes())?;
    to.write_all(bytes)
}

pub fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    Ok(serde_json::from_slice(&receive_bytes(from)?)?)
}

pub fn receive_bytes(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    // A worker whose memory is corrupt may claim any length, so memory is taken only as bytes arrive.
    let (length, mut bytes) = (u64::from_le_bytes(length), Vec::new());
    bytes.reserve(length.min(1 << 20) as usize);
    if from.take(length).read_to_end(&mut bytes)? as u64 == length {
        Ok(bytes)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
