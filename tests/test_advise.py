"""`advise`: its command runs as printed, and its figures are true of the store that the command writes."""

import math
import os
import shutil
import subprocess

import h5py
import netCDF4
import pytest
import zarr

from support.binary import BINARY
from support.judge import assert_same
from support.sources import add_variable, noise, wave, write_climate
from support.stores import objects

SHAPE = (48, 90, 120)
ONE_CODEC = ("--codec", "blosc-zstd:1")


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    return write_climate(tmp_path_factory.mktemp("advise") / "cube.nc", SHAPE)


def paste(command, folder):
    """Runs a command in a shell, as a user would, and gives what it wrote to stderr."""
    path = f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["sh", "-c", command], cwd=folder, env={"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_the_last_line_converts_to_the_layout_that_the_table_marks(zarrsmith, cube, tmp_path):
    lines = zarrsmith.run("advise", cube, "--mix", "timeseries=3,map=1").stdout.splitlines()
    assert paste(lines[-1], tmp_path) == ""
    assert_same(cube, tmp_path / "cube.zarr")
    layout, _codec = (line.split() for line in lines if line.startswith("*"))
    store = zarr.open_group(tmp_path / "cube.zarr", mode="r")
    assert [store[name].chunks for name in ("t2m", "rain")] == [tuple(map(int, layout[1].split("x")))] * 2
    assert store["time_bnds"].chunks[0] >= SHAPE[0]
    assert any(line.split()[:2] == ["75%", "timeseries"] for line in lines)


def test_the_figures_are_those_of_the_real_store(zarrsmith, cube, tmp_path):
    advice = zarrsmith.json("advise", cube, "--mix", "timeseries,map", "--zarr-format", 2, "--dest", "out")
    paste(advice["command"], tmp_path)
    best, array = advice["layouts"][0], zarr.open_array(tmp_path / "out/t2m", mode="r")
    assert (advice["variable"], advice["modelled"], array.metadata.zarr_format) == ("t2m", False, 2)
    assert list(array.chunks) == advice["chunks"] == best["chunks"]
    assert array.nchunks == advice["objects"]
    assert sum(path.stat().st_size for path in objects(tmp_path / "out/t2m")) == pytest.approx(
        best["stored_bytes"], 0.01
    )
    steps, rows, columns = array.cdata_shape
    assert [it["chunks_touched"] for it in best["workloads"]] == pytest.approx([steps, rows * columns])
    assert best["latency_ms"] == pytest.approx(sum(it["latency_ms"] for it in best["workloads"]) / 2)
    assert {it["reason"] for it in advice["layouts"]} >= {"auto", "for timeseries alone", "for map alone"}
    sizes = {it["codec"]: it["stored_bytes"] for it in advice["codecs"]}
    assert sizes["none"] >= advice["bytes"] > sizes["blosc-zstd:1"]


def test_an_object_store_is_marked_as_modelled_and_its_delay_counts(zarrsmith, cube):
    options = ("advise", cube, "--mix", "timeseries,edit_window:8,append", *ONE_CODEC, "--first-byte-ms", 5000)
    advice = zarrsmith.json(*options)
    assert (advice["storage"], advice["modelled"]) == ("s3", True)
    best = advice["layouts"][0]
    assert all(it["latency_ms"] >= 5000 for it in best["workloads"]) and best["cost_usd"] > 0
    assert best["latency_ms"] == pytest.approx(min(it["latency_ms"] for it in advice["layouts"]), 0.1)
    assert "mix (modelled)" in zarrsmith.run(*options).stdout


def test_a_cap_on_objects_is_kept(zarrsmith, cube, tmp_path, zarr_format):
    options = ("--mix", "timeseries,edit_cells:3", "--max-objects", 3, "--zarr-format", zarr_format, *ONE_CODEC)
    advice = zarrsmith.json("advise", cube, *options)
    paste(advice["command"], tmp_path)
    assert len(objects(tmp_path / "cube.zarr/t2m")) == advice["objects"] <= 3
    assert_same(cube, tmp_path / "cube.zarr")


def test_names_stay_text_and_the_selection_is_passed_on(zarrsmith, tmp_path):
    name, variable = "-it's a $(touch x) `y`;.nc", "sea: temp, 'raw'"
    with netCDF4.Dataset(tmp_path / name, "w") as file:
        group = file.createGroup("my group")
        add_variable(group, variable, wave((30, 40, 50)), ["n", "j", "i"])
        add_variable(group, "other", wave((4, 5, 6)), ["a", "b", "c"])
        add_variable(group, "unwanted", wave(3), ["d"])
    selection = ("--group", "my group", "--drop", "unwanted", "--select", "n=-20:", "--axes", "time=n,y=j,x=i")
    advice = zarrsmith.json("advise", "--mix", "[n=0:3,j=5]=2,map", *ONE_CODEC, *selection, "--", name)
    paste(advice["command"], tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {name, name.removesuffix("nc") + "zarr"}
    store = zarr.open_group(tmp_path / (name.removesuffix("nc") + "zarr"), mode="r")
    assert set(store) == {variable, "other"}
    assert (store[variable].shape, list(store[variable].chunks)) == ((20, 40, 50), advice["chunks"])
    assert store["other"].chunks == (4, 5, 6)


@pytest.mark.parametrize(
    ("shape", "workloads"),
    [
        ((9, 20, 30), ["timeseries", "map"]),
        ((300, 280), ["tile"]),
        ((5000,), ["scan"]),
        ((1, 1, 1), ["timeseries", "map"]),
    ],
)
def test_plain_hdf5_gets_a_mix_that_suits_its_axes(zarrsmith, source, tmp_path, shape, workloads):
    with h5py.File(source, "w") as file:
        file["values"] = noise(shape, ">i2")
        file.create_dataset("wide", (2,), "longdouble")
    done = zarrsmith.run("advise", source, *ONE_CODEC)
    assert [line.split()[1] for line in done.stdout.splitlines() if "%" in line] == workloads
    assert "leaves out wide" in done.stderr
    paste(done.stdout.splitlines()[-1], tmp_path)
    assert_same(source, tmp_path / "source.zarr", skipped=["wide"])


def test_a_store_is_a_source_and_nothing_is_left_behind(zarrsmith, climate, store, tmp_path):
    zarrsmith.convert(climate, store)
    advice = zarrsmith.json("advise", store.name, "--var", "rain", "--scratch", "scratch", "--codec", "zstd:3,none")
    assert (advice["variable"], advice["arguments"][2:4]) == ("rain", ["out.zarr", "out-rechunked.zarr"])
    assert [it["codec"] for it in advice["codecs"]] == ["zstd:3", "none"]
    assert list((tmp_path / "scratch").iterdir()) == []
    assert zarrsmith.run("advise", climate, "--quiet", *ONE_CODEC).stdout.startswith("zarrsmith convert ")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mix", "timeserie=1"], "no workload"),
        (["--mix", "map=often"], "WORKLOAD=WEIGHT"),
        (["--mix", "profile"], "vertical axis"),
        (["--mix", "[lat=0:99]"], "0:20"),
        (["--var", "t2n"], "t2m"),
        (["--var", "height"], "scalar"),
        (["--max-objects", "0"], "--max-objects"),
        (["--storage", "tape"], "s3-express"),
        (["--concurrency", "0"], "--concurrency must"),
        (["--storage", "disk", "--first-byte-ms", "9"], "object store"),
    ],
)
def test_wrong_usage_names_its_cause(zarrsmith, climate, options, cause):
    assert cause in zarrsmith.fails("advise", climate, *options, status=2)


