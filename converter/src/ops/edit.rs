//! Changes a store in place. An append or an update says what goes where, as patches. This carries it out in two
//! passes: one compares and writes nothing, and one replaces the objects that have dirty chunks.
//!
//! The order is: the lease, the record of what will be touched, the objects (level by level in a pyramid), the record
//! that they are all written, the manifests, the arrays' metadata, the root. `recovery` takes over from a run that
//! was killed at any point of it.

mod additions;
mod array;
mod attributes;
mod bit_set;
mod compare;
mod delta;
mod documents;
mod explanation;
pub(crate) mod keys;
mod levels;
mod passes;
mod patch;
mod provenance;
pub(crate) mod receipts;
mod recovery;
mod references;
mod report;
mod rewrite;
mod sources;
mod stacked;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use bit_set::BitSet;
pub(crate) use delta::{Delta, Difference};
use explanation::Explanation;
pub(crate) use patch::{Patch, Placement, steps_of, with_steps};
use receipts::Receipts;
pub use report::{ArrayEdit, EditReport, Outcome};
pub use sources::Sources;
pub(crate) use sources::{Incoming, PreparedSources};

use crate::engine::Observer;
use crate::join::JoinWishes;
use crate::layout::{Rectilinear, Region};
use crate::machine::{MetadataSize, budget};
use crate::model::Selection;
use crate::ops::references::Pointer;
use crate::source::{ReadPath, Source, ZarrSource};
use crate::store::Store;
use crate::transaction::{
    ChangeKind, Destination, EditIntent, Intent, Purpose, Record, Transaction, Unfinished,
};
use crate::transform::provenance::Provenance;
use crate::zarr::manifest::{self, ArrayManifest};
use crate::{Error, Resources, Result};

/// The memory of an array's manifest without its pages, and of the array's share in a plan.
const MANIFEST_BYTES: u64 = 16 << 10;

/// What the user can ask of an append or an update.
#[derive(Clone, Debug, Default)]
pub struct EditOptions {
    /// Applied on top of the selection that the store records.
    pub selection: Selection,
    /// What is not given is taken from the store's record.
    pub join: JoinWishes,
    pub resources: Resources,
    pub reader: ReadPath,
    /// Compare every file with the store, also one that the store has taken before and that has not changed since.
    pub reread: bool,
    /// Give up an unfinished change first.
    pub abandon: bool,
    /// Compare, and write nothing.
    pub dry_run: bool,
    /// Do not wait for the disk.
    pub no_sync: bool,
    /// With `--virtual`: what points to the chunks of the sources.
    pub pointer: Option<Arc<Pointer>>,
}

/// What was put into the store.
#[derive(Clone, Copy, Debug, Default)]
struct Written {
    objects: u64,
    bytes: u64,
}

/// A store that this process alone is changing.
pub(crate) struct Edit<'a> {
    destination: &'a Destination,
    options: &'a EditOptions,
    observer: &'a dyn Observer,
    store: Arc<dyn Store>,
    /// The store as it was found, with the arrays that the change adds.
    stored: Arc<ZarrSource>,
    provenance: Provenance,
    /// How much metadata it has.
    size: MetadataSize,
    /// Level 0 of a pyramid, or else the same as `stored`. An array has the same number in both.
    base: Arc<dyn Source>,
    /// None in a dry run.
    transaction: Option<Transaction<'a>>,
    kind: ChangeKind,
    /// The command and the record of a killed run, whose change this one has to cover.
    unfinished: Option<(ChangeKind, EditIntent)>,
    /// What this change records in the store before it writes.
    intent: EditIntent,
    /// For each array that this run or a killed one writes to: boxes of its objects.
    touched: BTreeMap<usize, Vec<Region>>,
    /// By array; none for one that has no manifest.
    manifests: BTreeMap<usize, Option<ArrayManifest>>,
    pub explanation: Explanation,
    report: EditReport,
    started: Instant,
}

