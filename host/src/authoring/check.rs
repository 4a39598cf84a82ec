//! `plugins check`: the conformance kit, with every installed plugin at its service.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use pipeyard_plugin::{
    Error, Result,
    conformance::{self, Trials, Verdict},
    options,
};

use crate::{
    control::Control,
    registry::{Discovery, Registry, Services},
    spec::Document,
    terminal::{counted, learn_secrets, print, redact},
};

pub fn check(library: &Path, trials: Option<&Path>, plugin_folders: &[PathBuf]) -> Result<()> {
    let trials: Trials = trials.map(read_trials).transpose()?.unwrap_or_default();
    let plugin = Discovery::load_one(library)?;
    for (name, trial) in &trials {
        if let (Some(options), Ok(description)) = (&trial.options, plugin.handle()?.describe(name)) {
            learn_secrets(options, &description.schema);
        }
    }
    let handle = plugin.handle()?.clone();
    // A name that it has twice is for the kit to report, so then it does without itself.
    let registry = Registry::of(&Discovery::search_after(Some(plugin), plugin_folders)?);
    let registry = registry.or_else(|_| Registry::of(&Discovery::search(plugin_folders)?))?;
    let findings =
        conformance::check(&handle, &Services::new(Arc::new(registry), Control::without_retries()).host(), &trials);
    findings.iter().try_for_each(|finding| print(redact(&finding.to_string())))?;

    let count =
        |is_meant: fn(&Verdict) -> bool| findings.iter().filter(|finding| is_meant(&finding.verdict)).count() as u64;
    let (failed, skipped) =
        (count(|it| matches!(it, Verdict::Failed(_))), count(|it| matches!(it, Verdict::Skipped(_))));
    if failed > 0 {
        return Err(Error::new(format!("{}: {} failed", library.display(), counted(failed, "check"))));
    }
    log::info!("{} passed, {skipped} skipped", counted(findings.len() as u64 - skipped, "check"));
    Ok(())
}

fn read_trials(path: &Path) -> Result<Trials> {
    let document = Document::read(path)?;
    match options::parse(&document.value) {
        Ok(trials) if document.mistakes.is_empty() => Ok(trials),
        parsed => {
            let own = parsed.err().map(|error| error.mistakes().to_vec()).unwrap_or_default();
            Err(document.refuse([document.mistakes.clone(), own].concat()))
        }
    }
}
