"""Opens references with the Python packages, by the very lines that zarrsmith prints."""

import json

import numpy as np
import xarray as xr

from support.daily import dataset


def opened(report, **indices):
    """The dataset that the lines in a report's `references` open, or some `indices` of it."""
    names = {}
    exec(report["references"]["python"].replace("consolidated=False", "consolidated=False, chunks=None"), names)
    return names["ds"].isel(indices).load()


def write_days(path, days, file_format="NETCDF4", unlimited=("time",), **encoding):
    """Maps of `sst` as in `support.daily`, stored as `encoding` says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset(days).to_netcdf(path, format=file_format, unlimited_dims=unlimited, encoding={"sst": encoding})
    return path


def assert_days(found, days):
    xr.testing.assert_equal(found, xr.decode_cf(dataset(days)))


def stored_reasons(report):
    """Why data variables are stored as real chunks, by their path."""
    stored = report["references"]["stored"]
    return {it["path"]: it["reason"] for it in stored if it["reason"] != "it is a coordinate"}


def write_json(path, refs, **members):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"version": 1, "refs": refs, **members}))
    return path


def documents(shape, chunks):
    """Those of a group with one uncompressed array of bytes, `v`."""
    array = {"shape": shape, "chunks": chunks, "dtype": np.dtype("u1").str, "fill_value": None, "order": "C"}
    array |= {"zarr_format": 2, "filters": None, "compressor": None}
    found = {".zgroup": {"zarr_format": 2}, "v/.zarray": array, "v/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]}}
    return {key: json.dumps(value) for key, value in found.items()}
