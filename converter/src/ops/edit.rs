//! Changes a store in place. [`append`](crate::ops::append) and [`update`](crate::ops::update) say what goes where, and
//! this carries it out as two plans: one that compares and writes nothing, and one that replaces the dirty objects.
//!
//! The order is: the lock, the record of what will be touched, objects (level by level), the record that they are all written, the
//! manifests, the arrays' metadata, the root. `recovery` takes over from a run that was killed at any point of it.

mod array;
mod bit_set;
mod compare;
mod delta;
mod documents;
mod levels;
mod passes;
mod patch;
mod recovery;
mod report;
mod rewrite;
mod sources;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use bit_set::BitSet;
pub(crate) use delta::{Delta, Difference};
pub(crate) use patch::{Patch, Placement};
pub use report::{ArrayEdit, EditReport, Outcome};
pub(crate) use sources::Incoming;
pub use sources::Sources;

use crate::engine::Observer;
use crate::join::JoinWishes;
use crate::layout::{Rectilinear, Region};
use crate::machine::{MetadataSize, budget};
use crate::model::Selection;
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
    /// The store as it was found.
    stored: Arc<ZarrSource>,
    provenance: Provenance,
    /// How much metadata it has.
    size: MetadataSize,
    /// Its arrays at full resolution, which have the same numbers.
    base: Arc<dyn Source>,
    /// None in a dry run.
    transaction: Option<Transaction<'a>>,
    kind: ChangeKind,
    /// What a killed run left undone.
    unfinished: Option<(ChangeKind, EditIntent)>,
    record: EditIntent,
    /// For each array that this run or a killed one writes to: boxes of its objects.
    touched: BTreeMap<usize, Vec<Region>>,
    /// By array; none for one that has no manifest.
    manifests: BTreeMap<usize, Option<ArrayManifest>>,
    report: EditReport,
    started: Instant,
}

impl<'a> Edit<'a> {
    /// Locks the store, and settles whatever a killed run left that needs no source.
    pub fn open(
        destination: &'a Destination,
        kind: ChangeKind,
        options: &'a EditOptions,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let mut edit = Self::lock(destination, kind, options, observer)?;
        let Some(outcome) = edit.recover()? else { return Ok(edit) };
        let started = edit.started;
        edit.publish()?;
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
            record: EditIntent::default(),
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

    /// All of the store.
    pub fn stored(&self) -> &ZarrSource {
        &self.stored
    }

    /// Goes on as if the arrays in these folders had longer `grids`, which are published with their new shapes.
    pub fn regrid(&mut self, grids: BTreeMap<String, Rectilinear>) -> Result<()> {
        if !grids.is_empty() {
            self.stored = Arc::new(ZarrSource::regridded(self.store.clone(), &grids)?);
            (self.base, self.record.grids) =
                (levels::full_resolution(&self.stored, &self.provenance)?, grids);
        }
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

    /// Adds a line to the report's warnings.
    pub fn warn(&mut self, warning: String) {
        self.report.warnings.push(warning);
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
        (self.record.dimension, self.record.first_step) = (Some(dimension.to_owned()), first_step);
        Ok(())
    }

    /// Whether this change adds the array to the store.
    fn is_added(&self, _array: usize) -> bool {
        false
    }

    /// Loads an array's manifest, which must pin the grid and the codec that the array has.
    fn load_manifest(&mut self, array: usize) -> Result<Option<&mut ArrayManifest>> {
        if !self.manifests.contains_key(&array) {
            self.require_room(MANIFEST_BYTES)?;
            let manifest = ArrayManifest::open(self.store.clone(), self.stored.folder(array))?;
            manifest.iter().try_for_each(ArrayManifest::require_pinned)?;
            self.manifests.insert(array, manifest);
        }
        Ok(self.manifests.get_mut(&array).and_then(Option::as_mut))
    }

    /// Makes the record durable, so that a later run knows what this one may have done.
    fn announce(&mut self) -> Result<()> {
        let folder =
            |(&array, boxes): (&usize, &Vec<Region>)| (self.stored.folder(array).to_owned(), boxes.clone());
        let intent =
            Intent { touched: self.touched.iter().map(folder).collect(), detail: self.record.clone() };
        let record =
            if self.kind == ChangeKind::Append { Record::Append(intent) } else { Record::Update(intent) };
        self.transaction.as_mut().map_or(Ok(()), |it| it.announce(record))
    }

    /// Writes the dirty chunks of `deltas`, and makes the change visible.
    pub fn apply(mut self, incoming: &Incoming, deltas: &[Delta]) -> Result<EditReport> {
        let source = &incoming.values;
        self.report.sources = source.files().into_iter().map(|stamp| stamp.location).collect();
        // The store may be public, so it learns no path.
        self.record.sources = crate::model::split_path(&source.location()).1.into();
        // Comparing has read every value once.
        self.report.precision = source.losses().into_iter().filter(|loss| loss.values > 0).collect();
        // A source that has changed since it was compared must not get to replace good values.
        source.require_unchanged()?;
        let stale = self.take_over(deltas)?;
        let levels = self.follow(deltas, &stale)?;
        self.write(source, deltas, levels.as_ref())?;
        source.require_unchanged()?;
        if !self.options.dry_run && !self.touched.is_empty() {
            self.transaction.iter().try_for_each(Transaction::flush)?;
            self.record.is_written = true;
            self.announce()?;
        }
        self.publish()
    }

    /// Saves the manifests, then the metadata, and gives up the lock.
    fn publish(mut self) -> Result<EditReport> {
        if let Some(transaction) = self.transaction.take() {
            let revision = documents::Revision::new(&*self.store, &self.stored, &self.record)?;
            let was_killed = transaction.earlier().is_some();
            for array in self.touched.keys() {
                if let Some(Some(manifest)) = self.manifests.get_mut(array) {
                    manifest.save(!self.options.no_sync)?;
                    was_killed.then(|| manifest.sweep()).transpose()?;
                }
            }
            if !self.record.shapes.is_empty() {
                let arrays = 0..self.stored.dataset().arrays.len();
                let folders: Vec<_> = arrays.map(|array| self.stored.folder(array).to_owned()).collect();
                if self.manifests.values().any(Option::is_some) {
                    manifest::record_documents(&*self.store, &folders, revision.groups())?;
                }
                transaction.describe(revision.changed_arrays(), revision.changed_groups())?;
            }
            transaction.commit()?;
        }
        Ok(self.report.finish(self.started))
    }
}
