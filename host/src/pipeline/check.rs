//! Asks each component for its plan, and checks the components against each other.

use std::sync::Arc;

use pipeyard_plugin::{ErrorKind, Kind, Result, RunFacts, options::suggest};

use super::{Guarantee, Pipeline, Purpose, Step};
use crate::{
    control::Control,
    registry::{Registry, Services},
    spec::{ComponentSpec, Document, DocumentSpec, Mistakes, Spec, tika::ParseMode},
};

const DEFAULT_PARSER: &str = "default-parser";

pub fn check(
    document: &Document,
    spec: Spec,
    mut mistakes: Mistakes,
    registry: Arc<Registry>,
    purpose: Purpose,
) -> Result<Pipeline> {
    let services = Services::new(registry, Control::new(spec.retry));
    let mut facts = RunFacts::default();
    facts.preview = purpose == Purpose::Preview;
    facts.checkpointed = spec.checkpoint.is_some() && !facts.preview;
    facts.shard = if let Purpose::Run(shard) = purpose { shard } else { None };
    facts.documents = spec.documents.is_some();

    let mut source = None;
    if let Some(spec) = spec.source {
        source = plan(spec, &mut mistakes, |spec| {
            // As a `source`, an iterator gives its tuples as records; but a mere source gives no tuples.
            services.registry.find(&spec.name, facts.documents.then_some(Kind::Iterator).or(Some(Kind::Source)))?;
            services.source(spec)?.plan(&facts)
        })?;
    }
    facts.endless = source.as_ref().is_some_and(|source| source.plan.endless);
    facts.watermarks = source.as_ref().is_some_and(|source| source.plan.watermarks);
    let mut transforms = Vec::new();
    for spec in spec.transforms {
        transforms.extend(plan(spec, &mut mistakes, |spec| services.transform(spec)?.plan(&facts))?);
    }
    let (mut emitters, mut documents) = (Vec::new(), spec.documents);
    if !facts.preview {
        if document.value["emitters"].as_object().is_none_or(|listed| listed.is_empty()) {
            let example = r#"`"emitters": {"out": {"jsonl-emitter": {"path": "out.jsonl"}}}`"#;
            mistakes.note("/emitters", format!("the spec needs at least one emitter, as in {example}"));
        }
        if let Some(documents) = &mut documents {
            check_document_components(documents, &services, &facts, &mut mistakes)?;
            if let Some(iterator) = &source {
                check_binding(iterator, documents, &spec.emitters, &mut mistakes);
            }
        }
        for (id, spec) in spec.emitters {
            let step = plan(spec, &mut mistakes, |spec| services.emitter(spec)?.plan(&facts))?;
            emitters.extend(step.map(|step| (id, step)));
        }
    }

    let Some(source) = source else { return Err(document.refuse(mistakes.0)) };
    facts.stateful = transforms.iter().any(Step::keeps_state);
    let (checkpoint, on_error) = (spec.checkpoint, spec.on_error);
    let pipeline = Pipeline { services, facts, source, documents, transforms, emitters, checkpoint, on_error };
    if !pipeline.facts.preview {
        check_together(&pipeline, &mut mistakes);
    }
    if mistakes.0.is_empty() { Ok(pipeline) } else { Err(document.refuse(mistakes.0)) }
}

/// `None` if the component has mistakes, which are noted. Only a plugin's panic is an error.
fn plan<P>(
    spec: ComponentSpec,
    mistakes: &mut Mistakes,
    ask: impl Fn(&ComponentSpec) -> Result<P>,
) -> Result<Option<Step<P>>> {
    match ask(&spec) {
        Ok(plan) => return Ok(Some(Step { spec, plan })),
        Err(error) if error.kind() == ErrorKind::Panic => return Err(error),
        Err(error) => mistakes.note_error(&spec, &error),
    }
    Ok(None)
}

