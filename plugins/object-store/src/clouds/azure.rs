use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};
use pipeyard_plugin::{Error, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Cloud, Endpoint, all_or_none, at_most_one, no_retries, variable};
use crate::{
    bucket::{Bucket, Guarded},
    failure::explain,
    transport::Connector,
};

/// Azure Blob Storage, as `az://CONTAINER/KEY`. What is not set here comes from `AZURE_STORAGE_CONNECTION_STRING` and
/// the other `AZURE_*` variables, then from the machine's managed identity.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Azure {
    /// The storage account. The default is the one that `endpoint` names, or `AZURE_STORAGE_ACCOUNT`.
    account: Option<String>,
    /// The account's URL, if it is not `https://ACCOUNT.blob.core.windows.net`.
    endpoint: Option<String>,
    /// Signs in with a key of the account.
    account_key: Option<Secret>,
    /// Signs in with a shared access signature.
    sas_token: Option<Secret>,
    /// Gives the account, its endpoint, and a key or a signature, all at once.
    connection_string: Option<Secret>,
    /// The directory of `clientId`.
    tenant_id: Option<String>,
    /// Signs in as this application, together with `tenantId` and `clientSecret`.
    client_id: Option<String>,
    /// The secret of `clientId`.
    client_secret: Option<Secret>,
    /// Sends no credentials, for a public container.
    #[serde(default)]
    anonymous: bool,
}

/// Settings from one place.
#[derive(Default)]
struct Settings {
    account: Option<String>,
    endpoint: Option<String>,
    key: Option<String>,
    sas_token: Option<String>,
}

impl Settings {
    fn of_connection_string(text: &str) -> Result<Self> {
        let field = |name: &str| {
            let mut pairs = text.split(';').filter_map(|pair| pair.trim().split_once('='));
            pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
        };
        let account = field("AccountName");
        let endpoint = field("BlobEndpoint").or_else(|| {
            let protocol = field("DefaultEndpointsProtocol").unwrap_or("https".into());
            let suffix = field("EndpointSuffix").unwrap_or("core.windows.net".into());
            Some(format!("{protocol}://{}.blob.{suffix}", account.as_ref()?))
        });
        if endpoint.is_none() {
            return Err(Error::option("connectionString", "the connection string has no AccountName or BlobEndpoint"));
        }
        Ok(Self { account, endpoint, key: field("AccountKey"), sas_token: field("SharedAccessSignature") })
    }

    /// The names that the `az` tool reads. The client reads its own.
    fn of_environment() -> Result<Self> {
        let separate = || Self {
            account: variable("AZURE_STORAGE_ACCOUNT"),
            key: variable("AZURE_STORAGE_KEY"),
            ..Self::default()
        };
        variable("AZURE_STORAGE_CONNECTION_STRING")
            .map_or_else(|| Ok(separate()), |text| Self::of_connection_string(&text))
    }
}

/// The first step of the path for an emulator, or else that of the host.
fn account_of(endpoint: &Endpoint) -> Option<String> {
    let in_path = endpoint.0.path_segments()?.next().filter(|step| !step.is_empty());
    in_path.or_else(|| endpoint.0.domain()?.split('.').next()).map(Into::into)
}

impl Azure {
    /// An account or a credential in the options takes the place of the environment's whole.
    fn settings(&self) -> Result<Settings> {
        let revealed = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.reveal().to_owned());
        let mut settings = match &self.connection_string {
            Some(text) => Settings::of_connection_string(text.reveal())?,
            None => Settings::of_environment()?,
        };
        if self.account.is_some() || self.endpoint.is_some() {
            (settings.account, settings.endpoint) = (self.account.clone(), self.endpoint.clone());
        }
        if self.account_key.is_some() || self.sas_token.is_some() {
            (settings.key, settings.sas_token) = (revealed(&self.account_key), revealed(&self.sas_token));
        }
        Ok(settings)
    }
}

impl Cloud for Azure {
    const NAME: &str = "azure-store";
    const SCHEME: &str = "az";
    const EXAMPLE: &str = r#"{"account": "lake", "sasToken": "${LAKE_SAS_TOKEN}"}"#;

    fn check(&self) -> Result<()> {
        let secret = ("clientSecret", self.client_secret.is_some());
        all_or_none(&[("tenantId", self.tenant_id.is_some()), ("clientId", self.client_id.is_some()), secret])?;
        at_most_one(&[
            ("accountKey", self.account_key.is_some()),
            ("sasToken", self.sas_token.is_some()),
            ("connectionString", self.connection_string.is_some()),
            secret,
            ("anonymous", self.anonymous),
        ])?;
        self.connection_string.iter().try_for_each(|text| Settings::of_connection_string(text.reveal()).map(drop))?;
        Endpoint::parse(self.endpoint.as_deref()).map(drop)
    }

    fn bucket(&self, name: &str) -> Result<Bucket> {
        let (mut builder, settings) = (MicrosoftAzureBuilder::from_env().with_container_name(name), self.settings()?);
        let setting = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
        let endpoint = Endpoint::parse(settings.endpoint.or(setting(Key::Endpoint)).as_deref())?;
        let account = settings.account.or(endpoint.as_ref().and_then(account_of)).or(setting(Key::AccountName));
        let unnamed =
            || Error::new("no storage account is named; set `account` under `store`, or AZURE_STORAGE_ACCOUNT");
        builder = builder.with_account(account.ok_or_else(unnamed)?);
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint.as_str().into()).with_allow_http(endpoint.allows_http());
        }
        builder = if self.anonymous {
            builder.with_skip_signature(true)
        } else if let (Some(tenant), Some(id), Some(secret)) = (&self.tenant_id, &self.client_id, &self.client_secret) {
            builder.with_client_secret_authorization(id, secret.reveal(), tenant).with_credential_type("client_secret")
        } else if let Some(key) = settings.key {
            builder.with_access_key(key).with_credential_type("access_key")
        } else if let Some(token) = settings.sas_token {
            builder.with_config(Key::SasKey, token).with_credential_type("sas_token")
        } else {
            builder
        };
        let client = builder.with_retry(no_retries()).with_http_connector(Connector).build().map_err(explain)?;
        Ok(Bucket::new(client, Guarded::Puts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_names_its_endpoint_in_either_way() {
        let plain = Settings::of_connection_string("AccountName=lake;AccountKey=YQ==;EndpointSuffix=example;").unwrap();
        assert_eq!((plain.endpoint.unwrap(), plain.key.unwrap()), ("https://lake.blob.example".into(), "YQ==".into()));
        let signed =
            Settings::of_connection_string("BlobEndpoint=https://pond.example/;SharedAccessSignature=sig=a").unwrap();
        assert_eq!(signed.sas_token.unwrap(), "sig=a");
        assert_eq!(account_of(&Endpoint::parse(signed.endpoint.as_deref()).unwrap().unwrap()).unwrap(), "pond");
        assert!(Settings::of_connection_string("AccountKey=YQ==").is_err());
    }
}
