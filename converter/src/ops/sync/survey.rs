//! Finds out, without writing, what a sync has to do, and refuses what it may not do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::found::{Finder, Found};
use super::{CHECK_THE_ORDER, Job, SyncReport};
use crate::engine::{Lane, ThreadPool};
use crate::layout::Region;
use crate::lock;
use crate::machine::{MetadataSize, budget};
use crate::model::geometry::boxes::{coalesce, unit_box};
use crate::model::{shown, split_path};
use crate::store::ByteRange;
use crate::transaction::{Intent, SyncIntent};
use crate::zarr::keys::{ARRAY_DOCUMENTS, GROUP_DOCUMENTS};
use crate::zarr::manifest::{
    ArrayManifest, Digest, Document, Entry, ObjectCheck, Overlay, Trust, is_group_document,
};
use crate::zarr::metadata::{dimension_names, node_fields};
use crate::{Error, Result};

/// A batch of objects that takes more boxes than this is announced as one box a page.
const MOST_BOXES: usize = 16;
/// What the survey and the record of the unfinished sync hold for each array, besides its documents.
const ARRAY_BYTES: u64 = 2 << 10;
const NOT_OURS: &str = "Remove it, or run `zarrsmith manifest --overwrite` on the destination to take it in.";

/// All that is to be done.
pub struct Survey {
    /// The manifests of the destination's arrays, where its own are stale.
    pub overlay: Arc<Overlay>,
    /// Those with anything to do.
    pub arrays: Vec<ArrayWork>,
    /// The documents to write, in that order: the deepest first, and the root's last.
    pub documents: Vec<Document>,
    /// The keys of the documents of groups, and of outlines, to delete.
    pub surplus: Vec<String>,
    /// The outline, unless the destination has it.
    pub outline: Option<Document>,
    /// Whether chunks are about to get another meaning, so that the store must not open meanwhile.
    pub withdraws: bool,
}

/// What is to be done about one array.
#[derive(Default)]
pub struct ArrayWork {
    pub path: String,
    /// The hash of the source's head, unless the source lacks the array.
    pub head: Option<Digest>,
    /// Whether the destination's objects can be compared with the source's, and so stay.
    pub is_kept: bool,
    /// Whether an array is here that has to go.
    pub is_cleared: bool,
    /// Whether the destination's head is missing, damaged or about another grid than its objects.
    pub is_rebuilt: bool,
    /// Boxes that hold every object to be written or deleted.
    pub touched: Vec<Region>,
    /// Whether any object to be deleted lies past the array's new edge.
    pub shrinks: bool,
    /// The keys of its documents that the destination has and the source lacks.
    pub surplus: Vec<String>,
    copied_objects: u64,
    pub copied_bytes: u64,
    deleted_objects: u64,
}

struct Surveyor<'a> {
    job: &'a Job<'a>,
    owned: &'a SyncIntent,
    earlier: Option<&'a Intent<SyncIntent>>,
    check: ObjectCheck<'a>,
    overlay: Arc<Overlay>,
    survey: Mutex<Survey>,
    /// The source's documents that the destination has as they are.
    present: Mutex<Vec<Document>>,
}

impl Survey {
    fn new(overlay: &Arc<Overlay>) -> Self {
        let (arrays, documents, surplus) = Default::default();
        Self { overlay: overlay.clone(), arrays, documents, surplus, outline: None, withdraws: false }
    }

    pub fn take(job: &Job<'_>, owned: &SyncIntent, earlier: Option<&Intent<SyncIntent>>) -> Result<Self> {
        let paths: BTreeSet<_> = job.source.outline.arrays.iter().chain(&owned.arrays).collect();
        let trust =
            if job.options.verify { Trust::Remember(&job.checked) } else { Trust::Checked(&job.checked) };
        let check = ObjectCheck { trust, beyond: &[], room: job.allowance.share_of(paths.len()) };
        let overlay = job.allowance.overlay();
        let survey = Mutex::new(Self::new(&overlay));
        let surveyor = Surveyor { job, owned, earlier, check, overlay, survey, present: Mutex::default() };
        job.allowance.each(&Vec::from_iter(paths), |path, lane| surveyor.array(path, lane))?;
        surveyor.groups()?;
        let mut survey = std::mem::replace(&mut *lock(&surveyor.survey), Self::new(&surveyor.overlay));
        let present = std::mem::take(&mut *lock(&surveyor.present));
        let needed: BTreeSet<_> = survey.documents.iter().chain(&present).map(|it| &it.0).collect();
        let outline = job.source.outline.key();
        let is_surplus = |key: &&String| !needed.contains(key) && Some(*key) != outline.as_ref();
        survey.surplus = owned.documents.iter().filter(is_surplus).cloned().collect();
        if survey.withdraws {
            survey.documents.extend(present);
        }
        survey.documents.sort_by_cached_key(|(key, _)| {
            let name = GROUP_DOCUMENTS.iter().position(|name| *name == split_path(key).1);
            (std::cmp::Reverse(key.matches('/').count()), name.unwrap_or(usize::MAX), key.clone())
        });
        Ok(survey)
    }

