use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use pipeyard_plugin::{Error, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

/// What goes wrong, and when. A process has one count of calls, so a spec may have one fault.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Fault {
    /// The name of a method.
    call: String,
    kind: Kind,
    /// How many such calls go well first.
    after: u64,
    /// How many then go wrong; by default all.
    times: Option<u64>,
    /// Is repeated in the message.
    password: Option<Secret>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    #[default]
    Panic,
    Failure,
    Outage,
    Hang,
}

impl Fault {
    pub fn strike(&self, call: &str) -> Result<()> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let struck = || CALLS.fetch_add(1, SeqCst).checked_sub(self.after);
        if call != self.call || struck().is_none_or(|earlier| earlier >= self.times.unwrap_or(u64::MAX)) {
            return Ok(());
        }
        let message = format!("on purpose in {call} {}", self.password.as_ref().map_or("", Secret::reveal));
        match self.kind {
            Kind::Panic => panic!("{message}"),
            Kind::Failure => Err(Error::new(message)),
            Kind::Outage => Err(Error::transient(message)),
            Kind::Hang => loop {
                log::warn!("{message}");
                std::thread::park();
            },
        }
    }
}
