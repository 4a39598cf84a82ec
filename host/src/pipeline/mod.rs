//! A spec's components, created and checked against each other. Nothing here connects or reads input.

mod guarantee;

use std::{path::PathBuf, sync::Arc};

pub use guarantee::Guarantee;
use pipeyard_plugin::{
    Commit, EmitterPlan, Error, ErrorKind, Mistake, Result, RunFacts, Shard, SourcePlan, TransformPlan,
    raw::{Created, EmitterHandle, Kind, SourceHandle, TransformHandle},
};
use serde_json::{Value, json};

use crate::{
    control::Control,
    registry::{Registry, Services},
    spec::{Checkpoint, ComponentSpec, Document, OnError, Spec},
    terminal::redact,
};

/// One component and what it said of itself.
pub struct Step<P> {
    pub spec: ComponentSpec,
    pub plan: P,
}

impl Step<TransformPlan> {
    /// Whether a checkpoint holds anything of it.
    pub fn keeps_state(&self) -> bool {
        self.plan.stateful || self.plan.limit.is_some()
    }
}

pub struct Pipeline {
    pub services: Services,
    pub facts: RunFacts,
    pub source: Step<SourcePlan>,
    pub transforms: Vec<Step<TransformPlan>>,
    pub emitters: Vec<(String, Step<EmitterPlan>)>,
    pub checkpoint: Option<Checkpoint>,
    pub on_error: OnError,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run(Option<Shard>),
    /// Emitters are neither needed nor checked.
    Preview,
}

macro_rules! creators {
    ($($method:ident: $kind:ident => $handle:ty;)*) => {
        impl Services {
            $(
                /// A fresh instance, not yet open.
                pub fn $method(&self, spec: &ComponentSpec) -> Result<$handle> {
                    match self.registry.find(&spec.name, Some(Kind::$kind))?.create(&spec.options, &self.host())? {
                        Created::$kind(handle) => Ok(handle),
                        _ => Err(Error::new(format!("`{}` is not of the kind that its plugin says", spec.name))),
                    }
                }
            )*
        }
    };
}

creators! {
    source: Source => SourceHandle;
    transform: Transform => TransformHandle;
    emitter: Emitter => EmitterHandle;
}

impl Pipeline {
    /// Loads the plugins, and reports all of the spec's mistakes at once.
    pub fn load(document: &Document, plugin_folders: &[PathBuf], purpose: Purpose) -> Result<Self> {
        let mut mistakes = document.mistakes.clone();
        let spec = Spec::read(&document.value, &mut mistakes);
        let registry = Registry::load(&[plugin_folders, &spec.plugin_roots].concat())?;
        Self::check(document, spec, mistakes, registry, purpose)
    }

    /// For a spec that was made from what `registry` offers.
    pub fn implied(spec: Value, registry: Arc<Registry>, purpose: Purpose) -> Result<Self> {
        let mut mistakes = Vec::new();
        let read = Spec::read(&spec, &mut mistakes);
        Self::check(&Document::implied(spec), read, mistakes, registry, purpose)
    }

    fn check(
        document: &Document,
        spec: Spec,
        mistakes: Vec<Mistake>,
        registry: Arc<Registry>,
        purpose: Purpose,
    ) -> Result<Self> {
        let services = Services::new(registry, Control::new(spec.retry));
        let mut facts = RunFacts::default();
        facts.preview = purpose == Purpose::Preview;
        facts.checkpointed = spec.checkpoint.is_some() && !facts.preview;
        facts.shard = if let Purpose::Run(shard) = purpose { shard } else { None };
        let mut planner = Planner { mistakes };

        let mut source = None;
        if let Some(spec) = spec.source {
            source = planner.plan(spec, |spec| services.source(spec)?.plan(&facts))?;
        }
        facts.endless = source.as_ref().is_some_and(|source| source.plan.endless);
        facts.watermarks = source.as_ref().is_some_and(|source| source.plan.watermarks);
        let mut transforms = Vec::new();
        for spec in spec.transforms {
            transforms.extend(planner.plan(spec, |spec| services.transform(spec)?.plan(&facts))?);
        }
        let mut emitters = Vec::new();
        if !facts.preview {
            if document.value["emitters"].as_object().is_none_or(|listed| listed.is_empty()) {
                let example = r#"`"emitters": {"out": {"jsonl-emitter": {"path": "out.jsonl"}}}`"#;
                planner.note("/emitters", format!("the spec needs at least one emitter, as in {example}"));
            }
            for (id, spec) in spec.emitters {
                let step = planner.plan(spec, |spec| services.emitter(spec)?.plan(&facts))?;
                emitters.extend(step.map(|step| (id, step)));
            }
        }

        let Some(source) = source else { return Err(document.refuse(planner.mistakes)) };
        facts.stateful = transforms.iter().any(Step::keeps_state);
        let (checkpoint, on_error) = (spec.checkpoint, spec.on_error);
        let pipeline = Self { services, facts, source, transforms, emitters, checkpoint, on_error };
        if !pipeline.facts.preview {
            pipeline.check_together(&mut planner);
        }
        if planner.mistakes.is_empty() { Ok(pipeline) } else { Err(document.refuse(planner.mistakes)) }
    }

