//! Checks the components that only a document pipeline has.

use pipeyard_plugin::{Kind, Result, RunFacts, SourcePlan, options::suggest};

use super::{Step, check::plan};
use crate::{
    registry::{Registry, Services},
    spec::{ComponentSpec, DocumentSpec, Mistakes},
};

const DEFAULT_PARSER: &str = "default-parser";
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

pub fn check_components(
    documents: &mut DocumentSpec,
    services: &Services,
    facts: &RunFacts,
    mistakes: &mut Mistakes,
) -> Result<()> {
    complete_parsers(&mut documents.parsers, &services.registry);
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

/// Puts every parser that will be used into the list, in the order that they are tried.
fn complete_parsers(parsers: &mut Vec<ComponentSpec>, registry: &Registry) {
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
            is_plain && TIKA_PARSERS.contains(&parser.name.as_str()) && registry.find(&parser.name, None).is_err()
        };
        parsers.retain(|parser| !is_covered(parser));
        for entry in registry.of_kind(Kind::Parser).filter(|entry| entry.info.name != DEFAULT_PARSER) {
            if parsers.iter().all(|listed| listed.name != entry.info.name) {
                parsers.push(unlisted(&entry.info.name));
            }
        }
        parsers.push(default);
    }
}

pub fn check_binding(
    iterator: &Step<SourcePlan>,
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
