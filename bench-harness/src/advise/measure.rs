//! Times codecs and layouts on the sample, with the converter and the native client.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::prelude::*;
use zarrsmith_converter::internals::{Array, Layout, LocalStore, MemoryStore, Region, Store, volume};
use zarrsmith_converter::{Observer, Result};

use super::estimate::{Estimator, Speeds};
use super::mix::{Operation, Task};
use super::sample::Sample;
use crate::answer::{Reader, answer, go_on};
use crate::client::Client;
use crate::results::ClientName;

/// Each time is the least of this many, since other work on the machine only ever adds to one.
const ROUNDS: usize = 3;
/// The time for measuring, which all layouts and tasks share. A slow task is timed at fewer positions.
const ROUND_TIME: Duration = Duration::from_secs(2);
const FEWEST_POSITIONS: usize = 2;
/// How much of the sample is decoded to time a codec.
const DECODED_BYTES: u64 = 32 << 20;

/// What a codec or a layout made of the sample.
pub(super) struct Finding {
    /// Bytes stored over bytes decoded.
    pub compression: f64,
    /// Bytes stored over the bytes of the array.
    pub stored_share: f64,
}

/// The sample, converted.
struct Specimen {
    array: Array,
    layout: Layout,
    client: Client,
    finding: Finding,
    conversion_seconds: f64,
}

impl Specimen {
    /// Converts the sample of an array of `shape`, in the layout nearest to `layout` that fits the sample.
    fn new(sample: &Sample, shape: &[u64], layout: &Layout, store: Arc<dyn Store>) -> Result<Self> {
        let room = &sample.array().shape;
        let chunks: Vec<_> = layout.chunks.iter().zip(room).map(|(chunk, room)| *chunk.min(room)).collect();
        // Where the sample's edge is not the array's, half-empty chunks there would flatter the layout.
        let length =
            |axis: usize| room[axis] - if room[axis] < shape[axis] { room[axis] % chunks[axis] } else { 0 };
        let sample = sample.resized((0..room.len()).map(length).collect());
        let array = sample.array().clone();
        let shards = layout.shards.as_ref().map(|shards| {
            (0..room.len())
                .map(|axis| shards[axis].min(array.shape[axis]).next_multiple_of(chunks[axis]))
                .collect()
        });
        let layout = Layout::regular(chunks, shards, layout.codec);

        let report = sample.convert(&layout, store.clone())?;
        let stored = report.stored_bytes.unwrap_or(0) as f64;
        let padded: Vec<_> = array
            .shape
            .iter()
            .zip(&layout.chunks)
            .map(|(length, chunk)| length.next_multiple_of(*chunk))
            .collect();
        Ok(Self {
            finding: Finding {
                compression: stored / array.bytes_of(volume(&padded)) as f64,
                stored_share: stored / array.bytes() as f64,
            },
            client: Client::open(store, &array, &layout)?,
            conversion_seconds: report.seconds,
            array,
            layout,
        })
    }

    fn time(&self, operation: &Operation, observer: &dyn Observer) -> Result<f64> {
        match operation {
            Operation::Read(query) => seconds_of(|| answer(&self.client, &self.array, query, observer)),
            Operation::Write(edit) => {
                // An edit writes the sample's own values again, since they compress as real ones do.
                let read = |region| self.client.elements(region, self.array.data_type.size(), observer);
                let values: Vec<_> = edit.regions.iter().map(read).collect::<Result<_>>()?;
                seconds_of(|| self.client.edit(edit, &values))
            }
        }
    }
}

fn seconds_of<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    work().map(|_| started.elapsed().as_secs_f64())
}

