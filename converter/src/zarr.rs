//! Zarr's documents and keys, the one writer of chunks and shards, and the manifest.

pub mod manifest;
pub mod metadata;
pub(crate) mod unfinished;
pub mod writer;
