//! What a dataset's figures say: who wins each workload, and which layouts are the best trade-offs.

use std::fmt;

use super::units::Unit;
use crate::results::{Cache, Dataset, Read, Trial};

/// Where and how reads ran. Times compare within one condition only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition<'a> {
    pub storage: &'a str,
    pub cache: Cache,
    pub modelled: bool,
}

impl<'a> Condition<'a> {
    fn of(read: &'a Read) -> Self {
        Self { storage: &read.storage, cache: read.cache, modelled: read.modelled }
    }

    /// Those of a dataset, in the order they ran.
    pub fn all(dataset: &'a Dataset) -> Vec<Self> {
        distinct(dataset.trials.iter().flat_map(|trial| &trial.reads).map(Self::of))
    }

    /// The workloads that ran under this condition.
    pub fn workloads(self, dataset: &'a Dataset) -> Vec<&'a str> {
        let reads = dataset.trials.iter().flat_map(|trial| &trial.reads);
        distinct(reads.filter(|read| Self::of(read) == self).map(|read| read.workload.as_str()))
    }

    /// What `trial` measured for `workload` under this condition.
    pub fn read(self, trial: &'a Trial, workload: &str) -> Option<&'a Read> {
        trial.reads.iter().find(|read| read.workload == workload && Self::of(read) == self)
    }

    /// The median time of that read in milliseconds, if it has one.
    pub fn latency(self, trial: &'a Trial, workload: &str) -> Option<f64> {
        self.read(trial, workload).map(|read| read.timing.latency_ms).filter(|it| it.is_finite() && *it > 0.0)
    }

    /// The condition as part of a file's name.
    pub fn stem(self) -> String {
        format!("{}{}", self.storage, if self.cache == Cache::Cold { "-cold" } else { "" })
    }
}

impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.modelled {
            true => write!(f, "{} (modelled)", self.storage),
            false => write!(f, "{} ({} cache)", self.storage, self.cache.name()),
        }
    }
}

/// The first occurrence of each item, in order.
pub fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

/// Two workloads that pull a layout in different directions.
pub struct TradeOff<'a> {
    pub workloads: [&'a str; 2],
    /// The contestants that ran both, with their latencies.
    pub points: Vec<(&'a Trial, [f64; 2])>,
    /// The point whose worse time is the smallest multiple of the best for that workload.
    pub compromise: usize,
    /// The best time for each workload.
    best: [f64; 2],
}

impl<'a> TradeOff<'a> {
    /// None unless two contestants ran two workloads.
    pub fn new(dataset: &'a Dataset, condition: Condition<'a>) -> Option<Self> {
        let ran = condition.workloads(dataset);
        let workloads = match &dataset.trade_off {
            Some([first, second]) => [first.as_str(), second.as_str()],
            None if ran.contains(&"timeseries") && ran.contains(&"map") => ["timeseries", "map"],
            None => *ran.first_chunk()?,
        };
        let point = |trial| {
            Some((trial, [condition.latency(trial, workloads[0])?, condition.latency(trial, workloads[1])?]))
        };
        let points: Vec<_> = dataset.trials.iter().filter_map(point).collect();
        let best = [0, 1].map(|axis| points.iter().map(|it| it.1[axis]).fold(f64::MAX, f64::min));
        let lag = |index: &usize| (points[*index].1[0] / best[0]).max(points[*index].1[1] / best[1]);
        let compromise = (0..points.len()).min_by(|a, b| lag(a).total_cmp(&lag(b)))?;
        (points.len() > 1).then_some(Self { workloads, points, compromise, best })
    }

    /// Whether no other point is as fast at both workloads, and faster at one.
    pub fn is_unbeaten(&self, [x, y]: [f64; 2]) -> bool {
        !self.points.iter().any(|(_, other)| other[0] <= x && other[1] <= y && *other != [x, y])
    }

    fn sentence(&self) -> String {
        let (trial, times) = self.points[self.compromise];
        let [first, second] = self.workloads;
        let lags = [0, 1].map(|axis| times[axis] / self.best[axis]);
        if lags == [1.0; 2] {
            return format!("{} is the fastest for both {first} and {second}.", trial.layout.label);
        }
        let [one, other] = [0, 1].map(|axis| match lags[axis] {
            1.0 => format!("{} (the best)", Unit::Milliseconds.show(times[axis])),
            lag => format!("{} ({} the best)", Unit::Milliseconds.show(times[axis]), Unit::Times.show(lag)),
        });
        format!(
            "No layout is the fastest for both. The best compromise is {}: {one} for {first}, {other} for {second}.",
            trial.layout.label
        )
    }
}

/// The lowest and the highest of the contestants' figures.
pub fn extremes<'a>(
    dataset: &'a Dataset,
    figure: impl Fn(&'a Trial) -> Option<f64>,
) -> Option<[(&'a str, f64); 2]> {
    let all =
        || dataset.trials.iter().filter_map(|trial| Some((trial.layout.label.as_str(), figure(trial)?)));
    Some([all().min_by(|a, b| a.1.total_cmp(&b.1))?, all().max_by(|a, b| a.1.total_cmp(&b.1))?])
}

/// The finding in plain words, a paragraph for each condition and one for the costs beside reading.
pub fn findings(dataset: &Dataset) -> Vec<String> {
    let mut paragraphs: Vec<_> =
        Condition::all(dataset).into_iter().map(|it| on_reads(dataset, it)).collect();
    paragraphs.push(on_costs(dataset));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs
}

fn on_reads(dataset: &Dataset, condition: Condition<'_>) -> String {
    let trade_off = TradeOff::new(dataset, condition);
    let workloads = trade_off.as_ref().map_or_else(|| condition.workloads(dataset), |it| it.workloads.into());
    let mut sentences = Vec::new();
    for workload in workloads {
        let Some([(best, low), (worst, high)]) = extremes(dataset, |it| condition.latency(it, workload))
        else {
            continue;
        };
        let opening = if sentences.is_empty() { format!("On {condition}, the") } else { "The".into() };
        let time = Unit::Milliseconds.show(low);
        sentences.push(match high > low {
            true => format!(
                "{opening} {workload} query is fastest with {best}, at {time}; {worst} takes {} as long.",
                Unit::Times.show(high / low)
            ),
            false => format!("{opening} {workload} query takes {time} with {best}."),
        });
    }
    sentences.extend(trade_off.map(|it| it.sentence()));
    sentences.join(" ")
}

fn on_costs(dataset: &Dataset) -> String {
    let span = |opening: &str, unit: Unit, figure: &dyn Fn(&Trial) -> Option<f64>| {
        let [(least, low), (most, high)] = extremes(dataset, |it| it.layout.zarr_format.and(figure(it)))?;
        (high > low)
            .then(|| format!("{opening} from {} ({least}) to {} ({most}).", unit.show(low), unit.show(high)))
    };
    let mut sentences = vec![
        span("The number of objects runs", Unit::Count, &|it| Some(it.footprint.objects as f64)),
        span("The stores take", Unit::Bytes, &|it| Some(it.footprint.stored_bytes as f64)),
    ];
    for workload in distinct(dataset.trials.iter().flat_map(|it| &it.writes).map(|it| &it.workload)) {
        let rewritten =
            |it: &Trial| Some(it.writes.iter().find(|it| it.workload == *workload)?.bytes_rewritten);
        sentences.push(span(&format!("The {workload} edit rewrites"), Unit::Bytes, &rewritten));
    }
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
