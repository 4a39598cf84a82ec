//! The host's end: a thread for each worker process, which gives it one document at a time and replaces it as needed.

use std::{
    io::{self, BufReader, BufWriter, Write},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    },
    time::{Duration, Instant},
};

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use pipeyard_plugin::{Context, Error, Host, Kind, Result, documents::Tuple, options};
use serde_json::Value;

use super::{
    Answer, COMMAND, Status, output,
    protocol::{self, OUT_OF_MEMORY, Report, Setup, Task},
};
use crate::{
    pipeline::Pipeline,
    spec::{DocumentSpec, tika::ParseContext},
    state::rows,
    terminal,
};

const RESULTS_A_WORKER: usize = 8;
/// After its total time, a worker has this long to hand over what it has.
const GRACE: Duration = Duration::from_secs(1);

pub struct Job<T> {
    pub tuple: Tuple,
    /// The caller's own.
    pub tag: T,
}

pub struct Finished<T> {
    pub job: Job<T>,
    pub status: Status,
    pub error: Option<String>,
    pub took: Duration,
    /// By emitter.
    pub batches: Vec<(usize, RecordBatch)>,
}

struct Shared {
    setup: Setup,
    host: Host,
    stopping: AtomicBool,
    /// By worker: the host's end of its connection, so that stopping can cut short any wait for it.
    sockets: Vec<Mutex<Option<UnixStream>>>,
}

pub struct Pool<T> {
    shared: Arc<Shared>,
    jobs: Sender<Job<T>>,
    results: Receiver<Result<Finished<T>>>,
}

impl<T: Send + 'static> Pool<T> {
    pub fn start(pipeline: &Pipeline, spec: &DocumentSpec, threads: usize) -> Result<Self> {
        let count = spec.settings.pipes.num_clients.unwrap_or(threads);
        let setup = Setup {
            host_process: rustix::process::getpid().as_raw_pid(),
            libraries: pipeline.services.registry.libraries_with(&[Kind::Fetcher, Kind::Parser, Kind::Store]),
            spec: spec.clone(),
            emitters: pipeline.emitters.iter().map(|(id, emitter)| (id.clone(), emitter.plan.documents)).collect(),
            json_log: terminal::is_json_log(),
        };
        let sockets = (0..count).map(|_| Mutex::default()).collect();
        let shared =
            Arc::new(Shared { setup, host: pipeline.services.host(), stopping: AtomicBool::new(false), sockets });
        let ((jobs, waiting), (done, results)) = (mpsc::channel(), mpsc::sync_channel(count * RESULTS_A_WORKER));
        let waiting = Arc::new(Mutex::new(waiting));
        for index in 0..count {
            let (slot, waiting, done) =
                (Slot { shared: shared.clone(), index, worker: None }, waiting.clone(), done.clone());
            std::thread::Builder::new().spawn(move || slot.serve(&waiting, &done))?;
        }
        Ok(Self { shared, jobs, results })
    }

    pub fn workers(&self) -> usize {
        self.shared.sockets.len()
    }

    pub fn submit(&self, job: Job<T>) -> Result<()> {
        self.jobs.send(job).map_err(|_| gone())
    }

    /// Any one finished job, if there is one within `patience`.
    pub fn take(&self, patience: Duration) -> Result<Option<Finished<T>>> {
        match self.results.recv_timeout(patience) {
            Ok(finished) => finished.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(gone()),
        }
    }
}

fn gone() -> Error {
    Error::new("the document workers have stopped")
}

impl<T> Drop for Pool<T> {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        for socket in self.shared.sockets.iter().filter_map(|socket| socket.lock().take()) {
            // Fails only if the worker has gone already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

struct Worker {
    process: Child,
    from: BufReader<UnixStream>,
    to: BufWriter<UnixStream>,
    documents: u64,
}

impl Drop for Worker {
    fn drop(&mut self) {
        // These fail only for a process that has been reaped.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Worker {
    fn send(&mut self, message: &impl serde::Serialize) -> io::Result<()> {
        protocol::send(&mut self.to, message)?;
        self.to.flush()
    }

    fn receive(&mut self, patience: Duration) -> io::Result<Report> {
        self.from.get_ref().set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
        protocol::receive(&mut self.from)
    }

    /// Ends a worker that stopped answering, and says what became of it.
    fn post_mortem(mut self, error: &io::Error, took: Duration) -> (Status, String) {
        if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) {
            let advice = "`parse-context.timeout-limits` sets the limits";
            return (Status::Timeout, format!("it was still not done after {:.1} s; {advice}", took.as_secs_f64()));
        }
        // A process that has closed its socket by ending keeps the status that it ended with.
        let _ = self.process.kill();
        match self.process.wait().map(|status| (status.code(), status.signal())) {
            Ok((Some(OUT_OF_MEMORY), _)) => (
                Status::Oom,
                "it needs more memory than a worker may use; raise `-Xmx` in `pipes.forkedJvmArgs`".into(),
            ),
            Ok((_, Some(signal))) => (Status::UnspecifiedCrash, format!("its worker was ended by signal {signal}")),
            Ok((Some(code), _)) => (Status::UnspecifiedCrash, format!("its worker exited with status {code}")),
            _ => (Status::UnspecifiedCrash, format!("its worker stopped answering: {error}")),
        }
    }
}

struct Slot {
    shared: Arc<Shared>,
    index: usize,
    worker: Option<Worker>,
}

impl Slot {
    fn serve<T>(mut self, waiting: &Mutex<Receiver<Job<T>>>, done: &SyncSender<Result<Finished<T>>>) {
        let (host, next) = (self.shared.host.clone(), || waiting.lock().recv());
        while let Some(job) = next().ok().filter(|_| !self.shared.stopping.load(SeqCst)) {
            let began = Instant::now();
            let answer = match self.task(&job.tuple) {
                Ok(task) => host.retry(|| self.ask(&task)),
                Err((status, error)) => Ok((status, Some(error), Vec::new())),
            };
            let finished =
                answer.map(|(status, error, batches)| Finished { job, status, error, took: began.elapsed(), batches });
            if done.send(finished).is_err() {
                break;
            }
        }
    }

