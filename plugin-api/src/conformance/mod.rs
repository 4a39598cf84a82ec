//! The conformance kit: does a plugin keep the promises that the host relies on?
//!
//! `pipeyard plugins check` runs it on a library, and [`assert_conforms`] runs it in `cargo test`.
//!
//! Every component has its manifest, help, example and refusal of unknown options checked. The checks that really read
//! or write need [`Trials`], unless the example names no place outside the process.

mod emitter;
mod others;
mod records;
mod source;
mod store;
#[cfg(feature = "testing")]
mod test_host;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Error, ErrorKind, FormatHandle, Host, HostServices, Outage, Result, RunFacts, State, StoreHandle,
    raw::{ComponentInfo, Created, Kind, PluginHandle},
};

/// How long one check may take before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// By component name.
pub type Trials = BTreeMap<String, Trial>;

/// How to try one component for real. Point it at a small input, or at a scratch destination.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct Trial {
    /// In the place of the example's.
    pub options: Option<Value>,
    /// For a store: a folder's URL. One that can write must be empty, and one that cannot must hold a file.
    pub folder: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Passed,
    Skipped(String),
    Failed(String),
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub component: String,
    pub check: &'static str,
    pub verdict: Verdict,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { component, check, verdict } = self;
        match verdict {
            Verdict::Passed => write!(f, "ok      {component}: {check}"),
            Verdict::Skipped(why) => write!(f, "skipped {component}: {check}: {why}"),
            Verdict::Failed(why) => write!(f, "FAILED  {component}: {check}: {why}"),
        }
    }
}

/// Runs the kit, with [`Trials`] as JSON, and prints each finding.
///
/// The host here has only a plain `json` format and this plugin's own components. For a plugin that builds on others,
/// use `pipeyard plugins check`.
///
/// # Panics
/// If a check fails.
#[cfg(feature = "testing")]
pub fn assert_conforms(plugin: fn() -> crate::Plugin, trials: &str) {
    let trials = serde_json::from_str(trials).expect("the trials are JSON, by component name");
    let plugin = PluginHandle::linked(plugin);
    let findings = check(&plugin, &Host::new(test_host::TestHost(plugin.clone())), &trials);
    findings.iter().for_each(|finding| println!("{finding}"));
    let failed: Vec<_> = findings.iter().filter(|finding| matches!(finding.verdict, Verdict::Failed(_))).collect();
    assert!(failed.is_empty(), "{}", failed.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
}

/// Runs every check that applies to each of a plugin's components.
pub fn check(plugin: &PluginHandle, host: &Host, trials: &Trials) -> Vec<Finding> {
    let failed = |component: &str, why: String| Finding {
        component: component.into(),
        check: "manifest",
        verdict: Verdict::Failed(why),
    };
    let manifest = match plugin.manifest() {
        Ok(manifest) => manifest,
        Err(error) => return vec![failed("the plugin", error.to_string())],
    };
    let (mut findings, mut names) = (Vec::new(), BTreeSet::new());
    for info in manifest.components {
        if !names.insert(info.name.clone()) {
            findings.push(failed(&info.name, "two components have this name".into()));
            continue;
        }
        let mut checks: Vec<Check> =
            vec![("manifest", manifest_entry), ("example", example), ("unknown options", unknown_options)];
        checks.extend_from_slice(match info.kind {
            Kind::Source | Kind::Iterator => source::CHECKS,
            Kind::Emitter | Kind::Reporter => emitter::CHECKS,
            Kind::Store => store::CHECKS,
            other => others::checks(other),
        });
        for (check, run) in checks {
            let trial = trials.get(&info.name).cloned();
            let subject = Subject {
                plugin: plugin.clone(),
                info: info.clone(),
                trial,
                host: host.clone(),
                cancelled: Arc::default(),
            };
            let verdict = within(PATIENCE, move || run(&subject)).and_then(|verdict| verdict);
            let verdict = verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string()));
            findings.push(Finding { component: info.name.clone(), check, verdict });
        }
    }
    let strays = trials.keys().filter(|name| !names.contains(*name));
    findings.extend(
        strays.map(|name| failed(name, "there is a trial for it, but the plugin has no such component".into())),
    );
    findings
}

