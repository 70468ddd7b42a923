"""Writes the files of a series, and holds a store against what xarray reads from each."""

import netCDF4
import numpy as np
import xarray as xr

from support.sources import add_variable, wave
from support.stores import open_seen

CUBE = ("time", "lat", "lon")
DAYS = "days since 2000-01-01"
LAT, LON = [10.0, 20.0, 30.0], [0.0, 1.0, 2.0, 3.0]
DATES = xr.coders.CFDatetimeCoder(use_cftime=True)


def field(steps, dtype="f4", seed=0):
    return wave((steps, len(LAT), len(LON)), dtype, seed)


def write_part(path, times, variables=None, *, time=None, lat=LAT, attributes=None, file_format="NETCDF4"):
    """One file on an unlimited time axis. `variables` has the arguments of `add_variable` by name."""
    times = np.asarray(times)
    if variables is None:
        variables = {"t2m": {"values": field(len(times), seed=sum(path.name.encode()))}}
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.setncatts(attributes or {})
        file.createDimension("time", None)
        add_variable(file, "time", times, ["time"], {"units": DAYS} | (time or {}))
        add_variable(file, "lat", lat, ["lat"], {"units": "degrees_north"})
        add_variable(file, "lon", LON, ["lon"], {"units": "degrees_east"})
        for name, arguments in variables.items():
            add_variable(file, name, **{"dimensions": CUBE} | arguments)
    return path


def joined(paths, dimension="time"):
    """Each file decoded alone, then joined in the order given."""
    parts = [xr.load_dataset(path, decode_times=DATES) for path in paths]
    return xr.concat(parts, dimension, data_vars="minimal", coords="minimal", compat="override", join="exact")


def assert_holds(store, expected):
    """xarray decodes exactly `expected` from the store."""
    xr.testing.assert_equal(open_seen(store, decode_times=DATES), expected)


def assert_names(message, *parts):
    assert [part for part in parts if str(part) not in message] == [], message
