//! Checks a store against its manifest.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::format::{Entry, HEAD, RECEIPTS};
use super::outline::{self, OUTLINE};
use super::{
    Allowance, ArrayManifest, Discrepancy, Document, HashKind, ObjectCheck, Outline, Trust, fetch_documents,
};
use crate::codec::hash::Digest;
use crate::engine::{Lane, Observer};
use crate::lock;
use crate::model::{ancestors, join_path, split_path};
use crate::store::{ByteRange, OWN_FOLDER, Store};
use crate::zarr::keys::{ZARR_JSON, ZATTRS, ZMETADATA};
use crate::zarr::metadata::{Tree, array_document, if_listable, node_fields, same_meaning};
use crate::zarr::objects::Hierarchy;
use crate::zarr::unfinished::Unfinished;
use crate::{Error, Resources, Result};

/// Any more faults are only counted, so that memory stays bounded.
const MOST_FAULTS: u64 = 100_000;
/// What a fault takes, in the report and in its text.
const FAULT_BYTES: u64 = 512;

/// The outcome of [`verify_store`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct StoreReport {
    pub intact: bool,
    /// False for a snapshot of a repository that has no manifest, of which every chunk was only read.
    pub hashed: bool,
    /// The command whose work has begun and not ended.
    pub unfinished: Option<Unfinished>,
    pub arrays: usize,
    /// The chunks or shards that the manifest names, and their size.
    pub objects: u64,
    pub stored_bytes: u64,
    /// Whether the store could be listed. If not, no stray object can be found.
    pub listed: bool,
    pub fault_count: u64,
    /// By key.
    pub faults: BTreeSet<Fault>,
    /// The documents in which another tool has edited attributes, which is no fault.
    pub edited: BTreeSet<String>,
}

/// An object that is not as the manifest says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Fault {
    pub key: String,
    pub kind: FaultKind,
    pub detail: Option<String>,
}

/// What is wrong with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultKind {
    Missing,
    Damaged,
    Stray,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", format!("{:?}", self.kind).to_lowercase(), self.key)?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}

/// Reads every object of `store`, and names each that is missing, damaged or unknown to the manifest.
pub fn verify_store(
    store: Arc<dyn Store>,
    resources: &Resources,
    observer: &dyn Observer,
) -> Result<StoreReport> {
    let allowance = Allowance::new(resources, &[&*store], observer)?;
    let unfinished = if_listable(Unfinished::of(&*store))?.flatten();
    let most_faults = (allowance.spare_bytes / FAULT_BYTES).min(MOST_FAULTS) as usize;
    let check = Check {
        store: &store,
        most_faults,
        report: Mutex::new(StoreReport { unfinished, hashed: true, ..StoreReport::default() }),
    };
    match Outline::find(&*store) {
        Ok(Some(outline)) => check.run(&outline, true, &allowance)?,
        Ok(None) | Err(Error::Source { .. }) if unfinished.is_some() => {}
        Ok(None) => check.run_without_outline(None, &allowance)?,
        Err(damage @ Error::Source { .. }) => check.run_without_outline(Some(damage), &allowance)?,
        Err(error) => return Err(error),
    }
    let report = std::mem::take(&mut *lock(&check.report));
    Ok(StoreReport { intact: unfinished.is_none() && report.fault_count == 0, ..report })
}

struct Check<'a> {
    store: &'a Arc<dyn Store>,
    most_faults: usize,
    report: Mutex<StoreReport>,
}

