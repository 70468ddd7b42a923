//! Files, groups, datasets and attributes.

use std::ffi::{CStr, CString, OsString, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use hdf5::globals::{H5P_DATASET_ACCESS, H5P_FILE_ACCESS};
use hdf5_sys::h5::{H5_index_t, H5_iter_order_t};
use hdf5_sys::h5a::{H5Aexists, H5Aget_space, H5Aget_type, H5Aiterate2, H5Aopen, H5Aread};
use hdf5_sys::h5ac::{H5AC__CURR_CACHE_CONFIG_VERSION, H5AC_cache_config_t};
use hdf5_sys::h5d::{H5Dget_create_plist, H5Dget_space, H5Dget_type, H5Dopen2, H5Dread};
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5Fget_name, H5Fopen};
use hdf5_sys::h5g::H5Gget_create_plist;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::H5Literate2;
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5O_info2_t, H5O_type_t, H5Oget_info3, H5Oopen};
use hdf5_sys::h5p::*;
use hdf5_sys::h5s::*;

use super::{Hdf5Result, Id, Type, Values, fetch_name};
use crate::layout::Region;
use crate::model::block::sized;
use crate::model::volume;
use crate::source::watchdog;

/// HDF5's default lets this cache grow to 32 MiB of file bytes, which take ten times that in memory.
const METADATA_CACHE_BYTES: usize = 512 << 10;

/// An open group, dataset or named type.
pub struct Object {
    id: Id,
    pub kind: Kind,
    /// HDF5's number for the file, which holds for as long as that is open, and the object's address in it.
    pub identity: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Group,
    Dataset,
    Other,
}

/// The lengths of a dataspace and which are unlimited. A null dataspace has one axis of length 0.
fn extent(space: &Id) -> Hdf5Result<(Vec<u64>, Vec<bool>)> {
    let rank = call!(H5Sget_simple_extent_ndims(space.0))? as usize;
    if rank == 0 && call!(H5Sget_simple_extent_npoints(space.0))? == 0 {
        return Ok((vec![0], vec![false]));
    }
    let (mut shape, mut most) = (vec![0; rank], vec![0; rank]);
    call!(H5Sget_simple_extent_dims(space.0, shape.as_mut_ptr(), most.as_mut_ptr()))?;
    Ok((shape, most.into_iter().map(|most| most == H5S_UNLIMITED).collect()))
}

unsafe extern "C" fn keep_name<Info>(
    _: hid_t,
    name: *const c_char,
    _: *const Info,
    names: *mut c_void,
) -> i32 {
    watchdog::note_progress();
    // SAFETY: HDF5 passes a C string, and `names` is the vector of the caller below.
    unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr(name).to_owned()) };
    0
}

fn index_for(tracks_order: bool) -> H5_index_t {
    if tracks_order { H5_index_t::H5_INDEX_CRT_ORDER } else { H5_index_t::H5_INDEX_NAME }
}

impl Object {
    /// The root group of the file at `path`, which stays open for as long as any of its objects.
    pub fn open_file(path: &Path) -> Hdf5Result<Self> {
        super::plugins::register()?;
        let access = Id(call!(H5Pcreate(*H5P_FILE_ACCESS))?);
        // SAFETY: all zeros is a valid value of this plain C struct.
        let mut cache: H5AC_cache_config_t = unsafe { std::mem::zeroed() };
        cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
        call!(H5Pget_mdc_config(access.0, &mut cache))?;
        (cache.initial_size, cache.min_size) = (METADATA_CACHE_BYTES, METADATA_CACHE_BYTES);
        // All names of a group are one entry of the cache. Unless it fits, it is read again for every link.
        cache.max_size = 8 * METADATA_CACHE_BYTES;
        cache.lower_hr_threshold = 0.0;
        call!(H5Pset_mdc_config(access.0, &cache))?;
        super::driver::select(&access, path)?;
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        let file = Id(call!(H5Fopen(name.as_ptr(), H5F_ACC_RDONLY, access.0))?);
        Self::from_id(Id(call!(H5Oopen(file.0, c"/".as_ptr(), H5P_DEFAULT))?))
    }

