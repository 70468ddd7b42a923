//! Shares a fixed amount of something among threads.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::lock;

/// A counting semaphore.
pub struct Permits {
    pub total: u64,
    taken: Mutex<u64>,
    freed: Condvar,
}

/// Gives its amount back when dropped.
#[must_use]
pub struct Permit<'a>(&'a Permits, u64);

impl Permits {
    pub fn new(total: u64) -> Self {
        Self { total: total.max(1), taken: Mutex::new(0), freed: Condvar::new() }
    }

    /// Waits until `amount`, which is at most the total, is free.
    pub fn take(&self, amount: u64) -> Permit<'_> {
        let waited = self.freed.wait_while(lock(&self.taken), |taken| *taken + amount > self.total);
        *waited.unwrap_or_else(PoisonError::into_inner) += amount;
        Permit(self, amount)
    }

    pub fn are_all_free(&self) -> bool {
        *lock(&self.taken) == 0
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *lock(&self.0.taken) -= self.1;
        self.0.freed.notify_all();
    }
}
