"""Looks into a Zarr store on disk."""

import json
import time
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

NODE_DOCUMENTS = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}
MANIFEST_NAMES = {".zarrsmith-manifest.json", ".zarrsmith-outline.json", ".zarrsmith-pages", ".zarrsmith-receipts.json"}


def contents(folder):
    """The bytes of every file under `folder`, by relative path."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def assert_same_bytes(first, second):
    first, second = contents(first), contents(second)
    assert first.keys() == second.keys()
    assert [key for key in first if first[key] != second[key]] == []


def objects(array):
    """The chunk or shard files in an array's folder."""
    files = (path for path in Path(array).rglob("*") if path.is_file())
    return sorted(path for path in files if path.name not in NODE_DOCUMENTS | {".zattrs"} and not is_manifest(path))


def is_manifest(path):
    """Whether a file or a key is part of a store's manifest."""
    return any(part in MANIFEST_NAMES for part in Path(path).parts)


def document(path):
    """A metadata file, which must be strict JSON."""

    def refuse(token):
        raise AssertionError(f"{path} holds the bare token {token}")

    return json.loads(Path(path).read_text(encoding="utf-8"), parse_constant=refuse)


def open_seen(store, **options):
    """What xarray shows of one group, loaded."""
    with xr.open_zarr(store, chunks=None, consolidated=True, **options) as dataset:
        return dataset.load()


def stored(store, path):
    """The elements of an array, undecoded, as lists."""
    return np.asarray(zarr.open_array(store, path=path, mode="r")[...]).tolist()


def assert_no_dataset(folder):
    """Nothing under `folder` opens as a group or an array."""
    assert [path for path in Path(folder).rglob("*") if path.name in NODE_DOCUMENTS] == []


def wait_for_a_chunk(process, store):
    """Returns once the conversion of `write_endless` has written a chunk, in `store` or beside it."""
    deadline = time.monotonic() + 60
    while not any(store.parent.glob("**/endless/[0-9]*")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def by_path(report):
    """The arrays of a JSON report, by path."""
    return {array["path"]: array for array in report["arrays"]}
