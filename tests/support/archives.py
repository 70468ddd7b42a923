"""Writes small files as the producers of archives do, and follows the advice of a refusal."""

import shlex

import netCDF4
import numpy as np

from support.sources import write_netcdf

DAYS = {"units": "days since 2020-01-01"}
GRID = {
    "lat": ("lat", [10.0, 20.0], {"units": "degrees_north"}),
    "lon": ("lon", [0.0, 90.0, 180.0], {"units": "degrees_east"}),
}


def write(path, attributes=None, **variables):
    """`write_netcdf`, with global attributes, in a folder that may be new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_netcdf(path, **variables)
    with netCDF4.Dataset(path, "a") as file:
        file.setncatts(attributes or {})
    return path


def flat(value, dtype="f4"):
    """A map on `GRID` that has one value everywhere."""
    return "lat lon", np.full((2, 3), value, dtype)


def maps(values, dtype="f4"):
    """One such map for each step."""
    return "time lat lon", np.stack([flat(it, dtype)[1] for it in values])


def corner(variable):
    """The first cell of each map."""
    return variable.isel(lat=0, lon=0).values


def dates(coordinate, unit="D"):
    return np.datetime_as_string(coordinate.values, unit).tolist()


def advised(message):
    """The flags that a refusal says to run the command again with."""
    return shlex.split(message.split("again with ")[1].splitlines()[0])
