//! A folder of a store, and the keys that may be used under it.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use pipeyard_plugin::{Context, Error, Host, Result, StoreHandle};
use serde_json::Value;

use super::StoreOptions;

pub struct Base {
    pub store: StoreHandle,
    /// It ends in `/`. Without one, keys are local paths of any kind.
    pub folder: Option<String>,
}

impl Base {
    /// Checks the options, and touches nothing.
    pub fn new(path: Option<&str>, options: &StoreOptions, host: &Host) -> Result<Self> {
        let folder = path.map(folder_url);
        let store = host.store(folder.as_deref().unwrap_or("."), &Value::Object(options.clone()));
        let store = store.map_err(|error| match error.mistakes() {
            [] => Error::option("path", error),
            _ => error.under_option("store"),
        })?;
        Ok(Self { store, folder })
    }

    /// For components that take keys from anywhere, which must not get free rein by an oversight.
    pub fn for_keys(path: Option<&str>, allow_any_path: bool, options: &StoreOptions, host: &Host) -> Result<Self> {
        if path.is_none() && !allow_any_path {
            return Err(Error::option("path", "give `path`, or set `allowAbsolutePaths` to let keys name any file"));
        }
        Self::new(path, options, host)
    }

    /// The folder, if it is on this machine.
    pub fn local(&self) -> Option<&Path> {
        self.folder.as_deref().filter(|folder| !has_scheme(folder)).map(Path::new)
    }

    pub fn is_local(&self) -> bool {
        self.folder.is_none() || self.local().is_some()
    }

    /// For saved state and messages: without a user or a password.
    pub fn location(&self) -> String {
        let folder = self.folder.as_deref().unwrap_or("any local path");
        let without_user = folder.split_once("://").filter(|_| !self.is_local()).and_then(|(scheme, rest)| {
            let at = rest.split('/').next()?.rfind('@')?;
            Some(format!("{scheme}://{}", &rest[at + 1..]))
        });
        without_user.unwrap_or_else(|| folder.into())
    }

    /// The URL of a key, which must not lead out of the folder. A local one has no links left in it.
    pub fn resolve(&self, key: &str) -> Result<String> {
        let escape = || Error::new(format!("the key {key:?} leads out of {}", self.location()));
        if let Some(folder) = self.folder.as_ref().filter(|_| !self.is_local()) {
            return if climbs(key) { Err(escape()) } else { Ok(format!("{folder}{key}")) };
        }
        let root = self.local().map(|root| real(root).context(|| root.display())).transpose()?;
        let path = real(&root.as_deref().unwrap_or(Path::new(".")).join(key));
        let path = path.context(|| format!("the key {key:?} cannot be used"))?;
        if root.is_some_and(|root| !path.starts_with(&root) || path == root) {
            return Err(escape());
        }
        url_of(path)
    }

    /// The key of a file or a folder, if it is in this folder. It is empty for this folder itself.
    pub fn key_of(&self, location: &str) -> Option<String> {
        let Some(root) = self.local() else { return location.strip_prefix(&self.location()).map(Into::into) };
        let path = real(Path::new(location)).ok().filter(|_| !has_scheme(location))?;
        let key = path.strip_prefix(real(root).ok()?).ok()?.to_str()?;
        Some(if location.ends_with('/') && !key.is_empty() { format!("{key}/") } else { key.into() })
    }

    /// The folder as it starts the URLs that [`Self::resolve`] gives.
    pub fn resolved_folder(&self) -> Result<Option<String>> {
        let Some(root) = self.local() else { return Ok(self.folder.clone()) };
        Ok(Some(folder_url(&url_of(real(root).context(|| root.display())?)?)))
    }
}

fn has_scheme(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, _)| !scheme.is_empty() && !scheme.contains('/'))
}

/// The same folder always has the same spelling in saved state.
fn folder_url(path: &str) -> String {
    let path = path.strip_prefix("file://").unwrap_or(path);
    let path = path.strip_prefix("./").filter(|rest| !rest.is_empty() && !rest.starts_with('/')).unwrap_or(path);
    format!("{}/", path.trim_end_matches('/'))
}

fn url_of(path: PathBuf) -> Result<String> {
    let not_text = |path| Error::new(format!("the path {path:?} is not UTF-8; rename it"));
    path.into_os_string().into_string().map_err(not_text)
}

/// Whether it has a step `..` in any spelling that a web client or server would act on.
fn climbs(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['\t', '\r', '\n'], "").replace("%2e", ".");
    key.replace("%2f", "/").split(['/', '\\', '?', '#']).any(|step| step.trim_end() == "..")
}

/// The absolute path, without links or `..`, of something that need not exist yet.
fn real(path: &Path) -> io::Result<PathBuf> {
    let mut missing = Vec::new();
    let absolute = std::path::absolute(path)?;
    for ancestor in absolute.ancestors() {
        match ancestor.canonicalize() {
            Ok(found) => return Ok(missing.iter().rev().fold(found, |path, name| path.join(name))),
            // A `..` has no name: below a missing folder it leads nowhere.
            Err(error) if error.kind() == ErrorKind::NotFound => missing.push(ancestor.file_name().ok_or(error)?),
            Err(error) => return Err(error),
        }
    }
    Err(ErrorKind::NotFound.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_path_has_no_links_even_above_what_is_missing() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        std::os::unix::fs::symlink(root.join("a/b"), root.join("link")).unwrap();
        assert_eq!(real(&root.join("link/new/x")).unwrap(), root.join("a/b/new/x"));
        assert_eq!(real(&root.join("link/../x")).unwrap(), root.join("a/x"));
        assert!(real(&root.join("missing/../../x")).is_err());
    }

    #[test]
    fn remote_keys_do_not_climb() {
        for key in ["..", "../a", "a/../../b", "%2E%2e/a", "..%2fa", "..\\a", ".\t./a", "..?a"] {
            assert!(climbs(key), "{key}");
        }
        for key in ["a..b", "a/...", "..a/b", "a//b", "a%2Fb"] {
            assert!(!climbs(key), "{key}");
        }
    }

    #[test]
    fn a_folder_has_one_spelling() {
        assert_eq!(["in", "./in/", "in//"].map(folder_url), ["in/"; 3]);
        assert_eq!(["/", ".", "file:///in", "s3://lake"].map(folder_url), ["/", "./", "/in/", "s3://lake/"]);
    }
}
