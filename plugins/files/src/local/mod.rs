//! The local file system as a store.

mod staging;

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
};

use pipeyard_plugin::{
    Blob, Claim, Component, Context, Entry, Error, Host, Reader, ReaderHandle, Result, StagingHandle, Store,
    StoreComponent, StorePlan,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// Files on this machine: any plain path, or `file://` and an absolute one.
#[derive(Deserialize, JsonSchema)]
pub struct LocalStore {}

impl Component for LocalStore {
    const NAME: &str = "local-store";
    type Options = Self;
}

impl StoreComponent for LocalStore {
    const SCHEMES: &[&str] = &["file"];

    fn new(options: Self, _: &Host) -> Result<Self> {
        Ok(options)
    }
}

fn path_of(url: &str) -> &Path {
    Path::new(match url.strip_prefix("file://").unwrap_or(url) {
        "" => ".",
        path => path,
    })
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// `None` for what is not there.
fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_missing(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn entry(url: String, file: &Metadata) -> Entry {
    // The change time moves also when a tool puts the modification time back.
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(|part| part.to_string());
    Entry { url, size: file.len(), version: format!("{}:{}", file.ino(), times.join(".")) }
}

impl Store for LocalStore {
    fn plan(&self) -> Result<StorePlan> {
        Ok(StorePlan { remote: false, writable: true })
    }

    fn stat(&self, url: &str) -> Result<Option<Entry>> {
        let file = found(fs::metadata(path_of(url))).context(|| url)?;
        Ok(file.filter(Metadata::is_file).map(|file| entry(url.into(), &file)))
    }

    fn list(&self, folder: &str, depth: &Option<usize>, skip_hidden: &bool) -> Result<Vec<Entry>> {
        let root = path_of(folder);
        let is_shown = |item: &walkdir::DirEntry| {
            item.depth() == 0 || !(*skip_hidden && item.file_name().as_encoded_bytes().starts_with(b"."))
        };
        let walk = walkdir::WalkDir::new(root).follow_links(true).min_depth(1).max_depth(depth.unwrap_or(usize::MAX));
        let mut entries = Vec::new();
        for item in walk.into_iter().filter_entry(is_shown) {
            let item = match item {
                // It went away meanwhile, or is a link to nothing or back to a folder that is being listed.
                Err(error) if error.io_error().is_none_or(is_missing) => continue,
                item => item?,
            };
            let file = found(fs::metadata(item.path())).context(|| item.path().display())?;
            if let Some(file) = file.filter(Metadata::is_file) {
                let odd_name = || Error::new(format!("the name of {} is not UTF-8; rename it", item.path().display()));
                let below = item.path().strip_prefix(root)?.to_str().ok_or_else(odd_name)?;
                entries.push(entry(format!("{folder}{below}"), &file));
            }
        }
        Ok(entries)
    }

    fn open(&self, entry: &Entry) -> Result<ReaderHandle> {
        let file = File::open(path_of(&entry.url))?;
        if entry.version.split(':').next() != Some(&file.metadata()?.ino().to_string()) {
            return Err(Error::new("another file has just taken its place; run again"));
        }
        Ok(ReaderHandle::new(LocalReader(file)))
    }

    fn stage(&self, claim: &Claim) -> Result<StagingHandle> {
        Ok(StagingHandle::new(staging::LocalStaging::open(claim)?))
    }

    fn delete(&self, url: &str) -> Result<()> {
        let path = path_of(url);
        if found(fs::remove_file(path)).context(|| format!("cannot remove {url}"))?.is_some() {
            sync_folder(parent_of(path))?;
            // An emptied partition should not linger. This fails, harmlessly, at the first folder that holds anything.
            let is_partition =
                |folder: &&Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
            let _ = path.ancestors().skip(1).take_while(is_partition).try_for_each(fs::remove_dir);
        }
        Ok(())
    }
}

struct LocalReader(File);

impl Reader for LocalReader {
    fn read(&self, offset: &u64, length: &usize) -> Result<Blob> {
        let mut bytes = Vec::with_capacity(*length);
        while bytes.len() < *length {
            let at = offset + bytes.len() as u64;
            // Into spare capacity, which saves zeroing a megabyte for every chunk.
            let read = || rustix::io::pread(&self.0, rustix::buffer::spare_capacity(&mut bytes), at);
            if rustix::io::retry_on_intr(read)? == 0 {
                break;
            }
        }
        bytes.truncate(*length);
        Ok(bytes.into())
    }
}
