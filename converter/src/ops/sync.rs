//! Makes one store a copy of another, moving only the objects in which their manifests differ.
//!
//! Two rules let any later sync, of any source, complete one that was killed. Whatever is about to be written or
//! deleted is announced first. And an object is written only under the grid of the head in its folder, so the
//! objects that a listing shows can be hashed again.

mod found;
mod owned;
mod survey;
mod transfer;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use survey::Survey;

use crate::engine::Observer;
use crate::store::Store;
use crate::transaction::{
    ChangeKind, Destination, Intent, Purpose, Record, SyncIntent, Transaction, Unfinished,
};
use crate::zarr::manifest::{
    Allowance, ArrayManifest, CheckedVersions, ObjectCheck, Snapshot, SnapshotOptions, Trust,
};
use crate::{Resources, Result};

/// The remedy where a sync would lose what the destination holds.
const CHECK_THE_ORDER: &str = "The last argument is the store that is changed: check their order. If the \
    destination is to lose that, pass --overwrite.";

/// What the user can ask of [`sync`].
#[derive(Clone, Debug, Default)]
pub struct SyncOptions {
    /// Delete arrays, shorten axes, and replace arrays whose grid, codec, type or hash is not the source's.
    pub overwrite: bool,
    /// Hash every object of both stores, also those that have not changed since they were last hashed.
    pub verify: bool,
    /// Copy the source as it is, although another tool has changed it since its manifest was written.
    pub ignore_manifest: bool,
    /// Count, and write nothing.
    pub dry_run: bool,
    /// Do not wait for the disk.
    pub no_sync: bool,
    pub resources: Resources,
}

/// The outcome of [`sync`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct SyncReport {
    pub source: String,
    pub destination: String,
    pub dry_run: bool,
    /// Whether there was nothing to do.
    pub up_to_date: bool,
    /// Whether an interrupted sync was found.
    pub resumed: bool,
    /// Chunks or shards.
    pub copied_objects: u64,
    pub copied_bytes: u64,
    pub deleted_objects: u64,
    /// Metadata documents. The manifest's own files are not counted.
    pub copied_documents: u64,
    pub deleted_documents: u64,
    pub seconds: f64,
}

/// What all steps of one sync share.
struct Job<'a> {
    source: Snapshot,
    destination: &'a Destination,
    target: Arc<dyn Store>,
    options: &'a SyncOptions,
    allowance: Allowance<'a>,
    /// The objects of the destination that are known to match its manifest.
    checked: CheckedVersions,
}

impl Job<'_> {
    fn target(&self) -> &Arc<dyn Store> {
        &self.target
    }
}

/// Makes `destination`, which is empty or a store with a manifest, a copy of `source`.
pub fn sync(
    source: Arc<dyn Store>,
    destination: &Destination,
    options: &SyncOptions,
    observer: &dyn Observer,
) -> Result<SyncReport> {
    let started = Instant::now();
    require_apart(&*source, destination)?;
    let allowance = Allowance::new(&options.resources, &[&*source, &**destination.published()], observer)?;
    let checks = SnapshotOptions { hashes_all: options.verify, refuses_changes: !options.ignore_manifest };
    let source = Snapshot::open(source, checks, &allowance)?;
    (!options.dry_run).then(|| Transaction::recover(destination, !options.no_sync)).transpose()?;
    destination.admit(ChangeKind::Sync)?;
    let target = destination.published().clone();
    let mut job =
        Job { checked: CheckedVersions::of(&*target), source, destination, target, options, allowance };
    let report = job.run()?;
    Ok(SyncReport {
        source: job.source.store.location(),
        destination: destination.location().into(),
        dry_run: options.dry_run,
        seconds: started.elapsed().as_secs_f64(),
        ..report
    })
}

/// Buckets of one name on two servers are different ones, so only folders can be told to overlap.
fn require_apart(source: &dyn Store, destination: &Destination) -> Result<()> {
    let target = destination.published().location();
    match Path::new(&source.location()).canonicalize() {
        Ok(folder) if folder.starts_with(&target) || Path::new(&target).starts_with(&folder) => {
            let problem = format!("the destination is, holds or lies in the source {}", source.location());
            Err(destination.refusal(problem, "Name another store as the last argument."))
        }
        _ => Ok(()),
    }
}

impl Job<'_> {
    fn run(&mut self) -> Result<SyncReport> {
        let resumed = Unfinished::of(&**self.target())?.is_some();
        // A first survey without the lease lets a sync that is refused or has nothing to do write nothing at all.
        // That is too dear where each survey hashes everything.
        if self.options.dry_run || !(resumed || self.options.verify) {
            let earlier = sync_intent(self.destination.record()?.as_ref());
            let survey = Survey::take(self, &SyncIntent::find(self, earlier.as_ref())?, earlier.as_ref())?;
            let report = SyncReport { resumed, up_to_date: !resumed && survey.is_empty(), ..survey.report() };
            if self.options.dry_run || report.up_to_date {
                return Ok(report);
            }
        }

        let mut transaction =
            Transaction::begin(self.destination, Purpose::Change(ChangeKind::Sync), !self.options.no_sync)?;
        self.target = transaction.store().clone();
        let earlier = sync_intent(transaction.earlier());
        let owned = SyncIntent::find(self, earlier.as_ref())?;
        let survey = Survey::take(self, &owned, earlier.as_ref())?;
        if !resumed && earlier.is_none() && survey.is_empty() {
            return transaction.commit().map(|()| SyncReport { up_to_date: true, ..survey.report() });
        }
        self.source.require_unchanged()?;
        self.announce(&mut transaction, &owned.with(&self.source.outline), &survey)?;
        transfer::transfer(self, &survey, &transaction)?;
        self.remember_copies(&survey)?;
        transaction.commit()?;
        Ok(SyncReport { resumed, ..survey.report() })
    }

    /// What was copied was hashed on the way, so the next sync need not fetch it again.
    fn remember_copies(&self, survey: &Survey) -> Result<()> {
        let room = self.allowance.share_of(survey.arrays.len());
        self.allowance.each(&survey.arrays, |work, lane| {
            let Some(manifest) = ArrayManifest::open(self.target.clone(), &work.path)? else { return Ok(()) };
            let check =
                ObjectCheck { trust: Trust::Written(&self.checked, &work.touched), beyond: &[], room };
            manifest.check_objects(check, lane, &|_| Ok(())).map(drop)
        })
    }

    fn announce(&self, transaction: &mut Transaction<'_>, owned: &SyncIntent, survey: &Survey) -> Result<()> {
        let touched = survey.arrays.iter().map(|array| (array.path.clone(), array.touched.clone())).collect();
        transaction.announce(Record::Sync(Intent { touched, detail: owned.clone() }))
    }
}

fn sync_intent(record: Option<&Record>) -> Option<Intent<SyncIntent>> {
    if let Some(Record::Sync(intent)) = record { Some(intent.clone()) } else { None }
}

#[cfg(test)]
mod tests;
