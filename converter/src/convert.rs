//! A whole conversion: from a source and options to a finished store.

mod report;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub use report::{ArrayReport, ConvertReport};

use crate::dataset::Selection;
use crate::derived::Derived;
use crate::destination::{Approach, Claim, Destination, Permission, Recipe, Watcher};
use crate::engine::{Drain, Engine, Observer, Outlet, ScratchSpace};
use crate::journal::{Journal, Record};
use crate::layout::{Layout, LayoutOptions};
use crate::manifest::{self, Allowance, HashKind};
use crate::metadata::{self, Documents, Provenance};
use crate::plan::Plan;
use crate::precision::PrecisionSpec;
use crate::pyramid::PyramidOptions;
use crate::sink::{ArraySink, Target};
use crate::source::{ReadPath, Source, Stamp, View};
use crate::store::{Part, RemoteOptions, Store};
use crate::{Error, Resources, Result, VerifyOptions, machine, verify};

/// Everything that the user can ask of a conversion.
#[derive(Clone, Debug, Default)]
pub struct ConvertOptions {
    pub selection: Selection,
    pub layout: LayoutOptions,
    /// Empty means lossless.
    pub precision: Vec<PrecisionSpec>,
    pub pyramid: Option<PyramidOptions>,
    pub resources: Resources,
    pub reader: ReadPath,
    /// The function with which the manifest hashes each chunk.
    pub hash: HashKind,
    /// How to reach a destination that is a URL.
    pub remote: RemoteOptions,
    /// Replace a Zarr store, once the new one is complete.
    pub overwrite: bool,
    /// Keep the finished work of an interrupted run.
    pub resume: bool,
    /// Leave out variables that have no Zarr form, and record that.
    pub skip_unsupported: bool,
    /// Plan, and write nothing.
    pub dry_run: bool,
    /// Compare the store with the source before finishing.
    pub verify: bool,
    /// Do not wait for the disk.
    pub no_sync: bool,
}

/// Converts `source` to a store at `destination`, which is a path or a URL.
///
/// ```no_run
/// use zarrsmith_converter::{ConvertOptions, convert, source};
///
/// let mut options = ConvertOptions::default();
/// options.layout.chunks.push("time=120,lat=10,lon=10".parse()?);
/// let report = convert(source::open("sst.nc".as_ref())?, "sst.zarr", &options, &())?;
/// println!("{} objects", report.objects);
/// # Ok::<(), zarrsmith_converter::Error>(())
/// ```
pub fn convert(
    source: Arc<dyn Source>,
    destination: &str,
    options: &ConvertOptions,
    observer: &dyn Observer,
) -> Result<ConvertReport> {
    convert_to(source, &Destination::open(destination, &options.remote)?, options, observer)
}

/// [`convert`], to a destination that is open already.
pub fn convert_to(
    source: Arc<dyn Source>,
    destination: &Destination,
    options: &ConvertOptions,
    observer: &dyn Observer,
) -> Result<ConvertReport> {
    let started = Instant::now();
    let conversion = Conversion::new(source, options)?;
    let permission = Permission { overwrite: options.overwrite, resume: options.resume };
    let mut report = match destination.approach(&conversion.source.files(), permission)? {
        Some(approach) => conversion.run(destination, &approach, observer)?,
        None => conversion.confirm_finished(destination, observer)?,
    };
    (report.seconds, report.peak_memory_bytes) =
        (started.elapsed().as_secs_f64(), machine::peak_resident_bytes());
    Ok(report)
}

/// A source and the store that it is to become.
struct Conversion<'a> {
    original: Arc<dyn Source>,
    source: Derived,
    options: &'a ConvertOptions,
    layouts: Vec<Layout>,
    /// For each array, if none is omitted.
    objects: Vec<u64>,
    documents: Documents,
}

impl<'a> Conversion<'a> {
    fn new(original: Arc<dyn Source>, options: &'a ConvertOptions) -> Result<Self> {
        let join = original.joining().map(|it| it.options.clone());
        let mut provenance =
            Provenance { selection: options.selection.clone(), join, ..Provenance::default() };
        let view = Arc::new(View::new(original.clone(), &options.selection)?);
        let source = Derived::choose(view, options, &mut provenance)?;
        let (dataset, file) = (source.dataset(), source.location());
        let layouts = source.layouts(options).map_err(|error| error.about(&file))?;
        if !dataset.unsupported.is_empty() && !options.skip_unsupported {
            return Err(Error::Unsupported { file, variables: dataset.unsupported.clone() });
        }
        let documents = metadata::documents(dataset, &layouts, options.layout.format, &provenance)?;
        let objects =
            dataset.arrays.iter().zip(&layouts).map(|(array, layout)| layout.objects(&array.shape)).collect();
        Ok(Self { original, source, options, layouts, objects, documents })
    }

