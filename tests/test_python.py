"""The Python package: the command's options in Python's forms, and its bytes."""

import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import zarr

import zarrsmith as zs
from support.binary import ROOT
from support.days import CHUNKS, setting, write_days
from support.judge import assert_same
from support.maps import write_maps
from support.sources import write_endless
from support.stores import assert_no_dataset, assert_same_bytes, contents, wait_for_a_chunk

pytestmark = pytest.mark.filterwarnings("ignore::zarrsmith.ZarrsmithWarning")


def python(*args, **keywords):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, args)], env=environment, **pipes | keywords)


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({}, ""),
        ({"chunks": {"time": 6, "lat": None}, "zarr_format": 2}, "--chunks time=6,lat=-1 --zarr-format 2"),
        ({"chunks": np.array([6, 5, 10]), "shards": (12, 10, -1)}, "--chunks 6,5,10 --shards 12,10,-1"),
        (
            {"chunks": {"lat": 4, "t2m": {"time": 3}, "time:": [5]}},
            "--chunks lat=4 --chunks t2m:time=3 --chunks time:5",
        ),
        ({"chunks": {"time": [10, 14]}}, "--chunks time=10+14"),
        ({"chunks": ((10, 14), (10, 10), (30,))}, "--chunks 10+14,10+10,[30]"),
        ({"select": {"time": slice(-6, None), "lat": 3, "lon": range(2, 9)}}, "--select time=-6:,lat=3,lon=2:9"),
        ({"vars": ["t2m"], "precision": {"t2m": {"abs": 0.01}}}, "--vars t2m --precision t2m:abs=0.01"),
        (
            {"precision": {"bits": 7}, "codec": "zstd:5", "hash": "sha256"},
            "--precision bits=7 --codec zstd:5 --hash sha256",
        ),
        ({"pyramid": 2, "resampling": {"t2m": "nearest"}, "memory": 2e8}, "--pyramid 2 --resampling t2m:nearest"),
    ],
)
def test_keywords_give_the_bytes_of_the_command(zarrsmith, climate, store, tmp_path, keywords, flags):
    zs.convert(climate, store, no_sync=True, **keywords)
    zarrsmith.convert(climate, "command.zarr", *flags.split())
    assert_same_bytes(tmp_path / "command.zarr", store)


