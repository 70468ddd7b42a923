//! What a dataset's figures say: who wins each workload, and which layouts are the best trade-offs.

use std::fmt;

use crate::results::{Cache, ClientName, Dataset, Read, Timing, Trial, Workload};

/// Who read, where and how. Times compare within one condition only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition<'a> {
    pub client: ClientName,
    pub storage: &'a str,
    pub cache: Cache,
    pub modelled: bool,
    pub simulated: bool,
}

impl<'a> Condition<'a> {
    pub fn of(read: &'a Read) -> Self {
        let Read { client, cache, modelled, simulated, .. } = *read;
        Self { client, storage: &read.storage, cache, modelled, simulated }
    }

    /// Those of a dataset. The clients that people use come first.
    pub fn all(dataset: &'a Dataset) -> Vec<Self> {
        let mut all = distinct(dataset.trials.iter().flat_map(|trial| &trial.reads).map(Self::of));
        all.sort_by_key(|it| it.client);
        all
    }

    /// The workloads that ran under this condition.
    pub fn workloads(self, dataset: &'a Dataset) -> Vec<&'a str> {
        let reads = dataset.trials.iter().flat_map(|trial| &trial.reads);
        distinct(reads.filter(|read| Self::of(read) == self).map(|read| read.workload.as_str()))
    }

    /// Those of them that read values.
    pub fn queries(self, dataset: &'a Dataset) -> Vec<&'a str> {
        self.workloads(dataset).into_iter().filter(|it| *it != Workload::OPEN).collect()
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
        let cold = if self.cache == Cache::Cold { "-cold" } else { "" };
        match self.client {
            ClientName::Native => format!("{}{cold}", self.storage),
            client => format!("{}{cold}-{client}", self.storage),
        }
    }

    /// The storage, and how its times came about.
    pub fn place(self) -> String {
        match (self.modelled, self.simulated) {
            (true, true) => format!("{} (simulated network)", self.storage),
            (true, false) => format!("{} (modelled)", self.storage),
            _ => format!("{} ({} cache)", self.storage, self.cache.name()),
        }
    }
}

impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.client {
            ClientName::Native => write!(f, "the native client on {}", self.place()),
            client => write!(f, "{client} on {}", self.place()),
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

/// The confidence interval of a median, or the median twice where samples were too few for one.
pub fn interval(timing: &Timing) -> [f64; 2] {
    [timing.ci_low_ms, timing.ci_high_ms].map(|end| end.unwrap_or(timing.latency_ms))
}

/// The fastest contestant at one workload.
pub struct Ranking<'a> {
    /// With its median time.
    pub best: (&'a Trial, f64),
    /// The others whose confidence interval overlaps the best one's.
    pub tied: Vec<&'a Trial>,
}

impl<'a> Ranking<'a> {
    /// None if nobody ran the workload under this condition.
    pub fn new(dataset: &'a Dataset, condition: Condition<'a>, workload: &str) -> Option<Self> {
        let [best, _] = extremes(dataset, |trial| condition.latency(trial, workload))?;
        let [_, reach] = interval(&condition.read(best.0, workload)?.timing);
        let is_tied = |trial: &&'a Trial| {
            !std::ptr::eq(*trial, best.0)
                && condition.read(trial, workload).is_some_and(|read| interval(&read.timing)[0] <= reach)
        };
        Some(Self { best, tied: dataset.trials.iter().filter(is_tied).collect() })
    }

    /// Whether `trial` is the best, or tied with it.
    pub fn leads(&self, trial: &Trial) -> bool {
        self.tied.iter().chain([&self.best.0]).any(|it| std::ptr::eq(*it, trial))
    }
}

/// The layout whose worst time is the smallest multiple of the fastest for that workload.
pub struct Compromise<'a> {
    pub trial: &'a Trial,
    /// The study's `trade_off`, or else every query.
    pub workloads: Vec<&'a str>,
    /// That multiple.
    pub lag: f64,
}

impl<'a> Compromise<'a> {
    /// None unless a layout ran all the workloads. The source is no layout that could be chosen.
    pub fn new(dataset: &'a Dataset, condition: Condition<'a>) -> Option<Self> {
        let workloads = match &dataset.trade_off {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => condition.queries(dataset),
        };
        let fastest = |workload| Some(extremes(dataset, |it| condition.latency(it, workload))?[0].1);
        let fastest: Vec<_> = workloads.iter().copied().map(fastest).collect::<Option<_>>()?;
        let lag = |trial: &'a Trial| {
            trial.layout.zarr_format?;
            let lags =
                workloads.iter().zip(&fastest).map(|(it, least)| Some(condition.latency(trial, it)? / least));
            lags.collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::max)
        };
        let [(trial, lag), _] = extremes(dataset, lag)?;
        Some(Self { trial, workloads, lag })
    }
}

/// The two workloads that pull a layout in different directions, if two ran.
pub fn opposed<'a>(dataset: &'a Dataset, condition: Condition<'a>) -> Option<[&'a str; 2]> {
    let ran = condition.queries(dataset);
    match &dataset.trade_off {
        Some([first, second]) => Some([first.as_str(), second.as_str()]),
        None if ran.contains(&"timeseries") && ran.contains(&"map") => Some(["timeseries", "map"]),
        None => ran.first_chunk().copied(),
    }
}

/// The contestants with the lowest and the highest figure.
pub fn extremes<'a>(
    dataset: &'a Dataset,
    figure: impl Fn(&'a Trial) -> Option<f64>,
) -> Option<[(&'a Trial, f64); 2]> {
    let all = || dataset.trials.iter().filter_map(|trial| Some((trial, figure(trial)?)));
    Some([all().min_by(|a, b| a.1.total_cmp(&b.1))?, all().max_by(|a, b| a.1.total_cmp(&b.1))?])
}
