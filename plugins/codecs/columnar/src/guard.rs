//! Turns the failures of the format libraries, which may panic on damaged input, into errors.

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
};

use pipeyard_codec::{Error, Result};

pub fn data_error(cause: impl Display) -> Error {
    Error::Data(cause.to_string())
}

/// Runs `read`, whose caller must discard any state that a failure leaves half changed.
pub fn guarded<T>(format: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Err(Error::Data(cause))) => cause,
        Ok(outcome) => return outcome,
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            format!(
                "the data is damaged ({})",
                message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no details")
            )
        }
    };
    Err(Error::Data(format!("cannot be read as {format}: {cause}")))
}
