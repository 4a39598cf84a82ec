//! Reaching a server: its URL, TLS and signing in.

use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use percent_encoding::percent_decode_str;
use pipeyard_net::{TlsOptions, is_tls_refusal};
use pipeyard_plugin::{Context, Error, Result, Secret};
use rustls::{ClientConnection, StreamOwned, pki_types::ServerName};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::resp::{Commands, Reader, Value};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Deserialize, JsonSchema)]
pub struct ServerOptions {
    /// As in `redis://user:password@host:6379/0`, where only the host is needed. `rediss://` uses TLS.
    url: String,
    /// An ACL user, in place of one in the URL.
    username: Option<String>,
    /// A password, in place of one in the URL.
    password: Option<Secret>,
    /// Certificates for `rediss://`, where the system's do not serve.
    tls: Option<TlsOptions>,
}

#[derive(Clone)]
pub struct Server {
    host: String,
    port: u16,
    database: u32,
    /// The words of `AUTH`, after its name.
    credentials: Vec<Vec<u8>>,
    tls: Option<TlsOptions>,
}

impl Server {
    /// Checks the options, and connects to nothing.
    pub fn new(options: &ServerOptions) -> Result<Self> {
        let wrong =
            |what: &str| Error::option("url", format!("the URL {what}; write it as redis://:password@host:6379/0"));
        let url = Url::parse(&options.url).map_err(|error| wrong(&format!("is not valid ({error})")))?;
        let tls = match (url.scheme(), &options.tls) {
            ("rediss", tls) => Some(tls.clone().unwrap_or_default()),
            ("redis", None) => None,
            ("redis", Some(_)) => return Err(Error::option("tls", "`tls` needs a URL that starts with rediss://")),
            _ => return Err(wrong("must start with redis:// or rediss://")),
        };
        tls.iter().try_for_each(TlsOptions::check)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(wrong("takes no `?` or `#` here, since options stand beside it"));
        }
        let host = url.host_str().ok_or_else(|| wrong("has no host"))?.into();
        let database = match url.path().trim_matches('/') {
            "" => 0,
            number => number.parse().map_err(|_| wrong("has a path that is no database number"))?,
        };
        let decoded = |text: &str| percent_decode_str(text).collect::<Vec<u8>>();
        let user = options.username.clone().map_or_else(|| decoded(url.username()), String::into_bytes);
        let password =
            options.password.as_ref().map(|password| password.reveal().into()).or(url.password().map(decoded));
        let credentials = match (user.is_empty(), password) {
            (true, password) => password.into_iter().collect(),
            (false, password) => vec![user, password.unwrap_or_default()],
        };
        Ok(Self { host, port: url.port().unwrap_or(6379), database, credentials, tls })
    }

    /// The same with and without TLS, and whoever signs in.
    pub fn location(&self) -> String {
        format!("redis://{}:{}/{}", self.host, self.port, self.database)
    }

    pub fn connect(&self) -> Result<Connection> {
        let host = self.host.trim_matches(['[', ']']);
        let socket = dial(host, self.port).map_err(broken).context(|| "cannot connect")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let wire: Box<dyn Wire> = match &self.tls {
            None => Box::new(socket.try_clone()?),
            Some(tls) => {
                let session =
                    ClientConnection::new(Arc::new(tls.client_config()?), ServerName::try_from(host.to_owned())?)?;
                Box::new(StreamOwned::new(session, socket.try_clone()?))
            }
        };
        let mut connection = Connection { reader: Reader::new(wire) };
        self.sign_in(&mut connection).context(|| match self.tls {
            Some(_) => "cannot sign in over TLS",
            None => "cannot sign in without TLS",
        })?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(connection)
    }

    fn sign_in(&self, connection: &mut Connection) -> Result<()> {
        if !self.credentials.is_empty() {
            let mut auth = Commands::default();
            auth.begin(1 + self.credentials.len());
            auth.word(b"AUTH");
            self.credentials.iter().for_each(|word| auth.word(word));
            connection.send(&auth.0)?;
            connection.reader.value()?.accepted()?;
        }
        match self.database {
            // A user who may not ping has still been heard.
            0 => match connection.ask(&["PING"])? {
                answer if answer.is_refusal("NOPERM") => Ok(()),
                answer => answer.accepted().map(drop),
            },
            database => connection.call(&["SELECT", &database.to_string()]).map(drop),
        }
    }
}

fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in &addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIMEOUT / addresses.len() as u32));
    }
    outcome
}

pub fn broken(error: io::Error) -> Error {
    match error.kind() {
        _ if is_tls_refusal(&error) => {
            Error::new(format!("{error}; check the address and the certificates under `tls`"))
        }
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Error::transient("no answer in time"),
        io::ErrorKind::UnexpectedEof => Error::transient("the connection was closed"),
        _ => Error::transient(error),
    }
}

pub trait Wire: Read + Write + Send {}

impl<T: Read + Write + Send> Wire for T {}

pub struct Connection {
    pub reader: Reader<Box<dyn Wire>>,
}

impl Connection {
    /// The caller reads one reply for each command before it sends again.
    pub fn send(&mut self, commands: &[u8]) -> Result<()> {
        self.reader.forget();
        self.reader.input.write_all(commands).and_then(|()| self.reader.input.flush()).map_err(broken)
    }

    pub fn send_all(&mut self, commands: &[&[&str]]) -> Result<()> {
        let mut packed = Commands::default();
        commands.iter().for_each(|words| packed.push(words));
        self.send(&packed.0)
    }

    /// The reply, which may be a refusal.
    pub fn ask(&mut self, words: &[&str]) -> Result<Value> {
        self.send_all(&[words])?;
        self.reader.value()
    }

    pub fn call(&mut self, words: &[&str]) -> Result<Value> {
        self.ask(words)?.accepted()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn server(options: serde_json::Value) -> Result<Server> {
        Server::new(&serde_json::from_value(options).unwrap())
    }

    #[test]
    fn a_url_gives_the_place_and_the_credentials() {
        let found = server(json!({"url": "rediss://ann:p%40ss@[::1]/3"})).unwrap();
        assert_eq!((found.location().as_str(), found.tls.is_some()), ("redis://[::1]:6379/3", true));
        assert_eq!(found.credentials, [b"ann".to_vec(), b"p@ss".to_vec()]);
        assert_eq!(server(json!({"url": "redis://:old@h", "password": "new"})).unwrap().credentials, [b"new"]);
    }

    #[test]
    fn options_that_would_be_ignored_are_mistakes() {
        for url in ["h:6379", "redis://h/orders", "redis://h/0?stream=s", "redis:///0", "redis://:pass#word@h"] {
            assert_eq!(server(json!({"url": url})).err().unwrap().mistakes()[0].pointer, "/url", "{url}");
        }
        assert_eq!(server(json!({"url": "redis://h", "tls": {}})).err().unwrap().mistakes()[0].pointer, "/tls");
    }
}