    pub(super) fn from_id(id: Id) -> Hdf5Result<Self> {
        let mut info = MaybeUninit::<H5O_info2_t>::zeroed();
        call!(H5Oget_info3(id.0, info.as_mut_ptr(), H5O_INFO_BASIC))?;
        // SAFETY: the struct was zeroed and then filled. A native token starts with the object's address.
        let (info, address) =
            unsafe { (info.assume_init(), std::mem::transmute_copy(&info.assume_init().token)) };
        let kind = match info.type_ {
            H5O_type_t::H5O_TYPE_GROUP => Kind::Group,
            H5O_type_t::H5O_TYPE_DATASET => Kind::Dataset,
            _ => Kind::Other,
        };
        Ok(Self { id, kind, identity: (info.fileno, u64::from_le_bytes(address)) })
    }

    pub(super) fn id(&self) -> hid_t {
        self.id.0
    }

    /// The object at `path` from this one, following links.
    pub fn open(&self, path: &CStr) -> Hdf5Result<Self> {
        Self::from_id(Id(call!(H5Oopen(self.id(), path.as_ptr(), H5P_DEFAULT))?))
    }

    /// A dataset to read from, with a chunk cache. External storage is looked for `beside` the file, or else here.
    pub fn open_for_reading(
        &self,
        path: &CStr,
        cache_slots: usize,
        cache_bytes: usize,
        beside: bool,
    ) -> Hdf5Result<Self> {
        let access = Id(call!(H5Pcreate(*H5P_DATASET_ACCESS))?);
        call!(H5Pset_chunk_cache(access.0, cache_slots, cache_bytes, 0.75))?;
        if beside {
            call!(H5Pset_efile_prefix(access.0, c"${ORIGIN}".as_ptr()))?;
        }
        Self::from_id(Id(call!(H5Dopen2(self.id(), path.as_ptr(), access.0))?))
    }

    /// The file that holds the object, which is another behind an external link.
    pub fn file(&self) -> Hdf5Result<PathBuf> {
        Ok(OsString::from_vec(fetch_name(|name, size| call!(H5Fget_name(self.id(), name, size)))?).into())
    }

    pub(super) fn creation_list(&self) -> Hdf5Result<Id> {
        match self.kind {
            Kind::Group => call!(H5Gget_create_plist(self.id())).map(Id),
            _ => call!(H5Dget_create_plist(self.id())).map(Id),
        }
    }

    /// Whether a group remembers the order in which its links were made.
    pub fn tracks_order(&self) -> Hdf5Result<bool> {
        let (list, mut flags) = (self.creation_list()?, 0);
        call!(H5Pget_link_creation_order(list.0, &mut flags))?;
        Ok(flags != 0)
    }

    /// A group's links, in the order in which they were made if it knows that.
    pub fn links(&self) -> Hdf5Result<Vec<CString>> {
        let (index, mut names) = (index_for(self.tracks_order()?), Vec::<CString>::new());
        let order = H5_iter_order_t::H5_ITER_INC;
        call!(H5Literate2(self.id(), index, order, null_mut(), Some(keep_name), (&raw mut names).cast()))?;
        Ok(names)
    }

    /// Whether the link `name` of this group is a soft or an external one.
    pub fn is_symbolic(&self, name: &CStr) -> bool {
        call!(hdf5_sys::h5l::H5Lget_val(self.id(), name.as_ptr(), null_mut(), 0, H5P_DEFAULT)).is_ok()
    }

    /// Whether a group or a dataset remembers the order in which its attributes were made.
    pub fn tracks_attribute_order(&self) -> Hdf5Result<bool> {
        let (list, mut flags) = (self.creation_list()?, 0);
        call!(H5Pget_attr_creation_order(list.0, &mut flags))?;
        Ok(flags != 0)
    }

    pub fn attribute_names(&self) -> Hdf5Result<Vec<CString>> {
        let is_ordered = self.kind != Kind::Other && self.tracks_attribute_order()?;
        let (index, order, mut names) =
            (index_for(is_ordered), H5_iter_order_t::H5_ITER_INC, Vec::<CString>::new());
        call!(H5Aiterate2(self.id(), index, order, null_mut(), Some(keep_name), (&raw mut names).cast()))?;
        Ok(names)
    }

