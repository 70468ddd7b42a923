"""Chunks and shards of uneven lengths, as zarr-python reads and writes them."""

import json

import netCDF4
import numpy as np
import pytest
import tensorstore
import zarr

from support.judge import assert_same_bits
from support.rectilinear import listed, read
from support.reports import Report
from support.sources import add_variable, wave, write_climate
from support.stores import assert_same_bytes, by_path, contents, document, objects

CUBE = ["time", "y", "x"]


@pytest.fixture(autouse=True)
def rectilinear_chunks():
    """The setting that zarrsmith's warning names."""
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield


def write_steps(path, times, units="days since 2000-01-01", calendar="standard"):
    """A file whose values follow from its times, so that any split of them gives the same cube."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        add_variable(file, "time", np.array(times, "f8"), ["time"], {"units": units, "calendar": calendar})
        add_variable(file, "v", cube(times), CUBE, fill_value=-1)
        add_variable(file, "note", ["é" * (int(time) % 4) + str(time) for time in times], ["time"])
    return path


def cube(times):
    return np.add.outer(np.array(times, "f4"), wave((5, 6)))


def assert_holds(source, values):
    with netCDF4.Dataset(source) as file:
        file.set_auto_maskandscale(False)
        for name, variable in file.variables.items():
            if variable.dtype is str:
                assert values[name].tolist() == variable[...].tolist()
            else:
                assert_same_bits(variable[...], values[name], name)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        (["--chunks", "time=month,y=1+3+1,x=4"], [[31, 29, 10], [1, 3, 1], [4, 2]]),
        (["--chunks", "time=1,y=2,x=3", "--shards", "time=month,y=2+3,x=6"], [[31, 29, 10], [2, 3], [6]]),
    ],
    ids=["chunks", "shards"],
)
def test_zarr_python_reads_a_month_in_each_object(zarrsmith, source, store, options, sizes):
    write_steps(source, range(70))
    report = zarrsmith.convert(source, store, *options, "--verify")
    values, found = read(store)
    assert_holds(source, values)
    assert found["v"] == sizes
    assert found["time"] == [[70]], "a coordinate keeps its one chunk"
    count = np.prod([len(axis) for axis in sizes])
    assert by_path(report)["v"]["objects"] == len(objects(store / "v/c")) == count
    assert by_path(report)["v"]["rectilinear"][0] == [31, 29, 31]
    inspected = by_path(zarrsmith.json("inspect", store))["v"]
    assert (inspected["rectilinear"], inspected["objects"]) == (by_path(report)["v"]["rectilinear"], count)
    assert "29..31x" in zarrsmith.run("inspect", store).stdout
    zarrsmith.convert(source, "other.zarr", *options, "--threads", 5, "--reader", "library")
    assert_same_bytes(store, store.with_name("other.zarr"))


def test_the_readers_that_the_warning_names_refuse_the_store(zarrsmith, climate, store):
    (warning,) = zarrsmith.convert(climate, store, "--chunks", "time=10+14")["warnings"]
    assert all(name in warning for name in ["zarr-python before 3.2", "TensorStore", "ZARR_ARRAY__RECTILINEAR_CHUNKS"])
    with pytest.raises(ValueError, match="rectilinear"):
        tensorstore.open({"driver": "zarr3", "kvstore": f"file://{store}/t2m/"}).result()
    with zarr.config.set({"array.rectilinear_chunks": False}), pytest.raises(ValueError, match=r"(?i)rectilinear"):
        zarr.open_array(store / "t2m")
    assert zarrsmith.convert(climate, "even.zarr", "--chunks", "time=10")["warnings"] == []


@pytest.mark.parametrize(
    ("period", "times", "attributes", "lengths"),
    [
        ("year", range(800), {}, [366, 365, 365]),
        ("years", range(800), {"calendar": "noleap"}, [365, 365, 365]),
        ("month", range(20, 61), {"calendar": "360_day"}, [10, 30, 30]),
        ("month", range(12, 800, 6), {"units": "hours since 1900-01-01"}, [122, 112]),
        ("day", [23, 23.5, 24, 24.5], {"units": "hours since 2000-01-01"}, [2, 48]),
        ("year", [305, 335, 366, 397, 425], {}, [2, 12]),
        ("month", [0, 31, 60], {}, [1, 1, 1]),
        ("month", [0, 0.001, 3, 20, 40, 41], {}, [4, 2]),
        ("month", [62, 61, 59, 58, 57, 30], {}, [2, 3, 1]),
        ("month", [5], {}, [1]),
    ],
)
def test_periods_follow_the_calendar_and_leave_room(zarrsmith, source, store, period, times, attributes, lengths):
    zarrsmith.convert(write_steps(source, times, **attributes), store, "--chunks", f"time={period}", "--verify")
    assert listed(store / "v") == lengths


def test_dates_may_come_from_another_variable_and_from_a_selection(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(
            file, "when", np.arange(40, dtype="i2"), ["step"], {"units": "d since 2001-1-1", "scale_factor": 2.0}
        )
        add_variable(file.createGroup("g"), "v", wave((3, 40)), ["station", "other"])
        file["g"].createVariable("w", "f4", ["station", "step"])[:] = wave((3, 40))
    zarrsmith.convert(source, store, "--chunks", "w:-1,month", "--select", "step=10:30", "--verify")
    assert listed(store / "g/w", axis=1) == [6, 14]


def test_each_file_gets_a_chunk(zarrsmith, tmp_path, store):
    spans = {"c.nc": range(3), "a.nc": range(3, 10), "b.nc": range(10, 12)}
    files = sorted(write_steps(tmp_path / name, times) for name, times in spans.items())
    zarrsmith.convert(*files, store, "--chunks", "time=file", "--select", "time=1:", "--verify")
    values, sizes = read(store)
    assert sizes["v"][0] == sizes["note"][0] == [2, 7, 2]
    assert_same_bits(cube(range(1, 12)), values["v"])


@pytest.mark.parametrize(
    "spelling",
    ["time=7*2+10,lat=20,lon=30", "time = [7, 7, 10], lat=-1, lon=-1", "((7, 7, 10), 20, 30)", "7+7+10x20x30"],
)
def test_lengths_may_be_written_as_people_do(zarrsmith, climate, store, spelling):
    report = zarrsmith.convert(climate, store, "--chunks", spelling, "--dry-run")
    assert by_path(report)["t2m"]["rectilinear"] == [[[7, 2], 10], 20, 30]


def test_stores_of_zarr_python_are_sources(zarrsmith, tmp_path, store):
    values = wave((9, 10))
    values[:2, :4] = 0
    group = zarr.open_group(tmp_path / "theirs.zarr")

    def add(name, values, **options):
        group.create_array(name, data=values, dimension_names=["y", "x"], **options)

    add("plain", values, chunks=[[2, 6, 1], [4, 1, 1, 4]])
    add("turned", values, chunks=[[2, 6, 1], [7, 3]], filters=[zarr.codecs.TransposeCodec(order=(1, 0))])
    add("sharded", values, chunks=(1, 2), shards=[[2, 6, 1], [6, 4]])
    add("text", values.astype(np.dtypes.StringDType()), chunks=[[8, 1], [3, 7]])
    zarrsmith.convert("theirs.zarr", store, "--verify")
    for name in ["plain", "turned", "sharded"]:
        assert_same_bits(values, zarr.open_array(store / name)[...], name)
    assert zarr.open_array(store / "text")[...].tolist() == values.astype(np.dtypes.StringDType()).tolist()

    keep = ["--chunks", "source", "--shards", "source", "--select", "y=1:"]
    zarrsmith.convert("theirs.zarr", "kept.zarr", *keep, "--verify")
    found, sizes = read(tmp_path / "kept.zarr")
    assert (sizes["plain"], sizes["sharded"]) == ([[1, 6, 1], [4, 1, 1, 4]], [[1, 6, 1], [6, 4]])
    assert_same_bits(values[1:], found["sharded"])
    older = zarrsmith.convert("theirs.zarr", "v2.zarr", "--chunks", "source", "--zarr-format", 2, "--verify")
    assert by_path(older)["plain"]["chunks"] == [6, 4]


@pytest.mark.parametrize(
    ("lengths", "cause"), [([10, 13], "do not cover"), ([14, 10], "holds"), ([[1, 2**60]], "whole numbers")]
)
def test_lengths_that_belie_the_store_are_found(zarrsmith, climate, tmp_path, store, lengths, cause):
    zarrsmith.convert(climate, store, "--chunks", "time=10+14")
    array = document(store / "t2m/zarr.json")
    array["chunk_grid"]["configuration"]["chunk_shapes"][0] = lengths
    (store / "t2m/zarr.json").write_text(json.dumps(array))
    assert cause in zarrsmith.fails("convert", store / "t2m", "again.zarr", "--ignore-manifest")
    assert not (tmp_path / "again.zarr/zarr.json").exists()


def test_levels_and_precision_keep_the_months(zarrsmith, source, store):
    write_climate(source, (40, 6, 8))
    zarrsmith.convert(source, store, "--chunks", "time=month", "--pyramid", 2, "--precision", "abs=0.01", "--verify")
    values, sizes = read(store)
    assert sizes["1/t2m"] == [[31, 9], [3], [4]]
    means = values["0/t2m"][:, 2:].reshape(40, 2, 2, 4, 2).mean(axis=(2, 4), dtype="f8")
    np.testing.assert_allclose(values["1/t2m"][:, 1:], means, atol=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["time=10+10"], "Add 4 more"),
        (["time=10+0+14"], "no list of lengths"),
        (["time=1*99999999999"], "no list of lengths"),
        (["time=10,14"], "time=31+28+31"),
        (["month"], "time=month"),
        (["time=week"], "day, month, year, file"),
        (["lat=month"], "days since"),
        (["time=month", "--drop", "time"], "days since"),
        (["time=month", "--zarr-format", 2], "--zarr-format 3"),
        (["time=month", "--shards", "lat=-1"], "--shards time=month"),
        (["time=4", "--shards", "time=10+14"], "--chunks time=10"),
    ],
)
def test_lengths_that_cannot_be_are_refused(zarrsmith, climate, store, options, cause):
    assert cause in zarrsmith.fails("convert", climate, store, "--chunks", *options, status=2)
    assert not store.exists()


@pytest.mark.parametrize("shards", [[], ["--shards", "time=2+8+14"]], ids=["chunks", "shards"])
def test_the_manifest_holds_every_chunk(zarrsmith, climate, store, shards):
    zarrsmith.convert(climate, store, "--chunks", "time=2" if shards else "time=2+8+14", *shards)
    zarrsmith.run("verify", store)
    recorded = contents(store)
    zarrsmith.run("manifest", store, "--overwrite")
    assert contents(store) == recorded
    flipped = bytearray(recorded["t2m/c/1/0/0"])
    flipped[20] ^= 1
    (store / "t2m/c/1/0/0").write_bytes(flipped)
    (store / "t2m/c/3/0").mkdir(parents=True)
    (store / "t2m/c/3/0/0").write_bytes(b"stray")
    found = zarrsmith.run("verify", store, status=1).stdout
    assert "t2m/c/1/0/0" in found and "t2m/c/3/0/0" in found and "t2m/c/2/0/0" not in found


def test_bench_counts_each_chunk_at_its_own_size(zarrsmith, source):
    write_steps(source, range(91))
    layouts = ["--layout=month,5,3", "--layout=1,5,6/month,5,6", "--layout=31,5,3"]
    report = Report(zarrsmith, source, "--var", "v", *layouts, "--workload=time=31:60", "--workload=append,edit_step")
    columns = ["chunks_touched", "requests", "read_amplification"]
    assert report.figures("reads", *columns, layout="29..31x5x3", chunks="29..31x5x3") == (2, 2, 1)
    assert report.figures("reads", *columns, shards="29..31x5x6") == (29, 2, 1)
    assert report.figures("reads", *columns, layout="31x5x3") == (2, 2, pytest.approx(31 / 29, 1e-5))
    assert report.figures("layouts", "objects", "edge_waste", layout="29..31x5x3") == (6, 0)
    appended = report.figures(
        "writes", "objects_rewritten", "write_amplification", layout="29..31x5x3", workload="append"
    )
    assert appended == (2, 31)


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        (["--chunks", "time=month,y=2"], [31, 29, 31, 30, 31]),
        (["--chunks", "time=1,y=2", "--shards", "time=month"], [31, 29, 31, 30, 31]),
        (["--chunks", "time=month", "--pyramid", 2], [31, 29, 31, 30, 31]),
        (["--chunks", "time=file"], [40, 1, 21, 3, 60]),
        (["--chunks", "time=10+30"], [10, 30, 30, 30, 30]),
    ],
    ids=["chunks", "shards", "pyramid", "files", "listed"],
)
def test_appending_goes_on_with_the_pattern(zarrsmith, tmp_path, store, options, lengths):
    spans = [range(40), range(40, 41), range(41, 62), range(62, 65), range(65, 125)]
    files = [write_steps(tmp_path / f"{span.start}.nc", span) for span in spans]
    zarrsmith.convert(files[0], store, *options)
    for more in (files[1:2], files[2:4], files):
        zarrsmith.run("append", *more, store)
    levels = ["0/v", "1/v"] if "--pyramid" in options else ["v"]
    assert [listed(store / level) for level in levels] == [lengths] * len(levels)
    assert_same_bits(cube(range(125)), read(store)[0][levels[0]])
    zarrsmith.run("verify", store)
    zarrsmith.run("verify", write_steps(tmp_path / "all.nc", range(125)), store)
