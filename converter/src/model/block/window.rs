//! Write access to one box inside a block.
//!
//! Several threads fill disjoint boxes of one block at once. Their rows interleave in memory, which slices
//! cannot express, so windows hold a pointer. Only this file touches it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use super::kernels::{self, Arrangement};
use super::{Block, Heap, unshuffle};
use crate::model::geometry::{Batches, Grid, Region};

/// The box of a block that a reader is to fill, in the coordinates of the array being read.
pub struct Window<'a> {
    region: Region,
    /// The first element of `region`. The whole box lies in the block, and no other window overlaps it.
    first: *mut u8,
    strides: Vec<usize>,
    element_size: usize,
    heap: &'a Heap,
    bytes: PhantomData<&'a mut [u8]>,
}

/// Hands out each of a block's disjoint windows once, to any thread.
pub struct Windows<'a> {
    whole: Window<'a>,
    batches: Batches,
    next: AtomicU64,
}

// SAFETY: `whole` is never written through, and the counter gives each disjoint box to one caller only.
unsafe impl Sync for Windows<'_> {}

impl Block<'_> {
    /// The whole block as one window.
    pub fn window(&mut self) -> Window<'_> {
        Window {
            region: self.region.clone(),
            first: self.bytes.as_mut_ptr(),
            strides: kernels::strides(&self.region.shape, self.element_size),
            element_size: self.element_size,
            heap: &self.heap,
            bytes: PhantomData,
        }
    }

    /// The block cut along `grid` into windows of whole cells, of about `elements` each.
    pub fn windows(&mut self, grid: &Grid, elements: u64) -> Windows<'_> {
        Windows {
            batches: grid.batches(&self.region, elements),
            whole: self.window(),
            next: AtomicU64::new(0),
        }
    }
}

impl<'a> Windows<'a> {
    /// How many windows there are in all.
    pub fn count(&self) -> u64 {
        self.batches.count()
    }

    /// The next window that nobody has taken.
    pub fn take(&self) -> Option<Window<'a>> {
        let position = self.next.fetch_add(1, Ordering::Relaxed);
        (position < self.count()).then(|| self.whole.alias(&self.batches.region(position)))
    }
}

impl<'a> Window<'a> {
    /// The elements to fill.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Bytes per element.
    pub fn element_size(&self) -> usize {
        self.element_size
    }