impl<'a> Edit<'a> {
    /// Takes the store's lease. A change that a killed run left is completed first if it lacks only its metadata,
    /// and undone if the user abandons it.
    pub fn open(
        destination: &'a Destination,
        kind: ChangeKind,
        options: &'a EditOptions,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        (!options.dry_run).then(|| Transaction::recover(destination, !options.no_sync)).transpose()?;
        let mut edit = Self::lock(destination, kind, options, observer)?;
        let Some(outcome) = edit.recover()? else { return Ok(edit) };
        let started = edit.started;
        edit.publish(None)?;
        let mut edit = Self { started, ..Self::lock(destination, kind, options, observer)? };
        edit.report.earlier_change = Some(outcome);
        Ok(edit)
    }

    fn lock(
        destination: &'a Destination,
        kind: ChangeKind,
        options: &'a EditOptions,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let started = Instant::now();
        let begin = || Transaction::begin(destination, Purpose::Change(kind), !options.no_sync);
        let transaction = (!options.dry_run).then(begin).transpose()?;
        options.dry_run.then(|| destination.admit(kind)).transpose()?;
        let store = transaction.as_ref().map_or(destination.published(), Transaction::store).clone();
        if options.dry_run && Unfinished::of(&*store)?.is_some() {
            let remedy = "Finish it first: --dry-run cannot tell what it has left.";
            return Err(destination.refusal("a change is under way here, or was left unfinished", remedy));
        }
        let stored = Arc::new(ZarrSource::open(store.clone())?);
        let provenance = Provenance::of(&stored)?;
        Ok(Self {
            base: levels::full_resolution(&stored, &provenance)?,
            size: MetadataSize::of(stored.dataset()),
            stored,
            provenance,
            report: EditReport::new(destination.location(), options),
            intent: EditIntent::default(),
            explanation: Explanation::default(),
            unfinished: None,
            touched: BTreeMap::new(),
            manifests: BTreeMap::new(),
            destination,
            options,
            observer,
            store,
            transaction,
            kind,
            started,
        })
    }

    /// The arrays that sources are matched with, as they were found.
    pub fn base(&self) -> Arc<dyn Source> {
        self.base.clone()
    }

    /// The whole store, with every level of a pyramid.
    pub fn stored(&self) -> &ZarrSource {
        &self.stored
    }

    /// Goes on as if the arrays in these folders had longer `grids`, which are published with their new shapes.
    pub fn regrid(&mut self, grids: BTreeMap<String, Rectilinear>) -> Result<()> {
        self.intent.grids = grids;
        if self.intent.grids.is_empty() { Ok(()) } else { self.reopen() }
    }

    /// Describes the store anew, with the grids and the arrays that the change gives it.
    fn reopen(&mut self) -> Result<()> {
        let (EditIntent { grids, amendments, .. }, before) = (&self.intent, self.stored.clone());
        self.stored = Arc::new(if amendments.arrays.is_empty() {
            ZarrSource::regridded(self.store.clone(), grids)?
        } else {
            self.require_room(documents::editing_bytes(&self.size) + self.size.opening_bytes())?;
            let arrays = self.stored.dataset().arrays.iter().enumerate();
            let shapes = arrays.map(|(number, array)| (self.stored.folder(number), &array.shape[..]));
            let documents =
                self.amended(shapes.filter(|(folder, _)| grids.contains_key(*folder)))?.documents();
            ZarrSource::unpublished(self.store.clone(), &documents)?
        });
        self.base = levels::full_resolution(&self.stored, &self.provenance)?;
        // New arrays give the others new numbers.
        let numbers: HashMap<_, _> =
            (0..self.stored.dataset().arrays.len()).map(|it| (self.stored.folder(it), it)).collect();
        let renumbered = |array| numbers.get(before.folder(array)).copied();
        self.touched = take(&mut self.touched)
            .into_iter()
            .filter_map(|(array, it)| Some((renumbered(array)?, it)))
            .collect();
        self.manifests = take(&mut self.manifests)
            .into_iter()
            .filter_map(|(array, it)| Some((renumbered(array)?, it)))
            .collect();
        Ok(())
    }

