//! References to regions, and those of HDF5 1.12, which may also lead to an attribute or into another file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5r::*;
use hdf5_sys::h5s::*;

use super::{Cursor, Hdf5Result, Id, Object, fetch_name};
use crate::model::name_from_bytes;

/// A reference that HDF5 has read. It is valid for as long as the [`Cursor`] that it came from.
pub struct Reference<'a> {
    /// None if it is null.
    content: Option<H5R_ref_t>,
    _values: &'a [u8],
}

impl<'a> Cursor<'a> {
    /// The next element, which is the address of an object. Null is 0.
    pub fn address(&mut self) -> u64 {
        self.take(size_of::<u64>()).first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes))
    }

    /// The next element, which is any other reference.
    pub fn reference(&mut self) -> Reference<'a> {
        let bytes = self.take(size_of::<H5R_ref_t>());
        // SAFETY: there are enough bytes, and the type is plain data.
        let content = unsafe { bytes.as_ptr().cast::<H5R_ref_t>().read_unaligned() };
        Reference { content: bytes.iter().any(|&byte| byte != 0).then_some(content), _values: bytes }
    }
}

impl Reference<'_> {
    /// The address of a target that has been deleted.
    const LOST: u64 = u64::MAX;

    /// The address of its target, or 0 if it is null. None if that is not in `file`, which holds the reference:
    /// HDF5 would open any file that a reference names.
    pub fn address(&self, file: &Path) -> Hdf5Result<Option<u64>> {
        let Some(reference) = &self.content else { return Ok(Some(0)) };
        if until_zero(&fetch_name(|name, size| call!(H5Rget_file_name(reference, name, size)))?)
            != file.as_os_str().as_bytes()
        {
            return Ok(None);
        }
        let target = call!(H5Ropen_object(reference, H5P_DEFAULT, H5P_DEFAULT)).map(Id);
        Ok(Some(target.and_then(Object::from_id).map_or(Self::LOST, |it| it.identity.1)))
    }

    /// What it selects of its target: a region, `@` and the name of an attribute, or nothing for the object itself.
    pub fn selection(&self, file: &Path) -> Hdf5Result<String> {
        let Some(reference) = &self.content else { return Ok(String::new()) };
        // SAFETY: the lock is held, and the reference is valid.
        match hdf5::sync::sync(|| unsafe { H5Rget_type(reference) }) {
            H5R_ATTR => {
                let name = fetch_name(|name, size| call!(H5Rget_attr_name(reference, name, size)))?;
                Ok(format!("@{}", name_from_bytes(until_zero(&name))))
            }
            H5R_DATASET_REGION2 if self.address(file)?.is_some_and(|it| it != Self::LOST) => {
                let space = Id(call!(H5Ropen_region(reference, H5P_DEFAULT, H5P_DEFAULT))?);
                Ok(format!("[{}]", boxes(&space)?.join("] [")))
            }
            _ => Ok(String::new()),
        }
    }
}

/// Some of HDF5's functions count a name's final zero in its length.
fn until_zero(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The points or boxes of a selection, each as NumPy would index it.
fn boxes(space: &Id) -> Hdf5Result<Vec<String>> {
    let rank = call!(H5Sget_simple_extent_ndims(space.0))? as usize;
    let index = |axis: &dyn Fn(usize) -> String| (0..rank).map(axis).collect::<Vec<_>>().join(", ");
    if call!(H5Sget_select_npoints(space.0))? == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the lock is held, and the call takes only an identifier.
    match hdf5::sync::sync(|| unsafe { H5Sget_select_type(space.0) }) {
        H5S_sel_type::H5S_SEL_POINTS if rank > 0 => {
            let count = call!(H5Sget_select_elem_npoints(space.0))? as u64;
            let mut points = vec![0; count as usize * rank];
            call!(H5Sget_select_elem_pointlist(space.0, 0, count, points.as_mut_ptr()))?;
            Ok(points.chunks(rank).map(|point| index(&|axis| point[axis].to_string())).collect())
        }
        H5S_sel_type::H5S_SEL_HYPERSLABS if rank > 0 => {
            if let Some(slices) = slices(space, rank)? {
                return Ok(vec![slices.join(", ")]);
            }
            let count = call!(H5Sget_select_hyper_nblocks(space.0))? as u64;
            let mut corners = vec![0; count as usize * 2 * rank];
            call!(H5Sget_select_hyper_blocklist(space.0, 0, count, corners.as_mut_ptr()))?;
            let block = |it: &[u64]| index(&|axis| format!("{}:{}", it[axis], it[rank + axis] + 1));
            Ok(corners.chunks(2 * rank).map(block).collect())
        }
        _ => Ok(vec!["...".into()]),
    }
}

/// The slice along each axis, if those describe a hyperslab.
fn slices(space: &Id, rank: usize) -> Hdf5Result<Option<Vec<String>>> {
    if call!(H5Sis_regular_hyperslab(space.0))? == 0 {
        return Ok(None);
    }
    let [mut start, mut stride, mut count, mut block] = [(); 4].map(|()| vec![0_u64; rank]);
    let [a, b, c, d] = [&mut start, &mut stride, &mut count, &mut block].map(|it| it.as_mut_ptr());
    call!(H5Sget_regular_hyperslab(space.0, a, b, c, d))?;
    let slice = |axis: usize| {
        let (start, stride, count, block) = (start[axis], stride[axis], count[axis], block[axis]);
        let stop = count.checked_sub(1)?.checked_mul(stride)?.checked_add(start)?.checked_add(block)?;
        match count == 1 || stride == block {
            true => Some(format!("{start}:{stop}")),
            false => (block == 1).then(|| format!("{start}:{stop}:{stride}")),
        }
    };
    Ok((0..rank).map(slice).collect())
}
