//! What differs between two stores, told from their manifests and metadata. No chunk is read.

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
use crate::zarr::manifest::{Allowance, Document, Snapshot};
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
///
/// ```no_run
/// use zarrsmith_converter::{Resources, diff::diff, store};
///
/// let open = |location| store::open(location, &Default::default());
/// let report = diff(open("old.zarr")?, open("new.zarr")?, &Resources::default(), &())?;
/// println!("{report:#?}");
/// # Ok::<(), zarrsmith_converter::Error>(())
/// ```
pub fn diff(
    first: Arc<dyn Store>,
    second: Arc<dyn Store>,
    resources: &Resources,
    observer: &dyn Observer,
) -> Result<DiffReport> {
    let allowance = Allowance::new(resources, &[&*first, &*second], observer)?;
    let sides = [Snapshot::open(first)?, Snapshot::open(second)?];
    let [hash, other_hash] = sides.each_ref().map(|side| side.outline.hash);
    if hash != other_hash {
        let problem = format_args!("its manifest is in {other_hash}, and the other store's in {hash}");
        let remedy = format!("Run `zarrsmith manifest --overwrite --hash {hash}` on it.");
        return Err(Place::file(sides[1].store.location()).error(problem, &remedy));
    }
    let groups = sides.each_ref().map(|side| {
        let mut groups: BTreeMap<_, Vec<Document>> = BTreeMap::new();
        side.documents.iter().for_each(|it| groups.entry(split_path(&it.0).0).or_default().push(it.clone()));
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
            let documents = match &array {
                Some(array) => snapshot.documents_of(array)?,
                None => groups[side].get(path).cloned().unwrap_or_default(),
            };
            Ok((array, metadata::node(&*snapshot.store, is_array, &documents)?))
        };
        let ((first, before), (second, after)) = (read(0)?, read(1)?);
        let chunks = match (&first, &second, &after) {
            (Some(first), Some(second), Some(node)) => {
                chunks::compare(first, second, metadata::dimensions(node), room, lane.pool())?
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
