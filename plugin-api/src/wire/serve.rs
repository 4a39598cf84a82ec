//! The owner's end of an object: reference counts, and the guard that keeps panics from crossing.

#![allow(unsafe_code)]

use std::{
    cell::RefCell,
    ffi::c_void,
    sync::{Arc, OnceLock},
};

use abi_stable::prefix_type::WithMetadata;
use pipeyard_abi::{Message, Object, ObjectTable, ObjectTableRef, Reply, status};
use serde::{Serialize, de::DeserializeOwned};

use super::{attach, panic::catch};
use crate::{Error, ErrorKind, Result};

pub(crate) trait Serve: Send + Sync + 'static {
    /// `None` for an operation that this object does not have.
    fn call(&self, op: u32, request: Message) -> Option<Result<Message>>;
}

/// One instance of a component. The objects that it hands out share this, so a panic in any poisons them all.
struct Instance {
    component: Option<String>,
    label: String,
    poison: OnceLock<Error>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Instance>>> = const { RefCell::new(None) };
}

struct Served<T> {
    instance: Option<Arc<Instance>>,
    inner: T,
}

/// Runs `work` as a new instance: `label` names it if it, or an object made meanwhile, panics.
pub(crate) fn with_label<R>(component: Option<&str>, label: String, work: impl FnOnce() -> Result<R>) -> Result<R> {
    guarded(Some(&Arc::new(Instance { component: component.map(Into::into), label, poison: OnceLock::new() })), work)?
}

/// The component of this library whose call the thread is in, if any.
pub fn current_component() -> Option<String> {
    CURRENT.try_with(|current| current.borrow().as_ref()?.component.clone()).ok().flatten()
}

fn guarded<R>(instance: Option<&Arc<Instance>>, work: impl FnOnce() -> R) -> Result<R> {
    let outer = CURRENT.try_with(|current| current.replace(instance.cloned())).ok().flatten();
    let outcome = catch(work);
    // Fails only while the thread is ending, when nothing reads it again.
    let _ = CURRENT.try_with(|current| current.replace(outer));
    outcome.map_err(|panic| {
        let label = instance.map_or("Pipeyard", |instance| &instance.label);
        let error = Error::of(ErrorKind::Panic, format!("{label} panicked: {panic}"));
        instance.map_or(error.clone(), |instance| instance.poison.get_or_init(|| error).clone())
    })
}

pub(crate) fn answer<Q: DeserializeOwned, R: Serialize>(
    request: Message,
    method: impl FnOnce(Q) -> Result<R>,
) -> Result<Message> {
    attach::pack(&method(attach::unpack(request)?)?)
}

pub(crate) fn serve<T: Serve>(inner: T) -> Object {
    serve_with(inner, |_| ()).0
}

/// Also gives what `look` sees of `inner` once that has its final address.
pub(super) fn serve_with<T: Serve, R>(inner: T, look: impl FnOnce(&T) -> R) -> (Object, R) {
    let served = Arc::new(Served { instance: CURRENT.with_borrow(Clone::clone), inner });
    let seen = look(&served.inner);
    // SAFETY: the handle is one count of an `Arc<Served<T>>`, which is what this table's functions take it for.
    (unsafe { Object::new(Arc::into_raw(served).cast(), ObjectTableRef(Served::<T>::TABLE.static_as_prefix())) }, seen)
}

impl<T: Serve> Served<T> {
    const TABLE: &'static WithMetadata<ObjectTable> =
        &WithMetadata::new(ObjectTable { call: Self::call, retain: Self::retain, release: Self::release });

    unsafe extern "C" fn call(handle: *const c_void, op: u32, request: Message) -> Reply {
        // SAFETY: the caller holds a count of the `Arc` that `serve_with` made.
        let this = unsafe { &*handle.cast::<Self>() };
        let outcome = match this.instance.as_ref().and_then(|instance| instance.poison.get()) {
            Some(poison) => Err(poison.clone()),
            None => guarded(this.instance.as_ref(), || this.inner.call(op, request)),
        };
        match outcome {
            Ok(None) => Reply { status: status::UNSUPPORTED, message: Message::default() },
            Ok(Some(Ok(message))) => Reply { status: status::OK, message },
            Ok(Some(Err(error))) | Err(error) => {
                Reply { status: status::FAILED, message: attach::pack(&error).unwrap_or_default() }
            }
        }
    }

    unsafe extern "C" fn retain(handle: *const c_void) {
        // SAFETY: the caller holds a count of the `Arc` that `serve_with` made.
        unsafe { Arc::increment_strong_count(handle.cast::<Self>()) }
    }

    unsafe extern "C" fn release(handle: *const c_void) {
        // SAFETY: the caller gives up its count of the `Arc` that `serve_with` made.
        let this = unsafe { Arc::from_raw(handle.cast::<Self>()) };
        let instance = this.instance.clone();
        if let Err(error) = guarded(instance.as_ref(), || drop(this)) {
            log::error!("{error}");
        }
    }
}
