//! How often a workload runs, and what its times come to.

use serde::Serialize;
use zarrsmith_converter::Result;

use crate::results::Timing;
use crate::storage::Traffic;

/// Repeats whose interquartile range is more than this share of their median are called noisy.
const NOISY_SPREAD: f64 = 0.25;
const FEWEST_TRUSTED_SAMPLES: usize = 3;

/// How workloads are placed and repeated. A round runs a workload once at each of its positions.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Protocol {
    /// Decides the positions.
    pub seed: u64,
    pub positions: usize,
    /// Rounds before the timed ones.
    pub warm_up: usize,
    /// Queries to time, rounded up to whole rounds.
    pub repeats: usize,
    /// No further round starts once a workload has taken this long.
    pub seconds_per_workload: f64,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { seed: 1, positions: 5, warm_up: 1, repeats: 15, seconds_per_workload: 1.0 }
    }
}

/// One run of a query or an edit.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub position: usize,
    pub seconds: f64,
    pub traffic: Traffic,
}

impl Protocol {
    /// The rounds of a workload that has time for all.
    pub(super) fn rounds(&self, positions: usize) -> usize {
        self.warm_up + self.repeats.div_ceil(positions)
    }

    /// The timed runs of a workload. If the warm-up uses up the time, its last round has to stand for them.
    pub(super) fn sample(
        &self,
        positions: usize,
        mut run: impl FnMut(usize) -> Result<Sample>,
    ) -> Result<Vec<Sample>> {
        let (mut samples, mut spent) = (Vec::new(), 0.0);
        for round in 0..self.rounds(positions) {
            if round <= self.warm_up {
                samples.clear();
            }
            for position in 0..positions {
                let sample = run(position)?;
                spent += sample.seconds;
                samples.push(sample);
            }
            if spent >= self.seconds_per_workload {
                break;
            }
        }
        Ok(samples)
    }
}

/// The statistics of `samples`, each of which took `seconds`.
pub fn timing(samples: &[Sample], seconds: impl Fn(&Sample) -> f64) -> Timing {
    let all = Sorted::new(samples.iter().map(&seconds));
    // Positions differ in cost, which is no noise. So each time is set against the others of its position.
    let usual = |position| {
        Sorted::new(samples.iter().filter(|it| it.position == position).map(&seconds)).quantile(0.5)
    };
    let usual: Vec<_> = (0..=samples.iter().map(|it| it.position).max().unwrap_or(0)).map(usual).collect();
    let relative = Sorted::new(samples.iter().map(|it| seconds(it) / usual[it.position]));
    Timing {
        latency_ms: 1e3 * all.quantile(0.5),
        ci_low_ms: None,
        ci_high_ms: None,
        p95_ms: 1e3 * all.quantile(0.95),
        spread: all.spread(),
        noisy: samples.len() < FEWEST_TRUSTED_SAMPLES || relative.spread() > NOISY_SPREAD,
        samples: samples.len(),
    }
}

struct Sorted(Vec<f64>);

impl Sorted {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    /// Interpolated as NumPy does by default.
    fn quantile(&self, share: f64) -> f64 {
        let place = share * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[place.floor() as usize], self.0[place.ceil() as usize]);
        below + (above - below) * place.fract()
    }

    fn spread(&self) -> f64 {
        (self.quantile(0.75) - self.quantile(0.25)) / self.quantile(0.5).max(f64::MIN_POSITIVE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples of a workload with two positions whose runs take these times.
    fn run(seconds_per_workload: f64, times: &[f64]) -> Vec<Sample> {
        let mut times = times.iter();
        let next =
            |position| Ok(Sample { position, seconds: *times.next().unwrap(), traffic: Traffic::default() });
        Protocol { repeats: 5, seconds_per_workload, ..Protocol::default() }.sample(2, next).unwrap()
    }

    #[test]
    fn the_warm_up_is_left_out_unless_it_uses_up_the_time() {
        let kept = |limit| {
            run(limit, &[9.0, 9.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
                .iter()
                .map(|it| it.seconds)
                .collect::<Vec<_>>()
        };
        assert_eq!(kept(99.0), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        assert_eq!(kept(19.0), [1.0, 2.0]);
        assert_eq!(kept(1.0), [9.0, 9.0]);
    }

    #[test]
    fn noise_is_what_differs_between_repeats_of_one_position() {
        let of = |times: &[f64]| timing(&run(99.0, times), |it| it.seconds);
        let steady = of(&[9.0, 9.0, 1.0, 3.0, 1.0, 3.0, 1.0, 3.0]);
        assert_eq!(
            steady,
            Timing { latency_ms: 2000.0, p95_ms: 3000.0, spread: 1.0, noisy: false, samples: 6, ..steady }
        );
        let shaky = of(&[9.0, 9.0, 1.0, 1.0, 2.0, 2.0, 3.0, 7.0]);
        assert_eq!((shaky.p95_ms, shaky.noisy), (6000.0, true));
    }
}
