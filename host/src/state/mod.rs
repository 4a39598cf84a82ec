//! What the host keeps on disk: checkpoints and dead letters, each in a versioned SQLite file.

mod checkpoint;
mod database;
mod dead_letters;
mod letter;
pub mod rows;
mod shards;

pub use checkpoint::{CheckpointFile, Part, Progress};
pub use dead_letters::{DeadLetters, QueueWriter};
pub use letter::{Letter, ShownLetter, Stage, StoredLetter, share_of};
pub use shards::{shard_path, state_files};