    fn check_together(&self, planner: &mut Planner) {
        if self.facts.shard.is_some() {
            if !self.source.plan.shards {
                planner.note(
                    &self.source.spec.pointer,
                    format!("`--shard` cannot split this `{}`", self.source.spec.name),
                );
            }
            for Step { spec, .. } in self.transforms.iter().filter(|transform| transform.plan.limit.is_some()) {
                planner.note(&spec.pointer, "under `--shard`, each shard would count this limit alone".into());
            }
        }
        for (index, (id, emitter)) in self.emitters.iter().enumerate() {
            let location = &emitter.plan.location;
            let earlier = self.emitters[..index].iter().find(|(_, other)| other.plan.location == *location);
            if let Some((other, _)) = earlier.filter(|_| !location.is_empty()) {
                planner.note(&emitter.spec.pointer, format!("`{other}` and `{id}` both write to {location}"));
            }
        }
        let emitters = self.emitters.iter().map(|(_, emitter)| (&emitter.spec, emitter.plan.wants_exactly_once));
        let mut asking = emitters.chain([(&self.source.spec, self.source.plan.wants_exactly_once)]);
        if let (Some((spec, _)), Some(why)) = (asking.find(|(_, asks)| *asks), Guarantee::of(self).shortfall()) {
            planner.note(&format!("{}/exactlyOnce", spec.pointer), format!("`exactlyOnce` cannot hold: {why}"));
        }
    }

    /// The only source columns that matter, if the transforms know.
    pub fn used_columns(&self) -> Option<Vec<String>> {
        // A dead letter must hold its whole row, since the spec may want more of it by the time of the replay.
        let keeps_rows = self.on_error.policy == crate::spec::Policy::DeadLetter;
        let mut used = Vec::new();
        for Step { plan, .. } in self.transforms.iter().filter(|_| !keeps_rows) {
            used.extend(plan.used_columns.clone()?);
            if !plan.passes_columns {
                return Some(used);
            }
        }
        None
    }

    /// Whether all that the emitters get stays out of sight until the input ends.
    pub fn can_take_back(&self) -> bool {
        let hides = |(_, emitter): &(String, Step<EmitterPlan>)| match emitter.plan.commit {
            Commit::Staged => true,
            Commit::Transaction => !self.facts.checkpointed,
            Commit::Idempotent | Commit::Immediate => false,
        };
        !self.facts.endless && self.emitters.iter().all(hides)
    }

    /// The emitter that commits the positions of the source's group with its records. It must be the first to commit,
    /// and no other may lose what it has passed.
    pub fn position_keeper(&self) -> Option<&str> {
        let (id, emitter) = self.emitters.iter().find(|(_, emitter)| emitter.plan.commit == Commit::Transaction)?;
        let is_safe = self.facts.checkpointed || self.emitters.len() == 1;
        (self.source.plan.group.is_some() && emitter.plan.keeps_positions && is_safe).then_some(id)
    }

    /// Which input a dead letter came from.
    pub fn origin(&self) -> String {
        let shard = self.facts.shard.map(|shard| format!(" (shard {}/{})", shard.index, shard.count));
        redact(format!("{} {}", self.source.spec.name, self.source.plan.location).trim_end())
            + &shard.unwrap_or_default()
    }

    /// What saved state belongs to. Everything else in a spec may change between runs.
    pub fn identity(&self) -> Value {
        let emitters = self.emitters.iter().map(|(id, emitter)| (id.clone(), redact(&emitter.plan.location)));
        let stateful = self.transforms.iter().filter(|transform| transform.keeps_state());
        let stateful = stateful.map(|transform| json!({&transform.spec.name: transform.spec.options}));
        json!({
            "source": self.origin(),
            "emitters": emitters.collect::<Value>(),
            "stateful transforms": stateful.collect::<Value>(),
        })
    }
}

struct Planner {
    mistakes: Vec<Mistake>,
}

impl Planner {
    fn note(&mut self, pointer: &str, message: String) {
        self.mistakes.push(Mistake { pointer: pointer.into(), message });
    }

    /// `None` if the component has mistakes, which are noted. Only a plugin's panic is an error.
    fn plan<P>(&mut self, spec: ComponentSpec, ask: impl Fn(&ComponentSpec) -> Result<P>) -> Result<Option<Step<P>>> {
        match ask(&spec) {
            Ok(plan) => return Ok(Some(Step { spec, plan })),
            Err(error) if error.kind() == ErrorKind::Panic => return Err(error),
            Err(error) if error.mistakes().is_empty() => self.note(&spec.pointer, error.to_string()),
            Err(error) => {
                for Mistake { pointer, message } in error.mistakes() {
                    self.note(&format!("{}{pointer}", spec.pointer), format!("{}: {message}", spec.name));
                }
            }
        }
        Ok(None)
    }
}
