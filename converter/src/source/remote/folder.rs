//! Finds the data files below a folder of a bucket, by the rules for a local folder.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::engine::ThreadPool;
use crate::model::join_path;
use crate::store::{MARK, OWN_FOLDER, ROOT_KEYS, RemoteStore, Store};
use crate::{Result, lock};

/// Calls `work` for many items at once, and gathers what it gives in any order.
fn gather<T: Send>(
    bucket: &RemoteStore,
    items: &[String],
    work: impl Fn(&str) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    let (threads, next, all) =
        (bucket.concurrency().min(items.len()).max(1), AtomicUsize::new(0), Mutex::new(Vec::new()));
    ThreadPool::run(threads, threads, &(), |lane| {
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            lane.pool().check()?;
            let found = work(item)?;
            lock(&all).extend(found);
        }
        Ok(())
    })?;
    Ok(std::mem::take(&mut lock(&all)))
}

/// What a walk has found, by keys.
#[derive(Default)]
pub struct Walked {
    pub files: Vec<String>,
    /// Those of the given folders that are Zarr stores themselves.
    pub stores: Vec<String>,
}

enum Entry {
    File(String),
    Folder(String),
    Store(String),
}

/// The objects at any depth of `folders` that `is_data` accepts. Hidden names are passed over, and so are stores
/// further down, which are likely to be our own output.
pub fn walk(
    bucket: &RemoteStore,
    mut folders: Vec<String>,
    is_data: &(dyn Fn(&str) -> Result<bool> + Sync),
) -> Result<Walked> {
    let list = |folder: &str| {
        let (files, inner) = bucket.entries(folder)?;
        if files.iter().any(|it| ROOT_KEYS.contains(&&**it))
            || (inner.contains(OWN_FOLDER) && bucket.size(&join_path(folder, MARK))?.is_some())
        {
            return Ok(vec![Entry::Store(folder.into())]);
        }
        let key = |name: &String| (!name.starts_with('.')).then(|| join_path(folder, name));
        let files = files.iter().filter_map(key).map(Entry::File);
        Ok(files.chain(inner.iter().filter_map(key).map(Entry::Folder)).collect())
    };
    let (mut found, mut is_top) = (Walked::default(), true);
    while !folders.is_empty() {
        for entry in gather(bucket, &std::mem::take(&mut folders), list)? {
            match entry {
                Entry::File(key) => found.files.push(key),
                Entry::Folder(key) => folders.push(key),
                Entry::Store(key) => found.stores.extend(is_top.then_some(key)),
            }
        }
        is_top = false;
    }
    let files =
        gather(bucket, &found.files, |key| Ok(is_data(key)?.then(|| key.to_owned()).into_iter().collect()))?;
    Ok(Walked { files, ..found })
}
