"""The manifest, and what rests on it: `verify STORE`, `manifest`, `diff` and `sync`."""

import hashlib
import json
import shutil
import warnings

import pytest
import xarray as xr
import zarr

from support.days import CHUNKS, LAYOUTS, setting, write_days
from support.judge import assert_same
from support.stores import assert_same_bytes, contents, document


@pytest.fixture
def versions(tmp_path):
    """A week, and the same with one value corrected and two more days."""
    later = write_days(tmp_path / "later.nc", range(9), setting("t2m", (4, 5, 6), 1.5))
    return write_days(tmp_path / "week.nc", range(7)), later


def faults(zarrsmith, store):
    return {it["key"]: it["kind"] for it in zarrsmith.json("verify", store, status=1)["faults"]}


def test_the_documented_format_holds_the_hash_of_each_chunk(zarrsmith, climate, store):
    zarrsmith.convert(climate, store, "--chunks", "t2m:1,1,5", "--hash", "sha256")
    head = document(store / "t2m/.zarrsmith-manifest.json")
    assert (head["version"], head["hash"]) == (1, "sha256") and len(head["pages"]) > 1
    assert head["documents"] == {"zarr.json": hashlib.sha256((store / "t2m/zarr.json").read_bytes()).hexdigest()}
    recorded = {}
    for index, digest in head["pages"]:
        page = (store / f"t2m/.zarrsmith-pages/{'.'.join(map(str, index))}-{digest[:16]}.json").read_bytes()
        assert hashlib.sha256(page).hexdigest() == digest
        recorded |= {"/".join(map(str, it["index"])): (it["bytes"], it["chunks"]) for it in json.loads(page)}
    chunks = contents(store / "t2m/c")
    assert recorded == {key: (len(it), [hashlib.sha256(it).hexdigest()]) for key, it in chunks.items()}


def test_readers_ignore_it_without_a_warning(zarrsmith, climate, store, zarr_format):
    zarrsmith.convert(climate, store, "--chunks", "t2m:1,1,5", "--zarr-format", zarr_format)
    with warnings.catch_warnings(action="error"):
        names = {name for name, _ in zarr.open_group(store, mode="r", use_consolidated=False).members()}
        assert names == set(xr.open_zarr(store, consolidated=False, chunks=None).variables)


def test_verify_names_each_missing_damaged_and_stray_object(zarrsmith, versions, store):
    zarrsmith.convert(versions[0], store, *CHUNKS)
    (store / "t2m/c/1/1/1").unlink()
    (store / "rain/c/0/1/0").write_bytes((store / "rain/c/0/1/1").read_bytes())
    # This chunk is all fill, and so omitted.
    shutil.copy(store / "t2m/c/0/0/1", store / "t2m/c/0/0/0")
    (store / "lat/zarr.json").write_text((store / "lat/zarr.json").read_text().replace("float64", "int64"))
    found = {"t2m/c/1/1/1": "missing", "rain/c/0/1/0": "damaged", "t2m/c/0/0/0": "stray", "lat/zarr.json": "damaged"}
    assert faults(zarrsmith, store) == found


