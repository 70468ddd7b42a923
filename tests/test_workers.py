"""HDF5 runs in worker processes: its crashes and endless loops are errors, and no worker is left behind."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from support.binary import ROOT
from support.sources import write_endless
from support.stores import assert_no_dataset, wait_for_a_chunk

STUCK_SECONDS = 20


def write_spinning(path):
    """A heap of strings with a zeroed entry, over which HDF5 loops for ever."""
    with h5py.File(path, "w", libver="latest") as file:
        file["s"] = np.array(["a", "bb"], h5py.string_dtype())
    data = bytearray(path.read_bytes())
    start = data.index(b"GCOL") + 64
    data[start : start + 512] = bytes(512)
    path.write_bytes(data)
    return path


def eventually(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def workers_of(process):
    """The children that have become workers."""
    found = []
    for listing in Path(f"/proc/{process.pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children = listing.read_text().split()
            found += [int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "zarrsmith-hdf5\n"]
    return found


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@contextlib.contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def stalled(path):
    """Whoever opens the file meanwhile waits, as for a slow disk."""
    handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield
    signal.signal(signal.SIGIO, handler)


def test_an_endless_loop_is_an_error_and_a_slow_disk_is_not(zarrsmith, tmp_path, source, store):
    with h5py.File(tmp_path / "slow.h5", "w") as slow, h5py.File(source, "w") as file:
        slow["v"], file["v"] = [1, 2, 3], h5py.ExternalLink("slow.h5", "v")
    with contextlib.ExitStack() as stack:
        with stalled(tmp_path / "slow.h5"):
            patient = stack.enter_context(running(zarrsmith.start("convert", source, store)))
            eventually(lambda: workers_of(patient))
            message = zarrsmith.fails("inspect", write_spinning(tmp_path / "spin.h5"))
            time.sleep(2)
            assert patient.poll() is None
        assert patient.wait(60) == 0
    assert "spin.h5" in message and f"no progress in {STUCK_SECONDS} s" in message
    assert zarr.open_array(store / "v")[:].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("how", "words"), [(signal.SIGSEGV, "crash"), (signal.SIGABRT, "crash"), (signal.SIGKILL, "killed")]
)
def test_a_crash_while_reading_names_the_file(zarrsmith, source, store, how, words):
    options = ["--zarr-format", 2, "--memory", "256MiB", "--chunks", "source", "--reader", "library", "--json"]
    with running(zarrsmith.start("convert", write_endless(source), store, *options)) as process:
        wait_for_a_chunk(process, store)
        for worker in workers_of(process):
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, how)
        report, message = process.communicate(timeout=60)
    assert process.returncode == 1 and source.name in message and words in message
    assert source.name in json.loads(report)["error"]
    assert_no_dataset(store)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_looping_worker_ends_with_its_parent(zarrsmith, source, store, how):
    with running(zarrsmith.start("convert", write_spinning(source), store)) as process:
        (worker,) = eventually(lambda: workers_of(process))
        process.send_signal(how)
        _, message = process.communicate(timeout=STUCK_SECONDS / 2)
    assert process.returncode != 0 and "damaged" not in message
    deadline = time.monotonic() + STUCK_SECONDS / 2
    eventually(lambda: has_ended(worker))
    assert time.monotonic() < deadline


SURVIVOR = """
import os, sys, zarrsmith
try:
    zarrsmith.inspect(sys.argv[1])
except (zarrsmith.SourceError, KeyboardInterrupt) as error:
    print(type(error).__name__, error)
print(zarrsmith.convert(sys.argv[2], sys.argv[3], verify=True, no_sync=True).verified)
try:
    os.wait()
except ChildProcessError:
    print("no children")
"""


@pytest.mark.parametrize("event", ["crash", "interrupt"])
def test_the_interpreter_goes_on(tmp_path, source, store, event):
    with h5py.File(source, "w") as file:
        file["v"] = [1, 2, 3]
    command = [sys.executable, "-c", SURVIVOR, write_spinning(tmp_path / "spin.h5"), source, store]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    with running(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)) as process:
        (worker,) = eventually(lambda: workers_of(process))
        os.kill(*((worker, signal.SIGSEGV) if event == "crash" else (process.pid, signal.SIGINT)))
        caught, *rest = process.communicate(timeout=STUCK_SECONDS - 1)[0].splitlines()
    assert caught.startswith("SourceError" if event == "crash" else "KeyboardInterrupt")
    assert ("spin.h5" in caught) == (event == "crash") and rest == ["True", "no children"]