    /// An error about the store.
    pub fn refusal(&self, problem: impl Into<String>, remedy: &str) -> Error {
        self.destination.refusal(problem, remedy)
    }

    /// Fails unless `bytes` more fit the memory budget.
    fn require_room(&self, bytes: u64) -> Result<()> {
        budget::require(self.destination.location(), bytes, &self.size)
    }

    /// Gives `work` the store. With many arrays, an early step can run out of memory with no idea of what the later
    /// ones need, so the refusal is made to advise a budget for all of them.
    pub fn carry_out<T>(self, work: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        // Each array has a manifest and a patch, which take about as much as its description.
        let size = self.size + MetadataSize { nodes: self.size.nodes, ..MetadataSize::default() };
        let has_many_arrays = self.stored.dataset().arrays.len() > passes::ARRAYS_PER_PLAN;
        work(self).map_err(|error| match error {
            Error::Budget { file, needed, .. } if has_many_arrays => {
                let mut refusal = budget::refusal(&file, &size);
                if let Error::Budget { needed: advised, .. } = &mut refusal {
                    *advised = needed.max(*advised);
                }
                refusal
            }
            other => other,
        })
    }

    /// Adds a line to the report's warnings.
    pub fn warn(&mut self, warning: String) {
        self.report.warnings.push(warning);
    }

    /// Adds a line to the report's notes, which `--quiet` leaves out.
    pub fn note(&mut self, note: String) {
        self.report.notes.push(note);
    }

    /// Whether opening the store has completed what a killed run had written.
    pub fn has_completed_earlier(&self) -> bool {
        self.report.earlier_change == Some(Outcome::Completed)
    }

    /// Says that the change lengthens `dimension`, starting with the step that messages show as `first_step`.
    pub fn extends(&mut self, dimension: &str, first_step: Option<String>) -> Result<()> {
        if let Some(array) = self.stored.dataset().unsupported.first() {
            let remedy = "Append with the tool that wrote the store.";
            return Err(self.refusal(format!("not every array can be extended: {array}"), remedy));
        }
        if self.stored.has_nczarr_records() {
            let problem = "netCDF-C has recorded the dimensions' lengths here in its own way";
            return Err(self.refusal(problem, "Convert it to a new store, and append to that."));
        }
        (self.intent.dimension, self.intent.first_step) = (Some(dimension.to_owned()), first_step);
        Ok(())
    }

    /// Loads an array's manifest, which must record the grid and the codec that the array has. An array that is
    /// added gets an empty one, if the others have any.
    fn load_manifest(&mut self, array: usize) -> Result<Option<&mut ArrayManifest>> {
        if !self.manifests.contains_key(&array) {
            self.require_room(MANIFEST_BYTES)?;
            let open = |array| ArrayManifest::open(self.store.clone(), self.stored.folder(array));
            let manifest = if self.is_added(array) {
                let (arrays, folder) = (&self.stored.dataset().arrays, self.stored.folder(array));
                let other =
                    (0..arrays.len()).filter(|&it| !self.is_added(it)).find_map(|it| open(it).transpose());
                let documents = self.array_documents(folder, &arrays[array].shape)?;
                other
                    .map(|it| ArrayManifest::new(self.store.clone(), folder, it?.hash(), &documents))
                    .transpose()?
            } else {
                open(array)?.map(|manifest| manifest.require_pinned().map(|()| manifest)).transpose()?
            };
            self.manifests.insert(array, manifest);
        }
        Ok(self.manifests.get_mut(&array).and_then(Option::as_mut))
    }

