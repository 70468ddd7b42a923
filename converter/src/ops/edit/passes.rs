//! The two passes of a change: one compares and writes nothing, and one rewrites the dirty objects.

use std::sync::{Mutex, PoisonError};

use super::array::LiveArray;
use super::compare::Comparison;
use super::documents;
use super::levels::{LevelDelta, Levels};
use super::patch::{Job, Placed, steps_of, with_steps};
use super::references::Duty;
use super::rewrite::{Rewrite, copy_bytes};
use super::{ArrayEdit, Delta, Edit, Incoming, Patch, Written};
use crate::Result;
use crate::engine::{Drain, Engine, Output, ScratchSpace};
use crate::layout::{Layout, Region};
use crate::lock;
use crate::model::{Encoding, volume};
use crate::plan::{BATCH_BYTES, Demand, Plan};
use crate::source::{ReadPath, Source};
use crate::store::icechunk::commit_bytes;
use crate::transaction::Backend;
use crate::zarr::manifest::ArrayManifest;
use crate::zarr::writer::{ChunkPacker, OpenShards, Target};

/// Arrays are compared this many at a time, so that only the manifests of dirty ones stay in memory.
pub(super) const ARRAYS_PER_PLAN: usize = 512;

/// An output that opens each drain with a closure.
struct Drains<'a, F: Fn(usize) -> Result<Box<dyn Drain + 'a>>>(F);

impl<'a, F: Fn(usize) -> Result<Box<dyn Drain + 'a>> + Sync> Output for Drains<'a, F> {
    fn open(&self, array: usize) -> Result<Box<dyn Drain + '_>> {
        self.0(array)
    }
}

