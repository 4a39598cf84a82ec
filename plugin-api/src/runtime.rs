//! A private tokio runtime, for plugins whose clients are asynchronous. Its handle must not cross the boundary.

use std::{pin::pin, sync::OnceLock, time::Duration};

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Host, Result};

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// This library's runtime, started on first use. Its threads only move bytes: computing belongs on the host's.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let workers = || std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(4));
    let built = RUNTIME.get_or_init(|| Builder::new_multi_thread().worker_threads(workers()).enable_all().build());
    built.as_ref().map_err(|error| Error::new(format!("cannot start a runtime: {error}")))
}

impl Host {
    /// Waits for `future`, unless the run fails first.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        runtime()?.block_on(async {
            let mut future = pin!(future);
            loop {
                match tokio::time::timeout(LOOK_EVERY, &mut future).await {
                    Ok(output) => return Ok(output),
                    Err(_) => self.check_cancelled()?,
                }
            }
        })
    }
}
