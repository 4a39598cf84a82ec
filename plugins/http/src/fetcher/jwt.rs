//! Bearer tokens that the fetcher signs itself.

use std::time::{Duration, UNIX_EPOCH};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use pipeyard_plugin::{Error, Result, Secret};
use ring::{
    hmac,
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JwtOptions {
    /// Send a JSON Web Token signed with this, by HS256.
    jwt_secret: Option<Secret>,
    /// Send a JSON Web Token signed by RS256 with this RSA key, which is PKCS #8 in Base64.
    jwt_private_key_base64: Option<Secret>,
    /// The token's `iss`.
    jwt_issuer: Option<String>,
    /// The token's `sub`.
    jwt_subject: Option<String>,
    /// How long a token is good for: 3,600 by default.
    jwt_expires_in_seconds: Option<u32>,
}

impl JwtOptions {
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.jwt_expires_in_seconds.unwrap_or(3600).into())
    }

    pub fn token(&self) -> Result<Option<String>> {
        let [secret, key] = [&self.jwt_secret, &self.jwt_private_key_base64]
            .map(|secret| secret.as_ref().map(Secret::reveal).filter(|text| !text.trim().is_empty()));
        let mut claims = json!({"exp": (UNIX_EPOCH.elapsed()? + self.lifetime()).as_secs()});
        for (name, value) in [("iss", &self.jwt_issuer), ("sub", &self.jwt_subject)] {
            if let Some(value) = value {
                claims[name] = value.clone().into();
            }
        }
        let part = |json: &Value| BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
        let signed =
            format!("{}.{}", part(&json!({"alg": if key.is_some() { "RS256" } else { "HS256" }})), part(&claims));
        let signature = match (key, secret) {
            (None, None) => return Ok(None),
            (None, Some(secret)) => {
                hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), signed.as_bytes()).as_ref().to_vec()
            }
            (Some(key), None) => sign_with_rsa(key, signed.as_bytes()).ok_or_else(|| {
                Error::option(
                    "jwtPrivateKeyBase64",
                    "the key is no RSA key of 2,048 bits or more, as PKCS #8 in Base64",
                )
            })?,
            (Some(_), Some(_)) => {
                return Err(Error::option("jwtSecret", "give `jwtSecret` or `jwtPrivateKeyBase64`, not both"));
            }
        };
        Ok(Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))))
    }
}

fn sign_with_rsa(key: &str, message: &[u8]) -> Option<Vec<u8>> {
    let key = RsaKeyPair::from_pkcs8(&BASE64_STANDARD.decode(key.trim()).ok()?).ok()?;
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature).ok()?;
    Some(signature)
}
