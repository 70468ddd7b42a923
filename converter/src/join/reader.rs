//! Reads one array of a series from the files that hold its cells.

use std::sync::Arc;

use super::Joined;
use super::array::{BATCH_ELEMENTS, JoinedArray};
use super::elements::Elements;
use super::files::ReaderKey;
use super::variable::FileArray;
use crate::engine::in_order;
use crate::layout::Region;
use crate::model::block::{Arrangement, Block, Scratch, Window, sized, strides};
use crate::model::{Number, volume};
use crate::source::{ArrayReader, ChunkRequest, ReadPath};
use crate::store::Located;
use crate::transform::coordinate::show_region;
use crate::{Error, Result};

/// How many files of a saved plan are opened at once, each with a request.
const MOST_OPENINGS: usize = 32;

pub(super) struct JoinedReader {
    pub joined: Arc<Joined>,
    pub index: usize,
    pub path: ReadPath,
    pub cache_bytes: u64,
}

impl ArrayReader for JoinedReader {
    fn prefetch(&self, region: &Region) {
        let (array, files) = (self.array(), &self.joined.files);
        let in_file = |(cell, whole): (usize, Region)| {
            let file_array = array.file_array(cell).filter(|it| files.is_read_by_ranges(it.file))?;
            let is_known = self.path == ReadPath::Parallel && array.variable.kept(file_array).is_some();
            let header = array.variable.header(file_array);
            let found =
                array.placement.locate(&self.joined.runs, file_array.file, header, &whole.intersect(region));
            let is_read = !is_known && array.placement.computed(cell).is_none() && found.inside.volume() > 0;
            is_read.then(|| (file_array, found.in_file(header)))
        };
        let parts: Vec<_> = array.placement.cells_in(region).filter_map(in_file).collect();
        let threads = parts
            .iter()
            .filter(|(it, _)| files.is_unseen(it.file))
            .count()
            .min(files.capacity)
            .min(MOST_OPENINGS);
        let tell = |(file_array, part): &(FileArray, Region)| {
            files.with_reader(file_array.file, self.key(*file_array), |it| {
                it.prefetch(part);
                Ok(())
            })
        };
        // A file that cannot be opened fails its read.
        let _ = in_order(&parts, threads, tell, |_, ()| Ok(()));
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let array = self.array();
        for (cell, region) in array.placement.cells_in(window.region()) {
            let mut part = window.part(&region);
            match (array.placement.computed(cell), array.file_array(cell)) {
                (Some(bytes), _) => part.copy_from(bytes, &region, Arrangement::default()),
                (None, Some(file_array)) => self.read_cell(file_array, &mut part, scratch)?,
                (None, None) => self.fill_blank(&mut part),
            }
        }
        Ok(())
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        let Ok((file_array, chunk, _)) = self.in_file(chunk) else { return Ok(None) };
        self.joined.files.with_reader(file_array.file, self.key(file_array), |it| it.copy(&chunk, out))
    }

    fn locate(&self, chunk: &ChunkRequest) -> Result<Located> {
        let (file_array, chunk, lacking) = match self.in_file(chunk) {
            Ok(found) => found,
            Err(answer) => return Ok(answer),
        };
        let located =
            self.joined.files.with_reader(file_array.file, self.key(file_array), |it| it.locate(&chunk));
        Ok(located?.with_axes(&lacking))
    }
}

impl JoinedReader {
    /// The one file that has a chunk's elements as they are, the same chunk there, and the axes that the file lacks.
    /// The error says why there is none.
    fn in_file(&self, chunk: &ChunkRequest) -> Result<(FileArray, ChunkRequest, Vec<usize>), Located> {
        let (array, wanted) =
            (self.array(), Region { start: chunk.cell.start.clone(), shape: chunk.inside.clone() });
        let blocked = |reason: &'static str| Err(Located::Blocked(reason.into()));
        let blank = || Err(Located::Unwritten(array.coding.blank.clone()));
        let cells = || array.placement.cells_in(&wanted).map(|(cell, _)| cell);
        let Some(file_array) = cells().find_map(|cell| array.file_array(cell)) else {
            let is_computed = cells().any(|cell| array.placement.computed(cell).is_some());
            return if is_computed { blocked("its values are computed") } else { blank() };
        };
        if array.needs_buffer(file_array) || array.coding.renumbered.is_some() {
            return blocked("a file has another type, packing, fill value or units");
        }
        if cells().nth(1).is_some() {
            return blocked("a file ends inside a chunk");
        }
        let header = array.variable.header(file_array);
        let found = array.placement.locate(&self.joined.runs, file_array.file, header, &wanted);
        let cell = Region {
            start: found.without_lacking(&found.start),
            shape: found.without_lacking(&chunk.cell.shape),
        };
        if found.inside != wanted {
            return if found.inside.volume() == 0 { blank() } else { blocked("a file ends inside a chunk") };
        }
        if cell.shape.len() != header.shape.len() || cell.volume() != chunk.cell.volume() {
            return blocked("a file has other dimensions");
        }
        let chunk = ChunkRequest { cell, inside: found.without_lacking(&chunk.inside), ..chunk.clone() };
        Ok((file_array, chunk, found.lacking))
    }

