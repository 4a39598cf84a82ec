//! Batches over the Arrow C Data Interface. A stream repeats its schema, so each end converts it only once.

#![allow(unsafe_code)]

use std::{collections::VecDeque, ffi::c_void, sync::Arc};

use arrow_array::{
    Array, RecordBatch, RecordBatchOptions, StructArray,
    ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type},
};
use arrow_schema::{DataType, Schema, SchemaRef};
use parking_lot::Mutex;
use pipeyard_abi::{ArrowArray, Batch, Object};

use super::{attach::Keep, serve::serve_with};
use crate::Result;

const REMEMBERED_SCHEMAS: usize = 16;

/// A schema in both of its forms.
#[derive(Clone)]
struct Known {
    schema: SchemaRef,
    c_schema: *const c_void,
    owner: Object,
}

// SAFETY: the C schema is never changed, and is freed only through its owner, which is `Send`.
unsafe impl Send for Known {}

struct Frozen(FFI_ArrowSchema);

// SAFETY: once made, the C schema is only read.
unsafe impl Sync for Frozen {}

static KNOWN: Mutex<VecDeque<Known>> = Mutex::new(VecDeque::new());

fn known(matches: impl Fn(&Known) -> bool, convert: impl FnOnce() -> Result<Known>) -> Result<Known> {
    if let Some(found) = KNOWN.lock().iter().find(|known| matches(known)) {
        return Ok(found.clone());
    }
    let converted = convert()?;
    let mut list = KNOWN.lock();
    list.truncate(REMEMBERED_SCHEMAS - 1);
    list.push_front(converted.clone());
    Ok(converted)
}

pub(super) fn export(batch: RecordBatch) -> Result<Batch> {
    let schema = batch.schema();
    let Known { c_schema, owner, .. } = known(
        |known| Arc::ptr_eq(&known.schema, &schema),
        || {
            let frozen = Keep(Frozen(FFI_ArrowSchema::try_from(schema.as_ref())?));
            let (owner, c_schema) = serve_with(frozen, |kept| (&raw const kept.0.0).cast());
            Ok(Known { schema: schema.clone(), c_schema, owner })
        },
    )?;
    let array = FFI_ArrowArray::new(&StructArray::from(batch).into_data());
    // SAFETY: both types are the interface's `struct ArrowArray`, and `owner` keeps the schema of this very batch.
    Ok(unsafe { Batch::new(std::mem::transmute::<FFI_ArrowArray, ArrowArray>(array), c_schema, owner) })
}

pub(super) fn import(batch: Batch) -> Result<RecordBatch> {
    let (array, c_schema, owner) = batch.into_parts();
    let Known { schema, .. } = known(
        |known| known.owner.is(&owner),
        || {
            // SAFETY: `Batch::new` was promised a `struct ArrowSchema` that lives as long as `owner`.
            let schema = Schema::try_from(unsafe { &*c_schema.cast::<FFI_ArrowSchema>() })?;
            Ok(Known { schema: Arc::new(schema), c_schema, owner: owner.clone() })
        },
    )?;
    let data_type = DataType::Struct(schema.fields().clone());
    // SAFETY: both types are the interface's `struct ArrowArray`, and `Batch::new` was promised that it has this type.
    let data = unsafe { from_ffi_and_data_type(std::mem::transmute::<ArrowArray, FFI_ArrowArray>(array), data_type)? };
    let rows = RecordBatchOptions::new().with_row_count(Some(data.len()));
    Ok(RecordBatch::try_new_with_options(schema, StructArray::from(data).into_parts().1, &rows)?)
}
