//! A conversion that points to the sources' chunks, and stores only those that cannot be pointed to exactly.
//!
//! `form` gives each array the chunks and the codec of its files. `survey` asks where each chunk lies, and `pointer`
//! judges the answers. What is left is written as in any conversion, and then a transaction or `kerchunk`
//! publishes the result.

mod check;
mod form;
mod kerchunk;
mod pointer;
mod python;
mod report;
mod stored;
mod survey;

use std::sync::Arc;
use std::time::Instant;

pub use check::{ReferenceCheck, check_references};
pub(crate) use form::Candidate;
pub(crate) use kerchunk::KerchunkDestination;
pub use pointer::Pointer;
pub(crate) use pointer::{Tally, Verdict};
pub(crate) use python::Opening;
pub use report::{ReferenceForm, ReferenceReport, StoredValues};
use survey::{Keeping, Survey};

use super::convert::{Conversion, ConvertOptions, ConvertReport};
use super::verify::{VerifyOptions, verify};
use crate::engine::Observer;
use crate::layout::{LayoutOptions, ZarrFormat};
use crate::source::{KerchunkSite, OpenOptions, Reach, Source};
use crate::store::icechunk::no_repository;
use crate::store::{ReferenceTable, Resolver, Store};
use crate::transaction::{CommitOptions, Destination, Transaction};
use crate::{Error, Result};

/// What the user can ask of references, besides what any conversion takes.
#[derive(Default)]
pub struct VirtualOptions {
    pub pointer: Pointer,
    /// How to reach the files that are pointed into.
    pub sources: OpenOptions,
}

/// Writes references to `source` at `destination`, whose name says in which form.
pub fn write_references(
    source: Arc<dyn Source>,
    destination: &str,
    options: &ConvertOptions,
    references: &VirtualOptions,
    observer: &dyn Observer,
) -> Result<ConvertReport> {
    let started = Instant::now();
    // All locations are those of the sources, which the user has named.
    let resolver =
        OpenOptions { reach: Reach::Anywhere, ..references.sources.clone() }.resolver(destination)?;
    let resolver = resolver.undoing(references.pointer.prefixes());
    let report = match KerchunkSite::at(destination, &options.remote)?.filter(|_| !options.icechunk) {
        Some(site) => to_kerchunk(source, site, resolver, options, references, observer)?,
        None => to_repository(
            source,
            &options.open_destination(destination)?,
            resolver,
            options,
            references,
            observer,
        )?,
    };
    Ok(report.timed(started))
}

/// Fails if `commit` says anything of a commit to the kerchunk references at `location`.
pub(crate) fn require_no_commit(commit: &CommitOptions, location: &str) -> Result<()> {
    let flag = commit.branch.as_ref().map(|_| "--branch").or(commit.message.as_ref().map(|_| "--message"));
    flag.map_or(Ok(()), |flag| Err(no_repository(flag, location)))
}

fn to_kerchunk(
    source: Arc<dyn Source>,
    site: KerchunkSite,
    resolver: Resolver,
    options: &ConvertOptions,
    references: &VirtualOptions,
    observer: &dyn Observer,
) -> Result<ConvertReport> {
    require_no_commit(&options.commit, &site.location)?;
    let file = KerchunkDestination::admit(site, options.overwrite)?;
    let options = &ConvertOptions {
        layout: LayoutOptions { format: ZarrFormat::V2, ..options.layout.clone() },
        ..options.clone()
    };
    let table = ReferenceTable::new(file.location().into(), Default::default(), resolver);
    let store: Arc<dyn Store> = Arc::new(table.clone());
    let destination = Destination::store(store.clone());
    let mut work = VirtualConversion::new(source, &destination, options, &references.pointer, observer)?;
    let opening = Opening::new(file.form(), file.location(), &options.remote, &references.sources.remote);
    let mut report = work.report(&destination, &opening)?;
    if !options.dry_run {
        work.write(&*store, &mut report)?;
        let documents = &work.conversion.documents;
        documents.nodes.iter().chain(&documents.root).try_for_each(|(key, bytes)| store.put(key, bytes))?;
        work.prove(store, &mut report)?;
        file.publish(&table, !options.no_sync)?;
    }
    Ok(report)
}

