//! Where plugins are looked for. The working directory never is: a plugin is code that runs with the user's rights.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use pipeyard_plugin::{Error, Result};

pub fn search_order(named: &[PathBuf]) -> Vec<PathBuf> {
    let listed = env::var_os("PIPEYARD_PLUGINS").unwrap_or_default();
    // An empty entry would mean the working directory.
    let listed = env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
    let executable = env::current_exe().and_then(|path| path.canonicalize()).ok();
    let beside_executable = executable.map(|path| path.with_file_name("plugins"));
    let mut folders: Vec<PathBuf> = Vec::new();
    for folder in named.iter().cloned().chain(listed).chain(user_plugins().ok()).chain(beside_executable) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

/// Pipeyard's folder `name` under the XDG base folder that `variable` names, or that lies at `default` in the home.
pub fn user_folder(variable: &str, default: &str, name: &str) -> Result<PathBuf> {
    let base = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || env::home_dir().filter(|path| path.is_absolute()).map(|home| home.join(default));
    Ok(base.or_else(home).ok_or_else(|| Error::new(format!("set HOME or {variable}")))?.join("pipeyard").join(name))
}

pub fn user_plugins() -> Result<PathBuf> {
    user_folder("XDG_DATA_HOME", ".local/share", "plugins")
}

/// The dynamic libraries in a folder, in name order.
pub fn libraries(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.metadata()?.permissions().mode() & 0o002 != 0 {
        return Err(Error::new("anyone may write to this folder; run `chmod o-w` on it"));
    }
    let mut paths = Vec::new();
    for entry in std::path::absolute(folder)?.read_dir()? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|ending| ending == env::consts::DLL_EXTENSION));
    paths.sort();
    Ok(paths)
}
