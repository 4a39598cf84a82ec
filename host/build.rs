//! Packs the SDK's source into the program, for `plugins new`: the SDK is on no registry.

use std::{env, fmt::Write, fs, io, path::Path};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Relative, since Cargo reuses this script and its output for a checkout that has moved.
    let (sdk, mut files) = (Path::new("../plugin-api"), Vec::new());
    for part in ["Cargo.toml", "src", "abi/Cargo.toml", "abi/src"] {
        println!("cargo::rerun-if-changed={}", sdk.join(part).display());
        collect(sdk, part.into(), &mut files)?;
    }
    files.sort();
    let mut code = String::from("&[");
    for name in files {
        write!(code, r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {:?}))),"#, sdk.join(&name))?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("sdk_files.rs"), code + "]")?)
}

fn collect(root: &Path, name: String, files: &mut Vec<String>) -> io::Result<()> {
    if root.join(&name).is_file() {
        files.push(name);
        return Ok(());
    }
    root.join(&name)
        .read_dir()?
        .try_for_each(|item| collect(root, format!("{name}/{}", item?.file_name().display()), files))
}
