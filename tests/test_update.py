"""`update`, judged by xarray and zarr-python."""

import json

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from support.days import CHUNKS, CUBE, FILL, LAYOUTS, rewritten, setting, temperatures, write_days
from support.judge import assert_same
from support.sources import add_variable, wave
from support.stores import assert_same_bytes, by_path, contents, open_seen


@pytest.fixture
def week(zarrsmith, store, tmp_path):
    zarrsmith.convert(write_days(tmp_path / "week.nc", range(7)), store, *CHUNKS)
    return store


def update(zarrsmith, *args):
    return zarrsmith.json("update", *args, "--no-sync")


def refused(zarrsmith, store, *args, status=1):
    """The message of an update that must fail and change nothing."""
    before = contents(store)
    message = zarrsmith.fails("update", *args, store, status=status)
    assert contents(store) == before
    return message


def write_map(path, values):
    with netCDF4.Dataset(path, "w") as file:
        add_variable(file, "v", values, ["y", "x"])
    return path


def counts(report):
    return report["candidate_chunks"], report["dirty_chunks"], report["total_chunks"]


@pytest.mark.parametrize("shape", ["whole", "whole with region", "region"])
def test_an_edit_across_a_chunk_edge_dirties_two_of_sixteen(zarrsmith, store, source, shape):
    values = wave((2048, 2048))
    zarrsmith.convert(write_map(source, values), store, "--chunks", "512,512")
    before = contents(store)
    values[600:640, 1000:1050] += 1
    write_map(source, values[600:640, 1000:1050] if shape == "region" else values)
    region = [] if shape == "whole" else ["--region", "y=600:640,x=1000:1050"]
    assert counts(update(zarrsmith, source, store, *region)) == (2 if region else 16, 2, 16)
    assert rewritten(before, contents(store)) == ["v/c/1/1", "v/c/1/2"]
    np.testing.assert_array_equal(zarr.open_array(store / "v"), values)
    assert "0 chunks of 16" in zarrsmith.run("update", source, store, *region).stdout
    zarrsmith.run("verify", store)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_updated_store_has_the_bytes_of_a_new_one(zarrsmith, store, tmp_path, layout):
    def correct(file):
        file["t2m"][0, 0, 0] = 3.0
        file["t2m"][3:, 8:, 10:] = FILL
        file["rain"][6, 5, 5] = 1
        file["note"][5] = "a much longer note than before"

    zarrsmith.convert(write_days(tmp_path / "old.nc", range(7)), store, *CHUNKS, *LAYOUTS[layout])
    new = write_days(tmp_path / "new.nc", range(7), correct)
    dirty = {path: array["dirty_chunks"] for path, array in by_path(update(zarrsmith, new, store)).items()}
    assert {path: count for path, count in dirty.items() if count} == {"t2m": 3, "rain": 1, "note": 1}
    assert_same(new, store)
    zarrsmith.convert(new, tmp_path / "once.zarr", *CHUNKS, *LAYOUTS[layout])
    assert_same_bytes(tmp_path / "once.zarr", store)


def test_nothing_outside_the_region_changes(zarrsmith, week, tmp_path):
    def correct(file):
        file["t2m"][:] = 5.0
        file["land"][:] = 7

    update(zarrsmith, write_days(tmp_path / "new.nc", range(7), correct), week, "--region", "time=-2:")
    expected = write_days(tmp_path / "expected.nc", range(7), setting("t2m", slice(5, 7), 5.0))
    assert_same(expected, week)


def test_untouched_chunks_of_a_shard_are_copied_without_decoding(zarrsmith, store, source):
    values = wave((8, 8))
    zarrsmith.convert(write_map(source, values), store, "--chunks", "4,4", "--shards", "8,8", "--codec", "gzip")
    shard = store / "v/c/0/0"
    shard.write_bytes(b"no gzip!" + shard.read_bytes()[8:])
    values[7, 7] = -1
    assert counts(update(zarrsmith, write_map(source, values), store, "--region", "y=7,x=7")) == (1, 1, 4)
    assert shard.read_bytes().startswith(b"no gzip!")
    assert "v/c/0/0" in zarrsmith.run("verify", store, status=1).stdout
    assert "damaged" in refused(zarrsmith, store, source, "--region", "y=0,x=0")
    assert counts(update(zarrsmith, source, store)) == (4, 1, 4)
    zarrsmith.run("verify", store)
    np.testing.assert_array_equal(zarr.open_array(store / "v"), values)


def test_the_bytes_of_another_encoder_do_not_make_a_chunk_dirty(zarrsmith, store, source):
    values = wave((9, 9))
    options = {"chunks": (4, 4), "compressors": zarr.codecs.GzipCodec(level=5), "dimension_names": ["y", "x"]}
    zarr.open_group(store, mode="w").create_array("v", data=values, **options)
    zarrsmith.run("manifest", store)
    values[8, 8] = 0
    assert counts(update(zarrsmith, write_map(source, values), store)) == (9, 1, 9)
    np.testing.assert_array_equal(zarr.open_array(store / "v"), values)
    zarrsmith.run("verify", store)


def test_an_edit_behind_the_manifests_back_is_found(zarrsmith, week, tmp_path):
    zarr.open_array(week / "t2m")[6, 9, 9] = 0
    assert update(zarrsmith, "week.nc", week)["dirty_chunks"] == 1
    assert_same(tmp_path / "week.nc", week)


