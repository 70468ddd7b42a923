//! One dataset: what it holds, how it is stored, and which path can read it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hdf5_sys::h5d::H5D_layout_t;

use super::allowed::AllowedFolders;
use super::element::{ByteLayout, Element, Form};
use super::elsewhere;
use super::ffi::{Creation, Hdf5Result, Object, Type};
use super::walk::Node;
use crate::codec::filters::{self, Filter};
use crate::layout::div_ceil;
use crate::model::block::{is_filled_with, strides};
use crate::model::{Array, Attribute, Dimension, Scalar, Storage, volume};
use crate::source::index::{ChunkAddress, ChunkTable, Chunking, Flavour, Placement, Variable};
use crate::source::limits::{HIGHEST_RANK, LARGEST_CHUNK_BYTES, MOST_STRINGS};

/// A dataset that can be converted.
pub struct Described {
    /// It has no attributes but those of its type, its axes have no names, and its strings are not measured yet.
    pub array: Array,
    pub variable: Variable,
    /// What the library is to convert elements to.
    pub memory: Type,
    /// The files besides the dataset's own that hold its bytes.
    pub data_files: BTreeSet<PathBuf>,
}

/// The inner error is the reason why a dataset cannot be converted. The outer one means a damaged file.
pub type Supported<T> = Hdf5Result<Result<T, String>>;

pub fn describe(
    object: &Object,
    node: &Node,
    path: String,
    flavour: Flavour,
    allowed: &AllowedFolders,
) -> Supported<Described> {
    match Element::of(&object.datatype()?, flavour) {
        Ok(element) => describe_as(element, object, node, path, allowed),
        Err(reason) => Ok(Err(reason)),
    }
}

/// The array that a dataset gives if it is read as `element`, which may be a part of its own.
pub fn describe_as(
    element: Element,
    object: &Object,
    node: &Node,
    path: String,
    allowed: &AllowedFolders,
) -> Supported<Described> {
    let (item, inner) = element.form.flattened();
    let Some(data_type) = item.data_type() else {
        return Ok(Err("arrays of no elements have no Zarr form".into()));
    };
    let (extent, unlimited) = object.extent()?;
    let unlimited = unlimited.into_iter().chain(inner.iter().map(|_| false));
    let dimensions = unlimited.map(|unlimited| Dimension { name: String::new(), unlimited }).collect();
    let mut array = Array::new(path, [&extent[..], &inner].concat(), dimensions, data_type);

    keep_enum_names(item, "", &mut array);

    let creation = object.creation()?;
    let mut data_files = BTreeSet::new();
    let placement =
        place(object, &creation, node, &inner, &mut array, &mut data_files)?.and_then(|placement| {
            data_files.iter().try_for_each(|file| allowed.admit(file))?;
            check_limits(&array, &placement).map(|()| placement)
        });
    let placement = match placement {
        Ok(placement) => placement,
        Err(reason) => return Ok(Err(reason)),
    };
    if array.storage.objects == 0 && array.bytes() > 0 && creation.lacks_fill()? {
        return Ok(Err("it has no values: it was never written, and its fill value is undefined".into()));
    }
    let size = array.data_type.size();
    let has_no_fill = array.data_type.is_variable() || element.memory.holds_pointers();
    let chosen = if has_no_fill { None } else { creation.chosen_fill(&element.memory)? };
    let is_uniform = chosen.as_ref().is_none_or(|it| is_filled_with(it, &it[..size]));
    let chosen = chosen.map(|bytes| bytes[..size].to_vec());
    let fill = if creation.never_fills()? { None } else { chosen.clone() }.unwrap_or_else(|| vec![0; size]);
    let needs_library = match &placement {
        _ if array.bytes() == 0 => None,
        _ if array.data_type.is_variable() => Some("strings of varying length".into()),
        _ if element.layout == ByteLayout::Other || !is_uniform => {
            Some("a type that HDF5 must convert".into())
        }
        Placement::Compact | Placement::External { .. } | Placement::Virtual(_) => {
            Some(format!("{} storage", array.storage.kind))
        }
        Placement::Chunked(chunking, table) => match chunking.filters.iter().find(|filter| !filter.is_ours())
        {
            Some(filter) => Some(format!("the {} filter", filter.label())),
            None => table.is_none().then(|| "an unlimited dimension that is not the first".into()),
        },
        Placement::Unallocated | Placement::Strided { .. } => None,
    };
    let stored_chunks =
        array.storage.chunks.as_ref().map_or(1, |chunks| volume(&div_ceil(&array.shape, chunks)));
    if array.storage.objects < stored_chunks && !array.data_type.is_variable() && array.bytes() > 0 {
        array.unwritten = Some(fill.clone());
    }
    array.storage.fill = Some(fill.clone());
    let swap = if let ByteLayout::Swapped(width) = element.layout { Some(width) } else { None };
    if let Placement::Chunked(chunking, _) = &placement {
        let codec = filters::as_codec(&chunking.filters, size);
        array.storage.no_copy = codec.clone().err().or(swap.map(|_| "it is big-endian".into()));
        // A chunk of strings holds only their addresses in the file, so its filters say nothing about a codec.
        array.storage.codec = codec.ok().filter(|_| !array.data_type.is_variable());
    }
    let variable = Variable {
        link: node.link.clone(),
        file: None,
        padding: chosen.or_else(|| netcdf_default_fill(item)).unwrap_or_else(|| vec![0; size]),
        extent,
        inner,
        swap,
        placement,
        needs_library,
        fill,
        has_mixed_fill: !is_uniform,
        component: None,
    };
    Ok(Ok(Described { array, variable, memory: element.memory, data_files }))
}

