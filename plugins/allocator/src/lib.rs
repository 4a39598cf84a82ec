//! `use pipeyard_allocator as _;` gives a library its own mimalloc.
//!
//! Chunks are large and short-lived, and the system allocator would fault their pages in again each time.

#![allow(unsafe_code)]

use libmimalloc_sys::{mi_option_purge_delay, mi_option_set_default};

/// Long enough for the next chunk to take over a freed one's pages. The default of a second doubles peak memory.
const KEEP_FREED_MS: std::ffi::c_long = 25;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = tune;

extern "C" fn tune() {
    // SAFETY: options must not be set while other threads allocate, and no thread runs a library that is still loading.
    unsafe { mi_option_set_default(mi_option_purge_delay, KEEP_FREED_MS) }
}
