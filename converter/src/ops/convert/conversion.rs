//! All that is decided before a conversion writes: layouts, metadata, scratch space and the plan.

use std::sync::Arc;

use super::{ArrayReport, ConvertOptions, ConvertReport};
use crate::engine::ScratchSpace;
use crate::join::options_of_one_file;
use crate::layout::{Layout, LayoutOptions, Written, ZarrFormat};
use crate::machine::{MetadataSize, budget};
use crate::ops::verify;
use crate::plan::{Demand, Limits, Plan};
use crate::source::{ReadPath, Source};
use crate::store::{self, Store, icechunk};
use crate::transaction::journal::Journal;
use crate::transaction::{Backend, Destination, Recipe};
use crate::transform::derived::{Derivation, Derived};
use crate::transform::provenance::Provenance;
use crate::transform::{View, coordinate};
use crate::zarr::metadata::{self, Documents};
use crate::zarr::writer::{Ledger, Target};
use crate::{Error, Result};

/// A source and the store that it is to become.
pub(crate) struct Conversion<'a> {
    pub original: Arc<dyn Source>,
    /// What was selected of it.
    pub view: Arc<View>,
    pub source: Derived,
    pub options: &'a ConvertOptions,
    pub provenance: Provenance,
    pub layouts: Vec<Layout>,
    /// For each array, if none is omitted.
    pub objects: Vec<u64>,
    pub documents: Documents,
}

impl<'a> Conversion<'a> {
    pub fn new(original: Arc<dyn Source>, options: &'a ConvertOptions) -> Result<Self> {
        let join =
            original.joining().map(|it| it.options.clone()).or_else(|| options_of_one_file(&*original));
        let mut provenance =
            Provenance { selection: options.selection.clone(), join, ..Provenance::default() };
        let view = Arc::new(View::new(original.clone(), &options.selection)?);
        let source = Derived::choose(view.clone(), options.derivation(), &mut provenance)?;
        let (dataset, file) = (source.dataset(), source.location());
        let joined = original.joining().and_then(|it| it.dimension.as_deref());
        let joined = joined.iter().flat_map(|it| it.split(',')).map(str::to_owned).collect();
        let layout = &LayoutOptions { joined, ..options.layout.clone() };
        let layouts = source
            .layouts(Derivation { layout, ..options.derivation() })
            .map_err(|error| error.about(&file))?;
        if !dataset.unsupported.is_empty() && !options.skip_unsupported {
            return Err(Error::Unsupported { file, variables: dataset.unsupported.clone() });
        }
        Self::assemble(original, view, source, options, provenance, layouts)
    }

    /// The conversion for which [`Self::new`] has chosen `provenance` and `layouts`.
    pub fn restore(
        original: Arc<dyn Source>,
        options: &'a ConvertOptions,
        provenance: Provenance,
        layouts: Vec<Layout>,
    ) -> Result<Self> {
        let view = Arc::new(View::new(original.clone(), &provenance.selection)?);
        let source = Derived::new(view.clone(), &provenance)?;
        Self::assemble(original, view, source, options, provenance, layouts)
    }

    fn assemble(
        original: Arc<dyn Source>,
        view: Arc<View>,
        source: Derived,
        options: &'a ConvertOptions,
        provenance: Provenance,
        layouts: Vec<Layout>,
    ) -> Result<Self> {
        let (dataset, size) = (source.dataset(), MetadataSize::of(source.dataset()));
        budget::require(&source.location(), size.document_bytes(), &size)?;
        let documents =
            metadata::documents(dataset, &layouts, options.layout.format, serde_json::json!(provenance))?;
        let objects =
            dataset.arrays.iter().zip(&layouts).map(|(array, layout)| layout.objects(&array.shape)).collect();
        Ok(Self { original, view, source, options, provenance, layouts, objects, documents })
    }