fn check_limits(array: &Array, placement: &Placement) -> Result<(), String> {
    let chunk_bytes = match placement {
        Placement::Chunked(chunking, _) => chunking.bytes,
        Placement::Virtual(sources) => sources.chunk_bytes,
        _ => 0,
    };
    let limit = match volume(&array.shape) {
        _ if array.bytes() >= 1 << 62 => "4 EiB in one array".into(),
        _ if array.shape.len() > HIGHEST_RANK => format!("{HIGHEST_RANK} dimensions"),
        _ if chunk_bytes > LARGEST_CHUNK_BYTES => format!("{} GiB in one chunk", LARGEST_CHUNK_BYTES >> 30),
        strings if array.data_type.is_variable() && strings > MOST_STRINGS => {
            format!("{MOST_STRINGS} strings")
        }
        _ => return Ok(()),
    };
    Err(format!("it is past the limit of {limit}"))
}

/// Finds where a dataset's bytes are. It also sets the array's storage, and `data_files`.
fn place(
    object: &Object,
    creation: &Creation,
    node: &Node,
    inner: &[u64],
    array: &mut Array,
    data_files: &mut BTreeSet<PathBuf>,
) -> Supported<Placement> {
    let bytes = array.bytes();
    let mut whole =
        |kind| array.storage = Storage { kind, stored_bytes: bytes, objects: 1, ..Storage::default() };
    Ok(match creation.layout() {
        H5D_layout_t::H5D_CHUNKED => {
            let (shape, filters) = ([&creation.chunks()?[..], inner].concat(), creation.filters()?);
            if shape.len() != array.shape.len() || shape.contains(&0) {
                return Err("its chunks do not fit its shape".into());
            }
            let labels = filters.iter().map(Filter::label).collect();
            let mut storage = Storage {
                kind: "chunked",
                chunks: Some(shape.clone()),
                filters: labels,
                ..Storage::default()
            };
            let (mut largest_stored, mut applied) = (0, 0);
            let table = list_chunks(object, &shape, |chunk| {
                (storage.objects, storage.stored_bytes) =
                    (storage.objects + 1, storage.stored_bytes.saturating_add(chunk.bytes));
                (largest_stored, applied) =
                    (chunk.bytes.max(largest_stored), applied | !chunk.skipped_filters);
            })?;
            array.storage = storage;
            // HDF5 reports the chunks of an extensible index at the wrong places, without an error, unless the
            // unlimited dimension is the first.
            let is_misreported = !array.dimensions[0].unlimited && object.has_extensible_index()?;
            let table = (!is_misreported && !array.data_type.is_variable()).then_some(table);
            let mut used = filters.iter().enumerate().filter(|(index, _)| applied >> index & 1 == 1);
            match used.find_map(|(_, filter)| super::ffi::require_filter(filter).err()) {
                Some(reason) => Err(reason),
                None => Ok(Placement::Chunked(
                    Chunking {
                        shape,
                        filters,
                        bytes: object.chunk_bytes()?,
                        raw_edges: creation.has_raw_edges()?,
                        largest_stored,
                    },
                    table,
                )),
            }
        }
        H5D_layout_t::H5D_COMPACT => {
            whole("compact");
            Ok(Placement::Compact)
        }
        H5D_layout_t::H5D_VIRTUAL => {
            whole("virtual");
            elsewhere::check_virtual(object, creation)?.map(|sources| {
                *data_files = sources.files;
                Placement::Virtual(sources.summary)
            })
        }
        _ if !creation.external_parts()?.is_empty() => {
            whole("external");
            elsewhere::check_external(object, creation, &node.file)?.map(|external| {
                *data_files = external.files;
                Placement::External { beside: external.beside }
            })
        }
        _ => match object.contiguous_bytes()? {
            Some((start, length)) => {
                let stored = object.datatype()?;
                if length < volume(&object.extent()?.0).saturating_mul(stored.size() as u64)
                    && !stored.holds_pointers()
                {
                    return Err("its storage is shorter than its shape".into());
                }
                array.storage =
                    Storage { kind: "contiguous", stored_bytes: length, objects: 1, ..Storage::default() };
                Ok(Placement::Strided { start, strides: strides(&array.shape, array.data_type.size()) })
            }
            None => {
                array.storage.kind = "unallocated";
                Ok(Placement::Unallocated)
            }
        },
    })
}

