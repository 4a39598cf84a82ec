//! The components of all plugins, by name.

mod dead_letter_source;
mod folders;
mod loader;
mod services;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use pipeyard_plugin::{
    Definition, Error, ErrorKind, Host, Plugin, Result,
    options::suggest,
    raw::{ComponentInfo, Created, Description, Kind, Manifest, PluginHandle},
};
use serde_json::Value;
pub use services::Services;

use crate::terminal;

pub struct LoadedPlugin {
    pub manifest: Manifest,
    /// `None` if it is linked into the host.
    pub path: Option<PathBuf>,
    pub handle: PluginHandle,
}

impl LoadedPlugin {
    fn new(handle: PluginHandle, path: Option<PathBuf>) -> Result<Self> {
        Ok(Self { manifest: handle.manifest()?, path, handle })
    }

    pub fn origin(&self) -> String {
        self.path.as_ref().map_or("built in".into(), |path| path.display().to_string())
    }
}

/// What a search of the plugin folders found.
#[derive(Default)]
pub struct Discovery {
    pub folders: Vec<PathBuf>,
    pub plugins: Vec<Arc<LoadedPlugin>>,
    /// Libraries that lost to an earlier plugin of their name.
    pub shadowed: Vec<LoadedPlugin>,
    /// Files and folders that could not be used, with the reason.
    pub refused: Vec<(PathBuf, Error)>,
}

impl Discovery {
    /// `named` are the folders of the command line and the spec, which come before the standard ones.
    pub fn search(named: &[PathBuf]) -> Result<Self> {
        let mut found = Self { folders: folders::search_order(named), ..Self::default() };
        for folder in found.folders.clone() {
            match folders::libraries(&folder) {
                Ok(paths) => paths.into_iter().for_each(|path| found.load(path)),
                Err(_) if !folder.exists() && !named.contains(&folder) => {}
                Err(error) => found.refused.push((folder, error)),
            }
        }
        for linked in [pipeyard_files::plugin, host_plugin] {
            found.add(LoadedPlugin::new(PluginHandle::linked(linked), None)?);
        }
        Ok(found)
    }

    fn load(&mut self, path: PathBuf) {
        match loader::load(&path).and_then(|handle| LoadedPlugin::new(handle, Some(path.clone()))) {
            Ok(plugin) => self.add(plugin),
            Err(error) => self.refused.push((path, error)),
        }
    }

    fn add(&mut self, plugin: LoadedPlugin) {
        if self.plugins.iter().all(|earlier| earlier.manifest.name != plugin.manifest.name) {
            self.plugins.push(Arc::new(plugin));
        } else if plugin.path.is_some() {
            self.shadowed.push(plugin);
        }
    }
}

/// The components that read the host's own formats.
fn host_plugin() -> Plugin {
    let components = vec![Definition::record_source::<dead_letter_source::DeadLetterSource>()];
    Plugin { name: "pipeyard", version: env!("CARGO_PKG_VERSION"), components }
}

pub struct Entry {
    pub info: ComponentInfo,
    pub plugin: Arc<LoadedPlugin>,
}

impl Entry {
    pub fn describe(&self) -> Result<Description> {
        self.plugin.handle.describe(&self.info.name)
    }

    pub fn create(&self, options: &Value, host: &Host) -> Result<Created> {
        terminal::learn_secrets(options, &self.describe()?.schema);
        self.plugin.handle.create(&self.info.name, options, host)
    }
}

pub struct Registry {
    entries: BTreeMap<String, Entry>,
}

impl Registry {
    /// Searches the plugin folders, and warns of what it had to leave out.
    pub fn load(named: &[PathBuf]) -> Result<Arc<Self>> {
        let found = Discovery::search(named)?;
        for (path, reason) in &found.refused {
            log::warn!("{} is not used: {reason}", path.display());
        }
        Self::of(&found).map(Arc::new)
    }

    pub fn of(found: &Discovery) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for plugin in &found.plugins {
            for info in plugin.manifest.components.iter().filter(|info| info.kind != Kind::Unknown) {
                let entry = Entry { info: info.clone(), plugin: plugin.clone() };
                if let Some(earlier) = entries.insert(info.name.clone(), entry) {
                    let (name, first, second) = (&info.name, earlier.plugin.origin(), plugin.origin());
                    let message = format!("two plugins offer `{name}`: {first} and {second}; remove one");
                    return Err(Error::of(ErrorKind::Options, message));
                }
            }
        }
        Ok(Self { entries })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.entries().filter(move |entry| entry.info.kind == kind)
    }

    pub fn find(&self, name: &str, kind: Option<Kind>) -> Result<&Entry> {
        let message = match (self.entries.get(name), kind) {
            (Some(entry), Some(kind)) if entry.info.kind != kind => {
                format!("`{name}` is of the kind `{}`, but the kind `{kind}` belongs here", entry.info.kind)
            }
            (Some(entry), _) => return Ok(entry),
            (None, _) => {
                let valid = self.entries().filter(|entry| kind.is_none_or(|kind| entry.info.kind == kind));
                let noun = kind.map_or("component".into(), |kind| kind.to_string());
                format!("no plugin has the {noun} `{name}`: {}", suggest(name, valid.map(|entry| &*entry.info.name)))
            }
        };
        Err(Error::of(ErrorKind::Options, message))
    }
}

/// The scheme of a URL, in lower case; `None` for a plain path.
pub fn scheme(location: &str) -> Option<String> {
    let (scheme, _) = location.split_once("://")?;
    scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)).then(|| scheme.to_lowercase())
}
