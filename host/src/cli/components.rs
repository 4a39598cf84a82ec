//! `components` and `plugins list`.

use std::path::PathBuf;

use pipeyard_plugin::{Result, options};
use serde_json::{Value, json};

use super::plain_table;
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

/// A schema's description, without its doc comment's line breaks.
fn prose(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn help(entry: &Entry) -> Result<String> {
    let (description, manifest) = (entry.describe()?, &entry.plugin.manifest);
    let mut text = format!("{}, from the plugin {} {}\n\n", entry.info.name, manifest.name, manifest.version);
    text += &format!("{}\n", wrapped(&prose(&description.schema), ""));
    describe_options(&description.schema, "", &mut text);
    Ok(text + &format!("\nExample:\n{:#}", json!({&entry.info.name: description.example})))
}

fn describe_options(schema: &Value, prefix: &str, text: &mut String) {
    for (name, option) in schema["properties"].as_object().into_iter().flatten() {
        let choices = options::choices(option);
        let mut facts = vec![if choices.is_empty() { options::expected(option) } else { choices.join(" | ") }];
        if schema["required"].as_array().is_some_and(|required| required.contains(&json!(name))) {
            facts.push("required".into());
        }
        let default = option.get("default").filter(|default| !default.is_null() && **default != json!({}));
        facts.extend(default.map(|default| format!("default {default}")));
        *text += &format!("\n{prefix}{name} ({})\n", facts.join(", "));
        let explained = options::alternatives(option).filter_map(|choice| {
            Some(format!("{}: {}", choice["const"].as_str()?, Some(prose(choice)).filter(|prose| !prose.is_empty())?))
        });
        for paragraph in std::iter::once(prose(option)).chain(explained).filter(|paragraph| !paragraph.is_empty()) {
            *text += &format!("{}\n", wrapped(&paragraph, "    "));
        }
        describe_options(option, &format!("{prefix}{name}."), text);
    }
    options::alternatives(schema).for_each(|alternative| describe_options(alternative, prefix, text));
}

fn wrapped(text: &str, indent: &str) -> String {
    textwrap::fill(text, textwrap::Options::new(100).initial_indent(indent).subsequent_indent(indent))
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
    for (path, reason) in &found.refused {
        print(format!("refused {}: {reason}", path.display()))?;
    }
    let folders: Vec<String> = found.folders.iter().map(|folder| folder.display().to_string()).collect();
    print(format!("\nSearched, in order:\n  {}", folders.join("\n  ")))?;
    Registry::of(&found).map(drop)
}
