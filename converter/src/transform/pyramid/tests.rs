//! A level is read from the unfinished store, where a chunk that is not there yet would pass for missing values.

use std::sync::Arc;

use super::*;
use crate::ops::convert::convert_to;
use crate::source::formula::Formula;
use crate::store::{Faulty, MemoryStore, Store};
use crate::transaction::Destination;
use crate::{ConvertOptions, ConvertReport};

fn run(store: Arc<dyn Store>, threads: usize, verify: bool) -> Result<ConvertReport> {
    let resampling = vec!["mean".parse()?];
    let pyramid =
        Some(PyramidOptions { levels: LevelCount::Exactly(3), resampling, ..PyramidOptions::default() });
    let mut options = ConvertOptions { pyramid, resume: true, verify, ..ConvertOptions::default() };
    options.layout.axes = "y=a_0,x=a_1".parse()?;
    options.layout.chunks.push("3,1".parse()?);
    options.layout.shards.push("3,3".parse()?);
    options.resources.threads = Some(threads);
    convert_to(Formula::new(&[("a", &[7, 9])], 1), &Destination::store(store), &options, &())
}

#[test]
fn a_failure_at_any_operation_resumes_to_the_same_levels() {
    let unbroken = MemoryStore::default();
    assert!(run(Arc::new(unbroken.clone()), 1, true).unwrap().verified);
    let (mut allowed, mut most_kept) = (0, 0);
    loop {
        let store = MemoryStore::default();
        if run(Arc::new(Faulty::new(Arc::new(store.clone()), allowed)), 1, false).is_ok() {
            break;
        }
        most_kept = most_kept.max(run(Arc::new(store.clone()), 4, false).unwrap().resumed_objects);
        assert_eq!(store.objects(), unbroken.objects(), "after {allowed} operations");
        allowed += 1;
    }
    assert!(allowed > 50 && most_kept > 9, "{allowed} operations, and {most_kept} objects kept");
}
