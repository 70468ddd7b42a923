//! Times a client in Python on stand-ins for the real store.
//!
//! A client's time depends on how many objects a query meets, in ways that change with its releases. So a query on the
//! small sample would say little. A stand-in has the variable's whole shape, but only the objects that the timed
//! queries touch, and those are links to the few that the sample fills.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use zarrsmith_converter::internals::{Layout, LocalStore, Region, volume};
use zarrsmith_converter::{Error, Observer, Result};

use super::estimate::Estimator;
use super::mix::{Operation, Task};
use super::sample::{NAME, SAMPLE_BYTES, Sample};
use crate::answer::go_on;
use crate::client::Client;
use crate::driver::{Driver, Opened};
use crate::workload::Query;

/// The time for all rounds. Each round times every read of every layout once.
const ALLOWANCE: Duration = Duration::from_secs(6);
const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 15;
const POSITIONS: usize = 5;
/// A query is cut short to take no longer than this.
const QUERY_SECONDS: f64 = 0.2;
/// Nothing is timed if a query cannot be cut to this. A layout that turns out so slow is timed no further.
const SLOW_SECONDS: f64 = 1.0;
const LARGEST_OBJECT_BYTES: u64 = 512 << 20;

/// One read workload on one layout.
struct Trial {
    task: usize,
    /// Each with its estimated seconds.
    queries: Vec<(Query, f64)>,
    /// Measured over estimated times.
    ratios: Vec<f64>,
}

