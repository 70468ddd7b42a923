//! Writes one NetCDF-4 file. netCDF-C defines it; the chunks are then made and compressed on every core and
//! handed to HDF5 as they are, since the library would compress them on one.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use libdeflater::{CompressionLvl, Compressor};
use rayon::prelude::*;

use crate::catalogue::{Axis, Recipe, StoredForm, Variable};
use crate::noise::Tile;

/// One file to write.
pub struct OutputFile<'a> {
    pub recipe: &'a Recipe,
    /// The indices of the whole dataset that the file holds, along each axis.
    pub ranges: Vec<Range<usize>>,
    pub seed: u64,
    /// The deflate level; 0 is no filters.
    pub deflate: u8,
}

impl OutputFile<'_> {
    /// Writes the file, which appears only when it is complete.
    pub fn write(&self, path: &Path) -> Result<()> {
        let folder = path.parent().context("the path names no file")?;
        std::fs::create_dir_all(folder)?;
        let staging = tempfile::tempdir_in(folder)?;
        let unfinished = staging.path().join("unfinished.nc");
        self.define(&unfinished)?;
        let file = hdf5::File::open_rw(&unfinished)?;
        for variable in &self.recipe.variables {
            self.fill(&file.dataset(variable.name)?, variable)?;
        }
        file.close()?;
        Ok(std::fs::rename(unfinished, path)?)
    }

    /// The axes that `variable` has.
    fn axes(&self, variable: &Variable) -> Range<usize> {
        let rank = self.ranges.len();
        (if variable.constant { rank - 2 } else { 0 })..rank
    }

    fn chunks(&self, variable: &Variable) -> Vec<usize> {
        let one_map = |axis: usize| if axis + 2 < self.ranges.len() { 1 } else { usize::MAX };
        let wanted = |axis: usize| self.recipe.chunks.as_ref().map_or(one_map(axis), |chunks| chunks[axis]);
        self.axes(variable).map(|axis| wanted(axis).min(self.ranges[axis].len())).collect()
    }

    fn define(&self, path: &Path) -> Result<()> {
        let mut file = netcdf::create(path)?;
        file.add_attribute("Conventions", "CF-1.11")?;
        file.add_attribute("title", self.recipe.title)?;
        file.add_attribute("source", format!("Synthetic: zarrsmith-datasets, seed {}", self.seed))?;
        for ((axis, range), &length) in self.recipe.axes.iter().zip(&self.ranges).zip(&self.recipe.shape) {
            let (name, attributes) = axis.description();
            match axis {
                Axis::Time { .. } => file.add_unlimited_dimension(name)?,
                _ => file.add_dimension(name, range.len())?,
            };
            let mut coordinate = file.add_variable::<f64>(name, &[name])?;
            for (key, text) in attributes {
                coordinate.put_attribute(key, *text)?;
            }
            let values: Vec<_> = range.clone().map(|index| axis.coordinate(index, length)).collect();
            coordinate.put_values(&values, 0..values.len())?;
        }
        for variable in &self.recipe.variables {
            let names: Vec<_> =
                self.axes(variable).map(|axis| self.recipe.axes[axis].description().0).collect();
            let mut defined = match variable.stored_form {
                StoredForm::Float { .. } => file.add_variable::<f32>(variable.name, &names),
                StoredForm::Packed { .. } => file.add_variable::<i16>(variable.name, &names),
                StoredForm::Counts { .. } => file.add_variable::<u16>(variable.name, &names),
                StoredForm::Flag => file.add_variable::<u8>(variable.name, &names),
            }?;
            defined.set_chunking(&self.chunks(variable))?;
            if self.deflate > 0 {
                defined.set_compression(self.deflate.into(), true)?;
            }
            describe(&mut defined, variable)?;
        }
        Ok(file.close()?)
    }

    fn fill(&self, dataset: &hdf5::Dataset, variable: &Variable) -> Result<()> {
        let shape: Vec<_> = self.axes(variable).map(|axis| self.ranges[axis].len()).collect();
        dataset.resize(&shape[..])?;
        let chunks = self.chunks(variable);
        let counts: Vec<_> =
            shape.iter().zip(&chunks).map(|(length, chunk)| length.div_ceil(*chunk)).collect();
        let (total, batch) = (counts.iter().product::<usize>(), 4 * rayon::current_num_threads());
        // Chunks are written in order, so that the file does not depend on how the threads ran.
        for first in (0..total).step_by(batch) {
            let make = |position| {
                let start: Vec<_> =
                    index_at(position, &counts).iter().zip(&chunks).map(|(i, n)| i * n).collect();
                let bytes =
                    self.filter(self.chunk(variable, &start, &chunks), variable.stored_form.size())?;
                Ok((start, bytes))
            };
            let made: Result<Vec<_>> = (first..total.min(first + batch)).into_par_iter().map(make).collect();
            made?.iter().try_for_each(|(start, bytes)| write_chunk(dataset, start, bytes))?;
        }
        Ok(())
    }

    /// The stored values of the chunk at `start`, with zeros beyond the map's edge.
    fn chunk(&self, variable: &Variable, start: &[usize], chunks: &[usize]) -> Vec<u8> {
        let (y, x, size) = (chunks.len() - 2, chunks.len() - 1, variable.stored_form.size());
        let (ranges, lengths) = (&self.ranges[self.axes(variable)], &self.recipe.shape[self.axes(variable)]);
        let span = |axis: usize| start[axis]..lengths[axis].min(start[axis] + chunks[axis]);
        let (rows, columns, height, width) = (span(y), span(x), lengths[y], lengths[x]);
        let mut tile =
            Tile { seed: self.seed, member: 0, hours: 0.0, depth: 0.0, rows, columns, height, width };
        let mut bytes = vec![0; chunks.iter().product::<usize>() * size];
        for (position, map) in bytes.chunks_exact_mut(chunks[y] * chunks[x] * size).enumerate() {
            for (axis, offset) in index_at(position, &chunks[..y]).into_iter().enumerate() {
                let index = ranges[axis].start + start[axis] + offset;
                match self.recipe.axes[axis] {
                    Axis::Member => tile.member = index as u64,
                    Axis::Depth => tile.depth = index as f64 / (lengths[axis] - 1).max(1) as f64,
                    time => tile.hours = time.coordinate(index, lengths[axis]),
                }
            }
            let values = (variable.field)(&tile);
            for (values, row) in
                values.chunks_exact(tile.columns.len()).zip(map.chunks_exact_mut(chunks[x] * size))
            {
                variable.stored_form.store(values, row);
            }
        }
        bytes
    }

    /// HDF5's shuffle and deflate filters.
    fn filter(&self, bytes: Vec<u8>, size: usize) -> Result<Vec<u8>> {
        if self.deflate == 0 {
            return Ok(bytes);
        }
        let mut shuffled = Vec::with_capacity(bytes.len());
        (0..size).for_each(|byte| shuffled.extend(bytes.chunks_exact(size).map(|value| value[byte])));
        let level =
            CompressionLvl::new(self.deflate.into()).ok().context("there is no such deflate level")?;
        let mut compressor = Compressor::new(level);
        let mut compressed = vec![0; compressor.zlib_compress_bound(shuffled.len())];
        let length = compressor.zlib_compress(&shuffled, &mut compressed)?;
        compressed.truncate(length);
        Ok(compressed)
    }
}