    fn task(&self, tuple: &Tuple) -> Result<Task, (Status, String)> {
        let Setup { spec, emitters, .. } = &self.shared.setup;
        let lacks = |status, key, id: &str, ids: Vec<&str>| {
            (status, format!("`{key}` has no `{id}`: {}", options::suggest(id, ids)))
        };
        let fetchers: Vec<&str> = spec.fetchers.iter().map(|(id, _)| id.as_str()).collect();
        if !fetchers.contains(&tuple.fetcher.as_str()) {
            return Err(lacks(Status::FetcherNotFound, "fetchers", &tuple.fetcher, fetchers));
        }
        let ids: Vec<&str> = emitters.iter().map(|(id, _)| id.as_str()).collect();
        let id = tuple.emitter.as_deref().or((ids.len() == 1).then(|| ids[0])).unwrap_or_default();
        let Some(emitter) = ids.iter().position(|known| *known == id) else {
            return Err(lacks(Status::EmitterNotFound, "emitters", id, ids));
        };
        let bad_context =
            |error: Error| (Status::ParseExceptionNoEmit, format!("its `parse-context` is wrong: {error}"));
        Ok(Task { tuple: tuple.clone(), emitter, context: context_of(tuple, spec).map_err(bad_context)? })
    }

    fn ask(&mut self, task: &Task) -> Result<Answer> {
        let pipes = self.shared.setup.spec.settings.pipes.clone();
        let is_fit = |worker: &mut Worker| {
            worker.documents < pipes.max_files_processed_per_process && matches!(worker.process.try_wait(), Ok(None))
        };
        let mut worker = self.worker.take().take_if(is_fit).map_or_else(|| self.spawn(), Ok)?;
        worker.documents += 1;
        let (began, mut fetched) = (Instant::now(), false);
        match converse(&mut worker, task, &mut fetched) {
            Ok(answer) => {
                // A plugin that panicked is poisoned.
                let is_sound = !matches!(answer, Ok((Status::UnspecifiedCrash, ..)));
                self.worker = is_sound.then_some(worker);
                answer
            }
            Err(error) => {
                let (status, error) = match worker.post_mortem(&error, began.elapsed()) {
                    (Status::Timeout, error) if !fetched => (Status::FetchException, error),
                    other => other,
                };
                let as_documents = self.shared.setup.emitters[task.emitter].1;
                let notice = (pipes.emit_intermediate_results && fetched)
                    .then(|| output::notice(&task.tuple, status, as_documents));
                Ok((status, Some(error), notice.transpose()?.map(|batch| (task.emitter, batch)).into_iter().collect()))
            }
        }
    }

    fn spawn(&self) -> Result<Worker> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(std::env::current_exe()?);
            // Whatever a parser prints must not end up among the data on stdout.
            let process = command.arg(COMMAND).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
            drop(command);
            *self.shared.sockets[self.index].lock() = Some(ours.try_clone()?);
            let mut worker =
                Worker { process, from: BufReader::new(ours.try_clone()?), to: BufWriter::new(ours), documents: 0 };
            worker.send(&self.shared.setup)?;
            let patience = Duration::from_millis(self.shared.setup.spec.settings.pipes.startup_timeout_millis);
            match worker.receive(patience) {
                Ok(Report::Trouble(error)) => Err(Error::new(error)),
                Ok(_) => Ok(worker),
                Err(error) => Err(Error::new(worker.post_mortem(&error, patience).1)),
            }
        };
        start().context(|| "cannot start a document worker")
    }
}

/// The outer error is the connection's, and the inner one the worker's own word.
fn converse(worker: &mut Worker, task: &Task, fetched: &mut bool) -> io::Result<Result<Answer>> {
    let limits = &task.context.timeout_limits;
    let (began, total) =
        (Instant::now(), Duration::from_millis(limits.total_task_timeout_millis).saturating_add(GRACE));
    worker.send(task)?;
    loop {
        let patience = Duration::from_millis(limits.progress_timeout_millis).min(total.saturating_sub(began.elapsed()));
        match worker.receive(patience)? {
            Report::Ready | Report::Progress => *fetched = true,
            Report::Trouble(error) => return Ok(Err(error)),
            Report::Done { status, error, emitters } => {
                let mut batches = Vec::new();
                for emitter in emitters {
                    let read = rows::from_bytes(&protocol::receive_bytes(&mut worker.from)?).map_err(Error::into_io)?;
                    batches.extend(read.into_iter().map(|batch| (emitter, batch)));
                }
                return Ok(Ok((status, error, batches)));
            }
        }
    }
}

fn context_of(tuple: &Tuple, spec: &DocumentSpec) -> Result<ParseContext> {
    let Some(own) = tuple.parse_context.as_ref().and_then(Value::as_object).filter(|own| !own.is_empty()) else {
        return Ok(spec.settings.context.clone());
    };
    let mut merged = serde_json::to_value(&spec.settings.context)?;
    own.iter().for_each(|(group, limits)| merged[group] = limits.clone());
    let mut context: ParseContext = options::parse(&merged)?;
    let total = &mut context.timeout_limits.total_task_timeout_millis;
    *total = spec.settings.pipes.max_total_task_timeout_millis.min(*total);
    Ok(context)
}
