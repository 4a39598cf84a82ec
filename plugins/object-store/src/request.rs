//! Requests run in the background. One that meets an outage is repeated by whoever waits for it.

use std::collections::VecDeque;

use pipeyard_plugin::{Host, Result, runtime};
use tokio::task::JoinHandle;

use crate::bucket::{Bucket, Listed};

const MOST_IN_FLIGHT: usize = 32;
const MOST_BYTES_IN_FLIGHT: usize = 32 << 20;

/// A bucket, for threads that block.
#[derive(Clone)]
pub struct Remote {
    pub bucket: Bucket,
    pub host: Host,
}

impl Remote {
    /// `work` must be safe to repeat.
    pub fn start<T, F>(&self, work: impl FnOnce(Bucket) -> F + Clone + Send + 'static) -> Result<Request<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (runtime, bucket) = (runtime()?, self.bucket.clone());
        let spawn = move || runtime.spawn(work.clone()(bucket.clone()));
        Ok(Request { running: Some(spawn()), spawn: Box::new(spawn), host: self.host.clone() })
    }

    /// Waits for `work`, which must be safe to repeat.
    pub fn call<T>(&self, work: impl AsyncFn(&Bucket) -> Result<T>) -> Result<T> {
        self.host.retry(|| self.host.block_on(work(&self.bucket))?)
    }

    pub fn pages(&self, folder: &str, deep: bool) -> Pages {
        Pages { remote: self.clone(), folder: folder.into(), deep, token: None, ended: false }
    }
}

/// Dropping it cancels it.
pub struct Request<T> {
    running: Option<JoinHandle<Result<T>>>,
    spawn: Box<dyn Fn() -> JoinHandle<Result<T>> + Send>,
    host: Host,
}

impl<T> Request<T> {
    pub fn wait(&mut self) -> Result<T> {
        self.host.retry(|| {
            let outcome = self.host.block_on(self.running.get_or_insert_with(&self.spawn))?;
            self.running = None;
            outcome?
        })
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        self.running.iter().for_each(JoinHandle::abort);
    }
}

/// Requests in flight, bounded in number and in bytes. Their results come in the order of their start.
pub struct Flight<T>(VecDeque<(Request<T>, usize)>);

impl<T> Flight<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn add(&mut self, request: Request<T>, bytes: usize) {
        self.0.push_back((request, bytes));
    }

    /// Waits until there is room for a request that holds this many bytes.
    pub fn make_room(&mut self, bytes: usize, mut take: impl FnMut(T) -> Result<()>) -> Result<()> {
        let held = |flight: &Self| flight.0.iter().map(|(_, held)| held).sum::<usize>();
        while (self.0.len() >= MOST_IN_FLIGHT || held(self).saturating_add(bytes) > MOST_BYTES_IN_FLIGHT)
            && let Some((mut oldest, _)) = self.0.pop_front()
        {
            take(oldest.wait()?)?;
        }
        Ok(())
    }

    pub fn finish(&mut self, take: impl FnMut(T) -> Result<()>) -> Result<()> {
        self.make_room(usize::MAX, take)
    }
}

/// A listing. An outage repeats only the page that it hits.
pub struct Pages {
    remote: Remote,
    folder: String,
    deep: bool,
    token: Option<String>,
    ended: bool,
}

impl Pages {
    /// Empty only at the end.
    pub fn next_page(&mut self) -> Result<Vec<Listed>> {
        let mut page = Vec::new();
        while page.is_empty() && !self.ended {
            (page, self.token) =
                self.remote.call(async |bucket| bucket.page(&self.folder, self.deep, self.token.clone()).await)?;
            self.ended = self.token.is_none();
        }
        Ok(page)
    }

    pub fn gather(mut self, is_wanted: impl Fn(&Listed) -> bool) -> Result<Vec<Listed>> {
        let mut all = Vec::new();
        while !self.ended {
            all.extend(self.next_page()?.into_iter().filter(&is_wanted));
        }
        Ok(all)
    }
}
