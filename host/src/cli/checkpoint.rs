//! `checkpoint show` and `checkpoint reset`.

use std::path::Path;

use pipeyard_plugin::{Error, ErrorKind, Result, TYPES_KEY};
use serde_json::{Map, Value, json};

use super::plain_table;
use crate::{
    pipeline::Pipeline,
    state::{CheckpointFile, Part},
    terminal::{grouped, print, printable, redact},
};

const SHOWN_POSITIONS: usize = 20;

fn path(pipeline: &Pipeline) -> Result<&Path> {
    let checkpoint = pipeline.checkpoint.as_ref();
    Ok(&checkpoint.ok_or_else(|| Error::of(ErrorKind::Options, "this spec has no `checkpoint`"))?.path)
}

pub fn show(pipeline: &Pipeline, json: bool) -> Result<()> {
    let path = path(pipeline)?;
    let state = CheckpointFile::peek(path)?;
    let progress = state.as_ref().map(|state| state.progress().clone()).unwrap_or_default();
    let mut saved = state.map(|state| state.state(&Part::Source)).transpose()?.unwrap_or_default();
    saved.0.remove(TYPES_KEY);
    let shown =
        |bytes: &[u8]| serde_json::from_slice(bytes).unwrap_or_else(|_| json!(format!("{} bytes", bytes.len())));
    let positions: Map<String, Value> = saved.0.into_iter().map(|(key, value)| (key, shown(&value.0))).collect();
    if json {
        let checkpoints = progress.epoch - progress.top_epoch;
        let (records, time, pipeline) = (progress.records, progress.time, progress.identity);
        let all = json!({"records": records, "checkpoints": checkpoints, "time": time, "pipeline": pipeline, "positions": positions});
        return print(redact(&format!("{all:#}")));
    }
    let Some(time) = progress.time else { return print(format!("{} has no checkpoint yet", path.display())) };
    let mut rows = vec![["records".into(), grouped(progress.records)], ["saved at".into(), time]];
    let listed = positions.iter().rev().take(SHOWN_POSITIONS).rev();
    rows.extend(listed.map(|(key, position)| [redact(&printable(key)), redact(&position.to_string())]));
    print(plain_table(rows))?;
    if positions.len() > SHOWN_POSITIONS {
        print(format!("and {} more positions; --json shows all", grouped((positions.len() - SHOWN_POSITIONS) as u64)))?;
    }
    Ok(())
}

pub fn reset(pipeline: &Pipeline) -> Result<()> {
    let path = path(pipeline)?;
    if path.try_exists()? {
        CheckpointFile::lock(path)?.reset()?;
    }
    log::info!("the next run starts from the top; earlier output stays, and `onExists` applies to it");
    Ok(())
}
