"""`append` and `update` on stores that are rounded, or have a pyramid."""

import numpy as np
import pytest
import xarray as xr

from support.days import CHUNKS, LAYOUTS, rewritten, setting, write_days
from support.levels import assert_means
from support.stores import assert_same_bytes, contents, open_seen

PYRAMID = ["--pyramid", 3, "--chunks", "time=2,lat=2,lon=2", "--chunks", "time:4"]
PYRAMID += ["--chunks", "time_bnds:4,2", "--chunks", "note:4"]
PRECISION = ["--precision", "t2m:abs=0.05"]


def test_new_values_are_rounded_by_the_recorded_budget(zarrsmith, store, tmp_path):
    zarrsmith.convert(write_days(tmp_path / "old.nc", range(4)), store, *CHUNKS, *PRECISION)
    whole = write_days(tmp_path / "whole.nc", range(7))
    report = zarrsmith.json("append", whole, store)
    assert (report["skipped_steps"], report["appended_steps"]) == (4, 3)
    errors = abs(open_seen(store).t2m - xr.load_dataset(whole).t2m)
    assert 0.01 < errors[4:].max() <= 0.05
    assert report["precision"][0]["max_abs_error"] == pytest.approx(float(errors.max()))
    assert zarrsmith.json("update", whole, store)["dirty_chunks"] == 0

    corrected = write_days(tmp_path / "corrected.nc", range(7), setting("t2m", (5, 9, 9), 1.26))
    assert zarrsmith.json("update", corrected, store)["dirty_chunks"] == 1
    assert open_seen(store).t2m[5, 9, 9] == 1.25
    zarrsmith.run("verify", corrected, store)


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), PRECISION], ids=[*LAYOUTS, "rounded"])
def test_a_pyramid_that_grows_and_changes_has_the_bytes_of_a_new_one(zarrsmith, store, tmp_path, layout):
    def correct(file):
        file["t2m"][1, 3:6, 4:7] = 250.0
        file["rain"][4, 9, 11] = 3.0
        file["land"][9, 0:4] = 5
        file["note"][2] = "a longer note than any before"

    zarrsmith.convert(write_days(tmp_path / "old.nc", range(3)), store, *PYRAMID, *layout)
    zarrsmith.run("append", write_days(tmp_path / "new.nc", range(2, 6)), store, "--no-sync")
    whole = write_days(tmp_path / "whole.nc", range(6), correct)
    zarrsmith.run("update", whole, store, "--no-sync")
    assert_means(store, 3, ["t2m"], ["lat", "lon"], atol=0.05 if layout == PRECISION else 1e-4)
    assert open_seen(store, group="2").time.dt.day.values.tolist() == [1, 2, 3, 4, 5, 6]
    zarrsmith.convert(whole, "once.zarr", *PYRAMID, *layout)
    assert_same_bytes(tmp_path / "once.zarr", store)


def test_only_the_tiles_above_an_edit_are_written(zarrsmith, store, tmp_path):
    def correct(file):
        file["t2m"][0, 0, 11] = file["t2m"][0, 9, 0] = 1.0

    zarrsmith.convert(write_days(tmp_path / "old.nc", range(4)), store, *PYRAMID)
    before = contents(store)
    report = zarrsmith.json("update", write_days(tmp_path / "new.nc", range(4), correct), store)
    tiles = {"0": ["0/5", "4/0"], "1": ["0/2", "2/0"], "2": ["0/1", "1/0"]}
    expected = [f"{level}/t2m/c/0/{tile}" for level in tiles for tile in tiles[level]]
    assert (rewritten(before, contents(store)), report["written_objects"]) == (expected, 6)
    assert_means(store, 3, ["t2m"], ["lat", "lon"], atol=1e-4)
    np.testing.assert_array_equal(open_seen(store, group="0").t2m[0, 9, 0], 1.0)


def test_the_map_of_a_pyramid_neither_moves_nor_grows(zarrsmith, store, tmp_path):
    week = write_days(tmp_path / "week.nc", range(7))
    zarrsmith.convert(week, store, *PYRAMID, "--select", "lat=0:8")
    before = contents(store)
    moved = write_days(tmp_path / "moved.nc", range(7), setting("lat", 0, 46))
    assert "cannot move" in zarrsmith.fails("update", moved, store, "--vars", "lat")
    assert "cannot grow" in zarrsmith.fails("append", week, store, "--concat", "lat")
    assert contents(store) == before
