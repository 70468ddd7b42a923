//! Threads. Each lane works through tasks alone, and borrows whatever threads are idle for a large block.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use super::Observer;
use crate::model::block::Scratch;
use crate::{Error, Result, lock};

/// What the lanes of a stage share.
pub struct ThreadPool<'a> {
    /// One for each thread that may still be started, which bounds both threads and memory.
    idle: Mutex<Vec<Scratch>>,
    observer: &'a dyn Observer,
    stopped: AtomicBool,
    first_error: Mutex<Option<Error>>,
}

/// A thread that works through tasks, and can borrow the idle threads of its pool.
pub struct Lane<'a> {
    pool: &'a ThreadPool<'a>,
    scratch: Scratch,
}

impl ThreadPool<'_> {
    /// Calls `work` on `lanes` threads, and gives the first error that any met.
    pub fn run(
        threads: usize,
        lanes: usize,
        observer: &dyn Observer,
        work: impl Fn(&mut Lane<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let idle = Mutex::new((lanes..threads).map(|_| Scratch::default()).collect());
        let pool =
            ThreadPool { idle, observer, stopped: AtomicBool::new(false), first_error: Mutex::new(None) };
        let run_lane = || {
            let mut lane = Lane { pool: &pool, scratch: Scratch::default() };
            pool.attempt(|| work(&mut lane));
            lock(&pool.idle).push(lane.scratch);
        };
        thread::scope(|scope| {
            // The lanes that did start do the work of any that the system refuses.
            (1..lanes).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, run_lane)));
            run_lane();
        });
        lock(&pool.first_error).take().map_or(Ok(()), Err)
    }

    /// Stops all threads if `work` fails or panics, as some may be waiting for it.
    fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                lock(&self.first_error).get_or_insert(error);
                self.stopped.store(true, Ordering::Release);
            }
            Err(panic) => {
                self.stopped.store(true, Ordering::Release);
                std::panic::resume_unwind(panic);
            }
        }
    }

    /// Fails once the run is to stop.
    pub fn check(&self) -> Result<()> {
        if self.stopped.load(Ordering::Acquire) || self.observer.cancelled() {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Reports progress.
    pub fn advance(&self, bytes: u64) {
        self.observer.advance(bytes);
    }
}

impl<'a> Lane<'a> {
    /// What all lanes share.
    pub fn pool(&self) -> &'a ThreadPool<'a> {
        self.pool
    }

    /// Calls `work` for each number below `count`, on this thread and idle ones. Numbers are started in
    /// order, so one may wait for a lower one.
    pub fn share(&mut self, count: u64, work: impl Fn(u64, &mut Scratch) -> Result<()> + Sync) -> Result<()> {
        let (pool, next) = (self.pool, AtomicU64::new(0));
        let work_through = |scratch: &mut Scratch, before_each: &mut dyn FnMut(u64)| {
            pool.attempt(|| {
                while let Some(number) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&number| number < count)
                {
                    pool.check()?;
                    before_each(count - number - 1);
                    work(number, scratch)?;
                }
                Ok(())
            });
        };
        thread::scope(|scope| {
            let mut helpers = 0;
            work_through(&mut self.scratch, &mut |left| {
                while let Some(mut scratch) = (helpers < left).then(|| lock(&pool.idle).pop()).flatten() {
                    helpers += 1;
                    drop(thread::Builder::new().spawn_scoped(scope, move || {
                        work_through(&mut scratch, &mut |_| ());
                        lock(&pool.idle).push(scratch);
                    }));
                }
            });
        });
        pool.check()
    }
}
