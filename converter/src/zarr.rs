//! Zarr's documents and keys, the one writer of chunks and shards, and the manifest.

pub mod kerchunk;
pub mod keys;
pub mod manifest;
pub mod metadata;
pub(crate) mod objects;
pub(crate) mod shard;
pub(crate) mod unfinished;
pub mod writer;

pub(crate) use metadata::root;
