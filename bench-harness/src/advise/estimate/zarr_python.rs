//! The time of a read through zarr-python, which xarray and Dask use.
//!
//! It works on a few jobs at once. A job fetches one object, or parts of it, and then decodes them. The decoding runs
//! on all cores, and the rest under Python's global lock.

use zarrsmith_converter::internals::{Layout, ReadCount, Region};

use super::Estimator;
use crate::results::ClientName;
use crate::storage::{Flow, Traffic};

/// zarr-python's defaults: it fetches the ranges of a shard together over such a gap, up to such a size, and it has
/// so many requests to one shard in flight.
const GAP_BYTES: f64 = (1 << 20) as f64;
const JOINED_BYTES: f64 = (16 << 20) as f64;
const REQUESTS_PER_SHARD: f64 = 10.0;
/// It decodes no more chunks than this at once, whatever the cores.
const MOST_DECODERS: u64 = 10;

/// The jobs of one read, taken to be alike. All but `count` is for one of them.
struct Jobs {
    count: f64,
    chunks: f64,
    /// The client's own seconds, without the decoding and the requests.
    overhead: f64,
    /// The size of the index that it fetches first, if it does.
    index_bytes: Option<f64>,
    requests: f64,
    /// How many of those it has in flight.
    at_once: f64,
    stored_bytes: f64,
}

/// The seconds and the requests of reading `region`, which has that `count`.
pub(super) fn read(
    estimator: &Estimator<'_>,
    layout: &Layout,
    region: &Region,
    count: &ReadCount,
) -> (f64, Traffic) {
    let (costs, jobs) = (estimator.costs(), jobs(estimator, layout, region, count));
    let flow = |requests: f64, bytes: f64| Flow {
        requests: (jobs.count * requests).round() as u64,
        bytes: (jobs.count * bytes) as u64,
    };
    let traffic = Traffic {
        indexes: jobs.index_bytes.map_or_else(Flow::default, |bytes| flow(1.0, bytes)),
        gets: flow(jobs.requests, jobs.stored_bytes),
        puts: Flow::default(),
    };

    let is_dask = estimator.client == ClientName::Dask;
    let decoders = if is_dask { estimator.cores } else { estimator.cores.min(MOST_DECODERS) } as f64;
    let chunk_bytes = count.decoded_bytes as f64 / count.chunks as f64;
    let decoding = chunk_bytes * (estimator.speeds.decoded_byte + costs.decoded_byte);
    let requests = jobs.requests + f64::from(u8::from(jobs.index_bytes.is_some()));
    let gaps = (jobs.stored_bytes - jobs.chunks * chunk_bytes * estimator.compression).max(0.0);
    let overhead = jobs.overhead
        + (gaps + jobs.index_bytes.unwrap_or(0.0)) * super::COPIED_BYTE
        + estimator.storage.map_or(0.0, |_| requests * costs.request);
    let one = overhead + (jobs.chunks / decoders).ceil() * decoding;
    let all = jobs.count * overhead + (count.chunks as f64 / decoders).ceil() * decoding;

    let seconds = estimator.storage.map_or(all, |model| {
        let wait = jobs.index_bytes.map_or(0.0, |bytes| model.request_seconds(bytes))
            + (jobs.requests / jobs.at_once).ceil()
                * model.request_seconds(jobs.stored_bytes / jobs.requests);
        // Each of Dask's threads waits for the one job that it has.
        let lanes = if is_dask { estimator.cores as f64 } else { model.concurrency.into() };
        let waves = (jobs.count / lanes).ceil();
        let queued = jobs.count - (waves - 1.0) * lanes - 1.0;
        // Either the lanes are never idle, or the processor is not once the first answer has come.
        (waves * (wait + one) + queued * all / jobs.count).max(wait + all)
    });
    (costs.query + count.wanted_bytes as f64 * costs.wanted_byte + seconds, traffic)
}

fn jobs(estimator: &Estimator<'_>, layout: &Layout, region: &Region, count: &ReadCount) -> Jobs {
    let costs = estimator.costs();
    let (chunks, shards) = (count.chunks as f64, count.objects as f64);
    let chunk_bytes = count.decoded_bytes as f64 * estimator.compression / chunks;
    let plain = Jobs {
        count: chunks,
        chunks: 1.0,
        overhead: costs.chunk,
        index_bytes: None,
        requests: 1.0,
        at_once: 1.0,
        stored_bytes: chunk_bytes,
    };
    if layout.shards.is_none() {
        return plain;
    }
    let (each, index_bytes) = (chunks / shards, Some(count.index_bytes as f64 / shards));
    let in_turn = Jobs {
        count: shards,
        chunks: each,
        overhead: costs.shard + each * costs.chunk,
        index_bytes,
        requests: each,
        at_once: 1.0,
        stored_bytes: each * chunk_bytes,
    };
    match (estimator.gains_from_shards, estimator.client) {
        (false, ClientName::Dask) => Jobs { overhead: costs.chunk.max(costs.shard), index_bytes, ..plain },
        (false, _) => in_turn,
        (true, _) => {
            let joined = Jobs { overhead: costs.shard + each * costs.chunk_in_shard, ..in_turn };
            match ranges(layout, region, chunk_bytes) {
                None => Jobs { index_bytes: None, requests: 1.0, ..joined },
                Some((ranges, bytes)) => Jobs {
                    requests: (ranges * (bytes / JOINED_BYTES).ceil().max(1.0)).min(each),
                    at_once: REQUESTS_PER_SHARD,
                    stored_bytes: ranges * bytes,
                    ..joined
                },
            }
        }
    }
}

/// How many ranges a read of `region` takes of the average shard, and their size with the gaps. None if it takes
/// whole shards, which need no index.
fn ranges(layout: &Layout, region: &Region, chunk_bytes: f64) -> Option<(f64, f64)> {
    let (mut ranges, mut length, mut stride) = (1.0, 1.0, 1.0);
    for axis in (0..region.shape.len()).rev() {
        let (first, last) = (region.start[axis], region.start[axis] + region.shape[axis] - 1);
        let crossed = |length: u64| (last / length - first / length + 1) as f64;
        let (chunk, shard) = (layout.chunks[axis], layout.object_shape()[axis]);
        let chunks = crossed(chunk) / crossed(shard);
        if ranges == 1.0 && (stride - length) * chunk_bytes <= GAP_BYTES {
            length += (chunks - 1.0) * stride;
        } else {
            ranges *= chunks;
        }
        stride *= (shard / chunk) as f64;
    }
    let takes_all = |axis: usize| {
        let (chunk, shard) = (layout.chunks[axis], layout.object_shape()[axis]);
        let end = (region.start[axis] + region.shape[axis]).next_multiple_of(chunk);
        region.start[axis] % shard < chunk && end.is_multiple_of(shard)
    };
    (!(0..region.shape.len()).all(takes_all)).then_some((ranges, length * chunk_bytes))
}