def test_a_store_is_inspected_extended_corrected_and_verified(tmp_path, store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [write_days(tmp_path / f"-day {first}.nc", range(first, first + 3)) for first in (0, 3, 6)]
    report = zs.convert((it.name for it in files[:2]), store, chunks=CHUNKS[1::2], verify=True)
    assert report.verified and pickle.loads(pickle.dumps(report)) == report
    table = zs.inspect(store).arrays.to_pandas().set_index("path")
    assert (table.loc["t2m", "shape"], table.loc["t2m", "chunks"]) == ((6, 10, 12), (3, 4, 5))
    assert zs.append(files[2], store).length == 9
    assert zs.verify(files, store) and zs.verify(store)
    assert zs.sync(store, "copy.zarr").copied_objects > 0

    corrected = write_days(tmp_path / "all.nc", range(9), setting("t2m", (4, 5, 6), 1.5))
    verdict = zs.verify(corrected, store)
    assert not verdict and verdict.differences[0].path == "t2m"
    assert zs.update(corrected, store, region={"time": (3, 6)}).dirty_chunks == 1
    assert_same(corrected, store)
    assert [(it.path, it.changed_chunks) for it in zs.diff(store, "copy.zarr").arrays] == [("t2m", 1)]


def test_a_plan_is_run_part_by_part(climate, store, tmp_path):
    keywords, plan = {"chunks": (6, 5, 10), "memory": "200MB", "threads": 1}, tmp_path / "cube.plan"
    planned = zs.plan(climate, store, plan, parts=2, slurm=True, **keywords)
    assert "sbatch" in planned.slurm_script.read_text()
    assert zs.run(plan, check=True) is None
    with pytest.raises(zs.ZarrsmithError, match="part"):
        zs.finish(plan)
    done = [zs.run(plan, stage=stage, part=(index, 2)) for stage in range(len(planned.stages)) for index in (0, 1)]
    assert sum(it.tasks for it in done) == sum(it.tasks for it in planned.stages)
    assert zs.finish(plan).objects == zs.convert(climate, tmp_path / "alone.zarr", **keywords).objects
    assert_same_bytes(tmp_path / "alone.zarr", store)

    zs.plan(climate, tmp_path / "other.zarr", plan)
    zs.finish(plan, discard=True)
    assert not (tmp_path / "other.zarr").exists()


def test_another_tools_store_gets_a_manifest(store):
    zarr.open_group(store).create_array("v", data=np.arange(1, 7), chunks=(2,))
    assert zs.manifest(store, hash="sha256").objects == 3
    assert zs.verify(store)
    (store / "v/c/1").unlink()
    assert [it.kind for it in zs.verify(store).faults] == ["missing"]


def test_advice_goes_into_convert_and_a_bench_into_pandas(climate, store, tmp_path):
    advice = zs.advise(climate, mix={"timeseries": 3, "map": 1}, codec=["zstd:1"], var="t2m")
    assert (advice.client, advice.measured) == ("xarray", True) and "xarray" in advice.client_version
    assert advice.layouts.to_pandas()["chunks"][0] == advice.chunks
    zs.convert(climate, store, **advice.options)
    assert zarr.open_array(store / "t2m").chunks == advice.chunks
    layouts = [(1, 20, 30), {"chunks": (24, 2, 2), "shards": (24, 10, 10)}]
    result = zs.bench(climate, tmp_path / "report", var="t2m", layout=layouts, workload="map", repeats=2)
    reads = result.to_pandas()
    assert isinstance(reads, pd.DataFrame) and result.report.is_file()
    assert dict(zip(reads["chunks"], reads["chunks_touched"], strict=True)) == {"1x20x30": 1, "24x2x2": 150}


def test_clients_run_in_the_modules_own_python(climate, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = zs.bench(climate, tmp_path / "report", client="zarr", layout=(6, 10, 10), workload="map", repeats=2)
    (version,) = result.to_pandas()["client_version"]
    assert zarr.__version__ in version
    assert not zs.advise(climate, no_python=True, codec="zstd:1").measured


def test_each_failure_has_its_own_exception(climate, store, source):
    source.write_bytes(climate.read_bytes()[:3000])
    for error, cause, arguments, keywords in [
        (zs.UsageError, "Did you mean", [climate, store], {"chunks": {"tim": 3}}),
        (zs.UsageError, "blosc-zstd", [climate, store], {"codec": "rar"}),
        (zs.UsageError, "step", [climate, store], {"select": {"time": slice(0, 9, 2)}}),
        (zs.UsageError, "empty", [[], store], {}),
        (zs.UsageError, "empty", [climate, store], {"vars": []}),
        (zs.UsageError, "colour", [climate, store], {"storage_options": {"colour": "blue"}}),
        (TypeError, "'chunks'", [climate, store], {"chunk": "auto"}),
        (TypeError, "True or False", [climate, store], {"overwrite": "no"}),
        (FileNotFoundError, "absent.nc", ["absent.nc", store], {}),
        (zs.SourceError, source.name, [source, store], {}),
        (zs.BudgetError, "--memory", [climate, store], {"memory": "1MiB"}),
        (zs.DestinationError, "no Zarr store", [climate, source], {"overwrite": True}),
    ]:
        with pytest.raises(error, match=cause):
            zs.convert(*arguments, **keywords)
    assert not store.exists()


def test_warnings_point_at_the_caller(climate, store):
    with pytest.warns(zs.ZarrsmithWarning, match="--shards auto") as caught:
        zs.convert(climate, store, chunks=(1, 1, 1), dry_run=True)
    assert caught[0].filename == __file__


def test_the_budget_is_what_a_call_adds_and_other_threads_run_meanwhile(tmp_path, store, capsys):
    ballast, maps = np.ones(200 << 20, "u1"), write_maps(tmp_path / "maps.h5")
    keywords = {"memory": "64MiB", "codec": "gzip:4", "threads": 1, "progress": True}
    worker = threading.Thread(target=zs.convert, args=(maps, store), kwargs=keywords)
    worker.start()
    was_under_way = False
    while worker.is_alive():
        was_under_way |= (store / ".zarrsmith").exists()
    assert was_under_way and ballast.all()
    assert "converting" in capsys.readouterr().err
    assert_same(maps, store)


@pytest.mark.parametrize("entry", ["function", "command"])
def test_ctrl_c_stops_in_good_order(source, store, entry):
    write_endless(source)
    # A suite that runs in the background passes on an ignored SIGINT, for which Python sets no handler.
    start = "import signal, sys, zarrsmith; signal.signal(signal.SIGINT, signal.default_int_handler)"
    call = ["-c", f"{start}; zarrsmith.convert(*sys.argv[1:], zarr_format=2, memory=1e8)", source, store]
    with python(
        *call
        if entry == "function"
        else ["-m", "zarrsmith", "convert", source, store, "--zarr-format=2", "--memory=200MB"]
    ) as run:
        wait_for_a_chunk(run, store)
        run.send_signal(signal.SIGINT)
        message = run.communicate(timeout=60)[1]
    assert ("KeyboardInterrupt" if entry == "function" else "--resume") in message
    assert_no_dataset(store)


@pytest.mark.parametrize("modules", ["zarrsmith, netCDF4, h5py", "h5py, netCDF4, zarrsmith"])
def test_it_shares_a_process_with_other_copies_of_hdf5(climate, store, modules):
    script = (
        """
import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import zarrsmith._native
sys.setdlopenflags(os.RTLD_NOW)
import ctypes
assert not hasattr(ctypes.CDLL(None), "H5open") and not hasattr(ctypes.CDLL(None), "nc_open")
"""
        * modules.startswith("zarrsmith")
        + f"""
import sys, {modules}
with h5py.File(sys.argv[1]) as one, netCDF4.Dataset(sys.argv[1]) as other:
    assert zarrsmith.convert(*sys.argv[1:], reader="library", verify=True).verified
    assert one["time"][:].tolist() == other["time"][:].tolist()
"""
    )
    with python("-c", script, climate, store) as run:
        assert run.communicate()[1] == "" and run.returncode == 0
    assert_same(climate, store)


def test_storage_options_take_the_place_of_the_environment(climate, store, bucket, monkeypatch):
    for name in bucket.environment:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-key")
    zs.convert(climate, f"{bucket.url}/a", storage_options=bucket.storage_options)
    zs.convert(climate, store)
    assert bucket.contents("a") == contents(store)
    with pytest.raises(zs.StorageError) as caught:
        zs.inspect(f"{bucket.url}/a", storage_options=bucket.storage_options | {"secret": "not-the-secret"})
    assert "not-the-secret" not in str(caught.value)
