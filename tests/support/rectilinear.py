"""Reads and writes rectilinear stores with a zarr-python that knows them, in a Python of its own."""

import json
import os
import subprocess

import numpy as np

from support.stores import document

READ = """
import json, sys, numpy, zarr
arrays = {path: node for path, node in zarr.open_group(sys.argv[1], mode="r").members(max_depth=None)
          if isinstance(node, zarr.Array)}
plain = lambda values: numpy.array(values.tolist()) if values.dtype.kind in "OT" else values
numpy.savez(sys.argv[2], **{path: plain(numpy.asarray(array[...])) for path, array in arrays.items()})
print(json.dumps({path: array.write_chunk_sizes for path, array in arrays.items()}))
"""


class NewerZarr:
    def __init__(self, python, folder):
        self.python, self.folder = python, folder

    def run(self, code, *args):
        """Runs `code` in the test's folder, with the setting that zarrsmith's warning names."""
        environment = os.environ | {"ZARR_ARRAY__RECTILINEAR_CHUNKS": "True"}
        command = [self.python, "-c", code, *args]
        return subprocess.run(command, cwd=self.folder, env=environment, check=True, stdout=subprocess.PIPE).stdout

    def read(self, store):
        """By path: the values of each array, and how much of each axis each of its objects holds."""
        sizes = json.loads(self.run(READ, store, "found.npz"))
        with np.load(self.folder / "found.npz") as found:
            return dict(found), sizes


def listed(array, axis=0):
    """The lengths that an array's metadata lists along an axis, with any room past its end."""
    runs = document(array / "zarr.json")["chunk_grid"]["configuration"]["chunk_shapes"][axis]
    return [length for run in runs for length in ([run[0]] * run[1] if isinstance(run, list) else [run])]
