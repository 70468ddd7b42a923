//! The hash of every chunk and metadata document of a store. `docs/manifest.md` describes the files.
//!
//! They all lie in the folders of arrays, since zarr-python warns of any unknown key in a group's.

mod adopt;
mod allowance;
mod array;
mod check;
mod format;
mod hash;
mod outline;
mod pages;
mod record;
mod rounds;
mod scan;

pub use adopt::{AdoptOptions, AdoptReport, adopt};
pub(crate) use allowance::Allowance;
pub use array::ArrayManifest;
pub use check::{Fault, FaultKind, StoreReport, verify_store};
pub use hash::HashKind;
pub use outline::{Outline, record_documents};
pub(crate) use record::record_conversion;

/// The key of a metadata document in its store, and its bytes.
pub type Document = (String, Vec<u8>);

const REBUILD: &str = "If the store is as it should be, run `zarrsmith manifest --overwrite` on it.";
