"""Another tool changes one of our stores: `diff`, `sync`, `verify` and `append` still give the right answer."""

import os
import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from support.binary import metered
from support.days import CHUNKS, LAYOUTS, write_days
from support.stores import assert_same_bytes, contents
from support.web import FileServer

pytestmark = pytest.mark.filterwarnings("ignore")
RAW = [*CHUNKS, "--codec", "none"]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def twins(zarrsmith, tmp_path):
    """A store of a week without compression, and its copy."""
    zarrsmith.convert(write_days(tmp_path / "week.nc", range(7)), "a.zarr", *RAW)
    zarrsmith.run("sync", "a.zarr", "b.zarr", "--no-sync")
    return tmp_path / "a.zarr", tmp_path / "b.zarr"


def values(store):
    return {name: it[...].tolist() for name, it in zarr.open_group(store, mode="r", use_consolidated=False).arrays()}


def rewrite(store):
    zarr.open_array(store / "t2m")[4, 5, 6] = 1.5


def fill_in(store):
    zarr.open_array(store / "t2m")[0, 0, 0] = 7


def blank(store):
    array = zarr.open_array(store / "t2m")
    array[3:6, 4:8, 5:10] = array.fill_value
    assert not (store / "t2m/c/1/1/1").exists()


def add_array(store):
    xr.Dataset({"area": (("lat", "lon"), np.ones((10, 12)))}).to_zarr(store, mode="a")


def remove_array(store):
    del zarr.open_group(store, use_consolidated=False)["rain"]


def lengthen(store):
    zarr.open_array(store / "t2m").append(np.ones((3, 10, 12), "f4"))


def shorten(store):
    zarr.open_array(store / "t2m").resize((3, 10, 12))


def recreate(store):
    zarr.create_array(store / "rain", data=np.ones((7, 10, 12), "f8"), chunks=(2, 10, 12), overwrite=True)


EDITS = [rewrite, fill_in, blank, add_array, remove_array, lengthen, shorten, recreate]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_shows_in_diff_and_verify(zarrsmith, twins, edit):
    edit(twins[0])
    before = contents(twins[0])
    assert not zarrsmith.json("diff", *twins, status=1)["equal"]
    assert not zarrsmith.json("diff", *twins[::-1], status=1)["equal"]
    assert not zarrsmith.json("verify", twins[0], status=1)["intact"]
    assert contents(twins[0]) == before
    edit(twins[1])
    assert zarrsmith.json("diff", *twins)["equal"]


@pytest.mark.parametrize("edit", [it for it in EDITS if it is not add_array])
def test_sync_copies_an_edit_that_may_be_damage_only_when_told(zarrsmith, twins, edit):
    edit(twins[0])
    before = contents(twins[1])
    message = zarrsmith.fails("sync", *twins, "--overwrite")
    assert "manifest --overwrite" in message and "--ignore-manifest" in message
    assert contents(twins[1]) == before
    zarrsmith.run("sync", *twins, "--overwrite", "--ignore-manifest", "--no-sync")
    assert values(twins[1]) == values(twins[0])
    zarrsmith.run("verify", twins[1])


def test_sync_copies_an_added_array_also_after_an_append(zarrsmith, twins, tmp_path):
    add_array(twins[0])
    zarrsmith.run("append", write_days(tmp_path / "day.nc", [7]), twins[0], "--no-sync")
    zarrsmith.run("sync", *twins, "--no-sync")
    assert (xr.open_zarr(twins[1]).area == 1).all() and values(twins[1]) == values(twins[0])
    zarrsmith.run("verify", twins[1])
    assert zarrsmith.json("sync", *twins)["up_to_date"]


@pytest.mark.parametrize("edit", EDITS)
def test_sync_repairs_its_destination_and_asks_before_it_loses_anything(zarrsmith, twins, edit):
    edit(twins[1])
    if loses := edit in (add_array, lengthen, recreate):
        before = contents(twins[1])
        assert "--overwrite" in zarrsmith.fails("sync", *twins)
        assert contents(twins[1]) == before
    options = ["--overwrite"] * loses
    planned = zarrsmith.json("sync", *twins, *options, "--dry-run")
    done = zarrsmith.json("sync", *twins, *options, "--no-sync")
    assert not done["up_to_date"] and planned["copied_objects"] == done["copied_objects"]
    assert_same_bytes(*twins)


def test_chunks_behind_a_link_to_nothing_are_not_taken_for_omitted(zarrsmith, twins):
    shutil.rmtree(twins[0] / "t2m/c/1")
    (twins[0] / "t2m/c/1").symlink_to("unmounted")
    assert "t2m/c/1: is a link to nothing" in zarrsmith.fails("sync", *twins, "--ignore-manifest")
    assert "t2m/c/1: is a link to nothing" in zarrsmith.fails("manifest", twins[0], "--overwrite")


def test_swapped_arguments_spare_the_newer_store(zarrsmith, twins, tmp_path):
    zarrsmith.run("append", write_days(tmp_path / "day.nc", [7]), twins[0], "--no-sync")
    zarrsmith.convert("day.nc", "rain.zarr", "--vars", "rain")
    before = contents(twins[0])
    assert "along time, from 8 to the source's 7" in zarrsmith.fails("sync", twins[1], twins[0])
    assert "--overwrite" in zarrsmith.fails("sync", "rain.zarr", twins[0])
    assert contents(twins[0]) == before


