//! All other aggregates. Their rows are kept, and DataFusion sees each group's at once and in a fixed order.

use std::sync::Arc;

use datafusion_common::{
    Result, ScalarValue,
    arrow::{
        array::{ArrayRef, UInt32Array, new_empty_array},
        compute::{SortColumn, SortOptions, lexsort_to_indices, take_arrays},
        datatypes::{FieldRef, Schema},
    },
};
use datafusion_expr::{expr::AggregateFunction, expr::NullTreatment};
use datafusion_physical_expr::{
    PhysicalExpr, PhysicalSortExpr,
    aggregate::{AggregateExprBuilder, AggregateFunctionExpr},
    expressions::{Column, Literal},
};

use super::{
    running::NO_GROUP,
    totals::{AllRows, DistinctRows, Totals},
};
use crate::state::{Cells, Columns};

pub struct Collected {
    /// The arguments that are kept, then the ORDER BY keys, then the event time unless `is_distinct`.
    pub fields: Vec<FieldRef>,
    /// For each argument, its value if it is not kept.
    constants: Vec<Option<ScalarValue>>,
    order: Vec<SortOptions>,
    is_distinct: bool,
    pub function: AggregateFunctionExpr,
}

impl Collected {
    /// Whether repeats can be left out.
    pub fn is_distinct(call: &AggregateFunction) -> bool {
        call.params.distinct || ["min", "max", "bool_and", "bool_or", "approx_distinct"].contains(&call.func.name())
    }

    pub fn new(call: &AggregateFunction, fields: Vec<FieldRef>, constants: Vec<Option<ScalarValue>>) -> Result<Self> {
        let sorts = call.params.order_by.iter();
        let order: Vec<_> = sorts.map(|sort| SortOptions::new(!sort.asc, sort.nulls_first)).collect();
        let mut kept = fields.iter().enumerate();
        let mut arguments: Vec<Arc<dyn PhysicalExpr>> = Vec::new();
        for constant in &constants {
            match constant {
                Some(value) => arguments.push(Arc::new(Literal::new(value.clone()))),
                None => {
                    arguments.extend(kept.next().map(|(index, field)| Arc::new(Column::new(field.name(), index)) as _))
                }
            }
        }
        // Percentiles look at the direction of their order. For all others, the rows just come in it.
        let direction = order.iter().filter(|_| call.func.supports_within_group_clause());
        let function = AggregateExprBuilder::new(call.func.clone(), arguments.clone())
            .schema(Arc::new(Schema::new(fields.clone())))
            .alias(call.func.name())
            .order_by(direction.map(|options| PhysicalSortExpr::new(arguments[0].clone(), *options)).collect())
            .with_ignore_nulls(call.params.null_treatment == Some(NullTreatment::IgnoreNulls))
            .build()?;
        function.create_accumulator()?;
        Ok(Self { fields, constants, order, is_distinct: Self::is_distinct(call), function })
    }

    pub fn fold(&self, inputs: &[ArrayRef], groups: &[u32], len: usize) -> Result<Box<dyn Totals>> {
        let columns = Cells::of_all(inputs, &self.fields)?;
        let rows = groups.iter().enumerate().filter(|(_, group)| **group != NO_GROUP);
        let write = |row: usize, out: &mut Vec<u8>| columns.iter().for_each(|column| column.write(row, out));
        if !self.is_distinct {
            let mut totals = vec![AllRows::default(); len];
            rows.for_each(|(row, &group)| write(row, &mut totals[group as usize].0));
            return Ok(Box::new(totals));
        }
        let (mut totals, mut cells) = (vec![DistinctRows::default(); len], Vec::new());
        for (row, &group) in rows {
            cells.clear();
            write(row, &mut cells);
            totals[group as usize].offer(&cells);
        }
        Ok(Box::new(totals))
    }

    /// The reverse of `fold`, with the rows of each group together.
    pub fn unfold(&self, totals: &dyn Totals) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
        let (mut columns, mut groups) = (Columns::new(&self.fields), Vec::new());
        let mut read = |mut cells: &[u8], group: u32| {
            while !cells.is_empty() {
                columns.read(&mut cells);
                groups.push(group);
            }
        };
        if self.is_distinct {
            for (rows, group) in totals.of::<DistinctRows>().iter().zip(0..) {
                rows.0.iter().for_each(|row| read(row, group));
            }
        } else {
            totals.of::<AllRows>().iter().zip(0..).for_each(|(rows, group)| read(&rows.0, group));
        }
        Ok((columns.finish()?, groups))
    }

    pub fn finish(&self, totals: &dyn Totals, len: usize) -> Result<ArrayRef> {
        if len == 0 {
            return Ok(new_empty_array(self.function.field().data_type()));
        }
        let (columns, groups) = self.unfold(totals)?;
        let arguments = self.sorted_arguments(&columns, &groups)?;
        let (mut results, mut start) = (Vec::with_capacity(len), 0);
        for group in 0..len as u32 {
            let rows = groups[start..].partition_point(|other| *other == group);
            let mut accumulator = self.function.create_accumulator()?;
            if rows > 0 {
                accumulator
                    .update_batch(&arguments.iter().map(|array| array.slice(start, rows)).collect::<Vec<_>>())?;
            }
            results.push(accumulator.evaluate()?);
            start += rows;
        }
        ScalarValue::iter_to_array(results)
    }

    /// Within each group: by ORDER BY, then by event time and arrival, or by value if neither is kept.
    fn sorted_arguments(&self, columns: &[ArrayRef], groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let (kept, keys) = columns.split_at(self.constants.iter().filter(|constant| constant.is_none()).count());
        let group: ArrayRef = Arc::new(UInt32Array::from(groups.to_vec()));
        let arrival: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..groups.len() as u32));
        let last = if self.is_distinct { kept } else { std::slice::from_ref(&arrival) };
        let directions = [None].into_iter().chain(self.order.iter().copied().map(Some)).chain(std::iter::repeat(None));
        let by = [&group].into_iter().chain(keys).chain(last).zip(directions);
        let by = by.filter(|(values, _)| !values.data_type().is_null());
        let by: Vec<_> = by.map(|(values, options)| SortColumn { values: values.clone(), options }).collect();
        let mut sorted = take_arrays(kept, &lexsort_to_indices(&by, None)?, None)?.into_iter();
        let argument = |constant: &Option<ScalarValue>| match constant {
            Some(value) => Some(value.to_array_of_size(groups.len())),
            None => sorted.next().map(Ok),
        };
        self.constants.iter().filter_map(argument).collect()
    }
}
