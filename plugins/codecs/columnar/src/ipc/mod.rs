//! Arrow IPC, in its file and stream formats.

pub mod dead_letter;
mod footer;
mod messages;
mod read;
mod write;

pub use read::IpcFile;
pub use write::ArrowWriter;

const FORMAT: &str = "Arrow IPC";
const MAGIC: &[u8; 6] = b"ARROW1";
/// Starts every message; a length of zero after it ends the stream.
const CONTINUATION: [u8; 4] = [0xff; 4];
const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
