"""Reshaping many files, and its replay by append, update, verify and cluster plans."""

import numpy as np
import pytest

from support.sources import wave, write_netcdf
from support.stores import open_seen

same = np.testing.assert_array_equal
FLAGS = ["--rename", "sss=so", "--attr", "so:units=1e-3", "--unpack", "float32", "--wrap-lon", 180]
FLAGS += ["--sel", "lat=20..50"]


@pytest.fixture
def write_day(tmp_path):
    (tmp_path / "in").mkdir()

    def write(day, name="sss", seed=0):
        return write_netcdf(
            tmp_path / f"in/{day}.nc",
            time=("time", [float(day)], {"units": "days since 2020-01-01"}),
            lat=("lat", [60.0, 45, 30, 15], {"units": "degrees_north"}),
            lon=("lon", [0.0, 90, 180, 270], {"units": "degrees_east"}),
            **{name: ("time lat lon", wave((1, 4, 4), "i2", day + seed), {"scale_factor": 0.5 + day})},
        )

    return write


def expected(day, seed=0):
    return np.roll(wave((1, 4, 4), "i2", day + seed)[0, 1:3], 2, axis=1) * (0.5 + day)


def test_later_commands_replay_the_flags(zarrsmith, store, write_day):
    zarrsmith.convert(write_day(0), store, *FLAGS)
    zarrsmith.run("append", write_day(1), store)
    zarrsmith.run("append", write_day(2, "salt"), store, "--rename", "salt=so")
    zarrsmith.run("update", write_day(1, seed=9), store)
    assert zarrsmith.json("verify", "in", store)["equal"]
    seen = open_seen(store)
    assert (seen.so.units, seen.so.dtype, seen.lon.values.tolist()) == ("1e-3", "f4", [-180, -90, 0, 90])
    same(seen.so, [expected(0), expected(1, 9), expected(2)])


def test_a_name_in_some_files_is_enough_and_an_empty_file_drops_out(zarrsmith, store, write_day):
    for day, name in enumerate(["sss", "so", "sss", "so"]):
        write_day(day, name)
    zarrsmith.convert("in", store, *FLAGS, "--sel", "time=2020-01-02..2020-01-03", "--verify")
    same(open_seen(store).so, [expected(1), expected(2)])
    message = zarrsmith.fails("convert", "in", "other.zarr", "--sel", "time=2021", status=2)
    assert "2020-01-01" in message and "2020-01-04" in message
    assert '"sss"' in zarrsmith.fails("convert", "in", "other.zarr", "--rename", "ssss=so", status=2)


@pytest.mark.parametrize("days", [1, 3])
def test_a_cluster_plan_holds_the_flags(zarrsmith, store, write_day, days):
    for day in range(days):
        write_day(day)
    zarrsmith.run("plan", "in", store, *FLAGS, "--out", "plan.json")
    zarrsmith.run("run", "plan.json", "--stage", 0, "--part", "0/1")
    zarrsmith.run("finish", "plan.json")
    same(open_seen(store).so, [expected(day) for day in range(days)])
