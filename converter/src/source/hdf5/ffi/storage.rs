//! Where and how a dataset's bytes are stored.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;

use hdf5_sys::h5d::*;
use hdf5_sys::h5p::*;
use hdf5_sys::h5s::{
    H5S_sel_type, H5Sget_select_bounds, H5Sget_select_npoints, H5Sget_select_type,
    H5Sget_simple_extent_ndims, H5Sselect_intersect_block,
};

use super::{Hdf5Result, Id, Object, Type, fetch_name};
use crate::codec::filters::Filter;
use crate::layout::Region;
use crate::model::volume;
use crate::source::index::ChunkAddress;
use crate::source::watchdog;

/// `H5D_CHUNK_IDX_EARRAY`
const EXTENSIBLE_ARRAY: u32 = 4;
/// `H5S_MAX_RANK`
const MOST_AXES: usize = 32;
const LONGEST_PATH: usize = 4096;

/// A dataset's creation properties.
pub struct Creation(Id);

/// One source of a virtual dataset.
pub struct Mapping {
    pub file: Vec<u8>,
    pub dataset: CString,
    /// None if it is unlimited.
    pub elements: Option<u64>,
    /// The highest index that is taken from the source along each axis, unless all of it is.
    last: Option<Vec<u64>>,
    /// The elements of the virtual dataset that it gives.
    space: Id,
}

impl Mapping {
    /// Whether it gives any element of `region`, which is not empty. An unlimited mapping counts as giving none.
    pub fn touches(&self, region: &Region) -> bool {
        let last: Vec<_> = region.ranges().map(|range| range.end - 1).collect();
        let intersects =
            || call!(H5Sselect_intersect_block(self.space.0, region.start.as_ptr(), last.as_ptr()));
        let has_rank = call!(H5Sget_simple_extent_ndims(self.space.0)) == Ok(last.len() as i32);
        self.elements.is_some() && has_rank && intersects() != Ok(0)
    }

    /// Whether a source of this shape has all that is taken from it.
    pub fn fits(&self, shape: &[u64]) -> bool {
        match (self.elements, &self.last) {
            (None | Some(0), _) => true,
            (Some(elements), None) => elements == volume(shape),
            (_, Some(last)) => {
                last.len() == shape.len() && last.iter().zip(shape).all(|(last, length)| last < length)
            }
        }
    }
}

fn last_selected(space: &Id) -> Hdf5Result<Option<Vec<u64>>> {
    // SAFETY: the lock is held, and the call takes only an identifier.
    if hdf5::sync::sync(|| unsafe { H5Sget_select_type(space.0) }) != H5S_sel_type::H5S_SEL_HYPERSLABS {
        return Ok(None);
    }
    let (mut first, mut last) = ([0; MOST_AXES], [0; MOST_AXES]);
    call!(H5Sget_select_bounds(space.0, first.as_mut_ptr(), last.as_mut_ptr()))?;
    Ok(Some(last.into_iter().take(call!(H5Sget_simple_extent_ndims(space.0))? as usize).collect()))
}

impl Creation {
    pub fn layout(&self) -> H5D_layout_t {
        // SAFETY: the lock is held, and the call takes only an identifier.
        hdf5::sync::sync(|| unsafe { H5Pget_layout(self.0.0) })
    }

    pub fn chunks(&self) -> Hdf5Result<Vec<u64>> {
        let mut shape = [0; MOST_AXES];
        let rank = call!(H5Pget_chunk(self.0.0, MOST_AXES as i32, shape.as_mut_ptr()))?;
        Ok(shape.into_iter().take(rank as usize).collect())
    }

    /// Whether chunks that reach past the dataset's edge are stored without filters.
    pub fn has_raw_edges(&self) -> Hdf5Result<bool> {
        let mut options = 0;
        call!(H5Pget_chunk_opts(self.0.0, &mut options))?;
        Ok(options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS != 0)
    }

    /// In the order in which the writer applied them.
    pub fn filters(&self) -> Hdf5Result<Vec<Filter>> {
        let filter = |index| {
            let (mut values, mut name) = (vec![0; 256], [0_u8; 256]);
            let (mut count, text) = (values.len(), name.as_mut_ptr().cast());
            let id = call!(H5Pget_filter2(
                self.0.0,
                index,
                null_mut(),
                &mut count,
                values.as_mut_ptr(),
                255,
                text,
                null_mut()
            ))?;
            values.truncate(count);
            values.shrink_to_fit();
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
            Ok(Filter { id: id as u32, name, values })
        };
        (0..call!(H5Pget_nfilters(self.0.0))? as u32).map(filter).collect()
    }

    fn fill_status(&self) -> Hdf5Result<H5D_fill_value_t> {
        let mut status = H5D_fill_value_t::default();
        call!(H5Pfill_value_defined(self.0.0, &mut status))?;
        Ok(status)
    }

    /// Whether HDF5 refuses to read the dataset for as long as none of it is written.
    pub fn lacks_fill(&self) -> Hdf5Result<bool> {
        Ok(self.fill_status()? == H5D_fill_value_t::H5D_FILL_VALUE_UNDEFINED && !self.never_fills()?)
    }

