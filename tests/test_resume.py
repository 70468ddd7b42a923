"""After a kill or a power cut, --resume ends with the bytes of an unbroken run."""

import json
import os
import signal
import time
from contextlib import contextmanager

import google_crc32c
import h5py
import numpy as np
import pytest
import zarr

from support.maps import write_maps
from support.stores import assert_no_dataset, assert_same_bytes, objects

# A slow codec on one thread leaves time to interrupt.
SLOW = ["--codec", "gzip:6", "--threads", 1]
LAYOUTS = {
    "chunks": ["--chunks", "8,64,64"],
    "shards": ["--chunks", "8,64,64", "--shards", "16,256,256"],
    "staged": ["--chunks=-1,8,8", "--memory", "56MiB"],
}


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("resume") / "maps.h5")


def journal(store):
    return sorted(store.glob(".zarrsmith/work/journal/[0-9a-f]*"))


@contextmanager
def paused(zarrsmith, source, store, *options):
    """A conversion that has recorded some objects and is stopped. It is killed afterwards."""
    with zarrsmith.start("convert", source, store, *options) as process:

        def wait_for(condition):
            deadline = time.monotonic() + 120
            while not condition():
                assert process.poll() is None and time.monotonic() < deadline, process.communicate()
                time.sleep(0.005)

        try:
            known = len(objects(store / "v"))
            wait_for(lambda: len(objects(store / "v")) > known + 1)
            segments = len(journal(store))
            wait_for(lambda: len(journal(store)) > segments)
            process.send_signal(signal.SIGSTOP)
            yield process
        finally:
            process.kill()


def kill_midway(*args):
    with paused(*args):
        pass


@pytest.mark.parametrize("layout", LAYOUTS)
def test_killed_twice_then_resumed(zarrsmith, maps, store, tmp_path, layout):
    options = [*LAYOUTS[layout], *SLOW]
    kill_midway(zarrsmith, maps, store, *options)
    assert_no_dataset(store)
    assert "--resume" in zarrsmith.fails("convert", maps, store, *options)
    kill_midway(zarrsmith, maps, store, *options, "--resume")
    report = zarrsmith.convert(maps, store, *options[:-2], "--resume")
    assert 0 < report["resumed_objects"] < report["objects"]
    assert (report["passes"] > 1) == (layout == "staged")
    zarrsmith.convert(maps, tmp_path / "unbroken.zarr", *options[:-2])
    assert_same_bytes(store, tmp_path / "unbroken.zarr")
    assert {path.name for path in tmp_path.iterdir()} == {store.name, "unbroken.zarr"}
    with h5py.File(maps) as file:
        np.testing.assert_array_equal(zarr.open_array(store / "v")[:, :70, :70], file["v"][:, :70, :70])


def test_a_power_cut_may_have_emptied_what_was_not_flushed(zarrsmith, maps, store):
    options = [*LAYOUTS["chunks"], *SLOW, "--no-sync"]
    kill_midway(zarrsmith, maps, store, *options)
    for segment in journal(store):
        header, records = segment.read_bytes()[:-4].split(b"\n", 1)
        sealed = json.dumps(json.loads(header) | {"boot": "an earlier one"}).encode() + b"\n" + records
        segment.write_bytes(sealed + google_crc32c.value(sealed).to_bytes(4, "little"))
    for path in [*objects(store / "v"), journal(store)[0]]:
        path.write_bytes(b"")
    report = zarrsmith.json("convert", maps, store, *LAYOUTS["chunks"], *SLOW[:2], "--resume", "--verify")
    assert report["verified"] and report["resumed_objects"] == 0


def test_a_second_writer_is_refused(zarrsmith, maps, store):
    options = [*LAYOUTS["chunks"], *SLOW]
    with paused(zarrsmith, maps, store, *options) as first:
        for switch in [[], ["--resume"], ["--overwrite"]]:
            assert f"process {first.pid}" in zarrsmith.fails("convert", maps, store, *options, *switch)
        first.send_signal(signal.SIGCONT)
        assert first.wait(120) == 0
    zarrsmith.run("verify", maps, store)


def test_a_changed_source_or_option_is_refused(zarrsmith, maps, source, store):
    source.write_bytes(maps.read_bytes())
    options = [*LAYOUTS["chunks"], *SLOW]
    kill_midway(zarrsmith, source, store, *options)
    assert "options" in zarrsmith.fails("convert", source, store, *LAYOUTS["shards"], *SLOW, "--resume")
    os.utime(source, (0, 0))
    assert source.name in zarrsmith.fails("convert", source, store, *options, "--resume")


def test_resume_is_safe_to_pass_always(zarrsmith, climate, store):
    assert zarrsmith.convert(climate, store, "--resume")["resumed_objects"] == 0
    assert zarrsmith.convert(climate, store, "--resume")["verified"]
    assert "--overwrite" in zarrsmith.fails("convert", climate, store, "--resume", "--codec", "none")
