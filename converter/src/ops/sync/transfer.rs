//! Carries out a survey, in the order that keeps the destination readable: objects, manifest, the metadata of the
//! nodes, that of the root, and last the deletion of what readers could still see until then.

use std::collections::BTreeSet;

use super::survey::ArrayWork;
use super::{Job, Survey};
use crate::Result;
use crate::engine::{Lane, ThreadPool};
use crate::model::{join_path, split_path};
use crate::store::ROOT_KEYS;
use crate::transaction::Transaction;
use crate::zarr::keys::ARRAY_DOCUMENTS;
use crate::zarr::manifest::{
    ArrayManifest, Entry, HEAD, ManifestAndHead, PAGES, RECEIPTS, is_group_document, sweep_pages,
};

struct Transfer<'a> {
    job: &'a Job<'a>,
    survey: &'a Survey,
    transaction: &'a Transaction<'a>,
}

pub fn transfer(job: &Job<'_>, survey: &Survey, transaction: &Transaction<'_>) -> Result<()> {
    let (it, target) = (Transfer { job, survey, transaction }, job.target());
    job.allowance.observer.start("copying", survey.report().copied_bytes);
    it.step(
        |work| work.is_rebuilt,
        |work, _| it.read_old(work)?.map_or(Ok(()), |old| old.blank_in(target.clone()).save(false)),
    )?;
    if survey.withdraws {
        ROOT_KEYS.iter().try_for_each(|key| target.delete(key))?;
        transaction.flush()?;
        it.remove_surplus()?;
    }
    it.step(
        |work| work.head.is_some() && !work.is_kept,
        |work, _| it.read_new(work)?.0.blank_in(target.clone()).save(false),
    )?;
    it.step(|work| work.head.is_some(), |work, lane| it.copy_objects(work, lane))?;
    it.step(|work| work.head.is_some() && !work.shrinks, |work, _| it.commit(work))?;
    survey.outline.iter().try_for_each(|(key, bytes)| target.put(key, bytes))?;
    let (nodes, root) =
        survey.documents.split_at(survey.documents.partition_point(|(key, _)| key.contains('/')));
    transaction.describe(nodes, root)?;
    transaction.flush()?;

    it.step(
        |work| work.shrinks,
        |work, lane| {
            let new = it.read_new(work)?.0;
            it.read_old(work)?.map_or(Ok(()), |old| delete_objects(&old, Some(&new), |_| true, lane))
        },
    )?;
    it.step(|work| work.shrinks, |work, _| it.commit(work))?;
    if !survey.withdraws {
        it.remove_surplus()?;
    }
    job.allowance.each(&survey.arrays, |work, _| match ArrayManifest::open(target.clone(), &work.path)? {
        Some(manifest) => manifest.sweep().and_then(|()| transaction.prune(&join_path(&work.path, PAGES))),
        None => Ok(()),
    })
}

