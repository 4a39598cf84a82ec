//! Splits the user's expressions into the aggregates to keep and the arithmetic to do on them once a window closes.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArguments, Ident, ObjectName, SelectItem, VisitMut,
    VisitorMut,
};
use indexmap::IndexMap;
use pipeyard_plugin::{Error, Result};

use super::options::{Options, Shape};
use crate::{
    language::{ColumnNames, aggregate_function, called_name, check_expression, each_named, parse_expression},
    query::Query,
};

pub const BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// All that is known before the input's columns are.
pub struct Recipe {
    pub shape: Shape,
    pub time_column: String,
    pub group_by: Vec<String>,
    /// By their text, which names their columns in the input of `output`.
    pub calls: IndexMap<String, Expr>,
    pub used_columns: Vec<String>,
    pub output: Query,
}

impl Recipe {
    pub fn new(options: &Options) -> Result<Self> {
        let mut plain: Vec<&str> = BOUNDS.to_vec();
        let mut used = ColumnNames::default();
        used.add(&options.time_column);
        for name in &options.group_by {
            if plain.contains(&name.as_str()) {
                return Err(Error::option("groupBy", format!("the result would have two columns named `{name}`")));
            }
            plain.push(name);
            used.add(name);
        }
        if options.aggregates.is_empty() {
            return Err(Error::option("aggregates", r#"give at least one aggregate, as in {"rows": "count(*)"}"#));
        }
        let mut calls = Calls(IndexMap::new());
        let computed = each_named("aggregates", &options.aggregates, |name, text| {
            if plain.contains(&name) {
                return Err("the result has a column of this name already".into());
            }
            let expr = calls.take_from(parse_expression(text)?, &plain)?;
            Ok(SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) })
        })?;
        calls.0.values().for_each(|call| used.add_from(call));
        let items = plain.iter().map(|name| SelectItem::UnnamedExpr(column(name))).chain(computed).collect();
        Ok(Self {
            shape: options.shape()?,
            time_column: options.time_column.clone(),
            group_by: options.group_by.clone(),
            calls: calls.0,
            used_columns: used.names,
            output: Query::selecting(items).map_err(|mistake| Error::option("aggregates", mistake))?,
        })
    }
}

fn column(name: &str) -> Expr {
    Expr::Identifier(Ident::with_quote('"', name))
}

struct Calls(IndexMap<String, Expr>);

impl Calls {
    /// Leaves a column in the place of each aggregate.
    fn take_from(&mut self, mut expr: Expr, plain: &[&str]) -> Result<Expr, String> {
        if let ControlFlow::Break(mistake) = expr.visit(self) {
            return Err(mistake);
        }
        check_expression(&expr)?;
        let mut columns = ColumnNames::default();
        columns.add_from(&expr);
        match columns.names.iter().find(|name| !self.0.contains_key(*name) && !plain.contains(&name.as_str())) {
            Some(name) => Err(format!("`{name}` must be in `groupBy`, or inside an aggregate such as `max({name})`")),
            None => Ok(expr),
        }
    }

    fn keep(&mut self, function: &Function, name: &str) -> Expr {
        let call = Expr::Function(Function { name: ObjectName::from(vec![Ident::new(name)]), ..function.clone() });
        let text = call.to_string();
        self.0.insert(text.clone(), call);
        column(&text)
    }

    fn replace(&mut self, function: &Function, name: &str) -> Result<Expr, String> {
        check_expression(&function.args).and(check_expression(&function.filter))?;
        let is_distinct = matches!(&function.args,
            FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        match name {
            "sum" | "avg" if is_distinct => {
                Err(format!("`{name}(DISTINCT ...)` is not offered: use `dedupe-transform`"))
            }
            "avg" => {
                // A sum is a decimal or a float, so this is no division of integers.
                let [left, right] = ["sum", "count"].map(|name| Box::new(self.keep(function, name)));
                Ok(Expr::BinaryOp { left, op: BinaryOperator::Divide, right })
            }
            _ => Ok(self.keep(function, name)),
        }
    }
}

impl VisitorMut for Calls {
    type Break = String;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        if let Expr::Function(function) = expr
            && function.over.is_none()
            && let Some(aggregate) = aggregate_function(&called_name(function))
        {
            match self.replace(function, aggregate.name()) {
                Ok(replacement) => *expr = replacement,
                Err(mistake) => return ControlFlow::Break(mistake),
            }
        }
        ControlFlow::Continue(())
    }
}
