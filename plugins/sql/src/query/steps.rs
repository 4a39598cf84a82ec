//! A query as a row of steps over one batch.

use std::{collections::HashMap, sync::Arc};

use datafusion_common::{
    DFSchema, Result,
    arrow::{
        array::{BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array},
        buffer::BooleanBuffer,
        compute::filter_record_batch,
        datatypes::{DataType, Field, FieldRef, Schema, SchemaRef},
    },
    plan_err,
};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, utils::split_conjunction};
use pipeyard_plugin::Records;

use super::unnest::Unnest;
use crate::{
    expr::{Faults, Node, Rows, Value, coerce, compile_condition, lower, positions},
    language::plain_name,
};

enum Step {
    Filter(Node),
    Project(Vec<Node>),
    Unnest(Unnest),
}

pub struct Steps {
    steps: Vec<Step>,
    output: SchemaRef,
}

/// The rows between two steps. A failure counts only if its row is still there at the end.
pub struct Frame {
    pub columns: Vec<Value>,
    /// The rows of `columns` that filters have left, if they took any.
    picked: Option<UInt32Array>,
    pub len: usize,
    /// The input row behind each row of `columns`, unless they are the same.
    origins: Option<Vec<u32>>,
    /// Rows of which a filter could not tell whether to keep them.
    pub doubts: Faults,
}

impl Frame {
    pub fn rows(&self) -> Rows<'_> {
        Rows { columns: &self.columns, picked: self.picked.clone(), len: self.len }
    }

    /// New columns, with a row for each of ours.
    pub fn replace(&mut self, columns: Vec<Value>) {
        self.columns = columns;
        if let Some(picked) = self.picked.take() {
            self.follow(picked.values());
        }
    }

    /// New columns, whose rows stem from these of ours.
    pub fn expand(&mut self, columns: Vec<Value>, parents: &[u32]) {
        self.replace(columns);
        self.follow(parents);
        (self.len, self.doubts) = (parents.len(), self.doubts.gather(parents));
    }

    fn follow(&mut self, rows: &[u32]) {
        self.origins = Some(match &self.origins {
            Some(origins) => rows.iter().map(|&row| origins[row as usize]).collect(),
            None => rows.to_vec(),
        });
    }

    fn filter(&mut self, condition: &Node) -> Result<()> {
        let condition = condition.evaluate(&self.rows())?;
        let kept = positions(&(&condition.is(true) | &condition.faults.mask(self.len)));
        self.doubts.add(condition.faults);
        (self.picked, self.len, self.doubts) =
            (self.rows().select(&kept).picked, kept.len(), self.doubts.gather(&kept));
        Ok(())
    }
}

impl Steps {
    pub fn new(plan: &LogicalPlan) -> Result<Self> {
        let mut steps = Vec::new();
        let mut fields: Vec<Field> = Vec::new();
        for field in add_steps(plan, &mut steps)?.fields() {
            let name = plain_name(field.name());
            if fields.iter().any(|earlier| earlier.name() == name) {
                return plan_err!("the result has two columns named `{name}`: rename one with AS");
            }
            fields.push(Field::clone(field).with_name(name));
        }
        Ok(Self { steps, output: Arc::new(Schema::new(fields)) })
    }

    pub fn run(&self, batch: &RecordBatch) -> Result<Records> {
        let (columns, len) = (Value::columns_of(batch), batch.num_rows());
        let mut frame = Frame { columns, picked: None, len, origins: None, doubts: Faults::default() };
        for step in &self.steps {
            match step {
                Step::Filter(condition) => frame.filter(condition)?,
                Step::Project(nodes) => {
                    let rows = frame.rows();
                    frame.replace(nodes.iter().map(|node| node.evaluate(&rows)).collect::<Result<_>>()?);
                }
                Step::Unnest(unnest) => unnest.run(&mut frame)?,
            }
        }
        let (mut faults, mut arrays) = (frame.doubts.clone(), Vec::new());
        for index in 0..frame.columns.len() {
            let column = frame.rows().column(index)?;
            faults.add(column.faults);
            arrays.push(column.array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(frame.len));
        let output = RecordBatch::try_new_with_options(self.output.clone(), arrays, &options)?;
        if faults.is_empty() {
            return Ok(output.into());
        }

        // An input row goes on whole or not at all, or its replay would repeat a part of it.
        frame.replace(Vec::new());
        let origins = frame.origins.unwrap_or_else(|| (0..len as u32).collect());
        let faults = faults.scatter(&origins);
        let failed = faults.mask(len);
        let kept = BooleanBuffer::collect_bool(origins.len(), |row| !failed.value(origins[row] as usize));
        let output = filter_record_batch(&output, &BooleanArray::from(kept))?;
        Ok(Records { batches: vec![output], rejects: faults.reject(batch)? })
    }
}

/// Returns the columns that `plan` gives. The planner's own idea of them is from before coercion.
fn add_steps(plan: &LogicalPlan, steps: &mut Vec<Step>) -> Result<DFSchema> {
    let fields: Vec<FieldRef> = match plan {
        LogicalPlan::TableScan(_) => return Ok(DFSchema::clone(plan.schema())),
        LogicalPlan::SubqueryAlias(alias) => add_steps(&alias.input, steps)?.fields().to_vec(),
        LogicalPlan::Filter(filter) => {
            let input = add_steps(&filter.input, steps)?;
            for condition in split_conjunction(&filter.predicate) {
                steps.push(Step::Filter(compile_condition(condition.clone(), &input)?));
            }
            return Ok(input);
        }
        LogicalPlan::Projection(projection) => {
            let input = add_steps(&projection.input, steps)?;
            let columns = projection.expr.iter().map(|expr| projected(expr, &input));
            let (nodes, fields) = columns.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            steps.push(Step::Project(nodes));
            fields
        }
        LogicalPlan::Unnest(unnest) => {
            let (unnest, fields) = Unnest::new(unnest, add_steps(&unnest.input, steps)?.fields())?;
            steps.push(Step::Unnest(unnest));
            fields
        }
        other => return plan_err!("this cannot be done row by row: {}", other.display()),
    };
    let named = plan
        .schema()
        .iter()
        .zip(fields)
        .map(|((table, named), field)| (table.cloned(), Arc::new(Field::clone(&field).with_name(named.name()))));
    DFSchema::new_with_metadata(named.collect(), HashMap::new())
}

fn projected(expr: &Expr, input: &DFSchema) -> Result<(Node, FieldRef)> {
    let mut expr = coerce(expr.clone().unalias(), input)?;
    // Which functions happen to make views is no business of the output's.
    if !matches!(expr, Expr::Column(_)) && expr.get_type(input)? == DataType::Utf8View {
        expr = expr.cast_to(&DataType::Utf8, input)?;
    }
    Ok((lower(&expr, input)?, Arc::new(Field::clone(&expr.to_field(input)?.1).with_nullable(true))))
}
