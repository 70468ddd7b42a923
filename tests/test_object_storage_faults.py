"""A bucket behind a proxy that fails, and writers that die."""

import collections
import signal
import threading
import time

import pytest

from support.sources import write_noise
from support.stores import NODE_DOCUMENTS, contents

# Two shards of 6 MiB, which take two parts each.
IN_PARTS = ["--codec", "none", "--chunks", "1,-1", "--shards", "24,-1"]
SMALL = ["--vars", "t2m", "--chunks", "t2m:1,20,30"]


def first_attempts(fault):
    """Fails every other request of each kind for each object, starting with the first."""
    seen, lock = collections.Counter(), threading.Lock()

    def decide(request):

        kind = request.method, request.path, request.query, request.headers["Range"]
        with lock:
            seen[kind] += 1
            return fault if seen[kind] % 2 else None

    return decide


def assert_no_dataset(bucket, folder):
    assert [key for key in bucket.keys(folder) if key.split("/")[-1] in NODE_DOCUMENTS] == []


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def stalled(zarrsmith, proxy):
    """Starts a conversion, and gives its process once the proxy holds back a put that `is_held`."""
    release, processes = threading.Event(), []

    def start(is_held, *arguments):
        reached = threading.Event()

        def hold(request):
            if request.method == "PUT" and is_held(request) and not release.is_set():
                reached.set()
                release.wait(120)
                return "close"
            return None

        proxy.fault = hold
        processes.append(zarrsmith.start("convert", *arguments))
        assert reached.wait(120)
        return processes[-1], release

    yield start
    release.set()
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("fault", [500, 503, 429, "reset", "close", "lose", "cut"])
def test_every_kind_of_request_outlasts_a_fault(zarrsmith, source, store, bucket, proxy, fault):
    write_noise(source, mebibytes=12)
    bucket.put({"noise.h5": source.read_bytes()}, "in")
    zarrsmith.convert(source, store, *IN_PARTS)
    proxy.fault = first_attempts(fault)
    zarrsmith.convert(f"{bucket.url}/in/noise.h5", f"{bucket.url}/a", *IN_PARTS, "--verify")
    assert bucket.contents("a") == contents(store)
    # The upload that a lost answer began has a name that nobody knows.
    assert fault in ("lose", "cut") or bucket.uploads() == []


@pytest.mark.parametrize("fault", [403, 404, 500, "reset", "cut"])
def test_only_a_missing_chunk_is_fill(zarrsmith, climate, bucket, proxy, fault):
    """The proxy's 404 is not for a missing key, as that of a missing bucket is not."""
    zarrsmith.convert(climate, f"{bucket.url}/a", *SMALL)
    proxy.fault = lambda request: fault if request.path.endswith("/t2m/c/7/0/0") else None
    message = zarrsmith.fails("convert", f"{bucket.url}/a", "copy.zarr", "--retries", 1)
    assert f"{bucket.url}/a/t2m/c/7/0/0" in message
    assert ("after 2 attempts" in message) == (fault not in (403, 404))
    assert not (zarrsmith.folder / "copy.zarr/zarr.json").exists()


def test_a_deleted_chunk_reads_as_fill_only_on_request_and_fails_verification(zarrsmith, climate, store, bucket):
    zarrsmith.convert(climate, f"{bucket.url}/a", *SMALL)
    bucket.files.rm(f"{bucket.name}/a/t2m/c/7/0/0")
    assert "t2m/c/7/0/0 is missing" in zarrsmith.fails("convert", f"{bucket.url}/a", "refused.zarr", *SMALL)
    zarrsmith.convert(f"{bucket.url}/a", store, *SMALL, "--ignore-manifest")
    assert [step for step in range(24) if not (store / f"t2m/c/{step}/0/0").exists()] == [7]
    assert not zarrsmith.json("verify", climate, f"{bucket.url}/a", status=1)["equal"]