def test_sync_spares_files_that_are_no_part_of_the_store(zarrsmith, twins):
    zarrsmith.convert("week.nc", "rain.zarr", "--vars", "rain")
    shutil.copytree(twins[0], twins[1] / "backup")
    for name in ["README", "t2m/notes.txt", "t2m/c/0/raw.nc"]:
        (twins[1] / name).write_text("mine")
    mine = {key: it for key, it in contents(twins[1]).items() if key not in contents(twins[0])}
    zarrsmith.run("sync", "rain.zarr", twins[1], "--overwrite", "--no-sync")
    assert contents(twins[1]) == contents(zarrsmith.folder / "rain.zarr") | mine


@pytest.mark.parametrize("layout", LAYOUTS)
def test_edited_attributes_are_no_damage(zarrsmith, tmp_path, store, layout):
    zarrsmith.convert(write_days(tmp_path / "week.nc", range(7)), store, *CHUNKS, *LAYOUTS[layout])
    zarrsmith.run("sync", store, "copy.zarr", "--no-sync")
    group = zarr.open_group(store, use_consolidated=False)
    for node in [group, *group.array_values()]:
        node.attrs["comment"] = "checked"
    zarr.consolidate_metadata(store)
    assert len(zarrsmith.json("verify", store)["edited"]) > 8
    report = zarrsmith.json("diff", "copy.zarr", store, status=1)
    assert {it["field"] for it in report["metadata"]} == {"attributes.comment"} and report["arrays"] == []
    assert zarrsmith.json("sync", store, "copy.zarr", "--no-sync")["copied_objects"] == 0
    assert_same_bytes(store, tmp_path / "copy.zarr")
    zarrsmith.run("append", write_days(tmp_path / "day.nc", [7]), store, "--no-sync")
    zarrsmith.run("verify", store)
    zarrsmith.convert(store, "again.zarr", "--verify")
    assert xr.open_zarr(tmp_path / "again.zarr").land.attrs["comment"] == "checked"


def test_a_changed_consolidated_shape_is_damage(zarrsmith, twins):
    shorten(twins[1])
    zarr.consolidate_metadata(twins[1])
    shutil.copy(twins[1] / "zarr.json", twins[0])
    assert [it["key"] for it in zarrsmith.json("verify", twins[0], status=1)["faults"]] == ["zarr.json"]


def test_no_time_hides_a_rewrite_of_the_same_size(zarrsmith, tmp_path):
    """The array has enough chunks for their tags to be remembered."""
    zarrsmith.convert(write_days(tmp_path / "days.nc", range(30)), "a.zarr", *RAW)
    zarrsmith.run("sync", "a.zarr", "b.zarr", "--no-sync")
    zarrsmith.run("diff", "a.zarr", "b.zarr")
    assert any(it.is_file() for it in (tmp_path / "cache").rglob("*"))
    chunk = tmp_path / "a.zarr/t2m/c/1/1/1"
    before = chunk.stat()
    chunk.write_bytes(chunk.read_bytes()[::-1])
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
    for store in ("a.zarr", "b.zarr"):
        zarrsmith.run("append", write_days(tmp_path / "day.nc", [30]), store, "--no-sync")
    shutil.copytree(tmp_path / "a.zarr", tmp_path / "same-times.zarr")
    shutil.copytree(tmp_path / "a.zarr", tmp_path / "new-times.zarr", copy_function=shutil.copyfile)
    for store in ("a.zarr", "same-times.zarr", "new-times.zarr"):
        assert zarrsmith.json("diff", store, "b.zarr", status=1)["changed_chunks"] == 1


def fetched_chunks(server):
    return {it.path.split(".zarr/")[1] for it in server.requests if it.method == "GET" and "/c/" in it.path}


def test_only_what_has_changed_in_a_bucket_is_fetched(zarrsmith, twins, bucket, proxy):
    mirror = f"{bucket.url}/cube.zarr"
    zarrsmith.run("sync", twins[0], mirror)
    assert zarrsmith.json("sync", twins[0], mirror)["up_to_date"] and not fetched_chunks(proxy)
    bucket.put({"t2m/c/1/1/1": (twins[0] / "t2m/c/1/1/1").read_bytes()[::-1]}, "cube.zarr")
    assert zarrsmith.json("diff", twins[0], mirror, status=1)["changed_chunks"] == 1
    assert zarrsmith.json("sync", twins[0], mirror)["copied_objects"] == 1
    assert fetched_chunks(proxy) == {"t2m/c/1/1/1"} and bucket.contents("cube.zarr") == contents(twins[0])


def test_a_web_server_is_asked_for_the_tag_of_each_object(zarrsmith, twins, tmp_path):
    with FileServer(tmp_path) as web:
        zarrsmith.run("diff", f"{web.url}/a.zarr", twins[1])
        rewrite(twins[0])
        fill_in(twins[0])
        web.requests.clear()
        assert zarrsmith.json("diff", f"{web.url}/a.zarr", twins[1], status=1)["changed_chunks"] == 2
        assert fetched_chunks(web) == {"t2m/c/0/0/0", "t2m/c/1/1/1"}


def test_the_advised_budget_holds_for_many_arrays(zarrsmith, tmp_path, store):
    with h5py.File(tmp_path / "many.h5", "w") as file:
        for index in range(400):
            file.create_dataset(f"v{index}", data=[1.0]).attrs["comment"] = "text " * 4000
    zarrsmith.convert("many.h5", store)
    copy = tmp_path / "copy.zarr"
    for command in [("sync", store, copy), ("diff", store, copy), ("verify", store), ("manifest", copy, "--overwrite")]:
        advised = int(zarrsmith.fails(*command, "--memory", "32MiB").split("--memory ")[1].split("MiB")[0])
        assert metered(*command, "--memory", f"{advised}MiB")[1] <= advised << 20
