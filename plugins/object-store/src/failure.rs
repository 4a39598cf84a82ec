//! Why a request failed, whether that may pass, and what the user can do. No message holds a URL's query or a header.

use std::{fmt, iter::successors};

use object_store::{HeaderMap, client::HttpError, client::HttpErrorKind};
use pipeyard_plugin::Error;

/// Where the clients ask for credentials when they were given none.
const METADATA_HOSTS: [&str; 2] = ["169.254.169.254", "metadata.google.internal"];
/// S3 sends some of these with a status of 200 or 400.
const PASSING_CODES: [&str; 6] = [
    "InternalError",
    "SlowDown",
    "ServiceUnavailable",
    "RequestTimeout",
    "OperationAborted",
    "ConditionalRequestConflict",
];

#[derive(Debug)]
pub enum Failure {
    Unanswered { server: String, cause: String, may_pass: bool },
    Refused { server: String, status: u16, code: String, message: String, region: Option<String> },
}

impl Failure {
    pub fn unanswered(server: &str, error: &HttpError) -> Self {
        let causes = successors(Some(error as &dyn std::error::Error), |cause| cause.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let cause = pipeyard_net::plain_text_advice(error).map_or(cause, Into::into);
        let may_pass = error.kind() != HttpErrorKind::InvalidRequest && !pipeyard_net::is_tls_refusal(error);
        Self::Unanswered { server: server.into(), cause, may_pass }
    }

    pub fn refused(server: &str, status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let header = |name| Some(headers.get(name)?.to_str().ok()?.to_owned());
        let element = |name| {
            let (text, _) = body.split_once(&format!("<{name}>"))?.1.split_once('<')?;
            Some(quick_xml::escape::unescape(text.lines().next()?).ok()?.into_owned())
        };
        // Token services answer in JSON.
        let json: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
        let field = |name| Some(json.get(name)?.as_str()?.lines().next()?.to_owned());
        Self::Refused {
            server: server.into(),
            status,
            code: element("Code").or_else(|| header("x-ms-error-code")).or_else(|| field("error")).unwrap_or_default(),
            message: element("Message").or_else(|| field("error_description")).unwrap_or_default(),
            region: header("x-amz-bucket-region").or_else(|| element("Region")),
        }
    }

    fn of(error: &object_store::Error) -> Option<&Self> {
        successors(Some(error as &dyn std::error::Error), |cause| cause.source()).find_map(|cause| cause.downcast_ref())
    }

    fn is_from_metadata_host(&self) -> bool {
        let (Self::Unanswered { server, .. } | Self::Refused { server, .. }) = self;
        METADATA_HOSTS.contains(&server.as_str())
    }

    fn may_pass(&self) -> bool {
        match self {
            Self::Unanswered { may_pass, .. } => *may_pass,
            Self::Refused { status, code, .. } => {
                matches!(status, 408 | 429 | 500 | 502..) || PASSING_CODES.contains(&code.as_str())
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_from_metadata_host() {
            f.write_str("no credentials are set under `store` or in the environment, and this machine gave none: ")?;
        }
        match self {
            Self::Unanswered { server, cause, .. } => write!(f, "no answer from {server}: {cause}"),
            Self::Refused { server, status, code, message, region } => {
                write!(f, "{server} answered HTTP {status}")?;
                let details = [code, message.trim_end_matches('.')];
                details.iter().filter(|text| !text.is_empty()).try_for_each(|text| write!(f, ": {text}"))?;
                match (status, region) {
                    (301 | 400, Some(region)) => write!(f, "; the bucket's `region` is {region}"),
                    _ if code == "InvalidObjectState" => f.write_str("; restore it from its archive first"),
                    _ if code == "RequestTimeTooSkewed" => f.write_str("; set this machine's clock"),
                    (401 | 403, _) => f.write_str("; check the credentials and what they allow"),
                    _ => Ok(()),
                }
            }
        }
    }
}

impl std::error::Error for Failure {}

/// The object or upload is not there. A missing bucket is a failure like any other.
pub fn is_missing(error: &object_store::Error) -> bool {
    match Failure::of(error) {
        Some(failure @ Failure::Refused { status: 404, code, .. }) => {
            !failure.is_from_metadata_host() && !["NoSuchBucket", "ContainerNotFound"].contains(&code.as_str())
        }
        Some(Failure::Refused { code, .. }) => code == "InvalidBlockList",
        _ => matches!(error, object_store::Error::NotFound { .. }),
    }
}

/// A condition on the object's version, or on its absence, did not hold.
pub fn is_conflict(error: &object_store::Error) -> bool {
    let Some(Failure::Refused { status, code, .. }) = Failure::of(error) else { return false };
    *status == 412 || code == "BlobAlreadyExists"
}

pub fn explain(error: object_store::Error) -> Error {
    match Failure::of(&error) {
        Some(failure) if failure.may_pass() => Error::transient(failure),
        Some(failure) => Error::new(failure),
        None => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(status: u16, body: &str) -> Failure {
        Failure::refused("lake.example", status, &HeaderMap::new(), body.as_bytes())
    }

    #[test]
    fn only_outages_are_tried_again() {
        let coded = |status, code| refused(status, &format!("<Error><Code>{code}</Code></Error>")).may_pass();
        assert!(coded(503, "") && coded(429, "") && coded(200, "InternalError") && coded(400, "RequestTimeout"));
        assert!(!coded(403, "AccessDenied") && !coded(501, "NotImplemented") && !coded(400, "ExpiredToken"));
    }

    #[test]
    fn a_message_has_the_cause_and_no_signature() {
        let body =
            "<Error><Code>Denied</Code><Message>It&apos;s wrong.\nId:1</Message><Detail>sig=abc</Detail></Error>";
        assert_eq!(
            refused(403, body).to_string(),
            "lake.example answered HTTP 403: Denied: It's wrong; check the credentials and what they allow"
        );
        assert!(refused(403, "<Error><Code>InvalidObjectState</Code></Error>").to_string().ends_with("archive first"));
        assert!(refused(400, "<Error><Region>eu-west-1</Region></Error>").to_string().ends_with("is eu-west-1"));
        assert!(refused(400, r#"{"error": "invalid_grant"}"#).to_string().ends_with("400: invalid_grant"));
    }
}
