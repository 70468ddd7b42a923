//! Zarr's documents and keys, the one writer of chunks and shards, and the manifest.

pub mod keys;
pub mod manifest;
pub mod metadata;
pub(crate) mod nodes;
pub(crate) mod objects;
pub(crate) mod shard;
pub(crate) mod unfinished;
pub mod writer;

pub(crate) use metadata::root;

pub(crate) mod codecs {
    pub use crate::codec::decode::decode;
}
pub(crate) mod element {
    pub use super::metadata::Form;
    pub use crate::codec::strings::{decode_utf32, split_strings};
}
pub(crate) mod encoding {
    pub use super::metadata::ArrayMetadata as Encoding;
}
pub(crate) mod json {
    pub use super::metadata::json::{is_non_finite, parse};

    pub fn unmark(value: &serde_json::Value) -> serde_json::Value {
        super::metadata::json::unmark(value.clone())
    }

    pub fn is_respelt(value: &serde_json::Value) -> bool {
        !is_non_finite(value) && unmark(value) != *value
    }
}
