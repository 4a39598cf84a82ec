//! A Pipeyard fetcher: it gets a document's bytes by its key.

use std::collections::BTreeMap;

use pipeyard_plugin::{
    documents::{Fetch, Fetched, Fetcher, FetcherComponent},
    prelude::*,
};

/// Serves documents that are written in the spec.
#[derive(Deserialize, JsonSchema)]
struct Acme {
    /// Each document's text, by its key.
    documents: BTreeMap<String, String>,
}

impl Component for Acme {
    const NAME: &str = "acme-fetcher";
    const EXAMPLE: &str = r#"{"documents": {"a.html": "<p>A brass elbow joint</p>"}}"#;
    type Options = Self;
}

impl FetcherComponent for Acme {
    fn new(options: Self, _: &Host) -> Result<Self> {
        Ok(options)
    }
}

impl Fetcher for Acme {
    fn fetch(&self, request: &Fetch) -> Result<Fetched> {
        let text = self.documents.get(&request.key).ok_or(Error::new("there is no such document"))?;
        let (first, last) = request.range.unwrap_or((0, u64::MAX));
        let wanted = (0..).zip(text.bytes()).filter(|(at, _)| (first..=last).contains(at));
        let bytes: Vec<u8> = wanted.map(|(_, byte)| byte).collect();
        Ok(Fetched { bytes: bytes.into(), ..Default::default() })
    }
}

export_plugin!("acme", [Definition::fetcher::<Acme>()]);

#[test]
fn conforms() {
    pipeyard_plugin::conformance::assert_conforms(plugin, "{}");
}
