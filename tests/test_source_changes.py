"""A source that is damaged, half changed or changing stops the run, and gives no fill in place of values."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from support.days import CHUNKS, LAYOUTS, write_days
from support.stores import contents
from support.web import FileServer

pytestmark = pytest.mark.filterwarnings("ignore")
COPYING = ["--chunks", "source", "--codec", "source"]


def week(zarrsmith, name, *options, days=range(7)):
    zarrsmith.convert(write_days(zarrsmith.folder / f"{name}.nc", days), name, *CHUNKS, *options)
    return zarrsmith.folder / name


def foreign(path, days, value):
    """A store by xarray, without a manifest, with a chunk for each day."""
    maps = np.full((len(days), 4, 5), value, "f4")
    time = ("time", list(days), {"units": "days since 2000-01-01"})
    encoding = {"v": {"chunks": (1, 4, 5), "compressors": None}}
    xr.Dataset({"v": (("time", "y", "x"), maps)}, {"time": time}).to_zarr(path, encoding=encoding)
    return path


def alter(array):
    zarr.open_array(array)[4, 5, 6] = 1.5


def fill_in(array):
    zarr.open_array(array)[0, 0, 0] = 7


def lose(array):
    max(it for it in array.glob("[c0-9]*/**/*" if (array / "c").exists() else "[0-9]*") if it.is_file()).unlink()


def resize(array):
    zarr.open_array(array).resize((7, 10, 13))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("change", [alter, fill_in, lose])
def test_a_chunk_that_departs_from_the_manifest_stops_both_paths(zarrsmith, store, layout, change):
    source = week(zarrsmith, "in.zarr", *LAYOUTS[layout])
    change(source / "t2m")
    for options in ([], COPYING):
        message = zarrsmith.fails("convert", source, store, "--no-sync", "--overwrite", *options)
        assert all(it in message for it in ("in.zarr", "t2m", "manifest --overwrite", "--ignore-manifest"))
    zarrsmith.convert(source, store, "--overwrite", "--drop", "t2m")


@pytest.mark.parametrize("change", [alter, resize])
def test_both_remedies_take_a_deliberate_change(zarrsmith, store, change):
    source = week(zarrsmith, "in.zarr")
    change(source / "t2m")
    only = ["--vars", "t2m", "--drop", "lon", "--overwrite"]
    assert "manifest" in zarrsmith.fails("convert", source, store, *only)
    zarrsmith.convert(source, store, *only, "--ignore-manifest", "--verify")
    np.testing.assert_array_equal(zarr.open_array(store / "t2m"), zarr.open_array(source / "t2m"))
    zarrsmith.run("manifest", source, "--overwrite", "--no-sync")
    zarrsmith.convert(source, store, *only, "--verify")


def test_a_lost_chunk_stops_a_join_an_append_and_a_level(zarrsmith, store):
    first, second = week(zarrsmith, "a.zarr"), week(zarrsmith, "b.zarr", days=range(7, 14))
    lose(second / "t2m")
    assert "b.zarr" in zarrsmith.fails("convert", first, second, store)
    before = contents(first)
    assert "b.zarr" in zarrsmith.fails("append", second, first)
    assert contents(first) == before
    zarrsmith.convert("a.zarr.nc", "levels.zarr", "--pyramid", 2)
    lose(zarrsmith.folder / "levels.zarr/1/t2m")
    assert "is missing" in zarrsmith.fails("convert", "levels.zarr/1", "level.zarr")
    assert "is missing" in zarrsmith.fails("convert", "levels.zarr/1/t2m", "array.zarr")


@pytest.mark.parametrize("lost", ["land", "t2m", "t2m/.zarrsmith-manifest.json"])
def test_a_lost_array_or_manifest_is_named(zarrsmith, store, lost):
    path = week(zarrsmith, "in.zarr") / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    message = zarrsmith.fails("convert", "in.zarr", store)
    assert lost.split("/")[0] in message and "--ignore-manifest" in message


@pytest.mark.parametrize("inside", ["", "0", "1/t2m"])
def test_an_unfinished_change_stops_every_part_of_the_store(zarrsmith, store, inside):
    zarrsmith.convert(write_days(zarrsmith.folder / "a.nc", range(2)), "in.zarr", "--pyramid", 2)
    (zarrsmith.folder / "in.zarr/.zarrsmith").mkdir()
    (zarrsmith.folder / "in.zarr/.zarrsmith/unfinished.json").write_text("{}")
    (zarrsmith.folder / "in.zarr/.zarrsmith/change.json").write_text('{"version": 1, "kind": "update"}')
    for options in ([], ["--ignore-manifest"]):
        assert "unfinished update" in zarrsmith.fails("convert", f"in.zarr/{inside}", store, *options)


@pytest.mark.parametrize(("folder", "is_link"), [("v", True), ("v/c", True), ("v/c/1", True), ("v/c", False)])
def test_a_folder_that_leads_nowhere_is_no_fill(zarrsmith, store, tmp_path, folder, is_link):
    path = foreign(tmp_path / "in.zarr", range(3), 1) / folder
    shutil.rmtree(path)
    path.symlink_to(tmp_path / "unmounted") if is_link else path.write_text("../unmounted")
    assert ("a link to nothing" if is_link else "is a file") in zarrsmith.fails("convert", "in.zarr", store)


@pytest.mark.parametrize("change", ["removed", "rewritten"])
@pytest.mark.parametrize("command", ["join", "select", "update"])
def test_a_change_in_a_bucket_fails_the_read(zarrsmith, tmp_path, store, bucket, proxy, command, change):
    bucket.put(contents(foreign(tmp_path / "new.zarr", range(4), 2)), "new.zarr")
    old = foreign(tmp_path / "old.zarr", range(4) if command == "update" else [4], 1)

    def meddle(request):
        if request.path.endswith("new.zarr/v/c/3/0/0"):
            proxy.fault = lambda _: None
            if change == "removed":
                bucket.files.rm_file(f"{bucket.name}/new.zarr/v/c/3/0/0")
            else:
                bucket.put({"v/c/3/0/0": bytes(80)}, "new.zarr")

    proxy.fault, url, before = meddle, f"{bucket.url}/new.zarr", contents(old)
    arguments = {
        "join": ["convert", url, old, store],
        "select": ["convert", url, store, "--select", "x=1:3", "--precision", "bits=8"],
        "update": ["update", url, old],
    }
    assert "changed while it was read" in zarrsmith.fails(*arguments[command])
    assert contents(old) == before and not (store / "zarr.json").exists()


def test_a_remote_file_that_is_replaced_after_its_download_fails_a_join(zarrsmith, tmp_path, store):
    first = write_days(tmp_path / "a.nc", [0])
    write_days(tmp_path / "b.nc", [1])
    with FileServer(tmp_path) as web:
        web.refuse = lambda request: first.touch() if request.method == "HEAD" else None
        message = zarrsmith.fails("convert", f"{web.url}/a.nc", f"{web.url}/b.nc", store)
    assert "a.nc: changed while it was read" in message


def test_a_sparse_store_costs_what_it_holds_and_still_misses_a_lost_chunk(zarrsmith, store, tmp_path):
    shape = (1_000_000, 1_000_000)
    array = zarr.open_group(tmp_path / "in.zarr").create_array("v", shape=shape, chunks=(100, 100), dtype="f4")
    array[5, 5], array[-1, -1] = 1, 2
    options = ["--chunks", "source", "--overwrite"]
    zarrsmith.run("manifest", "in.zarr", "--no-sync")
    zarrsmith.convert("in.zarr", store, *options, "--verify", timeout=60)
    assert [zarr.open_array(store / "v")[it, it] for it in (5, 500, -1)] == [1, 0, 2]
    lose(tmp_path / "in.zarr/v")
    assert "is missing" in zarrsmith.fails("convert", "in.zarr", store, *options, timeout=60)
