"""Tiny cubes in which each step has one value, so that a dictionary of day to value describes one in full."""

import numpy as np
import xarray as xr

from support.sources import write_netcdf

TIME = {"units": "days since 2000-01-01"}


def write_steps(path, steps, side=4):
    """A file whose variable `v` has the value `steps[day]` everywhere on each day."""
    days = sorted(steps)
    values = np.array([np.full((side, side), steps[day], "f4") for day in days])
    return write_netcdf(path, time=("time", np.array(days, "i4"), TIME), v=("time y x", values))


def read_steps(store, consolidated=True, **options):
    """What xarray sees in a store. A step that is not of one value reads as None."""
    with xr.open_zarr(store, chunks=None, decode_times=False, consolidated=consolidated, **options) as cube:
        pairs = zip(cube["time"].values, cube["v"].values, strict=True)
        return {int(day): float(it.flat[0]) if (it == it.flat[0]).all() else None for day, it in pairs}


def steps(days, value):
    return dict.fromkeys(days, value)
