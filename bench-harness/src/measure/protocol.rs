//! How often a workload runs, and what its times come to.

use std::time::Instant;

use serde::Serialize;
use zarrsmith_converter::Result;

use crate::results::Timing;
use crate::storage::Traffic;

/// Repeats whose interquartile range is more than this share of their median are called noisy.
const NOISY_SPREAD: f64 = 0.25;
/// But they are not, once there are so many that the median's interval lies within this many percent of it.
const TRUSTED_INTERVAL: f64 = 10.0;
/// Fewer times give no confidence interval.
const FEWEST_TRUSTED_SAMPLES: usize = 5;
/// A narrow interval of fewer times may be luck, and does not end the sampling.
const FEWEST_CONCLUSIVE_SAMPLES: usize = 10;
const USUAL_INTERVAL: f64 = 5.0;
const USUAL_MOST_SAMPLES: usize = 200;

/// How workloads are placed and repeated. A round runs a workload once at each of its positions.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Protocol {
    /// Decides the positions.
    pub seed: u64,
    pub positions: usize,
    /// Rounds before the timed ones.
    pub warm_up: usize,
    /// The most queries to time, rounded up to whole rounds.
    pub repeats: Option<usize>,
    /// Sampling ends once the median's confidence interval lies within so many percent of it.
    pub interval: Option<f64>,
    /// Queries to time, however long they take.
    pub min_samples: usize,
    /// Beyond those, no round starts once a workload has taken this long.
    pub seconds_per_workload: f64,
    /// The time for the whole study, which shortens that of each workload where it must.
    pub total_seconds: Option<f64>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self {
            seed: 1,
            positions: 5,
            warm_up: 1,
            repeats: None,
            interval: None,
            min_samples: 1,
            seconds_per_workload: 1.0,
            total_seconds: None,
        }
    }
}

/// One run of a query or an edit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub position: usize,
    pub seconds: f64,
    pub traffic: Traffic,
    /// How late the loopback server began its answers, all added up.
    pub late_seconds: f64,
}

impl Protocol {
    /// The interval that ends the sampling, in percent. Who gives only a number of repeats gets that number.
    pub fn wanted_interval(&self) -> Option<f64> {
        self.interval.or(self.repeats.is_none().then_some(USUAL_INTERVAL))
    }

    pub fn most_samples(&self) -> usize {
        self.repeats.unwrap_or(USUAL_MOST_SAMPLES.max(self.min_samples))
    }

    /// For opening a store, which has no positions. It is timed at least as often as a workload that has.
    pub(super) fn for_opening(&self) -> Self {
        Self { min_samples: self.min_samples.max(self.positions), ..*self }
    }

    /// The timed runs of a workload. If the warm-up uses up the time, its last round counts among them.
    pub(super) fn sample(
        &self,
        positions: usize,
        mut run: impl FnMut(usize) -> Result<Sample>,
    ) -> Result<Vec<Sample>> {
        let (mut samples, mut spent, started) = (Vec::new(), 0.0, Instant::now());
        let mut warm_up = self.warm_up;
        loop {
            for position in 0..positions {
                let sample = run(position)?;
                spent += sample.seconds;
                samples.push(sample);
            }
            // Checking an answer and emptying a cache take time too.
            let is_late = started.elapsed().as_secs_f64().max(spent) >= self.seconds_per_workload;
            if warm_up > 0 && !is_late {
                warm_up -= 1;
                samples.clear();
            } else if samples.len() >= self.most_samples()
                || (samples.len() >= self.min_samples && (is_late || self.is_conclusive(&samples)))
            {
                return Ok(samples);
            }
        }
    }

    fn is_conclusive(&self, samples: &[Sample]) -> bool {
        let is_within = |percent| Sorted::new(samples.iter().map(|it| it.seconds)).is_within(percent);
        samples.len() >= FEWEST_CONCLUSIVE_SAMPLES && self.wanted_interval().is_some_and(is_within)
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
        ci_low_ms: all.interval().map(|[low, _]| 1e3 * low),
        ci_high_ms: all.interval().map(|[_, high]| 1e3 * high),
        p95_ms: 1e3 * all.quantile(0.95),
        spread: all.spread(),
        noisy: samples.len() < FEWEST_TRUSTED_SAMPLES
            || (relative.spread() > NOISY_SPREAD && !all.is_within(TRUSTED_INTERVAL)),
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

    /// The 95% confidence interval of the median, from ranks alone, so that it holds for any distribution of times.
    /// Five values can only give their range, which covers 94%.
    fn interval(&self) -> Option<[f64; 2]> {
        let count = self.0.len();
        // The number of values below the true median is binomial. Logarithms keep its first terms from vanishing.
        let (mut ln_chance, mut tail, mut left_out) = (count as f64 * 0.5_f64.ln(), 0.0, 0);
        for below in 0..count / 2 {
            tail += ln_chance.exp();
            if tail > 0.025 {
                break;
            }
            left_out = below;
            ln_chance += ((count - below) as f64 / (below + 1) as f64).ln();
        }
        (count >= FEWEST_TRUSTED_SAMPLES).then(|| [self.0[left_out], self.0[count - 1 - left_out]])
    }

    /// Whether both ends of the interval lie within so many `percent` of the median.
    fn is_within(&self, percent: f64) -> bool {
        let median = self.quantile(0.5);
        self.interval()
            .is_some_and(|ends| ends.iter().all(|end| (end - median).abs() <= median * percent / 100.0))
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
        let next = |position| Ok(Sample { position, seconds: *times.next().unwrap(), ..Sample::default() });
        Protocol { repeats: Some(5), seconds_per_workload, ..Protocol::default() }.sample(2, next).unwrap()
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
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let ranks = |count: u32| Sorted::new((1..=count).map(f64::from)).interval();
        let known = [None, Some([1.0, 5.0]), Some([2.0, 9.0]), Some([6.0, 15.0]), Some([40.0, 61.0])];
        assert_eq!([4, 5, 10, 20, 100].map(ranks), known);
    }

    #[test]
    fn sampling_ends_at_the_interval_or_the_time_but_not_before_the_fewest_samples() {
        let count = |protocol: Protocol, times: [f64; 2]| {
            let mut times = times.into_iter().cycle();
            let next =
                |position| Ok(Sample { position, seconds: times.next().unwrap(), ..Sample::default() });
            protocol.sample(1, next).unwrap().len()
        };
        let patient = Protocol { warm_up: 0, seconds_per_workload: 90.0, ..Protocol::default() };
        assert_eq!(count(patient.clone(), [1.0, 1.04]), 10);
        assert_eq!(count(patient.clone(), [1.0, 2.0]), 60);
        assert_eq!(count(Protocol { interval: Some(50.0), ..patient.clone() }, [1.0, 2.0]), 10);
        assert_eq!(count(Protocol { repeats: Some(30), ..patient.clone() }, [1.0, 1.0]), 30);
        assert_eq!(count(Protocol { min_samples: 5, warm_up: 1, ..patient }, [99.0, 99.0]), 5);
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
