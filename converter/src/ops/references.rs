//! A conversion that points to the sources' chunks, and stores only those that cannot be pointed to exactly.
//!
//! `form` gives each array the chunks and the codec of its files. `survey` asks where each chunk lies, and `pointer`
//! judges the answers. What is left is written as in any conversion, and `kerchunk` publishes the result.

mod check;
mod form;
mod kerchunk;
mod pointer;
mod report;
mod stored;
mod survey;

use std::sync::Arc;
use std::time::Instant;

pub use check::{ReferenceCheck, check_references};
pub(crate) use kerchunk::KerchunkDestination;
pub use pointer::Pointer;
pub(crate) use pointer::{Tally, Verdict};
pub use report::{ReferenceForm, ReferenceReport, StoredValues};
use survey::Survey;

use super::convert::{Conversion, ConvertOptions, ConvertReport};
use super::verify::{VerifyOptions, verify};
use crate::engine::Observer;
use crate::layout::{LayoutOptions, ZarrFormat};
use crate::source::{KerchunkSite, OpenOptions, Reach, Source};
use crate::store::{ReferenceTable, Store};
use crate::transaction::Destination;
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
    let Some(site) = KerchunkSite::at(destination, &options.remote)? else {
        let remedy = "End its name in .json or .parq for kerchunk references, or pass --icechunk.";
        return Err(Error::Usage(format!("--virtual cannot write a plain Zarr store. {remedy}")));
    };
    let file = KerchunkDestination::admit(site, options.overwrite)?;
    let options = &ConvertOptions {
        layout: LayoutOptions { format: ZarrFormat::V2, ..options.layout.clone() },
        ..options.clone()
    };
    let table = ReferenceTable::new(file.location().into(), Default::default(), resolver);
    let store: Arc<dyn Store> = Arc::new(table.clone());
    let mut work = VirtualConversion::new(source, options, &references.pointer, observer)?;
    let mut report = work.report(&Destination::store(store.clone()), file.form(), references)?;
    if !options.dry_run {
        work.write(&*store, &mut report)?;
        let documents = &work.conversion.documents;
        documents.nodes.iter().chain(&documents.root).try_for_each(|(key, bytes)| store.put(key, bytes))?;
        work.prove(store, &mut report)?;
        file.publish(&table, !options.no_sync)?;
    }
    Ok(report.timed(started))
}

/// A conversion for which every chunk has been looked for.
struct VirtualConversion<'a> {
    conversion: Conversion<'a>,
    survey: Survey,
    observer: &'a dyn Observer,
}

impl<'a> VirtualConversion<'a> {
    /// Fails if references would copy most of the data.
    fn new(
        source: Arc<dyn Source>,
        options: &'a ConvertOptions,
        pointer: &Pointer,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let ordinary = Conversion::new(source.clone(), options)?;
        let survey = Survey::take(&ordinary, pointer, observer)?;
        survey.tally.require_mostly_references(&source.location())?;
        pointer.require_prefixes_used()?;
        let conversion = Conversion::restore(source, options, ordinary.provenance, survey.layouts.clone())?;
        Ok(Self { conversion, survey, observer })
    }

    /// The report of a dry run.
    fn report(
        &self,
        destination: &Destination,
        form: ReferenceForm,
        references: &VirtualOptions,
    ) -> Result<ConvertReport> {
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
        let (sources, options) = (&references.sources.remote, &conversion.options.remote);
        report.references = Some(survey.tally.report(form, destination.location(), options, sources));
        Ok(report)
    }

    /// Puts the references and the real chunks into `store`.
    fn write(&mut self, store: &dyn Store, report: &mut ConvertReport) -> Result<()> {
        std::mem::take(&mut self.survey.references)
            .into_iter()
            .try_for_each(|it| store.put_references(&it))?;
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
