//! What a worker process does to itself. It ends when its parent does, when a library loops without end, and when
//! it reaches its limit on memory. Its exit status tells the parent which it was.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::unix::process::parent_id;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The exit status for an endless loop.
pub const STUCK: i32 = 70;
/// The exit status for an allocation that failed.
pub const OUT_OF_MEMORY: i32 = 71;
/// The exit status for a crash is this plus the signal, as in a shell.
pub const CRASHED: i32 = 128;
/// For how long a library may compute without progress.
pub const STUCK_SECONDS: u64 = 20;

const CHECKS_PER_SECOND: u64 = 10;
/// A process that takes less processor time than this between two checks is waiting, as for a slow disk.
const BUSY_MICROSECONDS: i64 = 2000;
/// HDF5's own filters give no sign of life inside a chunk. The slowest gets through this much in a second.
const FILTERED_BYTES_PER_SECOND: u64 = 20 << 20;
/// A thread's stack counts towards the limit on memory.
const STACK_BYTES: usize = 128 << 10;

static HAS_PROGRESSED: AtomicBool = AtomicBool::new(false);
static IS_EXEMPT: AtomicBool = AtomicBool::new(false);
static EXTRA_SECONDS: AtomicU64 = AtomicU64::new(0);

/// Starts watching this process.
pub fn start() -> io::Result<()> {
    // SAFETY: these calls take only numbers, and a handler that neither allocates nor locks.
    unsafe {
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT] {
            libc::signal(signal, on_crash as *const () as usize);
        }
        // A batch system signals every process of a job, and it is for the parent to stop in good order.
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        // HDF5 allocates and frees several buffers for each chunk, which glibc would fault in anew each time.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 17 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        }
    }
    let parent = parent_id();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || watch(parent)).map(drop)
}

fn watch(parent: u32) -> ! {
    let (mut before, mut fruitless_checks) = (usage(), 0);
    // The kernel's own signal for a parent's death follows the thread that started us, which may end early.
    while parent_id() == parent {
        std::thread::sleep(Duration::from_millis(1000 / CHECKS_PER_SECOND));
        let now = usage();
        if HAS_PROGRESSED.swap(false, Relaxed)
            || IS_EXEMPT.load(Relaxed)
            || now.blocks_read > before.blocks_read
        {
            fruitless_checks = 0;
        } else if now.microseconds - before.microseconds >= BUSY_MICROSECONDS {
            fruitless_checks += 1;
        }
        if fruitless_checks >= (STUCK_SECONDS + EXTRA_SECONDS.load(Relaxed)) * CHECKS_PER_SECOND {
            exit(STUCK);
        }
        before = now;
    }
    exit(0)
}

struct Usage {
    microseconds: i64,
    blocks_read: libc::c_long,
}

fn usage() -> Usage {
    // SAFETY: all zeros is a valid `rusage`, which the call fills.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let microseconds = |time: libc::timeval| (time.tv_sec as f64 * 1e6 + time.tv_usec as f64) as i64;
    Usage {
        microseconds: microseconds(usage.ru_utime) + microseconds(usage.ru_stime),
        blocks_read: usage.ru_inblock,
    }
}

/// Also spares the user a core dump for each damaged file.
extern "C" fn on_crash(signal: c_int) {
    exit_if_out_of_memory();
    exit(CRASHED + signal)
}

/// HDF5 takes some failed allocations for a missing link or source, so none may go unnoticed.
pub fn exit_if_out_of_memory() {
    if io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) {
        exit(OUT_OF_MEMORY);
    }
}

/// Ends the process without the libraries' clean-up, which may be what is stuck.
pub fn exit(status: i32) -> ! {
    // SAFETY: the call takes only a number, and does not return.
    unsafe { libc::_exit(status) }
}

/// Notes that the work has moved on.
pub fn note_progress() {
    HAS_PROGRESSED.store(true, Relaxed);
}

/// Runs `work`, which is our own code and sure to end, for as long as it takes.
pub fn exempt<T>(work: impl FnOnce() -> T) -> T {
    IS_EXEMPT.store(true, Relaxed);
    let result = work();
    IS_EXEMPT.store(false, Relaxed);
    note_progress();
    result
}

/// Allows for the time that HDF5 may take to filter one chunk of this size.
pub fn allow_for_chunk(bytes: u64) {
    EXTRA_SECONDS.store(bytes / FILTERED_BYTES_PER_SECOND, Relaxed);
}

/// Runs `work` so that any allocation fails which would take the process past `bytes`. Only Linux enforces it.
pub fn with_memory_limit<T>(bytes: u64, work: impl FnOnce() -> T) -> io::Result<T> {
    let before = getrlimit(Resource::Data);
    let limit = bytes.min(before.current.unwrap_or(i64::MAX as u64));
    if cfg!(target_os = "linux") {
        setrlimit(Resource::Data, Rlimit { current: Some(limit), ..before })?;
    }
    let result = work();
    setrlimit(Resource::Data, before)?;
    Ok(result)
}

/// Gives freed memory back to the system.
pub fn trim_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes only a number, and glibc locks around it.
    unsafe {
        libc::malloc_trim(0);
    }
}
