"""Every form of --chunks, --shards and --codec."""

import math

import h5py
import netCDF4
import pytest
import zarr

from support.judge import assert_same
from support.stores import by_path, document, objects


def layout(store, name):
    array = zarr.open_array(store / name)
    return array.chunks, array.shards


@pytest.fixture
def large(source):
    """A year of hourly global fields, declared but never written."""
    with netCDF4.Dataset(source, "w") as file:
        for name, length in [("time", 8760), ("lat", 721), ("lon", 1440)]:
            file.createDimension(name, length)
            file.createVariable(name, "f8", [name])
        file.createVariable("t2m", "f4", ["time", "lat", "lon"], chunksizes=(1, 721, 1440), fill_value=-1)
    return source


@pytest.mark.parametrize(
    ("specs", "t2m", "rain", "land"),
    [
        (["time=6,lat=7,lon=8"], (6, 7, 8), (6, 7, 8), (7, 8)),
        (["time=6, lat = 7 "], (6, 7, 30), (6, 7, 30), (7, 30)),
        (["time=6", "lon=8"], (6, 20, 8), (6, 20, 8), (20, 8)),
        (["6,7,8"], (6, 7, 8), (6, 7, 8), (20, 30)),
        (["-1,7,-1", "5,5"], (24, 7, 30), (24, 7, 30), (5, 5)),
        (["time=-1,lat=1,lon=-1"], (24, 1, 30), (24, 1, 30), (1, 30)),
        (["t2m:2,3,4", "6,7,8"], (2, 3, 4), (6, 7, 8), (20, 30)),
        (["source"], (1, 20, 30), (1, 20, 30), (20, 30)),
        (["source", "rain:lat=5"], (1, 20, 30), (1, 5, 30), (20, 30)),
        (["time=100,lat=100,lon=100"], (100, 20, 30), (100, 20, 30), (20, 30)),
    ],
    ids=str,
)
def test_chunks(zarrsmith, climate, store, specs, t2m, rain, land):
    zarrsmith.convert(climate, store, "--verify", *(word for spec in specs for word in ("--chunks", spec)))
    assert [layout(store, name) for name in ["t2m", "rain", "land"]] == [(t2m, None), (rain, None), (land, None)]


@pytest.mark.parametrize(
    ("spec", "t2m", "land"),
    [
        ("none", None, None),
        ("auto", (24, 21, 32), (21, 32)),
        ("time=12,lat=14,lon=16", (12, 14, 16), (14, 16)),
        ("lat=14", (6, 14, 8), (14, 8)),
        ("12,14,16", (12, 14, 16), None),
        ("t2m:-1,-1,8", (24, 21, 8), None),
    ],
)
def test_shards(zarrsmith, climate, store, spec, t2m, land):
    report = zarrsmith.convert(climate, store, "--chunks", "time=6,lat=7,lon=8", "--shards", spec)
    assert [layout(store, name) for name in ["t2m", "land"]] == [((6, 7, 8), t2m), ((7, 8), land)]
    assert by_path(report)["t2m"]["objects"] == len(objects(store / "t2m"))
    assert_same(climate, store)


def test_index_coordinates_keep_one_chunk_unless_named(zarrsmith, climate, store):
    zarrsmith.convert(climate, store, "--chunks", "time=2,lat=2,lon=2", "--shards", "time=4,lat=4", "--chunks", "lon:7")
    assert [layout(store, name) for name in ["lat", "lon"]] == [((20,), None), ((7,), None)]
    (room,), shards = layout(store, "time")
    assert room >= 1000 and shards is None


def test_auto_chunks_serve_maps_and_series_alike(zarrsmith, large, store):
    t2m = by_path(zarrsmith.convert(large, store, "--dry-run"))["t2m"]
    counts = [math.ceil(length / chunk) for length, chunk in zip(t2m["shape"], t2m["chunks"], strict=True)]
    assert 1e6 <= 4 * math.prod(t2m["chunks"]) <= 10e6
    assert 0.5 <= counts[0] / (counts[1] * counts[2]) <= 2
    assert math.prod(counts) * math.prod(t2m["chunks"]) <= 1.1 * math.prod(t2m["shape"])


