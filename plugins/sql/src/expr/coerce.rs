//! Makes the types of operands agree, as DataFusion does, except where that would change a value unseen.

use datafusion_common::{
    DFSchema, Result, ScalarValue,
    arrow::datatypes::{
        DataType, IntervalUnit,
        TimeUnit::{self, Microsecond, Millisecond, Nanosecond, Second},
    },
    plan_err,
    tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeRewriter},
};
use datafusion_expr::{BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, expr::ScalarFunction};
use datafusion_optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use pipeyard_codec::scalar::{is_json, parse_date};

use super::compile::text_of;
use crate::language::{Accessor, is_accessor};

/// Functions that give one of their arguments, of whatever type.
const CHOOSERS: [&str; 5] = ["coalesce", "nvl", "nullif", "greatest", "least"];
/// Functions whose arguments need not be of one type.
const CONTAINERS: [&str; 2] = ["struct", "named_struct"];
/// Holds every 38-digit decimal, wherever its point is.
const WIDEST_DECIMAL: DataType = DataType::Decimal256(76, 38);
const NANOS_A_DAY: i64 = 86_400_000_000_000;

pub fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| coerce_top(expr, schema).map(Transformed::yes))?.data)
}

/// The operands of `expr` are coerced already.
fn coerce_top(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let expr = keep_exact(expr, schema)?;
    let coerced = stock_coercion(expr.clone(), schema)?;
    if cut_text(&expr, &coerced, schema)?.is_none() {
        return Ok(coerced);
    }
    // A comparison can be made in any type. Elsewhere the type is that of the result, so the user must choose it.
    let compares = coerced.get_type(schema)? == DataType::Boolean;
    let widen = |operand: Expr| {
        Ok(Transformed::yes(match operand.get_type(schema)? {
            decimal if decimal.is_decimal() && compares => cast(operand, WIDEST_DECIMAL),
            date if is_date(&date) && compares => cast(operand, DataType::Timestamp(Microsecond, None)),
            _ => operand,
        }))
    };
    let expr = expr.map_children(widen)?.data;
    let coerced = stock_coercion(expr.clone(), schema)?;
    match cut_text(&expr, &coerced, schema)? {
        Some(text) => {
            plan_err!("`{text}` is text, and would be cut to the type beside it: cast it to the one you mean")
        }
        None => Ok(coerced),
    }
}

fn stock_coercion(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut needs_nanoseconds = takes_own_types(&expr);
    for operand in operands(&expr)? {
        needs_nanoseconds |= matches!(
            operand.get_type(schema),
            Ok(DataType::Timestamp(Nanosecond, _) | DataType::Time32(_) | DataType::Time64(_))
        );
    }
    let expr = TypeCoercionRewriter::new(schema).f_up(expr)?.data;
    Ok(if needs_nanoseconds { expr } else { expr.map_children(in_microseconds)?.data })
}

/// Whether it is a function whose signature, rather than the other arguments, decides each argument's type.
fn takes_own_types(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if !CHOOSERS.contains(&call.name()))
}

