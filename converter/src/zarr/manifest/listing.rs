//! Holds the manifest of an array against the store's listing, and hashes the objects that are in doubt.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::time::Duration;

use super::ArrayManifest;
use super::checked::{CheckedVersions, ShortHash, proof, short_hash};
use super::format::{Entry, Index, page_key};
use super::rounds::{Round, in_rounds};
use crate::engine::Lane;
use crate::layout::Region;
use crate::store::{ByteRange, Listed};
use crate::zarr::metadata::if_listable;
use crate::{Error, Result};

/// A local page with fewer bytes is hashed about as fast as its proofs are read. Opening a file costs too.
const FEWEST_BYTES_TO_REMEMBER: u64 = 1 << 20;
const BYTES_PER_OPENED_FILE: u64 = 16 << 10;
/// Without a listing, omitted objects are asked for one by one, unless the array has room for more than this.
const MOST_PROBES: u64 = 100_000;

/// Which objects are taken to be as recorded without hashing them.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// None, and nothing is remembered.
    Nothing,
    /// None, and what is found is remembered.
    Remember(&'a CheckedVersions),
    /// Those that have not changed since they were last hashed.
    Checked(&'a CheckedVersions),
    /// Those, and the ones in these boxes, which this process has just written. Nothing is hashed.
    Written(&'a CheckedVersions, &'a [Region]),
}

/// Something in an array's folder that is not as its manifest says.
pub enum Discrepancy<'a> {
    /// An object has come, gone or changed.
    Object { index: &'a [u64], recorded: Option<&'a Entry>, found: Option<Entry> },
    /// A page is missing or damaged, so its objects were not checked.
    Page { key: &'a str, error: Error },
    /// A file is no object of the array. The documents and the manifest are among these.
    OtherFile(&'a str),
}

/// How to check the objects of an array.
#[derive(Clone, Copy)]
pub struct ObjectCheck<'a> {
    pub trust: Trust<'a>,
    /// Boxes of objects that count although they lie past the array's edge.
    pub beyond: &'a [Region],
    /// The memory for the listing.
    pub room: u64,
}

/// A number of objects, and their size.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub objects: u64,
    pub bytes: u64,
}

impl Totals {
    pub fn add(&mut self, entry: &Entry) {
        (self.objects, self.bytes) = (self.objects + 1, self.bytes.saturating_add(entry.bytes));
    }
}

/// What a listing tells of an object.
#[derive(Clone, Copy, Default)]
struct ListedObject {
    bytes: Option<u64>,
    tag: Option<ShortHash>,
}

/// An object that has to be hashed.
struct Doubt {
    index: Index,
    recorded: Option<Entry>,
    listed: ListedObject,
    /// The place of its page in the batch.
    page: usize,
    found: OnceLock<Option<Entry>>,
}

/// The proofs about a page: those of the cache, and those that hold now.
struct PageProofs {
    page: Index,
    before: Vec<ShortHash>,
    now: Vec<ShortHash>,
    is_worth_keeping: bool,
}

type Visit<'a> = dyn Fn(Discrepancy<'_>) -> Result<()> + 'a;

fn is_in(boxes: &[Region], index: &[u64]) -> bool {
    let holds =
        |it: &Region| it.start.len() == index.len() && it.ranges().zip(index).all(|(it, i)| it.contains(i));
    boxes.iter().any(holds)
}

/// A local tag is made of times, and a second write within one tick of the file system's clock would keep it.
fn is_older_than_a_tick(object: &Listed<'_>) -> bool {
    let Some(modified) = object.modified else { return true };
    let is_coarse = modified.duration_since(std::time::UNIX_EPOCH).is_ok_and(|it| it.subsec_nanos() == 0);
    modified.elapsed().is_ok_and(|age| age > Duration::from_millis(if is_coarse { 2000 } else { 20 }))
}

impl<'a> Trust<'a> {
    fn cache(self) -> Option<&'a CheckedVersions> {
        match self {
            Self::Nothing => None,
            Self::Remember(cache) | Self::Checked(cache) | Self::Written(cache, _) => Some(cache),
        }
    }
}

