//! Brings the destination's manifest in line with its objects, where there is reason to doubt it.

use super::{Job, Survey};
use crate::engine::Lane;
use crate::layout::Region;
use crate::model::join_path;
use crate::zarr::manifest::{ArrayManifest, HEAD};
use crate::{Error, Result};

/// What may be wrong in the manifest of an array.
pub enum Doubt {
    /// The objects in `boxes` may be other than it says, and with `all`, any that it names.
    Objects { all: bool, boxes: Vec<Region> },
    /// It is missing or cannot be read.
    Manifest,
}

pub fn mend(job: &Job<'_>, survey: &Survey) -> Result<()> {
    let room = job.allowance.share_of(survey.arrays.len());
    job.allowance.observer.start("hashing", 0);
    job.allowance.each(&survey.arrays, |work, lane| {
        let rehashed = match &work.doubt {
            None => return Ok(()),
            Some(Doubt::Objects { all, boxes }) => match rehash(job, &work.path, *all, boxes, lane) {
                Err(Error::Source { .. }) => None,
                other => Some(other?),
            },
            Some(Doubt::Manifest) => None,
        };
        let mut manifest = match rehashed {
            Some(manifest) => manifest,
            None if work.head.is_none() => return job.target().delete(&join_path(&work.path, HEAD)),
            None => {
                let blank = job.source.array(&work.path)?.0.blank_in(job.target().clone());
                blank.hash_listed(room, lane)?;
                blank
            }
        };
        manifest.save(!job.options.no_sync)
    })
}

fn rehash(
    job: &Job<'_>,
    path: &str,
    all: bool,
    boxes: &[Region],
    lane: &mut Lane<'_>,
) -> Result<ArrayManifest> {
    let (manifest, pool) = (ArrayManifest::require(job.target().clone(), path)?, lane.pool());
    let scan = |index: &[u64], likely_bytes| {
        let entry = manifest.scan(index, likely_bytes, &mut |_| pool.check())?;
        manifest.pages.set(index, entry)
    };
    if all {
        manifest.each_unlike(None, |batch| {
            lane.share(batch.len() as u64, |number, _| {
                let entry = &batch[number as usize].0;
                scan(&entry.index, Some(entry.bytes))
            })
        })?;
        // Another tool may have written a chunk that was omitted as fill.
        let mut outcome = Ok(());
        job.target().list(path, &mut |key, bytes| {
            if let Some(index) = manifest.index_of(key).filter(|it| outcome.is_ok() && manifest.is_inside(it))
            {
                let is_known = manifest.pages.with_entry(&index, |entry| entry.is_some());
                outcome = is_known.and_then(|it| if it { Ok(()) } else { scan(&index, Some(bytes)) });
            }
        })?;
        outcome?;
    }
    // Others were announced for the array that this one replaces, or is to be replaced by.
    let rank = manifest.shape().len();
    for objects in boxes.iter().filter(|it| it.start.len() == rank && it.shape.len() == rank) {
        lane.share(objects.volume(), |number, _| scan(&objects.index_at(number), None))?;
    }
    Ok(manifest)
}
