//! MinIO, which also stands in for GCS, and Azurite, with a bare client that shares no code with the stores.

use std::{net::TcpStream, process::Command, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use object_store::{
    aws::{AwsAuthorizer, AwsCredential},
    azure::{AzureAccessKey, AzureAuthorizer, AzureCredential},
    client::HttpRequest,
};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, blocking::Client, header::HeaderName};
use tempfile::TempDir;

use crate::harness::{PATIENCE, Server, Shared, conda, free_port, installed};

pub const KEY_ID: &str = "testkey";
pub const SECRET_KEY: &str = "testsecret";
pub const ACCOUNT: &str = "testaccount";
/// "a key for tests, and only for tests".
pub const ACCOUNT_KEY: &str = "YSBrZXkgZm9yIHRlc3RzLCBhbmQgb25seSBmb3IgdGVzdHM=";

const AZURITE: &str = "3.37.0";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Service {
    pub server: Mutex<Server>,
    pub port: u16,
    is_azure: bool,
    client: Client,
}

fn client() -> Client {
    pipeyard_net::install_crypto_provider();
    Client::builder().no_proxy().timeout(PATIENCE).pool_max_idle_per_host(0).build().unwrap()
}

impl Service {
    pub fn shared(is_azure: bool) -> Arc<Self> {
        static SERVICES: [Shared<Service>; 2] = [Shared::new(), Shared::new()];
        SERVICES[usize::from(is_azure)].get(|| Self::start(is_azure))
    }

    pub fn start(is_azure: bool) -> Self {
        let port = free_port();
        let server = if is_azure { azurite(port) } else { minio(port) };
        Self { server: Mutex::new(server), port, is_azure, client: client() }
    }

    /// The body of a successful answer. `target` is a bucket, or a bucket, `/` and a key.
    #[track_caller]
    pub fn send(&self, method: Method, target: &str, query: &str, headers: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
        let root = if self.is_azure { format!("/{ACCOUNT}") } else { String::new() };
        let url = format!("http://127.0.0.1:{}{root}/{}{query}", self.port, utf8_percent_encode(target, ESCAPED));
        let mut request = HttpRequest::new(body.to_vec().into());
        (*request.method_mut(), *request.uri_mut()) = (method.clone(), url.parse().unwrap());
        request.headers_mut().insert("content-length", body.len().into());
        for (name, value) in headers {
            request.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        }
        if self.is_azure {
            let key = AzureCredential::AccessKey(AzureAccessKey::try_new(ACCOUNT_KEY).unwrap());
            AzureAuthorizer::new(&key, ACCOUNT).try_authorize(&mut request).unwrap();
        } else {
            let key = AwsCredential { key_id: KEY_ID.into(), secret_key: SECRET_KEY.into(), token: None };
            AwsAuthorizer::new(&key, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
        }
        let answer =
            self.client.request(method, &url).headers(request.headers().clone()).body(body.to_vec()).send().unwrap();
        let (status, body) = (answer.status(), answer.bytes().unwrap());
        assert!(status.is_success(), "{url}: {status}: {}", String::from_utf8_lossy(&body));
        body.into()
    }
}

fn minio(port: u16) -> Server {
    let mut command = Command::new(conda("minio-server").join("bin/minio"));
    command.args(["server", "--address", &format!("127.0.0.1:{port}"), "--certs-dir", "certs", "buckets"]);
    command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")]);
    command.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
    let (client, health) = (client(), format!("http://127.0.0.1:{port}/minio/health/cluster"));
    let is_ready = move |_: &str| client.get(&health).send().is_ok_and(|answer| answer.status().is_success());
    Server::start(TempDir::new().unwrap(), command, is_ready)
}

fn azurite(port: u16) -> Server {
    let folder = installed(&format!("azurite-{AZURITE}"), |folder| {
        let mut command = Command::new("npm");
        command.args(["install", "--silent", "--no-audit", "--no-fund", "--prefix"]).arg(folder);
        command.arg(format!("azurite@{AZURITE}"));
        command
    });
    let mut command = Command::new(folder.join("node_modules/.bin/azurite-blob"));
    command.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string(), "--location", "."]);
    command.args(["--disableTelemetry", "--skipApiVersionCheck", "--silent"]);
    command.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{ACCOUNT_KEY}"));
    Server::start(TempDir::new().unwrap(), command, move |_| TcpStream::connect(("127.0.0.1", port)).is_ok())
}

/// A shared access signature for all of one container.
pub fn sas_token(container: &str) -> String {
    let (rights, expiry, version) = ("racwdl", "2099-01-01T00:00:00Z", "2020-12-06");
    let signed = format!("{rights}\n\n{expiry}\n/blob/{ACCOUNT}/{container}\n\n\n\n{version}\nc\n\n\n\n\n\n\n");
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &BASE64_STANDARD.decode(ACCOUNT_KEY).unwrap());
    let signature = BASE64_STANDARD.encode(ring::hmac::sign(&key, signed.as_bytes()));
    format!("sp={rights}&se={expiry}&sv={version}&sr=c&sig={}", utf8_percent_encode(&signature, NON_ALPHANUMERIC))
}
