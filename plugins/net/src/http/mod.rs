//! A blocking HTTP client that retries within the host's budget and keeps credentials at their own origin.

mod response;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use pipeyard_plugin::{Error, ErrorKind, Host, Outage, Result, Secret, runtime};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION};
pub use reqwest::{Method, StatusCode, header};
use schemars::JsonSchema;
use serde::Deserialize;
pub use url::Url;

pub use self::response::Response;
use crate::{TlsOptions, is_tls_refusal, plain_text_advice};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const OWN_WAIT_STEP: Duration = Duration::from_millis(300);
const LONGEST_OWN_WAIT: Duration = Duration::from_secs(30);

// A component takes these with `#[serde(flatten)]`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HttpOptions {
    /// Headers for every request, such as `Authorization`. A link or redirect to another origin gets none of them.
    #[schemars(with = "BTreeMap<String, String>", default = "BTreeMap::<String, String>::new")]
    pub headers: BTreeMap<String, Secret>,
    /// Certificates, where the system's do not serve.
    pub tls: TlsOptions,
    /// How long the server may stay silent before a request is tried again.
    #[schemars(range(min = 1))]
    pub timeout_ms: u64,
    /// The most requests to start in a second, retries included. It may be a fraction. No limit by default.
    #[schemars(range(min = 0.00001))]
    #[serde(deserialize_with = "any_number")]
    pub requests_per_second: Option<f64>,
}

/// Under `flatten`, a number spelt like `2.50` does not reach a plain `f64`.
fn any_number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    Ok(Option::<pipeyard_plugin::serde_json::Number>::deserialize(deserializer)?.and_then(|number| number.as_f64()))
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self { headers: BTreeMap::new(), tls: TlsOptions::default(), timeout_ms: 60_000, requests_per_second: None }
    }
}

impl HttpOptions {
    /// Checks what needs no file and no connection.
    pub fn check(&self) -> Result<()> {
        self.header_map()?;
        self.tls.check()
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let parse = |(name, value): (&String, &Secret)| {
            let wrong = |what: &str| Error::option("headers", format!("the header {name:?} has {what}"));
            let name = HeaderName::try_from(name).map_err(|_| wrong("a name that HTTP does not allow"))?;
            let mut value = HeaderValue::try_from(value.reveal()).map_err(|_| wrong("a control character"))?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        self.headers.iter().map(parse).collect()
    }
}

/// Parses an `http` or `https` URL. The mistake is placed at an option named `url`, and does not repeat it.
pub fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if is_http(&url) => Ok(url),
        Ok(_) => Err(Error::option("url", "the URL must start with http:// or https://")),
        Err(error) => Err(Error::option("url", format!("the URL is not valid: {error}"))),
    }
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// A URL for messages and saved state: without its user, password and query.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

#[derive(Debug, Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    /// These follow redirects anywhere, so they hold no secret. The user's own headers of the same name win.
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: None }
    }

    pub fn with_body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { body: Some(body.into()), ..self }
    }
}

/// What a component, rather than its user, decides about a [`Client`].
#[derive(Debug, Clone)]
pub struct Manner {
    /// Ask for compressed responses, and inflate them. Reading by ranges needs them byte for byte.
    pub inflates: bool,
    pub most_redirects: usize,
    /// Try only this often, and then fail for good, rather than report an outage to the host.
    pub most_tries: Option<u32>,
    /// In place of the one that the environment names.
    pub proxy: Option<Url>,
}

impl Default for Manner {
    fn default() -> Self {
        Self { inflates: true, most_redirects: 10, most_tries: None, proxy: None }
    }
}

/// Talks to the origin of one URL, its home, and to whatever that links or redirects to.
pub struct Client {
    inner: reqwest::Client,
    host: Host,
    home: Url,
    /// The user's headers, and the user and password of the home URL.
    credentials: HeaderMap,
    manner: Manner,
    spacing: Duration,
    next_turn: Mutex<Instant>,
}

impl Client {
    /// It connects to nothing yet.
    pub fn new(home: &Url, options: &HttpOptions, host: &Host) -> Result<Self> {
        Self::with_manner(home, options, Manner::default(), host)
    }

