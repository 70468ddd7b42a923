//! Interruptions: a conversion that fails at any store operation is finished by `--resume`.

use std::collections::BTreeMap;

use super::*;
use crate::Error;
use crate::layout::ZarrFormat;
use crate::source::ZarrSource;
use crate::source::formula::Formula;
use crate::store::{Faulty, MemoryStore, Store};

type Objects = BTreeMap<String, Vec<u8>>;

fn source(version: u32) -> Arc<Formula> {
    Formula::new(&[("a", &[5, 4]), ("b", &[3])], version)
}

/// Chunks one column wide, so that the masked ones are omitted.
fn options(format: ZarrFormat, threads: usize) -> ConvertOptions {
    let mut options = ConvertOptions::default();
    options.layout.format = format;
    options.layout.chunks.push("a:2,1".parse().unwrap());
    options.layout.shards.extend((format == ZarrFormat::V3).then(|| "a:4,2".parse().unwrap()));
    options.resources.threads = Some(threads);
    options
}

fn run(source: &Arc<Formula>, store: Arc<dyn Store>, options: &ConvertOptions) -> Result<ConvertReport> {
    convert_to(source.clone(), &Destination::store(store), options, &())
}

fn unbroken(source: &Arc<Formula>, options: &ConvertOptions) -> Objects {
    let store = MemoryStore::default();
    run(source, Arc::new(store.clone()), options).unwrap();
    store.objects()
}

fn store_of(objects: &Objects) -> MemoryStore {
    let store = MemoryStore::default();
    objects.iter().for_each(|(key, bytes)| store.put(key, bytes).unwrap());
    store
}

/// Whether the run ended well although every operation after the first `allowed` failed.
fn survives(allowed: u64, source: &Arc<Formula>, store: &MemoryStore, options: &ConvertOptions) -> bool {
    run(source, Arc::new(Faulty::new(Arc::new(store.clone()), allowed)), options).is_ok()
}

/// What a reader finds: nothing unless the root is there.
fn visible(store: &MemoryStore) -> Option<Objects> {
    let mut objects = store.objects();
    objects.retain(|key, _| !key.starts_with(".zarrsmith/"));
    (objects.contains_key("zarr.json") || objects.contains_key(".zgroup")).then_some(objects)
}

#[test]
fn a_failure_at_any_operation_resumes_to_the_same_bytes() {
    for format in [ZarrFormat::V2, ZarrFormat::V3] {
        let (source, first) = (source(1), options(format, 1));
        let (wanted, again) =
            (unbroken(&source, &first), ConvertOptions { resume: true, ..options(format, 3) });
        let mut failures = 0;
        loop {
            let store = MemoryStore::default();
            if survives(failures, &source, &store, &first) {
                break;
            }
            assert!(visible(&store).is_none_or(|it| it == wanted), "opens after {failures} operations");
            // The second attempt dies too, at some other point.
            survives(failures * 7 % 40, &source, &store, &again);
            run(&source, Arc::new(store.clone()), &again).unwrap();
            assert_eq!(store.objects(), wanted, "after {failures} operations");
            failures += 1;
        }
        assert!(failures > 30, "only {failures} operations");
    }
}

#[test]
fn a_failed_overwrite_shows_the_old_store_the_new_one_or_none() {
    let old = unbroken(&source(1), &options(ZarrFormat::V2, 1));
    let (source, first) = (source(2), ConvertOptions { overwrite: true, ..options(ZarrFormat::V3, 1) });
    let (new, again) = (unbroken(&source, &first), ConvertOptions { resume: true, ..first.clone() });
    let (mut failures, mut old_was_kept) = (0, 0);
    loop {
        let store = store_of(&old);
        if survives(failures, &source, &store, &first) {
            assert_eq!(store.objects(), new);
            break;
        }
        // Of the old store's root, only copies that no reader needs may have gone.
        let is_old =
            |found: &Objects| old.iter().all(|(key, it)| key == ".zmetadata" || found.get(key) == Some(it));
        assert!(visible(&store).is_none_or(|it| is_old(&it) || it == new), "after {failures} operations");
        old_was_kept += u64::from(visible(&store).is_some_and(|it| it == old));
        run(&source, Arc::new(store.clone()), &again).unwrap();
        assert_eq!(store.objects(), new, "after {failures} operations");
        failures += 1;
    }
    assert!(old_was_kept > 30, "the old store was kept for only {old_was_kept} operations");
}

/// Cancels once this many bytes are done.
struct Impatient(std::sync::atomic::AtomicI64);

impl Observer for Impatient {
    fn advance(&self, bytes: u64) {
        self.0.fetch_sub(bytes as i64, std::sync::atomic::Ordering::Relaxed);
    }

    fn cancelled(&self) -> bool {
        self.0.load(std::sync::atomic::Ordering::Relaxed) <= 0
    }
}

fn interrupted(source: &Arc<Formula>, options: &ConvertOptions) -> Arc<MemoryStore> {
    let store = Arc::new(MemoryStore::default());
    let after_the_first_array = Impatient(80.into());
    let stopped =
        convert_to(source.clone(), &Destination::store(store.clone()), options, &after_the_first_array);
    assert!(matches!(stopped, Err(Error::Cancelled)));
    assert!(ZarrSource::open(store.clone()).is_err());
    store
}

#[test]
fn finished_work_is_not_read_again() {
    let (source, options) = (source(1), ConvertOptions { resume: true, ..options(ZarrFormat::V2, 1) });
    let store = interrupted(&source, &options);
    source.take_count();
    assert_eq!(run(&source, store, &options).unwrap().resumed_objects, 12);
    assert_eq!(source.take_count(), 3);
}

#[test]
fn resuming_with_other_sources_or_options_is_refused() {
    let same = ConvertOptions { resume: true, ..options(ZarrFormat::V3, 1) };
    let store = interrupted(&source(1), &same);
    let before = store.objects();
    let mut other = same.clone();
    other.layout.codec = "gzip".parse().unwrap();
    let plain = ConvertOptions { resume: false, ..same.clone() };
    for (version, options, cause) in [(2, &same, "formula"), (1, &other, "options"), (1, &plain, "--resume")]
    {
        let message = run(&source(version), store.clone(), options).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(store.objects(), before);
    }
}
