"""The attributes that zarrsmith adds to a store: xarray can save them, and they say nothing stale or private."""

import json

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from support.days import write_days
from support.stores import contents, open_seen

pytestmark = pytest.mark.filterwarnings("ignore:endian-ness of dtype", "ignore:Consolidated metadata is currently")
FORMATS = pytest.mark.parametrize("zarr_format", [2, 3])


def findings(store, name="zarrsmith_notes"):
    return json.loads(zarr.open_group(store, mode="r").attrs.get(name, "[]"))


def write_series(folder):
    """Days with a gap between them, which earns a note."""
    folder.mkdir()
    for days in ([0, 1, 2], [3, 4], [7, 8]):
        write_days(folder / f"{days[0]}.nc", days)
    return folder


def write_unreadable(path):
    """A file with a variable that has to be left out."""
    with h5py.File(path, "w") as file:
        file["kept"] = np.arange(4.0)
        file.create_dataset("lost", (4,), "i4", external=[("nowhere.bin", 0, 16)])
    return path


def assert_xarray_saves(store):
    saved = store.with_suffix(".nc")
    with xr.open_zarr(store) as dataset:
        dataset.to_netcdf(saved)
    xr.testing.assert_equal(xr.load_dataset(saved), open_seen(store))
    return saved


@FORMATS
def test_xarray_saves_a_series_before_and_after_an_append(zarrsmith, tmp_path, store, zarr_format):
    zarrsmith.convert(write_series(tmp_path / "in"), store, "--zarr-format", zarr_format, "--precision", "t2m:bits=8")
    assert any(note["path"] == "time" and "gap" in note["reason"] for note in findings(store))
    assert_xarray_saves(store)
    zarrsmith.run("append", write_days(tmp_path / "next.nc", [9]), store)
    assert open_seen(store).sizes["time"] == 8
    assert_xarray_saves(store)


@FORMATS
def test_xarray_saves_a_store_that_lacks_a_variable(zarrsmith, source, store, zarr_format):
    zarrsmith.convert(write_unreadable(source), store, "--zarr-format", zarr_format, "--skip-unsupported")
    assert [it["path"] for it in findings(store, "zarrsmith_skipped")] == ["lost"]
    assert_xarray_saves(store)


@FORMATS
def test_an_append_turns_the_list_of_an_old_store_into_text(zarrsmith, tmp_path, store, zarr_format):
    zarrsmith.convert(write_series(tmp_path / "in"), store, "--zarr-format", zarr_format)
    notes = findings(store)
    zarr.open_group(store).attrs["zarrsmith_notes"] = notes
    zarr.consolidate_metadata(store)
    zarrsmith.run("append", write_days(tmp_path / "next.nc", [9]), store)
    assert findings(store) == notes != []
    assert_xarray_saves(store)


@pytest.mark.parametrize("through_netcdf", [False, True])
def test_a_copy_does_not_repeat_the_notes_of_its_source(zarrsmith, tmp_path, store, through_netcdf):
    zarrsmith.convert(write_series(tmp_path / "in"), store)
    source = assert_xarray_saves(store) if through_netcdf else store
    report = zarrsmith.convert(source, "copy.zarr", "--select", "time=0:3", "--verify")
    assert [warning for warning in report["warnings"] if "gap" in warning] == []
    assert "gap" not in str(open_seen(tmp_path / "copy.zarr").attrs)


def test_every_copy_says_what_the_first_conversion_left_out(zarrsmith, tmp_path, source):
    zarrsmith.convert(write_unreadable(source), "0.zarr", "--skip-unsupported")
    for copy in (1, 2):
        zarrsmith.convert(f"{copy - 1}.zarr", f"{copy}.zarr", "--verify")
        [note] = findings(tmp_path / f"{copy}.zarr")
        assert note["path"] == "lost" and note["reason"].count("left out of the source") == 1


def test_a_store_does_not_depend_on_where_its_sources_lie(zarrsmith, tmp_path):
    for name in ("first", "second"):
        series = write_series(tmp_path / name)
        zarrsmith.convert(series, f"{name}.zarr/series")
        zarrsmith.run("append", write_days(series / "9.nc", [9]), f"{name}.zarr/series")
        members = [write_days(series / f"member{number}.nc", [0, 1]) for number in (2, 1)]
        zarrsmith.convert(*members, f"{name}.zarr/stack", "--concat", "member")
        zarrsmith.convert(write_unreadable(series / "a.h5"), f"{name}.zarr/part", "--skip-unsupported")
    first, second = contents(tmp_path / "first.zarr"), contents(tmp_path / "second.zarr")
    assert [key for key in first if first[key] != second[key] or bytes(tmp_path) in first[key]] == []
