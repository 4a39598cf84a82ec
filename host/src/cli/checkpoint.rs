//! `checkpoint show` and `checkpoint reset`.

use std::path::Path;

use pipeyard_plugin::{Error, ErrorKind, Result, TYPES_KEY};
use serde_json::{Map, json};

use super::plain_table;
use crate::{
    pipeline::Pipeline,
    state::{CheckpointFile, Part, state_files},
    terminal::{grouped, print, printable, redact, redact_json},
};

const SHOWN_POSITIONS: usize = 20;

fn path(pipeline: &Pipeline) -> Result<&Path> {
    let checkpoint = pipeline.checkpoint.as_ref();
    Ok(&checkpoint.ok_or_else(|| Error::of(ErrorKind::Options, "this spec has no `checkpoint`"))?.path)
}

pub fn show(pipeline: &Pipeline, json: bool) -> Result<()> {
    let path = path(pipeline)?;
    let (mut records, mut time, mut positions) = (0, None, Map::new());
    for file in state_files(path)? {
        let Some(state) = CheckpointFile::peek(&file)? else { continue };
        records += state.progress().records;
        time = time.max(state.progress().time.clone());
        let shard =
            file.file_name().filter(|_| file != path).map(|name| format!("{} ", name.display())).unwrap_or_default();
        for (key, value) in state.state(&Part::Source)?.0.into_iter().filter(|(key, _)| key != TYPES_KEY) {
            let shown = serde_json::from_slice(&value.0).unwrap_or_else(|_| json!(format!("{} bytes", value.0.len())));
            positions.insert(format!("{shard}{key}"), shown);
        }
    }
    if json {
        return print(format!("{:#}", redact_json(&json!({"records": records, "time": time, "positions": positions}))));
    }
    let Some(time) = time else { return print(format!("{} has no checkpoint yet", path.display())) };
    let mut rows = vec![["records".into(), grouped(records)], ["saved at".into(), time]];
    let listed = positions.iter().rev().take(SHOWN_POSITIONS).rev();
    rows.extend(listed.map(|(key, position)| [redact(&printable(key)), redact(&position.to_string())]));
    print(plain_table(rows))?;
    if positions.len() > SHOWN_POSITIONS {
        print(format!("and {} more positions; --json shows all", grouped((positions.len() - SHOWN_POSITIONS) as u64)))?;
    }
    Ok(())
}

pub fn reset(pipeline: &Pipeline) -> Result<()> {
    // All are locked first, so that no shard is reset while another runs.
    let files = state_files(path(pipeline)?)?;
    let states = files.iter().map(|file| CheckpointFile::lock(file)).collect::<Result<Vec<_>>>()?;
    states.into_iter().try_for_each(|mut state| state.reset())?;
    log::info!("the next run starts from the top; earlier output stays, and `onExists` applies to it");
    Ok(())
}
