//! Options' JSON Schemas as help in the terminal, and as the Markdown reference.

use pipeyard_plugin::{Result, options};
use serde_json::{Value, json};

use crate::{
    registry::{Entry, Registry},
    spec::SpecFile,
    terminal::print,
};

struct Described {
    /// With those of the objects that it is in, as in `sasl.mechanism`.
    name: String,
    /// What it takes, and whether it is required or has a default.
    facts: String,
    paragraphs: Vec<String>,
}

/// A schema's description, without its doc comment's line breaks.
pub fn prose(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn describe(schema: &Value, prefix: &str, all: &mut Vec<Described>) {
    for (name, option) in schema["properties"].as_object().into_iter().flatten() {
        let choices = options::choices(option);
        let mut facts =
            vec![if choices.is_empty() { options::expected(option) } else { format!("`{}`", choices.join("`, `")) }];
        if schema["required"].as_array().is_some_and(|required| required.contains(&json!(name))) {
            facts.push("required".into());
        }
        let is_telling = |default: &&Value| !default.is_null() && !default.is_object() && **default != json!([]);
        facts.extend(option.get("default").filter(is_telling).map(|default| format!("default `{default}`")));
        let choices = options::alternatives(option).flat_map(|choice| options::alternatives(choice).chain([choice]));
        let explained = choices.filter_map(|choice| {
            Some(format!("`{}`: {}", choice["const"].as_str()?, Some(prose(choice)).filter(|prose| !prose.is_empty())?))
        });
        let explained = explained.chain(option.get("const").map(|_| prose(schema)));
        let paragraphs =
            std::iter::once(prose(option)).chain(explained).filter(|paragraph| !paragraph.is_empty()).collect();
        all.push(Described { name: format!("{prefix}{name}"), facts: facts.join("; "), paragraphs });
        describe(option, &format!("{prefix}{name}."), all);
    }
    options::alternatives(schema).for_each(|alternative| describe(alternative, prefix, all));
}

fn described(schema: &Value) -> Vec<Described> {
    let mut all = Vec::new();
    describe(schema, "", &mut all);
    all
}

pub fn help(entry: &Entry) -> Result<String> {
    let wrapped = |text: &str, indent| {
        textwrap::fill(text, textwrap::Options::new(100).initial_indent(indent).subsequent_indent(indent))
    };
    let (description, manifest) = (entry.describe()?, &entry.plugin.manifest);
    let mut text = format!("{}, from the plugin {} {}\n\n", entry.info.name, manifest.name, manifest.version);
    text += &format!("{}\n", wrapped(&prose(&description.schema), ""));
    if !entry.info.schemes.is_empty() {
        text += &format!("URLs: {}://\n", entry.info.schemes.join("://, "));
    }
    for Described { name, facts, paragraphs } in described(&description.schema) {
        text += &format!("\n{name} ({})\n", facts.replace('`', ""));
        paragraphs.iter().for_each(|paragraph| text += &format!("{}\n", wrapped(paragraph, "    ")));
    }
    Ok(text + &format!("\nExample:\n{:#}", json!({&entry.info.name: description.example})))
}

fn table(schema: &Value) -> String {
    let row = |Described { name, facts, paragraphs }| {
        format!("| `{name}` | {facts} | {} |\n", paragraphs.join(" ").replace('|', "\\|"))
    };
    let rows: String = described(schema).into_iter().map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Option | Takes | Meaning |\n|---|---|---|\n{rows}") }
}

pub fn print_markdown(registry: &Registry) -> Result<()> {
    let mut entries: Vec<&Entry> = registry.entries().collect();
    entries.sort_by_key(|entry| entry.info.kind);
    let mut text = String::from(
        "# Reference\n\nEvery key and option. `make reference` generates this page from the options structs.\n\n",
    );
    text += "| Kind | Components |\n|---|---|\n";
    for alike in entries.chunk_by(|a, b| a.info.kind == b.info.kind) {
        let links: Vec<String> = alike.iter().map(|entry| format!("[{0}](#{0})", entry.info.name)).collect();
        text += &format!("| {} | {} |\n", alike[0].info.kind, links.join(", "));
    }
    text += &format!("\n## The spec\n{}", table(&options::schema::<SpecFile>()));
    for entry in entries {
        let (name, description) = (&entry.info.name, entry.describe()?);
        text += &format!("\n## {name}\n\n{} Plugin: `{}`.\n", prose(&description.schema), entry.plugin.manifest.name);
        text += &format!("\n```json\n{}\n```\n{}", json!({name: description.example}), table(&description.schema));
    }
    print(text.trim_end())
}
