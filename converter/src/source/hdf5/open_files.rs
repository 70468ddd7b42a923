//! HDF5 keeps each source of a virtual dataset open, and reads one that it cannot open as fill, without an error.
//! So each read is kept to a few sources, and is followed by a check that file descriptors did not run out.

use std::fs::File;

use rustix::process::{Resource, getrlimit};

use super::ffi::{Hdf5Result, Mapping};
use crate::layout::Region;

/// Each open source takes a file descriptor and about half a megabyte.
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

/// Fails if few more files can be opened. Call it after a read, while its sources are open: a mapping that is
/// numbered or itself virtual can stand for any number of them.
pub fn require_spare_files() -> Hdf5Result<()> {
    // HDF5 may have closed a few files since it found none left.
    let spare = getrlimit(Resource::Nofile).current.map_or(0, |limit| (limit / 8).min(8));
    let opened: Result<Vec<_>, _> = (0..spare).map(|_| File::open("/dev/null")).collect();
    opened.map(drop).map_err(|_| "its virtual sources need more open files than `ulimit -n` allows".into())
}
