//! Shares a study's stated time among the workloads that are still to be timed.

use std::time::Instant;

/// What is left of a study. Trials that take longer than their share leave less to the later ones.
pub struct Schedule {
    started: Instant,
    total_seconds: Option<f64>,
    /// For each trial that is still to run, the last first: how many workloads it times.
    pending: Vec<usize>,
    /// The time that each finished trial took to convert.
    conversions: Vec<f64>,
}

impl Schedule {
    pub fn new(started: Instant, total_seconds: Option<f64>, mut pending: Vec<usize>) -> Self {
        pending.reverse();
        Self { started, total_seconds, pending, conversions: Vec::new() }
    }

    /// The seconds for each workload of the next trial, which are `wanted` at most.
    pub fn allowance(&self, wanted: f64) -> f64 {
        self.allowance_after(self.started.elapsed().as_secs_f64()).min(wanted)
    }

    fn allowance_after(&self, elapsed: f64) -> f64 {
        let Some(total) = self.total_seconds else { return f64::INFINITY };
        let conversion = self.conversions.iter().sum::<f64>() / self.conversions.len().max(1) as f64;
        let left = total - elapsed - conversion * self.pending.len() as f64;
        left.max(0.0) / self.pending.iter().sum::<usize>().max(1) as f64
    }

    pub fn finish_trial(&mut self, conversion_s: Option<f64>) {
        self.pending.pop();
        self.conversions.extend(conversion_s);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_workloads_share_what_conversions_and_earlier_ones_leave() {
        let mut schedule = Schedule::new(Instant::now(), Some(100.0), vec![4, 2, 4]);
        assert_eq!(schedule.allowance_after(0.0), 10.0);
        schedule.finish_trial(Some(5.0));
        assert_eq!([60.0, 99.0].map(|it| schedule.allowance_after(it)), [5.0, 0.0]);
    }
}
