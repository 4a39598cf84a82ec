//! The worker's end: its set-up, its loop, and the watch that it keeps on itself.

use std::{
    io::{BufReader, BufWriter, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use pipeyard_plugin::{Error, ErrorKind, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{
    extract::{Extractor, Pulse},
    protocol::{self, OUT_OF_MEMORY, Report, Setup, Task},
};
use crate::{
    control::Control,
    registry::{Discovery, Registry, Services},
    state::rows,
    terminal,
};

const WATCH_BUSY: Duration = Duration::from_millis(10);
const WATCH_IDLE: Duration = Duration::from_millis(100);
/// Documents nest, and parsers recurse.
const STACK_BYTES: usize = 256 << 20;

/// Serves the host, whose socket is stdin, until it goes away.
pub fn serve() -> Result<()> {
    // A signal to the whole process group is the host's to act on. Dying of it here would fail an innocent document.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut from = BufReader::new(socket.try_clone()?);
    let setup: Setup = protocol::receive(&mut from)?;
    terminal::set_json_log(setup.json_log);
    let (host_process, memory) = (setup.host_process, setup.spec.settings.pipes.memory_bytes().unwrap_or(u64::MAX));
    let busy = Arc::new(AtomicBool::new(false));
    let working = std::thread::Builder::new().stack_size(STACK_BYTES).spawn({
        let busy = busy.clone();
        move || {
            // An error here means that the host has gone, or is done with this worker.
            let _ = work(setup, &mut from, socket, &busy);
            signal_hook::low_level::exit(0)
        }
    })?;
    while !working.is_finished() && rustix::process::getppid().is_some_and(|parent| parent.as_raw_pid() == host_process)
    {
        if busy.load(Relaxed) && resident_bytes() > memory {
            signal_hook::low_level::exit(OUT_OF_MEMORY);
        }
        std::thread::sleep(if busy.load(Relaxed) { WATCH_BUSY } else { WATCH_IDLE });
    }
    signal_hook::low_level::exit(1)
}

/// A limit on address space would refuse allocators that reserve far more than they use.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    // Anonymous pages only: the libraries' own are shared, and can be dropped.
    let kibibytes =
        status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u64>().ok());
    kibibytes.unwrap_or(0) << 10
}

fn work(setup: Setup, from: &mut BufReader<UnixStream>, socket: UnixStream, busy: &AtomicBool) -> Result<()> {
    let to = Arc::new(Mutex::new(BufWriter::new(socket)));
    let report = {
        let to = to.clone();
        move |report: &Report, frames: &[Vec<u8>]| {
            let mut to = to.lock();
            protocol::send(&mut *to, report)?;
            frames.iter().try_for_each(|frame| protocol::send_bytes(&mut *to, frame))?;
            Ok::<_, Error>(to.flush()?)
        }
    };
    let pulse: Pulse = Arc::new({
        let report = report.clone();
        move || report(&Report::Progress, &[])
    });
    // The host has already said whatever these components remark on.
    log::set_max_level(log::LevelFilter::Error);
    let registry = Discovery::of_libraries(&setup.libraries).and_then(|found| Registry::of(&found));
    let extractor = registry.and_then(|registry| {
        Extractor::new(&Services::new(Arc::new(registry), Control::without_retries()), setup, pulse)
    });
    log::set_max_level(log::LevelFilter::Warn);
    let extractor = match extractor {
        Ok(extractor) => Arc::new(extractor),
        Err(error) => return report(&Report::Trouble(error), &[]),
    };
    report(&Report::Ready, &[])?;
    loop {
        let task: Task = protocol::receive(from)?;
        busy.store(true, Relaxed);
        match extractor.extract(task) {
            Ok((status, error, batches)) => {
                let frames = batches.iter().map(|(_, batch)| rows::to_bytes(batch)).collect::<Result<Vec<_>>>()?;
                let emitters = batches.into_iter().map(|(emitter, _)| emitter).collect();
                report(&Report::Done { status, error, emitters }, &frames)?;
            }
            Err(error) if error.kind() == ErrorKind::Transient => report(&Report::Trouble(error), &[])?,
            Err(error) => {
                let (status, error) = (super::Status::UnspecifiedCrash, Some(error.to_string()));
                report(&Report::Done { status, error, emitters: Vec::new() }, &[])?;
            }
        }
        busy.store(false, Relaxed);
    }
}
