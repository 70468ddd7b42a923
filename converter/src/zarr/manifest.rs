//! The hash of every chunk and metadata document of a store. `docs/manifest.md` describes the files.
//!
//! They all lie in the folders of arrays, since zarr-python warns of any unknown key in a group's.

mod allowance;
mod array;
mod check;
mod compare;
mod format;
mod listing;
mod outline;
mod pages;
mod record;
mod rounds;
mod scan;
mod snapshot;

pub(crate) use allowance::Allowance;
pub use array::ArrayManifest;
pub(crate) use array::{DOCUMENTS, fetch_documents, sweep_pages};
pub use check::{Fault, FaultKind, StoreReport, verify_store};

pub(crate) use format::{Entry, HEAD, PAGES};

pub(crate) use outline::{GROUP_DOCUMENTS, OUTLINE, is_group_document, is_node_path};
pub use outline::{Outline, record_documents};
pub(crate) use record::{WrittenObjects, record_conversion};
pub(crate) use snapshot::{Headed, Snapshot};

pub(crate) use crate::codec::hash::Digest;
pub use crate::codec::hash::HashKind;

/// The key of a metadata document in its store, and its bytes.
pub type Document = (String, Vec<u8>);

const REBUILD: &str = "If the store is as it should be, run `zarrsmith manifest --overwrite` on it.";
