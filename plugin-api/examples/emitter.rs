//! A Pipeyard emitter.

use pipeyard_plugin::{FormatHandle, log, prelude::*, serde_json::Value};

/// Writes each record to the log, as JSON.
#[derive(Deserialize, JsonSchema)]
struct Options {
    /// What each line starts with.
    #[serde(default)]
    label: String,
}

struct Acme {
    label: String,
    json: FormatHandle,
}

impl Component for Acme {
    const NAME: &str = "acme-emitter";
    const EXAMPLE: &str = r#"{"label": "order "}"#;
    type Options = Options;
}

// Without `plan`, `prepare` and `commit`, writes count as visible at once: at-least-once delivery.
impl Emitter for Acme {
    type Encoder = Unencoded;

    fn open(options: &Options, _: EmitterStart, host: &Host) -> Result<(Self, Unencoded)> {
        let json = host.format("json", &Value::Null)?;
        Ok((Self { label: options.label.clone(), json }, Unencoded))
    }

    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<Vec<Reject>> {
        for message in self.json.encode(&batches.into())?.messages.iter() {
            log::info!("{}{}", self.label, str::from_utf8(message)?);
        }
        Ok(Vec::new())
    }
}

export_plugin!("acme", [Definition::emitter::<Acme>()]);

#[test]
fn conforms() {
    pipeyard_plugin::conformance::assert_conforms(plugin, "{}");
}
