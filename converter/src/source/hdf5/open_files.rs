//! HDF5 keeps each source of a virtual dataset open, and reads one that it cannot open as fill, without an error.
//! So a read touches few sources, and shows that it did not run out of files.

use std::fs::File;

use rustix::process::{Resource, getrlimit};

use super::ffi::{Called, Mapping};
use crate::layout::Region;

/// Each also takes about half a megabyte.
pub const MOST_OPEN_SOURCES: usize = 16;

/// `region` in parts that each touch few of `mappings`.
pub fn parts(region: Region, mappings: &[&Mapping]) -> Vec<Region> {
    let touching = |part: &Region| mappings.iter().copied().filter(|it| it.touches(part)).collect::<Vec<_>>();
    let own = touching(&region);
    let halves = |axis: usize| {
        let (mut first, mut second) = (region.clone(), region.clone());
        first.shape[axis] /= 2;
        (second.start[axis], second.shape[axis]) =
            (region.start[axis] + first.shape[axis], region.shape[axis] - first.shape[axis]);
        [first, second]
    };
    let left = |axis: usize| halves(axis).map(|half| own.iter().filter(|it| it.touches(&half)).count());
    let axes =
        (0..region.shape.len()).filter(|&axis| own.len() > MOST_OPEN_SOURCES && region.shape[axis] > 1);
    match axes.min_by_key(|&axis| (left(axis).iter().sum::<usize>(), std::cmp::Reverse(region.shape[axis]))) {
        Some(axis) => halves(axis).into_iter().flat_map(|half| parts(half, &own)).collect(),
        None => vec![region],
    }
}

/// For after a read, while its sources are open: one mapping can hide many, if it is numbered or itself virtual.
pub fn require_spare_files() -> Called<()> {
    // Other threads may have closed a few files since HDF5 found none left.
    let spare = getrlimit(Resource::Nofile).current.map_or(0, |limit| (limit / 8).min(128));
    let opened: Result<Vec<_>, _> = (0..spare).map(|_| File::open("/dev/null")).collect();
    opened.map(drop).map_err(|_| "its virtual sources need more open files than `ulimit -n` allows".into())
}