fn to_repository(
    source: Arc<dyn Source>,
    destination: &Destination,
    resolver: Resolver,
    options: &ConvertOptions,
    references: &VirtualOptions,
    observer: &dyn Observer,
) -> Result<ConvertReport> {
    if !destination.is_repository() {
        let remedy = "End its name in .json or .parq for kerchunk references, or pass --icechunk.";
        return Err(Error::Usage(format!("--virtual cannot write a plain Zarr store. {remedy}")));
    }
    (!options.dry_run).then(|| Transaction::recover(destination, !options.no_sync)).transpose()?;
    let backend = destination.admit_conversion(&source.files(), options.permission())?;
    let mut work = VirtualConversion::new(source, destination, options, &references.pointer, observer)?;
    let opening = Opening {
        branch: options.commit.branch()?,
        containers: destination.containers_for(&work.survey.tally.files)?,
        ..Opening::new(
            ReferenceForm::Icechunk,
            destination.location(),
            &options.remote,
            &references.sources.remote,
        )
    };
    let mut report = work.report(destination, &opening)?;
    match backend {
        None => {
            destination.follow(resolver);
            report.verified = work.conversion.confirm_finished(destination, observer)?.verified;
        }
        Some(_) if options.dry_run => {}
        Some(backend) => {
            let transaction = work.conversion.begin(destination, backend, options.permission())?;
            destination.follow(resolver);
            let written = work.write(&**transaction.store(), &mut report).and_then(|()| {
                transaction.describe(&work.conversion.documents.nodes, &work.conversion.documents.root)?;
                work.prove(transaction.store().clone(), &mut report)?;
                transaction.flush()
            });
            if let Err(error) = written {
                // Little is stored, so there is no work worth keeping. The first error is the one that matters.
                let _ = transaction.abort();
                return Err(error);
            }
            transaction.commit()?;
        }
    }
    Ok(ConvertReport { icechunk: destination.outcome().filter(|_| !options.dry_run), ..report })
}

/// A conversion for which every chunk has been looked for.
struct VirtualConversion<'a> {
    conversion: Conversion<'a>,
    survey: Survey,
    pointer: &'a Pointer,
    observer: &'a dyn Observer,
}

impl<'a> VirtualConversion<'a> {
    /// Fails if references would copy most of the data.
    fn new(
        source: Arc<dyn Source>,
        destination: &Destination,
        options: &'a ConvertOptions,
        pointer: &'a Pointer,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let ordinary = Conversion::new(source.clone(), options)?;
        let keeping = if destination.is_repository() { Keeping::IfRoom } else { Keeping::All };
        let survey = Survey::take(&ordinary, pointer, keeping, observer)?;
        pointer.require_sound(&survey.tally, &source.location())?;
        let conversion = Conversion::restore(source, options, ordinary.provenance, survey.layouts.clone())?;
        Ok(Self { conversion: conversion.suited_to(destination)?, survey, pointer, observer })
    }

    /// The report of a dry run.
    fn report(&self, destination: &Destination, opening: &Opening<'_>) -> Result<ConvertReport> {
        let Self { conversion, survey, .. } = self;
        let plan =
            stored::plan(conversion, survey, &**destination.published(), &stored::scratch(conversion))?;
        let mut report = conversion.report(destination, &plan);
        // The other warnings advise layouts, and these are the files' own.
        let notes = &conversion.source.dataset().notes;
        report.warnings = notes.iter().map(ToString::to_string).collect();
        report.remarks = notes.iter().filter(|it| it.is_remark()).map(ToString::to_string).collect();
        for (number, array) in report.arrays.iter_mut().enumerate() {
            array.objects = survey.stored[number].as_ref().map_or(array.objects, |it| it.len() as u64);
        }
        report.objects = report.arrays.iter().map(|it| it.objects).sum();
        report.references = Some(survey.tally.report(opening));
        Ok(report)
    }

    /// Puts the references and the real chunks into `store`.
    fn write(&mut self, store: &dyn Store, report: &mut ConvertReport) -> Result<()> {
        match self.survey.references.take() {
            Some(batches) => batches.into_iter().try_for_each(|it| store.put_references(&it))?,
            None => drop(Survey::take(&self.conversion, self.pointer, Keeping::In(store), self.observer)?),
        }
        let written = stored::write(&self.conversion, &self.survey, store, self.observer)?;
        for (array, (objects, bytes)) in report.arrays.iter_mut().zip(written) {
            (array.objects, array.stored_bytes) = (objects, Some(bytes));
        }
        report.objects = report.arrays.iter().map(|array| array.objects).sum();
        report.stored_bytes = report.arrays.iter().map(|array| array.stored_bytes).sum();
        self.conversion.original.require_unchanged()
    }

    /// With `--verify`, compares what is read through the references with the source.
    fn prove(&self, store: Arc<dyn Store>, report: &mut ConvertReport) -> Result<()> {
        let Conversion { original, options, .. } = &self.conversion;
        if !options.verify {
            return Ok(());
        }
        let options = VerifyOptions { resources: options.resources.clone(), ..VerifyOptions::default() };
        if let Some(first) = verify(original.clone(), store, &options, self.observer)?.differences.first() {
            let variable = Some(first.path.clone()).filter(|it| !it.is_empty());
            return Err(Error::Differs {
                location: report.destination.clone(),
                variable,
                first: first.to_string(),
            });
        }
        report.verified = true;
        Ok(())
    }
}
