//! `frozen-source` gives three rows. It speaks the ABI directly, so it also pins the JSON of version 1.0.

use std::{
    ffi::{c_char, c_void},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use arrow_array::{
    Array, ArrayRef, Int64Array, RecordBatch, StringArray, StructArray,
    ffi::{FFI_ArrowArray, to_ffi},
};
use pipeyard_abi::{
    ArrowArray, Batch, C_VERSION, Message, Object, ObjectTable, ObjectTableRef, PluginTable, PluginTableRef, Reply,
    abi_stable::{
        library::{__call_root_module_loader, CheckTypeLayout, LibHeader, RootModuleResult},
        prefix_type::PrefixTypeTrait,
    },
    op, status,
};
use serde_json::{Value, json};

static GIVEN: AtomicBool = AtomicBool::new(false);

/// Every object here is static, and answers every operation. Handles must still differ from the host's own.
fn object() -> Object {
    extern "C" fn keep(_: *const c_void) {}
    let table: ObjectTableRef = ObjectTable { call, retain: keep, release: keep }.leak_into_prefix();
    // SAFETY: the table's functions never look at the handle.
    unsafe { Object::new((&raw const GIVEN).cast(), table) }
}

fn batch() -> Batch {
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
    let names: ArrayRef = Arc::new(StringArray::from(vec![Some("nut"), None, Some("écrou")]));
    let rows = RecordBatch::try_from_iter([("id", ids), ("name", names)]).unwrap();
    let (array, schema) = to_ffi(&StructArray::from(rows).into_data()).unwrap();
    let schema = Box::into_raw(Box::new(schema)).cast();
    // SAFETY: both types are the C Data Interface's array, and its schema is never freed.
    unsafe { Batch::new(std::mem::transmute::<FFI_ArrowArray, ArrowArray>(array), schema, object()) }
}

extern "C" fn call(_: *const c_void, operation: u32, _: Message) -> Reply {
    let mut message = Message::default();
    message.objects.push(object());
    let answer = match operation {
        op::plugin::MANIFEST => {
            json!({"name": "frozen", "version": "0.1.0", "components": [{"name": "frozen-source", "kind": "source"}]})
        }
        op::plugin::DESCRIBE => json!({"schema": {"type": "object"}, "example": {}}),
        op::plugin::CREATE => json!({"source": 0}),
        op::source::PLAN | op::source::OPEN => json!({}),
        op::source::NEXT if GIVEN.swap(true, SeqCst) => json!("end"),
        op::source::NEXT => json!({"chunk": {"work": 0}}),
        op::chunk::DECODE => {
            message.batches.push(batch());
            json!({"records": {"batches": [0]}})
        }
        op::source::ACKNOWLEDGE | op::source::FINISH => Value::Null,
        _ => return Reply { status: status::UNSUPPORTED, message },
    };
    message.json = answer.to_string().into_bytes().into();
    Reply { status: status::OK, message }
}

extern "C" fn open(_logger: Object) -> Object {
    object()
}

extern "C" fn table() -> RootModuleResult {
    __call_root_module_loader(|| Ok(PluginTable { open }.leak_into_prefix()))
}

#[unsafe(no_mangle)]
extern "C" fn pipeyard_abi_version() -> *const c_char {
    C_VERSION.as_ptr().cast()
}

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
// SAFETY: `table` gives a `PluginTableRef`.
static pipeyard_abi_header: LibHeader = unsafe { LibHeader::from_constructor::<PluginTableRef>(table, CheckTypeLayout::Yes) };
