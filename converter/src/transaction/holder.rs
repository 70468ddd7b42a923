//! The process that holds a lease, and whether it is alive.

use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::{lock, machine};

/// The tokens of this process's leases. It may outlive a lease that it could not give back.
static HELD: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Who holds a lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Holder {
    /// A name that no other lease has.
    pub token: String,
    pub host: String,
    /// Names the processes among which a process number means one thing: one boot of a machine or a container.
    process_space: String,
    pub process: u32,
    /// In ticks since the boot, which no change of the clock can move.
    started: Option<u64>,
}

/// Whether a process is a zombie, and when it started. Only Linux tells.
fn status(process: u32) -> Option<(bool, u64)> {
    let text = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The fields follow the program's name, which may hold anything: the state is the third, the start the 22nd.
    let mut fields = text.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()? == "Z", fields.nth(18)?.parse().ok()?))
}

impl Holder {
    /// This process, until [`Self::retire`] is called.
    pub fn new() -> Self {
        let process = std::process::id();
        let token = format!("{:016x}", RandomState::new().hash_one(process));
        lock(&HELD).push(token.clone());
        let started = status(process).map(|(_, started)| started);
        Self { token, host: machine::host(), process_space: machine::process_space(), process, started }
    }

    pub fn retire(&self) {
        lock(&HELD).retain(|token| *token != self.token);
    }

    /// None if this machine cannot tell.
    pub fn is_alive(&self) -> Option<bool> {
        if self.process_space != machine::process_space() {
            return None;
        }
        if self.process == std::process::id() {
            return Some(lock(&HELD).contains(&self.token));
        }
        if test_kill_process(Pid::from_raw(i32::try_from(self.process).ok()?)?) == Err(Errno::SRCH) {
            return Some(false);
        }
        match status(self.process)? {
            (true, _) => Some(false),
            (false, started) => (self.started == Some(started)).then_some(true),
        }
    }
}
