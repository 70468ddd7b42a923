//! Carries a conversion out: its objects, then its manifest and metadata, then the proof.

use std::path::Path;
use std::sync::Arc;

use super::{Conversion, ConvertReport};
use crate::engine::{Drain, Engine, Observer, Output, ScratchSpace};
use crate::layout::{Layout, Region};
use crate::model::Array;
use crate::ops::edit::receipts;
use crate::ops::verify;
use crate::plan::Plan;
use crate::source::Source;
use crate::store::{ByteRange, Store};
use crate::transaction::journal::{Journal, JournalEntry};
use crate::transaction::{Backend, Blueprint, Destination, Footprint, Permission, Purpose, Transaction};
use crate::zarr::keys::chunk_key;
use crate::zarr::manifest::{self, Allowance, WrittenObjects};
use crate::zarr::writer::ArraySink;
use crate::{Error, Resources, Result, VerifyOptions};

impl Conversion<'_> {
    /// All of it, in this process.
    pub fn run(
        &self,
        destination: &Destination,
        backend: Backend,
        observer: &dyn Observer,
    ) -> Result<ConvertReport> {
        let scratch = self.scratch(destination, backend)?;
        let plan = self.plan(&destination.workplace(backend), &scratch, 1)?;
        let mut report = self.report(destination, &plan);
        if self.options.dry_run {
            return Ok(report);
        }
        let transaction = self.begin(destination, backend, self.options.permission())?;
        let scratch = scratch.guarded(transaction.guard());
        let journal = Journal::open(transaction.store().clone(), transaction.token(), &self.objects)?;
        report.resumed_objects = journal.finished();
        scratch.keep_only(plan.passes())?;
        match self.with_engine(&journal, &scratch, observer, |engine| engine.run(&plan, "converting")) {
            Ok(()) => self.commit(transaction, &journal, &scratch, observer, report),
            Err(error @ Error::Source { .. }) => {
                // The error that matters is the source's.
                let _ = match journal.is_empty() {
                    true => scratch.clear().and_then(|()| transaction.abort()),
                    false => transaction.suspend(),
                };
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Begins the transaction that makes this store, or goes on with it.
    pub fn begin<'a>(
        &self,
        destination: &'a Destination,
        backend: Backend,
        permission: Permission,
    ) -> Result<Transaction<'a>> {
        let (recipe, footprint) = (self.recipe(), Footprint::of(self.source.dataset()));
        let blueprint = Blueprint { backend, permission, recipe, footprint };
        let transaction =
            Transaction::begin(destination, Purpose::Convert(blueprint), !self.options.no_sync)?;
        let sources: Vec<_> = self.source.files().into_iter().map(|it| it.location).collect();
        transaction.explain("convert", &sources, serde_json::json!(self.provenance));
        Ok(transaction)
    }

    /// Tells `transaction` of the objects in `journal`, which any run or process may have written.
    pub fn hand_over(&self, journal: &Journal, transaction: &Transaction<'_>) -> Result<()> {
        let arrays = &self.source.dataset().arrays;
        transaction.adopt(|take| {
            let grid =
                |(array, layout): (&Array, &Layout)| layout.object_grid().cells(&Region::whole(&array.shape));
            let grids: Vec<_> = arrays.iter().zip(&self.layouts).map(grid).collect();
            journal.visit(&mut |array, object, stored| {
                if let Some(grid) = grids.get(array).filter(|_| stored.bytes > 0) {
                    let key =
                        chunk_key(&arrays[array].path, &grid.index_at(object), self.options.layout.format);
                    take(&key, stored.bytes);
                }
            })
        })
    }

    /// Gives `work` an engine that writes to the journal's store, and keeps the journal meanwhile.
    pub fn with_engine(
        &self,
        journal: &Journal,
        scratch: &ScratchSpace,
        observer: &dyn Observer,
        work: impl FnOnce(&Engine<'_>) -> Result<()>,
    ) -> Result<()> {
        let output = Writing { conversion: self, journal };
        let engine =
            Engine { source: &self.source, reader: self.options.reader, scratch, output: &output, observer };
        journal.keep_during((!self.options.no_sync).then_some(scratch), || work(&engine))
    }

    /// With every object in the store, completes it and commits. Objects that cannot be trusted are removed.
    pub fn commit(
        &self,
        transaction: Transaction<'_>,
        journal: &Journal,
        scratch: &ScratchSpace,
        observer: &dyn Observer,
        mut report: ConvertReport,
    ) -> Result<ConvertReport> {
        scratch.clear()?;
        self.hand_over(journal, &transaction)?;
        let outcome = self.original.require_unchanged();
        // They may hold values from before and after the source changed.
        let is_mixed = matches!(outcome, Err(Error::Source { .. }));
        match outcome.and_then(|()| self.complete(&transaction, journal, scratch, observer, &mut report)) {
            Ok(()) => {
                // A failed flush voids the journal, which the commit removes.
                transaction.flush().inspect_err(|error| journal.settle(error))?;
                transaction.commit().map(|()| report)
            }
            Err(error) if is_mixed || matches!(error, Error::Differs { .. }) => {
                let _ = transaction.abort();
                Err(error)
            }
            // The proof could not read the source. The objects are kept, but an unproven store must not open.
            Err(error @ Error::Source { .. }) => {
                let mut documents = self.documents.root.iter().rev().chain(&self.documents.nodes);
                let withdrawn = documents.try_for_each(|(key, _)| transaction.store().delete(key));
                let _ = withdrawn.and_then(|()| transaction.suspend());
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Writes the manifest and the metadata, and verifies if asked to.
    fn complete(
        &self,
        transaction: &Transaction<'_>,
        journal: &Journal,
        scratch: &ScratchSpace,
        observer: &dyn Observer,
        report: &mut ConvertReport,
    ) -> Result<()> {
        for (index, array) in report.arrays.iter_mut().enumerate() {
            let tally = journal.tally(index);
            if !self.is_complete(index, journal)? {
                return Err(Error::Destination {
                    location: report.destination.clone(),
                    problem: format!("the record of finished work lacks objects of {}", array.path),
                    remedy: "Run `zarrsmith convert` with the same options and --resume.".into(),
                });
            }
            (array.objects, array.stored_bytes) = (tally.stored, Some(tally.bytes));
        }
        report.objects = report.arrays.iter().map(|array| array.objects).sum();
        report.stored_bytes = report.arrays.iter().map(|array| array.stored_bytes).sum();
        report.precision = self.source.losses();
        let chunks = receipts::Totals { objects: report.objects, bytes: report.stored_bytes.unwrap_or(0) };
        let (selection, stored) = (&self.provenance.selection, self.source.dataset());
        receipts::record_conversion(&**journal.store(), &*self.original, selection, stored, chunks)?;
        self.write_manifest(journal, observer)
            .and_then(|()| transaction.describe(&self.documents.nodes, &self.documents.root))
            .inspect_err(|error| journal.settle(error))?;
        if self.options.verify {
            let resources = Resources {
                scratch: scratch.folder().parent().map(Path::to_owned),
                ..self.options.resources.clone()
            };
            self.verify(journal.store().clone(), &report.destination, resources, observer)
                .inspect_err(|error| journal.settle(error))?;
            report.verified = true;
        }
        Ok(())
    }

    fn write_manifest(&self, journal: &Journal, observer: &dyn Observer) -> Result<()> {
        let paths: Vec<_> = self.source.dataset().arrays.iter().map(|array| array.path.as_str()).collect();
        let (store, hash) = (journal.store(), self.options.hash);
        let allowance = Allowance::least(&self.options.resources, &[&**store], observer);
        manifest::record_conversion(store, &paths, &self.documents, journal, hash, &allowance)
    }

    /// Whether `store` has the metadata that this conversion writes. Outside a repository, the root has all of it.
    pub fn is_described_in(&self, store: &dyn Store) -> Result<bool> {
        let nodes = self.documents.nodes.iter().filter(|_| store.snapshot().is_some());
        for (key, bytes) in self.documents.root.iter().chain(nodes) {
            if store.get(key, ByteRange::Whole)?.as_ref() != Some(bytes) {
                return Ok(false);
            }
        }
        Ok(true)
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
            Some(first) => Err(Error::Differs {
                location: location.into(),
                variable: Some(first.path.clone()).filter(|it| !it.is_empty()),
                first: first.to_string(),
            }),
            None => Ok(()),
        }
    }

    /// `--resume` on a finished store succeeds if that is the very store asked for.
    pub fn confirm_finished(
        &self,
        destination: &Destination,
        observer: &dyn Observer,
    ) -> Result<ConvertReport> {
        let store = destination.published();
        let refusal = |what: &str| {
            destination.refusal(
                format!("cannot resume: the finished store here has {what}"),
                "Pass --overwrite to replace it.",
            )
        };
        if !self.is_described_in(&**store)? {
            return Err(refusal("other sources or options"));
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
}

/// The output of a conversion.
struct Writing<'a> {
    conversion: &'a Conversion<'a>,
    journal: &'a Journal,
}

impl Output for Writing<'_> {
    fn open(&self, array: usize) -> Result<Box<dyn Drain + '_>> {
        let sink = ArraySink::new(self.conversion.target(array, &**self.journal.store()), self.journal);
        Ok(Box::new(sink.copying(self.conversion.copies(array))))
    }

    fn is_finished(&self, array: usize) -> bool {
        self.journal.tally(array).finished == self.conversion.objects[array]
    }

    fn note_staged(&self, file: u64, block: u64) -> Result<()> {
        self.journal.note(&JournalEntry::Staged { file, block })
    }

    fn was_staged(&self, file: u64, block: u64) -> bool {
        self.journal.was_staged(file, block)
    }
}