@pytest.mark.parametrize(
    ("old", "new", "word"), [('"clevel": 1', '"clevel": 2', "codec"), ("        4,", "        2,", "grid")]
)
def test_a_grid_or_codec_other_than_the_manifests_is_an_error(zarrsmith, week, old, new, word):
    document = week / "t2m/zarr.json"
    document.write_text(document.read_text().replace(old, new))
    assert f"{word} differs from the manifest" in refused(zarrsmith, week, "week.nc")


def test_a_source_of_another_time_or_shape_is_refused(zarrsmith, week, tmp_path):
    day = write_days(tmp_path / "day.nc", [4], setting("t2m", 0, 1.0))
    assert "2000-01-09" in refused(zarrsmith, week, write_days(tmp_path / "later.nc", [4, 8]))
    assert "2000-01-05" in refused(zarrsmith, week, day, "--region", "time=3")
    assert "time=0:7" in refused(zarrsmith, week, day, "--region", "time=7", status=2)
    assert '"time"' in refused(zarrsmith, week, day, "--region", "tme=4", status=2)
    assert "twice" in refused(zarrsmith, week, day, "--region", "time=4,time=4", status=2)
    assert "no variable" in refused(zarrsmith, week, write_map(tmp_path / "map.nc", wave((2, 2))))
    update(zarrsmith, day, week, "--region", "time=4")
    assert_same(write_days(tmp_path / "expected.nc", range(7), setting("t2m", 4, 1.0)), week)


def test_a_coordinate_is_replaced_only_by_name(zarrsmith, week, tmp_path):
    moved = write_days(tmp_path / "moved.nc", range(7), setting("lat", 0, 46))
    assert "--vars" in refused(zarrsmith, week, moved, "--vars", "t2m")
    update(zarrsmith, moved, week, "--vars", "lat")
    assert_same(moved, week)


def test_several_files_and_a_bare_map_of_one_step(zarrsmith, week, tmp_path):
    files = [write_days(tmp_path / f"{day}.nc", [day], setting("t2m", 0, day)) for day in (3, 2)]
    update(zarrsmith, *files, week, "--region", "time=2:4")
    with netCDF4.Dataset(tmp_path / "bare.nc", "w") as file:
        add_variable(file, "t2m", np.full((10, 12), np.nan), CUBE[1:])
    update(zarrsmith, "bare.nc", week, "--region", "time=6")
    expected = temperatures(range(7))
    expected[2], expected[3], expected[6] = 2, 3, FILL
    np.testing.assert_array_equal(zarr.open_array(week / "t2m"), expected)


def test_values_are_packed_exactly_or_refused(zarrsmith, week, tmp_path):
    def write(value):
        xr.Dataset({"rain": (CUBE, np.full((1, 1, 2), value))}).to_netcdf(tmp_path / "patch.nc")
        return ["patch.nc", "--region", "time=1,lat=2,lon=4:6"]

    assert "2.25" in refused(zarrsmith, week, *write(2.25))
    update(zarrsmith, *write(2.5), week)
    assert open_seen(week).rain[1, 2, 4:6].values.tolist() == [2.5, 2.5]


def test_the_recorded_selection_applies_to_a_source_that_is_not_cut_yet(zarrsmith, store, tmp_path):
    zarrsmith.convert(write_days(tmp_path / "old.nc", range(7)), store, "--drop", "rain", "--select", "lat=5:")
    new = write_days(tmp_path / "new.nc", range(7), setting("t2m", (0, 6, 0), 1.0))
    report = update(zarrsmith, new, store)
    assert (report["dirty_chunks"], report["warnings"]) == (1, [])
    zarrsmith.run("verify", new, store)


def test_a_dry_run_counts_and_writes_nothing(zarrsmith, week, tmp_path):
    before = contents(week)
    new = write_days(tmp_path / "new.nc", range(7), setting("t2m", (0, 9, 9), 1.0))
    assert (update(zarrsmith, new, week, "--dry-run")["dirty_chunks"], contents(week)) == (1, before)


def test_a_codec_that_we_do_not_write_is_refused(zarrsmith, store, source):
    options = {"compressors": zarr.codecs.Crc32cCodec(), "dimension_names": ["y", "x"]}
    zarr.open_group(store, mode="w").create_array("v", data=wave((4, 4)), **options)
    assert "crc32c" in refused(zarrsmith, store, write_map(source, wave((4, 4), seed=1)))


def test_keys_and_fill_value_of_another_tool_are_kept(zarrsmith, store, source):
    options = {"chunks": (2, 2), "fill_value": 7, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    options |= {"dimension_names": ["y", "x"]}
    zarr.open_group(store, mode="w").create_array("v", data=np.ones((2, 4), "i4"), **options)
    described = json.loads((store / "v/zarr.json").read_text())
    values = np.array([[0, 0, 7, 7]] * 2, "i4")
    update(zarrsmith, write_map(source, values), store)
    np.testing.assert_array_equal(zarr.open_array(store / "v"), values)
    assert set(contents(store / "v")) == {"zarr.json", "0/0"}
    assert json.loads((store / "v/zarr.json").read_text()) == described