impl Edit<'_> {
    /// Reads all of `patches` from `incoming`, and finds what they would change. It writes nothing.
    pub fn compare(&mut self, incoming: &Incoming, patches: Vec<Patch>) -> Result<Vec<Delta>> {
        let mut deltas = Vec::new();
        for batch in patches.chunks(ARRAYS_PER_PLAN) {
            batch.iter().try_for_each(|patch| self.prepare(patch.array))?;
            let compared = self.compare_batch(&incoming.values, batch)?;
            for Delta { patch, .. } in compared.iter().filter(|it| !it.has_dirty_chunks()) {
                if !self.touched.contains_key(&patch.array) {
                    self.manifests.remove(&patch.array);
                }
            }
            deltas.extend(compared);
        }
        Ok(deltas)
    }

    fn compare_batch(&self, source: &dyn Source, patches: &[Patch]) -> Result<Vec<Delta>> {
        let (mut jobs, mut owners, mut deltas) = (Vec::new(), Vec::new(), Vec::new());
        for (number, patch) in patches.iter().enumerate() {
            let mut delta = Delta::new(patch.clone(), self.stored.raw_chunks(patch.array).chunks);
            let stored = Region::whole(&self.stored.dataset().arrays[patch.array].shape);
            delta.first_new = if self.is_added(patch.array) { 0 } else { steps_of(&stored, patch.axis).end };
            let steps = steps_of(&patch.region, patch.axis);
            let old_steps = steps.start..steps.end.min(delta.first_new);
            let new_steps = steps.start.max(delta.first_new)..steps.end;
            for (steps, is_new) in
                [(old_steps, false), (new_steps, true)].into_iter().filter(|it| !it.0.is_empty())
            {
                let region =
                    patch.axis.map_or(patch.region.clone(), |axis| with_steps(&patch.region, axis, steps));
                let boxes = || patch.placements_in(&region).map(|it| it.region);
                if is_new {
                    boxes().for_each(|it| delta.mark_dirty_around(&it));
                }
                for region in
                    patch.stretches(&region, &delta.chunks, boxes().map(|it| steps_of(&it, patch.axis)))
                {
                    jobs.push(Job { source, patch, region });
                    owners.push((number, is_new));
                }
            }
            deltas.push(Mutex::new(delta));
        }
        let placed = Placed::new(self.stored.dataset(), jobs);
        let demand = |(job, &(_, is_new)): (usize, &(usize, bool))| {
            let demand = self.demand(&placed, job)?;
            // With nothing to compare with, the source is read in its own order.
            let chunks = if is_new { demand.access.grid.clone() } else { demand.chunks.clone() };
            Ok(Demand { objects: chunks.clone(), chunks, shard_bytes: 0, ..demand })
        };
        let demands = owners.iter().enumerate().map(demand).collect::<Result<_>>()?;
        let output = Drains(|job: usize| {
            let (live, (number, is_new)) = (self.live(&placed, job)?, owners[job]);
            let (region, encoding) = (&placed.jobs[job].region, Encoding::of(live.array, None));
            let comparison = Box::new(Comparison { live, region, is_new, encoding, delta: &deltas[number] });
            self.pointing(comparison, if is_new { Duty::CheckNew } else { Duty::Compare }, || {
                self.live(&placed, job)
            })
        });
        self.run(&placed, &self.plan(&placed, &[demands], 0, 0)?, &output, "comparing")?;
        Ok(deltas.into_iter().map(|it| it.into_inner().unwrap_or_else(PoisonError::into_inner)).collect())
    }

    /// Replaces the objects that have dirty chunks: those of `deltas` from `source`, then those of the `levels`.
    /// An array may have only one delta.
    pub(super) fn write(
        &mut self,
        source: &dyn Source,
        deltas: &[Delta],
        levels: Option<&Levels>,
    ) -> Result<()> {
        let mut all: Vec<_> = deltas.iter().map(|delta| (0, source, delta)).collect();
        if let Some(levels) = levels {
            let source_of =
                |it: &LevelDelta| if it.is_halved { &levels.source as &dyn Source } else { source };
            all.extend(levels.deltas.iter().map(|it| (usize::from(it.level), source_of(it), &it.delta)));
        }
        let (mut jobs, mut owners, mut boxes) = (Vec::new(), Vec::new(), Vec::new());
        for (number, &(_, source, delta)) in all.iter().enumerate().filter(|(_, it)| it.2.has_dirty_chunks())
        {
            let patch = &delta.patch;
            self.load_manifest(patch.array)?;
            let objects = self.stored.raw_chunks(patch.array).objects;
            for region in delta.dirty_stretches(&objects) {
                boxes.push((patch.array, objects.cells(&region)));
                jobs.push(Job { source, patch, region });
                owners.push(number);
            }
        }
        let placed = Placed::new(self.stored.dataset(), jobs);
        let mut by_level = vec![Vec::new(); all.last().map_or(0, |it| it.0 + 1)];
        for (job, &number) in owners.iter().enumerate() {
            by_level[all[number].0].push(self.demand(&placed, job)?);
        }
        // New shapes mean new documents, and a budget without room for those is refused before any write.
        let grows =
            all.iter().any(|(.., it)| it.patch.shape != self.stored.dataset().arrays[it.patch.array].shape);
        let objects = boxes.iter().map(|it| it.1.volume()).filter(|_| self.destination.is_repository());
        let plan = self.plan(
            &placed,
            &by_level,
            objects.fold(0, u64::saturating_add),
            if grows || self.intent.changes_metadata() { documents::editing_bytes(&self.size) } else { 0 },
        )?;
        let written: Vec<_> = all.iter().map(|_| Mutex::<Written>::default()).collect();
        if !self.options.dry_run {
            all.iter().try_for_each(|(.., delta)| self.resize(delta.patch.array, &delta.patch.shape))?;
            boxes
                .into_iter()
                .for_each(|(array, objects)| self.touched.entry(array).or_default().push(objects));
            (!self.touched.is_empty()).then(|| self.announce()).transpose()?;
            let output = Drains(|job: usize| {
                let (live, delta, written) =
                    (self.live(&placed, job)?, all[owners[job]].2, &written[owners[job]]);
                let live = LiveArray { compared: Some((delta, source.location())), ..live };
                let rewrite = Box::new(Rewrite { live, delta, written, shards: OpenShards::default() });
                self.pointing(rewrite, Duty::Write, || self.live(&placed, job))
            });
            self.run(&placed, &plan, &output, "writing")?;
        }
        for ((.., delta), written) in all.iter().zip(&written) {
            self.add_to_report(delta, *lock(written));
        }
        Ok(())
    }

    fn add_to_report(&mut self, delta: &Delta, written: Written) {
        let Patch { array, shape, region, .. } = &delta.patch;
        let path = &self.stored.dataset().arrays[*array].path;
        if delta.suspects > 0 {
            self.report.warnings.push(format!(
                "{path}: {} of the rewritten chunks had been changed by another tool, or damaged; their other values are kept as found, so check them with `zarrsmith verify SOURCE STORE`",
                delta.suspects
            ));
        }
        self.report.arrays.push(ArrayEdit {
            path: path.clone(),
            shape: shape.clone(),
            region: region.ranges().map(|range| [range.start, range.end]).collect(),
            candidate_chunks: delta.candidates(),
            dirty_chunks: delta.dirty,
            total_chunks: delta.chunks.cells(&Region::whole(shape)).volume(),
            written_objects: written.objects,
            written_bytes: written.bytes,
        });
    }

    /// Refuses an array that cannot be changed as it is.
    pub(super) fn prepare(&mut self, array: usize) -> Result<()> {
        self.layout(array)?;
        let recorded = self.load_manifest(array)?.map(|manifest| manifest.shape().to_vec());
        let found = &self.stored.dataset().arrays[array];
        match recorded.filter(|shape| *shape != found.shape) {
            Some(shape) => Err(self.refusal(
                format!(
                    "array {} has the shape {:?}, but {shape:?} in its manifest",
                    found.path, found.shape
                ),
                "If another tool has resized it, record it anew with `zarrsmith manifest --overwrite`.",
            )),
            None => Ok(()),
        }
    }

    /// Records the shape that an array will have. Its manifest, which ignores chunks outside the shape, gets the new
    /// documents.
    pub(super) fn resize(&mut self, array: usize, shape: &[u64]) -> Result<()> {
        let folder = self.stored.folder(array).to_owned();
        if shape != self.stored.dataset().arrays[array].shape
            || self.is_added(array)
            || self.intent.shapes.contains_key(&folder)
            || self.intent.amendments.attributes.iter().any(|it| it.0 == folder)
        {
            let documents = self.array_documents(&folder, shape)?;
            self.load_manifest(array)?.map(|manifest| manifest.describe(&documents)).transpose()?;
            self.intent.shapes.insert(folder, shape.to_vec());
            self.touched.entry(array).or_default();
        }
        Ok(())
    }

    fn layout(&self, array: usize) -> Result<Layout> {
        self.stored.layout_in_its_byte_order(array).ok_or_else(|| {
            let array = &self.stored.dataset().arrays[array];
            let problem = format!(
                "array {} has a type, order or codec that zarrsmith reads but does not write ({})",
                array.path,
                [array.data_type.to_string()]
                    .iter()
                    .chain(&array.storage.filters)
                    .cloned()
                    .collect::<Vec<_>>()
                    .join(", ")
            );
            self.refusal(problem, "Convert it to a new store, and change that.")
        })
    }

    fn live<'s>(&'s self, placed: &'s Placed<'_>, job: usize) -> Result<LiveArray<'s>> {
        let patch = placed.jobs[job].patch;
        let (found, is_added) = (&self.stored.dataset().arrays[patch.array], self.is_added(patch.array));
        let manifest = self.manifests.get(&patch.array).and_then(Option::as_ref);
        // The store's own fill value, since another tool may have chosen one that we would not.
        let fill = self.stored.fill_value(patch.array).filter(|_| !found.data_type.is_variable());
        let (layout, hash) =
            (self.layout(patch.array)?, manifest.map(ArrayManifest::hash).unwrap_or_default());
        Ok(LiveArray {
            array: &placed.dataset().arrays[job],
            store: &*self.store,
            raw: self.stored.raw_chunks(patch.array),
            old: Region::from_ranges(found.shape.iter().map(|&length| 0..if is_added { 0 } else { length })),
            packer: ChunkPacker::new(&found.data_type, layout.codec, fill.map(<[u8]>::to_vec), hash)
                .big_endian(layout.is_big_endian),
            fill: fill.map(<[u8]>::to_vec),
            patch,
            compared: None,
            is_added,
            layout,
            manifest,
        })
    }

    /// The memory that converting a job's box would take, with room for decoding and copying old chunks.
    fn demand<'s>(&self, placed: &'s Placed<'_>, index: usize) -> Result<Demand<'s>> {
        let (live, Job { patch, region, .. }) = (self.live(placed, index)?, &placed.jobs[index]);
        let (array, format) = (&placed.dataset().arrays[index], self.stored.format());
        let target =
            Target { index, array, layout: &live.layout, format, store: live.store, hash: live.packer.hash };
        let Demand { access, worker_bytes, shard_bytes, .. } =
            target.demand(placed.access(index, self.options.reader));
        let decoding = self.stored.access(patch.array, ReadPath::Parallel).scratch_bytes;
        let copying = live
            .layout
            .shards
            .as_ref()
            .map_or(0, |shard| array.bytes_of(volume(shard)).min(copy_bytes(live.store)));
        let worker_bytes =
            [decoding, copying, 2 * BATCH_BYTES].into_iter().fold(worker_bytes, u64::saturating_add);
        let (region, chunks, objects) = (region.clone(), live.raw.chunks.clone(), live.raw.objects.clone());
        Ok(Demand { region, worker_bytes, shard_bytes, ..Demand::new(index, array, access, chunks, objects) })
    }

    fn scratch(&self) -> ScratchSpace {
        let default = if self.options.dry_run {
            std::env::temp_dir()
        } else {
            self.destination.default_scratch(Backend::InPlace)
        };
        let name = if self.options.dry_run {
            format!("zarrsmith-dry-{}", std::process::id())
        } else {
            self.destination.scratch_name()
        };
        self.options.resources.scratch_space(&default, &name)
    }

    /// A repository's commit holds a reference to each of so many `objects`. `later_bytes` are needed once the plan
    /// has run.
    fn plan(
        &self,
        placed: &Placed<'_>,
        groups: &[Vec<Demand<'_>>],
        objects: u64,
        later_bytes: u64,
    ) -> Result<Plan> {
        let manifests: u64 = self.manifests.values().flatten().map(ArrayManifest::memory_bytes).sum();
        let reserved = manifests + commit_bytes(objects, false);
        let is_remote = self.store.is_remote() || placed.is_remote();
        let mut limits = self.options.resources.limits(&self.scratch(), is_remote, reserved);
        limits.memory_required = limits.memory_required.max(limits.memory_in_use + later_bytes);
        Plan::in_order(groups.iter().map(Vec::as_slice), &limits, &placed.location())
    }

    fn run(&self, source: &Placed<'_>, plan: &Plan, output: &dyn Output, label: &str) -> Result<()> {
        let guarded = self.transaction.as_ref().map(|it| self.scratch().guarded(it.guard()));
        let (scratch, observer) = (guarded.unwrap_or_else(|| self.scratch()), self.observer);
        let engine = Engine { source, reader: self.options.reader, scratch: &scratch, output, observer };
        scratch.clear().and_then(|()| engine.run(plan, label)).and(scratch.clear())
    }
}
