"""Holds a store against its source, through readers that share no code with zarrsmith."""

import math
import warnings

import h5py
import hdf5plugin  # noqa: F401  (gives h5py the third-party filters)
import netCDF4
import numpy as np
import xarray as xr
import zarr

from support.stores import open_seen

# These turn into dimension names and masks, and are judged as such.
STRUCTURAL_ATTRIBUTES = {"_FillValue", "DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS"}
SPELLED_OUT = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def assert_same(source, store, skipped=()):
    """Every group, array, value and attribute of `source`, but for the `skipped` paths, is in `store`."""
    root = zarr.open_group(store, mode="r", use_consolidated=False)
    judge = judge_netcdf if is_netcdf(source) else judge_hdf5
    paths = set(judge(source, store, root, set(skipped))) - {""}
    assert {path for path, _ in root.members(max_depth=None)} == paths


def is_netcdf(source):
    if not h5py.is_hdf5(source):
        return True
    with h5py.File(source) as file:
        return "_NCProperties" in file.attrs


def assert_same_bits(expected, found, label=""):
    """Equal in shape, type and every bit, byte order and padding aside."""
    expected, found = np.asarray(expected), np.asarray(found)
    assert found.shape == expected.shape, label
    if expected.dtype.names:
        assert found.dtype.names == expected.dtype.names, label
        for field in expected.dtype.names:
            assert_same_bits(expected[field], found[field], f"{label}.{field}")
    elif expected.dtype.kind in "OUT":
        assert as_json(found) == as_json(expected), label
    else:
        little = expected.dtype.newbyteorder("<")
        assert found.dtype.newbyteorder("<") == little, label
        bits = (np.frombuffer(values.astype(little).tobytes(), "u1") for values in (found, expected))
        np.testing.assert_array_equal(*bits, err_msg=label)


def as_json(value):
    """A value as a JSON attribute holds it."""
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float) and not math.isfinite(value):
        return SPELLED_OUT[str(value)]
    return value


def assert_attributes(expected, node):
    for name, value in expected.items():
        if name not in STRUCTURAL_ATTRIBUTES:
            stands_alone = np.ndim(value) and np.size(value) == 1 and np.asarray(value).dtype.kind not in "OS"
            value = as_json(np.ravel(value)[0] if stands_alone else value)
            # repr tells 1 from 1.0 and from True.
            assert repr(node.attrs.get(name)) == repr(value), f"attribute {name} of /{node.path}"


def read_all(array):
    """zarr-python narrows the type of a scalar string to its content."""
    return np.asarray(array[...], array.dtype)


def dimension_names(array):
    if array.metadata.zarr_format == 2:
        return tuple(array.attrs["_ARRAY_DIMENSIONS"])
    return tuple(array.metadata.dimension_names or ())


def judge_netcdf(source, store, root, skipped):
    """Yields the path of each node that it has judged."""
    left_out = {}

    def visit(group):
        here = group.path.strip("/")
        left_out[here] = []
        assert_attributes(vars(group), root[here] if here else root)
        yield here
        for name, variable in group.variables.items():
            path = f"{here}/{name}".strip("/")
            if path in skipped:
                left_out[here].append(name)
                continue
            assert_same_bits(variable[...], root[path][...], path)
            assert dimension_names(root[path]) == variable.dimensions, path
            assert_attributes(vars(variable), root[path])
            yield path
        for child in group.groups.values():
            yield from visit(child)

    with netCDF4.Dataset(source) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield from visit(file)
    for group, names in left_out.items():
        with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
            expected = xr.load_dataset(source, engine="netcdf4", group=group or None, drop_variables=names)
            assert_decodes_alike(expected, open_seen(store, group=group or None))


def assert_decodes_alike(expected, found):
    assert (set(found.coords), set(found.data_vars)) == (set(expected.coords), set(expected.data_vars))
    for name, variable in expected.variables.items():
        if {"scale_factor", "add_offset"} & variable.encoding.keys():
            # JSON has no float32, so xarray unpacks the store in double precision.
            np.testing.assert_allclose(found[name].values, variable.values, rtol=1e-6, err_msg=name)
        elif variable.dtype.kind in "OUT":
            assert found[name].values.tolist() == variable.values.tolist(), name
        else:
            np.testing.assert_array_equal(found[name].values, variable.values, err_msg=name)
        assert found[name].dims == variable.dims, name


def judge_hdf5(source, store, root, skipped):
    """Yields the path of each node that it has judged. Links are followed, except back to a group above."""

    def visit(node, path, above):
        if node is None or isinstance(node, h5py.Datatype) or node in above or path in skipped:
            return
        attributes = dict(node.attrs)
        if attributes.get("CLASS") == b"DIMENSION_SCALE":
            attributes = {name: value for name, value in attributes.items() if name not in ("CLASS", "NAME")}
        assert_attributes(attributes, root[path] if path else root)
        yield path
        if isinstance(node, h5py.Dataset):
            assert_same_bits(node[...], read_all(root[path]), path)
            return
        # A dimension name with two lengths in one group would fail here.
        open_seen(store, group=path or None, decode_cf=False)
        for name in node:
            yield from visit(node.get(name), f"{path}/{name}".strip("/"), [*above, node])

    with h5py.File(source) as file:
        yield from visit(file["/"], "", [])
