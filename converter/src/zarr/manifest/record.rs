//! Writes the manifest of a conversion from the objects that it wrote.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::array::read_description;
use super::format::{self, Entry, Index};
use super::rounds::{Round, in_rounds};
use super::{Allowance, ArrayManifest, Document, HashKind, Outline};
use crate::Result;
use crate::error::Place;
use crate::lock;
use crate::model::split_path;
use crate::store::Store;
use crate::zarr::metadata::Documents;
use crate::zarr::writer::StoredObject;

/// An array and one of its pages.
type PageKey = (usize, Index);
/// An object's number in its array, and what was stored.
type Item = (u64, StoredObject);

/// The objects that a conversion has written, by the number of their array and their position in it.
pub trait WrittenObjects: Sync {
    /// Visits them all, in any order. It is called several times if they do not fit in memory.
    fn visit(&self, visit: &mut dyn FnMut(usize, u64, StoredObject)) -> Result<()>;

    /// How many of an array's objects are in the store, and so not omitted.
    fn stored(&self, array: usize) -> u64;
}

/// Writes the manifest of the arrays at `paths`, numbered as in `written`. It flushes nothing.
pub fn record_conversion(
    store: &Arc<dyn Store>,
    paths: &[&str],
    documents: &Documents,
    written: &dyn WrittenObjects,
    hash: HashKind,
    allowance: &Allowance<'_>,
) -> Result<()> {
    let documents = || documents.nodes.iter().chain(&documents.root);
    let mut by_folder: HashMap<&str, Vec<&Document>> = HashMap::new();
    documents().for_each(|it| by_folder.entry(split_path(&it.0).0).or_default().push(it));
    let describe = |path: &str| {
        read_description(&**store, path, hash, by_folder.get(path).into_iter().flatten().copied())
    };
    let pagings =
        paths.iter().map(|path| describe(path).map(|(head, grid)| (grid.all_objects(), head.page_shape)));
    let pagings = pagings.collect::<Result<Vec<_>>>()?;

    let feed = |round: &mut Round<PageKey, Item>| {
        written.visit(&mut |array, object, stored| {
            if stored.bytes > 0
                && let Some((objects, page_shape)) = pagings.get(array)
            {
                let (page, heap_bytes) =
                    (format::page_of(&objects.index_at(object), page_shape), 16 + 33 * stored.hashes.len());
                round.offer((array, page), (object, stored), heap_bytes as u64);
            }
        })
    };
    // The array that a round has left unfinished, and how many objects it has so far.
    let (mut next, carried) = (0, Mutex::new(HashMap::<usize, (ArrayManifest, AtomicU64)>::new()));
    in_rounds(allowance.spare_bytes, feed, |pages, deferred| {
        let unfinished = deferred.map(|(array, _)| *array);
        let arrays: Vec<_> = (next..unfinished.map_or(paths.len(), |array| array + 1)).collect();
        next = unfinished.unwrap_or(paths.len());
        allowance.each(&arrays, |&array, lane| {
            let earlier = lock(&carried).remove(&array);
            let begin =
                |(head, grid)| (ArrayManifest::assemble(store.clone(), paths[array], head, grid), 0.into());
            let (mut manifest, count) = earlier.map_or_else(|| describe(paths[array]).map(begin), Ok)?;
            let own = &pages
                [pages.partition_point(|it| it.0.0 < array)..pages.partition_point(|it| it.0.0 <= array)];
            lane.share(own.len() as u64, |number, _| {
                let ((_, index), items) = &own[number as usize];
                let entry = |(object, stored): &Item| {
                    Entry::of(&manifest.grid, pagings[array].0.index_at(*object), stored)
                };
                let added = manifest.pages.add(
                    index,
                    items.iter().filter_map(entry).collect(),
                    manifest.has_one_page(),
                )?;
                count.fetch_add(added, Ordering::Relaxed);
                Ok(())
            })?;
            if unfinished == Some(array) {
                lock(&carried).insert(array, (manifest, count));
                return Ok(());
            }
            if count.into_inner() != written.stored(array) {
                let place = Place::file(store.location()).variable(paths[array]);
                return Err(
                    place.error("part of the record of finished work has vanished", "Convert it again.")
                );
            }
            manifest.save(false)
        })
    })?;

    let mut outline = Outline::new(hash, paths.iter().map(|path| (*path).to_owned()).collect());
    outline.add(documents());
    outline.write(&**store)
}
