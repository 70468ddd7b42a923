"""`append` and `update` in a bucket of a real object store."""

import threading

import numpy as np
import pytest
import xarray as xr
import zarr

from support import daily
from support.days import CHUNKS, LAYOUTS, setting, write_days
from support.stores import contents, is_manifest


def seen(bucket):
    return xr.load_dataset(f"{bucket.url}/a", engine="zarr", storage_options=bucket.storage_options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bucket_gets_the_bytes_of_a_new_store(zarrsmith, bucket, store, tmp_path, layout):
    url, options = f"{bucket.url}/a", [*CHUNKS, *LAYOUTS[layout]]
    zarrsmith.convert(write_days(tmp_path / "old.nc", range(4)), url, *options)
    new = write_days(tmp_path / "new.nc", range(3, 8))
    assert [zarrsmith.json("append", new, url)["appended_steps"] for _ in range(2)] == [4, 0]
    whole = write_days(tmp_path / "whole.nc", range(8), setting("t2m", (2, 9, 9), 1.0))
    assert zarrsmith.json("update", whole, url)["dirty_chunks"] == 1
    xr.testing.assert_equal(seen(bucket), xr.load_dataset(whole))
    zarrsmith.convert(whole, store, *options)
    assert bucket.contents("a") == contents(store)


def test_a_chunk_that_another_tool_rewrote_at_the_same_size_is_dirty(zarrsmith, bucket, tmp_path):
    url, old = f"{bucket.url}/a", write_days(tmp_path / "old.nc", range(3))
    zarrsmith.convert(old, url, *CHUNKS, "--codec", "none")
    zarr.open_array(f"{url}/t2m", storage_options=bucket.storage_options)[2, 9, 9] = 0
    assert zarrsmith.json("update", old, url)["dirty_chunks"] == 1
    xr.testing.assert_equal(seen(bucket), xr.load_dataset(old))


def test_a_late_day_and_a_new_variable(zarrsmith, bucket, tmp_path):
    url = f"{bucket.url}/a"
    zarrsmith.convert(daily.write(tmp_path / "old.nc", [0, 2]), url, "--every", "1d", "--chunks", "time=2")
    zarrsmith.run("append", daily.write(tmp_path / "new.nc", [1, 3], ["sst", "ice"]), url)
    np.testing.assert_array_equal(seen(bucket).sst, daily.values("sst", range(4)))
    np.testing.assert_array_equal(seen(bucket).ice[1::2], daily.values("ice", [1, 3]))
    zarrsmith.run("verify", url)


def test_the_requests_of_an_append_do_not_grow_with_the_store(zarrsmith, bucket, proxy, tmp_path):
    counts = []
    for days in (4, 40):
        url = f"{bucket.url}/{days}"
        zarrsmith.convert(write_days(tmp_path / "old.nc", range(days)), url, *CHUNKS[:2], "--vars", "t2m")
        proxy.requests.clear()
        zarrsmith.run("append", write_days(tmp_path / "new.nc", [days]), url)
        counts.append(sum("/t2m/" in it.path and not is_manifest(it.path) for it in proxy.requests))
    assert counts[0] == counts[1] > 9


@pytest.mark.parametrize(("held", "outcome"), [("/a/t2m/c/2/1/1", "repeated"), ("/a/zarr.json", "completed")])
def test_a_killed_append_is_unseen_reported_and_completed(zarrsmith, bucket, proxy, tmp_path, held, outcome):
    url, old = f"{bucket.url}/a", write_days(tmp_path / "old.nc", range(4))
    new, whole = write_days(tmp_path / "new.nc", range(4, 8)), write_days(tmp_path / "whole.nc", range(8))
    zarrsmith.convert(old, url, *CHUNKS)
    reached, killed = threading.Event(), threading.Event()

    def hold(request):
        if request.method != "PUT" or not request.path.endswith(held) or killed.is_set():
            return None
        reached.set()
        killed.wait(120)
        return "close"

    proxy.fault = hold
    process = zarrsmith.start("append", new, url)
    is_held = reached.wait(120)
    process.kill()
    process.communicate()
    killed.set()
    assert is_held
    xr.testing.assert_equal(seen(bucket), xr.load_dataset(old))
    assert "unfinished append" in zarrsmith.run("verify", url, status=1).stdout
    assert zarrsmith.json("append", new, url)["earlier_change"] == outcome
    xr.testing.assert_equal(seen(bucket), xr.load_dataset(whole))
    zarrsmith.run("verify", url)
