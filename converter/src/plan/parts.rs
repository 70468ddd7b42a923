//! A plan shared among processes: rounds that follow each other, each cut into parts of equal work.

use std::fmt;
use std::str::FromStr;

use super::{Pass, Plan, Stage};
use crate::{Error, Result};

/// One process's share of a stage: one of `count` equal shares, as in `3/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    index: u64,
    count: u64,
}

impl Part {
    /// More than any scheduler takes in one job.
    pub const MOST: u64 = 1_000_000;

    /// Schedulers count from 0 or from 1, so an `index` of `count` is the same as 0.
    pub fn new(index: u64, count: u64) -> Result<Self> {
        if !(1..=Self::MOST).contains(&count) || index > count {
            return Err(Error::Usage(format!(
                "write I/N, with N from 1 to {} and I from 0 to N-1 or from 1 to N",
                Self::MOST
            )));
        }
        Ok(Self { index: index % count, count })
    }

    /// Which share it is, from 0.
    pub fn index(self) -> u64 {
        self.index
    }

    /// How many shares there are.
    pub fn count(self) -> u64 {
        self.count
    }
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers =
            text.split_once('/').and_then(|(a, b)| a.trim().parse().ok().zip(b.trim().parse().ok()));
        let (index, count) = numbers.unwrap_or_default();
        Self::new(index, count)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl Pass {
    /// How many tasks have their middle in the first `fraction` of the pass.
    fn tasks_within(&self, fraction: f64) -> u64 {
        let (mut low, mut high) = (self.share.start, self.share.end);
        while low < high {
            let task = low.midpoint(high);
            let middle = self.bytes_before(task).midpoint(self.bytes_before(task + 1));
            (low, high) =
                if (middle as f64) < fraction * self.bytes as f64 { (task + 1, high) } else { (low, task) };
        }
        low
    }
}

impl Plan {
    /// The stages in groups. Within one, tasks may run in any order.
    pub fn rounds(&self) -> impl Iterator<Item = &[Stage]> {
        self.stages.chunk_by(|_, next| !next.waits)
    }

    /// One part of a round. The parts of one count hold each task once, and neighbouring tasks stay together.
    pub fn part(&self, round: &[Stage], part: Part) -> Self {
        let total: f64 = round.iter().flat_map(|stage| &stage.passes).map(|pass| pass.work).sum();
        let mut before = 0.0;
        let mut share_of = |pass: &Pass| {
            let cut = |index: u64| match index == part.count {
                true => pass.share.end,
                false => pass.tasks_within((total * index as f64 / part.count as f64 - before) / pass.work),
            };
            let share = cut(part.index)..cut(part.index + 1);
            before += pass.work;
            (!share.is_empty()).then(|| Pass { share, ..pass.clone() })
        };
        let stages = round
            .iter()
            .map(|stage| Stage { passes: stage.passes.iter().filter_map(&mut share_of).collect(), ..*stage })
            .filter(|stage| !stage.passes.is_empty());
        Self { stages: stages.collect(), ..*self }
    }
}
