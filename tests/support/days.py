"""Files of successive days, for appending and updating."""

import netCDF4
import numpy as np

from support.sources import add_variable, wave

ROWS, COLUMNS = 10, 12
FILL = np.float32(1e20)
CUBE = ("time", "lat", "lon")
LAYOUTS = {
    "v2": ["--zarr-format", 2],
    "v3": [],
    "shards": ["--shards", "time=6,lat=8,lon=10", "--shards", "time_bnds:8,2", "--shards", "note:8"],
}
CHUNKS = ["--chunks", "time=3,lat=4,lon=5", "--chunks", "time:4", "--chunks", "time_bnds:4,2", "--chunks", "note:4"]


def temperatures(days):
    """Each day has its own values, and a corner that is missing."""
    values = np.stack([wave((ROWS, COLUMNS), seed=day) for day in days])
    values[:, :4, :5] = FILL
    return values


def write_days(path, days, change=None):
    """A CF file with these `days`. `change` is given the open file before it is closed."""
    days = list(days)
    with netCDF4.Dataset(path, "w") as file:
        file.title = "Days"
        file.createDimension("time", None)
        time = {"units": "days since 2000-01-01", "calendar": "standard", "bounds": "time_bnds"}
        add_variable(file, "time", np.array(days, "i4"), ["time"], time)
        add_variable(file, "time_bnds", np.add.outer(days, [0, 1]).astype("i4"), ["time", "bnds"])
        add_variable(file, "lat", np.linspace(45, -45, ROWS), ["lat"], {"units": "degrees_north"})
        add_variable(file, "lon", np.linspace(0, 330, COLUMNS), ["lon"], {"units": "degrees_east"})
        add_variable(file, "t2m", temperatures(days), CUBE, {"units": "K"}, fill_value=FILL, zlib=True)
        rain = np.stack([wave((ROWS, COLUMNS), "i2", seed=100 + day) * 2 for day in days])
        add_variable(file, "rain", rain, CUBE, {"scale_factor": 0.5, "add_offset": 1.0}, fill_value=-32767)
        add_variable(file, "note", ["é" * (day % 5) + str(day) for day in days], ["time"])
        add_variable(file, "land", wave((ROWS, COLUMNS), "i1") % 2, ["lat", "lon"])
        if change:
            change(file)
    return path


def setting(name, index, value):
    """A `change` that stores `value` in a variable."""

    def change(file):
        file[name][index] = value

    return change


def rewritten(before, after):
    """The keys of the chunks and shards that differ between two `contents`."""
    keys = {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
    return sorted(key for key in keys if "/." not in f"/{key}" and not key.endswith("zarr.json"))
