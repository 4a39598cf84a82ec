//! What PostgreSQL's clients share: TLS as libpq's `sslmode` means it, and telling outages from refusals.

use std::{error::Error as _, io, path::PathBuf, sync::Arc};

use pipeyard_plugin::Result;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;

use crate::{TlsOptions, is_tls_refusal};

/// Whether the same work may succeed on a new connection.
pub fn is_outage(error: &tokio_postgres::Error) -> bool {
    // The connection, which is all that a pooler reports; a conflict with another transaction; a lock that was not
    // given; too many clients; and a server that is stopping, starting, or has ended an idle session.
    const PASSING: [&str; 9] = ["08", "40001", "40P01", "55P03", "53300", "57P01", "57P02", "57P03", "57P05"];
    match error.code() {
        Some(state) => PASSING.iter().any(|start| state.code().starts_with(start)),
        None => {
            error.is_closed() || (error.source().is_some_and(|cause| cause.is::<io::Error>()) && !is_tls_refusal(error))
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct Tls {
    mode: Mode,
    files: TlsOptions,
}

impl Tls {
    /// `take_parameter` takes a parameter out of the URL, since the client library does not know these.
    pub fn take_from(mut take_parameter: impl FnMut(&str) -> Option<String>) -> Result<Self, String> {
        let authorities = take_parameter("sslrootcert");
        let by_system = authorities.as_deref() == Some("system");
        let mode = match take_parameter("sslmode").as_deref() {
            Some("verify-full") => Mode::VerifyFull,
            None if by_system => Mode::VerifyFull,
            _ if by_system => return Err("`sslrootcert=system` needs `sslmode=verify-full`".into()),
            // Anyone can get a certificate for some name from a public authority.
            Some("verify-ca") if authorities.is_none() => return Err("`verify-ca` needs `sslrootcert`".into()),
            Some("verify-ca") => Mode::VerifyCa,
            Some("require") => Mode::Require,
            None | Some("prefer") => Mode::Prefer,
            Some("disable") => Mode::Disable,
            Some(_) => return Err("`sslmode` must be disable, prefer, require, verify-ca or verify-full".into()),
        };
        let files = TlsOptions {
            ca_file: authorities.filter(|_| !by_system).map(PathBuf::from),
            cert_file: take_parameter("sslcert").map(PathBuf::from),
            key_file: take_parameter("sslkey").map(PathBuf::from),
        };
        files.check().map_err(|_| "`sslcert` and `sslkey` go together: give both or neither")?;
        Ok(Self { mode, files })
    }

    pub fn negotiation(&self) -> SslMode {
        match self.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        let mut config = self.files.client_config()?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        if self.mode != Mode::VerifyFull {
            let roots = self.files.ca_file.as_ref().map(|_| self.files.roots()).transpose()?;
            let algorithms = config.crypto_provider().signature_verification_algorithms;
            config.dangerous().set_certificate_verifier(Arc::new(AnyName { roots, algorithms }));
        }
        Ok(config)
    }
}

/// Accepts a certificate for any name: from these authorities or, if there are none, from anyone.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
