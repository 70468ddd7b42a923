"""`zarrsmith bench` with the clients of Python, on the disk and behind the simulated network."""

import importlib.metadata
import shlex
import signal
import sys
import venv

import h5py
import netCDF4
import numpy as np
import psutil
import pytest
import zarr

from support.reports import Report
from support.sources import add_variable, wave

CLIENTS = ["xarray", "dask", "zarr", "tensorstore"]
PYTHON = ["--python", sys.executable]


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """Packed integers on member=3, time=12, lat=20, lon=30, with two kinds of missing value."""
    path = tmp_path_factory.mktemp("clients") / "packed.nc"
    values = np.random.default_rng(1).integers(-5000, 5000, (3, 12, 20, 30), "i2")
    values[..., :10, :10], values[:, ::2, 12] = -32767, -9999
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(["member", "time", "lat", "lon"], values.shape, strict=True):
            file.createDimension(name, length)
        variable = file.createVariable(
            "sea level", "i2", tuple(file.dimensions), fill_value=-32767, zlib=True, chunksizes=(1, 2, 20, 30)
        )
        variable.set_auto_maskandscale(False)
        variable[:] = values
        variable.setncatts({"scale_factor": np.float32(0.01), "add_offset": np.float32(280)})
        variable.missing_value = np.int16(-9999)
    return path


@pytest.fixture
def python_with(tmp_path):
    """Makes a Python that runs some code when it starts."""

    def make(code):
        (tmp_path / "site").mkdir()
        (tmp_path / "site/sitecustomize.py").write_text(code)
        program = tmp_path / "python"
        site, python = shlex.quote(str(tmp_path / "site")), shlex.quote(sys.executable)
        program.write_text(f'#!/bin/sh\necho Welcome\nPYTHONPATH={site} exec {python} "$@"\n')
        program.chmod(0o755)
        return program

    return make


def test_every_client_runs_every_read_at_the_same_places(zarrsmith, packed):
    workloads = ["timeseries", "map", "region:7", "region_series:4", "mean_map:3", "ensemble", "scan", "open"]
    options = [
        "--client",
        ",".join([*CLIENTS, "native"]),
        "--workload",
        ",".join(workloads),
        "--seconds-per-workload",
        0,
    ]
    report = Report(zarrsmith, packed, *PYTHON, *options, "--layout", "3x6x10x10/3x12x20x30")
    native = {row["workload"]: row["chunks_touched"] for row in report.rows("reads", client="native")}
    assert sorted(native) == sorted(workloads)
    for client in CLIENTS:
        rows = report.rows("reads", client=client)
        assert {row["workload"]: row["chunks_touched"] for row in rows} == native
        for row in rows:
            assert row["client_version"].startswith(f"{client} {importlib.metadata.version(client)}")
            assert (row["storage"], row["simulated"], row["requests"]) == ("disk", "false", "")


def test_the_simulated_network_waits_and_counts(zarrsmith, packed, tmp_path):
    (tmp_path / "study.toml").write_text(f"""\
version = 1
storages = ["disk", "far"]
clients = ["zarr", {{ name = "tensorstore", storages = ["far"], workloads = ["timeseries"] }}, "native"]
seconds_per_workload = 0
[models.far]
first_byte_ms = 40
connection_mb_s = 0.12
concurrency = 3
[[dataset]]
source = "{packed}"
layouts = [
    {{ chunks = "1x2x20x30", codec = "none", zarr_format = 2, label = "plain" }},
    {{ chunks = "1x2x20x30", shards = "1x12x20x30", codec = "none", label = "sharded" }},
]
workloads = ["timeseries", "map", "open"]
""")
    report = Report(zarrsmith, "study.toml", *PYTHON)
    for client in ["zarr", "tensorstore"]:
        row = {"client": client, "storage": "far", "workload": "timeseries", "modelled": "true", "simulated": "true"}
        assert report.figures("reads", "requests", "bytes_fetched", layout="plain", **row) == (6, 6 * 2400)
        # Two waves, each of 40 ms and of 20 ms for its bytes.
        assert report.figures("reads", "latency_ms", layout="plain", **row) >= (120,)
    one_chunk = {"client": "zarr", "storage": "far", "workload": "map", "layout": "sharded"}
    assert report.figures("reads", "requests", "bytes_fetched", **one_chunk) == (2, 6 * 16 + 4 + 2400)
    assert min(report.figures("reads", "latency_ms", "formula_ms", **one_chunk)) >= 100
    assert {row["workload"] for row in report.rows("reads", client="tensorstore")} == {"timeseries"}
    assert {row["simulated"] for row in report.rows("reads", client="native")} == {"false"}
    notes = " ".join(report.document["results"]["notes"])
    assert "under a simulated network" in notes and "For zarr, the formula gives" in notes


