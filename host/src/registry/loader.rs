//! Opens one plugin library, trusting nothing in it before its version and layout are checked.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char},
    path::Path,
};

use abi_stable::{StableAbi, abi_stability::abi_checking::check_layout_compatibility, library::AbiHeaderRef};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use pipeyard_abi::{HEADER_SYMBOL, PluginTableRef, VERSION, VERSION_SYMBOL};
use pipeyard_plugin::{
    Context, Error, Result,
    raw::{LogLine, Logger, LoggerHandle, PluginHandle},
};
use semver::Version;

use crate::terminal::COMPONENT_TARGET;

pub fn load(path: &Path) -> Result<PluginHandle> {
    // SAFETY: this runs the library's initialisers, which the user chose to trust by putting it in a plugin folder.
    // Binding every symbol now turns a missing one into an error here instead of a crash later.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.context(|| "it cannot be loaded")?;
    // Never unloaded: its threads and thread-local destructors may outlive any call.
    let library = Box::leak(Box::new(library));

    // SAFETY: every version of the ABI defines this symbol as a function of this type.
    let version = unsafe { library.get::<extern "C" fn() -> *const c_char>(VERSION_SYMBOL) }
        .map_err(|_| Error::new("it is a library, but no Pipeyard plugin"))?;
    // SAFETY: the function gives a static C string.
    check_version(&unsafe { CStr::from_ptr(version()) }.to_string_lossy(), VERSION)?;

    // SAFETY: in this major version the symbol is a library header, and `AbiHeaderRef` is a pointer to its start.
    let header = unsafe { library.get::<AbiHeaderRef>(HEADER_SYMBOL) }?.upgrade()?;
    let layout = header.layout().ok_or_else(|| Error::new("it carries no layout to check"))?;
    // In this order, the check lets the host's tables be longer than the plugin's.
    if check_layout_compatibility(layout, PluginTableRef::LAYOUT).is_err() {
        return Err(Error::new(format!("its types differ from those of plugin ABI {VERSION}; rebuild it")));
    }
    // SAFETY: the layout was checked just above.
    let table = unsafe { header.init_root_module_with_unchecked_layout::<PluginTableRef>() }?;
    Ok(PluginHandle::from_table(table, LoggerHandle::new(HostLog)))
}

fn check_version(plugin: &str, host: &str) -> Result<()> {
    let (theirs, ours) = (Version::parse(plugin).context(|| "its ABI version")?, Version::parse(host)?);
    let advice = if (theirs.major, theirs.minor) > (ours.major, ours.minor) {
        "upgrade Pipeyard"
    } else if theirs.major < ours.major {
        "rebuild the plugin"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("it was built for plugin ABI {theirs}, and this host has {ours}; {advice}")))
}

struct HostLog;

impl Logger for HostLog {
    fn log(&self, line: &LogLine) -> Result<()> {
        let level = log::Level::iter().find(|&level| level as usize == line.level);
        let target = format!("{COMPONENT_TARGET}{}", line.component.as_deref().unwrap_or("plugin"));
        log::log!(target: &target, level.unwrap_or(log::Level::Debug), "{}", line.text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::check_version;

    #[test]
    fn a_host_takes_its_own_major_up_to_its_own_minor() {
        let refusal = |plugin| check_version(plugin, "1.2.0").err().map(|error| error.to_string());
        assert_eq!([refusal("1.0.0"), refusal("1.2.9")], [None, None]);
        assert!(refusal("1.3.0").unwrap().ends_with("upgrade Pipeyard"));
        assert!(refusal("2.0.0").unwrap().ends_with("upgrade Pipeyard"));
        assert!(refusal("0.9.0").unwrap().ends_with("rebuild the plugin"));
        assert!(refusal("one").is_some());
    }
}
