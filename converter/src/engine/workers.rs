//! Threads. Each lane works through tasks alone, and borrows whatever threads are idle for a large block.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use super::Observer;
use crate::model::block::Scratch;
use crate::{Error, Result, lock};

/// What the lanes of a stage share.
pub struct Workers<'a> {
    /// One for each thread that may still be started, which bounds both threads and memory.
    idle: Mutex<Vec<Scratch>>,
    observer: &'a dyn Observer,
    stopped: AtomicBool,
    first_error: Mutex<Option<Error>>,
}

/// One lane's thread, and its claim on the idle ones.
pub struct Crew<'a> {
    workers: &'a Workers<'a>,
    scratch: Scratch,
}

impl Workers<'_> {
    /// Calls `lane` on `lanes` threads, and gives the first error that any met.
    pub fn run(
        threads: usize,
        lanes: usize,
        observer: &dyn Observer,
        lane: impl Fn(&mut Crew<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let idle = Mutex::new((lanes..threads).map(|_| Scratch::default()).collect());
        let workers =
            Workers { idle, observer, stopped: AtomicBool::new(false), first_error: Mutex::new(None) };
        let run_lane = || {
            let mut crew = Crew { workers: &workers, scratch: Scratch::default() };
            workers.attempt(|| lane(&mut crew));
            lock(&workers.idle).push(crew.scratch);
        };
        thread::scope(|scope| {
            // The lanes that did start do the work of any that the system refuses.
            (1..lanes).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, run_lane)));
            run_lane();
        });
        lock(&workers.first_error).take().map_or(Ok(()), Err)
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

impl<'a> Crew<'a> {
    /// What all lanes share.
    pub fn workers(&self) -> &'a Workers<'a> {
        self.workers
    }

    /// Calls `work` for each number below `count`, on this thread and idle ones. Numbers are started in
    /// order, so one may wait for a lower one.
    pub fn share(&mut self, count: u64, work: impl Fn(u64, &mut Scratch) -> Result<()> + Sync) -> Result<()> {
        let (workers, next) = (self.workers, AtomicU64::new(0));
        let work_through = |scratch: &mut Scratch, before_each: &mut dyn FnMut(u64)| {
            workers.attempt(|| {
                while let Some(number) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&number| number < count)
                {
                    workers.check()?;
                    before_each(count - number - 1);
                    work(number, scratch)?;
                }
                Ok(())
            });
        };
        thread::scope(|scope| {
            let mut helpers = 0;
            work_through(&mut self.scratch, &mut |left| {
                while let Some(mut scratch) = (helpers < left).then(|| lock(&workers.idle).pop()).flatten() {
                    helpers += 1;
                    drop(thread::Builder::new().spawn_scoped(scope, move || {
                        work_through(&mut scratch, &mut |_| ());
                        lock(&workers.idle).push(scratch);
                    }));
                }
            });
        });
        workers.check()
    }
}
