//! A Pipeyard store. Every file format can read through it, as in `acme://demo/parts.csv`.

use pipeyard_plugin::{Entry, ReaderHandle, Store, StoreComponent, bytes::Bytes, prelude::*};

const FILES: [(&str, &str); 1] = [("acme://demo/parts.csv", "id,item\n1,nut\n2,bolt\n")];

/// Serves a few files that are built into it.
#[derive(Deserialize, JsonSchema)]
struct Acme {}

impl Component for Acme {
    const NAME: &str = "acme-store";
    type Options = Self;
}

impl StoreComponent for Acme {
    const SCHEMES: &[&str] = &["acme"];

    fn new(options: Self, _: &Host) -> Result<Self> {
        Ok(options)
    }
}

fn entries() -> impl Iterator<Item = Entry> {
    FILES.iter().map(|&(url, text)| Entry { url: url.into(), size: text.len() as u64, version: "1".into() })
}

// To write as well, add `plan`, `stage` and `delete`.
impl Store for Acme {
    fn stat(&self, url: &str) -> Result<Option<Entry>> {
        Ok(entries().find(|entry| entry.url == url))
    }

    fn list(&self, folder: &str, depth: &Option<usize>, _: &bool) -> Result<Vec<Entry>> {
        let is_near = |below: &str| depth.is_none_or(|depth| below.split('/').count() <= depth);
        Ok(entries().filter(|entry| entry.url.strip_prefix(folder).is_some_and(is_near)).collect())
    }

    fn open(&self, entry: &Entry) -> Result<ReaderHandle> {
        let (_, text) = FILES.iter().find(|(url, _)| *url == entry.url).ok_or(Error::new("it has gone"))?;
        Ok(ReaderHandle::new(Bytes::from_static(text.as_bytes())))
    }
}

export_plugin!("acme", [Definition::store::<Acme>()]);

#[test]
fn conforms() {
    let trials = r#"{"acme-store": {"folder": "acme://demo/"}}"#;
    pipeyard_plugin::conformance::assert_conforms(plugin, trials);
}
