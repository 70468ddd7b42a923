//! The time and the memory of one pass. Times are rough nanoseconds, which only have to rank the choices.

use super::blocks::{MOST_OPEN_SHARDS, Tiling};
use super::{BATCH_BYTES, Demand, Limits, MIB, Needs, Pass, Sparse, Stage, scratch_piece_bytes};
use crate::layout::{Grid, Written, div_ceil};
use crate::model::volume;

/// For each byte that is encoded and stored, and each that is written to scratch or read from it.
const ENCODE_COST: f64 = 2.0;
pub const SCRATCH_COST: f64 = 0.5;
/// For each separate read of a scratch file, allowing for a disk that seeks; and the same in a bucket.
const FRAGMENT_COST: f64 = 60_000.0;
const REMOTE_FRAGMENT_COST: f64 = 10_000_000.0;
/// Keeps scratch files few, as cluster file systems are slow to make them.
const FILE_COST: f64 = 5_000_000.0;
const BLOCK_COST: f64 = 40_000.0;
/// For each byte of a block when it is first touched.
const PAGE_FAULT_COST: f64 = 0.2;
/// For each byte that passes through a block too large for the processor's cache.
const CACHE_MISS_COST: f64 = 0.05;
const CACHED_BLOCK_BYTES: u64 = 8 * MIB;

/// One pass that might be made.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub demand: &'a Demand<'a>,
    pub tiling: &'a Tiling,
    /// The blocks of the passes before and after, if there are any.
    pub from: Option<&'a Tiling>,
    pub to: Option<&'a Tiling>,
}