    pub fn has_attribute(&self, name: &CStr) -> bool {
        call!(H5Aexists(self.id(), name.as_ptr())).is_ok_and(|exists| exists > 0)
    }

    /// An attribute, and the type that it is stored as.
    pub fn attribute(&self, name: &CStr) -> Hdf5Result<(OpenAttribute, Type)> {
        let id = Id(call!(H5Aopen(self.id(), name.as_ptr(), H5P_DEFAULT))?);
        let (space, stored) = (Id(call!(H5Aget_space(id.0))?), Type(Id(call!(H5Aget_type(id.0))?)));
        Ok((OpenAttribute { shape: extent(&space)?.0, id, space }, stored))
    }

    /// A dataset's type.
    pub fn datatype(&self) -> Hdf5Result<Type> {
        Ok(Type(Id(call!(H5Dget_type(self.id()))?)))
    }

    /// A dataset's lengths, and which are unlimited.
    pub fn extent(&self) -> Hdf5Result<(Vec<u64>, Vec<bool>)> {
        extent(&Id(call!(H5Dget_space(self.id()))?))
    }

    /// A box of a dataset's elements as `memory`, in `buffer`. No chunk may inflate beyond `chunk_bytes`.
    pub fn read<'a>(
        &self,
        region: &Region,
        memory: &'a Type,
        chunk_bytes: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Hdf5Result<Values<'a>> {
        let (bytes, space) = self.read_with(H5P_DEFAULT, region, memory, chunk_bytes, buffer)?;
        Ok(Values::new(bytes, memory, space))
    }

    /// The same with a `transfer` property list. The caller frees what the elements point to, by their dataspace.
    pub(super) fn read_with<'a>(
        &self,
        transfer: hid_t,
        region: &Region,
        memory: &Type,
        chunk_bytes: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Hdf5Result<(&'a mut [u8], Id)> {
        let Region { start, shape } = region;
        let stored = Id(call!(H5Dget_space(self.id()))?);
        if call!(H5Sget_simple_extent_ndims(stored.0))? as usize != shape.len() {
            return Err("its rank changed while it was read".into());
        }
        if !shape.is_empty() {
            let set = H5S_seloper_t::H5S_SELECT_SET;
            call!(H5Sselect_hyperslab(stored.0, set, start.as_ptr(), null(), shape.as_ptr(), null()))?;
        }
        let space = Id(call!(H5Screate_simple(shape.len() as i32, shape.as_ptr(), null()))?);
        let bytes = zeroed(buffer, shape, memory)?;
        super::plugins::within(chunk_bytes, || {
            call!(H5Dread(self.id(), memory.id(), space.0, stored.0, transfer, bytes.as_mut_ptr().cast()))
        })?;
        Ok((bytes, space))
    }
}

/// An attribute that has not been read yet.
pub struct OpenAttribute {
    pub shape: Vec<u64>,
    id: Id,
    space: Id,
}

impl OpenAttribute {
    /// Its elements as `memory`, in `buffer`.
    pub fn read<'a>(self, memory: &'a Type, buffer: &'a mut Vec<u8>) -> Hdf5Result<Values<'a>> {
        let bytes = zeroed(buffer, &self.shape, memory)?;
        call!(H5Aread(self.id.0, memory.id(), bytes.as_mut_ptr().cast()))?;
        Ok(Values::new(bytes, memory, self.space))
    }
}

/// HDF5 leaves unwritten elements untouched if the dataset has no fill value.
fn zeroed<'a>(buffer: &'a mut Vec<u8>, shape: &[u64], memory: &Type) -> Hdf5Result<&'a mut [u8]> {
    let length = volume(shape).checked_mul(memory.size() as u64).filter(|&length| length < 1 << 36);
    let bytes = sized(buffer, length.ok_or("it is impossibly large")? as usize);
    bytes.fill(0);
    Ok(bytes)
}
