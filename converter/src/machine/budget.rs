//! Holds the memory budget where no plan does: while files are opened, and metadata is copied, written or parsed.
//!
//! Resident memory belongs to the process, so the budget is kept here and not handed to every parser. Where Python
//! runs several commands at once, they may take the sum of their budgets.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::MetadataSize;
use crate::{Error, Result, lock};

/// For the small allocations between two checks.
const MARGIN_BYTES: u64 = 4 << 20;
/// The program itself, and the smallest plan for chunks of the size that `auto` picks.
const USUAL_BYTES: u64 = 96 << 20;
/// Measuring takes system calls, so a measurement is used for this long.
const MEASUREMENT_LIFE: Duration = Duration::from_millis(5);

static STATE: Mutex<State> =
    Mutex::new(State { budgets: Vec::new(), highest: 0, command_bytes: 0, measured: None, code_bytes: None });

struct State {
    budgets: Vec<Budget>,
    /// The most that any check has asked for.
    highest: u64,
    /// What the largest metadata of any check needs. The check that fails may be about a smaller file.
    command_bytes: u64,
    /// The bytes in use at some time, with all that was granted since.
    measured: Option<(Instant, u64)>,
    /// The program code that was resident when the first plan was made.
    code_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Budget {
    /// What the user gave.
    given: u64,
    /// What the checks allow.
    allowed: u64,
    host_bytes: u64,
    threads: Option<usize>,
}

/// Keeps a budget in force until it is dropped.
#[must_use]
pub struct BudgetGuard(Budget);

/// Puts a budget in force. `host_bytes` of the process belong to the program that calls us.
pub(crate) fn enforce(given: u64, host_bytes: u64, threads: Option<usize>) -> BudgetGuard {
    // A budget that the bare program exceeds cannot be kept. Going on to the plan finds the exact one to advise.
    let is_hopeless = given < super::total_resident_bytes().saturating_sub(host_bytes) + MARGIN_BYTES;
    let mut state = lock(&STATE);
    let allowed = if is_hopeless && state.budgets.is_empty() { super::memory_limit() / 2 } else { given };
    let budget = Budget { given, allowed, host_bytes, threads };
    state.budgets.push(budget);
    state.measured = None;
    BudgetGuard(budget)
}

impl Drop for BudgetGuard {
    fn drop(&mut self) {
        let mut state = lock(&STATE);
        if let Some(position) = state.budgets.iter().position(|it| *it == self.0) {
            state.budgets.remove(position);
        }
        if state.budgets.is_empty() {
            (state.highest, state.command_bytes, state.code_bytes) = (0, 0, None);
        }
    }
}

impl State {
    fn allowed(&self) -> u64 {
        self.budgets.iter().map(|it| it.allowed).reduce(u64::saturating_add).unwrap_or(u64::MAX)
    }

    fn measure(&mut self) -> u64 {
        let host_bytes = self.budgets.iter().map(|it| it.host_bytes).min().unwrap_or(0);
        let in_use = super::total_resident_bytes().saturating_sub(host_bytes);
        self.measured = Some((Instant::now(), in_use));
        in_use
    }

    fn refusal(&self, file: &str, wanted: u64, size: &MetadataSize) -> Error {
        let budget = self.budgets.last().map_or(0, |it| it.given);
        let wanted = wanted.max(budget);
        let command_bytes = size.command_bytes().max(self.command_bytes);
        let needed = command_bytes.max(wanted.saturating_add(wanted / 4)).saturating_add(USUAL_BYTES);
        Error::Budget { file: file.into(), variable: String::new(), budget, needed }
    }
}

/// How many threads may compute where no plan decides it: as many as the user gave, or one for each core.
pub fn threads() -> usize {
    let given = lock(&STATE).budgets.iter().map(|it| it.threads).max().flatten();
    given.unwrap_or_else(super::cores)
}

/// The bytes that all our processes may still take. Without a budget in force there is no limit.
pub fn room() -> u64 {
    let mut state = lock(&STATE);
    state.allowed().saturating_sub(state.measure() + MARGIN_BYTES)
}

/// Fails unless `bytes` more fit the budget. The error advises a budget for a whole command on metadata of `size`.
pub fn require(file: &str, bytes: u64, size: &MetadataSize) -> Result<()> {
    let mut state = lock(&STATE);
    if state.budgets.is_empty() {
        return Ok(());
    }
    let allowed = state.allowed();
    let wanted = |in_use: u64| in_use.saturating_add(bytes).saturating_add(MARGIN_BYTES);
    let in_use = match state.measured {
        Some((time, in_use)) if time.elapsed() < MEASUREMENT_LIFE && wanted(in_use) <= allowed => in_use,
        _ => state.measure(),
    };
    let in_use = if wanted(in_use) <= allowed {
        in_use
    } else {
        super::tighten_allocator();
        state.measure()
    };
    if wanted(in_use) > allowed {
        return Err(state.refusal(file, wanted(in_use), size));
    }
    state.highest = state.highest.max(wanted(in_use));
    state.command_bytes = state.command_bytes.max(size.command_bytes());
    state.measured = state.measured.map(|(time, _)| (time, in_use.saturating_add(bytes)));
    Ok(())
}

/// The error for work that has found out by itself that it does not fit [`room`], as a worker process may.
pub fn refusal(file: &str, size: &MetadataSize) -> Error {
    lock(&STATE).refusal(file, 0, size)
}

/// The least budget under which every [`require`] of the running command would have passed. Zero while several
/// commands run, as their shares are not known.
pub(crate) fn highest_required() -> u64 {
    let state = lock(&STATE);
    if state.budgets.len() == 1 { state.highest } else { 0 }
}

/// The program code that has been paged in since the running command made its first plan. Each plan reserves room for
/// such code, and a later one must not count it twice, or it could be refused where the first was accepted.
pub(crate) fn code_bytes_since_first_plan() -> u64 {
    let (mut state, now) = (lock(&STATE), super::code_bytes());
    if state.budgets.is_empty() { 0 } else { now.saturating_sub(*state.code_bytes.get_or_insert(now)) }
}
