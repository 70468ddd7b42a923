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

pub mod codec;
pub mod engine;
pub mod error;
pub mod join;
pub mod layout;
mod lock;
pub mod machine;
pub mod model;
pub mod ops;
pub mod plan;
pub mod source;
pub mod store;
pub mod text;
pub mod transaction;
pub mod transform;
pub mod zarr;

pub use engine::Observer;
pub use engine::resources::{Resources, parse_size};
pub use error::{Error, Result};
pub use lock::lock;
pub use ops::append::{AppendOptions, AppendReport, append};
pub use ops::convert::{ConvertOptions, ConvertReport, convert};
pub use ops::inspect::{Inspection, inspect};
pub use ops::update::{UpdateOptions, update};
pub use ops::verify::{VerifyOptions, VerifyReport, verify};
pub use transform::provenance::Provenance;
