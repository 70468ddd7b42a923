//! Fills a manifest from the store's listing.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::ArrayManifest;
use super::format::{Index, Page};
use super::rounds::{Round, in_rounds};
use crate::engine::Lane;
use crate::model::volume;
use crate::{Result, lock};

impl ArrayManifest {
    /// Fills a blank manifest, and gives the number and the size of its objects. It goes by the store's listing,
    /// since a sparse array may have room for more objects than could be asked for.
    pub(crate) fn hash_listed(&self, room: u64, lane: &mut Lane<'_>) -> Result<(u64, u64)> {
        let feed = |round: &mut Round<Index, (Index, u64)>| {
            self.store.list(&self.path, &mut |key, bytes| {
                if let Some(index) = self.index_of(key).filter(|index| self.is_inside(index)) {
                    let heap_bytes = 16 + 8 * index.len() as u64;
                    round.offer(self.page_of(&index), (index, bytes), heap_bytes);
                }
            })
        };
        let (pool, mut count, mut total) = (lane.pool(), 0, 0);
        let pages_per_batch = (self.batch_length() / volume(&self.pages.shape) as usize).max(1);
        in_rounds(room, feed, |pages, _| {
            for batch in pages.chunks(pages_per_batch) {
                let objects: Vec<_> = batch.iter().flat_map(|(_, objects)| objects).collect();
                let found = Mutex::new(BTreeMap::<_, Page>::new());
                lane.share(objects.len() as u64, |number, _| {
                    let (index, bytes) = objects[number as usize];
                    let entry = self.scan(index, Some(*bytes), &mut |piece| {
                        pool.advance(piece.len() as u64);
                        pool.check()
                    })?;
                    lock(&found).entry(self.page_of(index)).or_default().extend(entry);
                    Ok(())
                })?;
                for (index, page) in std::mem::take(&mut *lock(&found)) {
                    total += page.iter().map(|entry| entry.bytes).sum::<u64>();
                    count += self.pages.add(&index, page, self.has_one_page())?;
                }
            }
            Ok(())
        })?;
        Ok((count, total))
    }
}