def test_a_failed_upload_is_aborted_and_can_be_resumed(zarrsmith, source, store, bucket, proxy):
    write_noise(source, mebibytes=12)
    proxy.fault = lambda request: 500 if "partNumber=2" in request.query else None
    message = zarrsmith.fails("convert", source, f"{bucket.url}/a", *IN_PARTS, "--retries", 1)
    assert "500" in message and "--resume" in message
    assert bucket.uploads() == []
    assert_no_dataset(bucket, "a")
    proxy.fault = lambda request: None
    for destination in (store, f"{bucket.url}/a"):
        zarrsmith.convert(source, destination, *IN_PARTS, "--resume")
    assert bucket.contents("a") == contents(store)


def test_a_killed_writer_is_resumed_and_its_parts_are_removed(zarrsmith, source, store, bucket, proxy, stalled):
    write_noise(source, mebibytes=12)
    arguments = [source, f"{bucket.url}/a", *IN_PARTS]
    writer, release = stalled(lambda it: "/v/c/1/0" in it.path and "partNumber=2" in it.query, *arguments)
    wait_until(lambda: any("journal" in key for key in bucket.keys("a")))
    writer.send_signal(signal.SIGKILL)
    writer.wait()
    release.set()
    assert bucket.uploads() == ["a/v/c/1/0"]
    assert_no_dataset(bucket, "a")
    assert "--resume" in zarrsmith.fails("inspect", f"{bucket.url}/a")
    assert "--resume" in zarrsmith.fails("convert", *arguments)
    assert "options have changed" in zarrsmith.fails("convert", *arguments, "--resume", "--vars", "v")

    proxy.requests.clear()
    assert zarrsmith.convert(*arguments, "--resume", "--verify")["resumed_objects"] == 1
    assert not any(it.method == "PUT" and it.path.endswith("/v/c/0/0") for it in proxy.requests)
    zarrsmith.convert(source, store, *IN_PARTS)
    assert (bucket.contents("a"), bucket.uploads()) == (contents(store), [])


def test_a_second_writer_is_refused(zarrsmith, climate, store, bucket, stalled):
    arguments = [climate, f"{bucket.url}/a", *SMALL]
    writer, release = stalled(lambda request: "/t2m/c/23/" in request.path, *arguments)
    for flag in ([], ["--resume"], ["--overwrite"]):
        assert "another writer" in zarrsmith.fails("convert", *arguments, *flag)
    release.set()
    assert writer.wait(120) == 0
    zarrsmith.convert(climate, store, *SMALL)
    assert bucket.contents("a") == contents(store)


def test_of_two_writers_that_start_together_one_wins(zarrsmith, climate, bucket, proxy):
    both, done = threading.Barrier(2, timeout=60), threading.Event()

    def meet_at_the_lock(request):
        if request.headers["If-None-Match"]:
            both.wait()
        elif request.method == "PUT" and "/t2m/c/" in request.path:
            done.wait(120)

    proxy.fault = meet_at_the_lock
    writers = [zarrsmith.start("convert", climate, f"{bucket.url}/a", "--vars", "t2m") for _ in range(2)]
    wait_until(lambda: any(writer.poll() is not None for writer in writers))
    done.set()
    messages = "".join(writer.communicate(timeout=120)[1] for writer in writers)
    assert sorted(writer.returncode for writer in writers) == [0, 1] and "another writer" in messages
    assert zarrsmith.json("verify", climate, f"{bucket.url}/a")["equal"]


def test_a_slow_server_does_not_make_buffers_pile_up(zarrsmith, source, bucket, proxy):
    write_noise(source, mebibytes=160)
    proxy.fault = lambda request: time.sleep(0.2) if "partNumber" in request.query else None
    layout = ["--codec", "none", "--chunks", "1,-1", "--shards", "160,-1"]
    report = zarrsmith.convert(source, f"{bucket.url}/a", *layout, "--memory", "144MiB")
    assert report["peak_memory_bytes"] <= 144 << 20 < report["stored_bytes"]
    assert proxy.most_at_once > 2