    /// The receipts for the files that the store has taken, if it is worth keeping any for so many `files`, which
    /// bring `patches`.
    pub fn receipts(&self, patches: &[Patch], files: usize) -> Result<Option<Receipts>> {
        if files == 0 || self.stored.provenance().is_none() || !self.follows_record() {
            return Ok(None);
        }
        let objects =
            patches.iter().map(|it| self.stored.raw_chunks(it.array).objects.cells(&it.region).volume());
        let are_trusted = !self.options.reread && self.unfinished.is_none();
        Receipts::open(&*self.store, self.stored.dataset(), files, objects.sum(), are_trusted)
    }

    /// Makes the record durable, so that a later run knows what this one may have done.
    fn announce(&mut self) -> Result<()> {
        let folder =
            |(&array, boxes): (&usize, &Vec<Region>)| (self.stored.folder(array).to_owned(), boxes.clone());
        let intent =
            Intent { touched: self.touched.iter().map(folder).collect(), detail: self.intent.clone() };
        let record =
            if self.kind == ChangeKind::Append { Record::Append(intent) } else { Record::Update(intent) };
        self.transaction.as_mut().map_or(Ok(()), |it| it.announce(record))
    }

    /// Writes the dirty chunks of `deltas`, and makes the change visible. `receipts` are those that hold afterwards.
    pub fn apply(
        mut self,
        incoming: &Incoming,
        deltas: &[Delta],
        receipts: Option<Receipts>,
    ) -> Result<EditReport> {
        let source = &incoming.values;
        self.report.sources = source.files().into_iter().map(|stamp| stamp.location).collect();
        // The store may be public, so its record gets the source's name without the path.
        self.intent.sources = crate::model::split_path(&source.location()).1.into();
        // Rounding errors are taken here, since writing reads the values again and would count them twice.
        self.report.precision = source.losses().into_iter().filter(|loss| loss.values > 0).collect();
        // A source that has changed since it was compared must not get to replace good values.
        source.require_unchanged()?;
        let stale = self.take_over(deltas)?;
        let levels = self.follow(deltas, &stale)?;
        // A repository keeps no time for a chunk, by which the receipts would be found void.
        let is_voiding =
            |it: &Delta| it.conflict.is_some() || (self.destination.is_repository() && it.has_dirty_chunks());
        if !self.options.dry_run && deltas.iter().any(is_voiding) {
            receipts::discard(&*self.store, self.stored.dataset())?;
        }
        self.write(source, deltas, levels.as_ref())?;
        source.require_unchanged()?;
        if !self.options.dry_run && !self.touched.is_empty() {
            self.transaction.iter().try_for_each(Transaction::flush)?;
            self.intent.is_written = true;
            self.announce()?;
        }
        self.publish(receipts)
    }

    /// Saves the manifests, then the metadata, and commits.
    fn publish(mut self, receipts: Option<Receipts>) -> Result<EditReport> {
        let Some(transaction) = self.transaction.take() else { return Ok(self.report.finish(self.started)) };
        let (revision, was_killed) = (self.revision()?, transaction.earlier().is_some());
        for array in self.touched.keys() {
            if let Some(Some(manifest)) = self.manifests.get_mut(array) {
                manifest.save(!self.options.no_sync)?;
                was_killed.then(|| manifest.sweep()).transpose()?;
            }
        }
        if let Some(revision) = revision {
            if self.manifests.values().any(Option::is_some) {
                let added: Vec<_> = self.intent.amendments.arrays.keys().cloned().collect();
                (!added.is_empty()).then(|| manifest::record_arrays(&*self.store, &added)).transpose()?;
                let arrays = 0..self.stored.dataset().arrays.len();
                let folders: Vec<_> = arrays.map(|array| self.stored.folder(array).to_owned()).collect();
                manifest::record_documents(&*self.store, &folders, revision.groups())?;
            }
            transaction.describe(revision.changed_arrays(), revision.changed_groups())?;
        }
        receipts.map(|it| it.save(&*self.store, !self.touched.is_empty())).transpose()?;
        self.explain(&transaction);
        transaction.commit()?;
        self.report.icechunk = self.destination.outcome();
        Ok(self.report.finish(self.started))
    }
}
