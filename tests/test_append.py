"""`append`, judged by xarray and zarr-python."""

import json
import signal
import time

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from support.days import CHUNKS, CUBE, FILL, LAYOUTS, rewritten, setting, temperatures, write_days
from support.judge import assert_same
from support.sources import add_variable, noise
from support.stores import assert_same_bytes, contents, open_seen


@pytest.fixture
def days(tmp_path):
    """Writes a file of the days from `first` up to `stop`."""
    return lambda first, stop, change=None: write_days(tmp_path / f"days-{first}-{stop}.nc", range(first, stop), change)


@pytest.fixture
def week(zarrsmith, days, store):
    """A store of the days 0 to 6, whose last chunks are partial."""
    zarrsmith.convert(days(0, 7), store, *CHUNKS)
    return store


def append(zarrsmith, *args):
    return zarrsmith.json("append", *args, "--no-sync")


def refused(zarrsmith, store, *args, status=1):
    """The message of an append that must fail and change nothing."""
    before = contents(store)
    message = zarrsmith.fails("append", *args, store, status=status)
    assert contents(store) == before
    return message


@pytest.mark.parametrize("layout", LAYOUTS)
def test_day_by_day_gives_the_bytes_of_one_conversion(zarrsmith, days, store, tmp_path, layout):
    zarrsmith.convert(days(0, 2), store, *CHUNKS, *LAYOUTS[layout])
    for first, stop in [(2, 3), (3, 4), (4, 5), (5, 13), (13, 14)]:
        report = append(zarrsmith, days(first, stop), store)
        assert (report["appended_steps"], report["length"], report["warnings"]) == (stop - first, stop, [])
    assert_same(days(0, 14), store)
    zarrsmith.run("verify", store)
    zarrsmith.convert(days(0, 14), tmp_path / "once.zarr", *CHUNKS, *LAYOUTS[layout])
    assert_same_bytes(tmp_path / "once.zarr", store)


def test_only_the_last_chunks_are_written(zarrsmith, days, week):
    before = contents(week)
    append(zarrsmith, days(7, 8), week)
    assert {key.split("/")[2] for key in rewritten(before, contents(week)) if key.startswith("t2m")} == {"2"}


def test_steps_that_are_there_are_skipped(zarrsmith, days, week):
    before = contents(week)
    assert "Skipped 3 steps" in zarrsmith.run("append", days(2, 5), week).stdout
    assert contents(week) == before
    report = append(zarrsmith, days(9, 10), days(0, 1), days(5, 9), week)
    assert (report["skipped_steps"], report["appended_steps"]) == (3, 3)
    assert_same(days(0, 10), week)


def test_other_values_are_replaced_only_on_request(zarrsmith, days, week):
    corrected = days(4, 6, setting("t2m", (1, 9, 9), 7.0))
    message = refused(zarrsmith, week, corrected, days(7, 8))
    for part in [corrected.name, "t2m", "2000-01-06", "lat=-45", "lon=270", "--replace"]:
        assert part in message
    report = append(zarrsmith, corrected, days(7, 8), week, "--replace")
    assert (report["skipped_steps"], report["replaced_steps"], report["appended_steps"]) == (1, 1, 1)
    assert_same(days(0, 8, setting("t2m", (5, 9, 9), 7.0)), week)


def rename(file):
    file.renameVariable("rain", "snow")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (setting("lat", 3, 1.0), ["lat", "grid"]),
        (setting("land", (0, 0), 5), ["land", "lat=45", "lon=0"]),
        (lambda file: file["t2m"].setncattr("units", "degC"), ["t2m", "degC"]),
        (lambda file: file["time"].setncattr("calendar", "noleap"), ["time", "noleap"]),
        (lambda file: file["time"].setncattr("units", "hours since 2000-01-09"), ["time", "exact"]),
        (lambda file: file["rain"].setncattr("scale_factor", 0.3), ["rain", "exact"]),
        (lambda file: file.renameDimension("lon", "x"), ["dimensions"]),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(zarrsmith, days, week, change, words):
    misfit = days(8, 9, change)
    message = refused(zarrsmith, week, misfit)
    assert all(word in message for word in [misfit.name, *words]), message


def test_the_file_with_an_inexact_value_is_named_among_many(zarrsmith, days, week):
    misfit = days(8, 9, lambda file: file["rain"].setncattr("scale_factor", 0.3))
    assert f"{misfit.name}: variable rain" in refused(zarrsmith, week, days(7, 8), misfit, days(9, 10))


