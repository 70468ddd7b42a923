//! The two plans of a change.

use std::sync::{Mutex, PoisonError};

use super::array::LiveArray;
use super::compare::Comparison;
use super::documents;
use super::levels::{LevelDelta, Levels};
use super::patch::Placed;
use super::rewrite::{Rewrite, copy_bytes};
use super::{ArrayEdit, Delta, Edit, Incoming, Patch, Written};
use crate::Result;
use crate::engine::{Drain, Engine, Output, ScratchSpace};
use crate::layout::{Layout, Region};
use crate::lock;
use crate::model::volume;
use crate::plan::{BATCH_BYTES, Demand, Plan};
use crate::source::{ReadPath, Source};
use crate::transaction::Backend;
use crate::zarr::manifest::ArrayManifest;
use crate::zarr::writer::{ChunkPacker, OpenShards, Target};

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
        patches.iter().try_for_each(|patch| self.prepare(patch.array))?;
        let pairs = patches.iter().map(|patch| (&incoming.values as &dyn Source, patch));
        let placed = Placed::new(self.stored.dataset(), pairs.collect());
        let (mut demands, mut deltas) = (Vec::new(), Vec::new());
        for (index, patch) in patches.iter().enumerate() {
            let live = self.live(&placed, index, patch.array)?;
            let mut demand = self.demand(&placed, index, &live, patch, patch.region.clone());
            let mut delta = Delta::new(patch.clone(), live.raw.chunks.clone());
            if patch.region.intersect(&live.old).volume() == 0 {
                // There is nothing to compare with, so the source is read in its own order.
                delta.mark_dirty_around(&patch.region);
                demand.chunks = demand.access.grid.clone();
            }
            demands.push(Demand { objects: demand.chunks.clone(), shard_bytes: 0, ..demand });
            deltas.push(Mutex::new(delta));
        }
        let trusts_manifest = self.store.is_remote() && !self.options.reread;
        let output = Drains(|index: usize| {
            let (patch, delta) = (&patches[index], &deltas[index]);
            let live = self.live(&placed, index, patch.array)?;
            Ok(Box::new(Comparison { live, patch, delta, trusts_manifest }) as _)
        });
        self.run(&placed, &self.plan(&placed, &[demands])?, &output, "comparing")?;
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
        let pairs = all.iter().map(|(_, source, delta)| (*source, &delta.patch));
        let placed = Placed::new(self.stored.dataset(), pairs.collect());
        let (mut by_level, mut boxes) = (vec![Vec::new(); all.last().map_or(0, |it| it.0 + 1)], Vec::new());
        for (index, (level, _, delta)) in all.iter().enumerate() {
            let (Some(region), patch) = (delta.dirty_region(), &delta.patch) else { continue };
            let live = self.live(&placed, index, patch.array)?;
            boxes.push((patch.array, live.raw.objects.cells(&region)));
            by_level[*level].push(self.demand(&placed, index, &live, patch, region));
        }
        let plan = self.plan(&placed, &by_level)?;
        let written: Vec<_> = all.iter().map(|_| Mutex::<Written>::default()).collect();
        if !self.options.dry_run {
            all.iter().try_for_each(|(.., delta)| self.resize(delta.patch.array, &delta.patch.shape))?;
            boxes
                .into_iter()
                .for_each(|(array, objects)| self.touched.entry(array).or_default().push(objects));
            (!self.touched.is_empty()).then(|| self.announce()).transpose()?;
            let output = Drains(|index: usize| {
                let (delta, written) = (all[index].2, &written[index]);
                let live = self.live(&placed, index, delta.patch.array)?;
                Ok(Box::new(Rewrite { live, delta, written, shards: OpenShards::default() }) as _)
            });
            self.run(&placed, &plan, &output, "writing")?;
        }
        for ((.., delta), written) in all.iter().zip(&written) {
            self.note(delta, *lock(written));
        }
        Ok(())
    }

    fn note(&mut self, delta: &Delta, written: Written) {
        let Patch { array, shape, region, .. } = &delta.patch;
        let path = &self.stored.dataset().arrays[*array].path;
        if delta.suspects > 0 {
            self.report.warnings.push(format!(
                "{path}: {} of the rewritten chunks were not as the manifest has them, and their other values are kept as found",
                delta.suspects
            ));
        }
        self.report.arrays.push(ArrayEdit {
            path: path.clone(),
            shape: shape.clone(),
            region: region.ranges().map(|range| [range.start, range.end]).collect(),
            candidate_chunks: delta.candidates.volume(),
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
                "If another tool has resized it, record it anew with `zarrsmith manifest`.",
            )),
            None => Ok(()),
        }
    }

    /// Records the shape that an array will have, and has its manifest count chunks by it.
    pub(super) fn resize(&mut self, array: usize, shape: &[u64]) -> Result<()> {
        let folder = self.stored.folder(array).to_owned();
        if shape != self.stored.dataset().arrays[array].shape || self.record.shapes.contains_key(&folder) {
            let documents = documents::resized(&*self.store, &self.stored, &folder, shape)?;
            self.load_manifest(array)?.map(|manifest| manifest.describe(&documents)).transpose()?;
            self.record.shapes.insert(folder, shape.to_vec());
            self.touched.entry(array).or_default();
        }
        Ok(())
    }

    fn layout(&self, array: usize) -> Result<Layout> {
        self.stored.layout(array).ok_or_else(|| {
            let array = &self.stored.dataset().arrays[array];
            let problem = format!(
                "array {} has a type, byte order or codec that zarrsmith reads but does not write ({})",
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

    fn live<'s>(&'s self, placed: &'s Placed<'_>, index: usize, array: usize) -> Result<LiveArray<'s>> {
        let found = &self.stored.dataset().arrays[array];
        let (layout, manifest) = (self.layout(array)?, self.manifests.get(&array).and_then(Option::as_ref));
        // Another tool may have chosen it.
        let fill =
            self.stored.fill_value(array).filter(|_| !found.data_type.is_variable()).map(<[u8]>::to_vec);
        let hash = manifest.map(ArrayManifest::hash).unwrap_or_default();
        Ok(LiveArray {
            array: &placed.dataset().arrays[index],
            store: &*self.store,
            raw: self.stored.raw_chunks(array),
            old: Region::whole(&found.shape),
            packer: ChunkPacker::new(&found.data_type, layout.codec, fill, hash),
            layout,
            manifest,
        })
    }

    /// What a conversion of the array would need, and the old chunks besides.
    fn demand<'s>(
        &self,
        placed: &'s Placed<'_>,
        index: usize,
        live: &LiveArray<'_>,
        patch: &Patch,
        region: Region,
    ) -> Demand<'s> {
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
        let (chunks, objects) = (live.raw.chunks.clone(), live.raw.objects.clone());
        Demand { region, worker_bytes, shard_bytes, ..Demand::new(index, array, access, chunks, objects) }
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

    fn plan(&self, placed: &Placed<'_>, groups: &[Vec<Demand<'_>>]) -> Result<Plan> {
        let reserved = self.manifests.values().flatten().map(ArrayManifest::memory_bytes).sum();
        let limits = self.options.resources.limits(&self.scratch(), self.store.is_remote(), reserved);
        Plan::in_order(groups.iter().map(Vec::as_slice), &limits, &placed.location())
    }

    fn run(&self, source: &Placed<'_>, plan: &Plan, output: &dyn Output, label: &str) -> Result<()> {
        let guarded = self.transaction.as_ref().map(|it| self.scratch().guarded(it.guard()));
        let (scratch, observer) = (guarded.unwrap_or_else(|| self.scratch()), self.observer);
        let engine = Engine { source, reader: self.options.reader, scratch: &scratch, output, observer };
        scratch.clear().and_then(|()| engine.run(plan, label)).and(scratch.clear())
    }
}
