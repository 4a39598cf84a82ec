//! The streaming Snappy reader gives what the snap crate gives.
#![no_main]

#[path = "../../../plugins/codecs/columnar/src/parquet_read/snappy.rs"]
mod snappy;

use std::io::{self, Read};

const MOST_BYTES: usize = 1 << 20;

fn streamed(compressed: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    snappy::SnappyReader::new(compressed)?.read_to_end(&mut bytes).map(|_| bytes)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(streamed(&snap::raw::Encoder::new().compress_vec(input).unwrap()).unwrap(), input);
    if snap::raw::decompress_len(input).is_ok_and(|length| length <= MOST_BYTES) && !input.is_empty() {
        let ours = streamed(input);
        if let Ok(expected) = snap::raw::Decoder::new().decompress_vec(input) {
            assert_eq!(ours.unwrap(), expected);
        }
    }
});
