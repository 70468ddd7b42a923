//! Remembers which files a store has taken, so that an append need not read them again.
//!
//! A receipt is a digest of one file's size and times, and of the boxes of the store that equal its values. The
//! receipts lie in one object beside the chunks. They are void once any chunk is newer than that object, or the
//! chunks' number or total size is another, whoever changed them. Losing them only costs time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::layout::Region;
use crate::model::{Array, Dataset, Selection, join_path, split_path};
use crate::source::{Source, Stamp};
use crate::store::{ByteRange, Store};
use crate::zarr::keys::ZARR_JSON;
use crate::zarr::manifest::RECEIPTS;

const VERSION: u32 = 1;
/// A store that is smaller than this, and is given fewer files, is compared about as fast as the headers are read.
const FEWEST_BYTES: u64 = 1 << 20;
const FEWEST_FILES: usize = 100;
/// Listing this many objects costs less than comparing one, and a bucket lists the second number with one request.
const LISTED_PER_OBJECT: u64 = 16;
const ONE_LISTING: u64 = 1000;

/// The number and total size of a store's chunks and shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub objects: u64,
    pub bytes: u64,
}

/// The object in the store.
#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    chunks: Totals,
    files: BTreeSet<String>,
}

/// For each file of a series, by its number: a digest of the boxes of the store that it gives.
#[derive(Default)]
pub struct Deliveries(BTreeMap<usize, u128>);

impl Deliveries {
    /// Boxes may come in any order. Arrays go by their name, since `--group` shortens their paths.
    pub fn add(&mut self, file: usize, array: &Array, region: &Region) {
        let digest = blake3::hash(format!("{}\0{region}", array.name()).as_bytes());
        let sum = self.0.entry(file).or_default();
        *sum = sum.wrapping_add(u128::from_le_bytes(digest.as_bytes().as_chunks().0[0]));
    }

    /// The receipt for each file whose `stamps` would show a change of its content.
    pub fn receipts<'a>(&self, stamps: impl Fn(usize) -> &'a [Stamp]) -> BTreeMap<usize, String> {
        let receipt = |(&file, boxes): (&usize, &u128)| {
            let (stamps, mut hasher) = (stamps(file), blake3::Hasher::new());
            for identity in stamps.iter().map(Stamp::identity) {
                hasher.update(identity?.as_bytes());
            }
            (!stamps.is_empty())
                .then(|| (file, hasher.update(&boxes.to_le_bytes()).finalize().to_hex()[..32].to_owned()))
        };
        self.0.iter().filter_map(receipt).collect()
    }
}

/// The receipts of one store, while an append holds it.
pub struct Receipts {
    key: String,
    /// A listing ends here, so that its cost follows the sources and not the store.
    most_objects: u64,
    found: BTreeSet<String>,
    /// What [`Self::save`] writes.
    kept: BTreeSet<String>,
}

/// The key of the receipts in a store that has `dataset`, if so many `files` make it worth having any. zarr-python
/// warns of unknown objects in a group's folder, so they lie in an array's.
fn key_in(dataset: &Dataset, files: usize) -> Option<String> {
    let bytes = dataset.arrays.iter().map(Array::bytes).fold(0, u64::saturating_add);
    let home = dataset.arrays.iter().min_by_key(|it| (!it.is_index_coordinate(), &it.path))?;
    (bytes >= FEWEST_BYTES || files >= FEWEST_FILES).then(|| join_path(&home.path, RECEIPTS))
}

fn save(store: &dyn Store, key: &str, chunks: Totals, files: BTreeSet<String>) -> Result<()> {
    store.put(key, serde_json::json!(Saved { version: VERSION, chunks, files }).to_string().as_bytes())
}

/// Removes the receipts before stored values are replaced. A bucket's times have whole seconds, and might not show that.
pub(super) fn discard(store: &dyn Store, dataset: &Dataset) -> Result<()> {
    match key_in(dataset, FEWEST_FILES) {
        Some(key) if store.size(&key)?.is_some() => store.delete(&key),
        _ => Ok(()),
    }
}

