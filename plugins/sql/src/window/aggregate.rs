//! One call of an aggregate function, planned for the input's columns.

use std::sync::Arc;

use datafusion_common::{
    Result,
    arrow::{
        array::{ArrayRef, Int64Array, new_empty_array},
        compute::cast,
        datatypes::{DataType, Field, FieldRef},
    },
    plan_err,
};
use datafusion_expr::{Expr, ExprSchemable};
use datafusion_sql::sqlparser::ast;

use super::{collected::Collected, running::Running, totals::Totals};
use crate::{
    expr::{Faults, Node, Rows, coerce, compile_condition, lower, positions, shown, unquoted},
    language::Catalog,
    state::{cell_field, retyped},
};

pub struct Aggregate {
    filter: Option<Node>,
    inputs: Vec<Node>,
    kind: Kind,
    pub result: FieldRef,
}

enum Kind {
    Running(Running),
    Collected(Box<Collected>),
}

/// What an aggregate takes from one batch.
pub struct Inputs {
    arrays: Vec<ArrayRef>,
    /// The rows that they are of, if a FILTER chose.
    rows: Option<Vec<u32>>,
}

impl Aggregate {
    pub fn new(text: &str, call: &ast::Expr, catalog: &Catalog) -> Result<Self> {
        let schema = catalog.schema()?;
        let Expr::AggregateFunction(mut call) = catalog.expression(call)?.unalias() else {
            return plan_err!("`{text}` is not an aggregate");
        };
        let filter = call.params.filter.take().map(|filter| compile_condition(*filter, &schema)).transpose()?;
        let result = |data_type: DataType| Arc::new(Field::new(text, data_type, true));
        if let ([argument], false) = (&call.params.args[..], call.params.distinct) {
            let argument = coerce(unquoted(argument.clone(), &schema)?, &schema)?;
            if let Some((running, data_type)) = Running::new(call.func.name(), &argument.get_type(&schema)?)? {
                let inputs = vec![lower(&argument, &schema)?];
                return Ok(Self { filter, inputs, kind: Kind::Running(running), result: result(data_type) });
            }
        }

        let Expr::AggregateFunction(call) = coerce(Expr::AggregateFunction(call), &schema)? else {
            return plan_err!("`{text}` is not an aggregate");
        };
        let (mut inputs, mut fields, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        let order = call.params.order_by.iter().map(|sort| &sort.expr);
        for (index, expr) in call.params.args.iter().chain(order).enumerate() {
            let is_argument = index < call.params.args.len();
            match lower(expr, &schema)? {
                Node::Literal(value) if is_argument && index > 0 => constants.push(Some(value)),
                node => {
                    constants.extend(is_argument.then_some(None));
                    fields.push(cell_field(&Field::new(expr.to_string(), expr.get_type(&schema)?, true))?);
                    inputs.push(node);
                }
            }
        }
        fields.extend((!Collected::is_distinct(&call)).then(|| Arc::new(Field::new("time", DataType::Int64, true))));
        let collected = Collected::new(&call, fields, constants)?;
        let result = result(collected.function.field().data_type().clone());
        Ok(Self { filter, inputs, kind: Kind::Collected(Box::new(collected)), result })
    }

    pub fn read(&self, rows: &Rows, times: &[i64], faults: &mut Faults) -> Result<Inputs> {
        let (mut chosen, mut rows) = (None, rows.clone());
        if let Some(filter) = &self.filter {
            let condition = filter.evaluate(&rows)?;
            rows = rows.select(chosen.insert(positions(&condition.is(true))));
            faults.add(condition.faults);
        }
        let (mut arrays, mut found) = (Vec::new(), Faults::default());
        for input in &self.inputs {
            let value = input.evaluate(&rows)?;
            found.add(value.faults);
            arrays.push(value.array);
        }
        match &self.kind {
            Kind::Running(running) => {
                let (name, terms) = (self.result.name(), &arrays[0]);
                let cause = |row| format!("`{name}` could overflow with a value as large as {}", shown(terms, row));
                found.add(running.too_large(terms)?.into_iter().map(|row| (row as u32, cause(row))).collect());
            }
            Kind::Collected(collected) if collected.fields.len() > arrays.len() => {
                let time = |row: usize| times[chosen.as_ref().map_or(row, |chosen| chosen[row] as usize)];
                arrays.push(Arc::new(Int64Array::from_iter_values((0..rows.len).map(time))));
            }
            Kind::Collected(_) => {}
        }
        faults.add(if let Some(chosen) = &chosen { found.scatter(chosen) } else { found });
        Ok(Inputs { arrays, rows: chosen })
    }

    /// `groups` has the group of each row of the batch.
    pub fn fold(&self, inputs: &Inputs, groups: &[u32], len: usize) -> Result<Box<dyn Totals>> {
        let chosen = inputs.rows.as_ref().map(|rows| rows.iter().map(|&row| groups[row as usize]).collect::<Vec<_>>());
        self.fold_arrays(&inputs.arrays, chosen.as_deref().unwrap_or(groups), len)
    }

    fn fold_arrays(&self, arrays: &[ArrayRef], groups: &[u32], len: usize) -> Result<Box<dyn Totals>> {
        match &self.kind {
            Kind::Running(running) => running.fold(&arrays[0], self.result.data_type(), groups, len),
            Kind::Collected(collected) => collected.fold(arrays, groups, len),
        }
    }

    fn kept_types(&self) -> Vec<&DataType> {
        match &self.kind {
            Kind::Running(_) => vec![self.result.data_type()],
            Kind::Collected(collected) => collected.fields.iter().map(|field| field.data_type()).collect(),
        }
    }

    pub fn no_totals(&self) -> Result<Box<dyn Totals>> {
        self.fold_arrays(&self.kept_types().into_iter().map(new_empty_array).collect::<Vec<_>>(), &[], 0)
    }

    pub fn finish(&self, totals: &dyn Totals, len: usize) -> Result<ArrayRef> {
        match &self.kind {
            Kind::Running(running) => running.finish(totals, self.result.data_type()),
            Kind::Collected(collected) => Ok(cast(&collected.finish(totals, len)?, self.result.data_type())?),
        }
    }

    /// The same totals, for the same call over columns of other types.
    pub fn retyped(&self, totals: Box<dyn Totals>, len: usize, to: &Self) -> Result<Box<dyn Totals>> {
        if self.kept_types() == to.kept_types() {
            return Ok(totals);
        }
        let (saved, groups) = match &self.kind {
            Kind::Running(_) => (vec![self.finish(&*totals, len)?], (0..len as u32).collect()),
            Kind::Collected(collected) => collected.unfold(&*totals)?,
        };
        let arrays = saved.iter().zip(to.kept_types()).map(|(array, data_type)| retyped(array, data_type));
        to.fold_arrays(&arrays.collect::<Result<Vec<_>>>()?, &groups, len)
    }
}
