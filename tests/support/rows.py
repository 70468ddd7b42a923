"""Ragged rows and references, written with h5py and read back from a store."""

import ctypes

import h5py
import numpy as np
import xarray as xr
import zarr

from support.sources import LIBHDF5

TEXT = h5py.string_dtype()


def as_rows(rows, shape=None):
    """An array of objects, which NumPy would not make of rows of one length."""
    packed = np.empty(len(rows), object)
    for number, row in enumerate(rows):
        packed[number] = row
    return packed.reshape(shape or len(rows))


def random_rows(count, seed=0, dtype="f4", longest=5):
    random = np.random.default_rng(seed)
    return [random.integers(1, 1000, random.integers(longest + 1)).astype(dtype) for _ in range(count)]


def add_rows(group, name, rows, shape=None, **options):
    dataset = group.create_dataset(name, shape or (len(rows),), h5py.vlen_dtype(rows[0].dtype), **options)
    dataset.write_direct(as_rows(rows, shape).astype(dataset.dtype))
    return dataset


def assert_rows(store, name, rows, shape=None):
    """The store has these rows as a contiguous ragged array."""
    root = zarr.open_group(store, mode="r")
    np.testing.assert_array_equal(root[name][...], np.concatenate(rows), strict=True)
    np.testing.assert_array_equal(root[f"{name}_count"][...], np.reshape([len(it) for it in rows], shape or -1))


def open_tree(store):
    return xr.open_datatree(store, engine="zarr", chunks=None).load()


def add_new_references(file, name, targets, as_attribute=False):
    """References of HDF5 1.12, which h5py cannot write. A target is None, or an object with None, a dataspace or the
    name of an attribute."""
    handle, default = ctypes.c_int64, ctypes.c_int64(0)
    kind, references = handle.in_dll(LIBHDF5, "H5T_STD_REF_g"), (ctypes.c_char * 64 * len(targets))()
    for reference, (target, part) in ((a, b) for a, b in zip(references, targets, strict=True) if b):
        place = handle(target.file.id.id), target.name.encode()
        if part is None:
            assert LIBHDF5.H5Rcreate_object(*place, default, reference) >= 0
        elif isinstance(part, str):
            assert LIBHDF5.H5Rcreate_attr(*place, part.encode(), default, reference) >= 0
        else:
            assert LIBHDF5.H5Rcreate_region(*place, handle(part.id), default, reference) >= 0
    space = h5py.h5s.create_simple((len(targets),))
    arguments = handle(file.id.id), name.encode(), kind, handle(space.id), default, default
    LIBHDF5.H5Dcreate2.restype = LIBHDF5.H5Acreate2.restype = handle
    if as_attribute:
        attribute = handle(LIBHDF5.H5Acreate2(*arguments))
        assert LIBHDF5.H5Awrite(attribute, kind, references) >= 0
        LIBHDF5.H5Aclose(attribute)
    else:
        dataset = handle(LIBHDF5.H5Dcreate2(*arguments, default))
        assert LIBHDF5.H5Dwrite(dataset, kind, *[default] * 3, references) >= 0
        LIBHDF5.H5Dclose(dataset)
    for reference, target in zip(references, targets, strict=True):
        if target:
            LIBHDF5.H5Rdestroy(reference)
