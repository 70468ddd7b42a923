"""Series of plain HDF5 files: stacks of frames, tables and ragged rows."""

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from support.rows import TEXT, add_rows, assert_rows, open_tree, random_rows
from support.sources import noise
from support.stores import contents


def write_run(path, number, frames, unlimited=False):
    """As NeXus lays a scan out. Each frame has 4 rows and 6 columns."""
    values = {
        "entry/data/data": noise((frames, 4, 6), "u2", number),
        "entry/data/angle": number + np.arange(frames) / 10,
        "entry/instrument/stamp": 100 * number + np.arange(frames),
        "entry/instrument/count_time": np.full(frames, 0.5) + (frames == 4) * number,
    }
    with h5py.File(path, "w") as file:
        for name, it in values.items():
            file.create_dataset(name, data=it, maxshape=(None, *it.shape[1:]) if unlimited else None)
        file["entry/data/a_mask"], file["entry/instrument/width"] = noise((4, 6), "u1"), np.arange(6)
        file["entry/sample/temperature"], file["entry/title"] = 290.0 + number, f"run {number}"
        file["entry/sample/position"], file["entry/instrument/model"] = np.arange(7) * number, "Eiger"
    per_file = {"entry/sample/temperature": 290.0 + number, "entry/title": f"run {number}"}
    per_file["entry/sample/position"] = np.arange(7) * number
    return values | {name: np.array([it] * frames) for name, it in per_file.items()}


def assert_stacked(store, runs):
    seen = open_tree(store)
    for name in runs[0]:
        assert_array_equal(seen[name], np.concatenate([it[name] for it in runs]), name)
        assert seen[name].dims[0] == seen["entry/data/data"].dims[0]
    assert_array_equal(seen["entry/data/a_mask"], noise((4, 6), "u1"))
    assert seen["entry/data/a_mask"].dims == seen["entry/data/data"].dims[1:]
    assert (seen["entry/instrument/width"].shape, seen["entry/instrument/model"].shape) == ((6,), ())


@pytest.mark.parametrize("unlimited", [False, True])
@pytest.mark.parametrize("lengths", [(5, 5, 2), (4, 4, 4), (4, 6, 1), (3, 4, 6)])
def test_frames_are_joined_and_appended_without_a_name(zarrsmith, store, tmp_path, lengths, unlimited):
    runs = [write_run(tmp_path / f"run_{9 + it}.h5", it, frames, unlimited) for it, frames in enumerate(lengths)]
    zarrsmith.convert("run_9.h5", "run_10.h5", store, "--verify")
    assert_stacked(store, runs[:2])
    zarrsmith.run("append", "run_*.h5", store)
    assert_stacked(store, runs)
    zarrsmith.run("verify", "run_*.h5", store)


def test_a_store_of_one_file_grows_along_its_frames(zarrsmith, store, tmp_path):
    frames = noise((5, 4, 6), "u2")
    for name, part in [("a.h5", frames[:3]), ("b.h5", frames[3:])]:
        with h5py.File(tmp_path / name, "w") as file:
            file["frames"] = part
    zarrsmith.convert("a.h5", store)
    for _ in range(2):
        zarrsmith.run("append", "b.h5", store)
    assert_array_equal(zarr.open_array(store / "frames")[...], frames)
    zarrsmith.run("verify", "a.h5", "b.h5", store)


