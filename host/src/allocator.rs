//! Tunes the C library's allocator, which the host and its plugins share. Small blocks bypass it: see the files plugin.

#![allow(unsafe_code)]

/// Chunks are large and short-lived. By default glibc maps and unmaps each, so its pages are faulted in every time.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, bytes) in
        [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 128 << 20), (libc::M_TOP_PAD, 4 << 20)]
    {
        // SAFETY: it only sets a number, and no other thread has been started yet.
        unsafe { libc::mallopt(option, bytes) };
    }
}

/// Asks for huge pages under the memory that this thread will allocate next. Faulting in small ones costs each
/// run about 15 ms.
pub fn use_huge_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for mut block in [(); 2].map(|()| Vec::<u8>::with_capacity(24 << 20)) {
        let pages = block.spare_capacity_mut();
        let start = pages.as_ptr().align_offset(64 << 10);
        // SAFETY: the range lies in the block, and the advice changes none of its content.
        unsafe { libc::madvise(pages[start..].as_mut_ptr().cast(), pages.len() - start, libc::MADV_HUGEPAGE) };
    }
}
