"""What changes between a run's decision and its first write. A proxy holds the request for the lock."""

import contextlib
import json
import shutil
import threading
import time

import numpy as np
import pytest

from support.sources import write_netcdf
from support.stores import contents
from support.web import FileServer


@pytest.fixture
def ones(tmp_path):
    return write_netcdf(tmp_path / "ones.nc", v=("time x", np.ones((4, 4)), {"_FillValue": -9}))


def takes_lock(request):
    return request.method == "PUT" and request.path.endswith("unfinished.json")


@contextlib.contextmanager
def delayed(zarrsmith, proxy, *command, message):
    """Runs a command whose lock is granted after the `with` block, and which must then fail."""
    reached, resumed = threading.Event(), threading.Event()

    def hold(request):
        if takes_lock(request) and not reached.is_set():
            reached.set()
            resumed.wait(60)

    proxy.fault = hold
    with zarrsmith.start(*command) as process:
        assert reached.wait(60)
        try:
            yield
        finally:
            resumed.set()
        assert message in process.communicate()[1] and process.returncode == 1


def test_a_second_finish_leaves_the_published_store(zarrsmith, ones, bucket, proxy):
    url = f"{bucket.url}/out.zarr"
    zarrsmith.run("plan", ones, url, "--out", "plan", "--parts", 1)
    zarrsmith.run("run", "plan", "--stage", 0, "--part", "0/1")
    with delayed(zarrsmith, proxy, "finish", "plan", message="just finished"):
        zarrsmith.run("finish", "plan")
    zarrsmith.run("verify", ones, url)


def test_a_late_conversion_does_not_write_into_a_finished_store(zarrsmith, ones, climate, bucket, proxy):
    url = f"{bucket.url}/out.zarr"
    with delayed(zarrsmith, proxy, "convert", climate, url, message="just finished"):
        zarrsmith.convert(ones, url)
    zarrsmith.run("verify", ones, url)


def test_a_resume_that_sees_another_machine_finish_leaves_its_store(zarrsmith, ones, climate, store):
    zarrsmith.convert(ones, store)
    before, holder = contents(store), {"token": "t", "host": "h", "process_space": "other", "process": 1, "started": 1}
    (store / ".zarrsmith").mkdir()
    (store / ".zarrsmith/unfinished.json").write_text(json.dumps({"version": 1, "holder": holder, "beat": 3}))
    with zarrsmith.start("convert", climate, store, "--resume") as late:
        # It watches the mark for 12 seconds.
        time.sleep(2)
        shutil.rmtree(store / ".zarrsmith")
        late.communicate()
    assert (late.returncode, contents(store)) == (1, before)


@pytest.mark.parametrize("more", [[], ["--concat", "time"]], ids=["alone", "series"])
def test_a_zarr_source_that_goes_away_does_not_read_as_fill(zarrsmith, ones, store, bucket, proxy, more):
    zarrsmith.convert(ones, store)
    with delayed(zarrsmith, proxy, "convert", store, f"{bucket.url}/out.zarr", *more, message="changed while"):
        store.rename(store.with_name("moved.zarr"))
    assert bucket.keys("out.zarr") == []


def test_a_remote_file_that_is_briefly_away_costs_no_finished_work(zarrsmith, tmp_path, bucket, proxy):
    (tmp_path / "days").mkdir()
    for day in range(40):
        write_netcdf(tmp_path / f"days/{day}.nc", time=("time", [day]), v=("time x", np.ones((1, 12_000))))
    with FileServer(tmp_path / "days") as web:
        sources = [f"{web.url}/{day}.nc" for day in range(40)]
        options = ["--chunks", "time=1", "--threads", 1, "--max-requests", 1, "--resume"]
        command = ["convert", *sources, f"{bucket.url}/out.zarr", *options]
        proxy.fault = lambda request: 403 if request.method == "PUT" and request.path.endswith("/v/c/20/0") else None
        zarrsmith.fails(*command)
        finished = {key for key in bucket.keys("out.zarr") if key.startswith("v/c/")}
        with delayed(zarrsmith, proxy, *command, message="does not exist"):
            (tmp_path / "days").rename(tmp_path / "away")
    assert finished and finished <= set(bucket.keys("out.zarr"))


def test_a_killed_sync_leaves_no_upload_once_it_is_completed(zarrsmith, source, store, bucket, proxy):
    zarrsmith.convert(write_netcdf(source, v=("x", np.ones(800_000))), store, "--codec", "none", "--chunks", "v:-1")

    def kill_at_the_end_of_the_upload(request):
        if request.method == "POST" and "uploadId" in request.query:
            process.kill()
            return "close"

    proxy.fault = kill_at_the_end_of_the_upload
    with zarrsmith.start("sync", store, f"{bucket.url}/out.zarr") as process:
        process.communicate()
    assert bucket.uploads()
    proxy.fault = lambda request: None
    zarrsmith.run("sync", store, f"{bucket.url}/out.zarr")
    assert not bucket.uploads()