def test_maps_are_not_taken_for_frames(zarrsmith, store, tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["map"], file["table"] = noise((20, 30), "f4", number), noise((2, 2, 2), "f4")
    assert "--concat" in zarrsmith.fails("convert", "*.h5", store)


def test_spectra_of_unequal_runs_are_joined(zarrsmith, store, tmp_path):
    spectra = noise((7, 50), "f4")
    for number, part in enumerate([spectra[:0], spectra[:3], spectra[3:]]):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["spectra"] = part
    zarrsmith.convert("*.h5", store, "--verify")
    assert_array_equal(zarr.open_array(store / "spectra")[...], spectra)


def test_cubes_on_one_grid_are_not_taken_for_frames(zarrsmith, store, tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["cube"], file["lat"] = noise((5, 6, 7), "f4", number), np.arange(5.0)
            file["lat"].attrs["units"] = "degrees_north"
    assert "--concat" in zarrsmith.fails("convert", "*.h5", store)


def test_logs_are_joined_along_their_rows(zarrsmith, store, tmp_path):
    log = np.array([(it, [it, -it], "x" * it) for it in range(5)], [("t", "f8"), ("uv", "i2", (2,)), ("note", TEXT)])
    rows = random_rows(5)
    for number, part in enumerate([np.s_[:2], np.s_[2:]]):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["log"] = log[part]
            add_rows(file, "pulses", rows[part])
    zarrsmith.convert("*.h5", store, "--verify")
    for name in log.dtype.names:
        assert_array_equal(open_tree(store)["log"][name], log[name])
    assert_rows(store, "pulses", rows)


def write_casts(path, days, width=None, seed=0):
    """The rows of each day, which are the same in every file of that seed."""
    rows = {day: random_rows(width or 1, seed + day) for day in days}
    with h5py.File(path, "w") as file:
        file["time"], file["v"] = np.float64(days), np.float32(days) + seed
        file["time"].attrs["units"] = "days since 2020-01-01"
        file["time"].make_scale()
        shape = (len(days), width) if width else None
        for dataset in [add_rows(file, "casts", [it for day in days for it in rows[day]], shape), file["v"]]:
            dataset.dims[0].attach_scale(file["time"])
    return rows


@pytest.mark.parametrize("width", [None, 7])
def test_samples_go_where_their_rows_do(zarrsmith, store, tmp_path, width):
    rows = write_casts(tmp_path / "a.h5", [5, 1, 3], width) | write_casts(tmp_path / "b.h5", [0, 2, 3, 4], width)
    assert "--overlap" in zarrsmith.fails("convert", "*.h5", store)
    report = zarrsmith.convert("*.h5", store, "--verify", "--overlap", "first")
    assert report["join"]["dimension"] == "time"
    assert_rows(store, "casts", [it for day in range(6) for it in rows[day]], width and (6, width))


def test_rows_are_stacked_along_a_new_dimension_and_leave_gaps_empty(zarrsmith, store, tmp_path):
    members = [write_casts(tmp_path / f"r{it}.h5", [0, 1, 3], seed=10 * it) for it in range(2)]
    zarrsmith.convert(
        "r?.h5", store, "--verify", "--concat", "run,time", "--label", r"run=regex:r(\d)", "--every", "1d"
    )
    rows = [it.get(day, [np.float32([])])[0] for it in members for day in range(4)]
    seen = open_tree(store)
    assert_array_equal(seen["casts"], np.concatenate(rows))
    assert_array_equal(seen["casts_count"].fillna(0), np.reshape([len(it) for it in rows], (2, 4)))


@pytest.mark.parametrize("width", [None, 7])
def test_ragged_rows_are_not_changed_in_place(zarrsmith, store, tmp_path, width):
    rows = write_casts(tmp_path / "a.h5", [0, 1], width) | write_casts(tmp_path / "b.h5", [2], width)
    write_casts(tmp_path / "changed.h5", [1], width, seed=9)
    zarrsmith.convert("a.h5", store)
    before = contents(store)
    assert "to a new store" in zarrsmith.fails("append", "b.h5", store)
    assert "ragged rows" in zarrsmith.fails("update", "changed.h5", store, "--region", "time=1")
    assert contents(store) == before
    zarrsmith.convert(store, "b.h5", "both.zarr", "--verify")
    assert_rows(tmp_path / "both.zarr", "casts", [it for day in range(3) for it in rows[day]], width and (3, width))
    zarrsmith.run("update", "changed.h5", store, "--vars", "v")
    assert list(zarr.open_array(store / "v")[...]) == [0, 10]