    /// Where strings of varying length go.
    pub fn heap(&self) -> &'a Heap {
        self.heap
    }

    /// The caller must not write through `self` while the result lives.
    fn alias(&self, region: &Region) -> Self {
        assert_eq!(region.shape.len(), self.region.shape.len(), "a region of another rank");
        let region = region.intersect(&self.region);
        let first = self.first.wrapping_add(kernels::offset(&region, &self.region.start, &self.strides));
        Self { region, first, strides: self.strides.clone(), ..*self }
    }

    /// The share of this window that lies in `region`.
    pub fn part(&mut self, region: &Region) -> Window<'_> {
        self.alias(region)
    }

    /// The same memory, standing for the box of the same shape at `start`.
    pub fn moved_to(&mut self, start: &[u64]) -> Window<'_> {
        let mut window = self.alias(&self.region);
        window.region.start.copy_from_slice(start);
        window
    }

    /// The same memory without `axis`, along which the window must be one element long.
    pub fn without_axis(&mut self, axis: usize) -> Window<'_> {
        let mut window = self.alias(&self.region);
        assert_eq!(window.region.shape.remove(axis), 1, "only an axis of length 1 can be removed");
        window.region.start.remove(axis);
        window.strides.remove(axis);
        window
    }

    /// Visits the window's contiguous runs, each with its byte offset in a source that has `strides`
    /// and starts at the window's first element.
    #[inline]
    pub fn for_each_run(&mut self, strides: &[usize], mut visit: impl FnMut(usize, &mut [u8])) {
        kernels::for_each_run(
            &self.region.shape,
            self.element_size,
            strides,
            &self.strides,
            |from, to, length| {
                // SAFETY: the run lies inside `region`, which this window alone may write, and the slice
                // ends with the call.
                visit(from, unsafe { std::slice::from_raw_parts_mut(self.first.add(to), length) });
            },
        );
    }

    /// The size of the pieces in which the window lies in its block.
    pub fn run_bytes(&self) -> usize {
        let mut bytes = self.element_size;
        for (&length, &stride) in self.region.shape.iter().zip(&self.strides).rev().filter(|it| *it.0 != 1) {
            if stride != bytes {
                break;
            }
            bytes *= length as usize;
        }
        bytes
    }

    /// The window's bytes, if they lie in one piece.
    pub fn as_one_run(&mut self) -> Option<&mut [u8]> {
        let packed = kernels::strides(&self.region.shape, self.element_size);
        let mut axes = self.region.shape.iter().zip(packed.iter().zip(&self.strides));
        let length = self.region.volume() as usize * self.element_size;
        // SAFETY: with these strides the bytes are exactly those of `region`, which this window alone may write.
        axes.all(|(&length, (packed, stride))| length == 1 || packed == stride)
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.first, length) })
    }

    /// Sets every element.
    pub fn fill(&mut self, element: &[u8]) {
        self.for_each_run(&self.strides.clone(), |_, run| kernels::fill(run, element));
    }

    /// Fills the window from `bytes`, which start at its first element and have `strides`.
    pub fn copy_strided(&mut self, bytes: &[u8], strides: &[usize], swap: Option<usize>) {
        self.for_each_run(strides, |from, run| {
            kernels::copy(&bytes[from..from + run.len()], run);
            if let Some(width) = swap {
                kernels::swap(run, width);
            }
        });
    }

    /// Fills the window's share of `region` from `bytes`, which hold exactly `region` in C order.
    pub fn copy_from(&mut self, bytes: &[u8], region: &Region, arrangement: Arrangement) {
        let size = self.element_size;
        let strides = kernels::strides(&region.shape, size);
        let mut part = self.part(region);
        let start = kernels::offset(&part.region, &region.start, &strides);
        if !arrangement.shuffled {
            return part.copy_strided(&bytes[start..], &strides, arrangement.swap);
        }
        part.for_each_run(&strides, |from, run| {
            unshuffle(bytes, size, (start + from) / size, run);
            if let Some(width) = arrangement.swap {
                kernels::swap(run, width);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_box_survives_shuffling_swapping_and_regrouping() {
        let mut random = SmallRng::seed_from_u64(2);
        for _ in 0..400 {
            let (rank, size) = (random.random_range(0..5), *[1, 2, 3, 4, 8].choose(&mut random).unwrap());
            let mut any_box = || {
                Region::from_ranges((0..rank).map(|_| random.random_range(0..3)..random.random_range(3..7)))
            };
            let (region, chunk) = (any_box(), any_box());
            let grid = Grid::regular(&any_box().shape);
            let arrangement =
                Arrangement { swap: random.random::<bool>().then_some(size), shuffled: random.random() };
            let element = |index: &[u64]| {
                let number =
                    index.iter().fold(7_u64, |hash, it| (hash ^ it).wrapping_mul(0x9e37_79b9_7f4a_7c15));
                number.to_be_bytes()[..size].to_vec()
            };

            let mut buffer = vec![0; region.volume() as usize * size];
            let mut block = Block::new(region.clone(), size, &mut buffer);
            let windows = block.windows(&grid, 1);
            while let Some(mut window) = windows.take() {
                let cell = grid.span(&grid.cells(window.region()));
                let mut elements: Vec<_> = cell.indices().map(|index| element(&index)).collect();
                elements.iter_mut().filter(|_| arrangement.swap.is_some()).for_each(|it| it.reverse());
                let planes = (0..size).flat_map(|byte| elements.iter().map(move |it| it[byte]));
                let stored = if arrangement.shuffled { planes.collect() } else { elements.concat() };
                window.copy_from(&stored, &cell, arrangement);
            }

            let mut out = vec![0; chunk.volume() as usize * size];
            block.copy_to(&chunk, &mut out);
            let inside = |index: &[u64]| region.ranges().zip(index).all(|(range, it)| range.contains(it));
            let wanted =
                chunk.indices().flat_map(|it| if inside(&it) { element(&it) } else { vec![0; size] });
            assert_eq!(out, wanted.collect::<Vec<_>>());

            let mut through_excerpt = vec![0; out.len()];
            block
                .excerpt(&grid.span(&grid.cells(&chunk)), &mut vec![9; 5])
                .copy_to(&chunk, &mut through_excerpt);
            assert_eq!(through_excerpt, out);
        }
    }
}