    fn array(&self) -> &JoinedArray {
        &self.joined.arrays[self.index]
    }

    fn key(&self, file_array: FileArray) -> ReaderKey {
        ReaderKey {
            user: Some(self.index),
            array: file_array.array,
            path: self.path,
            cache_bytes: self.cache_bytes,
        }
    }

    fn fill_blank(&self, window: &mut Window<'_>) {
        match &self.array().coding.text_mask {
            Some(mask) => window.fill(&window.heap().add(mask)),
            None => window.fill(&self.array().coding.blank),
        }
    }

    /// Fills a window that lies in one cell.
    fn read_cell(&self, file_array: FileArray, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let array = self.array();
        let header = array.variable.header(file_array);
        let found = array.placement.locate(&self.joined.runs, file_array.file, header, window.region());
        if found.inside != *window.region() {
            self.fill_blank(window);
        }
        if found.inside.volume() == 0 {
            return Ok(());
        }
        let mut inside = window.part(&found.inside);
        if volume(&header.shape) > 1 || found.lacking.is_empty() {
            return self.read_repeated(
                file_array,
                &found.lacking,
                &mut inside.moved_to(&found.start),
                scratch,
            );
        }
        let (text, fixed) = (&header.data_type, crate::model::DataType::FixedBytes(array.coding.blank.len()));
        let data_type = if text.is_variable() { text } else { &fixed };
        let value = Elements::read(data_type, &header.whole(), |window, scratch| {
            self.read_file(file_array, window, scratch)
        })?;
        value.fill_with_first(&mut inside);
        Ok(())
    }

    /// Fills each index of the `lacking` axes with the file's values.
    fn read_repeated(
        &self,
        file_array: FileArray,
        lacking: &[usize],
        window: &mut Window<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Some((&axis, others)) = lacking.split_last() else {
            return self.read_file(file_array, window, scratch);
        };
        let mut step = window.region().clone();
        for index in step.start[axis]..step.start[axis] + step.shape[axis] {
            (step.start[axis], step.shape[axis]) = (index, 1);
            self.read_repeated(file_array, others, &mut window.part(&step).without_axis(axis), scratch)?;
        }
        Ok(())
    }

    /// Fills a window that is in the indices of one file.
    fn read_file(&self, file_array: FileArray, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let array = self.array();
        match array.needs_buffer(file_array) {
            true => self.convert(file_array, window, scratch)?,
            false => {
                array.variable.fill(&self.joined.files, file_array, self.key(file_array), window, scratch)?
            }
        }
        if let Some(mask) = &array.coding.text_mask {
            self.replace_mask(file_array, mask, window)?;
        }
        array.coding.renumbered.map_or(Ok(()), |instances| self.renumber(file_array, instances, window))
    }

    fn convert(&self, file_array: FileArray, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let array = self.array();
        let (header, recoder) = (array.variable.header(file_array), array.recoder(file_array));
        let (size, new_size) = (header.data_type.size(), array.coding.blank.len());
        let (batches, mut buffer) =
            (header.grids[self.path as usize].batches(window.region(), BATCH_ELEMENTS), Vec::new());
        for region in (0..batches.count()).map(|it| batches.region(it)) {
            let bytes = sized(&mut buffer, region.volume() as usize * size);
            let mut block = Block::new(region.clone(), size, bytes);
            array.variable.fill(
                &self.joined.files,
                file_array,
                self.key(file_array),
                &mut block.window(),
                scratch,
            )?;
            let mut misfit = None;
            window.part(&region).for_each_run(&strides(&region.shape, new_size), |offset, run| {
                let elements = &block.bytes()[offset / new_size * size..][..run.len() / new_size * size];
                match &recoder {
                    Some(recoder) => misfit = misfit.or(recoder.apply(elements, run).err()),
                    None => lengthen(elements, size, run, new_size),
                }
            });
            if let Some(number) = misfit {
                let shown = array
                    .variable
                    .encoding(file_array)
                    .map_or(number.to_string(), |it| it.show_number(number));
                return Err(self.misfit(file_array, &region, &shown));
            }
        }
        Ok(())
    }

