//! What differs between two stores, told from their metadata and from manifests that were checked against the listing.

mod chunks;
mod metadata;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

pub use chunks::{ArrayDiff, ChunkRange};
pub use metadata::MetadataDiff;
use serde::Serialize;

use crate::engine::Observer;
use crate::error::Place;
use crate::lock;
use crate::model::split_path;
use crate::store::Store;
use crate::zarr::manifest::{Allowance, Document, Snapshot, SnapshotOptions};
use crate::zarr::metadata::{dimension_names, node_fields};
use crate::{Resources, Result};

/// What has become of something of the first store in the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiffKind {
    Changed,
    /// Only the second store has it.
    Added,
    /// Only the first store has it.
    Removed,
}

/// The outcome of [`diff`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct DiffReport {
    pub equal: bool,
    /// By path.
    pub metadata: Vec<MetadataDiff>,
    /// Of the arrays that both stores have, those whose chunks differ or cannot be compared.
    pub arrays: Vec<ArrayDiff>,
    pub changed_chunks: u64,
}

/// Compares two finished stores that have manifests.
pub fn diff(
    first: Arc<dyn Store>,
    second: Arc<dyn Store>,
    resources: &Resources,
    observer: &dyn Observer,
) -> Result<DiffReport> {
    let allowance = Allowance::new(resources, &[&*first, &*second], observer)?;
    let open = |store| {
        Snapshot::open(store, SnapshotOptions { hashes_all: false, refuses_changes: false }, &allowance)
    };
    let sides = [open(first)?, open(second)?];
    let [hash, other_hash] = sides.each_ref().map(|side| side.outline.hash);
    if hash != other_hash {
        let problem = format_args!("its manifest is in {other_hash}, and the other store's in {hash}");
        let remedy = format!("Run `zarrsmith manifest --overwrite --hash {hash}` on it.");
        return Err(Place::file(sides[1].store.location()).error(problem, &remedy));
    }
    let groups = sides.each_ref().map(|side| {
        let mut groups: BTreeMap<_, &[Document]> = BTreeMap::new();
        for documents in side.documents.chunk_by(|a, b| split_path(&a.0).0 == split_path(&b.0).0) {
            groups.insert(split_path(&documents[0].0).0, documents);
        }
        groups
    });
    let arrays = sides.iter().flat_map(|side| &side.outline.arrays).map(String::as_str);
    let paths: BTreeSet<_> = groups.iter().flat_map(BTreeMap::keys).copied().chain(arrays).collect();
    let room = allowance.spare_bytes / paths.len() as u64;

    let report = Mutex::new(DiffReport::default());
    allowance.each(&Vec::from_iter(paths), |&path, lane| {
        let read = |side: usize| -> Result<_> {
            let (snapshot, is_array) = (&sides[side], sides[side].outline.has_array(path));
            let array = is_array.then(|| snapshot.array(path)).transpose()?.map(|it| it.0);
            let of_array = array.as_ref().map(|array| snapshot.documents_of(array)).transpose()?;
            let documents = of_array.as_deref().or(groups[side].get(path).copied()).unwrap_or_default();
            let damaged = |problem| Place::file(snapshot.store.location()).damaged(problem);
            Ok((array, node_fields(is_array, documents).map_err(damaged)?))
        };
        let ((first, before), (second, after)) = (read(0)?, read(1)?);
        let chunks = match (&first, &second, &after) {
            (Some(first), Some(second), Some(node)) => {
                chunks::compare(first, second, dimension_names(node), room, lane.pool())?
            }
            _ => None,
        };
        let mut report = lock(&report);
        report.metadata.extend(metadata::compare(path, before.as_ref(), after.as_ref()));
        report.arrays.extend(chunks);
        Ok(())
    })?;
    sides.iter().try_for_each(Snapshot::require_unchanged)?;

    let mut report = std::mem::take(&mut *lock(&report));
    report.metadata.sort_by(|a, b| a.path.cmp(&b.path));
    report.arrays.sort_by(|a, b| a.path.cmp(&b.path));
    report.changed_chunks = report.arrays.iter().map(|array| array.changed_chunks).sum();
    report.equal = report.metadata.is_empty() && report.arrays.is_empty();
    Ok(report)
}
