//! Converts HDF5, NetCDF and Zarr to Zarr: exactly, on every core, and within a memory budget.
//!
//! ```text
//! source -> dataset -> layout -> plan -> engine -> sink -> store
//! ```
//!
//! [`convert`], [`verify`] and [`inspect`] are the ways in. Every plan keeps five rules:
//!
//! 1. One task owns each stored object, and a put is all or nothing.
//! 2. A source chunk is decoded once where memory allows; otherwise the cheaper of reading again and staging is taken.
//! 3. The budget bounds the whole process, and a plan that cannot fit is refused before any write.
//! 4. The same input and options give the same bytes, whatever the threads and the budget.
//! 5. Data is made durable first, then array metadata, then the root, so an unfinished store does not open.
//!
//! The crate prints nothing.

pub mod append;
pub mod block;
mod blosc;
pub mod cluster;
mod codec;
pub mod convert;
pub mod dataset;
pub mod derived;
pub mod destination;
pub mod diff;
pub mod edit;
pub mod engine;
pub mod error;
mod geometry;
mod hash;
pub mod inspect;
pub mod journal;
pub mod layout;
mod lock;
pub mod machine;
pub mod manifest;
pub mod metadata;
pub mod periods;
pub mod plan;
pub mod precision;
mod provenance;
pub mod pyramid;
mod resources;
pub mod sink;
pub mod source;
pub mod store;
pub mod sync;
mod unfinished;
pub mod update;
pub mod verify;

pub use append::{AppendOptions, AppendReport, append};
pub use convert::{ConvertOptions, ConvertReport, convert};
pub use engine::Observer;
pub use error::{Error, Result};
pub use inspect::{Inspection, inspect};
pub use lock::lock;
pub use provenance::Provenance;
pub use resources::{Resources, parse_size};
pub use update::{UpdateOptions, update};
pub use verify::{VerifyOptions, VerifyReport, verify};
