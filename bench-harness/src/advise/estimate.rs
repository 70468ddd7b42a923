//! What a layout costs a mix, from the exact counts and a price for each thing counted. Pure.

use zarrsmith_converter::internals::{Counter, Layout, Prices};

use super::mix::{Operation, Task};
use crate::storage::{Flow, StorageModel, Traffic};

/// An array, and all that is known of the data and the machine.
#[derive(Clone, Copy)]
pub(super) struct Estimator<'a> {
    pub shape: &'a [u64],
    pub element_bytes: u64,
    /// For a store on the local disk.
    pub prices: Prices,
    /// Bytes stored over bytes decoded.
    pub compression: f64,
    /// The object store whose waits are added, if there is one.
    pub storage: Option<&'a StorageModel>,
}

/// What a task takes, as the mean over its positions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub seconds: f64,
    pub chunks: f64,
    pub requests: f64,
    /// Bytes decoded or rewritten, over bytes wanted or changed.
    pub amplification: f64,
    pub usd: f64,
}

/// What one operation takes on the local disk.
pub(super) struct Work {
    pub seconds: f64,
    traffic: Traffic,
    chunks: u64,
    amplification: f64,
}

impl Estimator<'_> {
    /// Prices to search with until the data has been measured. Only their proportions matter.
    pub fn usual_prices(workers: usize) -> Prices {
        Prices {
            workers: workers as u64,
            get: 8e-6,
            put: 150e-6,
            chunk: 8e-6,
            decoded_byte: 0.6e-9,
            encoded_byte: 2e-9,
            copied_byte: 0.2e-9,
        }
    }

    /// The mean time of an operation of the mix.
    pub fn mean_seconds(&self, layout: &Layout, tasks: &[Task]) -> f64 {
        tasks.iter().map(|task| task.share * self.task(layout, task, 1.0).seconds).sum()
    }

    /// The figures of one task, whose local work was measured to take `correction` times what the prices say.
    pub fn task(&self, layout: &Layout, task: &Task, correction: f64) -> Estimate {
        let share = 1.0 / task.operations.len() as f64;
        let mut mean = Estimate::default();
        for operation in &task.operations {
            let Work { seconds, traffic, chunks, amplification } = self.work(layout, operation);
            let local = correction * seconds;
            mean.seconds += share * self.storage.map_or(local, |model| model.seconds(&traffic, local));
            mean.usd += share * self.storage.map_or(0.0, |model| model.cost_usd(&traffic));
            mean.chunks += share * chunks as f64;
            mean.requests += share
                * [traffic.indexes, traffic.gets, traffic.puts]
                    .map(|it| it.requests as f64)
                    .iter()
                    .sum::<f64>();
            mean.amplification += share * amplification;
        }
        mean
    }

    pub fn work(&self, layout: &Layout, operation: &Operation) -> Work {
        let stored = |requests: u64, bytes: f64| Flow { requests, bytes: (bytes * self.compression) as u64 };
        match operation {
            Operation::Read(query) => {
                let count = Counter { layout, shape: self.shape, element_bytes: self.element_bytes }
                    .read(&query.region);
                let delivery =
                    count.wanted_bytes as f64 * self.prices.copied_byte / self.prices.workers as f64;
                Work {
                    seconds: self.prices.read(&count) + delivery,
                    traffic: Traffic {
                        indexes: Flow { requests: count.index_requests, bytes: count.index_bytes },
                        gets: stored(count.chunk_requests, count.decoded_bytes as f64),
                        puts: Flow::default(),
                    },
                    chunks: count.chunks,
                    amplification: count.decoded_bytes as f64 / count.wanted_bytes as f64,
                }
            }
            Operation::Write(edit) => {
                let counter = Counter { layout, shape: &edit.shape, element_bytes: self.element_bytes };
                let count = counter.write(&edit.regions);
                let bytes = count.object_bytes as f64;
                Work {
                    seconds: self.prices.write(&count, counter.chunk_bytes()),
                    traffic: Traffic {
                        indexes: Flow::default(),
                        gets: stored(
                            count.objects_fetched,
                            bytes * count.objects_fetched as f64 / count.objects as f64,
                        ),
                        puts: stored(count.objects, bytes),
                    },
                    chunks: count.chunks,
                    amplification: bytes / count.changed_bytes as f64,
                }
            }
        }
    }
}
