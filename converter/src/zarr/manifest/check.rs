//! Checks a store against its manifest.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::format::{Entry, HEAD, Index, page_key, page_of};
use super::outline::{self, OUTLINE};
use super::rounds::{Round, in_rounds};
use super::{Allowance, ArrayManifest, HashKind, Outline};
use crate::codec::hash::Digest;
use crate::engine::{Lane, Observer, ThreadPool};
use crate::lock;
use crate::model::{ancestors, join_path, split_path};
use crate::store::OWN_FOLDER;
use crate::store::{ByteRange, Store};
use crate::zarr::nodes::if_listable;
use crate::zarr::objects::Hierarchy;
use crate::zarr::unfinished::Unfinished;
use crate::{Error, Resources, Result};

/// Any more faults are only counted, so that memory stays bounded.
const MOST_FAULTS: usize = 100_000;

/// The outcome of [`verify_store`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct StoreReport {
    pub intact: bool,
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
    /// One of the stray objects that readers take for a chunk.
    #[serde(skip)]
    pub(crate) stray_chunk: Option<String>,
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
    let unfinished = Unfinished::of(&*store)?;
    let check =
        Check { store: &store, report: Mutex::new(StoreReport { unfinished, ..StoreReport::default() }) };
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
    report: Mutex<StoreReport>,
}

impl Check<'_> {
    fn note(&self, kind: FaultKind, key: &str, detail: Option<String>) {
        let mut report = lock(&self.report);
        report.fault_count += 1;
        report.faults.insert(Fault { key: key.to_owned(), kind, detail });
        if report.faults.len() > MOST_FAULTS {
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
        if !has_heads {
            return Err(damage.unwrap_or_else(|| outline::absent(&**self.store)));
        }
        // One array of a larger store needs no outline.
        if arrays != [""] {
            self.note_unusable(&join_path(&arrays[0], OUTLINE))?;
        }
        self.run(&Outline::new(HashKind::default(), arrays), false, allowance)
    }

    fn run(&self, outline: &Outline, knows_groups: bool, allowance: &Allowance<'_>) -> Result<()> {
        let mut total = 0;
        let listing = self.store.list("", &mut |key, bytes| {
            let is_in_array = ancestors(split_path(key).0).any(|folder| outline.has_array(folder));
            let is_known =
                outline.documents.contains_key(key) || (!knows_groups && outline::is_group_document(key));
            if !is_in_array && !is_known && !is_own(key) {
                self.note(FaultKind::Stray, key, None);
            }
            total += bytes;
        });
        let is_listable = if_listable(listing)?.is_some();
        allowance.observer.start("verifying", total);
        self.check_documents(outline.hash, outline.documents.clone())?;
        let room = allowance.share_of(outline.arrays.len());
        allowance.each(&outline.arrays, |path, lane| {
            match ArrayManifest::open(self.store.clone(), path) {
                Ok(Some(manifest)) => self.check_array(&manifest, is_listable, room, lane),
                Ok(None) | Err(Error::Source { .. }) => self.note_unusable(&join_path(path, HEAD)),
                Err(error) => Err(error),
            }
        })?;
        let mut report = lock(&self.report);
        (report.arrays, report.listed) = (outline.arrays.len(), is_listable);
        Ok(())
    }

    fn check_documents(
        &self,
        hash: HashKind,
        documents: impl IntoIterator<Item = (String, Digest)>,
    ) -> Result<()> {
        for (key, digest) in documents {
            match self.store.get(&key, ByteRange::Whole)? {
                None => self.note(FaultKind::Missing, &key, None),
                Some(bytes) if hash.digest(&bytes) != digest => {
                    self.note(FaultKind::Damaged, &key, Some("its hash differs".into()));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn check_array(
        &self,
        manifest: &ArrayManifest,
        is_listable: bool,
        room: u64,
        lane: &mut Lane<'_>,
    ) -> Result<()> {
        self.check_documents(manifest.hash(), manifest.documents())?;
        let (path, pages) = (&manifest.path, manifest.pages.list());
        let own = [HEAD, OUTLINE].map(|name| join_path(path, name));
        let known: HashSet<_> =
            manifest.documents().map(|it| it.0).chain(manifest.pages.keys()).chain(own).collect();
        let feed = |round: &mut Round<Index, Option<(Index, u64)>>| {
            // A page none of whose objects is left must be visited too.
            pages.keys().for_each(|page| round.offer(page.clone(), None, 0));
            if !is_listable {
                return Ok(());
            }
            self.store.list(path, &mut |key, bytes| match manifest.index_of(key) {
                Some(index) => {
                    let (page, heap_bytes) =
                        (page_of(&index, &manifest.pages.shape), 16 + 8 * index.len() as u64);
                    round.offer(page, Some((index, bytes)), heap_bytes);
                }
                None if round.is_first() && !known.contains(key) && !is_own(key) => {
                    self.note(FaultKind::Stray, key, None)
                }
                None => {}
            })
        };
        let (pool, mut batch) = (lane.pool(), Vec::new());
        let mut check_batch = |batch: Vec<(Entry, Option<u64>)>| {
            lane.share(batch.len() as u64, |number, _| {
                let (entry, listed_bytes) = &batch[number as usize];
                self.check_object(manifest, entry, *listed_bytes, pool)
            })
        };
        in_rounds(room, feed, |groups, _| {
            for (index, listed) in groups {
                let page = match (manifest.pages.get(&index), pages.get(&index)) {
                    (Err(Error::Source { .. }), Some(Some(digest))) => {
                        self.note_unusable(&page_key(path, &index, digest))?;
                        continue;
                    }
                    (page, _) => page?,
                };
                let mut listed: BTreeMap<_, _> = listed.into_iter().flatten().collect();
                batch.extend(page.iter().map(|entry| (entry.clone(), listed.remove(&entry.index))));
                listed.keys().for_each(|index| self.note(FaultKind::Stray, &manifest.key(index), None));
                if batch.len() >= manifest.batch_length() {
                    check_batch(std::mem::take(&mut batch))?;
                }
                let mut report = lock(&self.report);
                report.stray_chunk =
                    report.stray_chunk.take().or(listed.keys().next().map(|index| manifest.key(index)));
                report.objects += page.len() as u64;
                report.stored_bytes =
                    page.iter().fold(report.stored_bytes, |sum, it| sum.saturating_add(it.bytes));
            }
            Ok(())
        })?;
        check_batch(batch)
    }

    fn check_object(
        &self,
        manifest: &ArrayManifest,
        entry: &Entry,
        listed_bytes: Option<u64>,
        pool: &ThreadPool<'_>,
    ) -> Result<()> {
        let found = manifest.scan(&entry.index, listed_bytes.or(Some(entry.bytes)), &mut |piece| {
            pool.advance(piece.len() as u64);
            pool.check()
        })?;
        match found {
            None => self.note(FaultKind::Missing, &manifest.key(&entry.index), None),
            Some(found) if found != *entry => {
                self.note(
                    FaultKind::Damaged,
                    &manifest.key(&entry.index),
                    Some(damage(manifest, entry, &found)),
                );
            }
            Some(_) => {}
        }
        Ok(())
    }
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
