//! Shares a fixed amount of something among threads.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::lock;

/// A counting semaphore. Threads are served in order, and only those that are served are woken.
pub struct Permits {
    pub total: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    taken: u64,
    waiting: VecDeque<(u64, SyncSender<()>)>,
}

/// Gives its amount back when dropped.
#[must_use]
pub struct Permit<'a>(&'a Permits, u64);

impl Permits {
    pub fn new(total: u64) -> Self {
        Self { total: total.max(1), state: Mutex::default() }
    }

    /// Waits until `amount`, which is at most the total, is free.
    pub fn take(&self, amount: u64) -> Permit<'_> {
        let (sender, turn) = sync_channel(1);
        self.change(|state| state.waiting.push_back((amount, sender)));
        // The sender is dropped only when it is served.
        let _ = turn.recv();
        Permit(self, amount)
    }

    pub fn are_all_free(&self) -> bool {
        lock(&self.state).taken == 0
    }

    /// Makes a change, and serves those whom it lets go on.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let State { taken, waiting } = &mut *state;
        while let Some((amount, _sender)) = waiting.pop_front_if(|(amount, _)| *taken + *amount <= self.total)
        {
            *taken += amount;
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.taken -= self.1);
    }
}