fn operands(expr: &Expr) -> Result<Vec<&Expr>> {
    let mut operands = Vec::new();
    expr.apply_children(|operand| {
        operands.push(operand);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(operands)
}

/// A text operand that coercion has given the decimal or date type of another, as `'10.04'` beside `10.0`.
fn cut_text(expr: &Expr, coerced: &Expr, schema: &DFSchema) -> Result<Option<String>> {
    let item_type = |operand: &Expr| {
        let mut data_type = operand.get_type(schema).ok()?;
        loop {
            data_type = match data_type {
                DataType::List(item) | DataType::LargeList(item) => item.data_type().clone(),
                DataType::Dictionary(_, values) => *values,
                plain => return Some(plain),
            };
        }
    };
    let cuts =
        |operand: &Expr| item_type(operand).is_some_and(|to| is_date(&to) || (to.is_decimal() && to != WIDEST_DECIMAL));
    let is_plain_date = |operand: &Expr| {
        let text = operand.as_literal().and_then(|value| value.try_as_str()?);
        text.is_some_and(|text| parse_date(text.as_bytes()).is_some())
    };
    let before = operands(expr)?;
    if !before.iter().any(|operand| cuts(operand)) {
        return Ok(None);
    }
    let is_cut = |(before, after): &(&Expr, &Expr)| {
        item_type(before).is_some_and(|from| from.is_string()) && cuts(after) && !is_plain_date(before)
    };
    Ok(before.into_iter().zip(operands(coerced)?).find(is_cut).map(|(text, _)| text_of(text)))
}

fn is_date(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64)
}

/// DataFusion lets times of different types meet in nanoseconds, which end in 2262, long before many a "valid until".
fn in_microseconds(operand: Expr) -> Result<Transformed<Expr>> {
    let Expr::Cast(Cast { expr, field }) = &operand else { return Ok(Transformed::no(operand)) };
    let DataType::Timestamp(Nanosecond, zone) = field.data_type() else { return Ok(Transformed::no(operand)) };
    Ok(Transformed::yes(cast((**expr).clone(), DataType::Timestamp(Microsecond, zone.clone()))))
}

pub fn cast(expr: Expr, to: DataType) -> Expr {
    Expr::Cast(Cast::new(Box::new(expr), to))
}

pub fn unquoted(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(if is_json(&expr.to_field(schema)?.1) { Accessor::Text.call(vec![expr]) } else { expr })
}

/// Settles, before DataFusion's own coercion, the cases in which that would lose digits or misread JSON.
fn keep_exact(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match &expr {
        Expr::Alias(_) => return Ok(expr),
        _ if is_accessor(&expr) => return Ok(expr),
        Expr::ScalarFunction(call) if call.name() == "now" => {
            return Ok(cast(expr, DataType::Timestamp(Microsecond, Some("UTC".into()))));
        }
        // These would pass an integer through a float.
        Expr::ScalarFunction(ScalarFunction { func, args })
            if ["round", "floor", "ceil", "trunc"].contains(&func.name())
                && args.len() == 1
                && args[0].get_type(schema)?.is_integer() =>
        {
            return Ok(args[0].clone());
        }
        Expr::ScalarFunction(ScalarFunction { func, args })
            if func.name() == "trunc"
                && let [number, digits] = &args[..]
                && let integer = number.get_type(schema)?
                && integer.is_integer() =>
        {
            let exact = func.call(vec![cast(number.clone(), DataType::Decimal128(38, 0)), digits.clone()]);
            return Ok(cast(stock_coercion(exact, schema)?, integer));
        }
        // Each comparison then gets its own types.
        Expr::Case(Case { expr: Some(subject), when_then_expr, else_expr }) => {
            let branch = |(when, then): &(Box<Expr>, Box<Expr>)| {
                Ok((Box::new(coerce_top((**subject).clone().eq((**when).clone()), schema)?), then.clone()))
            };
            let branches = when_then_expr.iter().map(branch).collect::<Result<_>>()?;
            return keep_exact(Expr::Case(Case::new(None, branches, else_expr.clone())), schema);
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right }) => {
            if let Some(finer) = type_to_move(left, right, schema)? {
                return Ok(Expr::BinaryExpr(BinaryExpr::new(cast((**left).clone(), finer).into(), *op, right.clone())));
            }
            if let Some(finer) = type_to_move(right, left, schema)? {
                return Ok(Expr::BinaryExpr(BinaryExpr::new(left.clone(), *op, cast((**right).clone(), finer).into())));
            }
        }
        _ => {}
    }
    // A decimal cannot hold every float, nor the digits of most quotients.
    let mut is_approximate = matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, .. }));
    let is_container = matches!(&expr, Expr::ScalarFunction(call) if CONTAINERS.contains(&call.name()));
    // Beside an integer, DataFusion would stay with a narrow float.
    let (shares_type, mut has_integer) = (!takes_own_types(&expr), false);
    let expr = expr.map_children(|operand| {
        let data_type = operand.get_type(schema)?;
        is_approximate |= !is_container && data_type.is_floating();
        has_integer |= shares_type && data_type.is_integer();
        unquoted(operand, schema).map(Transformed::yes)
    })?;
    let expr = expr.data.map_children(|operand| {
        let converts = match operand.get_type(schema)? {
            DataType::Float16 | DataType::Float32 => has_integer,
            other => is_approximate && other.is_decimal(),
        };
        Ok(Transformed::yes(if converts { cast(operand, DataType::Float64) } else { operand }))
    })?;
    Ok(expr.data)
}

/// The timestamp type that `time` needs if its own is too coarse for `step`, as a date is for an hour.
fn type_to_move(time: &Expr, step: &Expr, schema: &DFSchema) -> Result<Option<DataType>> {
    let nanos_in = |unit: TimeUnit| match unit {
        Second => 1_000_000_000,
        Millisecond => 1_000_000,
        Microsecond => 1000,
        Nanosecond => 1,
    };
    let (grain, zone) = match time.get_type(schema)? {
        DataType::Timestamp(unit, zone) => (nanos_in(unit), zone),
        date if is_date(&date) => (NANOS_A_DAY, None),
        _ => return Ok(None),
    };
    let step_nanos = match (step.as_literal(), step.get_type(schema)?) {
        (Some(ScalarValue::IntervalMonthDayNano(Some(interval))), _) => interval.nanoseconds,
        (_, DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano)) => nanos_in(Microsecond),
        (_, DataType::Duration(unit)) => nanos_in(unit),
        _ => 0,
    };
    let unit = if step_nanos % nanos_in(Microsecond) == 0 { Microsecond } else { Nanosecond };
    Ok((step_nanos % grain != 0).then_some(DataType::Timestamp(unit, zone)))
}
