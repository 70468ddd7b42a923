"""`advise` for the clients that people use: with and without their Python, and what it says beside the layout."""

import math
import sys

import netCDF4
import pytest

from support.sources import add_variable, wave, write_climate

ONE_CODEC = ("--codec", "blosc-zstd:1")
ESTIMATED = ("--no-python", *ONE_CODEC)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """1 GB in its shape, of which little is written."""
    path = tmp_path_factory.mktemp("advise") / "large.nc"
    with netCDF4.Dataset(path, "w") as file:
        names = [file.createDimension(*it).name for it in [("time", 240), ("lat", 721), ("lon", 1440)]]
        file.createVariable("v", "f4", names, chunksizes=(1, 721, 1440))[30] = wave((721, 1440))
    return path


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    return write_climate(tmp_path_factory.mktemp("advise") / "cube.nc", (48, 90, 120))


def python_with(folder, name, text):
    """Our Python, in which the package `name` is replaced by that source."""
    (folder / f"{name}.py").write_text(text)
    (folder / "python").write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" "$@"\n')
    (folder / "python").chmod(0o755)
    return folder / "python"


def test_the_default_is_xarray_which_gets_larger_chunks_than_the_native_client(zarrsmith, large):
    options = ("advise", large, "--zarr-format", 2, "--max-objects", 30_000, *ESTIMATED)
    default, native = zarrsmith.json(*options), zarrsmith.json(*options, "--client", "native")
    assert (default["client"], default["measured"]) == ("xarray", False)
    assert (native["client"], native["measured"]) == ("native", True)
    assert math.prod(default["chunks"]) > 2 * math.prod(native["chunks"])


@pytest.mark.parametrize(("client", "storage"), [("xarray", "disk"), ("dask", "s3"), ("tensorstore", "disk")])
def test_the_finalists_are_timed_in_the_users_python(zarrsmith, cube, tmp_path, client, storage):
    options = ("--client", client, "--storage", storage, "--python", sys.executable, "--scratch", tmp_path / "work")
    advice = zarrsmith.json("advise", cube, "--mix", "timeseries,mean_map:4,append", *ONE_CODEC, *options)
    assert advice["measured"] and client in advice["client_version"]
    assert storage == "disk" or all(it["latency_ms"] > 20 for it in advice["layouts"])
    assert list((tmp_path / "work").iterdir()) == []


def test_the_times_are_those_of_that_python_on_the_real_values_at_the_real_shape(zarrsmith, source, tmp_path):
    """Its zarr-python is made to note each array and missing chunk, and to dawdle. The variable exceeds the sample."""
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "v", wave((80, 400, 600)), ["time", "lat", "lon"])
    hook = f"""
import time, zarr
read = zarr.Array.__getitem__
def dawdle(self, key):
    time.sleep(0.03)
    values = read(self, key)
    print(self.shape, bool((values != self.fill_value).mean() > 0.9), file=open({str(tmp_path / "log")!r}, "a"))
    return values
zarr.Array.__getitem__ = dawdle
"""
    python = python_with(tmp_path, "sitecustomize", hook)
    advice = zarrsmith.json("advise", source, "--client", "zarr", "--python", python, *ONE_CODEC)
    assert math.prod(advice["sample_shape"]) < math.prod(advice["shape"])
    assert all(it["latency_ms"] > 25 for layout in advice["layouts"] for it in layout["workloads"])
    seen = {it for it in (tmp_path / "log").read_text().splitlines() if it.count(",") == 2}
    assert "(80, 400, 600) True" in seen and "(80, 400, 600) False" not in seen


def test_a_python_without_the_client_gives_estimates_and_says_why(zarrsmith, cube, tmp_path):
    broken = python_with(tmp_path, "xarray", "raise ModuleNotFoundError('none here', name='xarray')")
    for python, cause in [(broken, "xarray"), (tmp_path / "absent", "absent")]:
        done = zarrsmith.run("advise", cube, "--python", python, *ONE_CODEC)
        assert "times are estimates" in done.stderr and cause in done.stderr
        assert "estimated for the client xarray" in done.stdout
        assert done.stdout.splitlines()[-1].startswith("zarrsmith convert ")


def test_a_small_file_gets_plain_advice_and_auto_is_called_good_enough(zarrsmith, climate):
    for client in ("xarray", "dask"):
        advice = zarrsmith.json("advise", climate, "--client", client, "--no-python")
        assert (advice["shards"], advice["objects"], advice["two_stores"]) == (None, 1, None)
        assert (advice["codec"], advice["shuffle"]) == ("blosc-zstd:1", "byte")
        assert advice["auto_is_enough"] and "auto is good enough" in advice["remarks"][0]


def test_it_names_the_readers_that_it_shuts_out(zarrsmith, large, cube):
    def shut_out(*options, source=cube):
        return zarrsmith.json("advise", source, "--mix", "timeseries", "--no-python", *options)["shuts_out"]

    assert shut_out(*ONE_CODEC, "--max-objects", 2, source=large) == ["GDAL before 3.13", "netCDF-C", "zarr-python 2"]
    assert shut_out(*ONE_CODEC) == ["netCDF-C", "zarr-python 2"]
    assert shut_out("--zarr-format", 2, "--codec", "gzip:1") == ["netCDF-C"]
    assert shut_out("--zarr-format", 2, *ONE_CODEC) == []


def test_maps_and_series_of_a_large_cube_are_offered_two_stores(zarrsmith, large):
    advice = zarrsmith.json("advise", large, "--client", "dask", *ESTIMATED)
    two = advice["two_stores"]
    layouts = [advice["layouts"][it] for it in two["layouts"]]
    assert {it["reason"] for it in layouts} == {"for timeseries alone", "for map alone"}
    assert advice["shards"] is None and 3 * two["latency_ms"] <= advice["layouts"][0]["latency_ms"]
    assert any(it.startswith("Two stores") for it in advice["remarks"])


def test_a_month_costs_its_storage_and_its_requests(zarrsmith, cube):
    options = ("advise", cube, "--storage", "s3", "--queries-per-month", "5e7", *ESTIMATED)
    best = zarrsmith.json(*options)["layouts"][0]
    requests = sum(it["requests"] for it in best["workloads"]) / 2
    assert best["usd_per_month"] == pytest.approx(best["stored_bytes"] / 1e9 * 0.023 + 5e7 * requests * 0.0004 / 1000)
    assert "for 50M queries" in zarrsmith.run(*options).stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--client", "pandas"], "tensorstore"),
        (["--queries-per-month", "9"], "--storage s3"),
        (["--queries-per-month", "nan", "--storage", "s3"], "from 0"),
    ],
)
def test_wrong_usage_names_its_cause(zarrsmith, climate, options, cause):
    assert cause in zarrsmith.fails("advise", climate, *options, status=2)