    pub fn is_empty(&self) -> bool {
        self.arrays.is_empty()
            && self.documents.is_empty()
            && self.surplus.is_empty()
            && self.outline.is_none()
    }

    pub fn report(&self) -> SyncReport {
        let sum = |count: fn(&ArrayWork) -> u64| self.arrays.iter().map(count).fold(0, u64::saturating_add);
        let of_groups = self.surplus.iter().filter(|key| is_group_document(key)).count() as u64;
        SyncReport {
            copied_objects: sum(|array| array.copied_objects),
            copied_bytes: sum(|array| array.copied_bytes),
            deleted_objects: sum(|array| array.deleted_objects),
            copied_documents: self.documents.len() as u64,
            deleted_documents: sum(|array| array.surplus.len() as u64) + of_groups,
            ..SyncReport::default()
        }
    }
}

impl Surveyor<'_> {
    /// Notes which of the source's `documents` are not among those `found` in the destination.
    fn note_documents(&self, documents: Vec<Document>, found: &[Document]) -> Result<()> {
        let bytes = documents.iter().map(|it| it.1.len() as u64).sum::<u64>() + ARRAY_BYTES;
        budget::require(&self.job.source.store.location(), bytes, &MetadataSize::default())?;
        let (present, new): (Vec<_>, Vec<_>) = documents.into_iter().partition(|it| found.contains(it));
        lock(&self.present).extend(present);
        lock(&self.survey).documents.extend(new);
        Ok(())
    }

    fn groups(&self) -> Result<()> {
        let (source, target) = (&self.job.source, self.job.target());
        let requests: Vec<_> =
            source.documents.iter().map(|(key, _)| (key.clone(), ByteRange::Whole)).collect();
        for (document, found) in source.documents.iter().zip(target.get_many(&requests)?) {
            let path = split_path(&document.0).0;
            let is_ours = || self.owned.has_group(path) || self.owned.arrays.contains(path);
            if found.as_ref().is_some_and(|found| *found != document.1) && !is_ours() {
                return Err(self.not_ours(&document.0));
            }
            self.note_documents(vec![document.clone()], found.map(|it| (document.0.clone(), it)).as_slice())?;
        }
        if let Some(outline) = source.outline.document()?
            && target.get(&outline.0, ByteRange::Whole)?.as_ref() != Some(&outline.1)
        {
            lock(&self.survey).outline = Some(outline);
        }
        Ok(())
    }

    fn not_ours(&self, key: &str) -> Error {
        self.job.destination.refusal(format!("{key} is in the way, and is not in its manifest"), NOT_OURS)
    }

    /// Another's chunks would be overwritten, or show through where the source omits its own.
    fn require_vacant(&self, new: &ArrayManifest) -> Result<()> {
        let mut obstacle = None;
        self.job.target().list(&new.path, &mut |key, _| {
            let (folder, name) = split_path(key);
            let is_document =
                folder == new.path && (ARRAY_DOCUMENTS.contains(&name) || is_group_document(key));
            if obstacle.is_none() && (is_document || new.index_of(key).is_some()) {
                obstacle = Some(key.to_owned());
            }
        })?;
        obstacle.map_or(Ok(()), |key| Err(self.not_ours(&key)))
    }

    fn allow_replacing(&self, path: &str, what: &str) -> Result<()> {
        if !self.job.options.overwrite {
            let problem = format!("{}: its {what} differs from the source's", shown(path));
            let remedy = "Check the order of the arguments. Pass --overwrite to replace all of it; the store does not open meanwhile.";
            return Err(self.job.destination.refusal(problem, remedy));
        }
        lock(&self.survey).withdraws = true;
        Ok(())
    }

    /// Fails if the destination would lose an array, or the end of one, and the user has not allowed that.
    fn allow_losses(&self, path: &str, found: &Found, new: Option<&ArrayManifest>) -> Result<()> {
        if self.job.options.overwrite || found.shapes.is_empty() {
            return Ok(());
        }
        let problem = match new {
            None => format!("sync would delete the array {}, which the source lacks", shown(path)),
            Some(new) => {
                let mut lengths = found.shapes.iter().flat_map(|old| old.iter().zip(new.shape()).enumerate());
                let Some((axis, (old, new))) = lengths.find(|(_, (old, new))| old > new) else {
                    return Ok(());
                };
                let fields = node_fields(true, &found.documents).ok().flatten();
                let name = fields.and_then(|it| dimension_names(&it)?.into_iter().nth(axis));
                let name = name.unwrap_or_else(|| format!("axis {axis}"));
                format!("sync would shorten {} along {name}, from {old} to the source's {new}", shown(path))
            }
        };
        Err(self.job.destination.refusal(problem, CHECK_THE_ORDER))
    }

    fn array(&self, path: &str, lane: &mut Lane<'_>) -> Result<()> {
        let (source, is_owned) = (&self.job.source, self.owned.arrays.contains(path));
        let (new, new_head) = source.outline.has_array(path).then(|| source.array(path)).transpose()?.unzip();
        let announced = self.earlier.and_then(|earlier| earlier.touched.get(path));
        // An object past the old edge would show through where the source omits its own.
        let grown = new.iter().map(|new| new.grid.all_objects());
        let beyond: Vec<_> = announced.into_iter().flatten().cloned().chain(grown).collect();
        let finder = Finder {
            store: self.job.target(),
            overlay: &self.overlay,
            check: ObjectCheck { beyond: &beyond, ..self.check },
            is_unfinished: self.earlier.is_some(),
        };
        let found = if is_owned { finder.array(path, new.as_ref(), lane)? } else { Found::default() };
        self.allow_losses(path, &found, new.as_ref())?;
        let (is_same, old) = (found.head == new_head, found.manifest);
        let head = new_head.map(|head| source.outline.hash.digest(&head));
        let mut work =
            ArrayWork { path: path.to_owned(), head, is_rebuilt: found.is_rebuilt, ..ArrayWork::default() };

        match (&old, &new) {
            (_, Some(_)) if self.owned.has_group(path) => self.allow_replacing(path, "kind of node")?,
            (_, None) if source.has_group(path) => self.allow_replacing(path, "kind of node")?,
            (_, Some(new)) if !is_owned => self.require_vacant(new)?,
            _ => {}
        }
        if let (Some(old), Some(new)) = (&old, &new) {
            let mismatch = old.mismatch(&new.head.array, &new.grid);
            match mismatch.or((old.hash() != new.hash()).then_some("hash function")) {
                Some(what) => self.allow_replacing(path, what)?,
                None => work.is_kept = true,
            }
        }
        work.is_cleared = is_owned && !work.is_kept && (old.is_some() || new.is_none());
        let documents = new.as_ref().map(|new| source.documents_of(new)).transpose()?.unwrap_or_default();
        let is_needed = |key: &String| documents.iter().chain(&source.documents).any(|it| it.0 == *key);
        work.surplus = found.documents.iter().map(|it| it.0.clone()).filter(|key| !is_needed(key)).collect();
        self.note_documents(documents, &found.documents)?;

        // The pages of an unfinished sync are swept also where it got as far as the head.
        if is_same && work.is_kept && work.surplus.is_empty() && announced.is_none() {
            return Ok(());
        }
        work.count(old.as_ref(), new.as_ref(), lane.pool())?;
        lock(&self.survey).arrays.push(work);
        Ok(())
    }
}