impl Check<'_> {
    fn note(&self, kind: FaultKind, key: &str, detail: Option<String>) {
        let mut report = lock(&self.report);
        report.fault_count += 1;
        report.faults.insert(Fault { key: key.to_owned(), kind, detail });
        if report.faults.len() > self.most_faults {
            report.faults.pop_last();
        }
    }

    /// Notes a file of the manifest that cannot be used.
    fn note_unusable(&self, key: &str) -> Result<()> {
        let kind = if self.store.size(key)?.is_some() { FaultKind::Damaged } else { FaultKind::Missing };
        self.note(kind, key, Some("it is part of the manifest, so what it covers was not checked".into()));
        Ok(())
    }

    /// The arrays can still be checked if they have their parts of the manifest.
    fn run_without_outline(&self, damage: Option<Error>, allowance: &Allowance<'_>) -> Result<()> {
        let arrays = Hierarchy::read(&**self.store)?.arrays;
        let mut has_heads = false;
        for path in &arrays {
            has_heads = has_heads || self.store.size(&join_path(path, HEAD))?.is_some();
        }
        if !has_heads && self.store.snapshot().is_some() {
            return self.read_all(&arrays, allowance);
        }
        if !has_heads {
            return Err(damage.unwrap_or_else(|| outline::absent(&**self.store)));
        }
        // One array of a larger store needs no outline.
        if arrays != [""] {
            self.note_unusable(&join_path(&arrays[0], OUTLINE))?;
        }
        self.run(&Outline::new(HashKind::default(), arrays), false, allowance)
    }

    /// A repository knows each chunk's file and length itself, and fails the read of one that is lost or cut off.
    fn read_all(&self, arrays: &[String], allowance: &Allowance<'_>) -> Result<()> {
        let (mut total, room) = (0, allowance.share_of(arrays.len()));
        self.store.list("", &mut |_, bytes| total += bytes)?;
        allowance.observer.start("verifying", total);
        allowance.each(arrays, |path, lane| {
            let documents = fetch_documents(&**self.store, path, &[ZARR_JSON])?;
            let blank = ArrayManifest::new(self.store.clone(), path, HashKind::default(), &documents)?;
            let check = ObjectCheck { trust: Trust::Nothing, beyond: &[], room };
            let counted = blank.check_objects(check, lane, &|discrepancy| {
                if let Discrepancy::Object { found: Some(entry), .. } = discrepancy {
                    let mut report = lock(&self.report);
                    report.objects += 1;
                    report.stored_bytes += entry.bytes;
                }
                Ok(())
            });
            counted.map(drop)
        })?;
        let mut report = lock(&self.report);
        (report.arrays, report.listed, report.hashed) = (arrays.len(), true, false);
        Ok(())
    }

    fn run(&self, outline: &Outline, knows_groups: bool, allowance: &Allowance<'_>) -> Result<()> {
        let groups: HashSet<_> = outline.documents.keys().map(|key| split_path(key).0).collect();
        let (is_group, mut total) = (|path: &str| !knows_groups || groups.contains(path), 0);
        let listing = self.store.list("", &mut |key, bytes| {
            let is_in_array = ancestors(split_path(key).0).any(|folder| outline.has_array(folder));
            let is_known = outline.documents.contains_key(key)
                || (outline::is_group_document(key) && is_group(split_path(key).0));
            if !is_in_array && !is_known && !is_own(key) {
                self.note(FaultKind::Stray, key, None);
            }
            total += bytes;
        });
        let is_listable = if_listable(listing)?.is_some();
        allowance.observer.start("verifying", total);
        self.check_groups(outline)?;
        let room = allowance.share_of(outline.arrays.len());
        allowance.each(&outline.arrays, |path, lane| {
            match ArrayManifest::open(self.store.clone(), path) {
                Ok(Some(manifest)) => self.check_array(&manifest, room, lane),
                Ok(None) | Err(Error::Source { .. }) => self.note_unusable(&join_path(path, HEAD)),
                Err(error) => Err(error),
            }
        })?;
        let mut report = lock(&self.report);
        (report.arrays, report.listed) = (outline.arrays.len(), is_listable);
        Ok(())
    }

    /// Notes the documents that are missing, and gives those that have changed.
    fn changed_documents(
        &self,
        hash: HashKind,
        recorded: impl IntoIterator<Item = (String, Digest)>,
    ) -> Result<Vec<Document>> {
        let mut changed = Vec::new();
        for (key, digest) in recorded {
            match self.store.get(&key, ByteRange::Whole)? {
                None => self.note(FaultKind::Missing, &key, None),
                Some(bytes) if hash.digest(&bytes) != digest => changed.push((key, bytes)),
                Some(_) => {}
            }
        }
        Ok(changed)
    }

    /// Notes a changed document, as an edit of attributes unless there is `damage`.
    fn note_changed(&self, key: &str, damage: Option<String>) {
        match damage {
            Some(detail) => self.note(FaultKind::Damaged, key, Some(detail)),
            None => drop(lock(&self.report).edited.insert(key.to_owned())),
        }
    }

    fn check_groups(&self, outline: &Outline) -> Result<()> {
        for document in self.changed_documents(outline.hash, outline.documents.clone())? {
            let (key, mut damage) = (document.0.clone(), unreadable(false, document));
            if damage.is_none() && [ZARR_JSON, ZMETADATA].contains(&key.as_str()) {
                // xarray takes shapes and codecs from the consolidated copy.
                damage = match Tree::read(&**self.store)
                    .and_then(|it| it.consolidation_conflicts(&**self.store))
                {
                    Ok(conflicts) => conflicts.first().map(ToString::to_string),
                    Err(Error::Source { problem, .. }) => Some(problem),
                    Err(error) => return Err(error),
                };
            }
            self.note_changed(&key, damage);
        }
        Ok(())
    }

    fn check_array(&self, manifest: &ArrayManifest, room: u64, lane: &mut Lane<'_>) -> Result<()> {
        for document in self.changed_documents(manifest.hash(), manifest.documents())? {
            let key = document.0.clone();
            self.note_changed(
                &key,
                changed_field(manifest, &document).or_else(|| unreadable(true, document)),
            );
        }
        // A v2 array gains a document with its first attribute.
        let own = [HEAD, OUTLINE, RECEIPTS, ZATTRS].map(|name| join_path(&manifest.path, name));
        let known: HashSet<_> =
            manifest.documents().map(|it| it.0).chain(manifest.pages.keys()).chain(own).collect();
        let check = ObjectCheck { trust: Trust::Nothing, beyond: &[], room };
        let recorded = manifest.check_objects(check, lane, &|discrepancy| {
            match discrepancy {
                Discrepancy::Object { index, recorded, found } => {
                    let (kind, detail) = match (recorded, found) {
                        (Some(recorded), Some(found)) => {
                            (FaultKind::Damaged, Some(damage(manifest, recorded, &found)))
                        }
                        (Some(_), None) => (FaultKind::Missing, None),
                        (None, _) => (FaultKind::Stray, None),
                    };
                    self.note(kind, &manifest.key(index), detail);
                }
                Discrepancy::Page { key, .. } => self.note_unusable(key)?,
                Discrepancy::OtherFile(key) if known.contains(key) || is_own(key) => {}
                Discrepancy::OtherFile(key) => self.note(FaultKind::Stray, key, None),
            }
            Ok(())
        })?;
        let mut report = lock(&self.report);
        report.objects += recorded.objects;
        report.stored_bytes = report.stored_bytes.saturating_add(recorded.bytes);
        Ok(())
    }
}