impl Receipts {
    /// Those of a store with `dataset` that still hold, if they `are_trusted`, for `files` that overlap so many of its
    /// `objects`. None where the store is too small to need any, is too large to list for so few objects, or cannot
    /// tell when its objects were written.
    pub(super) fn open(
        store: &dyn Store,
        dataset: &Dataset,
        files: usize,
        objects: u64,
        are_trusted: bool,
    ) -> Result<Option<Self>> {
        let Some(key) = key_in(dataset, files) else { return Ok(None) };
        let most_objects = objects.saturating_mul(LISTED_PER_OBJECT).max(ONE_LISTING);
        let mut receipts = Self { key, most_objects, found: BTreeSet::new(), kept: BTreeSet::new() };
        let Some((totals, are_newest)) = receipts.list(store)? else { return Ok(None) };
        let saved = (are_newest && are_trusted)
            .then(|| store.get(&receipts.key, ByteRange::Whole))
            .transpose()?
            .flatten();
        let saved = saved.and_then(|bytes| serde_json::from_slice::<Saved>(&bytes).ok());
        if let Some(saved) = saved.filter(|it| it.version == VERSION && it.chunks == totals) {
            receipts.found = saved.files;
        }
        Ok(Some(receipts))
    }

    /// The totals of the chunks, and whether none of them is newer than the receipts.
    fn list(&self, store: &dyn Store) -> Result<Option<(Totals, bool)>> {
        let (mut totals, mut newest_chunk, mut written, mut is_usable) =
            (Totals::default(), None, None, true);
        store.list_objects("", &mut |object| {
            if object.key == self.key {
                written = object.modified;
            }
            let is_hidden = object.key.starts_with('.') || object.key.contains("/.");
            if !is_hidden && split_path(object.key).1 != ZARR_JSON {
                totals = Totals { objects: totals.objects + 1, bytes: totals.bytes + object.bytes };
                newest_chunk = newest_chunk.max(object.modified);
            }
            is_usable &= object.modified.is_some() && totals.objects <= self.most_objects;
            if is_usable { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(is_usable.then_some((totals, written.is_some() && newest_chunk <= written)))
    }

    pub fn contains(&self, receipt: &str) -> bool {
        self.found.contains(receipt)
    }

    /// Says which receipts hold after the change. Those of other files stay unless it `replaces_values`.
    pub fn renew(&mut self, current: impl Iterator<Item = String>, replaces_values: bool) {
        self.kept = current.collect();
        // A run that is given most files again drops the receipts of their earlier versions, which would pile up.
        if !replaces_values && 2 * self.kept.len() < self.found.len() {
            self.kept.extend(self.found.iter().cloned());
        }
    }

    /// Must follow the change's last chunk.
    pub(super) fn save(self, store: &dyn Store, has_written: bool) -> Result<()> {
        if !has_written && self.kept.is_subset(&self.found) {
            return Ok(());
        }
        self.list(store)?.map_or(Ok(()), |(totals, _)| save(store, &self.key, totals, self.kept))
    }
}

/// Writes the receipts for the files of `series`, of which a conversion has just put all `chunks` into `store`.
/// `stored` describes the store. A `selection` by index cuts the joined files, so that no receipt would be true.
pub fn record_conversion(
    store: &dyn Store,
    series: &dyn Source,
    selection: &Selection,
    stored: &Dataset,
    chunks: Totals,
) -> Result<()> {
    let dimensions = series.joining().and_then(|it| it.dimension.as_deref());
    let Some(dimensions) = dimensions.filter(|_| selection.ranges.is_empty()) else { return Ok(()) };
    let mut deliveries = Deliveries::default();
    for (number, array) in series.dataset().arrays.iter().enumerate() {
        if dimensions.split(',').any(|name| array.axis_of(name.trim()).is_some()) {
            series.pieces(number).iter().for_each(|(region, file)| deliveries.add(*file, array, region));
        }
    }
    let files: BTreeSet<_> = deliveries.receipts(|file| series.stamps(file)).into_values().collect();
    match key_in(stored, files.len()).filter(|_| !files.is_empty()) {
        Some(key) => save(store, &key, chunks, files),
        None => Ok(()),
    }
}
