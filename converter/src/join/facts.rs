//! Reads what a join needs of each file, many files at a time.

use std::sync::Arc;

use super::elements::Elements;
use super::likelihood::likeliest_dimension;
use super::roles::Roles;
use super::variable::{Content, accesses, slabs};
use crate::Result;
use crate::layout::Region;
use crate::machine::budget;
use crate::model::references::is_count;
use crate::model::{Array, Encoding, volume};
use crate::source::{Access, ReadPath, Source};
use crate::store::is_url;

/// Larger arrays are compared later, piece by piece.
const DIGEST_BYTES: u64 = 4 << 20;
/// Larger coordinates are read again when they are needed.
const KEPT_ELEMENTS: u64 = 1 << 14;
const MOST_REMOTE_FILES: u64 = 64;
/// The budget that each of those needs, for its description and for the arrays that are compared.
const BYTES_PER_REMOTE_FILE: u64 = 2 * DIGEST_BYTES;

/// One selected array of a file.
pub(super) struct ArrayFacts {
    pub index: usize,
    pub accesses: [Access; 2],
    pub encoding: Option<Encoding>,
    pub content: Content,
    /// Whether it runs along a joined dimension, so that it need not equal that of other files.
    pub is_joined: bool,
}

/// The facts of the arrays that `roles` selects. `joined` are the dimensions that the user named. Values are read
/// only if the file `is_compared` with others.
pub(super) fn array_facts(
    source: &Arc<dyn Source>,
    roles: &Roles,
    joined: &[&str],
    is_compared: bool,
) -> Result<Vec<ArrayFacts>> {
    let (dataset, mut dimensions) = (source.dataset(), joined.to_vec());
    let likeliest = joined.is_empty().then(|| likeliest_dimension(dataset)).flatten();
    dimensions.extend(likeliest.as_deref());
    let is_new = |name: &&str| roles.arrays.iter().all(|&it| dataset.arrays[it].axis_of(name).is_none());
    let is_stacked = joined.iter().any(is_new);
    let facts = |&index: &usize| -> Result<ArrayFacts> {
        let array = &dataset.arrays[index];
        let encoding = Encoding::of(array, roles.parents[index].map(|it| &dataset.arrays[it]));
        let is_joined =
            dimensions.iter().any(|it| array.axis_of(it).is_some()) || (is_stacked && roles.is_data[index]);
        let may_order = encoding.as_ref().is_some_and(|it| it.time().is_some())
            || dimensions.contains(&array.name())
            || is_count(array);
        let accesses = accesses(&**source, index);
        let content = match is_compared {
            true if is_worth_keeping(array, may_order) => {
                Content::Kept(Elements::of(&**source, index, &Region::whole(&array.shape))?)
            }
            true if !is_joined && array.bytes() <= DIGEST_BYTES => digest(&**source, index, &accesses[0])?,
            _ => Content::Unread,
        };
        Ok(ArrayFacts { index, accesses, encoding, content, is_joined })
    };
    roles.arrays.iter().map(facts).collect()
}

fn is_worth_keeping(array: &Array, may_order: bool) -> bool {
    let (count, is_text) = (volume(&array.shape), array.data_type.is_variable());
    let is_small = array.shape.len() <= 2 && array.bytes() <= 8 * KEPT_ELEMENTS && count <= KEPT_ELEMENTS;
    is_small && (array.shape.is_empty() || (may_order && (count == 1 || !is_text)))
}

fn add_to(hasher: &mut blake3::Hasher, elements: &Elements) {
    match elements {
        Elements::Fixed { bytes, .. } => _ = hasher.update(bytes),
        Elements::Varying(items) => {
            items.iter().for_each(|item| _ = hasher.update(&item.len().to_le_bytes()).update(item));
        }
    }
}

fn finished(hasher: &blake3::Hasher) -> Content {
    let mut digest = [0; 16];
    hasher.finalize_xof().fill(&mut digest);
    Content::Digest(digest)
}

/// Stands for elements that there is no room to keep.
pub(super) fn digest_of(elements: &Elements) -> Content {
    let mut hasher = blake3::Hasher::new();
    add_to(&mut hasher, elements);
    finished(&hasher)
}

fn digest(source: &dyn Source, index: usize, access: &Access) -> Result<Content> {
    let (array, mut hasher) = (&source.dataset().arrays[index], blake3::Hasher::new());
    let whole = Region::whole(&array.shape);
    let reader = (whole.volume() > 0).then(|| source.open(index, ReadPath::Parallel, 0)).transpose()?;
    for (slab, reader) in slabs(&access.grid, &whole).zip(reader.iter().cycle()) {
        // Files with other chunks are read in another order, and must not give the same digest for that.
        slab.shape.iter().for_each(|length| _ = hasher.update(&length.to_le_bytes()));
        let elements =
            Elements::read(&array.data_type, &slab, |window, scratch| reader.read(window, scratch))?;
        add_to(&mut hasher, &elements);
    }
    Ok(finished(&hasher))
}

/// How many of these files to open at once. Remote ones mostly wait for their server.
pub(super) fn files_at_once(locations: &[String], most_open: usize) -> usize {
    // The further threads hand a worker its next file while the others take in an index.
    let local = (budget::threads() * 3 / 2).min(most_open);
    match locations.iter().all(|it| is_url(it)) {
        true => (budget::room() / BYTES_PER_REMOTE_FILE).min(MOST_REMOTE_FILES).max(local as u64) as usize,
        false => local,
    }
}