impl Candidate<'_> {
    /// What the pass needs with a chunk cache of the least size.
    pub fn needs(&self, limits: &Limits, threads: usize, lanes: usize) -> Needs {
        let Demand { array, access, .. } = self.demand;
        let piece = scratch_piece_bytes(limits.scratch_buffer_bytes).max(array.bytes_of(1));
        let cache = access.cached_chunk_bytes.map_or(0, |chunk| limits.chunk_cache.unwrap_or(chunk));
        // A piece from a bucket arrives in parts, which are then joined.
        let read = if self.from.is_some() { 2 * piece } else { access.scratch_bytes.saturating_add(cache) };
        let write = match self.to {
            Some(_) => piece + limits.scratch_buffer_bytes,
            None => self.demand.worker_bytes.saturating_add(self.demand.shard_bytes),
        };
        // The heap of strings doubles as it grows.
        let growth = if array.data_type.is_variable() { 2 } else { 1 };
        Needs {
            threads,
            lanes,
            interleaved: 1,
            block_bytes: array.bytes_of(volume(&self.tiling.shape)).saturating_mul(growth),
            lane_bytes: self.demand.shard_bytes.saturating_mul(self.tiling.open_shards),
            worker_bytes: read.saturating_add(write),
            reader_bytes: if self.from.is_some() { 0 } else { access.index_bytes },
        }
    }

    /// The quickest way to run the pass within `room`, with its time.
    pub fn cheapest(&self, limits: &Limits, room: u64) -> Option<(f64, Needs)> {
        let tasks = self.tiling.task_count;
        let most_lanes = tasks.min(MOST_OPEN_SHARDS / self.tiling.open_shards.max(1)).max(1) as usize;
        let halved =
            |most: usize| std::iter::successors(Some(most), |count| (*count > 1).then_some(count / 2));
        let most_lanes = if self.tiling.open_shards == 0 { tasks.min(1 << 20) as usize } else { most_lanes };
        let all = halved(limits.threads)
            .flat_map(|threads| halved(threads.min(most_lanes)).map(move |lanes| (threads, lanes)));
        let fitting =
            all.map(|(threads, lanes)| self.needs(limits, threads, lanes)).filter(|it| it.bytes(1) <= room);
        fitting.map(|needs| (self.time(&needs, limits), needs)).min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn time(&self, needs: &Needs, limits: &Limits) -> f64 {
        let Self { demand, tiling, .. } = *self;
        let bytes = tiling.bytes as f64;
        // How many threads are busy, on average, if a block has `cell`s to share out.
        let busy = |cell: &[u64]| {
            let batches =
                volume(&div_ceil(&tiling.shape, cell)).min(needs.block_bytes.div_ceil(BATCH_BYTES)) as f64;
            let share = needs.threads as f64 / needs.lanes as f64;
            needs.lanes as f64 * batches / ((batches / share).ceil() + if share > 1.0 { 0.3 } else { 0.0 })
        };
        let blocks = tiling.block_count as f64;
        let from_scratch = |other: &Tiling| {
            let (own, others) = (tiling.blocks.cells(&demand.region), other.blocks.cells(&demand.region));
            let along = own.shape.iter().zip(&others.shape).zip(&demand.region.shape);
            let fragments: f64 = along.map(|((a, b), length)| (a + b - 1).min(*length) as f64).product();
            let fragments = fragments * blocks / own.volume() as f64;
            let each = if limits.scratch_buffer_bytes == 0 { FRAGMENT_COST } else { REMOTE_FRAGMENT_COST };
            (bytes * SCRATCH_COST + fragments * each) / busy(&other.shape)
        };
        let read = match self.from {
            Some(before) => from_scratch(before),
            None => self.decoding_time() / busy(&demand.access.grid.largest_cell()),
        };
        let write = match self.to {
            Some(_) => (bytes * SCRATCH_COST + blocks * FILE_COST) / needs.lanes as f64,
            None => bytes * ENCODE_COST / busy(&demand.chunks.largest_cell()),
        };
        let misses = if needs.block_bytes > CACHED_BLOCK_BYTES { bytes * CACHE_MISS_COST } else { 0.0 };
        let faults = needs.block_bytes as f64 * needs.lanes as f64 * PAGE_FAULT_COST;
        // Threads can share a task, but processes cannot.
        let tasks = tiling.task_count;
        let idling = tasks.next_multiple_of(limits.processes) as f64 / tasks as f64;
        let overhead = blocks * BLOCK_COST / needs.lanes as f64 + (misses + faults) / needs.threads as f64;
        (read + write + overhead) * idling
    }

    fn decoding_time(&self) -> f64 {
        self.demand.written_bytes() as f64 * self.tiling.repeats * self.demand.access.cost
    }

    /// The time on one thread.
    fn work(&self) -> f64 {
        let (bytes, blocks) = (self.tiling.bytes as f64, self.tiling.block_count as f64);
        let read = self.from.map_or_else(|| self.decoding_time(), |_| bytes * SCRATCH_COST);
        read + bytes * self.to.map_or(ENCODE_COST, |_| SCRATCH_COST) + blocks * BLOCK_COST
    }

    /// The pass as a stage, with what is left of `room` for the library's chunk caches.
    pub fn stage(&self, mut needs: Needs, limits: &Limits, room: u64) -> Stage {
        let Self { demand, tiling, .. } = *self;
        let mut cache_bytes = 0;
        if let (None, Some(chunk_bytes)) = (self.from, demand.access.cached_chunk_bytes) {
            let least = limits.chunk_cache.unwrap_or(chunk_bytes);
            let most = (room.saturating_sub(needs.bytes(1)) / needs.threads as u64).saturating_add(least);
            let useful = self.chunks_read_again(needs.lanes).map(|chunks| chunks.saturating_mul(chunk_bytes));
            cache_bytes = limits.chunk_cache.or(useful.filter(|&bytes| bytes <= most).max()).unwrap_or(least);
            needs.worker_bytes = needs.worker_bytes.saturating_add(cache_bytes.saturating_sub(least));
        }
        let sparse = demand.written.as_ref().map(|written| Box::new(self.sparse(written)));
        let mut pass = Pass {
            array: demand.index,
            region: demand.region.clone(),
            tasks: tiling.tasks.clone(),
            blocks: tiling.blocks.clone(),
            from: self.from.map(|before| before.blocks.clone()),
            to: self.to.map(|next| next.blocks.clone()),
            cache_bytes,
            element_bytes: demand.array.data_type.size() as u64,
            bytes: sparse.as_ref().map_or(tiling.bytes, |it| self.bytes_in(&tiling.tasks, &it.tasks)),
            share: 0..0,
            work: self.work(),
            is_interleaved: false,
            sparse,
        };
        pass.share.end = pass.task_count();
        Stage { passes: vec![pass], needs, waits: self.from.is_some() }
    }

    fn sparse(&self, written: &Written) -> Sparse {
        let cells = |grid: &Grid| written.cells(grid, &self.demand.region);
        let staged = self.from.map(|before| cells(&before.blocks)).unwrap_or_default();
        Sparse {
            tasks: cells(&self.tiling.tasks),
            blocks: cells(&self.tiling.blocks),
            staged_bytes: self.from.map_or(0, |before| self.bytes_in(&before.blocks, &staged)),
            staged,
            fill: written.fill.clone(),
        }
    }

    /// The size of the cells of `grid` at these positions.
    fn bytes_in(&self, grid: &Grid, positions: &[u64]) -> u64 {
        let volumes = positions.iter().map(|&position| grid.cell_at(&self.demand.region, position).volume());
        self.demand.array.bytes_of(volumes.fold(0, u64::saturating_add))
    }

    /// For each axis along which blocks cut through chunks: how many chunks are read, in C order, before
    /// the next block along it wants the first of them again.
    fn chunks_read_again(&self, lanes: usize) -> impl Iterator<Item = u64> + '_ {
        let Self { demand, tiling, .. } = *self;
        let Grid(source) = &demand.access.grid;
        let all = demand.access.grid.cells(&demand.region).shape;
        let is_cut = move |axis: usize, length: u64| {
            let edges =
                tiling.blocks.0[axis].cells(&(demand.region.start[axis]..demand.region.start[axis] + length));
            let mut edges = edges.skip(1).take(64).map(|block| tiling.blocks.0[axis].start_of(block));
            edges.any(|edge| source[axis].start_of(source[axis].cell_of(edge)) != edge)
        };
        (0..all.len()).filter(move |&axis| is_cut(axis, demand.region.shape[axis])).map(move |cut_axis| {
            let in_block =
                |axis: usize| (tiling.shape[axis].div_ceil(source[axis].longest()) + 1).min(all[axis]);
            let counts: Vec<_> = (0..all.len())
                .map(|axis| if axis <= cut_axis { in_block(axis) } else { all[axis] })
                .collect();
            volume(&counts).saturating_mul(lanes as u64).min(volume(&all))
        })
    }
}
