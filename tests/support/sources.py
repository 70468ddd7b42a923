"""Writes source files for the tests."""

import ctypes

import h5py
import hdf5plugin
import netCDF4
import numpy as np

# h5py would otherwise take the Blosc filter from netCDF4's plugin folder, which belongs to another HDF5.
hdf5plugin.register(force=True)

# The HDF5 that h5py is linked to, for the few calls that h5py does not wrap.
LIBHDF5 = ctypes.CDLL(h5py.h5p.__file__)


def noise(shape, dtype, seed=0):
    """Random bits, so floats include NaNs with payloads, subnormals and both zeros."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), dtype).reshape(shape).copy()


def wave(shape, dtype="f4", seed=0):
    """Values from 0 to about 100 that compress like a measured field."""
    steps = np.arange(np.prod(shape, dtype=int))
    values = 50 + 45 * np.sin(steps / 40) + np.random.default_rng(seed).uniform(0, 4, steps.size)
    return values.reshape(shape).astype(dtype)


def add_variable(group, name, values, dimensions, attributes=None, **options):
    """Stores `values` as they are in a NetCDF group, creating the dimensions that it lacks."""
    values = np.asarray(values)
    for dimension, length in zip(dimensions, values.shape, strict=True):
        if dimension not in group.dimensions:
            group.createDimension(dimension, length)
    variable = group.createVariable(name, str if values.dtype.kind in "OU" else values.dtype, dimensions, **options)
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes or {})
    variable[...] = values
    return variable


def write_climate(path, shape=(24, 20, 30), file_format="NETCDF4"):
    """A CF file: a masked float field, a packed one, a map, a scalar, and coordinates with bounds."""
    steps, rows, columns = shape
    cube = ("time", "lat", "lon")
    packed = {"zlib": True, "complevel": 1, "chunksizes": (1, rows, columns)} if "NETCDF4" in file_format else {}
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.setncatts({"Conventions": "CF-1.11", "title": "Sample"})
        file.createDimension("time", None)
        time = {"units": "days since 2000-01-01", "calendar": "noleap", "bounds": "time_bnds"}
        add_variable(file, "time", np.arange(steps) + 0.5, ["time"], time)
        add_variable(file, "time_bnds", np.arange(steps)[:, None] + [0.0, 1.0], ["time", "bnds"])
        add_variable(file, "lat", np.linspace(80, -80, rows, dtype="f4"), ["lat"], {"units": "degrees_north"})
        add_variable(file, "lon", np.linspace(0, 350, columns, dtype="f4"), ["lon"], {"units": "degrees_east"})
        add_variable(file, "height", 2.0, [], {"units": "m"})
        t2m = wave(shape)
        t2m[:, :2] = 1e20
        add_variable(file, "t2m", t2m, cube, {"units": "K", "coordinates": "height"}, fill_value=1e20, **packed)
        rain = wave(shape, "i2", seed=1)
        rain[..., -1] = -32767
        packing = {"scale_factor": np.float32(0.1), "add_offset": np.float32(1)}
        add_variable(file, "rain", rain, cube, packing, fill_value=-32767, **packed)
        add_variable(file, "land", wave((rows, columns), "i1") % 2, ["lat", "lon"])
    return path


def write_endless(path):
    """Four terabytes that were never written, which no conversion to Zarr v2 finishes before it is stopped."""
    with h5py.File(path, "w") as file:
        file["a"] = [1]
        file.create_dataset("endless", (10_000, 10_000, 10_000), "f4", chunks=(100, 100, 100))
    return path


def creation_list(chunks=None):
    """Dataset creation properties, for what h5py's keywords cannot say."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if chunks:
        properties.set_chunk(chunks)
    return properties


def create_typed(group, name, file_type, values, properties=None):
    """Stores `values`, converted to the HDF5 type `file_type`."""
    space = h5py.h5s.create_simple(values.shape)
    dataset = h5py.h5d.create(group.id, name.encode(), file_type, space, dcpl=properties)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return h5py.Dataset(dataset)


def overwrite_bytes(path, offset, replacement):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(replacement)


def write_noise(path, mebibytes):
    """An HDF5 file with one array that does not compress, `v`, in rows of 256 KiB."""
    with h5py.File(path, "w") as file:
        file["v"] = noise((4 * mebibytes, 1 << 16), "u4")
    return path


def write_netcdf(path, **variables):
    """Each variable is its dimensions in one text, its values, and perhaps attributes. Time is unlimited."""
    with netCDF4.Dataset(path, "w") as file:
        for name, (dimensions, values, *rest) in variables.items():
            for dimension in dimensions.split():
                if dimension.lower().startswith("time") and dimension not in file.dimensions:
                    file.createDimension(dimension, None)
            attributes = dict(*rest)
            fill = attributes.pop("_FillValue", None)
            add_variable(file, name, values, dimensions.split(), attributes, fill_value=fill)
    return path
