"""Study files: what they can say, their errors, and those in datasets/."""

import re
import shutil
import subprocess
import tomllib

import pytest

from support.binary import BINARY, ROOT
from support.reports import Report

STUDY = """\
version = 1
title = "Près de Tromsø"
storages = ["disk", "slow"]

[models.slow]
first_byte_ms = 30
concurrency = 2
sleep = true

[[dataset]]
source = "data/climate.nc"
variable = "t2m"
layouts = [
    "6x20x30",
    { chunks = [24, -1, 10], shards = "lon=30", codec = "blosc-lz4:5", shuffle = "bit", label = "long" },
]
workloads = [
    "timeseries",
    { name = "tropics", select = "lat=8:12", mean = ["lat", "lon"] },
]

[[dataset]]
name = "wet"
source = "data/climate.nc"
variable = "rain"
select = "time=0:4"
layouts = [{ chunks = "source", zarr_format = 2 }]
workloads = ["map"]
"""


@pytest.fixture
def study(tmp_path, climate):
    """Where a study goes, in another folder than the one that zarrsmith runs in."""
    (tmp_path / "studies/data").mkdir(parents=True)
    shutil.copy(climate, tmp_path / "studies/data/climate.nc")
    return tmp_path / "studies/study.toml"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_study_runs_as_it_is_written(zarrsmith, study, encoding, newline):
    study.write_text(STUDY, encoding, newline=newline)
    report = Report(zarrsmith, study)
    columns = ["dataset", "layout", "chunks", "shards", "codec", "zarr_format", "shape"]
    assert [[row[column] for column in columns] for row in report.rows("layouts")] == [
        ["t2m", "6x20x30 blosc-zstd:1", "6x20x30", "", "blosc-zstd:1", "3", "24x20x30"],
        ["t2m", "long", "24x20x10", "24x20x30", "blosc-lz4:5 bit shuffle", "3", "24x20x30"],
        ["wet", "1x20x30", "1x20x30", "", "blosc-zstd:1", "2", "4x20x30"],
    ]
    tropics = {"layout": "long", "workload": "tropics", "storage": "disk"}
    assert report.figures("reads", "bytes_wanted", "requests", **tropics) == (24 * 4 * 30 * 4, 2)
    # Four requests, two at a time, really wait.
    slept = {"chunks": "6x20x30", "workload": "timeseries", "storage": "slow", "modelled": "true"}
    assert report.figures("reads", "latency_ms", **slept) >= (60,)
    assert "Près de Tromsø" in (report.folder / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("right", "wrong", "line", "cause"),
    [
        ("version = 1", "version = 2", 1, "version 1, not 2"),
        ("version = 1", "", 1, "version = 1"),
        ("title", "titel", 2, "unknown field `titel`"),
        ('title = "Près de Tromsø"', "repeats = 0", 2, "from 1 to"),
        ('title = "Près de Tromsø"', 'disk_budget = "much"', 2, "size such as"),
        ('"disk", "slow"', '"disk", "fast"', 3, 'no storage "fast"'),
        ("concurrency = 2", "concurrency = 0", 5, "concurrency must be"),
        ("sleep", "slept", 8, "unknown field `slept`"),
        ('"t2m"', '"t2"', 10, 'Did you mean "t2m"'),
        ('"t2m"', "t2m", 12, "quote"),
        ('"6x20x30"', '"6x20"', 14, "time, lat, lon"),
        ('"6x20x30"', "[6, 20, 30]", 14, "20x10x10"),
        ("shuffle", "shufle", 15, "unknown field `shufle`"),
        ("lz4:5", "lz4:50", 15, "from 0 to 9"),
        ('"timeseries"', '"ensemble"', 18, "needs an ensemble member axis"),
        ("lat=8:12", "lat=8:120", 19, "0:20"),
        ('"wet"', '"t2m"', 22, "two datasets"),
        ('"data/climate.nc"\nvariable = "rain"', '"absent.nc"', 22, "absent.nc"),
        ('"data/climate.nc"\nvariable = "rain"', "[]", 24, "empty"),
    ],
)
def test_a_fault_is_named_with_its_line(zarrsmith, study, right, wrong, line, cause):
    study.write_text(STUDY.replace(right, wrong, 1), "utf-8")
    message = zarrsmith.fails("bench", study, "--out", "report", status=2)
    assert f"study.toml, line {line}: " in message and cause in message


def test_another_encoding_and_options_that_a_study_would_ignore_are_refused(zarrsmith, study):
    study.write_text(STUDY, "utf-16")
    assert "not UTF-8" in zarrsmith.fails("bench", study, "--out", "report", status=2)
    study.write_text(STUDY, "utf-8")
    assert "Give it alone" in zarrsmith.fails("bench", study, "--layout", "auto", "--out", "report", status=2)


# Small, but with every index that the studies select.
SMALL_SHAPES = {
    "era5": "40x19x36",
    "glorys": "2x3x171x8",
    "ensemble": "2x2x141x191",
    "image": "70x300",
    "raster": "70x90",
}
STUDIES = sorted(path for path in (ROOT / "datasets").glob("*.toml") if path.name != "Cargo.toml")


def generate(study, folder, shapes):
    """Makes a study's data as its comments say, but in `shapes`."""
    for name, path in re.findall(r"^# +zarrsmith-datasets (\S+) (\S+)", study.read_text(), re.MULTILINE):
        command = [BINARY.with_name("zarrsmith-datasets"), name, path, "--shape", shapes[name]]
        subprocess.run(command, cwd=folder, check=True)
    return shutil.copy(study, folder / "datasets")


@pytest.mark.parametrize("path", [it for it in STUDIES if "nguyen" not in it.name], ids=lambda it: it.stem)
def test_the_studies_in_datasets_run(zarrsmith, tmp_path, path):
    study = generate(path, tmp_path, SMALL_SHAPES)
    report = Report(zarrsmith, study, "--seconds-per-workload", 0, "--cache", "warm", "--storage", "disk")
    for dataset in tomllib.loads(path.read_text())["dataset"]:
        rows = report.rows("reads", dataset=dataset["name"]) + report.rows("writes", dataset=dataset["name"])
        assert {row["workload"] for row in rows} == {
            it["name"] if isinstance(it, dict) else it for it in dataset["workloads"]
        }


@pytest.mark.parametrize(("name", "layouts", "tasks"), [("nguyen-scaled", 87, 14), ("nguyen-full", 8, 7)])
def test_the_published_labels_have_longitude_first(zarrsmith, tmp_path, name, layouts, tasks):
    path = ROOT / f"datasets/{name}.toml"
    (dataset,) = tomllib.loads(path.read_text())["dataset"]
    assert (len({it["published"] for it in dataset["layouts"]}), len(dataset["workloads"])) == (layouts, tasks)
    for layout in dataset["layouts"]:
        time, lon, lat = layout["published"].replace("1152x721", "-1x-1").split("x")
        assert layout["chunks"] == f"{time}x{lat}x{lon}"
    # The whole file is read before its first task finds the array too small.
    study = generate(path, tmp_path, {"nguyen": "2x4x4"})
    assert "workload point_series" in zarrsmith.fails("bench", study, "--out", "report", status=2)


def test_a_no_break_space_from_a_web_page_is_named(zarrsmith, tmp_path):
    (tmp_path / "pasted.toml").write_text("version =\u00a01\n", encoding="utf-8")
    message = zarrsmith.fails("bench", "pasted.toml", "--out", "report", status=2)
    assert "line 1" in message and "no-break" in message
