//! The HTTP layer under `object_store`. It keeps the cause of a failure, times out on silence rather than on size, and
//! shields `object_store` from keys and headers at which it would give up.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::StreamExt;
use object_store::{
    ClientOptions, HeaderMap, HeaderValue,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
    },
};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use pipeyard_plugin::Result;

use crate::failure::Failure;

/// For a server that has never answered, which is more likely a wrong address than a slow service. Two
/// tries must end within 15 s.
const FIRST_PATIENCE: Duration = Duration::from_secs(6);
const PATIENCE: Duration = Duration::from_secs(60);
const SLOWEST_UPLOAD_BYTES_A_SECOND: usize = 16 << 10;
/// Memory is not reserved on a server's word beyond this.
const MOST_RESERVED_BYTES: usize = 8 << 20;
const ESCAPED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%');

tokio::task_local! {
    /// Set while an upload is completed that must replace nothing. `object_store` has no argument for that.
    pub static CREATE_ONLY: bool;
}

/// Marks a listing, whose keys come back escaped: see [`listed_key`].
#[derive(Clone)]
pub struct Listing;

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        pipeyard_net::install_crypto_provider();
        let client = ReqwestConnector::default().connect(&options.clone().with_timeout_disabled())?;
        Ok(HttpClient::new(Transport { client, has_answered: AtomicBool::new(false) }))
    }
}

#[derive(Debug)]
struct Transport {
    client: HttpClient,
    has_answered: AtomicBool,
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.exchange(request).await.map_err(|failure| HttpError::new(HttpErrorKind::Unknown, failure))
    }
}

impl Transport {
    async fn exchange(&self, mut request: HttpRequest) -> Result<HttpResponse, Failure> {
        let server = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let unanswered = |error: HttpError| Failure::unanswered(&server, &error);
        let is_listing = request.extensions().get::<Listing>().is_some();
        let (is_head, is_ranged) = (request.method() == "HEAD", request.headers().contains_key("range"));
        let completes =
            request.method() == "POST" && request.uri().query().is_some_and(|query| query.starts_with("uploadId="));
        if completes && CREATE_ONLY.try_get().unwrap_or(false) {
            request.headers_mut().insert("if-none-match", HeaderValue::from_static("*"));
        }
        let sending = Duration::from_secs((request.body().content_length() / SLOWEST_UPLOAD_BYTES_A_SECOND) as u64);
        let patience = if self.has_answered.load(Relaxed) { PATIENCE } else { FIRST_PATIENCE };
        let response = within(patience + sending, self.client.execute(request)).await.flatten().map_err(unanswered)?;
        self.has_answered.store(true, Relaxed);

        let (mut head, stream) = response.into_parts();
        let mut body = Vec::new();
        // A server that ignores the range sends the whole object. `object_store` refuses that by its status.
        let is_whole = is_ranged && head.status == 200;
        if !is_head && !is_whole {
            let length = head.headers.get("content-length").and_then(|length| length.to_str().ok()?.parse().ok());
            body.reserve_exact(MOST_RESERVED_BYTES.min(length.unwrap_or(0)));
            let mut stream = stream.bytes_stream();
            while let Some(bytes) = within(PATIENCE, stream.next()).await.map_err(unanswered)? {
                body.extend_from_slice(&bytes.map_err(unanswered)?);
            }
        }
        // S3 sends the status of a completion before it knows the outcome.
        if !head.status.is_success() || (completes && String::from_utf8_lossy(&body).contains("<Error>")) {
            return Err(Failure::refused(&server, head.status.as_u16(), &head.headers, &body));
        }
        if is_listing {
            body = escape_keys(&String::from_utf8_lossy(&body)).into();
        }
        escape_headers(&mut head.headers);
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

async fn within<T>(patience: Duration, future: impl Future<Output = T>) -> Result<T, HttpError> {
    let silence = |_| format!("timed out after {} s", patience.as_secs());
    let outcome = tokio::time::timeout(patience, future).await.map_err(silence);
    outcome.map_err(|cause| HttpError::new_boxed(HttpErrorKind::Timeout, cause.into()))
}

/// `object_store` ends a whole listing at a key with `//`, and drops a key's first and last `/`.
fn escape_keys(listing: &str) -> String {
    let mut escaped = String::with_capacity(listing.len() * 5 / 4);
    for (index, piece) in listing.split('<').enumerate() {
        escaped.push_str(if index == 0 { "" } else { "<" });
        match piece.split_once('>') {
            Some((tag @ ("Key" | "Name" | "Prefix"), text)) => {
                escaped.extend([tag, ">"].into_iter().chain(percent_encode(text.as_bytes(), NON_ALPHANUMERIC)));
            }
            _ => escaped.push_str(piece),
        }
    }
    escaped
}

/// The true key of an object in a [`Listing`].
pub fn listed_key(escaped: &str) -> Result<String> {
    Ok(quick_xml::escape::unescape(&percent_decode_str(escaped).decode_utf8()?)?.into_owned())
}

/// `object_store` refuses to read an object with a header that is not ASCII.
fn escape_headers(headers: &mut HeaderMap) {
    for (name, value) in headers.iter_mut() {
        if (name.as_str().contains("-meta-") || value.to_str().is_err())
            && let Ok(escaped) = percent_encode(value.as_bytes(), ESCAPED_IN_HEADERS).to_string().parse()
        {
            *value = escaped;
        }
    }
}

/// The true value of an item of user metadata.
pub fn metadata_value(escaped: &str) -> String {
    percent_decode_str(escaped).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_survives_a_listing() {
        for key in ["a//b", "/a/", "..", " a&b<c> ", "100%25", "año\t1"] {
            let escaped = escape_keys(&format!("<A><Key>{}</Key><Size>1</Size></A>", quick_xml::escape::escape(key)));
            let text = escaped.strip_prefix("<A><Key>").unwrap().strip_suffix("</Key><Size>1</Size></A>").unwrap();
            assert_eq!(listed_key(object_store::path::Path::parse(text).unwrap().as_ref()).unwrap(), key);
        }
    }

    #[test]
    fn any_metadata_survives_its_header() {
        for value in ["plain", "100%25", "Señor"] {
            let mut headers = HeaderMap::new();
            headers.insert("x-goog-meta-author", HeaderValue::from_bytes(value.as_bytes()).unwrap());
            escape_headers(&mut headers);
            assert_eq!(metadata_value(headers["x-goog-meta-author"].to_str().unwrap()), value);
        }
    }
}
