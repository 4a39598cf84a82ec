//! Stands between Pipeyard and a test server, to see each request and to spoil chosen ones.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread,
};

use parking_lot::Mutex;

use super::place::Place;

/// A request's line and headers.
#[derive(Clone, Debug)]
pub struct Seen(pub String);

impl Seen {
    pub fn line(&self) -> &str {
        self.0.lines().next().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The first and last byte that it asks for.
    pub fn range(&self) -> Option<(usize, usize)> {
        let (first, last) = self.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
        Some((first.parse().ok()?, last.parse().ok()?))
    }

    pub fn changes_something(&self) -> bool {
        !self.0.starts_with("GET") && !self.0.starts_with("HEAD")
    }

    pub fn completes_upload(&self) -> bool {
        (self.0.starts_with("POST") && self.line().contains("uploadId=")) || self.line().contains("comp=blocklist")
    }
}

pub enum Fate {
    Pass,
    /// The server never sees it.
    Busy,
    /// The server carries it out, and the connection breaks half way through the answer.
    Cut,
    /// The server carries it out, and no answer comes.
    Stall,
}

#[derive(Default)]
pub struct Log {
    pub seen: Vec<Seen>,
    pub stalled: bool,
}

struct Relay {
    upstream: u16,
    judge: Box<dyn Fn(&Seen) -> Fate + Send + Sync>,
    log: Mutex<Log>,
}

pub struct Proxy(Arc<Relay>);

impl Proxy {
    /// The place's runs go through it from now on. `judge` is called on many threads, and may block.
    pub fn before(place: &mut Place, judge: impl Fn(&Seen) -> Fate + Send + Sync + 'static) -> Self {
        let relay = Arc::new(Relay { upstream: place.service().port, judge: Box::new(judge), log: Mutex::default() });
        let (listener, weak) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::downgrade(&relay));
        place.aim_at(listener.local_addr().unwrap().port());
        thread::spawn(move || {
            for (client, relay) in listener.incoming().map_while(|client| client.ok().zip(Weak::upgrade(&weak))) {
                thread::spawn(move || relay.serve(client));
            }
        });
        Self(relay)
    }

    pub fn log(&self) -> parking_lot::MutexGuard<'_, Log> {
        self.0.log.lock()
    }
}

impl Relay {
    /// One request a connection.
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let (mut input, mut head) = (BufReader::new(client.try_clone()?), String::new());
        while !head.ends_with("\r\n\r\n") {
            if input.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let seen = Seen(head.trim_end().into());
        let mut body = vec![0; seen.header("content-length").map_or(0, |length| length.parse().unwrap())];
        input.read_exact(&mut body)?;
        self.log.lock().seen.push(seen.clone());
        let fate = (self.judge)(&seen);
        if matches!(fate, Fate::Busy) {
            return client.write_all(b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        }
        let (mut server, mut answer) = (TcpStream::connect(("127.0.0.1", self.upstream))?, Vec::new());
        server.write_all(format!("{}\r\nconnection: close\r\n\r\n", seen.0).as_bytes())?;
        server.write_all(&body)?;
        server.read_to_end(&mut answer)?;
        match fate {
            Fate::Cut => client.write_all(&answer[..answer.len() / 2]),
            Fate::Stall => {
                self.log.lock().stalled = true;
                input.read_to_end(&mut body).map(drop)
            }
            Fate::Pass | Fate::Busy => client.write_all(&answer),
        }
    }
}
