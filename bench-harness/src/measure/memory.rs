//! The memory that one piece of work takes: how far the resident size rises while it runs.
//!
//! That counts the C libraries too. It needs Linux, which can reset a process's peak.

use zarrsmith_converter::internals::own_peak_bytes;

/// The kernel counts pages in batches, so a smaller rise can go unseen.
pub const RESOLUTION_BYTES: u64 = 128 << 10;

/// Watches the resident size from now on.
pub struct PeakMeter {
    before: Option<u64>,
}

impl PeakMeter {
    /// First has the allocator give back what earlier work freed, which new work could reuse unseen.
    pub fn start() -> Self {
        retune_allocator();
        let is_reset = std::fs::write("/proc/self/clear_refs", "5").is_ok();
        Self { before: is_reset.then(own_peak_bytes) }
    }

    /// The largest rise so far.
    pub fn rise(&self) -> Option<u64> {
        Some(own_peak_bytes().saturating_sub(self.before?).max(RESOLUTION_BYTES))
    }
}

/// Leaves glibc with nothing in reserve, and with the limits that it reaches by itself in a busy program. The
/// converter sets tighter ones, under which every large chunk would pay for fresh pages.
fn retune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: these calls take only numbers, and glibc locks around them.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 0);
        // A thread's own heap shrinks only when that thread frees 64 KiB or more.
        rayon::broadcast(|_| drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 16))));
        libc::malloc_trim(0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}
