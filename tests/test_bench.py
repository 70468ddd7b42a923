"""`zarrsmith bench SOURCE`: its counts against plain arithmetic, and its refusals."""

import os
import signal

import h5py
import netCDF4
import pytest

from support.reports import Report
from support.sources import add_variable, wave
from support.stores import contents

COUNTS = ("chunks_touched", "requests", "read_amplification")


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    """float32 on time=24, lat=20, lon=30, a map to a chunk, with no missing value."""
    path = tmp_path_factory.mktemp("bench") / "cube.nc"
    with netCDF4.Dataset(path, "w") as file:
        add_variable(file, "v", wave((24, 20, 30)), ["time", "lat", "lon"], zlib=True, chunksizes=(1, 20, 30))
        add_variable(file, "depths", wave((20, 30)), ["lat", "lon"])
    return path


def repeated(flag, *values):
    return [word for value in values for word in (flag, value)]


def test_reads_have_the_counts_of_each_layout(zarrsmith, cube):
    layouts = repeated("--layout", "1x20x30", "24,5,5", "time=6,lat=10,lon=10/12x20x30")
    report = Report(zarrsmith, cube, "--var", "v", *layouts)

    def counts(chunks, workload):
        return report.figures("reads", *COUNTS, chunks=chunks, workload=workload)

    assert counts("1x20x30", "timeseries") == (24, 24, 600)
    assert counts("1x20x30", "map") == (1, 1, 1)
    assert counts("24x5x5", "timeseries") == (1, 1, 25)
    assert counts("24x5x5", "map") == (24, 24, 24)
    # Two indexes and four chunks that lie apart; one index and one run of six chunks.
    assert counts("6x10x10", "timeseries") == (4, 6, 100)
    assert counts("6x10x10", "map") == (6, 2, 6)
    assert [(row["shards"], row["objects"]) for row in report.rows("layouts")] == [
        ("", "24"),
        ("", "24"),
        ("12x20x30", "2"),
    ]
    for row in report.rows("reads"):
        assert (row["storage"], row["modelled"], row["cache"]) == ("disk", "false", "warm")
        assert 0 < float(row["latency_ms"]) <= float(row["p95_ms"])
    assert not list(report.folder.glob("*.zarr"))


def test_sizes_are_those_of_a_real_conversion(zarrsmith, cube, store):
    report = Report(zarrsmith, cube, "--layout", "5x8x30", "--workload", "scan", "--codec", "zstd:3")
    zarrsmith.convert(cube, store, "--chunks", "5,8,30", "--codec", "zstd:3")
    sizes = [len(data) for key, data in contents(store).items() if key.startswith("v/c/")]
    assert report.figures("layouts", "objects", "stored_bytes") == (len(sizes), sum(sizes))
    assert report.figures("layouts", "edge_waste") == pytest.approx([1 - 24 * 20 / (25 * 24)])
    assert report.figures("reads", "requests", "bytes_fetched") == (len(sizes), sum(sizes))


def test_every_read_workload_wants_its_own_box(zarrsmith, source):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "v", wave((3, 8, 5, 16, 24), "i2"), ["a", "b", "c", "d", "e"])
        meanings = {
            "a": {"standard_name": "realization"},
            "b": {"units": "days since 2000-01-01"},
            "c": {"positive": "down"},
            "d": {"units": "degrees_north"},
            "e": {"axis": "X"},
        }
        for name, attributes in meanings.items():
            add_variable(file, name, range(len(file.dimensions[name])), [name], attributes)
    cells = {
        "timeseries": 8,
        "map": 16 * 24,
        "spatial_mean": 8 * 16 * 24,
        "region:4": 4 * 4,
        "region_series": 8 * 2 * 3,
        "mean_map:6": 6 * 16 * 24,
        "profile": 5,
        "ensemble": 3 * 16 * 24,
        "tile:8": 8 * 8,
        "row": 24,
        "column": 16,
        "scan": 3 * 8 * 5 * 16 * 24,
        "a=0,b=-2:,c=1:3/mean=d,e": 2 * 2 * 16 * 24,
    }
    report = Report(zarrsmith, source, "--layout", "2x3x2x7x10", *repeated("--workload", *cells))
    assert {row["workload"]: float(row["bytes_wanted"]) / 2 for row in report.rows("reads")} == cells


def test_edits_rewrite_whole_objects(zarrsmith, cube):
    workloads = "edit_cells:1,edit_window:30,edit_step,append"
    report = Report(zarrsmith, cube, "--layout", "6x10x10", "--layout", "6x10x10/12x20x30", "--workload", workloads)

    def cost(shards, workload):
        return report.figures("writes", "objects_rewritten", "write_amplification", shards=shards, workload=workload)

    assert (cost("", "edit_cells:1"), cost("12x20x30", "edit_cells:1")) == ((1, 600), (1, 7200))
    for workload in ["edit_window:30", "edit_step"]:
        assert (cost("", workload), cost("12x20x30", workload)) == ((6, 6), (1, 12))
    assert (cost("", "append"), cost("12x20x30", "append")) == ((6, 6), (1, 6))


