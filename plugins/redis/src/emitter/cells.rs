//! A column's values as Redis holds them: text and bytes as they are, everything else as JSON spells it.

use std::{borrow::Cow, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch, cast::AsArray};
use arrow_schema::{DataType, Field, Schema};
use pipeyard_plugin::{Context, FormatHandle, Messages, Result};

/// What the JSON format writes around the value of a column with no name.
const AROUND: (&[u8], &[u8]) = (br#"{"":"#, b"}");

pub enum Cells<'a> {
    Verbatim(Vec<Option<&'a [u8]>>),
    Printed(Messages),
}

impl<'a> Cells<'a> {
    pub fn new(field: &Field, column: &'a ArrayRef, json: &FormatHandle) -> Result<Self> {
        let bytes = |text: Option<&'a str>| text.map(str::as_bytes);
        Ok(Self::Verbatim(match field.data_type() {
            DataType::Utf8 => column.as_string::<i32>().iter().map(bytes).collect(),
            DataType::LargeUtf8 => column.as_string::<i64>().iter().map(bytes).collect(),
            DataType::Utf8View => column.as_string_view().iter().map(bytes).collect(),
            DataType::Binary => column.as_binary::<i32>().iter().collect(),
            DataType::LargeBinary => column.as_binary::<i64>().iter().collect(),
            DataType::BinaryView => column.as_binary_view().iter().collect(),
            DataType::FixedSizeBinary(_) if field.extension_type_name().is_none() => {
                column.as_fixed_size_binary().iter().collect()
            }
            _ => {
                let alone = RecordBatch::try_new(
                    Arc::new(Schema::new(vec![field.clone().with_name("")])),
                    vec![column.clone()],
                )?;
                let printed = json.encode(&alone.into()).context(|| format!("column `{}`", field.name()))?;
                return Ok(Self::Printed(printed.messages));
            }
        }))
    }

    /// `None` for a null.
    pub fn values(&self) -> Result<Vec<Option<Cow<'_, [u8]>>>> {
        match self {
            Self::Verbatim(values) => Ok(values.iter().map(|value| value.map(Cow::Borrowed)).collect()),
            Self::Printed(messages) => messages.iter().map(unwrapped).collect(),
        }
    }
}

fn unwrapped(message: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
    let value = message.strip_prefix(AROUND.0).and_then(|rest| rest.strip_suffix(AROUND.1));
    Ok(match value.ok_or_else(|| pipeyard_plugin::Error::new("the JSON format wrote something unexpected"))? {
        b"null" => None,
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Some(text.into()),
        quoted @ [b'"', ..] => Some(serde_json::from_slice::<String>(quoted)?.into_bytes().into()),
        other => Some(other.into()),
    })
}
