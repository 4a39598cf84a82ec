//! A Redis reply reads alike wherever it is cut, as a value and as a stream's entries.
#![no_main]

#[allow(dead_code)]
#[path = "../../../plugins/redis/src/source/entries.rs"]
mod entries;
#[allow(dead_code)]
#[path = "../../../plugins/redis/src/resp.rs"]
mod resp;

/// What `resp` needs of its plugin.
mod connection {
    pub fn broken(error: std::io::Error) -> pipeyard_plugin::Error {
        error.into()
    }
}

use std::io::Read;

use entries::Entries;
use resp::Reader;

/// One stream with one entry, up to that entry's id.
const OPENING: &[u8] = b"*1\r\n*2\r\n$1\r\ns\r\n*1\r\n*2\r\n";

fn fields(reply: impl Read) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let entries = Entries::of_stream(&mut Reader::new(OPENING.chain(reply))).ok()?;
    let fields = entries.list.iter().flat_map(|entry| entries.fields(entry));
    Some(fields.map(|(name, value)| (entries.reply[name].to_vec(), entries.reply[value].to_vec())).collect())
}

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    let (first, second) = reply.split_at(reply.len() / 3);
    assert_eq!(Reader::new(reply).value().ok(), Reader::new(first.chain(second)).value().ok());
    assert_eq!(fields(reply), fields(first.chain(second)));
});