    /// The fill value that the writer chose, if any. `memory` must hold no pointers.
    pub fn chosen_fill(&self, memory: &Type) -> Hdf5Result<Option<Vec<u8>>> {
        if self.fill_status()? != H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED {
            return Ok(None);
        }
        let mut bytes = vec![0_u8; memory.size()];
        call!(H5Pget_fill_value(self.0.0, memory.id(), bytes.as_mut_ptr().cast()))?;
        Ok(Some(bytes))
    }

    /// Whether the fill value is never used.
    pub fn never_fills(&self) -> Hdf5Result<bool> {
        let mut time = H5D_fill_time_t::default();
        call!(H5Pget_fill_time(self.0.0, &mut time))?;
        Ok(time == H5D_fill_time_t::H5D_FILL_TIME_NEVER)
    }

    /// The file, offset and greatest length of each part of external storage.
    pub fn external_parts(&self) -> Hdf5Result<Vec<(PathBuf, u64, u64)>> {
        let part = |index| {
            let (mut name, mut offset, mut length) = ([0_u8; LONGEST_PATH + 1], 0, 0);
            call!(H5Pget_external(
                self.0.0,
                index,
                LONGEST_PATH,
                name.as_mut_ptr().cast(),
                &mut offset,
                &mut length
            ))?;
            let name = OsStr::from_bytes(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_bytes());
            Ok((name.into(), offset as u64, length))
        };
        (0..call!(H5Pget_external_count(self.0.0))? as u32).map(part).collect()
    }

    pub fn mappings(&self) -> Hdf5Result<Vec<Mapping>> {
        let mapping = |index| {
            let file = fetch_name(|name, size| call!(H5Pget_virtual_filename(self.0.0, index, name, size)))?;
            let dataset =
                fetch_name(|name, size| call!(H5Pget_virtual_dsetname(self.0.0, index, name, size)))?;
            let space = Id(call!(H5Pget_virtual_vspace(self.0.0, index))?);
            let elements = call!(H5Sget_select_npoints(space.0)).ok().map(|count| count as u64);
            let last = match elements {
                Some(1..) => last_selected(&Id(call!(H5Pget_virtual_srcspace(self.0.0, index))?))?,
                _ => None,
            };
            Ok(Mapping { file, dataset: CString::new(dataset).unwrap_or_default(), elements, last, space })
        };
        let mut count = 0;
        call!(H5Pget_virtual_count(self.0.0, &mut count))?;
        (0..count).map(mapping).collect()
    }
}

impl Object {
    pub fn creation(&self) -> Hdf5Result<Creation> {
        self.creation_list().map(Creation)
    }

    /// The most bytes that a chunk has before any filter.
    pub fn chunk_bytes(&self) -> Hdf5Result<u64> {
        let stored = self.datatype()?;
        // HDF5 tells the size of a string's pointer, which takes twice that in the file.
        let size = stored.size() as u64 * if stored.holds_pointers() { 2 } else { 1 };
        Ok(volume(&self.creation()?.chunks()?).saturating_mul(size))
    }

    /// Where contiguous data starts in the file, and its length, if it was ever written.
    pub fn contiguous_bytes(&self) -> Hdf5Result<Option<(u64, u64)>> {
        let (start, length) = (call!(H5Dget_offset(self.id()))?, call!(H5Dget_storage_size(self.id()))?);
        Ok((start != u64::MAX && length > 0).then_some((start, length)))
    }

    /// Whether the chunk index is the kind that the newer file format uses for one unlimited dimension.
    pub fn has_extensible_index(&self) -> Hdf5Result<bool> {
        let mut kind = 0;
        call!(H5Dget_chunk_index_type(self.id(), &mut kind))?;
        Ok(kind == EXTENSIBLE_ARRAY)
    }

    /// Visits every stored chunk with the index of its first element.
    pub fn visit_chunks(&self, visit: &mut dyn FnMut(&[u64], ChunkAddress)) -> Hdf5Result<()> {
        type Visitor<'a> = (usize, &'a mut dyn FnMut(&[u64], ChunkAddress));
        unsafe extern "C" fn each(
            start: *const u64,
            skipped_filters: u32,
            offset: u64,
            bytes: u64,
            visitor: *mut c_void,
        ) -> i32 {
            watchdog::note_progress();
            // SAFETY: `visitor` is the pair below, and HDF5 passes one index for each axis.
            unsafe {
                let (rank, visit) = &mut *visitor.cast::<Visitor<'_>>();
                visit(
                    std::slice::from_raw_parts(start, *rank),
                    ChunkAddress { offset, bytes, skipped_filters },
                );
            }
            0
        }
        let mut visitor: Visitor<'_> = (self.extent()?.0.len(), visit);
        call!(H5Dchunk_iter(self.id(), H5P_DEFAULT, Some(each), (&raw mut visitor).cast())).map(drop)
    }
}
