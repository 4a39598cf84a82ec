use std::ffi::c_void;

use abi_stable::StableAbi;

use crate::Object;

/// `struct ArrowArray` of the Arrow C Data Interface, so that each side may use its own Arrow library.
#[repr(C)]
#[derive(StableAbi)]
pub struct ArrowArray {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *mut c_void,
    children: *mut c_void,
    dictionary: *mut c_void,
    release: Option<unsafe extern "C" fn(array: *mut c_void)>,
    private_data: *mut c_void,
}

impl Drop for ArrowArray {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the interface has the holder of an unreleased array call `release` on it once.
            unsafe { release((&raw mut *self).cast()) }
        }
    }
}

/// A record batch, as a struct array.
#[repr(C)]
#[derive(StableAbi)]
pub struct Batch {
    array: ArrowArray,
    schema: *const c_void,
    schema_owner: Object,
}

impl Batch {
    /// # Safety
    /// `schema` must point to the `struct ArrowSchema` that describes `array`, for as long as `schema_owner` lives.
    /// An owner stands for one schema only: a receiver that has seen it before does not read the schema again.
    pub unsafe fn new(array: ArrowArray, schema: *const c_void, schema_owner: Object) -> Self {
        Self { array, schema, schema_owner }
    }

    pub fn into_parts(self) -> (ArrowArray, *const c_void, Object) {
        (self.array, self.schema, self.schema_owner)
    }
}
