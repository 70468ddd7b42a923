//! The requests that work on stores alone, by their manifests.

use serde::{Deserialize, Serialize};

use super::{BucketOptions, Context, Report, Request, ResourceOptions, require_not_both};
use crate::ops::diff::{DiffReport, diff};
use crate::ops::manifest::{AdoptOptions, AdoptReport, adopt};
use crate::ops::sync::{SyncOptions, SyncReport, sync};
use crate::transaction::Destination;
use crate::zarr::manifest::HashKind;
use crate::{Result, store, text};

/// Lists the metadata and chunks in which two stores differ.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DiffRequest {
    /// A folder or a URL, which is reached as a source is.
    pub first: String,
    pub second: String,
    #[serde(flatten)]
    pub buckets: BucketOptions,
    #[serde(flatten)]
    pub resources: ResourceOptions,
}

/// The outcome of a [`DiffRequest`], with the locations as messages show them.
#[derive(Serialize)]
pub struct StoreDiff {
    #[serde(skip)]
    pub locations: [String; 2],
    #[serde(flatten)]
    pub report: DiffReport,
}

impl Request for DiffRequest {
    type Report = StoreDiff;

    fn run(&self, context: &Context<'_>) -> Result<StoreDiff> {
        let resources = self.resources.resolve(context)?;
        let _budget = resources.enforce();
        let first = store::open(&self.first, &self.buckets.for_sources(context)?)?;
        let second = store::open(&self.second, &self.buckets.for_destination(context)?)?;
        let locations = [first.location(), second.location()];
        Ok(StoreDiff { locations, report: diff(first, second, &resources, context.observer)? })
    }
}

impl Report for StoreDiff {}

/// Makes a store a copy of another, moving only what differs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SyncRequest {
    /// A store with a manifest: a folder or a URL.
    pub source: String,
    /// Empty, or a store with a manifest.
    pub destination: String,
    /// Also delete arrays, shorten axes, and replace arrays whose grid, codec, type or hash is not the source's.
    pub overwrite: bool,
    /// Count what would be copied and deleted, and write nothing.
    pub dry_run: bool,
    /// Hash every object of both stores first, and mend damage in the destination.
    pub verify: bool,
    /// Read a Zarr source as it is, although another tool has changed it since its manifest was written.
    pub ignore_manifest: bool,
    /// Do not wait for the disk.
    pub no_sync: bool,
    #[serde(flatten)]
    pub buckets: BucketOptions,
    #[serde(flatten)]
    pub resources: ResourceOptions,
}

impl Request for SyncRequest {
    type Report = SyncReport;

    fn run(&self, context: &Context<'_>) -> Result<SyncReport> {
        let Self { overwrite, verify, ignore_manifest, dry_run, no_sync, .. } = *self;
        require_not_both(("--verify", verify), ("--dry-run", dry_run))?;
        let resources = self.resources.resolve(context)?;
        let _budget = resources.enforce();
        let options = SyncOptions { overwrite, verify, dry_run, no_sync, ignore_manifest, resources };
        let source = store::open(&self.source, &self.buckets.for_sources(context)?)?;
        let destination = Destination::open(&self.destination, &self.buckets.for_destination(context)?)?;
        let advice = "Run the same command again to complete the sync.";
        context.resumable(advice, |observer| sync(source, &destination, &options, observer))
    }
}

impl Report for SyncReport {}

/// Gives another tool's store a manifest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ManifestRequest {
    /// A folder or a URL.
    pub store: String,
    #[serde(deserialize_with = "text::one")]
    pub hash: Option<HashKind>,
    /// Replace the manifest, accepting whatever the store holds.
    pub overwrite: bool,
    /// Do not wait for the disk.
    pub no_sync: bool,
    #[serde(flatten)]
    pub buckets: BucketOptions,
    #[serde(flatten)]
    pub resources: ResourceOptions,
}

impl Request for ManifestRequest {
    type Report = AdoptReport;

    fn run(&self, context: &Context<'_>) -> Result<AdoptReport> {
        let Self { hash, overwrite, no_sync, .. } = *self;
        let resources = self.resources.resolve(context)?;
        let _budget = resources.enforce();
        let options = AdoptOptions { hash: hash.unwrap_or_default(), overwrite, no_sync, resources };
        let destination = Destination::open(&self.store, &self.buckets.for_destination(context)?)?;
        adopt(&destination, &options, context.observer)
    }
}

impl Report for AdoptReport {}
