//! A Pipeyard iterator: it says which documents to extract.

use pipeyard_plugin::{documents::Tuple, prelude::*};

/// Lists the documents whose keys are in the spec.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Options {
    /// The fetch keys.
    keys: Vec<String>,
    /// The id of their fetcher.
    fetcher_id: String,
    /// The id of their emitter.
    emitter_id: String,
}

struct Acme(Options, usize);

impl Component for Acme {
    const NAME: &str = "acme-pipes-iterator";
    const EXAMPLE: &str = r#"{"keys": ["a.pdf", "b.pdf"], "fetcherId": "f", "emitterId": "e"}"#;
    type Options = Options;
}

impl RecordSource for Acme {
    type Record = ();
    type Position = usize;

    fn plan(options: &Options, _: &RunFacts) -> Result<SourcePlan> {
        let binding = Some((options.fetcher_id.clone(), options.emitter_id.clone()));
        Ok(SourcePlan { binding, resume: Resume::Exact, ..Default::default() })
    }

    fn open(options: &Options, position: Option<usize>, _: &Host) -> Result<Self> {
        Ok(Self(options.clone(), position.unwrap_or(0)))
    }

    fn next(&mut self) -> Result<Yield<()>> {
        let Self(options, done) = self;
        let Some(key) = options.keys.get(*done) else { return Ok(Yield::End) };
        *done += 1;
        let tuple = Tuple::new(&options.fetcher_id, &options.emitter_id, key.clone());
        Ok(Yield::Batch(Tuple::batch(&[tuple])?))
    }

    fn position(&self) -> usize {
        self.1
    }
}

export_plugin!("acme", [Definition::record_iterator::<Acme>()]);

#[test]
fn conforms() {
    pipeyard_plugin::conformance::assert_conforms(plugin, "{}");
}
