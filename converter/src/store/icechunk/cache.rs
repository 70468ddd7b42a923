//! Icechunk's manifests, decoded, within a share of the budget.
//!
//! The crate's own cache is no use at this size. Once it is full it drops a large newcomer at once, so that every
//! chunk would have its whole manifest decoded again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use icechunk::format::ManifestId;
use icechunk::format::manifest::Manifest;
use icechunk::format::snapshot::ManifestFileInfo;

use crate::machine::budget;
use crate::{Result, lock};

/// What a chunk's reference takes in a decoded manifest.
pub const REFERENCE_BYTES: u64 = 100;
/// The cache takes this share of the budget, within these numbers of references.
const SHARE: u64 = 16;
const FEWEST_REFERENCES: u64 = 1 << 16;
const MOST_REFERENCES: u64 = 1 << 20;
/// What a manifest takes besides its references, counted in those.
const OVERHEAD: u64 = 64;

/// The first thread that needs a manifest fetches it, and the others wait for that.
type Slot = Arc<Mutex<Option<Arc<Manifest>>>>;

/// Drops the manifest that was used longest ago.
pub struct ManifestCache {
    /// In references. Two manifests are kept whatever their size.
    pub capacity: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: HashMap<ManifestId, Entry>,
    weight: u64,
    uses: u64,
}

struct Entry {
    slot: Slot,
    weight: u64,
    last_use: u64,
}

impl ManifestCache {
    pub fn within_budget() -> Self {
        let capacity = (budget::room() / SHARE / REFERENCE_BYTES).clamp(FEWEST_REFERENCES, MOST_REFERENCES);
        Self { capacity, state: Mutex::default() }
    }

    /// What the manifest in `file` counts against the capacity.
    pub fn weight(file: &ManifestFileInfo) -> u64 {
        u64::from(file.num_chunk_refs) + OVERHEAD
    }

    fn slot(&self, file: &ManifestFileInfo) -> Slot {
        let State { entries, weight, uses } = &mut *lock(&self.state);
        *uses += 1;
        if let Some(entry) = entries.get_mut(&file.id) {
            entry.last_use = *uses;
            return entry.slot.clone();
        }
        *weight += Self::weight(file);
        while *weight > self.capacity
            && entries.len() > 1
            && let Some(oldest) = entries.iter().min_by_key(|it| it.1.last_use).map(|it| it.0.clone())
        {
            *weight -= entries.remove(&oldest).map_or(0, |it| it.weight);
        }
        let slot = Slot::default();
        entries.insert(
            file.id.clone(),
            Entry { slot: slot.clone(), weight: Self::weight(file), last_use: *uses },
        );
        slot
    }

    /// The manifest in `file`, for which `fetch` is called unless it is held.
    pub fn get(
        &self,
        file: &ManifestFileInfo,
        fetch: impl FnOnce() -> Result<Arc<Manifest>>,
    ) -> Result<Arc<Manifest>> {
        let slot = self.slot(file);
        let mut held = lock(&slot);
        let manifest = held.clone().map_or_else(fetch, Ok)?;
        Ok(held.insert(manifest).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_keeps_a_newcomer_and_drops_the_oldest() {
        let cache = ManifestCache { capacity: 3 * (1000 + OVERHEAD), state: Mutex::default() };
        let file = |number| ManifestFileInfo {
            id: ManifestId::new([number; 12]),
            size_bytes: 1,
            num_chunk_refs: 1000,
        };
        let slots = [0, 1, 2, 0, 3].map(|number| cache.slot(&file(number)));
        let is_kept = |number: u8, slot| Arc::ptr_eq(&cache.slot(&file(number)), slot);
        assert!(is_kept(3, &slots[4]) && is_kept(0, &slots[0]) && is_kept(2, &slots[2]));
        assert!(!is_kept(1, &slots[1]));
    }
}
