//! The machine that a study runs on.

use std::path::Path;

use sysinfo::{CpuRefreshKind, RefreshKind, System};
use zarrsmith_converter::internals::{cores, memory_limit};

use crate::results::Hardware;

const IN_MEMORY: &str = "tmpfs, in memory";

/// This machine, with the disk that holds `folder`.
pub fn describe(folder: &Path) -> Hardware {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    Hardware {
        cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).unwrap_or_default(),
        cores: cores(),
        memory_bytes: memory_limit(),
        os: System::long_os_version().unwrap_or_else(|| std::env::consts::OS.into()),
        disk: disk(folder).unwrap_or_else(|| "local disk".into()),
    }
}

fn disk(folder: &Path) -> Option<String> {
    let folder = std::path::absolute(folder).ok()?.ancestors().find_map(|it| it.canonicalize().ok())?;
    let mounts = std::fs::read_to_string("/proc/mounts").ok()?;
    let mounts = mounts.lines().filter_map(|line| line.split(' ').collect::<Vec<_>>().first_chunk().copied());
    let [_, _, kind] =
        mounts.filter(|[_, point, _]| folder.starts_with(point)).max_by_key(|[_, point, _]| point.len())?;
    Some(if kind == "tmpfs" { IN_MEMORY.into() } else { format!("{kind} file system") })
}

/// Whether `path` has no disk behind it.
pub fn is_in_memory(path: &Path) -> bool {
    disk(path).is_some_and(|disk| disk == IN_MEMORY)
}
