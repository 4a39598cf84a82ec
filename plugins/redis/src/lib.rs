//! Redis as a Pipeyard source and emitter.

mod connection;
mod emitter;
mod resp;
mod source;

use pipeyard_plugin::{Definition, Error, Implied, Result, export_plugin};
use serde_json::{Value, json};

const SCHEMES: &[&str] = &["redis", "rediss"];

export_plugin!(
    "redis",
    [
        Definition::source::<source::StreamSource>().for_schemes(SCHEMES, imply_source),
        Definition::emitter::<emitter::RedisEmitter>().for_schemes(SCHEMES, imply_emitter),
    ]
);

/// The query names options, as in `redis://host/0?stream=orders`.
fn options_in(location: &str) -> Value {
    let (url, query) = location.split_once('?').unwrap_or((location, ""));
    let mut options = json!({"url": url});
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        options[&*name] = value.into();
    }
    options
}

fn imply_source(implied: &Implied) -> Result<Value> {
    let mut options = options_in(&implied.location);
    options["stopAtEnd"] = true.into();
    Ok(options)
}

fn imply_emitter(implied: &Implied) -> Result<Value> {
    let options = options_in(&implied.location);
    if implied.overwrite && options.get("hashKeyColumn").is_none() {
        return Err(Error::option("url", "a stream or a list is only added to: drop --overwrite, or delete it first"));
    }
    Ok(options)
}
