//! A sync that fails at any request loses nothing, and any later one ends with its source's bytes.

use std::collections::BTreeMap;

use super::*;
use crate::layout::ZarrFormat;
use crate::ops::convert::convert_to;
use crate::source::formula::Formula;
use crate::store::{Faulty, MARK, MemoryStore};
use crate::zarr::manifest::{HashKind, verify_store};
use crate::{ConvertOptions, Error};

type Objects = BTreeMap<String, Vec<u8>>;

const NOTES: &str = "a/notes.txt";

fn converted(arrays: &[(&str, &[u64])], version: u32, adjust: impl Fn(&mut ConvertOptions)) -> Objects {
    let (store, mut options) = (MemoryStore::default(), ConvertOptions::default());
    options.layout.chunks = vec!["2,1".parse().unwrap()];
    options.layout.codec = "none".parse().unwrap();
    options.resources.threads = Some(1);
    adjust(&mut options);
    convert_to(Formula::new(arrays, version), &Destination::store(Arc::new(store.clone())), &options, &())
        .unwrap();
    store.objects()
}

fn store_of(objects: &Objects) -> MemoryStore {
    let store = MemoryStore::default();
    objects.iter().for_each(|(key, bytes)| store.put(key, bytes).unwrap());
    store
}

/// Fails every request to the destination after the first `allowed`.
fn run(source: &Objects, target: &MemoryStore, overwrite: bool, allowed: u64) -> Result<SyncReport> {
    let mut options = SyncOptions { overwrite, ..SyncOptions::default() };
    options.resources.threads = Some(1);
    let target = Destination::store(Arc::new(Faulty::new(Arc::new(target.clone()), allowed)));
    sync(Arc::new(store_of(source)), &target, &options, &())
}

fn is_data(key: &str) -> bool {
    !key.contains(".zarrsmith") && key != NOTES
}

fn root(objects: &Objects) -> Option<&Vec<u8>> {
    objects.get("zarr.json").or(objects.get(".zmetadata"))
}

/// A reader of the new root finds all of the new store, and one of the old root no chunk but an old or a new one.
fn check_reader(found: &Objects, old: &Objects, new: &Objects, replaces: bool) {
    let holds = |store: &Objects| {
        store.iter().all(|(key, it)| !is_data(key) || key == ".zgroup" || found.get(key) == Some(it))
    };
    match root(found) {
        None => assert!(replaces || old.is_empty()),
        seen if seen == root(old) && replaces => assert!(holds(old) || holds(new)),
        seen if seen == root(old) => {
            for key in old.keys().filter(|key| is_data(key)) {
                assert!(found.contains_key(key) || root(old) == root(new), "{key} is lost");
                assert!([old.get(key), new.get(key)].contains(&found.get(key)), "{key}");
            }
        }
        _ => assert!(holds(new)),
    }
}

/// Kills a sync from `old` to `new` at each request in turn. The next one has any of `sources`, and dies too.
/// Unless it `replaces` arrays, the store must open throughout.
fn kill_everywhere(old: &Objects, new: &Objects, other: &Objects, replaces: bool) {
    let sources: Vec<_> = [new, old, other].into_iter().filter(|it| !it.is_empty()).collect();
    let notes: Objects = (!old.is_empty()).then(|| (NOTES.into(), b"mine".to_vec())).into_iter().collect();
    let with_notes =
        |objects: &Objects| objects.clone().into_iter().chain(notes.clone()).collect::<Objects>();
    let mut unfinished = 0;
    for allowed in 0.. {
        let target = store_of(&with_notes(old));
        match run(new, &target, true, allowed) {
            Ok(_) => {
                assert_eq!(target.objects(), with_notes(new));
                break;
            }
            Err(error) => assert!(matches!(error, Error::Io { .. }), "{error}"),
        }
        let found = target.objects();
        if found == with_notes(old) {
            continue;
        }
        println!("killed after {allowed} requests");
        check_reader(&found, old, new, replaces);
        // Before its record is written and after that is removed, a sync holds only its lease.
        let mut without_lease = found.clone();
        without_lease.remove(MARK);
        if ![old, new].map(with_notes).contains(&without_lease) {
            let verdict = verify_store(Arc::new(target.clone()), &Resources::default(), &()).unwrap();
            assert_eq!(verdict.unfinished, Some(Unfinished::Change(ChangeKind::Sync)));
            unfinished += 1;
        }
        let pick = |number: u64| sources[number as usize % sources.len()];
        let _ = run(pick(allowed / 3), &target, true, allowed * 37 % 200);
        run(pick(allowed), &target, true, u64::MAX).unwrap();
        let (found, wanted) = (target.objects(), with_notes(pick(allowed)));
        let differing: Vec<_> =
            found.keys().chain(wanted.keys()).filter(|key| found.get(*key) != wanted.get(*key)).collect();
        assert!(differing.is_empty(), "{differing:?}");
    }
    assert!(unfinished > 20, "unfinished at only {unfinished} requests");
}

fn v2(options: &mut ConvertOptions) {
    options.layout.format = ZarrFormat::V2;
}

fn sharded(options: &mut ConvertOptions) {
    options.layout.shards = vec!["4,2".parse().unwrap()];
}

/// Each shard fills a page of the manifest.
fn paged(options: &mut ConvertOptions) {
    options.layout.shards = vec!["2,1024".parse().unwrap()];
}

#[test]
fn a_killed_first_copy_is_completed() {
    let other = converted(&[("b", &[2, 2])], 2, v2);
    kill_everywhere(&Objects::new(), &converted(&[("a", &[3, 3]), ("b", &[2, 2])], 1, v2), &other, false);
}

#[test]
fn a_killed_sync_that_grows_shrinks_adds_and_removes_arrays_is_completed() {
    for layout in [v2, sharded] {
        let old = converted(&[("a", &[3, 2]), ("b", &[6, 2]), ("c", &[1, 2])], 1, layout);
        let new = converted(&[("A", &[1, 2]), ("a", &[6, 2]), ("b", &[3, 2])], 1, layout);
        kill_everywhere(&old, &new, &converted(&[("b", &[8, 2])], 2, layout), false);
    }
}

#[test]
fn a_killed_sync_of_an_array_with_pages_is_completed() {
    let [old, new, other] =
        [(4, 1), (6, 2), (2, 1)].map(|(rows, version)| converted(&[("a", &[rows, 2])], version, paged));
    assert_eq!(new.keys().filter(|key| key.contains(".zarrsmith-pages")).count(), 3);
    kill_everywhere(&old, &new, &other, false);
}

#[test]
fn a_killed_overwrite_shows_the_old_store_the_new_one_or_none() {
    let arrays: [(&str, &[u64]); 2] = [("a", &[3, 3]), ("b", &[1, 2])];
    let sha256 = |options: &mut ConvertOptions| options.hash = HashKind::Sha256;
    let (old, new) = (converted(&arrays, 1, v2), converted(&arrays, 2, sharded));
    kill_everywhere(
        &old,
        &new,
        &converted(&[("a", &[3])], 1, |options| {
            options.layout.chunks.clear();
            sha256(options);
        }),
        true,
    );
}

#[test]
fn objects_that_a_killed_sync_has_copied_are_not_copied_again() {
    let (source, target) = (converted(&[("a", &[40, 3])], 1, v2), MemoryStore::default());
    assert!(run(&source, &target, false, 120).is_err());
    let present = target.objects().keys().filter(|key| is_data(key)).count() as u64;
    assert!((1..40).contains(&present), "{present}");
    assert_eq!(run(&source, &target, false, u64::MAX).unwrap().copied_objects, 40 - present);
}
