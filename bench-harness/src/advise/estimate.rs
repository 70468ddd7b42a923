//! What a layout costs a mix, from the exact counts and the client's cost for each thing counted. Pure.

mod zarr_python;

use zarrsmith_converter::internals::{ClientCosts, Counter, Layout, ReadCount, Region};

use super::mix::{Operation, Task};
use crate::results::ClientName;
use crate::storage::{Flow, StorageModel, Traffic};
use crate::workload::Edit;

/// The seconds that our own writer, which makes all edits, spends on putting an object and on moving a byte of one.
const PUT: f64 = 150e-6;
const COPIED_BYTE: f64 = 0.2e-9;

/// An array, and all that is known of the data, the client and the machine.
#[derive(Clone, Copy)]
pub(super) struct Estimator<'a> {
    pub shape: &'a [u64],
    pub element_bytes: u64,
    pub client: ClientName,
    /// Whether shards may be credited with saving work. Recent zarr-python joins the requests to a shard, and recent
    /// xarray gives Dask a task for each shard. Earlier releases take every chunk on its own.
    pub gains_from_shards: bool,
    pub cores: u64,
    pub speeds: Speeds,
    /// Bytes stored over bytes decoded.
    pub compression: f64,
    /// The object store whose waits are added, if there is one.
    pub storage: Option<&'a StorageModel>,
}

/// The seconds that a codec takes on one core for a byte without compression.
#[derive(Clone, Copy)]
pub(super) struct Speeds {
    pub decoded_byte: f64,
    pub encoded_byte: f64,
}

impl Speeds {
    /// To search with until the data has been measured.
    pub const USUAL: Self = Self { decoded_byte: 0.7e-9, encoded_byte: 2e-9 };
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

/// What one operation takes.
struct Work {
    seconds: f64,
    traffic: Traffic,
    chunks: u64,
    amplification: f64,
}

/// Whether the client reads through zarr-python, where one thread does all but the decoding.
pub(super) fn uses_zarr_python(client: ClientName) -> bool {
    matches!(client, ClientName::Xarray | ClientName::Dask | ClientName::Zarr)
}

impl Estimator<'_> {
    /// The mean time of an operation of the mix.
    pub fn mean_seconds(&self, layout: &Layout, tasks: &[Task]) -> f64 {
        tasks.iter().map(|task| task.share * self.task(layout, task, 1.0).seconds).sum()
    }

    /// The time of one operation.
    pub fn seconds(&self, layout: &Layout, operation: &Operation) -> f64 {
        self.work(layout, operation, 1.0).seconds
    }

    /// The figures of one task, which was measured to take `correction` times its estimate. A client in Python is
    /// measured with the network's waits, and our own without them.
    pub fn task(&self, layout: &Layout, task: &Task, correction: f64) -> Estimate {
        let share = 1.0 / task.operations.len() as f64;
        let mut mean = Estimate::default();
        for operation in &task.operations {
            let Work { seconds, traffic, chunks, amplification } = self.work(layout, operation, correction);
            let requests = [traffic.indexes, traffic.gets, traffic.puts].map(|it| it.requests as f64);
            mean.seconds += share * seconds;
            mean.usd += share * self.storage.map_or(0.0, |model| model.cost_usd(&traffic));
            mean.chunks += share * chunks as f64;
            mean.requests += share * requests.iter().sum::<f64>();
            mean.amplification += share * amplification;
        }
        mean
    }

    fn costs(&self) -> ClientCosts {
        match self.client {
            ClientName::Xarray => ClientCosts::XARRAY,
            ClientName::Dask => ClientCosts::DASK,
            ClientName::Zarr => ClientCosts::ZARR,
            ClientName::Tensorstore => ClientCosts::TENSORSTORE,
            ClientName::Native => ClientCosts::NATIVE,
        }
    }

    fn work(&self, layout: &Layout, operation: &Operation, correction: f64) -> Work {
        match operation {
            Operation::Read(query) => self.read(layout, &query.region, correction),
            Operation::Write(edit) => self.write(layout, edit, correction),
        }
    }

    fn read(&self, layout: &Layout, region: &Region, correction: f64) -> Work {
        let count = Counter { layout, shape: self.shape, element_bytes: self.element_bytes }.read(region);
        let (seconds, traffic) = if uses_zarr_python(self.client) {
            let (seconds, traffic) = zarr_python::read(self, layout, region, &count);
            (correction * seconds, traffic)
        } else {
            let traffic = Traffic {
                indexes: Flow { requests: count.index_requests, bytes: count.index_bytes },
                gets: self.stored(count.chunk_requests, count.decoded_bytes as f64),
                puts: Flow::default(),
            };
            let local = self.threaded_read(&count);
            match self.client {
                ClientName::Native => (self.with_waits(&traffic, correction * local), traffic),
                _ => (correction * self.with_waits(&traffic, local), traffic),
            }
        };
        let amplification = count.decoded_bytes as f64 / count.wanted_bytes as f64;
        Work { seconds, traffic, chunks: count.chunks, amplification }
    }

    /// The work of a client that spreads all of it over the cores.
    fn threaded_read(&self, count: &ReadCount) -> f64 {
        let costs = self.costs();
        let chunk = if count.index_requests == 0 { costs.chunk } else { costs.chunk_in_shard };
        let indexes = count.index_requests as f64 * costs.shard + count.index_bytes as f64 * COPIED_BYTE;
        let chunks = count.chunks as f64 * chunk
            + count.decoded_bytes as f64 * (self.speeds.decoded_byte + costs.decoded_byte)
            + self.storage.map_or(0.0, |_| count.requests() as f64 * costs.request);
        costs.query
            + count.wanted_bytes as f64 * costs.wanted_byte
            + self.shared(indexes, count.index_requests)
            + self.shared(chunks, count.chunks)
    }

    fn write(&self, layout: &Layout, edit: &Edit, correction: f64) -> Work {
        let counter = Counter { layout, shape: &edit.shape, element_bytes: self.element_bytes };
        let (count, own) = (counter.write(&edit.regions), ClientCosts::NATIVE);
        let bytes = count.object_bytes as f64;
        let fetched = count.objects_fetched as f64 / count.objects.max(1) as f64;
        let objects =
            count.objects as f64 * (PUT + fetched * own.shard) + bytes * (1.0 + fetched) * COPIED_BYTE;
        let chunk = own.chunk_in_shard
            + counter.chunk_bytes() as f64 * (self.speeds.encoded_byte + fetched * self.speeds.decoded_byte);
        let local =
            self.shared(objects, count.objects) + self.shared(count.chunks as f64 * chunk, count.chunks);
        let traffic = Traffic {
            indexes: Flow::default(),
            gets: self.stored(count.objects_fetched, bytes * fetched),
            puts: self.stored(count.objects, bytes),
        };
        Work {
            seconds: self.with_waits(&traffic, correction * local),
            traffic,
            chunks: count.chunks,
            amplification: bytes / count.changed_bytes as f64,
        }
    }

    /// So many `requests`, which carry `bytes` once those are compressed.
    fn stored(&self, requests: u64, bytes: f64) -> Flow {
        Flow { requests, bytes: (bytes * self.compression) as u64 }
    }

    fn with_waits(&self, traffic: &Traffic, local_seconds: f64) -> f64 {
        self.storage.map_or(local_seconds, |model| model.seconds(traffic, local_seconds))
    }

    /// The time of `seconds` of work in equal `pieces`, each done by one core.
    fn shared(&self, seconds: f64, pieces: u64) -> f64 {
        seconds * pieces.div_ceil(self.cores) as f64 / pieces.max(1) as f64
    }
}
