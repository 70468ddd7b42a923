"""--vars, --drop, --group and --select."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.judge import assert_decodes_alike
from support.sources import add_variable, wave, write_climate
from support.stores import by_path, open_seen


@pytest.fixture
def nested(source):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "x", np.arange(4.0), ["x"])
        for path in ["a", "a/deep", "ab"]:
            group = file.createGroup(path)
            group.title = path
            for name in "uv":
                group.createVariable(name, "f4", ["x"])[:] = wave(4, seed=len(path))
    return source


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        (["--vars", "land"], "land lat lon"),
        (["--vars", "t2m"], "t2m height time time_bnds lat lon"),
        (["--vars", "land,height"], "land height lat lon"),
        (["--vars", "land, height"], "land height lat lon"),
        (["--vars", "land", "--vars", "height", "--drop", "lon"], "land height lat"),
        (["--drop", "t2m,rain"], "land height time time_bnds lat lon"),
    ],
    ids=str,
)
def test_variables_come_with_their_coordinates(zarrsmith, climate, store, options, paths):
    zarrsmith.convert(climate, store, *options)
    assert set(open_seen(store).variables) == set(paths.split())
    assert zarrsmith.json("verify", climate, store)["equal"]


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        (["--group", "a"], "x u v deep/u deep/v"),
        (["--group", "/a/deep/"], "x u v"),
        (["--group", "a", "--drop", "deep"], "x u v"),
        (["--vars", "/a/deep/u"], "x a/deep/u"),
        (["--vars", "u"], "x a/u a/deep/u ab/u"),
        (["--drop", "a"], "x ab/u ab/v"),
    ],
    ids=str,
)
def test_paths_and_groups(zarrsmith, nested, store, options, paths):
    assert by_path(zarrsmith.convert(nested, store, *options)).keys() == set(paths.split())
    assert zarrsmith.json("verify", nested, store)["equal"]


def test_a_group_becomes_the_root(zarrsmith, nested, store):
    zarrsmith.convert(nested, store, "--group", "a/deep")
    seen = open_seen(store)
    assert (seen.title, seen.x.values.tolist()) == ("a/deep", [0, 1, 2, 3])
    np.testing.assert_array_equal(seen.u, wave(4, seed=6))


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize(
    ("options", "slices"),
    [
        (["--select", "time=3:17"], {"time": slice(3, 17)}),
        (["--select", "time=-1", "--select", "lat=:5"], {"time": slice(23, 24), "lat": slice(5)}),
        (["--select", "lat=7:,lon=11:-2", "--chunks", "5,4,3"], {"lat": slice(7, None), "lon": slice(11, -2)}),
    ],
    ids=str,
)
def test_ranges_of_indices(zarrsmith, source, store, file_format, options, slices):
    zarrsmith.convert(write_climate(source, file_format=file_format), store, *options)
    assert_decodes_alike(xr.load_dataset(source).isel(slices), open_seen(store))
    assert zarrsmith.json("verify", source, store)["equal"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--vars", "T2M"], ["climate.nc", "T2M", '"t2m"']),
        (["--drop", "rian"], ["rian", '"rain"']),
        (["--group", "forecast"], ["forecast"]),
        (["--select", "long=0:2"], ["long", '"lon"']),
        (["--select", "time=0:25"], ["time=0:24"]),
        (["--select", "time=5:5"], ["empty"]),
        (["--select", "time=0:10:2"], ["step"]),
        (["--select", "time=2000-01-01"], ["indices"]),
    ],
    ids=str,
)
def test_a_wrong_selection_is_a_usage_error(zarrsmith, climate, store, options, words):
    message = zarrsmith.fails("convert", climate, store, *options, status=2)
    assert [word for word in words if word not in message] == [], message
    assert not store.exists()


def test_a_group_inherits_no_coordinate_of_a_dimension_that_it_shadows(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "x", np.arange(5), ["x"])
        add_variable(file.createGroup("g"), "v", np.arange(3), ["x"])
    zarrsmith.convert(source, store, "--group", "g", "--verify")
    assert list(open_seen(store).variables) == ["v"]


def test_a_coordinate_that_cannot_be_converted_is_not_dropped_silently(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file["time"], file["v"] = np.arange(3, dtype=np.longdouble), np.arange(3)
        file["time"].make_scale()
        file["v"].dims[0].attach_scale(file["time"])
    assert "  time: " in zarrsmith.fails("convert", source, store, "--vars", "v")


@pytest.mark.parametrize(("reference", "meant"), [("../geo/lat", "geo/lat"), ("/lat", "lat"), ("lat", "g/lat")])
def test_references_are_resolved_as_cf_says(zarrsmith, source, store, reference, meant):
    with netCDF4.Dataset(source, "w") as file:
        for path in ("lat", "geo/lat", "g/lat", "g/v"):
            add_variable(file, path, [1.0, 2.0], ["n"])
        file["g/v"].coordinates = reference
    assert by_path(zarrsmith.convert(source, store, "--vars", "g/v")).keys() == {"g/v", meant}


def test_an_empty_list_of_variables_does_not_mean_all(zarrsmith, climate, store):
    assert 'no variable ""' in zarrsmith.fails("convert", climate, store, "--vars", "", status=2)
