//! Our times beside those of Nguyen et al. (2023), doi:10.1002/essoar.10511054.2.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use serde::Deserialize;

use zarrsmith_converter::Error;
use zarrsmith_converter::internals::Place;

use super::analysis::Condition;
use crate::results::{Dataset, Trial};

/// The authors' measurements, by their label for a layout.
#[derive(Default)]
pub struct Published {
    /// Seconds, by layout and task.
    reads: HashMap<(String, String), f64>,
    /// Hours.
    conversions: HashMap<String, f64>,
}

#[derive(Deserialize)]
struct Row {
    layout: String,
    task: String,
    wall_s: f64,
    rechunk_h: Option<f64>,
}

/// All that one dataset has in common with the published study.
pub struct Comparison<'a> {
    pub dataset: &'a Dataset,
    pub tasks: Vec<Task<'a>>,
    /// Their conversion time and ours in seconds, for each layout that has both.
    pub conversions: Vec<(&'a Trial, [f64; 2])>,
}

/// One task under one of our conditions.
pub struct Task<'a> {
    pub name: &'a str,
    pub condition: Condition<'a>,
    /// Their time and ours in milliseconds, for each layout that has both.
    pub pairs: Vec<[f64; 2]>,
}

impl Published {
    /// Reads a table with a row for each layout and task.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let refuse = |problem: &dyn ToString| {
            Place::file(path.display()).error(
                problem.to_string(),
                "Give a CSV file with the columns layout, task and wall_s, and optionally rechunk_h.",
            )
        };
        let mut reader =
            csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(path).map_err(|it| refuse(&it))?;
        let mut published = Self::default();
        for row in reader.deserialize() {
            let Row { layout, task, wall_s, rechunk_h } = row.map_err(|it| refuse(&it))?;
            if !rechunk_h.into_iter().chain([wall_s]).all(|time| time.is_finite() && time > 0.0) {
                return Err(refuse(&format!(
                    "a time of layout {layout}, task {task} is not a positive number"
                )));
            }
            published.conversions.extend(rechunk_h.map(|hours| (layout.clone(), hours)));
            if published.reads.insert((layout.clone(), task.clone()), wall_s).is_some() {
                return Err(refuse(&format!("layout {layout} has two rows for task {task}")));
            }
        }
        if published.reads.is_empty() { Err(refuse(&"it has no rows")) } else { Ok(published) }
    }

    /// None unless `dataset` ran one of their tasks on one of their layouts.
    pub fn compare<'a>(&self, dataset: &'a Dataset) -> Option<Comparison<'a>> {
        let trials =
            || dataset.trials.iter().filter_map(|it| Some((it, it.layout.published_layout.as_ref()?)));
        let mut tasks = Vec::new();
        for condition in Condition::all(dataset) {
            for name in condition.workloads(dataset) {
                let pair = |(trial, layout): (_, &String)| {
                    Some([
                        1e3 * self.reads.get(&(layout.clone(), name.into()))?,
                        condition.latency(trial, name)?,
                    ])
                };
                tasks.push(Task { name, condition, pairs: trials().filter_map(pair).collect() });
            }
        }
        tasks.retain(|task| !task.pairs.is_empty());
        let conversion = |(trial, layout): (&'a Trial, &String)| {
            Some((trial, [3600.0 * self.conversions.get(layout)?, trial.footprint.conversion_s?]))
        };
        let conversions = trials().filter_map(conversion).collect();
        (!tasks.is_empty()).then_some(Comparison { dataset, tasks, conversions })
    }
}

impl Task<'_> {
    /// Spearman's rank correlation of their times and ours. It needs three layouts, not all tied.
    pub fn correlation(&self) -> Option<Correlation> {
        rank_correlation(&self.pairs).map(|value| Correlation::of(value, self.pairs.len()))
    }
}

/// A rank correlation.
#[derive(Clone, Copy)]
pub struct Correlation {
    pub value: f64,
    /// Its 95% confidence interval, which needs four layouts.
    pub interval: Option<[f64; 2]>,
}

impl Correlation {
    /// Fisher's transformation, with the standard error of Bonett and Wright (2000).
    fn of(value: f64, layouts: usize) -> Self {
        let interval = (layouts > 3).then(|| {
            let reach = 1.96 * ((1.0 + value * value / 2.0) / (layouts - 3) as f64).sqrt();
            [-reach, reach].map(|step| (value.clamp(-1.0, 1.0).atanh() + step).tanh())
        });
        Self { value, interval }
    }
}

impl fmt::Display for Correlation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}", self.value)?;
        self.interval.map_or(Ok(()), |[low, high]| write!(f, " ({low:.2} to {high:.2})"))
    }
}

fn rank_correlation(pairs: &[[f64; 2]]) -> Option<f64> {
    // Values above less values below is the rank, centred and doubled, with ties sharing their mean rank.
    let ranks = |side: usize| -> Vec<f64> {
        let rank =
            |value: f64| pairs.iter().map(|other| f64::from(value.total_cmp(&other[side]) as i8)).sum();
        pairs.iter().map(|pair| rank(pair[side])).collect()
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (theirs, ours) = (ranks(0), ranks(1));
    let correlation = dot(&theirs, &ours) / (dot(&theirs, &theirs) * dot(&ours, &ours)).sqrt();
    (pairs.len() >= 3 && correlation.is_finite()).then_some(correlation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rank_correlation_handles_ties_as_scipy_does() {
        let pairs = [[1.0, 5.0], [2.0, 6.0], [3.0, 7.0], [4.0, 8.0], [5.0, 7.0]];
        assert!((rank_correlation(&pairs).unwrap() - 0.820_782_681_668_123_3).abs() < 1e-12);
        assert_eq!(rank_correlation(&[[1.0, 90.0], [2.0, 3.0], [70.0, 2.0]]), Some(-1.0));
        assert_eq!(rank_correlation(&[[1.0, 2.0], [2.0, 2.0], [3.0, 2.0]]), None);
    }

    #[test]
    fn the_interval_of_a_correlation_narrows_with_more_layouts() {
        let shown =
            [(0.9, 3), (0.9, 8), (0.9, 87), (1.0, 87)].map(|(it, n)| Correlation::of(it, n).to_string());
        assert_eq!(shown, ["0.90", "0.90 (0.41 to 0.99)", "0.90 (0.84 to 0.94)", "1.00 (1.00 to 1.00)"]);
    }
}
