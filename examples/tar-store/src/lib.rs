//! A Pipeyard store for the files inside a tar archive, as in `tar://backup.tar/day/*.parquet`.
#![deny(unsafe_code)]

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::{Arc, Mutex},
};

use pipeyard_plugin::{Blob, Entry, Reader, ReaderHandle, Store, StoreComponent, bytes::Bytes, log, prelude::*};

/// Reads the files inside a local, uncompressed tar archive, without unpacking it.
#[derive(Deserialize, JsonSchema)]
struct Options {}

struct TarStore {
    host: Host,
    /// A tar archive has no index, so each is scanned once, and again when it changes.
    archives: Mutex<HashMap<String, Arc<Archive>>>,
}

struct Archive {
    version: String,
    /// The regular files, by URL.
    members: BTreeMap<String, Member>,
}

#[derive(Clone)]
struct Member {
    file: Arc<File>,
    start: u64,
    size: u64,
}

impl Component for TarStore {
    const NAME: &str = "tar-store";
    type Options = Options;
}

impl StoreComponent for TarStore {
    const SCHEMES: &[&str] = &["tar"];

    fn new(_: Options, host: &Host) -> Result<Self> {
        Ok(Self { host: host.clone(), archives: Mutex::default() })
    }
}

impl TarStore {
    /// The archive is the one part of the URL's path that is a file.
    fn archive(&self, url: &str) -> Result<Arc<Archive>> {
        let path = Path::new(url.strip_prefix("tar://").unwrap_or(url).trim_end_matches('/'));
        let path = path.ancestors().find(|path| path.is_file()).and_then(Path::to_str);
        let path = path.ok_or_else(|| Error::new(format!("{url} names no archive; write tar://ARCHIVE/FILE")))?;
        let file = File::open(path)?;
        let facts = file.metadata()?;
        let version = format!("{}-{}.{}", facts.len(), facts.mtime(), facts.mtime_nsec());

        let mut archives = self.archives.lock().expect("a scan has panicked");
        if archives.get(path).is_none_or(|known| known.version != version) {
            let archive = Archive::scan(path, file, version, || self.host.cancelled())?;
            archives.insert(path.into(), Arc::new(archive));
        }
        Ok(archives[path].clone())
    }
}

impl Archive {
    /// Of two members with one name the later wins, as it does when unpacking.
    fn scan(path: &str, file: File, version: String, cancelled: impl Fn() -> Result<bool>) -> Result<Self> {
        let (file, mut members) = (Arc::new(file), BTreeMap::new());
        let length = file.metadata()?.len();
        for item in tar::Archive::new(&*file).entries_with_seek()? {
            if cancelled()? {
                return Err(Error::new("cancelled"));
            }
            let item =
                item.map_err(|_| Error::new(format!("{path} is damaged, or not an uncompressed tar archive")))?;
            let (kind, name) = (item.header().entry_type(), item.path()?);
            let url = format!("tar://{path}/{}", name.to_string_lossy().trim_start_matches("./"));
            if kind.is_file() && item.raw_file_position().saturating_add(item.size()) > length {
                return Err(Error::new(format!("{path} is cut short, within {}", name.display())));
            } else if kind.is_file() {
                members.insert(url, Member { file: file.clone(), start: item.raw_file_position(), size: item.size() });
            } else if !kind.is_dir() && !kind.is_pax_global_extensions() {
                log::warn!("{url} is left out, since it is not a regular file");
            }
        }
        Ok(Self { version, members })
    }

    fn entry(&self, url: &str) -> Option<Entry> {
        self.members.get(url).map(|member| Entry { url: url.into(), size: member.size, version: self.version.clone() })
    }
}

impl Store for TarStore {
    fn stat(&self, url: &str) -> Result<Option<Entry>> {
        Ok(self.archive(url)?.entry(url))
    }

    fn list(&self, folder: &str, depth: &Option<usize>, skip_hidden: &bool) -> Result<Vec<Entry>> {
        let is_wanted = |below: &str| {
            let is_hidden = below.split('/').any(|name| name.starts_with('.'));
            !(*skip_hidden && is_hidden) && depth.is_none_or(|depth| below.split('/').count() <= depth)
        };
        let archive = self.archive(folder)?;
        let urls = archive.members.keys().filter(|url| url.strip_prefix(folder).is_some_and(is_wanted));
        Ok(urls.filter_map(|url| archive.entry(url)).collect())
    }

    fn open(&self, entry: &Entry) -> Result<ReaderHandle> {
        let archive = self.archive(&entry.url)?;
        let member = archive.members.get(&entry.url).filter(|_| archive.version == entry.version);
        Ok(ReaderHandle::new(member.ok_or_else(|| Error::new("the archive has changed"))?.clone()))
    }
}

impl Reader for Member {
    fn read(&self, offset: &u64, length: &usize) -> Result<Blob> {
        let offset = self.size.min(*offset);
        let mut buffer = vec![0; (self.size - offset).min(*length as u64) as usize];
        self.file.read_exact_at(&mut buffer, self.start + offset)?;
        Ok(Bytes::from(buffer).into())
    }
}

export_plugin!("tar-store", [Definition::store::<TarStore>()]);

#[test]
fn conforms_and_reads_by_range() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("backup.tar");
    let mut builder = tar::Builder::new(File::create(&path).unwrap());
    for (name, text) in [("a.csv", "old"), ("day/b.csv", "id\n2\n"), ("a.csv", "id\n1\n")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        builder.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    builder.finish().unwrap();
    let root = format!("tar://{}/", path.display());
    let trials = pipeyard_plugin::serde_json::json!({"tar-store": {"folder": root}});
    pipeyard_plugin::conformance::assert_conforms(plugin, &trials.to_string());

    let archive = Archive::scan(path.to_str().unwrap(), File::open(&path).unwrap(), String::new(), || Ok(false));
    let member = &archive.unwrap().members[&format!("{root}a.csv")];
    assert_eq!(member.read(&3, &100).unwrap().0, "1\n");
    assert!(member.read(&100, &1).unwrap().0.is_empty());
}