fn describe(defined: &mut netcdf::VariableMut<'_>, variable: &Variable) -> Result<()> {
    match variable.stored_form {
        StoredForm::Float { .. } => defined.set_fill_value(f32::NAN)?,
        StoredForm::Packed { scale, offset } => {
            defined.set_fill_value(i16::MIN)?;
            defined.put_attribute("scale_factor", f64::from(scale))?;
            defined.put_attribute("add_offset", f64::from(offset))?;
        }
        StoredForm::Counts { scale } => {
            defined.set_fill_value(0_u16)?;
            defined.put_attribute("scale_factor", f64::from(scale))?;
        }
        StoredForm::Flag => {}
    }
    defined.put_attribute("standard_name", variable.standard_name)?;
    defined.put_attribute("units", variable.units)?;
    Ok(())
}

/// The index at `position` in C order.
fn index_at(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (coordinate, length) in index.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % length, position / length);
    }
    index
}

#[expect(unsafe_code, reason = "the hdf5 crate does not wrap H5Dwrite_chunk")]
fn write_chunk(dataset: &hdf5::Dataset, start: &[usize], bytes: &[u8]) -> Result<()> {
    let offset: Vec<_> = start.iter().map(|&index| index as u64).collect();
    hdf5::sync::sync(|| {
        // SAFETY: the dataset is open, `offset` has its rank, `bytes` has the length given, and we hold HDF5's lock.
        hdf5::h5check(unsafe {
            let default = hdf5_sys::h5p::H5P_DEFAULT;
            hdf5_sys::h5d::H5Dwrite_chunk(
                dataset.id(),
                default,
                0,
                offset.as_ptr(),
                bytes.len(),
                bytes.as_ptr().cast(),
            )
        })
    })?;
    Ok(())
}