def test_another_tools_store_is_given_one(zarrsmith, climate, store, zarr_format):
    with warnings.catch_warnings(action="ignore"):
        xr.load_dataset(climate).drop_encoding().to_zarr(
            store, zarr_format=zarr_format, encoding={"t2m": {"chunks": (6, 10, 10)}}
        )
    assert "zarrsmith manifest" in zarrsmith.fails("verify", store)
    zarrsmith.run("manifest", store)
    zarrsmith.run("verify", store)
    zarr.open_array(store / "t2m")[7, 0, 0] = 1
    assert faults(zarrsmith, store) == {"t2m/1.0.0" if zarr_format == 2 else "t2m/c/1/0/0": "damaged"}
    assert "--overwrite" in zarrsmith.fails("manifest", store)
    zarrsmith.run("manifest", store, "--overwrite")
    zarrsmith.run("verify", store)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_diff_gives_the_ranges_that_differ(zarrsmith, versions, tmp_path, layout):
    corrected = write_days(tmp_path / "corrected.nc", range(7), setting("t2m", (4, 5, 6), 1.5))
    for name, source in {"a": versions[0], "b": corrected, "c": versions[1]}.items():
        zarrsmith.convert(source, name, *CHUNKS, *LAYOUTS[layout])
    zarrsmith.convert(versions[0], "d", "--chunks", "time=2", *LAYOUTS[layout][: 2 * (layout == "v2")])
    assert zarrsmith.json("diff", "a", "a")["equal"]
    report = zarrsmith.json("diff", "a", "b", status=1)
    assert (report["metadata"], report["changed_chunks"]) == ([], 1)
    assert "time=3:6,lat=4:8,lon=5:10" in zarrsmith.run("diff", "a", "b", status=1).stdout
    changes = zarrsmith.json("diff", "a", "c", status=1)["metadata"]
    assert ("t2m", "shape", [9, 10, 12]) in [(it["path"], it["field"], it["after"]) for it in changes]
    assert "t2m: the chunk grid differs" in zarrsmith.run("diff", "a", "d", status=1).stdout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sync_moves_what_differs_and_deletes_only_its_own(zarrsmith, versions, store, tmp_path, layout):
    for name, source in zip("ab", versions, strict=True):
        zarrsmith.convert(source, name, *CHUNKS, *LAYOUTS[layout])
    first = zarrsmith.json("sync", "a", store)
    assert_same_bytes(tmp_path / "a", store)
    assert zarrsmith.json("sync", "a", store)["up_to_date"]
    assert 0 < zarrsmith.json("sync", "b", store)["copied_objects"] < first["copied_objects"]
    assert_same(versions[1], store)
    (store / "t2m/notes.txt").write_text("mine")
    assert zarrsmith.json("sync", "a", store, "--overwrite")["deleted_objects"] > 0
    assert contents(store) == contents(tmp_path / "a") | {"t2m/notes.txt": b"mine"}


def test_sync_refuses_another_grid_a_stranger_and_a_damaged_source(zarrsmith, versions, store, tmp_path):
    zarrsmith.convert(versions[0], store, *CHUNKS)
    zarrsmith.convert(versions[0], "other", "--chunks", "time=2")
    before = contents(store)
    assert "--overwrite" in zarrsmith.fails("sync", "other", store)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/thesis.tex").touch()
    assert "no Zarr store" in zarrsmith.fails("sync", store, "folder", "--overwrite")
    assert contents(store) == before
    zarrsmith.run("sync", "other", store, "--overwrite")
    assert_same_bytes(tmp_path / "other", store)
    (store / "t2m/c/0/0/0").write_bytes(b"rot")
    assert "t2m/c/0/0/0" in zarrsmith.fails("sync", store, "copy")
    assert not (tmp_path / "copy/zarr.json").exists()


def test_sync_to_a_bucket_puts_the_root_last(zarrsmith, versions, tmp_path, bucket, proxy):
    for name, source in zip("ab", versions, strict=True):
        zarrsmith.convert(source, name, *CHUNKS)
    zarrsmith.run("sync", "a", f"{bucket.url}/cube")
    proxy.requests.clear()
    report = zarrsmith.json("sync", "b", f"{bucket.url}/cube")
    puts = [it.path.split("/cube/")[1] for it in proxy.requests if it.method == "PUT" and ".zarrsmith" not in it.path]
    assert puts[-1] == "zarr.json" and sum("/c/" in key for key in puts) == report["copied_objects"]
    assert bucket.contents("cube") == contents(tmp_path / "b")
    assert zarrsmith.json("diff", "b", f"{bucket.url}/cube")["equal"]


def test_sync_with_verify_sees_a_chunk_that_another_tool_filled_in(zarrsmith, tmp_path):
    zarrsmith.convert(write_days(tmp_path / "days.nc", range(3)), "source.zarr", *CHUNKS)
    zarrsmith.run("sync", "source.zarr", "copy.zarr")
    zarr.open_array(tmp_path / "copy.zarr/t2m")[0, 0, 0] = 7
    assert zarrsmith.json("sync", "source.zarr", "copy.zarr", "--verify")["deleted_objects"] == 1
    assert_same_bytes(tmp_path / "source.zarr", tmp_path / "copy.zarr")
    zarr.open_array(tmp_path / "source.zarr/t2m")[0, 0, 0] = 7
    assert "t2m/c/0/0/0" in zarrsmith.fails("sync", "source.zarr", "copy.zarr", "--verify")
