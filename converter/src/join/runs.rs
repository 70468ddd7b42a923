//! Where the steps of each file lie along one joined dimension.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Successive steps of one file that are successive in the series too.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub file: u32,
    /// The first step, counted in the series.
    pub start: u64,
    /// The same step, counted in the file.
    pub first: u64,
    pub length: u64,
}

impl Run {
    /// Its steps, counted in the series.
    pub fn steps(&self) -> Range<u64> {
        self.start..self.start + self.length
    }
}

/// By file, then by start. The runs of one file share no step, and those of different files may.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Runs(Vec<Run>);

impl Runs {
    pub fn all(&self) -> &[Run] {
        &self.0
    }

    pub fn of(&self, file: u32) -> &[Run] {
        &self.0[self.0.partition_point(|it| it.file < file)..self.0.partition_point(|it| it.file <= file)]
    }

    /// From the first step that a file gives to its last.
    pub fn extent(&self, file: u32) -> Option<Range<u64>> {
        let runs = self.of(file);
        Some(runs.first()?.start..runs.last()?.steps().end)
    }

    /// The index in `file` of a `step` of the series that it has.
    pub fn index_in(&self, file: u32, step: u64) -> u64 {
        let runs = self.of(file);
        let before = &runs[..runs.partition_point(|it| it.start <= step)];
        before.last().map_or(0, |run| run.first + (step - run.start))
    }
}

/// Collects runs, and makes one of those that continue each other.
#[derive(Default)]
pub(super) struct RunsBuilder {
    runs: Vec<Run>,
    /// The position of each file's latest run.
    latest: HashMap<u32, usize>,
}

impl RunsBuilder {
    pub fn add(&mut self, run: Run) {
        let latest = self.runs.last().filter(|it| it.file == run.file).map(|_| self.runs.len() - 1);
        match latest.or_else(|| self.latest.get(&run.file).copied()).map(|it| &mut self.runs[it]) {
            _ if run.length == 0 => {}
            Some(last) if (last.start + last.length, last.first + last.length) == (run.start, run.first) => {
                last.length += run.length;
            }
            _ => {
                self.latest.insert(run.file, self.runs.len());
                self.runs.push(run);
            }
        }
    }

    pub fn finish(mut self) -> Runs {
        self.runs.sort_unstable_by_key(|it| (it.file, it.start));
        self.runs.shrink_to_fit();
        Runs(self.runs)
    }
}
