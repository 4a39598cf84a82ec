//! Just enough HTTP: one `GET` a connection, a few connections at a time, each for a short while.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::net::UnixStream,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, poll};

const MOST_CONNECTIONS: usize = 32;
const LONGEST_REQUEST: usize = 16 << 10;
/// Also the most that an idle connection can delay the process's exit.
const PATIENCE: Duration = Duration::from_secs(1);
/// The page may run its own script and ask this server, and nothing else.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; frame-ancestors 'none'";

pub struct Response {
    status: u16,
    content_type: &'static str,
    body: String,
}

impl Response {
    pub fn ok(content_type: &'static str, body: String) -> Self {
        Self { status: 200, content_type, body }
    }

    pub fn text(status: u16, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }
}

type Route<'a> = &'a (dyn Fn(&str) -> Response + Sync);

pub fn serving<R>(listener: &TcpListener, route: Route, work: impl FnOnce() -> R) -> R {
    let open = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let started = UnixStream::pair().and_then(|(working, ended)| {
            listener.set_nonblocking(true)?;
            std::thread::Builder::new().spawn_scoped(scope, move || {
                while let Some(stream) = accept(listener, &ended) {
                    if open.load(SeqCst) < MOST_CONNECTIONS {
                        open.fetch_add(1, SeqCst);
                        scope.spawn(move || {
                            // A client that went away has nobody to tell.
                            let _ = answer(stream, route);
                            open.fetch_sub(1, SeqCst);
                        });
                    }
                }
            })?;
            Ok(working)
        });
        let _working = started.inspect_err(|error| log::error!("cannot serve the status: {error}"));
        work()
    })
}

/// `None` once the other end of `ended` is dropped.
fn accept(listener: &TcpListener, ended: &UnixStream) -> Option<TcpStream> {
    loop {
        let mut watched = [PollFd::new(listener, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None)).ok()?;
        if !watched[1].revents().is_empty() {
            return None;
        }
        match listener.accept() {
            Ok((stream, _)) => return Some(stream),
            // Such as too many open files, which may pass.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn answer(mut stream: TcpStream, route: Route) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let (began, mut bytes, mut length) = (Instant::now(), vec![0; LONGEST_REQUEST], 0);
    let (response, with_body) = loop {
        stream.set_read_timeout(Some(PATIENCE.checked_sub(began.elapsed()).ok_or(io::ErrorKind::TimedOut)?))?;
        let read = stream.read(&mut bytes[length..])?;
        length += read;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match (request.parse(&bytes[..length]), request.method, request.path) {
            (Ok(httparse::Status::Partial), ..) if read > 0 => {}
            (Ok(httparse::Status::Complete(_)), Some(method @ ("GET" | "HEAD")), Some(target)) => {
                break (route(target.split('?').next().unwrap_or(target)), method == "GET");
            }
            (Ok(httparse::Status::Complete(_)), ..) => {
                break (Response::text(405, "this server can only be read"), true);
            }
            _ => break (Response::text(400, "this is no HTTP request"), true),
        }
    };
    let Response { status, content_type, body } = response;
    let head = format!(
        "HTTP/1.1 {status} \r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nContent-Security-Policy: {POLICY}\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if with_body { &body } else { "" }).as_bytes())
}