    pub fn with_manner(home: &Url, options: &HttpOptions, manner: Manner, host: &Host) -> Result<Self> {
        let mut credentials = options.header_map()?;
        if !home.username().is_empty() || home.password().is_some() {
            let pair = format!("{}:{}", home.username(), home.password().unwrap_or_default());
            let pair: Vec<u8> = percent_decode_str(&pair).collect();
            let mut basic = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair)))?;
            basic.set_sensitive(true);
            credentials.entry(AUTHORIZATION).or_insert(basic);
        }
        let mut tls = options.tls.client_config()?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let mut builder = reqwest::Client::builder().gzip(manner.inflates);
        if let Some(proxy) = &manner.proxy {
            builder = builder.proxy(reqwest::Proxy::all(proxy.clone())?);
        }
        let inner = builder
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("pipeyard/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(Duration::from_millis(options.timeout_ms))
            .build()?;
        let spacing = Duration::try_from_secs_f64(options.requests_per_second.map_or(0.0, f64::recip))?;
        let next_turn = Mutex::new(Instant::now());
        Ok(Self { inner, host: host.clone(), home: home.clone(), credentials, manner, spacing, next_turn })
    }

    /// Checks that something answers at the home URL, with an `OPTIONS` request, which changes nothing.
    /// It tries once, and an outage is [`Error::transient`].
    pub fn reach(&self) -> Result<()> {
        self.send(&Request::new(Method::OPTIONS, self.home.clone()), self.home.clone()).map(drop)
    }

    /// Sends `request`, follows redirects, and lets `read` judge the answer, whatever its status. After an outage, a
    /// busy server or a transient error of `read` it starts again, within the host's budget and after any `Retry-After`.
    pub fn exchange<T>(&self, request: &Request, mut read: impl FnMut(Response) -> Result<T>) -> Result<T> {
        let mut began = None;
        let mut failures = 0;
        loop {
            let mut wait = None;
            let outcome = self.follow(request).and_then(|response| {
                if response.is_busy() {
                    // Any wait tells the host that the address is right, and worth the whole budget.
                    wait = Some(response.retry_after().unwrap_or_default());
                    return Err(Error::transient(response.complaint()));
                }
                read(response)
            });
            match outcome {
                Err(error) if error.kind() == ErrorKind::Transient => {
                    failures += 1;
                    let lasted = began.get_or_insert_with(Instant::now).elapsed();
                    self.back_off(&Outage { cause: error.to_string(), failures, lasted, wait })?;
                }
                outcome => return outcome,
            }
        }
    }

    fn back_off(&self, outage: &Outage) -> Result<()> {
        let Some(most_tries) = self.manner.most_tries else { return self.host.back_off(outage) };
        let wait = outage.wait.unwrap_or_default().max(OWN_WAIT_STEP * outage.failures);
        if outage.failures >= most_tries || wait > LONGEST_OWN_WAIT {
            return Err(Error::new(&outage.cause));
        }
        self.host.pause(&wait)
    }

    fn follow(&self, request: &Request) -> Result<Response> {
        let mut url = request.url.clone();
        let most = self.manner.most_redirects;
        for redirects in 0..=most {
            let mut response = self.send(request, url)?;
            response.redirects = redirects;
            let status = response.status().as_u16();
            let Some(location) = response.header(LOCATION).filter(|_| matches!(status, 301..=303 | 307 | 308)) else {
                return Ok(response);
            };
            url = response.resolve(location)?;
            // Browsers follow these with a GET, whose success would pass for that of the write.
            if status < 307 && !request.method.is_safe() {
                let (from, method, to) = (shown(response.url()), &request.method, shown(&url));
                return Err(Error::new(format!(
                    "{from} answered a {method} with a {status} redirect to {to}; if that is the right place, use its URL"
                )));
            }
        }
        Err(Error::new(format!("{} redirects more than {most} times", shown(&request.url))))
    }

    fn send(&self, request: &Request, mut url: Url) -> Result<Response> {
        let mut headers = request.headers.clone();
        if url.origin() == self.home.origin() {
            headers.extend(self.credentials.clone());
        } else if request.body.is_some() {
            let (home, other) = (shown(&self.home), shown(&url));
            return Err(Error::new(format!("{home} points to {other}, but a body is never sent to another origin")));
        }
        // They would live on in links that are resolved against this URL.
        _ = (url.set_username(""), url.set_password(None));
        let mut outgoing = reqwest::Request::new(request.method.clone(), url.clone());
        *outgoing.headers_mut() = headers;
        *outgoing.body_mut() = request.body.clone().map(Into::into);
        self.await_turn()?;
        let pending = {
            // Starting a request sets timers.
            let _entered = runtime()?.enter();
            self.inner.execute(outgoing)
        };
        let response = self.host.block_on(pending)?.map_err(|error| failure(error, &url))?;
        Ok(Response::new(response, self.host.clone()))
    }

    fn await_turn(&self) -> Result<()> {
        let now = Instant::now();
        let wait = {
            let mut next_turn = self.next_turn.lock();
            let turn = now.max(*next_turn);
            *next_turn = turn + self.spacing;
            turn - now
        };
        if wait.is_zero() { Ok(()) } else { self.host.pause(&wait) }
    }
}

fn failure(error: reqwest::Error, url: &Url) -> Error {
    if let Some(advice) = plain_text_advice(&error) {
        return Error::new(format!("the request to {} failed: {advice}", shown(url)));
    }
    let first: &dyn std::error::Error = &error;
    let cause = match std::iter::successors(Some(first), |cause| cause.source()).last() {
        Some(_) if error.is_timeout() => "no answer in time".into(),
        Some(root) if std::error::Error::source(&error).is_some() => root.to_string(),
        // Only reqwest's own text repeats the URL.
        _ => "the request could not be made".into(),
    };
    let message = format!("the request to {} failed: {cause}", shown(url));
    if is_tls_refusal(&error) {
        Error::new(format!("{message}; check the address and the certificates under `tls`"))
    } else if error.is_builder() {
        Error::new(message)
    } else {
        Error::transient(message)
    }
}
