"""Runs the commands of docs/recipes.md on small archives of each kind."""

import zipfile

import icechunk
import numpy as np
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_array_equal

from support.archives import DAYS, GRID, corner, dates, flat, maps, write
from support.binary import ROOT, Zarrsmith
from support.manual import blocks, commands
from support.stores import open_seen


def steps(section):
    return [words[1:] for _, script in blocks(section) for words in commands(script)]


SECTIONS = (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
RECIPES = {section.splitlines()[0]: steps(section) for section in SECTIONS}


def satellite_maps(folder, convert):
    for name, days in {"chlor_a": (1, 2, 4), "sst": (1, 4)}.items():
        for day in days:
            attributes = {"time_coverage_start": f"2024-03-0{day}T00:{len(name):02}:00.000Z"}
            path = folder / f"modis/AQUA_MODIS.2024030{day}.L3m.DAY.{name}.4km.nc"
            write(path, attributes, **GRID, **{name: flat(day)}, palette=("rgb", [len(name)] * 3))
    convert()
    seen = open_seen(folder / "modis.zarr")
    assert dates(seen.time) == [f"2024-03-0{day}" for day in (1, 2, 3, 4)]
    assert_array_equal([corner(seen.chlor_a), corner(seen.sst)], [[1, 2, nan, 4], [1, nan, nan, 4]])


def ensemble(folder, convert):
    units = {"units": "days since 1850-01-01", "calendar": "noleap"}
    for member, periods in {1: [[0, 1], [2]], 2: [[0], [1, 2]], 10: [[0, 1, 2]]}.items():
        for years in periods:
            variables = {"time": ("time", 365.0 * np.array(years), units), "tas": maps(np.add(years, 100 * member))}
            label = f"r{member}i1p1f1"
            write(folder / f"cmip/tas_{label}_{years[0]}.nc", {"variant_label": label}, **GRID, **variables)
    convert()
    seen = open_seen(folder / "ensemble.zarr")
    assert seen.variant_label.values.tolist() == ["r1i1p1f1", "r2i1p1f1", "r10i1p1f1"]
    assert_array_equal(seen.lon, [-180, 0, 90])
    assert_array_equal(corner(seen.tas), np.add.outer([100, 200, 1000], [0, 1, 2]))


def forecasts(folder, convert, append):
    for start, place in [(0, folder), (12, folder / "incoming")]:
        for lead in (0, 6, 120):
            valid = ("", start + lead, {"units": "hours since 2024-03-01"})
            data = (*flat(start + lead), {"coordinates": "valid_time"})
            write(place / f"gfs.20240301{start:02}/f{lead:03}.nc", **GRID, valid_time=valid, t2m=data)
    convert()
    append()
    seen = open_seen(folder / "forecasts.zarr")
    assert (dates(seen.start, "h"), seen.lead.values.tolist()) == (["2024-03-01T00", "2024-03-01T12"], [0, 6, 120])
    assert_array_equal(corner(seen.t2m), [[0, 6, 120], [12, 18, 132]])
    assert_array_equal((seen.valid_time - seen.start) / np.timedelta64(1, "h"), [[0, 6, 120]] * 2)


def era5(folder, convert):
    grid = {
        "latitude": ("latitude", [80.0, 60.0, 40.0], {"units": "degrees_north"}),
        "longitude": ("longitude", [0.0, 30.0, 180.0, 350.0], {"units": "degrees_east"}),
    }
    values = np.arange(12).reshape(1, 3, 4)
    packed = ("time latitude longitude", values.astype("i2"), {"scale_factor": 0.5, "add_offset": 1.0})
    time = ("time", np.int32([0]), {"units": "hours since 2024-01-01", "calendar": "gregorian"})
    write(folder / "era5/old.nc", **grid, time=time, t2m=packed, tp=packed)
    time = ("valid_time", [1704070800], {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"})
    extras = {"valid_time": time, "number": ("", 0), "expver": ("valid_time", ["0001"])}
    data = ("valid_time latitude longitude", values.astype("f4"), {"coordinates": "number expver"})
    with zipfile.ZipFile(folder / "era5/new.nc", "w") as archive:
        for kind, name in [("instant", "t2m"), ("accum", "tp")]:
            archive.write(write(folder / f"{kind}.nc", **grid, **extras, **{name: data}), f"{kind}.nc")
    convert()
    seen = open_seen(folder / "era5.zarr")
    assert (dates(seen.time, "h"), seen.tp.dtype) == (["2024-01-01T00", "2024-01-01T01"], "f4")
    assert_array_equal(seen.longitude, [-10, 0, 30])
    europe = values[0, 1:][:, [3, 0, 1]]
    assert_array_equal([seen.t2m, seen.tp], [[europe * 0.5 + 1, europe]] * 2)


def daily_job(folder, convert, append):
    def arrive(values):
        for day, value in values.items():
            write(folder / f"days/{day}.nc", **GRID, time=("time", [day], DAYS), v=maps([value], "i2"))

    arrive({0: 10, 1: 11})
    convert()
    arrive({3: 13})
    append()
    assert_array_equal(corner(open_seen(folder / "cube.zarr").v), [10, 11, nan, 13])
    arrive({1: 21, 2: 12})
    done = append()
    assert (done.stdout, done.stderr) == ("", "")
    assert_array_equal(corner(open_seen(folder / "cube.zarr").v), [10, 21, 12, 13])


def write_day(path, day, value):
    return write(path, **GRID, time=("time", [day], DAYS), v=maps([value]))


def write_cube(path, values):
    xr.Dataset({"v": (("time", "lat", "lon"), maps(values)[1])}, {"time": ("time", range(len(values)), DAYS)}).chunk(
        time=1
    ).to_zarr(path, zarr_format=2)


def rechunking(folder, convert):
    write_cube(folder / "maps.zarr", [5, 6, 7])
    convert()
    seen = xr.open_zarr(folder / "series.zarr").v
    assert seen.encoding["chunks"][0] == 3
    assert_array_equal(corner(seen), [5, 6, 7])


def correction(folder, update, sync):
    files = [write_day(folder / f"{day}.nc", day, 10 + day) for day in range(3)]
    Zarrsmith(folder).convert(*files, "cube.zarr")
    sync()
    write_day(folder / "corrected.nc", 1, 21)
    update()
    sync()
    assert_array_equal(corner(open_seen(folder / "mirror.zarr").v), [10, 21, 12])


def history(folder, convert, append, log):
    for day, name in enumerate(["days/0.nc", "days/1.nc", "today.nc"]):
        write_day(folder / name, day, 10 + day)
    convert()
    append()
    assert "Add a day" in log().stdout
    repository = icechunk.Repository.open(icechunk.local_filesystem_storage(str(folder / "cube.icechunk")))
    seen = xr.open_zarr(repository.readonly_session("main").store, consolidated=False)
    assert_array_equal(corner(seen.v), [10, 11, 12])


def references(folder, convert):
    for day in range(3):
        write_day(folder / f"days/{day}.nc", day, 10 + day)
    convert()
    assert_array_equal(corner(xr.open_dataset(str(folder / "cube.json"), engine="kerchunk").v), [10, 11, 12])


CHECKS = {
    "Join maps that are dated only by name": satellite_maps,
    "Join a CMIP ensemble": ensemble,
    "Join forecasts by start and lead time": forecasts,
    "Join old and new ERA5 downloads": era5,
    "Add a file every day": daily_job,
    "Rechunk a store for time series": rechunking,
    "Correct a day, and update a copy": correction,
    "Publish with a history": history,
    "Open an archive as one dataset, without copying it": references,
}


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_gives_its_cube(zarrsmith, tmp_path, title):
    CHECKS[title](tmp_path, *[lambda words=words: zarrsmith.run(*words) for words in RECIPES[title]])
