"""Reads rectilinear stores with zarr-python."""

import numpy as np
import zarr

from support.stores import document


def read(store):
    """By path: the values of each array, and how much of each axis each of its objects holds."""
    members = zarr.open_group(store, mode="r").members(max_depth=None)
    arrays = {path: node for path, node in members if isinstance(node, zarr.Array)}
    values = {path: np.asarray(array[...]) for path, array in arrays.items()}
    return values, {path: [list(axis) for axis in array.write_chunk_sizes] for path, array in arrays.items()}


def listed(array, axis=0):
    """The lengths that an array's metadata lists along an axis, with any room past its end."""
    runs = document(array / "zarr.json")["chunk_grid"]["configuration"]["chunk_shapes"][axis]
    return [length for run in runs for length in ([run[0]] * run[1] if isinstance(run, list) else [run])]
