//! The requests that work on stores alone, by their manifests.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BucketOptions, Context, Report, Request, ResourceOptions, require_not_both};
use crate::error::Place;
use crate::ops::diff::{DiffReport, diff};
use crate::ops::manifest::{AdoptOptions, AdoptReport, adopt};
use crate::ops::sync::{SyncOptions, SyncReport, sync};
use crate::store::{Allowed, Resolver, Store, icechunk};
use crate::transaction::{CommitOptions, Destination, DestinationOptions};
use crate::zarr::manifest::HashKind;
use crate::{Error, Result, store, text};

/// Lists the metadata and chunks in which two stores differ.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DiffRequest {
    /// A folder or a URL, which is reached as a source is.
    pub first: String,
    pub second: String,
    /// The version to read of the first store that is an Icechunk repository, and then of the second.
    #[serde(deserialize_with = "text::many")]
    pub at: Vec<String>,
    /// Let virtual chunks reach any location, or these, besides the folder that holds their repository.
    pub allow_outside: bool,
    #[serde(deserialize_with = "text::many")]
    pub allow_location: Vec<String>,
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
        let mut versions = self.at.iter();
        let allowed = Allowed { anywhere: self.allow_outside, locations: self.allow_location.clone() };
        let resolver = |home: &str| Resolver::new(home, &allowed, &self.buckets.for_sources(context)?);
        let mut open = |store: Arc<dyn Store>| {
            let at = icechunk::is_repository(&*store)?.then(|| versions.next()).flatten();
            let name = store.location() + &at.map(|it| format!(" at {it}")).unwrap_or_default();
            Ok::<_, Error>((name, icechunk::version_of(store, at.map(String::as_str), resolver)?))
        };
        let (first_name, first) = open(store::open(&self.first, &self.buckets.for_sources(context)?)?)?;
        let (second_name, second) =
            open(store::open(&self.second, &self.buckets.for_destination(context)?)?)?;
        if let Some(extra) = versions.next() {
            let problem = "give one version for each store that is an Icechunk repository, and no more";
            return Err(Error::Usage(format!("--at {extra}: {problem}.")));
        }
        let locations = [first_name, second_name];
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
        if icechunk::is_repository(&*source)? {
            let remedy = "Make a plain copy with `zarrsmith convert --codec source`, or copy all its files with another tool.";
            return Err(Place::file(source.location())
                .error("is an Icechunk repository, which sync cannot copy", remedy));
        }
        let remote = self.buckets.for_destination(context)?;
        let destination = Destination::open(&self.destination, &remote, &DestinationOptions::default())?;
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
    #[serde(flatten)]
    pub commit: CommitOptions,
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
        let repository = DestinationOptions { icechunk: false, commit: self.commit.clone(), no_sync };
        let destination =
            Destination::open(&self.store, &self.buckets.for_destination(context)?, &repository)?;
        adopt(&destination, &options, context.observer)
    }
}

impl Report for AdoptReport {}
