//! Reads an array whose values are computed from those of the inner array, a few chunks at a time.

use std::sync::Arc;

use crate::Result;
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Block, Scratch, Window, sized};
use crate::model::volume;
use crate::source::{Access, ArrayReader, ReadPath, Source};

/// How many elements pass through a buffer at a time, unless one chunk has more.
pub(super) const BATCH_ELEMENTS: u64 = 1 << 16;

/// The most elements in one batch of an array of `shape` that is read along `grid`.
pub(super) fn batch_elements(grid: &Grid, shape: &[u64]) -> u64 {
    let cell: Vec<_> = grid.largest_cell().iter().zip(shape).map(|(a, b)| *a.min(b)).collect();
    volume(&cell).max(BATCH_ELEMENTS).min(volume(shape))
}

/// One box of the inner array, in that array's own indices.
pub struct Batch<'a> {
    pub region: &'a Region,
    /// In C order.
    pub elements: &'a [u8],
    companion: Option<&'a Companion>,
}

impl Batch<'_> {
    /// A box of the computation's companion, no larger than this one. Empty if there is no companion.
    pub fn read_companion(&self, region: &Region) -> Result<Vec<u8>> {
        let Some(Companion { reader, size }) = self.companion else { return Ok(Vec::new()) };
        let mut bytes = vec![0; region.volume() as usize * size];
        reader.read(&mut Block::new(region.clone(), *size, &mut bytes).window(), &mut Scratch::default())?;
        Ok(bytes)
    }
}

type Kernel = Box<dyn Fn(&Batch<'_>, &mut [u8]) -> Result<()> + Send + Sync>;

/// Gives the elements of a box from the inner array's. Both have a fixed size.
pub struct Computation {
    kernel: Kernel,
    /// An array of the inner source that the kernel reads too.
    companion: Option<usize>,
    /// Whether each result follows from its own element alone.
    is_elementwise: bool,
}

impl Computation {
    pub fn new(kernel: impl Fn(&Batch<'_>, &mut [u8]) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { kernel: Box::new(kernel), companion: None, is_elementwise: false }
    }

    /// One in which `map` turns each element into its result, wherever it lies.
    pub fn elementwise(map: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static) -> Self {
        let kernel = move |batch: &Batch<'_>, output: &mut [u8]| {
            map(batch.elements, output);
            Ok(())
        };
        Self { kernel: Box::new(kernel), companion: None, is_elementwise: true }
    }

    /// The result of `size` bytes that `element` gives anywhere, if that is always the same.
    pub(super) fn of_element(&self, element: &[u8], size: usize) -> Option<Vec<u8>> {
        let (region, mut result) = (Region::whole(&[]), vec![0; size]);
        let batch = Batch { region: &region, elements: element, companion: None };
        (self.is_elementwise && (self.kernel)(&batch, &mut result).is_ok()).then_some(result)
    }

    /// Lets the kernel call [`Batch::read_companion`] for this array of the inner source.
    #[must_use]
    pub fn with_companion(self, array: usize) -> Self {
        Self { companion: Some(array), ..self }
    }

    /// Adds the buffers and the work to the `access` of the inner `array`. The results have `size` bytes each.
    pub(super) fn add_costs(&self, access: &mut Access, inner: &dyn Source, array: usize, size: usize) {
        let arrays = &inner.dataset().arrays;
        let elements = batch_elements(&access.grid, &arrays[array].shape);
        let mut sizes = size + arrays[array].data_type.size();
        if let Some(companion) = self.companion {
            let other = inner.access(companion, access.path);
            sizes += arrays[companion].data_type.size();
            access.scratch_bytes = access.scratch_bytes.saturating_add(other.scratch_bytes);
            access.index_bytes = access.index_bytes.saturating_add(other.index_bytes);
        }
        access.scratch_bytes = access.scratch_bytes.saturating_add(elements.saturating_mul(sizes as u64));
        access.cost += Access::COPY_COST;
    }

    /// A reader over `reader`, which is that of the inner `array`.
    pub(super) fn reader(
        self: Arc<Self>,
        reader: Box<dyn ArrayReader>,
        inner: &dyn Source,
        array: usize,
        path: ReadPath,
    ) -> Result<Box<dyn ArrayReader>> {
        let size = |array: usize| inner.dataset().arrays[array].data_type.size();
        let open = |array| inner.open(array, path, 0).map(|reader| Companion { reader, size: size(array) });
        Ok(Box::new(ComputingReader {
            inner: reader,
            inner_size: size(array),
            grid: inner.access(array, path).grid,
            companion: self.companion.map(open).transpose()?,
            computation: self,
        }))
    }
}

struct Companion {
    reader: Box<dyn ArrayReader>,
    size: usize,
}

struct ComputingReader {
    inner: Box<dyn ArrayReader>,
    inner_size: usize,
    grid: Grid,
    companion: Option<Companion>,
    computation: Arc<Computation>,
}

impl ArrayReader for ComputingReader {
    fn prefetch(&self, region: &Region) {
        self.inner.prefetch(region);
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let (batches, mut buffer) = (self.grid.batches(window.region(), BATCH_ELEMENTS), Vec::new());
        for region in (0..batches.count()).map(|it| batches.region(it)) {
            let elements = sized(&mut buffer, region.volume() as usize * self.inner_size);
            self.inner.read(&mut Block::new(region.clone(), self.inner_size, elements).window(), scratch)?;
            let batch = Batch { region: &region, elements, companion: self.companion.as_ref() };
            let mut part = window.part(&region);
            if let Some(output) = part.as_one_run() {
                (self.computation.kernel)(&batch, output)?;
                continue;
            }
            let output = sized(&mut scratch.front, region.volume() as usize * part.element_size());
            (self.computation.kernel)(&batch, output)?;
            part.copy_from(output, &region, Arrangement::default());
        }
        Ok(())
    }
}
