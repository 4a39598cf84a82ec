//! What the tests share: a scratch folder to run Pipeyard in, and real servers on loopback.

mod server;
mod yard;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
pub use server::{Server, Shared, conda, free_port, installed};
pub use yard::{Outcome, Running, Yard, binary, repository};

/// Generous, since tests share a small machine. Nothing here measures speed.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A spec with one emitter, whose id is `out`.
pub fn pipeline(source: Value, emitter: Value) -> Value {
    json!({"source": source, "emitters": {"out": emitter}})
}

/// The same spec, with its state in the file `state`.
pub fn checkpointed(mut spec: Value, interval_ms: u64) -> Value {
    spec["checkpoint"] = json!({"path": "state", "intervalMs": interval_ms});
    spec
}

/// The same spec, with its dead letters in the file `dlq`.
pub fn dead_lettered(mut spec: Value) -> Value {
    spec["on-error"] = json!({"policy": "dead-letter", "path": "dlq"});
    spec
}

/// A file emitter, such as `to_file("parquet", "out/")`.
pub fn to_file(format: &str, path: &str) -> Value {
    json!({format!("{format}-emitter"): {"path": path}})
}
