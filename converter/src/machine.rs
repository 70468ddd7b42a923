//! What this machine and this process have.

pub mod budget;
mod metadata_size;
mod workers;

pub use metadata_size::MetadataSize;
pub use workers::CountedProcess;
pub(crate) use workers::note_peak;

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use sysinfo::{MemoryRefreshKind, System};
#[cfg(not(target_os = "linux"))]
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate};

/// The cores that the process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The memory that the process may use: the machine's, or what `ulimit -v` or any cgroup above it allows.
pub fn memory_limit() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [cgroup_limit(Path::new("/sys/fs/cgroup"), &groups), getrlimit(Resource::As).current];
    limits.into_iter().flatten().fold(system.total_memory(), u64::min)
}

/// The least limit of the cgroups below `root` that `groups` names. Slurm and systemd put theirs on a parent of the
/// process's own group, where sysinfo does not look. Past `memory.high`, the kernel slows a process to a crawl.
fn cgroup_limit(root: &Path, groups: &str) -> Option<u64> {
    let paths = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let files = paths.flat_map(|path| crate::model::ancestors(path.trim_matches('/'))).flat_map(|path| {
        let (unified, separate) = (root.join(path), root.join("memory").join(path));
        [unified.join("memory.max"), unified.join("memory.high"), separate.join("memory.limit_in_bytes")]
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(not(target_os = "linux"))]
fn with_process<T>(pid: u32, read: impl FnOnce(&sysinfo::Process) -> T) -> Option<T> {
    let (mut system, pid) = (System::new(), Pid::from_u32(pid));
    let wanted = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid).map(read)
}

/// Sizes from the kernel's status of a process, by the names of their lines. Zero if it has ended.
#[cfg(target_os = "linux")]
fn status_bytes<const N: usize>(process: impl std::fmt::Display, names: [&str; N]) -> [u64; N] {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    names.map(|name| {
        let mut lines = status.lines().filter_map(|line| line.strip_prefix(name));
        lines.find_map(|rest| rest.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0_u64) << 10
    })
}

/// The resident size of this process now.
#[cfg(target_os = "linux")]
pub fn resident_bytes() -> u64 {
    status_bytes("self", ["VmRSS:"])[0]
}

/// The resident size of this process now.
#[cfg(not(target_os = "linux"))]
pub fn resident_bytes() -> u64 {
    with_process(std::process::id(), sysinfo::Process::memory).unwrap_or_default()
}

/// The share of the resident size that is mapped from files, where the system tells it.
fn code_bytes() -> u64 {
    #[cfg(target_os = "linux")]
    return status_bytes("self", ["RssFile:"])[0];
    #[cfg(not(target_os = "linux"))]
    0
}

/// The resident size of this process and its workers now.
pub fn total_resident_bytes() -> u64 {
    resident_bytes() + workers::resident_bytes()
}

/// The largest resident size that this process and its workers have had together.
pub fn peak_resident_bytes() -> u64 {
    own_peak_bytes().max(workers::peak_bytes())
}

/// The largest resident size of this process alone.
#[cfg(target_os = "linux")]
pub fn own_peak_bytes() -> u64 {
    // getrusage would count the peak of the program that started this one.
    status_bytes("self", ["VmHWM:"])[0]
}

/// The largest resident size of this process alone.
#[cfg(not(target_os = "linux"))]
#[allow(unsafe_code)]
pub fn own_peak_bytes() -> u64 {
    // SAFETY: all zeros is a valid `rusage`, which the call fills.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as u64
    }
}

/// Has the allocator give large freed buffers back at once. Left alone, glibc keeps up to 64 MiB a thread,
/// which no plan can account for. It affects the whole process.
pub fn tighten_allocator() {
    let_allocator_keep(0);
}

/// Lets the allocator keep about `bytes` of freed buffers for each thread. A decoder that takes a new buffer for
/// every chunk then gets the same pages again, where fresh ones would cost more than the decoding.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(crate) fn let_allocator_keep(bytes: u64) {
    let bytes = bytes.clamp(4 << 20, 64 << 20) as i32;
    // SAFETY: these calls take only numbers, and glibc locks around them.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, bytes / 2);
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes);
        libc::malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn let_allocator_keep(_bytes: u64) {}

/// Names this run of the operating system. Files that were not flushed are safe only within one.
pub fn boot() -> String {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.map_or_else(|_| format!("{} {}", host(), System::boot_time()), |id| id.trim().to_owned())
}

/// The machine's name.
pub fn host() -> String {
    System::host_name().unwrap_or_default()
}

/// Names the set of processes among which a process number means one thing.
pub fn process_space() -> String {
    format!("{} {}", boot(), std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().display())
}

/// The space left on the disk that holds `path`, or would hold it.
pub fn free_space(path: &Path) -> u64 {
    let path = std::path::absolute(path).unwrap_or_default();
    let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_of_any_cgroup_above_holds() {
        let root = tempfile::tempdir().unwrap();
        let set = |file: &str, value: &str| std::fs::write(root.path().join(file), value).unwrap();
        let limit = || cgroup_limit(root.path(), "0::/job/step\n");
        std::fs::create_dir_all(root.path().join("job/step")).unwrap();
        set("job/step/memory.max", "max\n");
        set("job/step/memory.high", "max\n");
        assert_eq!(limit(), None);
        set("job/memory.max", "2000\n");
        assert_eq!(limit(), Some(2000));
        set("job/memory.high", "1000\n");
        assert_eq!(limit(), Some(1000));
    }
}