/// For each layout and each of the `tasks` that reads, the measured time over the estimated one. The stores are
/// written below `folder`.
pub(super) fn corrections(
    driver: &mut Driver,
    sample: &Sample,
    layouts: &[(&Layout, Estimator<'_>)],
    tasks: &[Task],
    folder: &Path,
    observer: &dyn Observer,
) -> Result<Vec<Vec<Option<f64>>>> {
    let reads = layouts.len() * tasks.iter().filter(|it| !it.is_edit()).count();
    let longest = QUERY_SECONDS.min(2.0 * ALLOWANCE.as_secs_f64() / (FEWEST_ROUNDS * reads.max(1)) as f64);
    let planned = layouts.iter().map(|(layout, estimator)| plan(layout, estimator, tasks, longest));
    let planned = planned.collect::<Result<Vec<_>>>()?;

    let step = sample.array().bytes();
    observer.start("timing the client", (layouts.len() + MOST_ROUNDS) as u64 * step);
    let mut stores: Vec<(Opened, Vec<Trial>, Option<f64>)> = Vec::new();
    for (number, ((layout, estimator), trials)) in layouts.iter().zip(planned).enumerate() {
        let root = folder.join(format!("stand-in-{number}"));
        let regions = trials.iter().flat_map(|it| &it.queries).map(|(query, _)| &query.region);
        write(sample, estimator.shape, layout, regions, &root)?;
        stores.push((driver.open(&root, NAME, estimator.storage, observer)?, trials, None));
        observer.advance(step);
    }
    // The layouts take turns, so that a slow spell of the machine does not fall on one alone.
    let started = Instant::now();
    for round in 0..MOST_ROUNDS {
        for (opened, trials, slow_ratio) in &mut stores {
            for trial in trials {
                if slow_ratio.is_some() || (round >= FEWEST_ROUNDS && started.elapsed() > ALLOWANCE) {
                    break;
                }
                let (query, estimated) = &trial.queries[round % trial.queries.len()];
                let seconds = driver.run(opened, query, observer)?.seconds;
                // The very first query of a store may be slow for reasons of its own.
                let is_slow = seconds > SLOW_SECONDS * if round == 0 { 2.0 } else { 1.0 };
                *slow_ratio = is_slow.then_some(seconds / estimated);
                trial.ratios.push(seconds / estimated);
            }
        }
        observer.advance(step);
        go_on(observer)?;
    }
    let of_layout = |(_, trials, slow_ratio): (Opened, Vec<Trial>, Option<f64>)| {
        let mut corrections = vec![None; tasks.len()];
        for Trial { task, mut ratios, .. } in trials {
            ratios.sort_by(f64::total_cmp);
            corrections[task] = ratios.get(ratios.len().saturating_sub(1) / 2).copied().or(slow_ratio);
        }
        corrections
    };
    Ok(stores.into_iter().map(of_layout).collect())
}

/// The queries to time on `layout`, cut to about `longest` seconds.
fn plan(layout: &Layout, estimator: &Estimator<'_>, tasks: &[Task], longest: f64) -> Result<Vec<Trial>> {
    let too_long = |what: &str| Error::Usage(format!("{what}, so timing the client would take too long."));
    if volume(layout.object_shape()).saturating_mul(estimator.element_bytes) > LARGEST_OBJECT_BYTES {
        return Err(too_long("the objects are very large"));
    }
    let shortened = |mut query: Query| loop {
        let seconds = estimator.seconds(layout, &Operation::Read(query.clone()));
        let cells = layout.chunk_grid().cells(&query.region).shape;
        match (0..cells.len()).filter(|&axis| cells[axis] > 1).max_by_key(|&axis| cells[axis]) {
            Some(axis) if seconds > longest => query.region.shape[axis] /= 2,
            _ if seconds > SLOW_SECONDS => return Err(too_long("a single chunk is slow to read")),
            _ => return Ok((query, seconds)),
        }
    };
    let trial = |(task, it): (usize, &Task)| {
        let queries = it.operations.iter().take(POSITIONS).filter_map(|operation| match operation {
            Operation::Read(query) => Some(shortened(query.clone())),
            Operation::Write(_) => None,
        });
        Ok(Trial { task, queries: queries.collect::<Result<_>>()?, ratios: Vec::new() })
    };
    tasks.iter().enumerate().filter(|(_, it)| !it.is_edit()).map(trial).collect()
}

/// Writes a stand-in for an array of `shape` at `root`, with the objects that hold `regions`.
fn write<'a>(
    sample: &Sample,
    shape: &[u64],
    layout: &Layout,
    regions: impl Iterator<Item = &'a Region>,
    root: &Path,
) -> Result<()> {
    // Only whole objects can stand anywhere in the array.
    let (object, array) = (layout.object_shape(), sample.array());
    let mut counts: Vec<_> = array.shape.iter().zip(object).map(|(room, it)| (room / it).max(1)).collect();
    while array.bytes_of(volume(&counts).saturating_mul(volume(object))) > SAMPLE_BYTES
        && let Some(most) = counts.iter_mut().filter(|it| **it > 1).max()
    {
        *most /= 2;
    }
    let filled = sample.resized(counts.iter().zip(object).map(|(count, length)| count * length).collect());
    let store = Arc::new(LocalStore::new(root.to_path_buf()));
    filled.convert(layout, store.clone())?;

    let client = Client::open(store, filled.array(), layout)?;
    let originals = client.keys(&Region::whole(&filled.array().shape));
    let mut wanted: Vec<_> = regions.flat_map(|region| client.keys(region)).collect();
    wanted.sort();
    wanted.dedup();
    for (key, original) in wanted.iter().filter(|it| !originals.contains(it)).zip(originals.iter().cycle()) {
        let (from, to) = (root.join(original), root.join(key));
        // An object of nothing but fill is not stored.
        if from.exists() {
            to.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::hard_link(&from, &to))
                .map_err(Error::io("link", to.display()))?;
        }
    }
    set_shape(&root.join(NAME).join("zarr.json"), "/shape", shape)?;
    set_shape(&root.join("zarr.json"), &format!("/consolidated_metadata/metadata/{NAME}/shape"), shape)
}

fn set_shape(document: &Path, pointer: &str, shape: &[u64]) -> Result<()> {
    let rewrite = || {
        let mut json: Value = serde_json::from_slice(&fs::read(document)?)?;
        *json.pointer_mut(pointer).ok_or(std::io::ErrorKind::InvalidData)? = shape.into();
        fs::write(document, json.to_string())
    };
    rewrite().map_err(Error::io("write", document.display()))
}
