//! The memory of our worker processes, which counts towards the budget and the reported peak.

use std::sync::Mutex;

use crate::lock;

static STATE: Mutex<State> = Mutex::new(State { pids: Vec::new(), peak_bytes: 0 });

struct State {
    pids: Vec<u32>,
    peak_bytes: u64,
}

/// Counts the memory of a child process as ours. Drop it before the process is ended, or its peak is lost.
#[must_use]
pub struct CountedProcess(u32);

impl CountedProcess {
    /// Starts counting the process with this number.
    pub fn new(pid: u32) -> Self {
        lock(&STATE).pids.push(pid);
        Self(pid)
    }
}

impl Drop for CountedProcess {
    fn drop(&mut self) {
        note_peak();
        lock(&STATE).pids.retain(|pid| *pid != self.0);
    }
}

/// What the workers hold now.
pub(super) fn resident_bytes() -> u64 {
    lock(&STATE).pids.iter().map(|&pid| private_bytes(pid).0).sum()
}

/// Records the size of this process now, plus the peaks of its workers. The kernel keeps no peak of such a sum, so
/// this is called wherever one is likely.
pub(crate) fn note_peak() {
    let mut state = lock(&STATE);
    if !state.pids.is_empty() {
        let workers: u64 = state.pids.iter().map(|&pid| private_bytes(pid).1).sum();
        state.peak_bytes = state.peak_bytes.max(super::resident_bytes() + workers);
    }
}

/// The greatest sum that was recorded.
pub(super) fn peak_bytes() -> u64 {
    note_peak();
    lock(&STATE).peak_bytes
}

/// A process's memory now and at its peak, without the code that it shares with us.
#[cfg(target_os = "linux")]
fn private_bytes(pid: u32) -> (u64, u64) {
    let [now, peak, files, shared] =
        super::status_bytes(pid, ["RssAnon:", "VmHWM:", "RssFile:", "RssShmem:"]);
    (now, peak.saturating_sub(files + shared).max(now))
}

/// A process's memory now, twice, since the system does not tell its peak.
#[cfg(not(target_os = "linux"))]
fn private_bytes(pid: u32) -> (u64, u64) {
    let now = super::with_process(pid, sysinfo::Process::memory).unwrap_or_default();
    (now, now)
}
