//! Groups more items than memory holds, by going over them several times.

use std::collections::BTreeMap;

use crate::Result;

/// What a group takes besides its items.
const GROUP_BYTES: u64 = 256;

/// The groups with the lowest keys that are not done yet.
pub struct Round<K, T> {
    groups: BTreeMap<K, (Vec<T>, u64)>,
    first: Option<K>,
    /// The lowest key that there was no room for.
    deferred: Option<K>,
    bytes: u64,
    room: u64,
}

impl<K: Ord, T> Round<K, T> {
    /// Whether no round came before.
    pub fn is_first(&self) -> bool {
        self.first.is_none()
    }

    /// Offers an item that holds `heap_bytes` on the heap.
    pub fn offer(&mut self, key: K, item: T, heap_bytes: u64) {
        if self.first.as_ref().is_some_and(|it| key < *it)
            || self.deferred.as_ref().is_some_and(|it| key >= *it)
        {
            return;
        }
        let (items, bytes) = self.groups.entry(key).or_default();
        // A vector may be half empty.
        let added = 2 * size_of::<T>() as u64 + heap_bytes + if items.is_empty() { GROUP_BYTES } else { 0 };
        items.push(item);
        *bytes += added;
        self.bytes += added;
        while self.bytes > self.room
            && self.groups.len() > 1
            && let Some((key, (_, bytes))) = self.groups.pop_last()
        {
            (self.deferred, self.bytes) = (Some(key), self.bytes - bytes);
        }
    }
}

/// Calls `feed` to offer all items, and `take` with whole groups in order and the first key of the next round,
/// until every group is taken. A round holds `room` bytes, or one group.
pub fn in_rounds<K: Ord, T>(
    room: u64,
    mut feed: impl FnMut(&mut Round<K, T>) -> Result<()>,
    mut take: impl FnMut(Vec<(K, Vec<T>)>, Option<&K>) -> Result<()>,
) -> Result<()> {
    let mut first = None;
    loop {
        let mut round = Round { groups: BTreeMap::new(), first, deferred: None, bytes: 0, room };
        feed(&mut round)?;
        take(
            round.groups.into_iter().map(|(key, (items, _))| (key, items)).collect(),
            round.deferred.as_ref(),
        )?;
        first = round.deferred;
        if first.is_none() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_room_gives_the_same_groups_and_is_kept() {
        let mut random = SmallRng::seed_from_u64(1);
        let items: Vec<(u8, u32)> = (0..2000).map(|item| (random.random_range(0..40), item)).collect();
        let mut expected: BTreeMap<u8, Vec<u32>> = BTreeMap::new();
        items.iter().for_each(|&(key, item)| expected.entry(key).or_default().push(item));
        for room in [0, 20_000, 100_000, u64::MAX] {
            let mut taken = Vec::new();
            let feed = |round: &mut Round<_, _>| {
                items.iter().for_each(|&(key, item)| round.offer(key, item, 100));
                Ok(())
            };
            let take = |groups: Vec<(u8, Vec<u32>)>, _: Option<&u8>| {
                let held: usize = groups.iter().map(|(_, items)| 100 * items.len()).sum();
                assert!(groups.len() == 1 || held as u64 <= room);
                taken.extend(groups);
                Ok(())
            };
            in_rounds(room, feed, take).unwrap();
            assert_eq!(taken, Vec::from_iter(expected.clone()));
        }
    }
}