@pytest.mark.parametrize(("client", "workload"), [("xarray", "map"), ("zarr", "mean_map:3")])
def test_a_client_that_reads_one_wrong_value_ends_the_run(zarrsmith, packed, python_with, client, workload):
    python = python_with("""\
import zarr
read = zarr.Array.__getitem__
def misread(array, index):
    values = read(array, index)
    values.flat[-1] += 1
    return values
zarr.Array.__getitem__ = misread
""")
    options = ["--client", client, "--python", python, "--workload", workload, "--layout", "3x6x10x10"]
    assert f"{client}: {workload} read other values" in zarrsmith.fails("bench", packed, *options, "--out", "report")


def test_odd_names_and_values_pass_the_network_and_the_check(zarrsmith, source):
    values = wave((6, 8, 9), "f4")
    values[:, 0], values[1, 2, 3], values[2, 2, 2] = np.nan, np.inf, 3e38
    with h5py.File(source, "w") as file:
        file["a#b?c%41é"] = values
    options = [
        "--client",
        ",".join(CLIENTS),
        "--storage",
        "s3-express",
        "--layout",
        "3x4x5",
        "--seconds-per-workload",
        0,
    ]
    report = Report(zarrsmith, source, *PYTHON, *options, "--workload", "timeseries,mean_map:6")
    assert [row["requests"] for row in report.rows("reads")] == ["2", "8"] * len(CLIENTS)


def test_peak_memory_is_that_of_the_query(zarrsmith, source):
    with h5py.File(source, "w") as file:
        file["group/v"] = wave((32, 256, 512), "f8")
    options = ["--client", "xarray", "--layout", "1x64x512", "--codec", "none", "--seconds-per-workload", 0]
    report = Report(zarrsmith, source, *PYTHON, *options, "--workload", "phony_dim_0=:", "--workload", "row")
    whole, row = (int(row["peak_memory_bytes"]) >> 20 for row in report.rows("reads"))
    assert row < 8 and 28 < whole < 80


def test_dates_that_xarray_cannot_decode_and_grids_that_a_client_lacks_do_not_end_a_study(zarrsmith, source):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "time", range(6), ["time"], {"units": "months since 2000-01-01"})
        add_variable(file, "v", wave((6, 4, 5)), ["time", "lat", "lon"])
    options = ["--client", "xarray,tensorstore", "--layout", "2x4x5", "--layout", "1+2+3,4,5", "--workload", "map"]
    report = Report(zarrsmith, source, *PYTHON, *options)
    assert [row["client"] for row in report.rows("reads", chunks="2x4x5")] == ["xarray", "tensorstore"]
    assert any("the client tensorstore cannot read it" in note for note in report.document["results"]["notes"])


