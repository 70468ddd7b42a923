//! Zarr's documents and keys, the one writer of chunks and shards, and the manifest.

pub(crate) mod codecs;
pub(crate) mod element;
pub(crate) mod encoding;
pub(crate) mod json;
pub mod manifest;
pub mod metadata;
pub(crate) mod nodes;
pub(crate) mod objects;
pub(crate) mod shard;
pub(crate) mod unfinished;
pub mod writer;
