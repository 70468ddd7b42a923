//! Makes one contestant, measures it and removes it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zarrsmith_converter::internals::{
    ConvertOptions, Layout, LayoutOptions, Resources, Store, VirtualOptions, convert_to, open_references,
    write_references,
};
use zarrsmith_converter::{Codec, ConvertReport, Error, Observer, Result};

use super::contestant::{self, Contestant};
use super::entry::Entry;
use super::workspace::Workspace;
use crate::client::Client;
use crate::measure::{Measured, PeakMeter, PythonClient, Suite, Target, page_cache};
use crate::references::References;
use crate::results::{self, Cache, ContestantKind, Footprint, Trial};

/// What the journal keeps of a trial.
#[derive(Serialize, Deserialize)]
pub struct Recorded {
    pub trial: Trial,
    /// Says why a client has no rows.
    pub gaps: Vec<String>,
}

/// References that have been written, and the Zarr store that they stand for.
struct Referenced {
    references: References,
    store: Arc<dyn Store>,
    layout: Layout,
    footprint: Footprint,
}

/// Runs the trials of one dataset.
pub struct Trials<'a> {
    pub entry: &'a Entry,
    pub workspace: &'a Workspace,
    pub resources: &'a Resources,
    pub observer: &'a dyn Observer,
}

impl Trials<'_> {
    pub fn run(
        &self,
        contestant: &Contestant,
        suite: &Suite<'_>,
        python: &mut [PythonClient],
    ) -> Result<Recorded> {
        let (layout, footprint) = (contestant.described.clone(), contestant.footprint.clone());
        let mut trial = Trial { layout, footprint, ..Trial::default() };
        let measured = match &contestant.store {
            Some(written) => self.store(&written.spec, suite, python, &mut trial),
            None if trial.layout.kind == ContestantKind::References => {
                self.references(suite, python, &mut trial)
            }
            None => suite
                .run_source(trial.layout.chunk_cache_bytes.unwrap_or(0))
                .map(|reads| Measured { reads, ..Measured::default() }),
        };
        let cleared = self.workspace.clear();
        let Measured { reads, writes, gaps } = measured?;
        cleared.map(|()| Recorded { trial: Trial { reads, writes, ..trial }, gaps })
    }

    fn store(
        &self,
        (layout, options): &(Layout, LayoutOptions),
        suite: &Suite<'_>,
        python: &mut [PythonClient],
        trial: &mut Trial,
    ) -> Result<Measured> {
        let watch = PeakMeter::start();
        let report = self.convert(options, &trial.layout, false)?;
        let array = &report.arrays[self.entry.subject.index];
        trial.footprint = Footprint {
            objects: array.objects,
            stored_bytes: array.stored_bytes.unwrap_or_default(),
            conversion_s: Some(report.seconds),
            conversion_peak_memory_bytes: watch.rise(),
            max_abs_error: report.precision.first().map(|it| it.max_abs_error),
            rms_error: report.precision.first().map(|it| it.rms_error),
            ..trial.footprint
        };
        self.workspace.require_room(&trial.layout.label, trial.footprint.stored_bytes, u64::MAX)?;
        let (store, folder) = (self.workspace.store(), self.workspace.folder.as_deref());
        suite.run_store(&Target { store, folder, layout, references: None }, python)
    }

    /// Fails if the source cannot be referenced.
    pub fn try_references(&self) -> Result<()> {
        self.write_references().and(self.workspace.clear())
    }

    fn references(
        &self,
        suite: &Suite<'_>,
        python: &mut [PythonClient],
        trial: &mut Trial,
    ) -> Result<Measured> {
        let Referenced { references, store, layout, footprint } = self.write_references()?;
        (trial.layout.chunks, trial.footprint) = (layout.chunks.clone(), footprint);
        if suite.caches.contains(&Cache::Cold) {
            references.sources().try_for_each(|file| page_cache::flush(file))?;
        }
        suite.run_store(
            &Target { store: &store, folder: None, layout: &layout, references: Some(&references) },
            python,
        )
    }

    fn write_references(&self) -> Result<Referenced> {
        let (subject, folder) = (&self.entry.subject, self.workspace.folder.clone().unwrap_or_default());
        std::fs::create_dir_all(&folder).map_err(Error::io("write", folder.display()))?;
        let (file, array) = (folder.join("references.json"), subject.array());
        let options = ConvertOptions {
            resources: self.resources.clone(),
            skip_unsupported: true,
            ..ConvertOptions::default()
        };
        let watch = PeakMeter::start();
        let report = write_references(
            subject.source.clone(),
            &file.to_string_lossy(),
            &options,
            &VirtualOptions::default(),
            self.observer,
        )?;
        let (conversion_peak_memory_bytes, store) = (watch.rise(), open_references(&file.to_string_lossy())?);
        let references = References::read(&file)?;
        let Some(chunks) = references.chunks(&array.path) else {
            let mut copies = report.references.iter().flat_map(|it| &it.stored);
            let reason = copies.find(|it| it.path == array.path).map(|it| format!(" ({})", it.reason));
            return Err(Error::Usage(format!(
                "references cannot point to any chunk of variable {}{}, so they would only be a copy. Leave them out of the study.",
                array.path,
                reason.unwrap_or_default()
            ))
            .about(&subject.source.location()));
        };
        let layout = Layout::regular(chunks, None, Codec::None);
        Client::open(store.clone(), array, &layout)?;
        let footprint = Footprint {
            objects: 1,
            stored_bytes: file.metadata().map_err(Error::io("read", file.display()))?.len(),
            conversion_s: Some(report.seconds),
            conversion_peak_memory_bytes,
            ..contestant::footprint(subject, &layout)
        };
        Ok(Referenced { references, store, layout, footprint })
    }

    pub fn convert(
        &self,
        layout: &LayoutOptions,
        described: &results::Layout,
        dry_run: bool,
    ) -> Result<ConvertReport> {
        let subject = &self.entry.subject;
        let options = ConvertOptions {
            layout: layout.clone(),
            resources: self.resources.clone(),
            dry_run,
            precision: subject.precision(described.precision),
            skip_unsupported: true,
            ..ConvertOptions::default()
        };
        convert_to(subject.source.clone(), &self.workspace.destination, &options, self.observer)
    }
}
