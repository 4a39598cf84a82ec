//! Planning once for each set of input columns, and saying why a plan does not fit them.

use std::sync::Arc;

use datafusion_common::{
    DataFusionError, Result, SchemaError,
    arrow::datatypes::{Schema, SchemaRef},
    plan_datafusion_err,
};
use parking_lot::Mutex;
use pipeyard_codec::scalar::nearest_name;
use pipeyard_plugin::{Error, ErrorKind};

/// Threads work on neighbouring batches, so only the latest few schemas are still in use.
const KEPT_PLANS: usize = 8;
const PLANNER_STACK_BYTES: usize = 64 << 20;

pub struct Plans<P>(Mutex<Vec<(SchemaRef, Arc<P>)>>);

impl<P> Default for Plans<P> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<P: Send> Plans<P> {
    pub fn get(&self, schema: &SchemaRef, plan: impl FnOnce() -> Result<P> + Send) -> Result<Arc<P>, Error> {
        let mut plans = self.0.lock();
        if let Some((_, plan)) = plans.iter().rfind(|(planned, _)| planned == schema) {
            return Ok(plan.clone());
        }
        // DataFusion plans by recursion with large frames, and the host's threads have small stacks.
        let planned = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .stack_size(PLANNER_STACK_BYTES)
                .spawn_scoped(scope, plan)
                .map(|plan| plan.join())
        })?;
        let planned = planned.map_err(|_| Error::new("this SQL could not be planned"))?;
        let plan = Arc::new(planned.map_err(|error| Error::of(ErrorKind::Options, explain(&error)))?);
        if plans.len() == KEPT_PLANS {
            plans.remove(0);
        }
        plans.push((schema.clone(), plan.clone()));
        Ok(plan)
    }
}

fn explain(error: &DataFusionError) -> String {
    let error = match error.find_root() {
        DataFusionError::SchemaError(error, _) => error,
        // Some mistakes in a query are reported as these, with a plea for a bug report.
        DataFusionError::Internal(message) => return message.clone(),
        other => return other.message().into(),
    };
    let SchemaError::FieldNotFound { field, valid_fields } = &**error else { return error.to_string() };
    // In `a.b`, an `a` that is no table was meant as a column.
    let is_table = valid_fields.iter().any(|valid| valid.relation == field.relation);
    let path = field.relation.as_ref().filter(|_| !is_table).map(|relation| relation.to_vec());
    let name = path.as_ref().map_or(&field.name, |path| &path[0]);
    unknown_name("column", name, &valid_fields.iter().map(|valid| valid.name()).collect::<Vec<_>>())
}

pub fn unknown_name(kind: &str, name: &str, known: &[&str]) -> String {
    let hint = match nearest_name(name, known.iter().copied()) {
        Some(nearest) if nearest.chars().all(|letter| letter.is_alphanumeric() || letter == '_') => {
            format!(" Did you mean `{nearest}`?")
        }
        Some(nearest) => format!(" Did you mean `{nearest}`? In SQL that is written \"{nearest}\"."),
        // The source may have left the nearest out, as unused.
        None => " `pipeyard preview` shows what it has.".into(),
    };
    format!(
        "the input has no {kind} `{name}`.{hint} If it comes only in later records, give it in the source's `schema`"
    )
}

pub fn column_index(schema: &Schema, name: &str) -> Result<usize> {
    schema.index_of(name).map_err(|_| {
        let known: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        plan_datafusion_err!("{}", unknown_name("column", name, &known))
    })
}
