//! Real servers, each installed on first use, on free loopback ports, with its data in a scratch folder.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Running, wait_until};

/// A folder in the user's cache that `install` has filled, now or in an earlier run.
pub fn installed(name: &str, install: impl FnOnce(&Path) -> Command) -> PathBuf {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    // Servers that refuse to run as root must be able to reach their programs.
    let root = if rustix::process::geteuid().is_root() { PathBuf::from("/var/cache") } else { cache };
    let root = root.join("pipeyard-test-servers");
    fs::create_dir_all(&root).unwrap();
    let lock = File::create(root.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let (folder, done) = (root.join(name), root.join(format!("{name}.done")));
    if !done.exists() {
        let _ = fs::remove_dir_all(&folder);
        let mut command = install(&folder);
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        File::create(done).unwrap();
    }
    folder
}

/// The prefix of a conda-forge package, such as `postgresql` or `apache-solr=10.0.0`.
pub fn conda(package: &str) -> PathBuf {
    installed(&package.replace('=', "-"), |folder| {
        let mut command = Command::new("micromamba");
        command.args(["create", "--quiet", "--yes", "--always-copy", "--channel", "conda-forge", "--prefix"]);
        command.arg(folder).arg(package);
        command
    })
}

/// A port that no other test gets. It is below the range that the system hands out, so that it is still free when its
/// server restarts.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .find(|&port| GIVEN.lock().insert(port) && TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// One server process, which ends when this is dropped.
pub struct Server {
    command: Command,
    is_ready: Box<dyn Fn(&str) -> bool + Send + Sync>,
    process: Option<Running>,
    _data: TempDir,
}

impl Server {
    /// `command` must be the server itself, or `exec` it. `is_ready` is given its stderr so far.
    pub fn start(data: TempDir, mut command: Command, is_ready: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        command.current_dir(&data).stdin(Stdio::null());
        let mut server = Self { command, is_ready: Box::new(is_ready), process: None, _data: data };
        server.resume();
        server
    }

    /// Ends it, and keeps its data.
    pub fn stop(&mut self, signal: Signal) {
        self.process.take().map(|process| process.stop(signal));
    }

    pub fn resume(&mut self) {
        let process = self.process.insert(Running::spawn(&mut self.command));
        wait_until("a server is ready", || {
            assert!(!process.has_ended(), "a server did not start: {}", process.stderr());
            (self.is_ready)(&process.stderr())
        });
    }
}

/// A server that the tests running at one time have in common. A test that restarts one starts its own.
pub struct Shared<T>(Mutex<Weak<T>>);

impl<T> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Weak::new()))
    }

    pub fn get(&self, start: impl FnOnce() -> T) -> Arc<T> {
        let mut slot = self.0.lock();
        slot.upgrade().unwrap_or_else(|| {
            let server = Arc::new(start());
            *slot = Arc::downgrade(&server);
            server
        })
    }
}
