"""--memory bounds the peak resident size of the whole process, as the kernel counts it."""

import re
import zlib

import h5py
import numpy as np
import pytest
import zarr

from support.binary import metered
from support.sources import wave
from support.stores import by_path, objects

MIB = 2**20
BUDGET_MIB = 64
SHAPE = (640, 512, 512)


def frames():
    """Seven maps, which the file repeats."""
    return wave((7, *SHAPE[1:]), "<f4").round()


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """Ten times the budget, with a compressed chunk for each time step."""
    path = tmp_path_factory.mktemp("memory") / "maps.h5"
    stored = [zlib.compress(frame.tobytes(), 1) for frame in frames()]
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", SHAPE, "<f4", chunks=(1, *SHAPE[1:]), compression="gzip")
        for step in range(SHAPE[0]):
            dataset.id.write_direct_chunk((step, 0, 0), stored[step % 7])
        assert dataset.nbytes == 10 * BUDGET_MIB * MIB
    yield path
    path.unlink()


def assert_series_is_right(store):
    expected = frames()[:, 500:, 100:110][np.arange(SHAPE[0]) % 7]
    np.testing.assert_array_equal(zarr.open_array(store / "v")[:, 500:, 100:110], expected)


def test_turning_maps_into_series(maps, store, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    options = ["--chunks=-1,16,16", "--codec", "blosc-lz4", "--scratch", scratch, "--threads", 8, "--no-sync"]
    report, peak = metered("convert", maps, store, *options, "--memory", f"{BUDGET_MIB}MiB", "--verify")
    assert peak <= report["memory_budget_bytes"] == BUDGET_MIB * MIB
    # The kernel gives the largest process, and the report the sum with the workers.
    assert 0.8 * peak <= report["peak_memory_bytes"] <= BUDGET_MIB * MIB
    assert set(tmp_path.rglob("*")) - set(store.rglob("*")) == {store, scratch}
    assert_series_is_right(store)


def test_a_shard_larger_than_the_budget(maps, store):
    options = ["--chunks", "8,128,128", "--shards", "320,512,512", "--codec", "none", "--no-sync"]
    _, peak = metered("convert", maps, store, *options, "--memory", f"{BUDGET_MIB}MiB")
    assert peak <= BUDGET_MIB * MIB < min(path.stat().st_size for path in objects(store / "v"))
    assert_series_is_right(store)


@pytest.mark.parametrize("reader", ["auto", "library"])
def test_too_small_a_budget_names_one_that_holds(zarrsmith, maps, store, reader):
    command = ["convert", maps, store, "--select", "phony_dim_0=0:100", "--reader", reader, "--no-sync"]
    message = zarrsmith.fails(*command, "--memory", "2MB")
    assert maps.name in message and "variable v" in message
    assert list(store.parent.iterdir()) == []
    least = int(re.search(r"--memory (\d+)MiB", message)[1])
    _, peak = metered(*command, "--memory", f"{least}MiB")
    assert peak <= least * MIB


def test_a_generous_budget_needs_one_pass(zarrsmith, maps, store):
    report = zarrsmith.convert(maps, store, "--chunks=-1,16,16", "--memory", "2GB", "--dry-run")
    assert (by_path(report)["v"]["passes"], report["scratch_bytes"]) == (1, 0)
    assert report["planned_memory_bytes"] <= report["memory_budget_bytes"] == 2_000_000_000


def test_long_strings_count_towards_the_budget(source, store):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("v", (2000,), h5py.string_dtype())
        for start in range(0, 2000, 100):
            dataset[start : start + 100] = [f"{start:>100000}"] * 100
    _, peak = metered("convert", source, store, "--memory", "96MiB", "--no-sync", "--verify")
    assert peak <= 96 * MIB
    assert zarr.open_array(store / "v")[1999:].tolist() == [f"{1900:>100000}"]
