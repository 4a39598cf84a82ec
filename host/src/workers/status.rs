//! What can become of a tuple, under Apache Tika's names.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    EmitSuccess,
    EmitSuccessParseException,
    PartialTimeout,
    ParseExceptionNoEmit,
    PayloadLimitExceeded,
    Timeout,
    Oom,
    UnspecifiedCrash,
    FetchException,
    EmitException,
    FetcherNotFound,
    EmitterNotFound,
}

impl Status {
    /// Whether the same bytes might do better in a later run.
    pub fn is_worth_retrying(self) -> bool {
        matches!(self, Self::FetchException | Self::FetcherNotFound | Self::EmitterNotFound)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
