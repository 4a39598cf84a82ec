use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Context, Result, wire::attach};

/// Bytes that cross the boundary without a copy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Blob(#[serde(with = "attach::blob")] pub Bytes);

impl<T: Into<Bytes>> From<T> for Blob {
    fn from(bytes: T) -> Self {
        Self(bytes.into())
    }
}

/// What the last checkpoint holds for one component: the sum of its [`Changes`].
///
/// Values are JSON where people may want to read them. A later release of a plugin must still read what an earlier
/// one stored, and no value may hold a secret.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State(pub BTreeMap<String, Blob>);

impl State {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.0.get(key).map(|value| parse(key, value)).transpose()
    }

    /// The entries whose keys start with `prefix`, in key order, without that prefix.
    pub fn bytes_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Bytes)> {
        self.0.range(prefix.to_owned()..).map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, &value.0)))
    }

    /// Like [`bytes_under`](Self::bytes_under), for JSON values.
    pub fn under<T: DeserializeOwned>(&self, prefix: &str) -> Result<BTreeMap<String, T>> {
        let parsed = |(key, value): (&str, &Bytes)| Ok((key.to_owned(), parse(key, &Blob(value.clone()))?));
        self.bytes_under(prefix).map(parsed).collect()
    }

    pub fn apply(&mut self, changes: Changes) {
        for (key, value) in changes.0 {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }
}

fn parse<T: DeserializeOwned>(key: &str, value: &Blob) -> Result<T> {
    serde_json::from_slice(&value.0).context(|| format!("the saved state `{key}` cannot be read"))
}

/// Entries to set or remove in a component's [`State`]. Only these are written, so a large state stays cheap.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Changes(pub BTreeMap<String, Option<Blob>>);

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, key: impl Into<String>, value: &impl Serialize) -> Result<()> {
        self.set_bytes(key, serde_json::to_vec(value)?);
        Ok(())
    }

    pub fn set_bytes(&mut self, key: impl Into<String>, value: impl Into<Bytes>) {
        self.0.insert(key.into(), Some(Blob(value.into())));
    }

    pub fn remove(&mut self, key: impl Into<String>) {
        self.0.insert(key.into(), None);
    }

    /// Adds changes that came after these.
    pub fn extend(&mut self, later: Changes) {
        self.0.extend(later.0);
    }
}