impl ArrayManifest {
    /// Visits each discrepancy, and gives the totals of what was recorded. It goes by the listing, since a sparse
    /// array may have room for more objects than could be asked for. `visit` may change the entry that it is shown.
    pub(crate) fn check_objects(
        &self,
        check: ObjectCheck<'_>,
        lane: &mut Lane<'_>,
        visit: &Visit<'_>,
    ) -> Result<Totals> {
        let (pages, is_remote) = (self.pages.list(), self.store.is_remote());
        let is_listed = std::cell::Cell::new(true);
        let feed = |round: &mut Round<Index, Option<(Index, ListedObject)>>| {
            // A page none of whose objects is left must be visited too.
            pages.keys().for_each(|page| round.offer(page.clone(), None, 0));
            let mut outcome = Ok(());
            let listing = self.store.list_objects(&self.path, &mut |object| {
                let counts = |index: &Index| self.is_inside(index) || is_in(check.beyond, index);
                match self.index_of(object.key).filter(counts) {
                    Some(index) => {
                        let tag = object.tag.filter(|_| is_remote || is_older_than_a_tick(object));
                        let listed = ListedObject {
                            bytes: Some(object.bytes),
                            tag: tag.map(|it| short_hash(it.as_bytes())),
                        };
                        let heap_bytes = 16 + 8 * index.len() as u64;
                        round.offer(self.page_of(&index), Some((index, listed)), heap_bytes);
                    }
                    None if round.is_first() => outcome = visit(Discrepancy::OtherFile(object.key)),
                    None => {}
                }
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            is_listed.set(if_listable(listing)?.is_some());
            if !is_listed.get() && self.may_probe(check.trust) {
                self.all_pages().indices().for_each(|page| round.offer(page, None, 0));
            }
            outcome
        };
        let mut totals = Totals::default();
        in_rounds(check.room, feed, |groups, _| {
            let (mut doubts, mut proofs) = (Vec::new(), Vec::new());
            for (index, listed) in groups {
                lane.pool().check()?;
                let page = match (self.pages.get(&index), pages.get(&index)) {
                    (Err(error @ Error::Source { .. }), Some(Some(digest))) => {
                        visit(Discrepancy::Page { key: &page_key(&self.path, &index, digest), error })?;
                        continue;
                    }
                    (page, _) => page?,
                };
                page.iter().for_each(|entry| totals.add(entry));
                let listed = match is_listed.get() {
                    true => listed.into_iter().flatten().collect(),
                    false => self.probe(&index, &page, check.trust)?,
                };
                let sorted =
                    self.sort_out(check.trust, index, &page, listed, (&mut doubts, proofs.len()), visit)?;
                proofs.push(sorted);
                if doubts.len() >= self.batch_length() || doubts.is_empty() || proofs.len() >= 16 {
                    self.hash_doubts(check.trust, &mut doubts, &mut proofs, lane, visit)?;
                }
            }
            self.hash_doubts(check.trust, &mut doubts, &mut proofs, lane, visit)
        })?;
        Ok(totals)
    }

    fn may_probe(&self, trust: Trust<'_>) -> bool {
        trust.cache().is_some() && self.grid.all_objects().volume() <= MOST_PROBES
    }

    /// What a listing would have told of the objects of a page, from a web server that has none.
    fn probe(
        &self,
        index: &[u64],
        page: &[Entry],
        trust: Trust<'_>,
    ) -> Result<BTreeMap<Index, ListedObject>> {
        let recorded = page.iter().map(|entry| entry.index.clone());
        if trust.cache().is_none() {
            return Ok(recorded.map(|index| (index, ListedObject::default())).collect());
        }
        let objects: Vec<_> = match self.may_probe(trust) {
            true => self.objects_of_page(index).intersect(&self.grid.all_objects()).indices().collect(),
            false => recorded.collect(),
        };
        let requests: Vec<_> = objects.iter().map(|it| (self.key(it), ByteRange::Range(0..0))).collect();
        let found = objects.into_iter().zip(self.store.get_many_tagged(&requests)?);
        let listed =
            |tag: Option<String>| ListedObject { bytes: None, tag: tag.map(|it| short_hash(it.as_bytes())) };
        Ok(found.filter_map(|(index, found)| Some((index, listed(found?.1)))).collect())
    }

    /// Reports the objects of a page that are gone, and adds to `doubts` those that need hashing.
    fn sort_out(
        &self,
        trust: Trust<'_>,
        index: Index,
        page: &[Entry],
        mut listed: BTreeMap<Index, ListedObject>,
        (doubts, place): (&mut Vec<Doubt>, usize),
        visit: &Visit<'_>,
    ) -> Result<PageProofs> {
        let cost = page
            .iter()
            .fold(0_u64, |sum, it| sum.saturating_add(it.bytes).saturating_add(BYTES_PER_OPENED_FILE));
        let is_worth_keeping = self.store.is_remote() || cost >= FEWEST_BYTES_TO_REMEMBER;
        let before = trust
            .cache()
            .filter(|_| is_worth_keeping)
            .map(|it| it.read(&self.path, &index))
            .unwrap_or_default();
        let mut proofs = PageProofs { page: index, before, now: Vec::new(), is_worth_keeping };
        let mut doubt = |index, recorded, listed| {
            if !matches!(trust, Trust::Written(..)) {
                doubts.push(Doubt { index, recorded, listed, page: place, found: OnceLock::new() });
            }
        };
        let objects = self.objects_of_page(&proofs.page);
        let written: Vec<_> = match trust {
            Trust::Written(_, boxes) => {
                let is_here = |it: &&Region| {
                    it.shape.len() == objects.shape.len() && it.intersect(&objects).volume() > 0
                };
                boxes.iter().filter(is_here).cloned().collect()
            }
            _ => Vec::new(),
        };
        for entry in page {
            let Some(listed) = listed.remove(&entry.index) else {
                visit(Discrepancy::Object { index: &entry.index, recorded: Some(entry), found: None })?;
                continue;
            };
            let is_trusted = |proof: &ShortHash| match trust {
                Trust::Nothing | Trust::Remember(_) => false,
                _ => proofs.before.binary_search(proof).is_ok() || is_in(&written, &entry.index),
            };
            let tag = listed.tag.filter(|_| listed.bytes.is_none_or(|bytes| bytes == entry.bytes));
            match tag.map(|tag| proof(&tag, entry)).filter(is_trusted) {
                Some(proof) => proofs.now.push(proof),
                None => doubt(entry.index.clone(), Some(entry.clone()), listed),
            }
        }
        listed.into_iter().for_each(|(index, listed)| doubt(index, None, listed));
        Ok(proofs)
    }

    /// Hashes a batch of objects on all idle threads, reports those that differ, and remembers the others.
    fn hash_doubts(
        &self,
        trust: Trust<'_>,
        doubts: &mut Vec<Doubt>,
        proofs: &mut Vec<PageProofs>,
        lane: &mut Lane<'_>,
        visit: &Visit<'_>,
    ) -> Result<()> {
        let pool = lane.pool();
        lane.share(doubts.len() as u64, |number, _| {
            let Doubt { index, recorded, listed, found, .. } = &doubts[number as usize];
            let likely_bytes = listed.bytes.or(recorded.as_ref().map(|it| it.bytes));
            let entry = self.scan(index, likely_bytes, &mut |piece| {
                pool.advance(piece.len() as u64);
                pool.check()
            })?;
            found.get_or_init(|| entry);
            Ok(())
        })?;
        for Doubt { index, recorded, listed, page, found } in doubts.drain(..) {
            let found = found.into_inner().flatten();
            if found == recorded {
                proofs[page].now.extend(listed.tag.zip(found).map(|(tag, entry)| proof(&tag, &entry)));
            } else {
                visit(Discrepancy::Object { index: &index, recorded: recorded.as_ref(), found })?;
            }
        }
        for PageProofs { page, before, mut now, is_worth_keeping } in proofs.drain(..) {
            now.sort_unstable();
            if let Some(cache) = trust.cache().filter(|_| is_worth_keeping && now != before) {
                cache.write(&self.path, &page, &now);
            }
        }
        Ok(())
    }

    /// Makes the entries say what the store holds. Tells whether any was wrong.
    pub(crate) fn correct(&self, check: ObjectCheck<'_>, lane: &mut Lane<'_>) -> Result<bool> {
        let was_stale = std::cell::Cell::new(false);
        self.check_objects(check, lane, &|discrepancy| match discrepancy {
            Discrepancy::Object { index, found, .. } => {
                was_stale.set(true);
                self.pages.set(index, found)
            }
            Discrepancy::Page { error, .. } => Err(error),
            Discrepancy::OtherFile(_) => Ok(()),
        })?;
        Ok(was_stale.get())
    }
}
