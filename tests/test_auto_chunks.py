"""What `auto` chooses for a whole dataset: chunks that variables share, square tiles, and room to grow."""

import math

import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.stores import by_path


def declare(path, lengths, variables, unlimited=(), first_day=0):
    """A file whose time coordinate alone is written. `variables` maps each name to its type and dimensions."""
    with netCDF4.Dataset(path, "w") as file:
        for name, length in lengths.items():
            file.createDimension(name, None if name in unlimited else length)
        if "time" in lengths:
            file.createVariable("time", "f8", ["time"]).units = "days since 2020-01-01"
            file["time"][:] = np.arange(lengths["time"]) + first_day
        for name, (dtype, dimensions) in variables.items():
            fill = None if dtype is str else 99
            file.createVariable(name, dtype, dimensions.split(), zlib=dtype is not str, fill_value=fill)
    return path


def chunks(zarrsmith, *arguments):
    return {path: it["chunks"] for path, it in by_path(zarrsmith.convert(*arguments, "--dry-run")).items()}


@pytest.mark.parametrize("options", [[], ["--chunks", "time=-1"], ["--shards", "auto"]], ids=str)
@pytest.mark.parametrize("unlimited", [[], ["time"]], ids=["fixed", "unlimited"])
def test_every_variable_cuts_a_dimension_alike(zarrsmith, source, store, unlimited, options):
    variables = {
        "land": ("i1", "lat lon"),
        "time_bnds": ("f8", "time nv"),
        "packed": ("i2", "time lat lon"),
        "double": ("f8", "time lat lon"),
        "deep": ("f4", "time depth lat lon"),
        "zonal": ("f4", "lat time"),
    }
    declare(source, {"time": 365, "depth": 3, "lat": 720, "lon": 1440, "nv": 2}, variables, unlimited)
    found = chunks(zarrsmith, source, store, *options)
    lengths = {pair for name, (_, it) in variables.items() for pair in zip(it.split(), found[name], strict=True)}
    assert len(lengths) == 5, found
    assert 1e6 <= 8 * math.prod(found["double"]) <= 10e6


def test_xarray_finds_one_chunking(zarrsmith, source, store):
    variables = {"a": ("i2", "time lat lon"), "b": ("f8", "time lat lon"), "land": ("i1", "lat lon")}
    zarrsmith.convert(declare(source, {"time": 6, "lat": 400, "lon": 600}, variables), store)
    found = xr.open_zarr(store).chunks
    assert math.prod(map(len, found.values())) > 1


def test_lengths_for_one_variable_leave_the_others_alone(zarrsmith, source, store):
    variables = {"a": ("f4", "time lat lon"), "b": ("f4", "time lat lon")}
    declare(source, {"time": 3650, "lat": 720, "lon": 1440}, variables)
    assert chunks(zarrsmith, source, store, "--chunks", "a:time=-1")["b"] == chunks(zarrsmith, source, store)["b"]


@pytest.mark.parametrize("grid", [(721, 1440), (3600, 7200), (2041, 4320), (2000, 20000), (9000, 1500)], ids=str)
@pytest.mark.parametrize("steps", [1, 120, 5000])
def test_maps_are_cut_into_near_squares(zarrsmith, source, store, grid, steps):
    declare(source, {"time": steps, "lat": grid[0], "lon": grid[1]}, {"v": ("f4", "time lat lon")})
    _, *tile = chunks(zarrsmith, source, store)["v"]
    assert max(tile) <= 1.5 * min(tile), tile


@pytest.mark.parametrize("grid", [(4, 5), (180, 360), (721, 1440)], ids=str)
@pytest.mark.parametrize("unlimited", [[], ["time"]], ids=["fixed", "unlimited"])
def test_a_growing_cube_is_cut_alike_however_many_files_it_began_with(zarrsmith, tmp_path, store, grid, unlimited):
    lengths, variables = {"time": 1, "lat": grid[0], "lon": grid[1]}, {"v": ("f4", "time lat lon")}
    days = [declare(tmp_path / f"{day}.nc", lengths, variables, unlimited, day) for day in range(20)]
    reports = [zarrsmith.convert(*days[:count], store, "--shards", "auto", "--dry-run") for count in (1, 3, 20)]
    one, three, all_ = [(by_path(it)["v"]["chunks"], by_path(it)["v"]["shards"]) for it in reports]
    assert one == three == all_
    assert one[0][0] >= 16 and 1e6 <= 4 * math.prod(one[0]) <= 5e6