impl ArrayWork {
    fn count(
        &mut self,
        old: Option<&ArrayManifest>,
        new: Option<&ArrayManifest>,
        pool: &ThreadPool<'_>,
    ) -> Result<()> {
        let (old_twin, new_twin) = if self.is_kept { (old, new) } else { (None, None) };
        if let Some(new) = new {
            new.each_unlike(old_twin, |batch| {
                self.copied_objects += batch.len() as u64;
                self.copied_bytes =
                    batch.iter().fold(self.copied_bytes, |sum, it| sum.saturating_add(it.0.bytes));
                self.touched.extend(cover(new, batch.iter().map(|it| &it.0)));
                pool.check()
            })?;
        }
        if let Some(old) = old {
            old.each_unlike(new_twin, |batch| {
                let gone = batch.iter().filter(|it| it.1.is_none()).map(|it| &it.0);
                self.deleted_objects += gone.clone().count() as u64;
                self.shrinks |= new_twin.is_some_and(|new| gone.clone().any(|it| !new.is_inside(&it.index)));
                self.touched.extend(cover(old, gone));
                pool.check()
            })?;
        }
        Ok(())
    }
}

/// A few boxes that hold all of `entries`, which come page by page.
fn cover<'a>(array: &ArrayManifest, entries: impl Iterator<Item = &'a Entry> + Clone) -> Vec<Region> {
    let mut boxes = entries.clone().map(|entry| unit_box(&entry.index)).collect();
    coalesce(&mut boxes);
    if boxes.len() <= MOST_BOXES {
        return boxes;
    }
    let mut hulls = BTreeMap::new();
    for Entry { index, .. } in entries {
        let hull = hulls.entry(array.page_of(index)).or_insert_with(|| unit_box(index));
        let widened = hull.ranges().zip(index).map(|(range, &i)| range.start.min(i)..range.end.max(i + 1));
        *hull = Region::from_ranges(widened);
    }
    hulls.into_values().collect()
}
