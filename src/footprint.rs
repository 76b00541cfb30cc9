//! Keeps the process small at rest, and its heap steady under load. Only Linux with glibc needs it.

/// Sets glibc's allocator up. Call it before there is a second thread.
pub fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const MB: i32 = 1 << 20;
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(64) as i32;
        // Left alone, it returns a large request's buffers to the kernel and faults them in again
        // for the next, and opens eight heaps a core, each of which keeps its own spare pages.
        // Its lists of small free pieces are merged again at each large allocation.
        let settings = [
            (libc::M_MXFAST, 0),
            (libc::M_MMAP_THRESHOLD, MB),
            (libc::M_TRIM_THRESHOLD, 4 * MB),
            (libc::M_ARENA_MAX, cores + 1),
        ];
        for (setting, value) in settings {
            // SAFETY: it takes no pointers.
            unsafe { libc::mallopt(setting, value) };
        }
    }
}

/// Returns freed heap to the kernel. Call it on falling idle.
pub fn shrink() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointers, and locks what it touches.
    unsafe {
        libc::malloc_trim(0);
    }
}