def test_a_cap_that_no_layout_keeps_and_a_damaged_file_are_refused(zarrsmith, source, climate):
    with h5py.File(source, "w") as file:
        file.create_dataset("vast", (4000, 1000, 1000), "f4", chunks=(1, 1000, 1000))
    message = zarrsmith.fails("advise", source, "--max-objects", 2, "--zarr-format", 2, status=2)
    assert source.name in message and "--zarr-format 3" in message
    shutil.copy(climate, source)
    os.truncate(source, source.stat().st_size // 2)
    assert source.name in zarrsmith.fails("advise", source)


def test_auto_chunks_and_shards_of_an_archive(zarrsmith, source, store):
    shape = (5136, 721, 1152)
    with netCDF4.Dataset(source, "w") as file:
        names = [file.createDimension(*pair).name for pair in zip(("time", "lat", "lon"), shape, strict=True)]
        file.createVariable("soot", "f4", names, chunksizes=(1, 721, 1152))
    for chunks in ["auto", "time=-1", "lat=100"]:
        array = zarrsmith.convert(source, store, "--dry-run", "--chunks", chunks, "--shards", "auto")["arrays"][0]
        counts = [math.ceil(length / chunk) for length, chunk in zip(shape, array["chunks"], strict=True)]
        assert 1e6 <= 4 * math.prod(array["chunks"]) <= 10e6
        assert 100e6 <= 4 * math.prod(array["shards"]) <= 400e6
        assert chunks == "time=-1" or 0.5 <= counts[0] / (counts[1] * counts[2]) <= 2