    /// Gives the strings that the file masks the `mask` of the series.
    fn replace_mask(&self, file_array: FileArray, mask: &[u8], window: &mut Window<'_>) -> Result<()> {
        let own = self.array().variable.header(file_array).mask.as_deref();
        if own == Some(mask) {
            return Ok(());
        }
        let (heap, region, size) = (window.heap(), window.region().clone(), window.element_size());
        let (masked, mut is_taken) = (heap.add(mask), false);
        window.for_each_run(&strides(&region.shape, size), |_, run| {
            for handle in run.chunks_exact_mut(size) {
                match heap.with(handle, |text| (Some(text) == own, text == mask)) {
                    (true, _) => handle.copy_from_slice(&masked),
                    (false, is_mask) => is_taken |= is_mask,
                }
            }
        });
        if is_taken {
            Err(self.misfit(file_array, &region, &format!("{:?}", String::from_utf8_lossy(mask))))
        } else {
            Ok(())
        }
    }

    /// Turns the indices of the file's instances into those of the series.
    fn renumber(&self, file_array: FileArray, instances: usize, window: &mut Window<'_>) -> Result<()> {
        let array = self.array();
        let Some(encoding) = &array.coding.target else { return Ok(()) };
        let mut runs = self.joined.runs[instances].of(file_array.file).to_vec();
        runs.sort_unstable_by_key(|it| it.first);
        let renumbered = |number: Number| {
            let index = u64::try_from(number.whole()?).ok()?;
            let run = runs[..runs.partition_point(|it| it.first <= index)]
                .last()
                .filter(|it| index - it.first < it.length)?;
            Number::Integer((run.start + (index - run.first)).into()).bits(encoding.scalar)
        };
        let (size, mut stray) = (window.element_size(), None);
        window.for_each_run(&strides(&window.region().shape, size), |_, run| {
            for element in run.chunks_exact_mut(size) {
                // Samples that were never written have a masked or a negative index.
                let Some(number) = encoding.number(element).filter(|it| it.to_f64() >= 0.0) else { continue };
                match renumbered(number) {
                    Some(bits) => element.copy_from_slice(&bits.to_le_bytes()[..size]),
                    None => stray = Some(number),
                }
            }
        });
        stray.map_or(Ok(()), |number| {
            let place = self.joined.files.place(file_array.file, array.variable.path());
            Err(place.error(
                format!("refers to instance {number}, which the file lacks"),
                "Repair the file, or leave it out.",
            ))
        })
    }

    fn misfit(&self, file_array: FileArray, region: &Region, value: &str) -> Error {
        let (problem, remedy) = match self.array().coding.is_checked {
            true => {
                ("was not there when the series was checked", "Run again once nothing writes to the file.")
            }
            false => (
                "has no exact form in the store's type, packing, fill value and time unit",
                "Convert all files to a new store, which finds a form that holds them all.",
            ),
        };
        let files = &self.joined.files;
        let shown =
            files.with_source(file_array.file, |it| Ok(show_region(it, file_array.array as usize, region)));
        let within =
            shown.ok().filter(|it| !it.is_empty()).map(|it| format!(" within {it}")).unwrap_or_default();
        let place = files.place(file_array.file, self.array().variable.path());
        place.error(format!("has the value {value}{within}, which {problem}"), remedy)
    }
}

impl Drop for JoinedReader {
    fn drop(&mut self) {
        self.joined.files.drop_readers(Some(self.index));
    }
}

/// Lengthens strings of `size` bytes with zeros.
fn lengthen(strings: &[u8], size: usize, out: &mut [u8], new_size: usize) {
    out.fill(0);
    for (string, out) in strings.chunks_exact(size.max(1)).zip(out.chunks_exact_mut(new_size)) {
        out[..size].copy_from_slice(string);
    }
}