/// The size of the sample in `layout`'s chunks and codec, and that codec's speeds.
pub(super) fn codec(
    sample: &Sample,
    estimator: &Estimator<'_>,
    layout: &Layout,
    observer: &dyn Observer,
) -> Result<(Finding, Speeds)> {
    let layout = Layout { shards: None, ..layout.clone() };
    let specimen = Specimen::new(sample, estimator.shape, &layout, Arc::new(MemoryStore::default()))?;
    let (array, grid) = (&specimen.array, specimen.layout.chunk_grid());
    let mut chunks: Vec<_> = grid.split(&Region::whole(&array.shape)).collect();
    let cores = estimator.cores.min(chunks.len() as u64);
    let chunk_bytes = array.bytes_of(volume(&specimen.layout.chunks));
    chunks.shuffle(&mut SmallRng::seed_from_u64(0));
    chunks.truncate(DECODED_BYTES.div_ceil(chunk_bytes) as usize);
    // Each chunk is timed alone, since so short a time is rarely interrupted in every round.
    let mut times = vec![f64::MAX; chunks.len()];
    for _ in 0..ROUNDS {
        for (chunk, least) in chunks.iter().zip(&mut times) {
            *least = least.min(seconds_of(|| specimen.client.visit(chunk, &|_, _| go_on(observer)))?);
        }
    }
    let speeds = Speeds {
        decoded_byte: times.iter().sum::<f64>() / (chunks.len() as u64 * chunk_bytes) as f64,
        encoded_byte: specimen.conversion_seconds * cores as f64 / array.bytes() as f64,
    };
    Ok((specimen.finding, speeds))
}

/// For each layout: its size, and for each task the measured time over the estimated one, both on the sample.
/// Reads are timed only if the advice is for the native client. The stores are written below `folder`.
pub(super) fn layouts(
    sample: &Sample,
    estimator: &Estimator<'_>,
    layouts: &[Layout],
    tasks: &[Task],
    folder: &Path,
    observer: &dyn Observer,
) -> Result<Vec<(Finding, Vec<f64>)>> {
    observer.start("measuring layouts", ((1 + ROUNDS) * layouts.len()) as u64 * sample.array().bytes());
    let advance = || {
        observer.advance(sample.array().bytes());
        go_on(observer)
    };
    let mut trials = Vec::new();
    for (number, layout) in layouts.iter().enumerate() {
        let store = Arc::new(LocalStore::new(folder.join(number.to_string())));
        trials.push((
            Specimen::new(sample, estimator.shape, layout, store)?,
            vec![Times::default(); tasks.len()],
        ));
        advance()?;
    }
    // The layouts take turns, so that a slow spell of the machine does not fall on one alone.
    let is_timed = |task: &Task| task.is_edit() || estimator.client == ClientName::Native;
    let allowance =
        ROUND_TIME / (layouts.len() * tasks.iter().filter(|it| is_timed(it)).count()).max(1) as u32;
    for _ in 0..ROUNDS {
        for (specimen, times) in &mut trials {
            times
                .iter_mut()
                .zip(tasks)
                .filter(|(_, task)| is_timed(task))
                .try_for_each(|(times, task)| times.round(specimen, task, allowance, observer))?;
            advance()?;
        }
    }
    let corrected = |(specimen, times): (Specimen, Vec<Times>)| {
        let on_sample = Estimator { shape: &specimen.array.shape, storage: None, ..*estimator };
        let correction = |Times(times): &Times| {
            let estimated = times.iter().map(|(operation, _)| on_sample.seconds(&specimen.layout, operation));
            let measured = times.iter().map(|(_, seconds)| seconds);
            if times.is_empty() { 1.0 } else { measured.sum::<f64>() / estimated.sum::<f64>() }
        };
        let corrections = times.iter().map(correction).collect();
        (specimen.finding, corrections)
    };
    Ok(trials.into_iter().map(corrected).collect())
}

/// The operations that were timed, each with its least time.
#[derive(Clone, Default)]
struct Times(Vec<(Operation, f64)>);

impl Times {
    /// The first round takes as many positions as its `allowance` permits, and later ones repeat those.
    fn round(
        &mut self,
        specimen: &Specimen,
        task: &Task,
        allowance: Duration,
        observer: &dyn Observer,
    ) -> Result<()> {
        for (operation, least) in &mut self.0 {
            *least = least.min(specimen.time(operation, observer)?);
        }
        let (started, is_first) = (Instant::now(), self.0.is_empty());
        for operation in task.operations.iter().filter(|_| is_first) {
            if self.0.len() >= FEWEST_POSITIONS && started.elapsed() > allowance {
                break;
            }
            let operation = operation.within(&specimen.array.shape);
            let seconds = specimen.time(&operation, observer)?;
            self.0.push((operation, seconds));
        }
        Ok(())
    }
}
