//! The order in which the lanes of a stage get their tasks.

use std::sync::Arc;

use crate::Result;
use crate::layout::Region;
use crate::plan::Pass;

/// Hands out the tasks of a stage, opening each pass when it is reached. `T` is an open pass.
pub struct Queue<'a, T> {
    waiting: &'a [Pass],
    /// The passes that take turns now, each with the number of its next task.
    current: Vec<(&'a Pass, Arc<T>, u64)>,
}

impl<'a, T> Queue<'a, T> {
    pub fn new(passes: &'a [Pass]) -> Self {
        Self { waiting: passes, current: Vec::new() }
    }

    /// The next task with its pass. `open` gives none for a pass that has nothing left to do.
    pub fn next(&mut self, open: impl Fn(&'a Pass) -> Result<Option<T>>) -> Result<Option<(Arc<T>, Region)>> {
        while self.current.is_empty() {
            let Some(passes) = self.waiting.chunk_by(|_, next| next.is_interleaved).next() else {
                return Ok(None);
            };
            self.waiting = &self.waiting[passes.len()..];
            for pass in passes.iter().filter(|it| !it.share.is_empty()) {
                self.current.extend(open(pass)?.map(|opened| (pass, Arc::new(opened), pass.share.start)));
            }
        }
        // The pass that lags furthest along the first axis goes next.
        let tasks = self.current.iter().map(|(pass, _, number)| pass.task(*number)).enumerate();
        let Some((turn, task)) = tasks.min_by_key(|(_, task)| task.start.first().copied()) else {
            return Ok(None);
        };
        let (pass, opened, number) = &mut self.current[turn];
        let opened = opened.clone();
        *number += 1;
        if *number == pass.share.end {
            self.current.remove(turn);
        }
        Ok(Some((opened, task)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Grid;

    #[test]
    fn interleaved_passes_advance_together() {
        let pass = |array: usize, step: u64, is_interleaved: bool| Pass {
            array,
            region: Region::whole(&[4]),
            tasks: Grid::regular(&[step]),
            blocks: Grid::regular(&[step]),
            from: None,
            to: None,
            cache_bytes: 0,
            element_bytes: 1,
            bytes: 4,
            share: 0..4 / step,
            work: 1.0,
            is_interleaved,
            sparse: None,
        };
        let passes = [pass(0, 2, false), pass(1, 1, true), pass(2, 1, true), pass(3, 4, false)];
        let mut queue = Queue::new(&passes);
        let tasks = std::iter::from_fn(|| queue.next(|it| Ok(Some(it.array).filter(|&it| it != 2))).unwrap());
        let order: Vec<_> = tasks.map(|(array, task)| (*array, task.start[0])).collect();
        assert_eq!(order, [(0, 0), (1, 0), (1, 1), (0, 2), (1, 2), (1, 3), (3, 0)]);
    }
}
