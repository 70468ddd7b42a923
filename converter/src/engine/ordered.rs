//! Work on many items at once, whose results are taken in order.

use std::sync::mpsc;

use crate::{Error, Result};

/// How many results a thread may have ready that have not been taken.
const RESULTS_AHEAD: usize = 2;

/// Calls `look` for each item on up to `threads` threads, and `take` with the results in order, on this one.
pub fn in_order<I: Sync, T: Send>(
    items: &[I],
    threads: usize,
    look: impl Fn(&I) -> Result<T> + Sync,
    mut take: impl FnMut(&I, T) -> Result<()>,
) -> Result<()> {
    let (threads, look) = (threads.min(items.len()), &look);
    if threads <= 1 {
        return items.iter().try_for_each(|item| take(item, look(item)?));
    }
    std::thread::scope(|scope| {
        let start = |first: usize| {
            let (sender, receiver) = mpsc::sync_channel(RESULTS_AHEAD);
            scope.spawn(move || {
                for result in items.iter().skip(first).step_by(threads).map(look) {
                    let has_failed = result.is_err();
                    if sender.send(result).is_err() || has_failed {
                        break;
                    }
                }
            });
            receiver
        };
        let receivers: Vec<_> = (0..threads).map(start).collect();
        for (item, receiver) in items.iter().zip(receivers.iter().cycle()) {
            // A thread hangs up early only if it panicked, which the scope then passes on.
            take(item, receiver.recv().map_err(|_| Error::Cancelled)??)?;
        }
        Ok(())
    })
}
