//! `plugins new`: a crate of one file, with a copy of the SDK beside it.

use std::{fs, path::Path};

use clap::ValueEnum;
use pipeyard_plugin::{Context, Error, ErrorKind, Result};

const SDK_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk_files.rs"));
const WORKSPACE: &str = include_str!("../../../Cargo.toml");
const LICENSE: &str = include_str!("../../../LICENSE");

macro_rules! templates {
    ($($variant:ident = $name:literal),*) => {
        #[derive(Clone, Copy, ValueEnum)]
        pub enum Template {
            $($variant),*
        }

        impl Template {
            /// The SDK's examples, so that its own tests build and check them.
            fn code(self) -> &'static str {
                match self {
                    $(Self::$variant => include_str!(concat!("../../../plugin-api/examples/", $name, ".rs"))),*
                }
            }
        }
    };
}

templates!(
    Source = "source",
    Iterator = "iterator",
    Fetcher = "fetcher",
    Transform = "transform",
    Parser = "parser",
    Format = "format",
    Emitter = "emitter",
    Store = "store"
);

pub fn scaffold(folder: &Path, template: Template) -> Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase().replace(['_', ' ', '.'], "-");
    // In `tar-store`, the kind is no part of what its component and scheme are named after.
    let kind = template.to_possible_value().map(|kind| format!("-{}", kind.get_name())).unwrap_or_default();
    let stem = name.strip_suffix(&kind).unwrap_or(&name);
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        let message = "the folder names the plugin, so start it with a letter, and use only letters, digits and `-`";
        return Err(Error::of(ErrorKind::Options, message));
    } else if folder.read_dir().is_ok_and(|mut items| items.next().is_some()) {
        return Err(Error::of(ErrorKind::Options, format!("{} is there already, and not empty", folder.display())));
    }
    let write = |file: &str, text: &str| {
        let path = folder.join(file);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text));
        written.context(|| format!("cannot write {}", path.display()))
    };
    write("src/lib.rs", &template.code().replace("acme", stem).replace("Acme", "Plugin"))?;
    write("Cargo.toml", &manifest(&name))?;
    write(".gitignore", "/target\n")?;
    write("rustfmt.toml", include_str!("../../../rustfmt.toml"))?;
    write("sdk/Cargo.toml", &sdk_workspace())?;
    write("sdk/LICENSE", LICENSE)?;
    for (file, text) in SDK_FILES {
        // The examples are not copied.
        write(&format!("sdk/plugin-api/{file}"), text.split("\n[[example]]").next().unwrap_or(text))?;
    }
    let folder = folder.display();
    log::info!("wrote {folder}/src/lib.rs. Next:\n  pipeyard plugins install {folder}\n  pipeyard components");
    Ok(())
}

fn manifest(name: &str) -> String {
    format!(
        r#"[package]
name = "pipeyard-plugin-{name}"
version = "0.1.0"
edition = "2024"

[lib]
crate-type = ["cdylib"]

[dependencies]
pipeyard-plugin = {{ path = "sdk/plugin-api" }}
schemars = "1"
serde = {{ version = "1", features = ["derive"] }}

[dev-dependencies]
pipeyard-plugin = {{ path = "sdk/plugin-api", features = ["testing"] }}

[profile.dev]
debug = "line-tables-only"

[workspace]
exclude = ["sdk"]
"#
    )
}

/// What the SDK's manifests inherit: our own workspace's, with only the dependencies that they name.
fn sdk_workspace() -> String {
    let manifests =
        || SDK_FILES.iter().filter(|(file, _)| file.ends_with("Cargo.toml")).flat_map(|(_, text)| text.lines());
    let is_named = |line: &&str| {
        let name = line.split(' ').next().unwrap_or_default();
        manifests()
            .any(|own| own.strip_prefix(name).is_some_and(|rest| !name.is_empty() && rest.starts_with([' ', '.'])))
    };
    let section = |title: &str| {
        let after = WORKSPACE.split_once(&format!("[workspace.{title}]\n")).map_or("", |(_, after)| after);
        let lines = after.lines().take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
        let lines: Vec<&str> = lines.filter(|line| title != "dependencies" || is_named(line)).collect();
        format!("\n[workspace.{title}]\n{}\n", lines.join("\n").trim_end())
    };
    let head = "# A copy of the Pipeyard SDK, written by `pipeyard plugins new`.\n[workspace]\nresolver = \"3\"\n";
    format!("{head}members = [\"plugin-api\"]\n{}", ["package", "dependencies", "lints.rust"].map(section).concat())
}