    fn target(&'a self, index: usize, store: &'a dyn Store) -> Target<'a> {
        let array = &self.source.dataset().arrays[index];
        let (format, hash) = (self.options.layout.format, self.options.hash);
        Target { index, array, layout: &self.layouts[index], format, hash, store }
    }

    fn plan(&self, store: &dyn Store, scratch: &ScratchSpace) -> Result<Plan> {
        let demand = |index| self.target(index, store).demand(self.source.access(index, self.options.reader));
        let demands: Vec<_> = (0..self.layouts.len()).map(demand).collect();
        let is_remote = store.is_remote() || self.original.is_remote();
        let limits = self.options.resources.limits(scratch, is_remote, Journal::memory_bytes(&self.objects));
        if self.options.verify {
            let demands = [verify::likely_demands(&self.source, &self.layouts), demands.clone()].concat();
            Plan::new(&demands, &limits, &self.source.location())?;
        }
        self.source.plan(&demands, &limits)
    }

    fn run(
        &self,
        destination: &Destination,
        approach: &Approach,
        observer: &dyn Observer,
    ) -> Result<ConvertReport> {
        let scratch =
            self.options.resources.scratch_space(&approach.default_scratch(), &destination.scratch_name());
        self.source.attach_unpublished(approach.store(), &self.documents)?;
        let plan = self.plan(&**approach.store(), &scratch)?;
        let mut report = self.report(destination, &plan);
        if self.options.dry_run {
            return Ok(report);
        }
        let settings = format!("{} {}", self.source.settings(), self.options.hash);
        let documents = self.documents.nodes.iter().chain(&self.documents.root).map(|(_, bytes)| &bytes[..]);
        let recipe =
            Recipe::new(self.source.files(), documents.chain([settings.as_bytes()]), scratch.folder().into());
        let claim = destination.claim(approach, &recipe, !self.options.no_sync)?;
        let watcher = Watcher { observer, lease: claim.lease() };
        match self.write(&claim, approach.store(), &plan, &scratch, &watcher, &mut report) {
            Ok(()) => claim.finish(&self.documents).map(|()| report),
            // Nobody can resume these: the source has to change first.
            Err(error @ (Error::Source { .. } | Error::Differs { .. })) => {
                let _ = scratch.clear().and(claim.discard());
                Err(error)
            }
            Err(_) if claim.lease().is_lost() => {
                Err(destination.refusal("another writer has taken over", "Let that one finish."))
            }
            Err(error) => Err(error),
        }
    }

    fn write(
        &self,
        claim: &Claim<'_>,
        store: &Arc<dyn Store>,
        plan: &Plan,
        scratch: &ScratchSpace,
        observer: &dyn Observer,
        report: &mut ConvertReport,
    ) -> Result<()> {
        let journal = Journal::open(store.clone(), claim.lease().token(), &self.objects)?;
        report.resumed_objects = (0..self.objects.len()).map(|array| journal.tally(array).finished).sum();
        scratch.keep_only(plan.steps())?;
        let outlet = Writing { conversion: self, store: &**store, journal: &journal };
        let engine =
            Engine { source: &self.source, reader: self.options.reader, scratch, outlet: &outlet, observer };
        let flush = (!self.options.no_sync).then_some(scratch);
        journal.keep_during(flush, || engine.run(plan, "converting"))?;
        scratch.clear()?;
        self.source.files().iter().try_for_each(Stamp::require_unchanged)?;
        for (index, array) in report.arrays.iter_mut().enumerate() {
            let tally = journal.tally(index);
            assert_eq!(tally.finished, self.objects[index], "the plan left out objects of {}", array.path);
            (array.objects, array.stored_bytes) = (tally.stored, Some(tally.bytes));
        }
        report.objects = report.arrays.iter().map(|array| array.objects).sum();
        report.stored_bytes = report.arrays.iter().map(|array| array.stored_bytes).sum();
        report.precision = self.source.losses();
        self.write_manifest(store, &journal, observer)
            .and_then(|()| claim.describe(&self.documents))
            .inspect_err(|_| drop(journal.save(None)))?;
        if self.options.verify {
            let resources = Resources {
                scratch: scratch.folder().parent().map(Path::to_owned),
                ..self.options.resources.clone()
            };
            self.verify(store.clone(), &report.destination, resources, observer)
                .inspect_err(|_| drop(journal.save(None)))?;
            report.verified = true;
        }
        Ok(())
    }

    fn write_manifest(
        &self,
        store: &Arc<dyn Store>,
        journal: &Journal,
        observer: &dyn Observer,
    ) -> Result<()> {
        let paths: Vec<_> = self.source.dataset().arrays.iter().map(|array| array.path.as_str()).collect();
        let allowance = Allowance::least(&self.options.resources, &[&**store], observer);
        manifest::record_conversion(store, &paths, &self.documents, journal, self.options.hash, &allowance)
    }

    fn verify(
        &self,
        store: Arc<dyn Store>,
        location: &str,
        resources: Resources,
        observer: &dyn Observer,
    ) -> Result<()> {
        let verdict = verify::verify(
            self.original.clone(),
            store,
            &VerifyOptions { resources, selection: None },
            observer,
        )?;
        match verdict.differences.first() {
            Some(first) => Err(Error::Differs { location: location.into(), first: first.to_string() }),
            None => Ok(()),
        }
    }

    /// `--resume` on a finished store succeeds if that is the very store asked for.
    fn confirm_finished(&self, destination: &Destination, observer: &dyn Observer) -> Result<ConvertReport> {
        let store = destination.published();
        let refusal = |what: &str| {
            destination.refusal(
                format!("cannot resume: the finished store here has {what}"),
                "Pass --overwrite to replace it.",
            )
        };
        for (key, bytes) in &self.documents.root {
            if store.get(key, Part::Whole)?.as_ref() != Some(bytes) {
                return Err(refusal("other sources or options"));
            }
        }
        if manifest::Outline::find(&**store)?.is_some_and(|outline| outline.hash != self.options.hash) {
            return Err(refusal("another --hash"));
        }
        let mut report = self.report(destination, &Plan::default());
        if !self.options.dry_run {
            match self.verify(store.clone(), destination.location(), self.options.resources.clone(), observer)
            {
                Err(Error::Differs { first, .. }) => return Err(refusal(&format!("other values ({first})"))),
                other => other?,
            }
            (report.verified, report.resumed_objects) = (true, report.objects);
        }
        Ok(report)
    }

    /// The report of a dry run.
    fn report(&self, destination: &Destination, plan: &Plan) -> ConvertReport {
        let (dataset, options) = (self.source.dataset(), self.options);
        let mut passes = vec![0; self.layouts.len()];
        plan.steps().for_each(|step| passes[step.array] += 1);
        let pairs = || dataset.arrays.iter().zip(&self.layouts);
        let describe = |(index, (array, layout)): (usize, (&crate::dataset::Array, &Layout))| {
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
                bytes: array.bytes(),
                stored_bytes: None,
                objects: self.objects[index],
                passes: passes[index],
            }
        };
        let of_layouts = options.layout.warnings(&dataset.arrays, &self.layouts);
        ConvertReport {
            sources: self.source.files().into_iter().map(|stamp| stamp.location).collect(),
            join: self.original.joining().cloned(),
            destination: destination.location().into(),
            zarr_format: options.layout.format,
            dry_run: options.dry_run,
            verified: false,
            arrays: pairs().enumerate().map(describe).collect(),
            precision: self.source.losses(),
            pyramid: self.source.pyramid().cloned(),
            skipped: dataset.unsupported.clone(),
            warnings: dataset
                .notes
                .iter()
                .chain(self.source.warnings())
                .cloned()
                .chain(of_layouts)
                .map(|finding| finding.to_string())
                .collect(),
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

/// The outlet of a conversion.
struct Writing<'a> {
    conversion: &'a Conversion<'a>,
    store: &'a dyn Store,
    journal: &'a Journal,
}

impl Outlet for Writing<'_> {
    fn open(&self, array: usize) -> Result<Box<dyn Drain + '_>> {
        Ok(Box::new(ArraySink::new(self.conversion.target(array, self.store), self.journal)))
    }

    fn is_finished(&self, array: usize) -> bool {
        self.journal.tally(array).finished == self.conversion.objects[array]
    }

    fn note_staged(&self, file: u64, block: u64) -> Result<()> {
        self.journal.note(&Record::Staged { file, block })
    }

    fn was_staged(&self, file: u64, block: u64) -> bool {
        self.journal.was_staged(file, block)
    }
}

#[cfg(test)]
mod tests;
