//! `plugins install`: builds a crate with cargo, and puts its library in the user's plugin folder.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use pipeyard_plugin::{Context, Error, ErrorKind, Result};
use serde_json::Value;

use crate::registry::{Discovery, shipped::SHIPPED, user_folder, user_plugins};

/// Where this program was built from. `cargo install` leaves its checkout there.
const OWN_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub fn install(what: &str, package: Option<&str>) -> Result<()> {
    let path = Path::new(what);
    let libraries = if path.is_file() && path.extension().is_some_and(|ending| ending == env::consts::DLL_EXTENSION) {
        vec![path.into()]
    } else if path.join("Cargo.toml").is_file() {
        build(path, package)?
    } else if SHIPPED.iter().any(|(name, ..)| *name == what) {
        if !Path::new(OWN_SOURCE).join("Cargo.toml").is_file() {
            let advice =
                format!("run `pipeyard plugins install URL --package pipeyard-{what}` with Pipeyard's git URL");
            return Err(Error::new(format!("the source that this program was built from has gone; {advice}")));
        }
        build(Path::new(OWN_SOURCE), Some(&format!("pipeyard-{what}")))?
    } else if what.contains("://") || what.starts_with("git@") {
        let checkout = tempfile::tempdir()?;
        run(Command::new("git").args(["clone", "--quiet", "--depth", "1", "--", what]).arg(checkout.path()))?;
        build(checkout.path(), package)?
    } else {
        let names: Vec<&str> = SHIPPED.iter().map(|(name, ..)| *name).collect();
        let message = format!("`{what}` is no crate's folder, library or git URL, nor one of {}", names.join(", "));
        return Err(Error::of(ErrorKind::Options, message));
    };
    match libraries.as_slice() {
        [library] => put_in_place(library),
        [] => Err(Error::new(r#"the crate makes no plugin: it needs `crate-type = ["cdylib"]`"#)),
        _ => Err(Error::of(ErrorKind::Options, "this workspace makes several libraries; pick one with --package")),
    }
}

/// Gives the program's stdout.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context(|| format!("cannot run {program}"))?;
    if output.status.success() {
        Ok(String::from_utf8(output.stdout)?)
    } else {
        Err(Error::new(format!("{program} failed")))
    }
}

/// Gives the libraries of the workspace's own packages, not those of their dependencies.
fn build(folder: &Path, package: Option<&str>) -> Result<Vec<PathBuf>> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--lib", "--message-format", "json-render-diagnostics"]).current_dir(folder);
    cargo.args(package.map(|name| ["--package", name]).into_iter().flatten());
    if env::var_os("CARGO_TARGET_DIR").is_none() {
        // Plugins share most of their dependencies, so later installs are quick.
        cargo.arg("--target-dir").arg(user_folder("XDG_CACHE_HOME", ".cache", "build")?);
    }
    let messages = run(&mut cargo)?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let files = artifacts.flat_map(|artifact| artifact["filenames"].as_array().cloned().unwrap_or_default());
    let is_final = |file: &PathBuf| {
        file.extension().is_some_and(|ending| ending == env::consts::DLL_EXTENSION)
            && file.parent().is_some_and(|folder| folder.ends_with("release"))
    };
    Ok(files.filter_map(|file| file.as_str().map(PathBuf::from)).filter(is_final).collect())
}

/// A run that has the earlier library open keeps it, and none ever sees half of the new one.
fn put_in_place(library: &Path) -> Result<()> {
    let manifest = Discovery::load_one(library)?.manifest;
    let folder = user_plugins()?;
    let name: String = manifest.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let target = folder.join(format!("{}pipeyard_{name}{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX));
    let put = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
        let mut staged = tempfile::NamedTempFile::new_in(&folder)?;
        io::copy(&mut File::open(library)?, &mut staged)?;
        staged.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
        staged.as_file().sync_all()?;
        staged.persist(&target).map(drop).map_err(Into::into)
    };
    put().context(|| format!("cannot write {}", target.display()))?;
    let components: Vec<&str> = manifest.components.iter().map(|component| component.name.as_str()).collect();
    log::info!("installed {} {} as {}: {}", manifest.name, manifest.version, target.display(), components.join(", "));
    Ok(())
}
