//! Hands out the batches of a block's shards so that threads seldom wait for each other.
//!
//! A shard takes its batches in order and one at a time, so threads that share one take turns at writing. Each thread
//! therefore gets a shard of its own while there are any left, and no more shards are begun than there are threads.

use std::sync::Mutex;

use crate::lock;

pub struct ShardQueue {
    /// How many batches each shard has.
    counts: Vec<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The shards before this one are begun, or have no batches.
    next_shard: usize,
    /// Those that have batches left to hand out.
    begun: Vec<Begun>,
}

struct Begun {
    shard: usize,
    next_batch: u64,
    threads: usize,
}

/// A batch that a thread works on until it drops this.
pub struct Assignment<'a> {
    queue: &'a ShardQueue,
    pub shard: usize,
    pub batch: u64,
}

impl ShardQueue {
    pub fn new(counts: Vec<u64>) -> Self {
        Self { counts, state: Mutex::default() }
    }

    /// How many batches there are in all.
    pub fn batches(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The next batch of the shard on which the fewest threads work. None once all are handed out.
    pub fn take(&self) -> Option<Assignment<'_>> {
        let State { next_shard, begun } = &mut *lock(&self.state);
        if begun.iter().all(|it| it.threads > 0) {
            *next_shard += self.counts[*next_shard..].iter().take_while(|&&count| count == 0).count();
            if *next_shard < self.counts.len() {
                begun.push(Begun { shard: *next_shard, next_batch: 0, threads: 0 });
                *next_shard += 1;
            }
        }
        let (position, chosen) = begun.iter_mut().enumerate().min_by_key(|(_, it)| it.threads)?;
        let (shard, batch) = (chosen.shard, chosen.next_batch);
        (chosen.next_batch, chosen.threads) = (batch + 1, chosen.threads + 1);
        if batch + 1 == self.counts[shard] {
            begun.remove(position);
        }
        Some(Assignment { queue: self, shard, batch })
    }
}

impl Drop for Assignment<'_> {
    fn drop(&mut self) {
        if let Some(begun) = lock(&self.queue.state).begun.iter_mut().find(|it| it.shard == self.shard) {
            begun.threads -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_keep_to_their_own_shards_until_none_is_left_to_begin() {
        let queue = ShardQueue::new(vec![2, 0, 5, 1]);
        let (mut threads, mut taken) = ([None, None], Vec::new());
        for turn in 0..queue.batches() as usize {
            threads[turn % 2] = None;
            let assignment = queue.take().unwrap();
            taken.push((assignment.shard, assignment.batch));
            threads[turn % 2] = Some(assignment);
        }
        assert_eq!(taken, [(0, 0), (2, 0), (0, 1), (2, 1), (3, 0), (2, 2), (2, 3), (2, 4)]);
        assert!(queue.take().is_none());
    }
}