/// Why a document cannot be read, if it cannot.
fn unreadable(is_array: bool, document: Document) -> Option<String> {
    node_fields(is_array, &[document]).err().map(|_| "it is not a valid document".into())
}

/// The first field, other than the attributes, in which an array's document departs from its manifest.
fn changed_field(manifest: &ArrayManifest, (key, bytes): &Document) -> Option<String> {
    let found = array_document(bytes).ok().filter(|_| split_path(key).1 != ZATTRS)?;
    let recorded = &manifest.head.array;
    let mut names = recorded.as_object()?.keys().chain(found.as_object()?.keys());
    let name = names.find(|name| !same_meaning(&recorded[*name], &found[*name]))?;
    // A default that only one of them spells out is no change.
    (!same_meaning(recorded, &found)).then(|| format!("its {name} has changed"))
}

/// The lock and the work of an unfinished change.
fn is_own(key: &str) -> bool {
    key.split('/').next() == Some(OWN_FOLDER)
}

fn damage(manifest: &ArrayManifest, expected: &Entry, found: &Entry) -> String {
    let slots = manifest.grid.slots(&expected.index);
    let mut wrong = (0..slots.volume()).filter(|&slot| expected.chunk(slot) != found.chunk(slot));
    match wrong.next() {
        _ if found.bytes != expected.bytes => format!("it has {} bytes, not {}", found.bytes, expected.bytes),
        _ if found.chunks.is_empty() => "its index cannot be read".into(),
        Some(slot) if slots.volume() > 1 => {
            let others =
                Some(wrong.count()).filter(|&count| count > 0).map(|count| format!(", as do {count} more"));
            format!("the hash of its chunk {:?} differs{}", slots.index_at(slot), others.unwrap_or_default())
        }
        _ => "its hash differs".into(),
    }
}
