//! Boxes of elements in memory: sources fill them through windows, and sinks take chunks out of them.

mod kernels;
mod pairs;
mod planes;
mod window;

use std::sync::{PoisonError, RwLock};

pub use kernels::{Arrangement, fill, is_filled_with, strides, swap};
pub use planes::{shuffle, unshuffle};
pub use window::Window;

use crate::model::geometry::Region;

/// A box of an array's elements, in C order.
pub struct Block<'a> {
    region: Region,
    element_size: usize,
    bytes: &'a mut [u8],
    heap: Heap,
}

impl<'a> Block<'a> {
    /// A block over the start of `buffer`, which must be large enough.
    pub fn new(region: Region, element_size: usize, buffer: &'a mut [u8]) -> Self {
        let bytes = &mut buffer[..region.volume() as usize * element_size];
        Self { region, element_size, bytes, heap: Heap::default() }
    }

    /// The elements that the block holds.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Their bytes.
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// Bytes per element.
    pub fn element_size(&self) -> usize {
        self.element_size
    }

    /// The strings that the elements refer to, if they vary in length.
    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// The bytes of `region`, if it lies inside the block and in one piece.
    pub fn contiguous(&self, region: &Region) -> Option<&[u8]> {
        let mut axes = region.shape.iter().zip(&self.region.shape).skip_while(|(length, _)| **length == 1);
        let is_one_run = axes.by_ref().skip(1).all(|(length, whole)| length == whole);
        (is_one_run && region.intersect(&self.region) == *region).then(|| {
            let start = self.region.position_of(&region.start) as usize * self.element_size;
            &self.bytes[start..][..region.volume() as usize * self.element_size]
        })
    }

    /// Copies the block's share of `region` to its place in `out`, which holds `region` in C order.
    pub fn copy_to(&self, region: &Region, out: &mut [u8]) {
        self.for_each_run_of(region, |run, to| kernels::copy(run, &mut out[to..to + run.len()]));
    }

    /// Whether the block's elements in `region`, which lies inside it, are `bytes` in C order.
    pub fn holds(&self, region: &Region, bytes: &[u8]) -> bool {
        let mut is_equal = true;
        self.for_each_run_of(region, |run, at| is_equal &= *run == bytes[at..at + run.len()]);
        is_equal
    }

    /// The block's share of `region` as a block of its own in `buffer`. Strings of varying length stay behind.
    pub fn excerpt<'b>(&self, region: &Region, buffer: &'b mut Vec<u8>) -> Block<'b> {
        let part = region.intersect(&self.region);
        let bytes = sized(buffer, part.volume() as usize * self.element_size);
        self.copy_to(&part, bytes);
        Block::new(part, self.element_size, bytes)
    }

    /// [`Self::copy_to`] and [`shuffle`] in one pass, if that is faster than two. If not, `out` is left as it is.
    #[must_use]
    pub fn copy_planes_to(&self, region: &Region, out: &mut [u8]) -> bool {
        let suits = self.element_size == 2
            && region.shape.last().is_some_and(|&row| row >= pairs::SHORTEST_ROW)
            && region.intersect(&self.region) == *region;
        let Some(split) = pairs::splitter().filter(|_| suits) else { return false };
        let (first, second) = out.split_at_mut(region.volume() as usize);
        let ahead = pairs::ROWS_AHEAD * self.region.shape.last().map_or(0, |&row| 2 * row as usize);
        self.for_each_run_of(region, |run, to| {
            split(run, ahead, &mut first[to / 2..], &mut second[to / 2..]);
        });
        true
    }

    /// Visits the block's share of `region` in runs, each with its offset in the bytes of `region`.
    #[inline]
    fn for_each_run_of(&self, region: &Region, mut visit: impl FnMut(&[u8], usize)) {
        let part = region.intersect(&self.region);
        let (from, to) =
            (strides(&self.region.shape, self.element_size), strides(&region.shape, self.element_size));
        let source = &self.bytes[kernels::offset(&part, &self.region.start, &from)..];
        let start = kernels::offset(&part, &region.start, &to);
        kernels::for_each_run(&part.shape, self.element_size, &from, &to, |from, to, length| {
            visit(&source[from..from + length], start + to);
        });
    }
}

/// The strings of a block. An element is a handle into the heap, and all zeros is the empty string.
#[derive(Default)]
pub struct Heap(RwLock<Vec<u8>>);

impl Heap {
    /// Stores `text`, of less than 4 GiB, and gives the element that stands for it.
    pub fn add(&self, text: &[u8]) -> [u8; 8] {
        if text.is_empty() {
            return [0; 8];
        }
        let mut bytes = self.0.write().unwrap_or_else(PoisonError::into_inner);
        bytes.extend((text.len() as u32).to_le_bytes());
        let handle = bytes.len() as u64;
        bytes.extend_from_slice(text);
        handle.to_le_bytes()
    }

    /// Calls `use_text` with the string that `element` stands for.
    pub fn with<T>(&self, element: &[u8], use_text: impl FnOnce(&[u8]) -> T) -> T {
        let bytes = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let start = element.first_chunk().map_or(0, |handle| u64::from_le_bytes(*handle)) as usize;
        let length = bytes[..start].last_chunk().map_or(0, |length| u32::from_le_bytes(*length)) as usize;
        use_text(&bytes[start..start + length])
    }
}

/// One thread's working memory, kept from chunk to chunk.
#[derive(Default)]
pub struct Scratch {
    pub front: Vec<u8>,
    pub back: Vec<u8>,
    pub excerpt: Vec<u8>,
}

/// The first `length` bytes of a reused buffer, with whatever they held.
pub fn sized(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        // Growing in place would copy stale bytes and leave room that the budget does not know of.
        *buffer = Vec::new();
        *buffer = vec![0; length];
    }
    &mut buffer[..length]
}
