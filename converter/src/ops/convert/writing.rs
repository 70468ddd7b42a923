//! Carries a conversion out: its objects, then its manifest and metadata, then the proof.

use std::path::Path;
use std::sync::Arc;

use super::{Conversion, ConvertReport};
use crate::engine::{Drain, Engine, Observer, Output, ScratchSpace};
use crate::ops::verify;
use crate::plan::Plan;
use crate::source::Source;
use crate::store::{ByteRange, Store};
use crate::transaction::journal::{Journal, JournalEntry};
use crate::transaction::{Approach, Claim, Destination, Watcher};
use crate::zarr::manifest::{self, Allowance};
use crate::zarr::writer::ArraySink;
use crate::{Error, Resources, Result, VerifyOptions};

impl Conversion<'_> {
    /// All of it, in this process.
    pub fn run(
        &self,
        destination: &Destination,
        approach: &Approach,
        observer: &dyn Observer,
    ) -> Result<ConvertReport> {
        let (store, scratch) = (approach.store(), self.scratch(destination, approach)?);
        let plan = self.plan(store, &scratch, 1)?;
        let mut report = self.report(destination, &plan);
        if self.options.dry_run {
            return Ok(report);
        }
        let claim = destination.claim(approach, &self.recipe(&scratch), !self.options.no_sync)?;
        let watcher = Watcher { observer, lease: claim.lease() };
        let mut write = || {
            let journal = Journal::open(store.clone(), claim.lease().token(), &self.objects)?;
            report.resumed_objects = journal.finished();
            scratch.keep_only(plan.passes())?;
            self.with_engine(&journal, &scratch, &watcher, |engine| engine.run(&plan, "converting"))?;
            self.complete(&claim, &journal, &scratch, &watcher, &mut report)
        };
        match write() {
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

    /// With every object in the store, writes the manifest and the metadata, and verifies if asked to.
    pub fn complete(
        &self,
        claim: &Claim<'_>,
        journal: &Journal,
        scratch: &ScratchSpace,
        observer: &dyn Observer,
        report: &mut ConvertReport,
    ) -> Result<()> {
        scratch.clear()?;
        self.original.require_unchanged()?;
        for (index, array) in report.arrays.iter_mut().enumerate() {
            let tally = journal.tally(index);
            if tally.finished != self.objects[index] {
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
        self.write_manifest(journal, observer)
            .and_then(|()| claim.describe(&self.documents))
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

    /// Whether the root of `store` is the one that this conversion writes.
    pub fn is_described_in(&self, store: &dyn Store) -> Result<bool> {
        for (key, bytes) in &self.documents.root {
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
            Some(first) => Err(Error::Differs { location: location.into(), first: first.to_string() }),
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
