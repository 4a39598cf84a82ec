//! `unnest`: a row for each item of a list, and a column for each field of a struct.

use std::sync::Arc;

use datafusion_common::{
    Result,
    arrow::{
        array::{Array, AsArray, ListArray, StructArray, UInt32Array},
        compute::{cast, take},
        datatypes::{DataType, Field, FieldRef, Fields},
    },
    plan_err,
};

use super::steps::Frame;
use crate::expr::Value;

pub struct Unnest(Vec<Output>);

/// One output column.
struct Output {
    input: usize,
    /// Which field of a struct it is.
    member: Option<usize>,
    /// How many levels of lists are opened.
    depth: usize,
}

impl Unnest {
    pub fn new(plan: &datafusion_expr::Unnest, inputs: &Fields) -> Result<(Self, Vec<FieldRef>)> {
        let (mut outputs, mut fields) = (Vec::new(), Vec::new());
        for (input, field) in inputs.iter().enumerate() {
            let lists = plan.list_type_columns.iter().filter(|(index, _)| *index == input);
            let depths: Vec<usize> = lists.map(|(_, list)| list.depth).collect();
            if let (DataType::Struct(members), true) = (field.data_type(), plan.struct_type_columns.contains(&input)) {
                outputs.extend((0..members.len()).map(|member| Output { input, member: Some(member), depth: 0 }));
                fields.extend(members.iter().cloned());
                continue;
            }
            for depth in if depths.is_empty() { vec![0] } else { depths } {
                outputs.push(Output { input, member: None, depth });
                fields.push((0..depth).try_fold(field.clone(), |list, _| item_field(list.data_type()))?);
            }
        }
        let nullable = |field: FieldRef| Arc::new(Field::clone(&field).with_nullable(true));
        Ok((Self(outputs), fields.into_iter().map(nullable).collect()))
    }

    pub fn run(&self, frame: &mut Frame) -> Result<()> {
        let column = |output: &Output| {
            let mut column = frame.rows().column(output.input)?;
            if let Some(member) = output.member {
                column.array = StructArray::flatten(column.array.as_struct()).1.swap_remove(member);
            }
            Ok(column)
        };
        frame.replace(self.0.iter().map(column).collect::<Result<_>>()?);
        for level in (1..=self.0.iter().map(|output| output.depth).max().unwrap_or(0)).rev() {
            self.open(level, frame)?;
        }
        Ok(())
    }

    /// Lists side by side are opened in step, and the shorter ones padded with nulls.
    fn open(&self, level: usize, frame: &mut Frame) -> Result<()> {
        let mut lengths = vec![0; frame.len];
        // A row that has failed must live to be rejected.
        frame.doubts.rows().for_each(|row| lengths[row] = 1);
        let mut lists: Vec<Option<ListArray>> = Vec::new();
        for (output, column) in self.0.iter().zip(&frame.columns) {
            if output.depth < level {
                lists.push(None);
                continue;
            }
            let list = cast(&column.array, &DataType::List(item_field(column.array.data_type())?))?.as_list().clone();
            (0..frame.len).for_each(|row| lengths[row] = length(&list, row).max(lengths[row]));
            column.faults.rows().for_each(|row| lengths[row] = lengths[row].max(1));
            lists.push(Some(list));
        }
        let places = || lengths.iter().enumerate().flat_map(|(row, &length)| (0..length).map(move |item| (row, item)));
        let parents: UInt32Array = places().map(|(row, _)| row as u32).collect();
        let opened = |(column, list): (&Value, Option<ListArray>)| {
            let Some(list) = list else { return column.take(&parents) };
            let item = |(row, item)| (item < length(&list, row)).then(|| list.value_offsets()[row] as u32 + item);
            let array = take(list.values(), &places().map(item).collect::<UInt32Array>(), None)?;
            Ok(Value { array, faults: column.faults.gather(parents.values()) })
        };
        let columns = frame.columns.iter().zip(lists).map(opened).collect::<Result<_>>()?;
        frame.expand(columns, parents.values());
        Ok(())
    }
}

fn length(list: &ListArray, row: usize) -> u32 {
    if list.is_valid(row) { list.value_length(row) as u32 } else { 0 }
}

fn item_field(list: &DataType) -> Result<FieldRef> {
    match list {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => Ok(item.clone()),
        other => plan_err!("`unnest` takes a list or a struct, not {other}"),
    }
}