/// An error is a failure.
type Check = (&'static str, fn(&Subject) -> Result<Verdict>);

/// One component under one check. It is also that component's host, so that the check can cancel it.
#[derive(Clone)]
struct Subject {
    plugin: PluginHandle,
    info: ComponentInfo,
    trial: Option<Trial>,
    host: Host,
    cancelled: Arc<AtomicBool>,
}

impl Subject {
    fn make(&self, options: &Value) -> Result<Created> {
        self.plugin.create(&self.info.name, options, &Host::new(self.clone()))
    }

    fn instance(&self) -> Result<Created> {
        match self.trial.as_ref().and_then(|trial| trial.options.as_ref()) {
            Some(options) => self.make(options),
            None => self.make(&self.plugin.describe(&self.info.name)?.example),
        }
    }

    fn facts(&self) -> RunFacts {
        RunFacts {
            checkpointed: true,
            conformance: true,
            documents: self.info.kind == Kind::Iterator,
            ..RunFacts::default()
        }
    }

    /// An example's address may be somebody's real server, so it is never used.
    fn needs_trial(&self, location: &str, waits: bool) -> Option<Verdict> {
        let is_outside = !location.is_empty() || waits;
        (is_outside && self.trial.is_none()).then(|| Verdict::Skipped("it needs a trial's `options`".into()))
    }
}

impl HostServices for Subject {
    fn store(&self, url: &str, options: &Value) -> Result<StoreHandle> {
        self.host.store(url, options)
    }

    fn format(&self, name: &str, options: &Value) -> Result<FormatHandle> {
        self.host.format(name, options)
    }

    fn create(&self, name: &str, options: &Value) -> Result<Created> {
        self.host.create(name, options)
    }

    fn claim_positions(&self, _: &[String]) -> Result<Option<State>> {
        Ok(None)
    }

    fn cancelled(&self) -> Result<bool> {
        Ok(self.cancelled.load(SeqCst))
    }

    fn pause(&self, duration: &Duration) -> Result<()> {
        std::thread::sleep(Duration::from_millis(100).min(*duration));
        if self.cancelled()? { Err(Error::of(ErrorKind::Cancelled, "the check is stopping")) } else { Ok(()) }
    }

    fn back_off(&self, outage: &Outage) -> Result<()> {
        Err(Error::new(&outage.cause))
    }
}

/// A call that hangs is left behind on its thread.
fn within<T: Send + 'static>(patience: Duration, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (done, outcome) = mpsc::channel();
    std::thread::spawn(move || done.send(work()).is_ok());
    outcome
        .recv_timeout(patience)
        .map_err(|_| Error::new(format!("a call did not return within {} s", patience.as_secs())))
}

fn require(holds: bool, otherwise: impl fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(otherwise)) }
}

fn wrong_kind<T>() -> Result<T> {
    Err(Error::new("it is not of the kind that the manifest says"))
}

fn manifest_entry(subject: &Subject) -> Result<Verdict> {
    let ComponentInfo { name, kind, schemes, content_types, .. } = &subject.info;
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    require(
        is_plain && name.ends_with(&format!("-{kind}")),
        format!("its name must be kebab-case, and end in `-{kind}`"),
    )?;
    require(*kind != Kind::Store || !schemes.is_empty(), "a store needs a URL scheme")?;
    require(*kind != Kind::Parser || !content_types.is_empty(), "a parser needs a content type")?;
    let schema = subject.plugin.describe(name)?.schema;
    require(schema["description"].is_string(), "its options struct needs a doc comment, which is its help")?;
    Ok(Verdict::Passed)
}

fn example(subject: &Subject) -> Result<Verdict> {
    let facts = subject.facts();
    match subject.make(&subject.plugin.describe(&subject.info.name)?.example)? {
        Created::Source(source) => drop(source.plan(&facts)?),
        Created::Transform(transform) => drop(transform.plan(&facts)?),
        Created::Emitter(emitter) => drop(emitter.plan(&facts)?),
        _ => {}
    }
    Ok(Verdict::Passed)
}

fn unknown_options(subject: &Subject) -> Result<Verdict> {
    let mut options = subject.plugin.describe(&subject.info.name)?.example;
    require(options.is_object(), "its example is no JSON object")?;
    options["noSuchOption"] = true.into();
    let is_refused = subject.make(&options).is_err_and(|error| error.kind() == ErrorKind::Options);
    require(is_refused, "it accepts an option that it does not know, so users' typos would go unnoticed")?;
    Ok(Verdict::Passed)
}
