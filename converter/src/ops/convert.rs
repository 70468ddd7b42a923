//! A whole conversion: from a source and options to a finished store.

mod conversion;
mod report;
mod writing;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use conversion::Conversion;
pub use report::{ArrayReport, ConvertReport};

use crate::engine::Observer;
use crate::layout::LayoutOptions;
use crate::model::Selection;
use crate::source::{ReadPath, Source};
use crate::store::RemoteOptions;
use crate::transaction::{CommitOptions, Destination, DestinationOptions, Permission, Transaction};
use crate::transform::derived::Derivation;
use crate::transform::precision::PrecisionSpec;
use crate::transform::pyramid::PyramidOptions;
use crate::zarr::manifest::HashKind;
use crate::{Resources, Result};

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
    /// Make an Icechunk repository, unless there is one.
    pub icechunk: bool,
    pub commit: CommitOptions,
}

impl ConvertOptions {
    /// The destination at a path or a URL.
    pub(crate) fn open_destination(&self, location: &str) -> Result<Destination> {
        let options = DestinationOptions {
            icechunk: self.icechunk,
            commit: self.commit.clone(),
            no_sync: self.no_sync,
        };
        Destination::open(location, &self.remote, &options)
    }

    pub(crate) fn permission(&self) -> Permission {
        Permission { overwrite: self.overwrite, resume: self.resume }
    }

    /// The options that decide what a store holds besides a copy.
    pub fn derivation(&self) -> Derivation<'_> {
        Derivation { precision: &self.precision, pyramid: self.pyramid.as_ref(), layout: &self.layout }
    }
}

/// Converts `source` to a store at `destination`, which is a path or a URL.
pub fn convert(
    source: Arc<dyn Source>,
    destination: &str,
    options: &ConvertOptions,
    observer: &dyn Observer,
) -> Result<ConvertReport> {
    convert_to(source, &options.open_destination(destination)?, options, observer)
}

/// [`convert`], to a destination that is open already.
pub fn convert_to(
    source: Arc<dyn Source>,
    destination: &Destination,
    options: &ConvertOptions,
    observer: &dyn Observer,
) -> Result<ConvertReport> {
    let started = Instant::now();
    let conversion = Conversion::new(source, options)?.suited_to(destination)?;
    (!options.dry_run).then(|| Transaction::recover(destination, !options.no_sync)).transpose()?;
    let report = match destination.admit_conversion(&conversion.source.files(), options.permission())? {
        Some(backend) => conversion.run(destination, backend, observer)?,
        None => conversion.confirm_finished(destination, observer)?,
    };
    Ok(ConvertReport {
        icechunk: destination.outcome().filter(|_| !options.dry_run),
        ..report.timed(started)
    })
}

#[cfg(test)]
mod tests;
