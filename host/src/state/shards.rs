//! Under `--shard`, the checkpoint's path is a folder with one state file for each shard.

use std::path::{Path, PathBuf};

use pipeyard_plugin::{Error, Result, Shard};

use super::CheckpointFile;

/// The state files at a checkpoint's path: none, the one, or those of the shards.
pub fn state_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(path.try_exists()?.then(|| path.into()).into_iter().collect());
    }
    let mut files = path.read_dir()?.map(|item| Ok(item?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| shard_count(file).is_some());
    files.sort();
    Ok(files)
}

fn shard_count(file: &Path) -> Option<u32> {
    file.file_name()?.to_str()?.strip_prefix("shard-")?.split_once("-of-")?.1.parse().ok()
}

/// This run's state file. Another way of splitting the input would read some of it twice and some never.
pub fn shard_path(path: &Path, shard: Option<Shard>) -> Result<PathBuf> {
    let refuse = |was: String| {
        Err(Error::new(format!(
            "the state {} is that of {was}; run it so again, or give this run another `checkpoint.path`",
            path.display()
        )))
    };
    let Some(Shard { index, count }) = shard else {
        return if path.is_dir() {
            refuse("runs with `--shard`, or some other folder".into())
        } else {
            Ok(path.into())
        };
    };
    if path.is_file() {
        return refuse("a run without `--shard`".into());
    }
    for file in state_files(path)? {
        if let Some(other) = shard_count(&file).filter(|&other| other != count)
            && CheckpointFile::peek(&file)?.is_some_and(|state| !state.progress().identity.is_null())
        {
            return refuse(format!("{other} shards, not {count}"));
        }
    }
    Ok(path.join(format!("shard-{index}-of-{count}")))
}
