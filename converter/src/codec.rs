//! Every compressor, filter and checksum, in both directions.

pub(crate) mod blosc;
pub(crate) mod encode;
pub mod filters;
pub(crate) mod frame;
pub(crate) mod hash;
pub(crate) mod numeric_filter;