    /// The same as `destination` takes it. A repository has no consolidated metadata: its snapshot is such a copy
    /// already, and other writers would leave ours out of date.
    pub fn suited_to(mut self, destination: &Destination) -> Result<Self> {
        if destination.is_repository() {
            if self.options.layout.format == ZarrFormat::V2 {
                let problem = "an Icechunk repository takes only Zarr v3. Leave out --zarr-format 2.";
                return Err(Error::Usage(problem.into()).about(destination.location()));
            }
            self.documents.remove_consolidated();
        }
        Ok(self)
    }

    pub fn target(&'a self, index: usize, store: &'a dyn Store) -> Target<'a> {
        let array = &self.source.dataset().arrays[index];
        let (format, hash) = (self.options.layout.format, self.options.hash);
        Target { index, array, layout: &self.layouts[index], format, hash, store }
    }

    /// Why an array's chunks cannot be copied as they are.
    fn copy_obstacle(&self, index: usize) -> Option<String> {
        let (storage, layout) = (&self.source.dataset().arrays[index].storage, &self.layouts[index]);
        let access = self.source.access(index, self.options.reader);
        let is_aligned =
            storage.chunks.as_ref() == Some(&layout.chunks) && access.grid == layout.chunk_grid();
        storage.no_copy.clone().or(match access.path {
            _ if storage.chunks.is_none() => Some("the source has no chunks".into()),
            ReadPath::Library => Some("only the library reads it".into()),
            ReadPath::Parallel => (!is_aligned).then(|| "its chunks are not the source's".into()),
        })
    }

    pub fn copies(&self, index: usize) -> bool {
        self.options.layout.keeps_codec && self.copy_obstacle(index).is_none()
    }

    /// The user's folder or bucket, or else the destination's own place.
    pub fn scratch(&self, destination: &Destination, backend: Backend) -> Result<ScratchSpace> {
        let (resources, name) = (&self.options.resources, destination.scratch_name());
        let space = resources.scratch_space(&destination.default_scratch(backend), &name);
        let Some(url) = resources.scratch_url() else { return Ok(space) };
        Ok(space.kept_in(store::open_bucket(&store::below(url, &name), &self.options.remote)?))
    }

    /// A plan for so many `processes`, each with the resources of the options.
    pub fn plan(&self, store: &Arc<dyn Store>, scratch: &ScratchSpace, processes: u64) -> Result<Plan> {
        self.source.attach_unpublished(store, &self.documents)?;
        let demands =
            (0..self.layouts.len()).map(|it| self.demand(it, &**store)).collect::<Result<Vec<_>>>()?;
        let is_remote = store.is_remote() || self.original.is_remote() || scratch.store().is_remote();
        let mut limits =
            self.options.resources.limits(scratch, is_remote, Journal::memory_bytes(&self.objects));
        if store.snapshot().is_some() {
            let commit =
                icechunk::commit_bytes(self.objects.iter().copied().fold(0, u64::saturating_add), true);
            limits.memory_required = limits.memory_required.max(limits.memory_in_use + commit);
        }
        let plan = self.source.plan(&demands, &Limits { processes, ..limits });
        if !self.options.verify {
            return plan;
        }
        // The proof must not be refused after the store is written, and an advised budget must hold both.
        match (plan, verify::require_room(&self.source, demands, &self.layouts, &limits)) {
            (Err(first @ Error::Budget { needed, .. }), Err(second @ Error::Budget { needed: more, .. })) => {
                Err(if more > needed { second } else { first })
            }
            (plan, proof) => {
                let plan = plan?;
                Ok(Plan { memory_bytes: plan.memory_bytes.max(proof?), ..plan })
            }
        }
    }

    fn demand<'s>(&'s self, index: usize, store: &'s dyn Store) -> Result<Demand<'s>> {
        let access = self.source.access(index, self.options.reader);
        let shares_files = self.original.joining().is_some() && access.path == ReadPath::Parallel;
        Demand { shares_files, ..self.target(index, store).demand(access) }.skipping(|| self.written(index))
    }

    /// What the source has written of an array, if all else is the store's fill value and so needs no chunk.
    fn written(&self, index: usize) -> Result<Option<Written>> {
        let fill = metadata::fill_value(&self.source.dataset().arrays[index], self.options.layout.format);
        let Some(fill) = fill else { return Ok(None) };
        Ok(self.source.written(index, self.options.reader)?.filter(|it| it.fill == fill))
    }

    /// Whether `journal` has every object of an array, but for those that hold nothing written.
    pub fn is_complete(&self, index: usize, journal: &Journal) -> Result<bool> {
        if journal.tally(index).finished == self.objects[index] {
            return Ok(true);
        }
        let Demand { written, objects, region, .. } = self.demand(index, &**journal.store())?;
        Ok(written
            .is_some_and(|it| it.cells(&objects, &region).iter().all(|&object| journal.has(index, object))))
    }

    pub fn recipe(&self) -> Recipe {
        let settings =
            format!("{} {} {}", self.source.settings(), self.options.hash, self.options.layout.keeps_codec);
        let documents = self.documents.nodes.iter().chain(&self.documents.root).map(|(_, bytes)| &bytes[..]);
        Recipe::new(&self.source.files(), documents.chain([settings.as_bytes()]))
    }

    /// The report of a dry run.
    pub fn report(&self, destination: &Destination, plan: &Plan) -> ConvertReport {
        let (dataset, options) = (self.source.dataset(), self.options);
        let mut passes = vec![0; self.layouts.len()];
        let (mut in_a_row, mut sparse) = (0, vec![false; self.layouts.len()]);
        for pass in plan.passes() {
            in_a_row = if pass.from.is_some() { in_a_row + 1 } else { 1 };
            sparse[pass.array] = pass.sparse.is_some();
            passes[pass.array] = in_a_row.max(passes[pass.array]);
        }
        let pairs = || dataset.arrays.iter().zip(&self.layouts);
        let describe = |(index, (array, layout)): (usize, (&crate::model::Array, &Layout))| {
            let access = self.source.access(index, options.reader);
            ArrayReport {
                path: array.path.clone(),
                shape: array.shape.clone(),
                dimensions: array.dimension_names(),
                dtype: array.data_type.to_string(),
                chunks: layout.chunks.clone(),
                shards: layout.shards.clone(),
                rectilinear: layout.rectilinear.clone(),
                codec: layout.codec.to_string(),
                reader: access.path,
                reader_reason: access.reason,
                copied: self.copies(index),
                copy_obstacle: options.layout.keeps_codec.then(|| self.copy_obstacle(index)).flatten(),
                bytes: array.bytes(),
                stored_bytes: None,
                objects: self.objects[index],
                passes: passes[index],
            }
        };
        let of_layouts = options.layout.warnings(&dataset.arrays, &self.layouts, &sparse);
        let findings = || dataset.notes.iter().chain(self.source.warnings()).chain(&of_layouts);
        ConvertReport {
            sources: self.source.files().into_iter().map(|stamp| stamp.location).collect(),
            join: self.original.joining().cloned(),
            destination: destination.location().into(),
            zarr_format: options.layout.format,
            dry_run: options.dry_run,
            verified: false,
            icechunk: None,
            arrays: pairs().enumerate().map(describe).collect(),
            coordinates: coordinate::extents(&*self.view),
            precision: self.source.losses(),
            pyramid: self.source.pyramid().cloned(),
            references: None,
            skipped: dataset.unsupported.clone(),
            warnings: findings().map(ToString::to_string).collect(),
            remarks: findings().filter(|it| it.is_remark()).map(ToString::to_string).collect(),
            bytes: dataset.arrays.iter().map(|array| array.bytes()).fold(0, u64::saturating_add),
            stored_bytes: None,
            objects: self.objects.iter().sum(),
            resumed_objects: 0,
            passes: passes.into_iter().max().unwrap_or(0),
            scratch_bytes: plan.scratch_bytes(),
            seconds: 0.0,
            threads: plan.threads(),
            memory_budget_bytes: options.resources.budget(),
            planned_memory_bytes: plan.memory_bytes,
            peak_memory_bytes: 0,
        }
    }
}
