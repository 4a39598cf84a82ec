//! Keeps two runs without a checkpoint from writing one target at once, and so from sweeping away each other's uploads.
//!
//! Each run keeps rewriting an object of its own, and only then looks for others, so of any two at least one sees the
//! other. An object that has stopped changing is that of a dead run.

use std::time::{Duration, Instant};

use object_store::PutPayload;
use pipeyard_plugin::{Context, Error, Result, runtime};
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};

use super::hidden::{Hidden, Kind, Left};
use crate::request::Remote;

/// GCS takes one write a second to one name.
const RENEW_EVERY: Duration = Duration::from_secs(2);
const EXPIRES_AFTER: Duration = Duration::from_secs(7);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const RELEASE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Lease {
    release: Option<oneshot::Sender<()>>,
    renewing: JoinHandle<()>,
}

impl Lease {
    /// Also gives what earlier runs left in the folder.
    pub fn take(remote: &Remote, hidden: &Hidden, target: &str) -> Result<(Self, Vec<Left>)> {
        let own = fastrand::u64(..);
        let lease = Self::hold(remote, hidden.url(own, Kind::Lease)).context(|| format!("cannot write to {target}"))?;
        let (first, began) = (hidden.list(remote)?, Instant::now());
        let mut later = None;
        loop {
            let left = later.as_ref().unwrap_or(&first);
            // The service's clock, since this machine's may differ from the other run's.
            let now = first.iter().find(|left| left.number == own).map_or(0, |own| own.object.modified);
            let mut must_wait = false;
            for Left { object, .. } in left.iter().filter(|left| left.kind == Kind::Lease && left.number != own) {
                if !first.iter().any(|earlier| earlier.object.entry == object.entry) {
                    return Err(Error::new(format!("another run is writing {target}")));
                }
                let age = Duration::from_secs((now - object.modified).try_into().unwrap_or(0));
                must_wait |= age + began.elapsed() < EXPIRES_AFTER;
            }
            if !must_wait {
                return Ok((lease, later.unwrap_or(first).into_iter().filter(|left| left.number != own).collect()));
            }
            if later.is_none() {
                log::info!("another run wrote to {target} a moment ago; waiting to see whether it has ended");
            }
            remote.host.pause(&LOOK_EVERY)?;
            later = Some(hidden.list(remote)?);
        }
    }

    fn hold(remote: &Remote, url: String) -> Result<Self> {
        // An ETag may be a hash, so the content must differ each time.
        let content = || PutPayload::from(fastrand::u64(..).to_string());
        remote.call(async |bucket| bucket.put(&url, content(), true).await)?;
        let (bucket, (release, mut released)) = (remote.bucket.clone(), oneshot::channel());
        let renewing = runtime()?.spawn(async move {
            // A failure needs no handling: the run meets the outage itself, and a lease that stays behind expires.
            while timeout(RENEW_EVERY, &mut released).await.is_err() {
                let _ = bucket.put(&url, content(), true).await;
            }
            let _ = bucket.delete(&[url]).await;
        });
        Ok(Self { release: Some(release), renewing })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.release.take());
        if let Ok(runtime) = runtime() {
            let _ = runtime.block_on(async { timeout(RELEASE_PATIENCE, &mut self.renewing).await });
        }
    }
}
