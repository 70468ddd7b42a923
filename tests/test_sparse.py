"""Work follows what is stored: arrays of terabytes with a few written chunks."""

import re
import shutil

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

from support.stores import by_path, objects

SIDE = 1_000_000
POINTS = {(5, 5): 1, (SIDE - 1, SIDE - 1): 2, (400_003, 700_001): 3}


@pytest.fixture
def vast(source):
    with h5py.File(source, "w") as file:
        v = file.create_dataset("v", (SIDE, SIDE), "f4", chunks=(200, 200), compression="gzip", fillvalue=np.nan)
        v.attrs["_FillValue"] = np.float32("nan")
        for point, value in POINTS.items():
            v[point] = value
    return source


def assert_points(store, points=POINTS):
    array = zarr.open_array(store / "v")
    assert {point: array[point] for point in points} == points
    assert np.isnan(array[6, 6]) and np.isnan(array[200_000, 200_000])
    assert len(objects(store / "v")) == len(points)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--chunks", "70,90"],
        ["--chunks", "source", "--codec", "source"],
        ["--chunks", "300,300", "--shards", "1500,1500"],
        ["--zarr-format", 2, "--reader", "library"],
    ],
    ids=str,
)
def test_only_written_chunks_are_converted_and_verified(zarrsmith, vast, store, options):
    report = zarrsmith.convert(vast, store, "--verify", *options)
    assert not any("slow to write" in it for it in report["warnings"])
    assert report["verified"] and by_path(report)["v"]["objects"] == 3
    assert_points(store)


def test_a_selection_and_a_store_are_sparse_sources_too(zarrsmith, vast, store):
    zarrsmith.convert(vast, "first.zarr", "--chunks", "source")
    zarrsmith.convert("first.zarr", store, "--select", "phony_dim_0=100:", "--chunks", "333,333", "--verify")
    assert_points(store, {(y - 100, x): value for (y, x), value in POINTS.items() if y >= 100})


def test_a_series_of_sparse_files(zarrsmith, tmp_path, store):
    for day in range(2):
        with netCDF4.Dataset(tmp_path / f"{day}.nc", "w") as file:
            for name, length in [("time", None), ("y", SIDE), ("x", SIDE)]:
                file.createDimension(name, length)
            file.createVariable("time", "f8", ["time"]).units = "days since 2020-01-01"
            file["time"][0] = day
            v = file.createVariable("v", "f4", ["time", "y", "x"], chunksizes=(1, 200, 200), fill_value=np.nan)
            v[0, 5000 * day, 7] = day + 1
    zarrsmith.convert("0.nc", "1.nc", store, "--chunks", "2,300,300", "--verify")
    array = zarr.open_array(store / "v")
    np.testing.assert_array_equal([array[:, 0, 7], array[:, 5000, 7]], [[1, np.nan], [np.nan, 2]])
    assert len(objects(store / "v")) == 2


def test_verify_notices_a_stray_chunk_and_a_missing_one(zarrsmith, vast, store):
    zarrsmith.convert(vast, store, "--chunks", "source")
    (store / "v/c/77").mkdir()
    shutil.copy(store / "v/c/0/0", store / "v/c/77/9")
    assert "=15405, phony_dim_1=1805] is 1" in zarrsmith.run("verify", vast, store, status=1).stdout
    (store / "v/c/77/9").unlink()
    zarrsmith.run("verify", vast, store)
    (store / "v/c/0/0").unlink()
    assert "=5, phony_dim_1=5] is " in zarrsmith.run("verify", vast, store, status=1).stdout


def test_unwritten_values_that_are_not_the_fill_value_are_stored(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        v = file.create_dataset("v", (2100, 2100), "f4", chunks=(100, 100), fillvalue=7)
        v.attrs["_FillValue"], v[0, 0] = np.float32(-1), 1
    zarrsmith.convert(source, store, "--chunks", "700,700", "--codec", "blosc-lz4:1", "--verify")
    assert len(objects(store / "v")) == 9 and zarr.open_array(store / "v")[-1, -1] == 7


def test_a_sparse_array_is_staged_sparsely(zarrsmith, source, store):
    """Each written chunk is a band of 8 MB, which narrow chunks would have decoded many times."""
    band = np.arange(2_000_000, dtype="f4").reshape(40, 50_000) % 1000
    with h5py.File(source, "w") as file:
        v = file.create_dataset("v", (SIDE, 50_000), "f4", chunks=band.shape, compression="gzip", fillvalue=np.nan)
        v.attrs["_FillValue"], v[80:120] = np.float32("nan"), band
    options = [source, store, "--chunks", "1000,200", "--codec", "blosc-lz4:1", "--threads", 1]
    advised = re.search(r"--memory (\d+MiB)", zarrsmith.fails("convert", *options, "--memory", "2MB"))[1]
    report = zarrsmith.convert(*options, "--memory", advised)
    assert report["passes"] == 2 and report["scratch_bytes"] < 50e6
    expected = np.full((200, 50_000), np.nan, "f4")
    expected[80:120] = band
    np.testing.assert_array_equal(zarr.open_array(store / "v")[:200], expected)


def test_the_parts_of_a_cluster_share_the_written_chunks(zarrsmith, vast, store):
    zarrsmith.run("plan", vast, store, "--chunks", "source", "--no-sync", "--verify", "--out", "plan.json")
    parts = [zarrsmith.json("run", "plan.json", "--stage", 0, "--part", f"{part}/2") for part in range(2)]
    assert all(1 <= it["tasks"] <= 2 for it in parts)
    zarrsmith.run("finish", "plan.json")
    assert_points(store)
