//! Lets zarrs read from any of our stores.

use std::sync::Arc;

use zarrs::storage::byte_range::{ByteRange as Wanted, ByteRangeIterator};
use zarrs::storage::{Bytes, MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey};

use super::{ByteRange, Store};
use crate::Result;
use crate::model::join_path;

/// One node of a store, shown to zarrs as the root, since zarrs refuses some names that other readers take.
pub struct ZarrsAdapter {
    store: Arc<dyn Store>,
    node: String,
}

impl ZarrsAdapter {
    /// The node at `path` of `store`.
    pub fn new(store: Arc<dyn Store>, path: &str) -> Self {
        Self { store, node: path.to_owned() }
    }

    fn fetch(&self, key: &str, range: Wanted) -> Result<Option<Vec<u8>>> {
        let part = match range {
            Wanted::FromStart(0, None) => ByteRange::Whole,
            Wanted::FromStart(start, Some(length)) => ByteRange::Range(start..start.saturating_add(length)),
            Wanted::FromStart(start, None) => ByteRange::Range(start..self.store.size(key)?.unwrap_or(start)),
            Wanted::Suffix(length) => ByteRange::Suffix(length),
        };
        self.store.get(key, part)
    }
}

impl ReadableStorageTraits for ZarrsAdapter {
    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        ranges: ByteRangeIterator<'a>,
    ) -> Result<MaybeBytesIterator<'a>, StorageError> {
        let key = join_path(&self.node, key.as_str());
        let parts: Result<Option<Vec<_>>> = ranges.map(|range| self.fetch(&key, range)).collect();
        let parts = parts.map_err(|error| StorageError::Other(error.to_string()))?;
        Ok(parts.map(|parts| Box::new(parts.into_iter().map(|part| Ok(Bytes::from(part)))) as _))
    }

    fn size_key(&self, key: &StoreKey) -> Result<Option<u64>, StorageError> {
        self.store
            .size(&join_path(&self.node, key.as_str()))
            .map_err(|error| StorageError::Other(error.to_string()))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}
