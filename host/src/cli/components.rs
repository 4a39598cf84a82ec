//! `components` and `plugins list`.

use std::path::PathBuf;

use pipeyard_plugin::Result;
use serde_json::{Value, json};

use super::{
    plain_table,
    reference::{help, prose},
};
use crate::{
    registry::{Discovery, Entry, Registry},
    terminal::{counted, print},
};

pub fn show(registry: &Registry, name: Option<&str>, json: bool) -> Result<()> {
    let mut entries: Vec<&Entry> = registry.entries().collect();
    entries.sort_by_key(|entry| entry.info.kind);
    match (name, json) {
        (None, true) => print(format!("{:#}", entries.into_iter().map(as_json).collect::<Value>())),
        (None, false) => print(plain_table(entries.into_iter().map(summary).collect::<Result<Vec<_>>>()?)),
        (Some(name), true) => {
            let entry = registry.find(name, None)?;
            let (mut shown, description) = (as_json(entry), entry.describe()?);
            (shown["options"], shown["example"]) = (description.schema, description.example);
            print(format!("{shown:#}"))
        }
        (Some(name), false) => print(help(registry.find(name, None)?)?),
    }
}

fn as_json(entry: &Entry) -> Value {
    let plugin = &entry.plugin;
    json!({
        "name": entry.info.name,
        "kind": entry.info.kind,
        "plugin": plugin.manifest.name,
        "version": plugin.manifest.version,
        "path": plugin.origin(),
    })
}

fn summary(entry: &Entry) -> Result<[String; 3]> {
    let description = prose(&entry.describe()?.schema);
    let first_sentence = description.split(". ").next().unwrap_or_default().trim_end_matches('.');
    Ok([entry.info.name.clone(), entry.plugin.manifest.name.clone(), first_sentence.into()])
}

pub fn list_plugins(named: &[PathBuf]) -> Result<()> {
    let found = Discovery::search(named)?;
    let used =
        found.plugins.iter().map(|plugin| (&**plugin, counted(plugin.manifest.components.len() as u64, "component")));
    let shadowed = found.shadowed.iter().map(|plugin| (plugin, "shadowed".to_owned()));
    let row = |(plugin, note): (&crate::registry::LoadedPlugin, String)| {
        [plugin.manifest.name.clone(), plugin.manifest.version.clone(), note, plugin.origin()]
    };
    print(plain_table(used.chain(shadowed).map(row)))?;
    for error in found.plugins.iter().filter_map(|plugin| plugin.handle().err()) {
        print(format!("refused {error}"))?;
    }
    for (path, reason) in &found.refused {
        print(format!("refused {}: {reason}", path.display()))?;
    }
    let folders: Vec<String> = found.folders.iter().map(|folder| folder.display().to_string()).collect();
    print(format!("\nSearched, in order:\n  {}", folders.join("\n  ")))?;
    Registry::of(&found).map(drop)
}
