"""--memory holds for variables, attributes and long strings in every command, and the advised budget works."""

import json
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest

from support.binary import BINARY, METER

MIB = 2**20


def many_variables(file, version):
    for index in range(1500):
        data = file.create_dataset(f"v{index}", data=np.arange(10.0) + version, chunks=(5,), compression="gzip")
        data.attrs.update({f"a{k}": "some text of a usual length" for k in range(5)})


def large_attribute(file, version):
    file["v"] = [float(version)]
    file["v"].attrs["table"] = np.arange(500_000) / 7


def long_strings(file, version):
    file["v"] = np.array([str(version) * (12 * MIB)] * 2, h5py.string_dtype())


def write(path, fill, day, version=0):
    """A day of a series, with what `fill` adds."""
    with h5py.File(path, "w", libver="latest") as file:
        time = file.create_dataset("time", data=[float(day)], maxshape=(None,))
        time.attrs["units"] = "days since 2020-01-01"
        time.make_scale("time")
        file.create_dataset("sst", data=[[day, 1.0]], maxshape=(None, 2)).dims[0].attach_scale(time)
        fill(file, version)
    return path


def advice_within(mebibytes, *arguments):
    """Asserts that a command keeps a budget. Gives the one that it advises, or None if it succeeds."""
    command = [sys.executable, "-S", "-c", METER, BINARY, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert int(done.stderr.split()[-1]) <= mebibytes * MIB, done.stderr
    if done.returncode == 0:
        assert json.loads(done.stdout).get("peak_memory_bytes", 0) <= mebibytes * MIB
        return None
    advice = re.search(r"--memory (\d+)MiB", done.stdout + done.stderr)
    assert advice, done.stdout + done.stderr
    return int(advice[1])


def succeed_within_a_budget(*arguments, first=56):
    """Runs a command with a small budget and, if that is refused, with the advised one. Gives the one that worked."""

    def attempt(mebibytes):
        return advice_within(mebibytes, *arguments, "--threads", 2, "--memory", f"{mebibytes}MiB")

    advice = attempt(first)
    assert advice is None or attempt(advice) is None
    return advice or first


@pytest.fixture(params=[many_variables, large_attribute, long_strings])
def fill(request):
    return request.param


def test_convert_and_verify(source, store, fill):
    write(source, fill, 0)
    succeed_within_a_budget("convert", source, store, "--no-sync", "--verify")
    succeed_within_a_budget("verify", source, store)


def test_update_and_append(zarrsmith, tmp_path, store, fill):
    zarrsmith.convert(write(tmp_path / "0.h5", fill, 0), store)
    succeed_within_a_budget("update", write(tmp_path / "new.h5", fill, 0, 5), store, "--no-sync")
    succeed_within_a_budget("append", write(tmp_path / "1.h5", fill, 1, 5), store, "--no-sync")


def test_a_store_as_the_source(zarrsmith, source, store, tmp_path, fill):
    zarrsmith.convert(write(source, fill, 0), store)
    succeed_within_a_budget("convert", store, tmp_path / "again.zarr", "--no-sync")


def test_the_cluster_commands(source, store, tmp_path, fill):
    plan = tmp_path / "plan.json"
    budget = succeed_within_a_budget("plan", write(source, fill, 0), store, "--no-sync", "--out", plan)
    assert advice_within(budget, "run", plan, "--stage", 0, "--part", "0/1") is None
    assert advice_within(budget, "finish", plan) is None


def test_tiny_variables_ask_for_little(tmp_path, store):
    options = [store, "--no-sync", "--threads", 2, "--memory", "128MiB"]
    assert advice_within(128, "convert", write(tmp_path / "0.h5", many_variables, 0), *options) is None
    assert advice_within(128, "update", write(tmp_path / "new.h5", many_variables, 0, 5), *options) is None
