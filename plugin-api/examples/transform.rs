//! A Pipeyard transform.

use pipeyard_plugin::prelude::*;

/// Removes columns.
#[derive(Clone, Deserialize, JsonSchema)]
struct Acme {
    /// Their names.
    columns: Vec<String>,
}

impl Component for Acme {
    const NAME: &str = "acme-transform";
    const EXAMPLE: &str = r#"{"columns": ["name"]}"#;
    type Options = Self;
}

impl Transform for Acme {
    fn new(options: &Self, _: &Host) -> Result<Self> {
        Ok(options.clone())
    }

    fn apply(&self, batch: &RecordBatch) -> Result<Records> {
        let mut batch = batch.clone();
        for name in &self.columns {
            let missing = |_| Error::option("columns", format!("the records have no `{name}`"));
            batch.remove_column(batch.schema().index_of(name).map_err(missing)?);
        }
        Ok(batch.into())
    }
}

export_plugin!("acme", [Definition::transform::<Acme>()]);

#[test]
fn conforms() {
    pipeyard_plugin::conformance::assert_conforms(plugin, "{}");
}
