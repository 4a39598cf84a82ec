//! A document's bytes from any store.

use std::{fs, io, time::SystemTime};

use pipeyard_plugin::{
    Component, Context, Error, Host, Metadata, Result,
    documents::{Fetch, Fetched, Fetcher, FetcherComponent},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{StoreOptions, base::Base, read_exactly};

/// Gets documents from a folder of any installed store. No key can lead out of that folder.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// A local folder, or a URL such as `s3://bucket/`.
    #[schemars(length(min = 1))]
    path: Option<String>,
    /// Without a `path`, lets a key name any local file.
    #[serde(default)]
    allow_absolute_paths: bool,
    /// Goes before each key, with no `/` added.
    #[serde(default)]
    prefix: String,
    /// Adds what the owner attached to each file, such as S3's user metadata, with this before each name.
    metadata_prefix: Option<String>,
    /// Adds a local file's `fs:created`, `fs:modified` and `fs:accessed`.
    #[serde(default)]
    file_times: bool,
    /// A document of more bytes than this fails without being read.
    max_length: Option<u64>,
    /// Options for the store that serves `path`.
    #[serde(default)]
    store: StoreOptions,
}

pub struct StoreFetcher {
    base: Base,
    options: Options,
}

impl Component for StoreFetcher {
    const NAME: &str = "store-fetcher";
    const EXAMPLE: &str = r#"{"path": "s3://lake/reports/", "metadataPrefix": "s3:"}"#;
    type Options = Options;
}

impl FetcherComponent for StoreFetcher {
    fn new(options: Options, host: &Host) -> Result<Self> {
        let base = Base::for_keys(options.path.as_deref(), options.allow_absolute_paths, &options.store, host)?;
        if options.file_times && !base.is_local() {
            return Err(Error::option("fileTimes", "`fileTimes` is for local files"));
        }
        Ok(Self { base, options })
    }
}

impl Fetcher for StoreFetcher {
    fn fetch(&self, request: &Fetch) -> Result<Fetched> {
        let key = format!("{}{}", self.options.prefix, request.key);
        let url = self.base.resolve(&key)?;
        self.read(&url, request).context(|| format!("cannot fetch {key:?} from {}", self.base.location()))
    }
}

impl StoreFetcher {
    fn read(&self, url: &str, request: &Fetch) -> Result<Fetched> {
        let entry = self.base.store.stat(url)?.ok_or_else(|| self.absence(url))?;
        let (offset, length) = extent(request.range, entry.size)?;
        if let Some(most) = self.options.max_length.filter(|&most| length > most) {
            return Err(Error::new(format!("it has {length} bytes, and `maxLength` is {most}")));
        }
        if length > request.max_bytes {
            let most = request.max_bytes;
            return Err(Error::new(format!("it has {length} bytes, and a worker's memory limit allows {most}")));
        }
        let mut metadata = Metadata::new();
        if self.base.is_local() {
            metadata.insert("tk:source-path".into(), vec![request.key.clone()]);
        }
        // Reading would move the time of access.
        if self.options.file_times {
            metadata.extend(file_times(url)?);
        }
        let reader = self.base.store.open(&entry)?;
        let bytes = read_exactly(&reader, offset, length)?;
        if let Some(prefix) = &self.options.metadata_prefix {
            metadata
                .extend(reader.metadata()?.into_iter().map(|(name, value)| (format!("{prefix}{name}"), vec![value])));
        }
        Ok(Fetched { bytes: bytes.into(), metadata })
    }

    fn absence(&self, url: &str) -> Error {
        match self.base.is_local().then(|| fs::symlink_metadata(url)) {
            Some(Ok(found)) if found.is_dir() => match fs::read_dir(url) {
                Ok(_) => Error::new("it is a folder, or a link to one, which a listing does not follow"),
                Err(error) => Error::from(error).context("it is a folder that cannot be listed"),
            },
            Some(Ok(found)) if found.is_symlink() => Error::new("it is a link to nothing"),
            Some(Ok(_)) => Error::new("it is not a regular file"),
            Some(Err(_)) if url.contains(char::REPLACEMENT_CHARACTER) => Error::new("its name is not UTF-8; rename it"),
            _ => Error::new("there is no such file"),
        }
    }
}

/// The offset and the length to read. As in HTTP, a range may end past the file, but not start there.
fn extent(range: Option<(u64, u64)>, size: u64) -> Result<(u64, u64)> {
    match range {
        None => Ok((0, size)),
        Some((first, last)) if first <= last && first < size => Ok((first, last.min(size - 1) - first + 1)),
        Some((first, last)) => {
            Err(Error::new(format!("the range from {first} to {last} has none of its {size} bytes")))
        }
    }
}

/// Those that the file system keeps.
fn file_times(path: &str) -> Result<Metadata> {
    let file = fs::metadata(path)?;
    let text = |time: io::Result<SystemTime>| Some(format!("{:.0}", jiff::Timestamp::try_from(time.ok()?).ok()?));
    let times = [("fs:created", file.created()), ("fs:modified", file.modified()), ("fs:accessed", file.accessed())];
    Ok(times.into_iter().filter_map(|(name, time)| Some((name.into(), vec![text(time)?]))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_both_ends() {
        assert_eq!(extent(None, 0).unwrap(), (0, 0));
        assert_eq!(extent(Some((2, 2)), 10).unwrap(), (2, 1));
        assert_eq!(extent(Some((2, u64::MAX)), 10).unwrap(), (2, 8));
        assert!(extent(Some((10, 12)), 10).is_err() && extent(Some((3, 2)), 10).is_err());
    }
}
