//! Makes valid Arrow of what the parquet crate decodes.
//!
//! Below a null, that crate gives a required field nulls, which Arrow allows only where the field's own parent is
//! null. A required struct in between gets none, so kernels and importers that validate would refuse the batch.

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::NullBuffer;
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, FieldRef};

use crate::types::item_field;

pub fn repair(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if has_required_group(column.data_type()) { mask(&column.to_data()).map(make_array) } else { Ok(column.clone()) }
}

fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        other => item_field(other).map(std::slice::from_ref).unwrap_or_default(),
    }
}

fn has_required_group(data_type: &DataType) -> bool {
    let holds_nulls = matches!(data_type, DataType::Struct(_) | DataType::FixedSizeList(..));
    children(data_type).iter().any(|child| {
        let is_group = matches!(child.data_type(), DataType::Struct(_) | DataType::FixedSizeList(..));
        (holds_nulls && is_group && !child.is_nullable()) || has_required_group(child.data_type())
    })
}

/// Gives each group without nulls those of its required children.
fn mask(data: &ArrayData) -> Result<ArrayData, ArrowError> {
    let fields = children(data.data_type());
    if fields.is_empty() {
        return Ok(data.clone());
    }
    let below = data.child_data().iter().map(mask).collect::<Result<Vec<_>, _>>()?;
    let mut required = fields.iter().zip(&below).filter(|(field, _)| !field.is_nullable());
    let inherited = required.find_map(|(_, child)| child.nulls());
    let nulls = data.nulls().cloned().or_else(|| match data.data_type() {
        DataType::Struct(_) => inherited.cloned(),
        DataType::FixedSizeList(_, size) => inherited
            .map(|items| (0..data.len()).map(|row| items.is_valid(row * *size as usize)).collect::<NullBuffer>()),
        _ => None,
    });
    data.clone().into_builder().child_data(below).nulls(nulls).build()
}