def test_what_a_client_lacks_is_named_before_anything_is_written(zarrsmith, packed, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    (tmp_path / "xarray.py").write_text("raise SystemExit('a script of the user, in the working directory')")

    def refusal(*options):
        return zarrsmith.fails("bench", packed, *options, "--out", "report", status=2)

    bare = refusal("--client", "dask", "--storage", "s3", "--python", tmp_path / "bare/bin/python")
    assert "bare/bin/python -m pip install xarray 'zarr>=3' 'dask[array]' fsspec aiohttp" in bare
    assert "--python" in refusal("--client", "zarr", "--python", tmp_path / "absent")
    assert "xarray, dask, zarr, tensorstore, native" in refusal("--client", "netcdf")
    assert "Only dask and native" in refusal("--client", "xarray", "--workload", "scan", "--memory", "100kB")
    assert not (tmp_path / "report").exists()


def test_a_python_that_dies_is_reported_with_its_last_words(zarrsmith, packed, python_with):
    python = python_with("import os\nos.write(2, b'no licence')\nos._exit(3)")
    assert "no licence" in zarrsmith.fails("bench", packed, "--client", "zarr", "--python", python, "--out", "report")


def test_an_interruption_ends_the_client_too(zarrsmith, packed):
    options = ["--client", "zarr", "--storage", "s3", "--layout", "1x1x1x30", "--workload", "scan", "--min-samples", 99]
    with zarrsmith.start("bench", packed, *PYTHON, *options, "--out", "report") as process:
        assert process.stderr.readline().startswith("[1/1]")
        children = [it for it in psutil.Process(process.pid).children() if "-c" in it.cmdline()]
        process.send_signal(signal.SIGINT)
        assert "finished layouts are kept" in process.stderr.read()
    assert [child.is_running() for child in children] == [False]


def test_without_options_a_spread_of_layouts_is_timed_natively_with_intervals(zarrsmith, climate, tmp_path):
    options = ["--var", "t2m", "--python", "absent", "--seconds-per-workload", 0, "--min-samples", 10]
    results = zarrsmith.json("bench", climate, *options, "--out", "report")["results"]
    trials = results["datasets"][0]["trials"]
    steps = [trial["layout"]["chunks"][0] for trial in trials[:5]]
    assert steps == sorted(set(steps)) and (steps[0], steps[-1]) == (2, 24)
    for read in (read for trial in trials for read in trial["reads"]):
        timing = read["timing"]
        assert (read["client"], timing["samples"] >= 10) == ("native", True)
        assert timing["ci_low_ms"] <= timing["latency_ms"] <= timing["ci_high_ms"]
    assert any("native client alone" in note for note in results["notes"])


def test_a_study_out_of_time_takes_only_its_fewest_samples(zarrsmith, climate):
    options = ["--layout", "auto", "--workload", "time=3", "--total-seconds", 0, "--min-samples", 3]
    (trial,) = zarrsmith.json("bench", climate, *options, "--out", "report")["results"]["datasets"][0]["trials"]
    assert [(read["timing"]["samples"], read["timing"]["ci_low_ms"]) for read in trial["reads"]] == [(3, None)]


def test_the_command_of_a_layout_makes_it(zarrsmith, packed, tmp_path):
    options = ["--layout", "1x2x5x5/1x4x10x10", "--shuffle", "bit", "--select", "time=0:8", "--workload", "map"]
    (trial,) = Report(zarrsmith, packed, *options).document["results"]["datasets"][0]["trials"]
    zarrsmith.run(*shlex.split(trial["layout"]["command"])[1:])
    made = zarr.open_array(tmp_path / "out.zarr", path="sea level")
    assert (made.shape, made.chunks, made.shards) == ((3, 8, 20, 30), (1, 2, 5, 5), (1, 4, 10, 10))
    assert "bitshuffle" in str(made.compressors)


@pytest.mark.parametrize(
    ("clients", "cause"),
    [
        ('"xaray"', "no client"),
        ('"zarr", "zarr"', "twice"),
        ('{ name = "dask", workloads = ["mop"] }', 'no workload "mop"'),
        ('{ name = "dask", storages = ["s3"] }', 'no storage "s3"'),
        ('{ name = "zarr", threads = 4 }', "only dask"),
    ],
)
def test_a_wrong_client_in_a_study_is_named_with_its_line(zarrsmith, tmp_path, clients, cause):
    (tmp_path / "study.toml").write_text(f'version = 1\nclients = [{clients}]\n[[dataset]]\nsource = "absent.nc"\n')
    message = zarrsmith.fails("bench", "study.toml", "--out", "report", status=2)
    assert "line 2" in message and cause in message