impl Transfer<'_> {
    /// Does `act` for the `chosen` arrays, and makes that durable.
    fn step(
        &self,
        chosen: impl Fn(&ArrayWork) -> bool,
        act: impl Fn(&ArrayWork, &mut Lane<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let arrays: Vec<_> = self.survey.arrays.iter().filter(|work| chosen(work)).collect();
        self.job.allowance.each(&arrays, |work, lane| act(work, lane))?;
        if arrays.is_empty() { Ok(()) } else { self.transaction.flush() }
    }

    /// The source's manifest of an array, which must still be the one that was surveyed.
    fn read_new(&self, work: &ArrayWork) -> Result<ManifestAndHead> {
        let (new, head) = self.job.source.array(&work.path)?;
        if work.head == Some(new.hash().digest(&head)) {
            Ok((new, head))
        } else {
            Err(self.job.source.changed())
        }
    }

    /// What the survey found of an array in the destination.
    fn read_old(&self, work: &ArrayWork) -> Result<Option<ArrayManifest>> {
        Ok(self.survey.overlay.open(self.job.target(), &work.path)?.map(|it| it.0))
    }

    fn copy_objects(&self, work: &ArrayWork, lane: &mut Lane<'_>) -> Result<()> {
        let (target, pool) = (self.job.target(), lane.pool());
        let new = self.read_new(work)?.0;
        let kept = if work.is_kept { self.read_old(work)? } else { None };
        let old = kept.unwrap_or_else(|| new.blank_in(target.clone()));
        new.each_unlike(Some(&old), |batch| {
            lane.share(batch.len() as u64, |number, _| self.copy(&new, &batch[number as usize].0, pool))
        })?;
        // Inside the array, an omitted chunk is a value like any other.
        delete_objects(&old, Some(&new), |index| new.is_inside(index), lane)?;
        let (mut pages, present) = (Vec::from_iter(new.pages.keys()), old.pages.keys());
        pages.retain(|key| !present.contains(key) || self.survey.overlay.has(key));
        lane.share(pages.len() as u64, |number, _| {
            let (source, key) = (&self.job.source, &pages[number as usize]);
            target.put(key, &source.overlay.get(&*source.store, key)?.ok_or_else(|| source.stale(key))?)
        })
    }

    /// An object arrives only if it has the hashes that the source's manifest gives it.
    fn copy(&self, new: &ArrayManifest, entry: &Entry, pool: &ThreadPool<'_>) -> Result<()> {
        let key = new.key(&entry.index);
        let mut writer = self.job.target().create(&key)?;
        writer.limit_to(entry.bytes);
        let found = new.scan(&entry.index, Some(entry.bytes), &mut |piece| {
            writer.append(piece)?;
            pool.advance(piece.len() as u64);
            pool.check()
        })?;
        if found.as_ref() == Some(entry) { writer.finish() } else { Err(self.job.source.stale(&key)) }
    }

    fn commit(&self, work: &ArrayWork) -> Result<()> {
        self.job.target().put(&join_path(&work.path, HEAD), &self.read_new(work)?.1)
    }

    /// Removes the arrays and documents that are to go. A head goes after the objects that it names.
    fn remove_surplus(&self) -> Result<()> {
        let (target, Survey { arrays, surplus, withdraws, .. }) = (self.job.target(), self.survey);
        let of_arrays = arrays.iter().flat_map(|work| &work.surplus);
        surplus.iter().chain(of_arrays).try_for_each(|key| target.delete(key))?;
        self.step(
            |work| work.is_cleared,
            |work, lane| {
                if *withdraws {
                    ARRAY_DOCUMENTS
                        .iter()
                        .try_for_each(|name| target.delete(&join_path(&work.path, name)))?;
                }
                self.read_old(work)?.map_or(Ok(()), |old| delete_objects(&old, None, |_| true, lane))
            },
        )?;
        self.step(|work| work.is_cleared, |work, _| target.delete(&join_path(&work.path, HEAD)))?;
        for work in arrays.iter().filter(|work| work.is_cleared) {
            target.delete(&join_path(&work.path, RECEIPTS))?;
            sweep_pages(&**target, &work.path, &BTreeSet::new())?;
            self.transaction.prune(&work.path)?;
        }
        let groups: BTreeSet<_> =
            surplus.iter().filter(|key| is_group_document(key)).map(|key| split_path(key).0).collect();
        groups.into_iter().try_for_each(|group| self.transaction.prune(group))
    }
}

/// Deletes the `chosen` objects that `old` has and `new` lacks.
fn delete_objects(
    old: &ArrayManifest,
    new: Option<&ArrayManifest>,
    chosen: impl Fn(&[u64]) -> bool + Sync,
    lane: &mut Lane<'_>,
) -> Result<()> {
    old.each_unlike(new, |batch| {
        lane.share(batch.len() as u64, |number, _| match &batch[number as usize] {
            (entry, None) if chosen(&entry.index) => old.store.delete(&old.key(&entry.index)),
            _ => Ok(()),
        })
    })
}