def test_a_source_that_is_damaged_halfway_changes_nothing(zarrsmith, days, week):
    source = days(7, 12)
    with h5py.File(source) as file:
        chunk = file["t2m"].id.get_chunk_info(4)
    with open(source, "r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    assert "t2m" in refused(zarrsmith, week, source)


def test_other_packing_fills_and_time_units_are_expressed_in_the_stores(zarrsmith, days, week, tmp_path):
    with xr.open_dataset(days(7, 9)) as dataset:
        encoding = {
            "rain": {"dtype": "i4", "scale_factor": 0.25, "add_offset": -3.0, "_FillValue": -1},
            "t2m": {"_FillValue": -999.0},
            "time": {"units": "hours since 1999-12-31", "calendar": "standard", "dtype": "f8"},
            "time_bnds": {"units": "hours since 1999-12-31", "calendar": "standard", "dtype": "f8"},
        }
        dataset.to_netcdf(tmp_path / "other.nc", encoding=encoding)
    append(zarrsmith, tmp_path / "other.nc", week)
    assert_same(days(0, 9), week)


def test_a_gap_is_reported_and_cannot_be_filled_later(zarrsmith, days, week):
    assert "between 2000-01-07 and 2000-01-10" in zarrsmith.run("append", days(9, 10), week).stderr
    assert "2000-01-08 is not in" in refused(zarrsmith, week, days(7, 8))


def test_an_absent_variable_is_left_blank(zarrsmith, days, week):
    (warning,) = append(zarrsmith, days(7, 8, rename), week, "--drop", "snow")["warnings"]
    assert "rain is left blank for 2000-01-08" in warning
    assert open_seen(week).rain.isnull().all(["lat", "lon"]).values.tolist() == [False] * 7 + [True]


def test_the_recorded_selection_applies(zarrsmith, days, store):
    zarrsmith.convert(days(0, 5), store, "--vars", "t2m", "--select", "lat=2:7,time=0:3")
    assert append(zarrsmith, days(0, 8), store)["appended_steps"] == 5
    xr.testing.assert_equal(open_seen(store).t2m, xr.load_dataset(days(0, 8)).t2m[:, 2:7])
    zarrsmith.run("verify", days(0, 8), store)


def test_a_dry_run_writes_nothing(zarrsmith, days, week):
    before = contents(week)
    report = append(zarrsmith, days(7, 9), week, "--dry-run")
    assert (report["appended_steps"], report["written_objects"], contents(week)) == (2, 0, before)


def test_frames_without_a_coordinate_are_appended_once(zarrsmith, store, tmp_path):
    frames = noise((7, 4, 4), "u2")
    for name, part in [("a.h5", frames[:4]), ("b.h5", frames[4:])]:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("entry/frames", data=part, maxshape=(None, 4, 4))
            file["other"] = 1
    zarrsmith.convert("a.h5", store, "--group", "entry")
    assert [append(zarrsmith, "b.h5", store)["appended_steps"] for _ in range(2)] == [3, 0]
    append(zarrsmith, "b.h5", store, "--allow-repeats")
    np.testing.assert_array_equal(zarr.open_array(store / "frames"), np.concatenate([frames, frames[4:]]))


def test_files_of_one_step_without_the_dimension(zarrsmith, store, tmp_path):
    for day in range(3):
        with netCDF4.Dataset(tmp_path / f"{day}.nc", "w") as file:
            add_variable(file, "time", 0.0, [], {"units": f"days since 2000-01-0{day + 1}"})
            add_variable(file, "t2m", temperatures([day])[0], CUBE[1:], {"coordinates": "time"})
    zarrsmith.convert("0.nc", "1.nc", store, "--concat", "time")
    assert [append(zarrsmith, "2.nc", store)["appended_steps"] for _ in range(2)] == [1, 0]
    np.testing.assert_array_equal(open_seen(store).t2m, temperatures(range(3)))
    assert open_seen(store).time.dt.day.values.tolist() == [1, 2, 3]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_store_of_another_tool_keeps_its_metadata(zarrsmith, days, store, zarr_format):
    written = xr.load_dataset(days(0, 5)).drop_vars("note").assign_attrs(limit=float("nan"))
    written.t2m.encoding["chunks"] = (3, 4, 5)
    written.to_zarr(store, zarr_format=zarr_format, consolidated=True)
    zarr.open_group(store, use_consolidated=False).create_group("later", attributes={"by": "another tool"})
    append(zarrsmith, days(5, 8), store, "--drop", "note")
    expected = xr.load_dataset(days(0, 8)).drop_vars("note").assign_attrs(limit=float("nan"))
    xr.testing.assert_identical(open_seen(store), expected)
    xr.testing.assert_identical(xr.load_dataset(store, engine="zarr", consolidated=False), expected)
    assert zarr.open_consolidated(store)["later"].attrs["by"] == "another tool"
    assert not [key for key in contents(store) if "zarrsmith" in key]


def test_values_left_beyond_the_edge_do_not_come_back(zarrsmith, store, tmp_path):
    group = zarr.open_group(store, mode="w")
    group.create_array("v", data=np.ones((8, 2), "i2"), chunks=(3, 2), dimension_names=["time", "x"])
    described = json.loads((store / "v/zarr.json").read_text())
    (store / "v/zarr.json").write_text(json.dumps(described | {"shape": [1, 2]}))
    with netCDF4.Dataset(tmp_path / "zeros.nc", "w") as file:
        add_variable(file, "v", np.zeros((4, 2), "i2"), ["time", "x"])
    append(zarrsmith, "zeros.nc", store)
    array = zarr.open_array(store / "v")
    array.resize((6, 2))
    assert array[:, 0].tolist() == [1, 0, 0, 0, 0, 0]


def test_a_partial_chunk_is_checked_before_it_is_completed(zarrsmith, days, week):
    zarr.open_array(week / "rain")[6, 0, 0] = 2
    chunk = week / "t2m/c/2/1/1"
    chunk.write_bytes(chunk.read_bytes()[:20])
    assert "t2m/c/2/1/1" in refused(zarrsmith, week, days(7, 8))
    zarrsmith.run("update", days(6, 7), week, "--region", "time=6", "--vars", "t2m")
    (warning,) = append(zarrsmith, days(7, 8), week)["warnings"]
    assert warning.startswith("rain: 1 of the rewritten chunks had been changed by another tool")
    assert_same(days(0, 8, setting("rain", (6, 0, 0), 2.0)), week)


def test_only_a_finished_store_is_appended_to(zarrsmith, days, store):
    assert "no Zarr store" in zarrsmith.fails("append", days(0, 1), store)
    assert not store.exists()


def write_long(path, days):
    with netCDF4.Dataset(path, "w") as file:
        add_variable(file, "time", np.array(days, "i4"), ["time"], {"units": "days since 2000-01-01"})
        add_variable(file, "t2m", temperatures(days), CUBE, fill_value=FILL)
    return path


@pytest.fixture
def killed(zarrsmith, store, tmp_path):
    """A store of 3 days, and the file whose append was killed among its 9,000 objects."""
    zarrsmith.convert(write_long(tmp_path / "old.nc", range(3)), store, "--chunks", "t2m:2,2,2", "--chunks", "time:8")
    source = write_long(tmp_path / "new.nc", range(3, 600))
    process = zarrsmith.start("append", source, store, "--no-sync")
    while not (store / "t2m/c/3").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    return source


def test_a_killed_append_is_unseen_reported_and_completed(zarrsmith, store, killed, tmp_path):
    assert_same(tmp_path / "old.nc", store)
    assert "unfinished append" in zarrsmith.run("verify", store, status=1).stdout
    assert "append" in zarrsmith.fails("convert", "old.nc", store, "--resume")
    assert "--abandon" in zarrsmith.fails("append", write_long(tmp_path / "later.nc", [600]), store)
    assert append(zarrsmith, killed, store)["earlier_change"] == "repeated"
    zarrsmith.run("verify", store)
    zarrsmith.run("verify", "old.nc", killed, store)


def test_an_abandoned_append_leaves_the_old_bytes(zarrsmith, store, killed, tmp_path):
    assert append(zarrsmith, "old.nc", store, "--abandon")["earlier_change"] == "abandoned"
    zarrsmith.convert("old.nc", "once.zarr", "--chunks", "t2m:2,2,2", "--chunks", "time:8")
    assert_same_bytes(tmp_path / "once.zarr", store)


def test_an_append_stays_inside_its_budget(zarrsmith, store, tmp_path):
    for name, steps in [("a.nc", range(2)), ("b.nc", range(2, 40))]:
        with netCDF4.Dataset(tmp_path / name, "w") as file:
            add_variable(file, "time", np.array(steps), ["time"])
            add_variable(
                file, "v", noise((len(steps), 1024, 1024), "u4", seed=steps[0]), CUBE, chunksizes=(1, 1024, 1024)
            )
    layout = ["--chunks", "v:64,32,32", "--shards", "v:64,512,1024", "--codec", "none"]
    zarrsmith.convert("a.nc", store, *layout)
    assert "--memory" in refused(zarrsmith, store, "b.nc", "--memory", "20MiB")
    assert append(zarrsmith, "b.nc", store, "--memory", "96MiB")["peak_memory_bytes"] <= 96 << 20
    zarrsmith.run("verify", "a.nc", "b.nc", store)
