//! A child process, and how it ended.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_until;

#[derive(Debug)]
pub struct Outcome {
    /// The exit status, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "stderr: {}", self.stderr);
        self
    }

    /// Checks that stdout has each of these.
    #[track_caller]
    pub fn prints(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stdout.contains(phrase), "no {phrase:?} in: {}", self.stdout);
        }
        self
    }

    /// Checks that stderr has each of these.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
        }
        self
    }
}

/// A process that is killed when this is dropped.
pub struct Running {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it is reaped, its id may be another process's.
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    pub fn private_kilobytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        wait_until("the process ends", || self.has_ended());
        let status = self.child.wait().unwrap();
        let stdout = String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into();
        Outcome { status: status.code().unwrap_or_else(|| -status.signal().unwrap()), stdout, stderr: self.stderr() }
    }

    #[track_caller]
    pub fn stop(mut self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
