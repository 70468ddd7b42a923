"""Files as a daily job receives them: one or more days of one or more variables."""

import numpy as np
import xarray as xr

from support.stores import contents

SEEDS = {"sst": 0, "sss": 1000, "ice": 2000}


def values(name, days, version=0, side=8):
    """The maps of a variable. Each day and each version has its own, with a corner that is always missing."""
    maps = [np.random.default_rng([SEEDS[name], day, version]).random((side, side), "f4") for day in days]
    stack = np.stack(maps)
    stack[:, 0, 0] = np.nan
    return stack


def dataset(days, names=("sst",), version=0, side=8, **attributes):
    """Day 0 is 2020-01-01."""
    days = list(days)
    coordinates = {
        "time": ("time", np.float64(days), {"units": "days since 2020-01-01"}),
        "lat": ("lat", np.arange(side, dtype="f8") / 8, {"units": "degrees_north"}),
        "lon": ("lon", np.arange(side, dtype="f8") / 4, {"units": "degrees_east"}),
    }
    data = {name: (("time", "lat", "lon"), values(name, days, version, side)) for name in names}
    return xr.Dataset(data, coordinates, attributes)


def write(path, days, *args, **options):
    path.parent.mkdir(exist_ok=True)
    dataset(days, *args, **options).to_netcdf(path, unlimited_dims=["time"])
    return path


def blank(count, side=8):
    return np.full((count, side, side), np.nan, "f4")


def refusal(zarrsmith, command, store, *args, status=1):
    """The message of a command that must fail and change nothing."""
    before = contents(store)
    message = zarrsmith.fails(command, *args, store, status=status)
    assert contents(store) == before
    return message