/// Also completes the list of parsers, in the order that they are tried.
fn check_document_components(
    documents: &mut DocumentSpec,
    services: &Services,
    facts: &RunFacts,
    mistakes: &mut Mistakes,
) -> Result<()> {
    let parsers = &mut documents.parsers;
    let unlisted =
        |name: &str| ComponentSpec { name: name.into(), options: serde_json::Value::Null, pointer: "/parsers".into() };
    if parsers.is_empty() {
        parsers.push(unlisted(DEFAULT_PARSER));
    }
    if let Some(default) =
        parsers.iter().position(|parser| parser.name == DEFAULT_PARSER).map(|index| parsers.remove(index))
    {
        // Tika's configs name some of its parsers beside the default one, which covers them here.
        let is_covered = |parser: &ComponentSpec| {
            let is_plain = parser.options.as_object().is_none_or(|options| options.is_empty());
            is_plain
                && TIKA_PARSERS.contains(&parser.name.as_str())
                && services.registry.find(&parser.name, None).is_err()
        };
        parsers.retain(|parser| !is_covered(parser));
        for entry in services.registry.of_kind(Kind::Parser).filter(|entry| entry.info.name != DEFAULT_PARSER) {
            if parsers.iter().all(|listed| listed.name != entry.info.name) {
                parsers.push(unlisted(&entry.info.name));
            }
        }
        parsers.push(default);
    }
    for spec in &documents.parsers {
        plan(spec.clone(), mistakes, |spec| services.parser(spec))?;
    }
    for (_, spec) in &documents.fetchers {
        plan(spec.clone(), mistakes, |spec| services.fetcher(spec))?;
    }
    for spec in &documents.reporters {
        plan(spec.clone(), mistakes, |spec| services.reporter(spec)?.plan(facts))?;
    }
    Ok(())
}

const TIKA_PARSERS: [&str; 10] = [
    "pdf-parser",
    "ooxml-parser",
    "office-parser",
    "jsoup-parser",
    "rtf-parser",
    "rfc822-parser",
    "epub-parser",
    "open-document-parser",
    "package-parser",
    "text-and-csv-parser",
];

fn check_binding(
    iterator: &Step<pipeyard_plugin::SourcePlan>,
    documents: &DocumentSpec,
    emitters: &[(String, ComponentSpec)],
    mistakes: &mut Mistakes,
) {
    let mut check = |pointer: String, key: &str, id: &str, listed: &[(String, ComponentSpec)]| {
        if listed.iter().all(|(known, _)| known != id) {
            let hint = suggest(id, listed.iter().map(|(known, _)| known.as_str()));
            mistakes.note(&pointer, format!("`{key}` has no `{id}`: {hint}"));
        }
    };
    if let Some((fetcher, emitter)) = &iterator.plan.binding {
        check(format!("{}/fetcherId", iterator.spec.pointer), "fetchers", fetcher, &documents.fetchers);
        check(format!("{}/emitterId", iterator.spec.pointer), "emitters", emitter, emitters);
    }
    if let Some(emitter) = &documents.settings.context.unpack_config.emitter {
        check("/parse-context/unpack-config/emitter".into(), "emitters", emitter, emitters);
    }
}

fn check_together(pipeline: &Pipeline, mistakes: &mut Mistakes) {
    let Pipeline { source, emitters, .. } = pipeline;
    if pipeline.facts.shard.is_some() {
        if !source.plan.shards {
            mistakes.note(&source.spec.pointer, format!("`--shard` cannot split this `{}`", source.spec.name));
        }
        for Step { spec, .. } in pipeline.transforms.iter().filter(|transform| transform.plan.limit.is_some()) {
            mistakes.note(&spec.pointer, "under `--shard`, each shard would count this limit alone");
        }
    }
    for (index, (id, Step { spec, plan })) in emitters.iter().enumerate() {
        let earlier = emitters[..index].iter().find(|(_, other)| other.plan.location == plan.location);
        if let Some((other, _)) = earlier.filter(|_| !plan.location.is_empty() && !plan.documents) {
            mistakes.note(&spec.pointer, format!("`{other}` and `{id}` both write to {}", plan.location));
        }
        if plan.documents && pipeline.documents.is_none() {
            mistakes
                .note(&spec.pointer, format!("`{}` takes the results of a `pipes-iterator`, not records", spec.name));
        }
    }
    let unpacks =
        pipeline.documents.as_ref().is_some_and(|documents| documents.settings.pipes.parse_mode == ParseMode::Unpack);
    if unpacks && !emitters.is_empty() && emitters.iter().all(|(_, emitter)| !emitter.plan.documents) {
        mistakes
            .note("/pipes/parseMode", "`unpack` needs an emitter that stores documents, such as `file-system-emitter`");
    }
    let asking = emitters.iter().map(|(_, emitter)| (&emitter.spec, emitter.plan.wants_exactly_once));
    let asking = asking.chain([(&source.spec, source.plan.wants_exactly_once)]).find(|(_, asks)| *asks);
    if let (Some((spec, _)), Some(why)) = (asking, Guarantee::of(pipeline).shortfall()) {
        mistakes.note(&format!("{}/exactlyOnce", spec.pointer), format!("`exactlyOnce` cannot hold: {why}"));
    }
}