def test_codecs_and_formats_multiply_the_layouts(zarrsmith, cube):
    options = ["--layout", "24x20x30", "--codec", "none,gzip:1", "--zarr-format", "2,3", "--workload", "map"]
    report = Report(zarrsmith, cube, *options)
    for zarr_format in "23":
        assert report.figures("layouts", "stored_bytes", codec="none", zarr_format=zarr_format) == (57600,)
        assert report.figures("layouts", "stored_bytes", codec="gzip:1", zarr_format=zarr_format) < (57600,)


def test_the_source_competes_with_three_caches_warm_and_cold(zarrsmith, cube):
    options = ["--layout", "source", "--with-source", "--workload", "spatial_mean", "--cache", "warm,cold"]
    report = Report(zarrsmith, cube, *options)
    assert "no cold times" not in (report.folder / "index.html").read_text()
    rows = report.rows("reads", zarr_format="")
    caches = [1 << 20, 8 << 20, 2400]
    assert [(int(row["chunk_cache_bytes"]), row["cache"]) for row in rows] == [
        (size, state) for size in caches for state in ["warm", "cold"]
    ]
    assert {(row["chunks_touched"], row["requests"]) for row in rows} == {("24", "")}


def test_the_report_says_why_a_source_has_no_cold_times(zarrsmith, cube, store):
    zarrsmith.convert(cube, store)
    options = ["--var", "v", "--layout", "1x20x30", "--with-source", "--workload", "map", "--cache", "cold"]
    report = Report(zarrsmith, store, *options)
    assert [row["layout"] for row in report.rows("reads")] == ["1x20x30"]
    assert "The source of v has no cold times" in (report.folder / "index.html").read_text()


def test_modelled_rows_are_marked_and_priced(zarrsmith, cube):
    report = Report(zarrsmith, cube, "--layout", "1x20x30", "--workload", "timeseries", "--storage", "disk,s3")
    assert [(row["storage"], row["modelled"]) for row in report.rows("reads")] == [("disk", "false"), ("s3", "true")]
    latency, cost = report.figures("reads", "latency_ms", "cost_usd", storage="s3")
    # 24 requests, ten at a time, are three waves of 20 ms.
    assert latency > 60
    assert cost == pytest.approx(24 * 0.0004 / 1000)


def test_peak_memory_belongs_to_one_query_and_reductions_stream(zarrsmith, source):
    size = 32 << 20
    with h5py.File(source, "w") as file:
        file["v"] = wave((32, 256, 512), "f8")
    workloads = repeated("--workload", "phony_dim_0=:", "row", "phony_dim_0=:/mean=phony_dim_1,phony_dim_2")
    options = ["--layout", "1x64x512", "--codec", "none", "--threads", 2, "--seconds-per-workload", 0]
    whole, row, mean = (
        int(row["peak_memory_bytes"]) for row in Report(zarrsmith, source, *options, *workloads).rows("reads")
    )
    assert 0.9 * size < whole < 1.5 * size
    assert max(row, mean) < size / 4


def test_positions_follow_the_seed_and_not_the_layout(zarrsmith, cube):
    def fetched(seed, out):
        options = ["--layout", "6x10x10", "--zarr-format", "2,3", "--workload", "region:5", "--seed", seed]
        return [row["bytes_fetched"] for row in Report(zarrsmith, cube, *options, out=out).rows("reads")]

    first = fetched(1, "a")
    assert first[0] == first[1]
    assert first == fetched(1, "b") != fetched(2, "c")


def test_a_second_run_measures_only_what_is_new(zarrsmith, cube, tmp_path):
    copy = tmp_path / "copy.nc"
    copy.write_bytes(cube.read_bytes())
    options = [copy, "--workload", "map", "--layout", "6x10x10"]
    first = Report(zarrsmith, *options).rows("reads")
    second = Report(zarrsmith, *options, "--layout", "24x5x5")
    assert (second.document["resumed_trials"], second.rows("reads")[:1]) == (1, first)
    assert Report(zarrsmith, *options, "--overwrite").document["resumed_trials"] == 0
    os.utime(copy, (0, 0))
    assert Report(zarrsmith, *options).document["resumed_trials"] == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_study_keeps_its_finished_layouts(zarrsmith, cube, tmp_path, stop):
    # The second layout has 14,400 objects, so it is at work when the signal comes.
    options = [cube, "--workload", "map", "--layout", "6x10x10", "--positions", 2, "--repeats", 2]
    with zarrsmith.start("bench", *options, "--layout", "1x1x1", "--out", "report") as process:
        assert [process.stderr.readline()[:5] for _ in range(2)] == ["[1/2]", "[2/2]"]
        process.send_signal(stop)
        assert ("finished layouts are kept" in process.stderr.read()) == (stop == signal.SIGINT)
    assert zarrsmith.json("bench", *options, "--out", "report")["resumed_trials"] == 1
    assert not list((tmp_path / "report").glob("*.zarr"))


