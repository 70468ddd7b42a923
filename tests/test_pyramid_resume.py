"""A level is read from the unfinished store, where a chunk that is not there yet would pass for missing values."""

import time

import pytest

from support.sources import wave, write_netcdf
from support.stores import assert_same_bytes

# Many small objects on one thread leave time to interrupt.
OPTIONS = ["--pyramid", 3, "--chunks", "8,8", "--codec", "gzip:6", "--threads", 1]


@pytest.mark.parametrize("level", [0, 1])
def test_a_run_that_is_killed_in_a_level_resumes_to_the_same_levels(zarrsmith, tmp_path, source, store, level):
    write_netcdf(source, v=("y x", wave((301, 303))))
    zarrsmith.convert(source, "unbroken.zarr", *OPTIONS)
    with zarrsmith.start("convert", source, store, *OPTIONS) as process:
        while not any(store.glob(f"{level}/v/**/[0-9]*")):
            assert process.poll() is None, process.communicate()
            time.sleep(0.001)
        process.kill()
    assert not (store / "zarr.json").exists()
    zarrsmith.convert(source, store, *OPTIONS, "--resume", "--verify")
    assert_same_bytes(store, tmp_path / "unbroken.zarr")
