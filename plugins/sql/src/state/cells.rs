//! Values as bytes, which are equal when the values are. Checkpoints hold these, so the spelling is fixed.
//!
//! A null of any type is 0. A value of fixed width is 1 and its bytes. Any other is its length plus 1, and its bytes.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use datafusion_common::{
    Result,
    arrow::{
        array::{Array, ArrayData, ArrayRef, AsArray, LargeBinaryBuilder, NullArray, NullBufferBuilder, make_array},
        buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer},
        compute::{CastOptions, cast_with_options},
        datatypes::{DataType, Field, FieldRef, Float64Type},
    },
    plan_err,
};

/// How a column comes back from its cells, if it can be made into cells.
pub fn cell_field(field: &Field) -> Result<FieldRef> {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        other => other,
    };
    if data_type.is_nested() {
        let name = field.name();
        return plan_err!("`{name}` is nested: take plain columns out of it first, with `sql-transform`");
    }
    Ok(Arc::new(field.clone().with_data_type(data_type.clone()).with_nullable(true)))
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The type whose bytes stand for this one.
fn stored_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Null => DataType::Null,
        DataType::Boolean => DataType::UInt8,
        float if float.is_floating() => DataType::Float64,
        fixed if fixed.primitive_width().is_some() => fixed.clone(),
        _ => DataType::Binary,
    }
}

/// One column, ready to be written row by row.
pub struct Cells {
    nulls: Option<NullBuffer>,
    bytes: Buffer,
    extent: Extent,
}

enum Extent {
    Width(usize),
    Offsets(OffsetBuffer<i32>),
}

impl Cells {
    pub fn new(array: &ArrayRef, data_type: &DataType) -> Result<Self> {
        let mut array = cast(&cast(array, data_type)?, &stored_type(data_type))?;
        if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
            // One spelling for both zeros, and one for all NaNs.
            array =
                Arc::new(floats.unary::<_, Float64Type>(|float| if float.is_nan() { f64::NAN } else { float + 0.0 }));
        }
        let (bytes, extent) = match (array.as_binary_opt::<i32>(), array.data_type().primitive_width()) {
            (Some(binary), _) => (binary.values().clone(), Extent::Offsets(binary.offsets().clone())),
            (None, Some(width)) => (array.to_data().buffers()[0].slice(array.offset() * width), Extent::Width(width)),
            (None, None) => (Buffer::default(), Extent::Width(0)),
        };
        Ok(Self { nulls: array.logical_nulls(), bytes, extent })
    }

    pub fn of_all(arrays: &[ArrayRef], fields: &[FieldRef]) -> Result<Vec<Self>> {
        arrays.iter().zip(fields).map(|(array, field)| Self::new(array, field.data_type())).collect()
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(0);
        }
        match &self.extent {
            Extent::Width(width) => {
                out.push(1);
                out.extend_from_slice(&self.bytes[row * width..][..*width]);
            }
            Extent::Offsets(offsets) => put_bytes(out, &self.bytes[offsets[row] as usize..offsets[row + 1] as usize]),
        }
    }
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    match u8::try_from(bytes.len() + 1) {
        Ok(short) if short < u8::MAX => out.push(short),
        _ => {
            out.push(u8::MAX);
            out.put_u64_le(bytes.len() as u64);
        }
    }
    out.extend_from_slice(bytes);
}

#[inline]
pub fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match input.get_u8() {
        0 => return None,
        u8::MAX => input.get_u64_le() as usize,
        short => usize::from(short - 1),
    };
    input.split_off(..len)
}

/// Builds columns from rows of cells.
pub struct Columns<'a> {
    fields: &'a [FieldRef],
    builders: Vec<Builder>,
    pub len: usize,
}

enum Builder {
    Fixed { width: usize, bytes: MutableBuffer, nulls: NullBufferBuilder },
    Varying(LargeBinaryBuilder),
}

impl<'a> Columns<'a> {
    pub fn new(fields: &'a [FieldRef]) -> Self {
        let builder = |field: &FieldRef| match stored_type(field.data_type()) {
            DataType::Binary => Builder::Varying(LargeBinaryBuilder::new()),
            fixed => Builder::Fixed {
                width: fixed.primitive_width().unwrap_or(0),
                bytes: MutableBuffer::new(0),
                nulls: NullBufferBuilder::new(0),
            },
        };
        Self { fields, builders: fields.iter().map(builder).collect(), len: 0 }
    }

    /// Takes one row off the front of `input`.
    pub fn read(&mut self, input: &mut &[u8]) {
        for builder in &mut self.builders {
            match builder {
                Builder::Varying(builder) => builder.append_option(get_bytes(input)),
                Builder::Fixed { width, bytes, nulls } => {
                    let is_valid = input.get_u8() == 1;
                    nulls.append(is_valid);
                    match is_valid.then(|| input.split_off(..*width)).flatten() {
                        Some(value) => bytes.extend_from_slice(value),
                        None => bytes.extend_zeros(*width),
                    }
                }
            }
        }
        self.len += 1;
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let finish = |(builder, field): (Builder, &FieldRef)| {
            let stored: ArrayRef = match builder {
                Builder::Varying(mut builder) => cast(&builder.finish(), &DataType::Binary)?,
                Builder::Fixed { width: 0, .. } => Arc::new(NullArray::new(self.len)),
                Builder::Fixed { bytes, mut nulls, .. } => {
                    let data = ArrayData::builder(stored_type(field.data_type())).len(self.len).nulls(nulls.finish());
                    make_array(data.add_buffer(bytes.into()).build()?)
                }
            };
            cast(&stored, field.data_type())
        };
        self.builders.into_iter().zip(self.fields).map(finish).collect()
    }
}