def test_what_cannot_fit_the_disk_is_refused_before_any_layout_runs(zarrsmith, cube):
    layouts = repeated("--layout", "24x20x30", "1x2x2")
    message = zarrsmith.fails("bench", cube, *layouts, "--disk-budget", "1MB", "--out", "report")
    assert "layout 1x2x2 needs about" in message and "--disk-budget" in message
    assert "[1/2]" not in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--workload", "profile"], "needs a vertical axis"),
        (["--var", "depths", "--workload", "timeseries"], "--axes time=DIMENSION"),
        (["--workload", "tileseries"], "Choose from timeseries"),
        (["--workload", "lat=0:21"], "0:20"),
        (["--var", "depth"], 'Did you mean "depths"'),
        (["--layout", "5x5"], "time, lat, lon"),
        (["--layout", "0x5x5"], "no length"),
        (["--layout", "5x5x5/7x5x5"], "no multiple"),
        (["--layout", "5x5x5/10x5x5", "--zarr-format", 2], "v2 has no shards"),
        (["--storage", "tape"], "disk, s3, s3-express"),
        (["--workload", "time=:", "--memory", "10kB"], "--memory"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_written(zarrsmith, cube, tmp_path, options, cause):
    assert cause in zarrsmith.fails("bench", cube, *options, "--out", "report", status=2)
    assert not (tmp_path / "report").exists()


def test_the_summary_ends_with_the_page_and_quiet_prints_nothing(zarrsmith, cube):
    options = ["bench", cube, "--var", "depths", "--positions", 1, "--repeats", 1, "--out", "report"]
    done = zarrsmith.run(*options)
    assert done.stdout.splitlines()[0].split() == ["depths", "objects", "stored", "tile", "row", "column"]
    assert done.stdout.endswith("Report: report/index.html\n")
    assert "noisy" in done.stderr
    quiet = zarrsmith.run(*options, "--quiet", "--overwrite")
    assert (quiet.stdout, quiet.stderr) == ("", "")


def test_a_zarr_store_with_absent_chunks_is_a_source(zarrsmith, climate, store):
    zarrsmith.convert(climate, store)
    options = ["--var", "t2m", "--select", "time=2:8", "--layout", "6x2x30", "--workload", "scan,edit_step"]
    report = Report(zarrsmith, store, *options, "--with-source")
    # The first two rows are all missing.
    assert report.figures("layouts", "objects", "raw_bytes", zarr_format="3") == (9, 6 * 20 * 30 * 4)
    assert [row["layout"] for row in report.rows("reads")] == ["6x2x30", "source"]


def test_a_series_of_files_is_a_source(zarrsmith, tmp_path):
    values = wave((12, 4, 6))
    for part in range(3):
        with netCDF4.Dataset(tmp_path / f"part{part}.nc", "w") as file:
            steps = range(4 * part, 4 * part + 4)
            add_variable(file, "time", steps, ["time"], {"units": "days since 2000-01-01"})
            add_variable(file, "v", values[steps], ["time", "lat", "lon"], zlib=True, chunksizes=(2, 4, 6))
            # The files disagree about this one, which must not matter.
            add_variable(file, "other", wave((part + 1,)), ["station"])
    options = ["--var", "v", "--layout", "5x2x2", "--workload", "timeseries,spatial_mean", "--cache", "warm,cold"]
    report = Report(zarrsmith, "part*.nc", *options, "--with-source")
    assert report.figures("layouts", "objects", "raw_bytes", zarr_format="3") == (18, values.nbytes)
    assert {row["objects"] for row in report.rows("layouts", zarr_format="")} == {"3"}
    touched = {(row["zarr_format"], row["chunks_touched"]) for row in report.rows("reads", workload="timeseries")}
    assert touched == {("3", "3"), ("", "6")}


def test_rounded_layouts_are_checked_and_plotted_as_size_against_error(zarrsmith, climate):
    budgets = ["--precision", "lossless,abs=0.01,abs=1"]
    report = Report(zarrsmith, climate, "--var", "t2m", "--layout", "12,20,30", *budgets, "--workload", "map,edit_step")
    exact, fine, coarse = report.rows("layouts")
    assert [row["precision"] for row in (exact, fine, coarse)] == ["", "abs=0.01", "abs=1.0"]
    assert int(exact["stored_bytes"]) > int(fine["stored_bytes"]) > int(coarse["stored_bytes"])
    assert exact["max_abs_error"] == "" and 0 < float(fine["max_abs_error"]) <= 0.01 < float(coarse["rms_error"]) <= 1
    assert "abs=0.01" in (report.folder / "plots/t2m-size-against-error.svg").read_text()
