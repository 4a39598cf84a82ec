//! Remembers each library's manifest, so that a run opens only the libraries that it uses.
//!
//! Opening them all takes longer than a small job does. The cache may be deleted at any time, or not be writable at all.

use std::{
    fs,
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use pipeyard_plugin::{Result, raw::Manifest};

use super::user_folder;

/// Where one library's manifest is kept, and what must still be true of the library and of this host.
pub struct Slot {
    file: PathBuf,
    stamp: String,
}

impl Slot {
    pub fn of(library: &Path) -> Result<Self> {
        let file = library.metadata()?;
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        Ok(Self {
            file: user_folder("XDG_CACHE_HOME", ".cache", "manifests")?.join(format!("{}-{}", file.dev(), file.ino())),
            stamp: format!("{} {} {} {times:?}", env!("CARGO_PKG_VERSION"), pipeyard_abi::VERSION, file.len()),
        })
    }

    pub fn read(&self) -> Option<Manifest> {
        let (stamp, manifest): (String, Manifest) = serde_json::from_slice(&fs::read(&self.file).ok()?).ok()?;
        (stamp == self.stamp).then_some(manifest)
    }

    pub fn write(&self, manifest: &Manifest) -> Result<()> {
        let folder = self.file.parent().unwrap_or(&self.file);
        fs::create_dir_all(folder)?;
        let mut staged = tempfile::NamedTempFile::new_in(folder)?;
        staged.write_all(&serde_json::to_vec(&(&self.stamp, manifest))?)?;
        Ok(staged.persist(&self.file).map(drop)?)
    }
}
