//! The hash of every chunk and metadata document of a store. `docs/manifest.md` describes the files.
//!
//! They all lie in the folders of arrays, since zarr-python warns of any unknown key in a group's.

mod allowance;
mod array;
mod check;
mod checked;
mod compare;
mod format;
mod links;
mod listing;
mod lookup;
mod outline;
mod overlay;
mod pages;
mod record;
mod rounds;
mod scan;
mod snapshot;

pub(crate) use allowance::Allowance;
pub use array::ArrayManifest;
pub(crate) use array::{fetch_documents, sweep_pages};
pub use check::{Fault, FaultKind, StoreReport, verify_store};
pub(crate) use checked::CheckedVersions;
pub(crate) use format::{Entry, HEAD, PAGES, RECEIPTS};
pub(crate) use links::require_no_link_to_nothing;
pub(crate) use listing::{Discrepancy, ObjectCheck, Totals, Trust};
pub(crate) use lookup::ChunkHashes;
pub(crate) use outline::{OUTLINE, is_group_document, is_node_path};
pub use outline::{Outline, record_arrays, record_documents};
pub(crate) use overlay::{ManifestAndHead, Overlay};
pub(crate) use record::{WrittenObjects, record_conversion};
pub(crate) use snapshot::{Snapshot, SnapshotOptions};

use crate::Error;
pub(crate) use crate::codec::hash::Digest;
pub use crate::codec::hash::HashKind;
use crate::error::Place;
pub use crate::zarr::metadata::Document;

const REBUILD: &str = "If the store is as it should be, run `zarrsmith manifest --overwrite` on it.";

/// What to do about a source that departs from its manifest. Only the user can tell an edit from damage.
pub(crate) const IF_DELIBERATE: &str = "If that is damage, restore the store from a copy. If the change was \
    deliberate, record it with `zarrsmith manifest --overwrite`, or pass --ignore-manifest where the store is \
    read-only or not yours.";

/// The error for a source that departs from its manifest.
pub(crate) fn changed_by_others(place: &Place, problem: impl std::fmt::Display) -> Error {
    place.error(problem, IF_DELIBERATE)
}
