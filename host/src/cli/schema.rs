//! `schema`: the spec's JSON Schema, with the installed components in their places.

use pipeyard_plugin::{Result, options, raw::Kind};
use serde_json::{Map, Value, json};

use crate::{registry::Registry, spec::SpecFile, terminal};

pub fn print(registry: &Registry) -> Result<()> {
    let mut schema = options::schema::<SpecFile>();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["required"] = json!(["emitters"]);
    let keys = &mut schema["properties"];
    for (key, value) in one_of(registry, Kind::Source)? {
        keys["source"][key] = value;
    }
    for (key, value) in one_of(registry, Kind::Iterator)? {
        keys["pipes-iterator"][key] = value;
    }
    keys["fetchers"]["additionalProperties"] = one_of(registry, Kind::Fetcher)?.into();
    keys["pipes-reporters"]["properties"] = one_of(registry, Kind::Reporter)?["properties"].take();
    keys["transforms"]["items"] = one_of(registry, Kind::Transform)?.into();
    keys["emitters"]["additionalProperties"] = one_of(registry, Kind::Emitter)?.into();
    terminal::print(format!("{schema:#}"))
}

/// An object with one key, which names a component of this kind.
fn one_of(registry: &Registry, kind: Kind) -> Result<Map<String, Value>> {
    let components = registry.of_kind(kind).map(|entry| Ok((entry.info.name.clone(), entry.describe()?.schema)));
    let keywords = [
        ("type", "object".into()),
        ("minProperties", 1.into()),
        ("maxProperties", 1.into()),
        ("additionalProperties", false.into()),
        ("properties", components.collect::<Result<Value>>()?),
    ];
    Ok(keywords.into_iter().map(|(keyword, value)| (keyword.into(), value)).collect())
}