def test_dimensions_left_out_are_sized_around_the_named_ones(zarrsmith, large, store):
    chunks = by_path(zarrsmith.convert(large, store, "--dry-run", "--chunks", "time=-1"))["t2m"]["chunks"]
    assert chunks[0] == 8760 and 1e6 <= 4 * math.prod(chunks) <= 10e6


def test_named_axes_steer_auto_chunks(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("v", (2000, 2000, 2000), "f4", chunks=(10, 100, 100))
        for axis, label in zip(dataset.dims, "abc", strict=True):
            axis.label = label
    for axes, series in [("time=a,y=b,x=c", 0), ("time=c,y=a,x=b", 2)]:
        chunks = by_path(zarrsmith.convert(source, store, "--dry-run", "--axes", axes))["v"]["chunks"]
        assert chunks.index(min(chunks)) == series


def test_a_great_many_tiny_objects_get_a_warning_with_a_remedy(zarrsmith, large, store):
    tiny = ["convert", large, store, "--dry-run", "--chunks", "120,10,10"]
    warning = zarrsmith.run(*tiny).stderr
    assert "t2m" in warning and "--shards auto" in warning
    assert zarrsmith.run(*tiny, "--shards", "auto").stderr == ""


@pytest.mark.parametrize(
    ("options", "name", "configuration"),
    [
        ([], "blosc", {"cname": "zstd", "clevel": 1, "shuffle": "shuffle", "typesize": 4}),
        (["--codec", "blosc-zstd:7", "--shuffle", "bit"], "blosc", {"clevel": 7, "shuffle": "bitshuffle"}),
        (["--codec", "blosc-lz4:5", "--shuffle", "none"], "blosc", {"cname": "lz4", "shuffle": "noshuffle"}),
        (["--codec", "zstd"], "zstd", {"level": 3}),
        (["--codec", "zstd:-5"], "zstd", {"level": -5}),
        (["--codec", "gzip:9"], "gzip", {"level": 9}),
        (["--codec", "none"], "bytes", {"endian": "little"}),
    ],
    ids=str,
)
def test_codecs(zarrsmith, climate, tmp_path, options, name, configuration):
    for version in "23":
        zarrsmith.convert(climate, version, "--zarr-format", version, *options)
        assert_same(climate, tmp_path / version)
    codec = document(tmp_path / "3/t2m/zarr.json")["codecs"][-1]
    assert codec["name"] == name and configuration.items() <= codec["configuration"].items()
    assert (document(tmp_path / "2/t2m/.zarray")["compressor"] or {"id": "bytes"})["id"] == name


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--chunks", "tme=5"], ["climate.nc", "tme", '"time"']),
        (["--shards", "latt=5"], ["latt", '"lat"']),
        (["--chunks", "t2n:1,2,3"], ["t2n", '"t2m"']),
        (["--chunks", "t2m:1,2"], ["t2m", "time, lat, lon"]),
        (["--chunks", "1,2,3,4"], ["4 dimensions"]),
        (["--chunks", "time=0"], ["-1"]),
        (["--chunks", "time=1.5"], ["1.5"]),
        (["--chunks", "time=1,5"], ["name"]),
        (["--chunks", ""], ["--chunks"]),
        (["--chunks", f"time={2**62}"], ["limit"]),
        (["--chunks", "lat=7", "--shards", "lat=10"], ["climate.nc", "t2m", "multiple", "lat=14"]),
        (["--shards", "auto", "--zarr-format", "2"], ["v2", "--zarr-format 3"]),
        (["--zarr-format", "4"], ["2 or 3"]),
        (["--codec", "lzma"], ["zstd", "gzip"]),
        (["--codec", "gzip:10"], ["0 to 9"]),
        (["--codec", "zstd", "--shuffle", "bit"], ["blosc"]),
        (["--axes", "time=tme"], ['"time"']),
        (["--memory", "lots"], ["--memory"]),
        (["--threads", "0"], ["--threads"]),
        (["--reader", "fast"], ["library"]),
    ],
    ids=str,
)
def test_a_wrong_option_is_a_usage_error(zarrsmith, climate, tmp_path, store, options, words):
    message = zarrsmith.fails("convert", climate, store, *options, status=2)
    assert [word for word in words if word not in message] == [], message
    assert list(tmp_path.iterdir()) == []