/// The stored chunks of a dataset, each of which is also shown to `visit`.
pub fn list_chunks(
    object: &Object,
    chunk_shape: &[u64],
    mut visit: impl FnMut(ChunkAddress),
) -> Hdf5Result<ChunkTable> {
    let (extent, mut table) = (object.extent()?.0, ChunkTable::default());
    object.visit_chunks(&mut |start, chunk| {
        visit(chunk);
        table.add(&extent, chunk_shape, start, chunk);
    })?;
    Ok(table)
}

fn keep_enum_names(form: &Form, suffix: &str, array: &mut Array) {
    match form {
        Form::Enum(scalar, members) => {
            let (names, values): (Vec<_>, Vec<_>) = members.iter().cloned().unzip();
            array.attributes.insert(format!("enum_names{suffix}"), Attribute::untyped(names));
            array.attributes.insert(
                format!("enum_values{suffix}"),
                Attribute { value: values.into(), scalar: Some(*scalar) },
            );
        }
        Form::Record(fields) => {
            fields.iter().for_each(|(name, form)| keep_enum_names(form, &format!("_{name}"), array))
        }
        _ => {}
    }
}

/// The `NC_FILL_` constants of netcdf.h.
fn netcdf_default_fill(form: &Form) -> Option<Vec<u8>> {
    let Form::Number(scalar) = form else { return None };
    scalar.encode(&match scalar {
        Scalar::I8 => (-i8::MAX).into(),
        Scalar::I16 => (-i16::MAX).into(),
        Scalar::I32 => (-i32::MAX).into(),
        Scalar::I64 => (1 - i64::MAX).into(),
        Scalar::U8 => u8::MAX.into(),
        Scalar::U16 => u16::MAX.into(),
        Scalar::U32 => u32::MAX.into(),
        Scalar::U64 => (u64::MAX - 1).into(),
        Scalar::F32 | Scalar::F64 => 9.969_209_968_386_869e36.into(),
        Scalar::Bool | Scalar::F16 => return None,
    })
}
