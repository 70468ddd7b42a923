"""Zarr stores as sources, written by xarray, zarr-python, TensorStore and zarrsmith."""

import json
import resource

import numcodecs
import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec

from support.judge import assert_same, assert_same_bits, dimension_names
from support.sources import noise, overwrite_bytes, wave
from support.stores import assert_no_dataset, assert_same_bytes, by_path, document, objects, open_seen

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

SHAPE, CHUNKS = (7, 10), (3, 4)


@pytest.fixture
def original(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def assert_converts(zarrsmith, original, store):
    """Every array of `original` arrives as zarr-python reads it, in other chunks."""

    def check(*options):
        report = zarrsmith.convert(original, store, "--verify", "--chunks", "4,3", *options)
        arrays = dict(zarr.open_group(original, mode="r").arrays())
        assert by_path(report).keys() == arrays.keys()
        for name, array in arrays.items():
            assert_same_bits(array[...], zarr.open_array(store / name)[...], name)

    return check


def write_with_xarray(path, zarr_format):
    field = wave((6, 8))
    field[2:4] = np.nan
    dimensions = ("time", "x")
    dataset = xr.Dataset(
        {
            "nan": (dimensions, field, {"units": "K", "range": [0.5, 1.5]}),
            "sentinel": (dimensions, field),
            "packed": (dimensions, field.astype("f8")),
            "zeros": (dimensions, np.zeros((6, 8), "i4")),
            "flag": ("x", np.arange(8) % 2 == 0),
            "name": ("x", np.array(["é", "", "three"] + ["x"] * 5, object)),
            "scalar": 2.5,
        },
        {"time": xr.date_range("2001-01-01", periods=6), "x": np.arange(8)},
        {"title": "Sample", "nested": {"a": [1, None]}},
    )
    encoding = {
        "nan": {"chunks": (2, 4)},
        "sentinel": {"_FillValue": -9999.0, "chunks": (2, 4)},
        "packed": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 50.0, "_FillValue": -32768},
    }
    dataset.to_zarr(path, zarr_format=zarr_format, encoding=encoding)
    dataset[["nan"]].to_zarr(path, group="inner/most", zarr_format=zarr_format)


def test_xarray_sees_the_same_in_the_other_format_and_back(zarrsmith, original, store, tmp_path, zarr_format):
    write_with_xarray(original, zarr_format)
    assert np.isnan(open_seen(original)["sentinel"][2]).all()
    zarrsmith.convert(original, store, "--zarr-format", 5 - zarr_format, "--chunks", "time=4,x=3", "--verify")
    zarrsmith.convert(store, "back.zarr", "--zarr-format", zarr_format, "--verify")
    assert zarr.open_group(store).metadata.zarr_format == 5 - zarr_format
    for result in (store, tmp_path / "back.zarr"):
        for group in (None, "inner/most"):
            found, expected = open_seen(result, group=group), open_seen(original, group=group)
            xr.testing.assert_identical(found, expected)
            assert found.dtypes == expected.dtypes


def test_our_own_store_is_laid_out_anew_again_and_again(zarrsmith, climate, tmp_path):
    previous = climate
    for step, options in enumerate(
        [
            ["--zarr-format", 2, "--chunks", "source", "--codec", "gzip:1"],
            ["--chunks", "time=-1,lat=3,lon=4", "--shards", "time=-1,lat=9,lon=8", "--codec", "zstd:3"],
            ["--chunks", "time=5,lat=7,lon=30", "--shards", "time=10,lat=14,lon=30", "--codec", "blosc-lz4:5"],
            ["--zarr-format", 2, "--codec", "none"],
        ]
    ):
        result, direct = tmp_path / f"{step}.zarr", tmp_path / f"direct{step}.zarr"
        zarrsmith.convert(previous, result, "--verify", *options)
        assert_same(climate, result)
        zarrsmith.convert(climate, direct, *options)
        assert [path.read_bytes() for path in objects(result / "t2m/")] == [
            path.read_bytes() for path in objects(direct / "t2m/")
        ]
        previous = result


def test_source_chunks_and_a_selection(zarrsmith, climate, original, store):
    zarrsmith.convert(climate, original, "--chunks", "5,7,9", "--shards", "10,14,18")
    zarrsmith.convert(original, store, "--chunks", "source", "--vars", "rain", "--select", "time=3:14", "--verify")
    assert zarr.open_array(store / "rain").chunks == (5, 7, 9)
    xr.testing.assert_equal(open_seen(store)["rain"], open_seen(original)["rain"][3:14].reset_coords(drop=True))


def test_every_type(assert_converts, original, zarr_format):
    group = zarr.open_group(original, zarr_format=zarr_format)
    numbers = ["i1", "u2", ">i4", "u8", "f2", ">f4", "f8", "c8", ">c16", "S3"]
    arrays = {name.replace(">", "big"): noise(SHAPE, name) for name in numbers}
    words = np.resize(["", "é", "日本語", "plain"], SHAPE)
    arrays |= {"bool": noise(SHAPE, "u1") > 127, "utf32": words, "text": words.astype("T")}
    arrays["record"] = noise(SHAPE, [("a", "<i2"), ("b", "<f8")])
    for name, values in arrays.items():
        group.create_array(name, data=values, chunks=CHUNKS)
    assert_converts("--zarr-format", 2)


def test_the_codecs_of_v2(assert_converts, original):
    group = zarr.open_group(original, zarr_format=2)
    compressors = [numcodecs.Blosc(name, shuffle=2) for name in ("lz4", "blosclz", "zlib", "zstd")]
    compressors += [numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.GZip(), numcodecs.BZ2(), numcodecs.LZ4(), None]
    filters = [numcodecs.Shuffle(4), numcodecs.Delta("f4"), numcodecs.BitRound(7), numcodecs.Quantize(1, "f4")]
    filters += [numcodecs.FixedScaleOffset(50, 100, "f4", "i2"), numcodecs.AsType("f2", "f4")]
    filters += [numcodecs.CRC32(), numcodecs.Adler32(), numcodecs.Fletcher32()]
    variants = [{"compressors": it} for it in compressors] + [{"filters": [it]} for it in filters]
    variants += [{"order": "F"}, {"chunk_key_encoding": {"name": "v2", "separator": "/"}}]
    for number, options in enumerate(variants):
        group.create_array(f"v{number}", shape=SHAPE, dtype="f4", chunks=CHUNKS, **options)[...] = wave(SHAPE)
    assert_converts()


def test_the_codecs_of_v3(assert_converts, original):
    group = zarr.open_group(original)
    inner = [TransposeCodec(order=(1, 0)), BytesCodec(endian="big"), GzipCodec()]
    variants = [
        {"compressors": [BloscCodec(cname="lz4", shuffle="bitshuffle")]},
        {"compressors": [ZstdCodec(checksum=True), Crc32cCodec()]},
        {"filters": [TransposeCodec(order=(1, 0))], "serializer": BytesCodec(endian="big"), "compressors": None},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"chunk_key_encoding": {"name": "v2", "separator": "."}},
        {"shards": (6, 8)},
        {"serializer": ShardingCodec(chunk_shape=(1, 2), codecs=inner, index_location="start"), "compressors": None},
    ]
    for number, options in enumerate(variants):
        array = group.create_array(f"v{number}", shape=SHAPE, dtype="f4", chunks=CHUNKS, fill_value=7, **options)
        array[:5, 4:] = wave((5, 6))
    assert_converts()


def test_absent_chunks_keep_their_value_and_are_not_masked(zarrsmith, original, store):
    array = zarr.create_array(
        original, name="v", shape=SHAPE, chunks=CHUNKS, dtype="i2", fill_value=5, dimension_names=["y", "x"]
    )
    array[0, 0] = 1
    zarrsmith.convert(original, store, "--zarr-format", 2)
    assert_same_bits(array[...], open_seen(store)["v"].values)


def test_numpy_times_decode_to_the_same_times(zarrsmith, original, store, zarr_format):
    times = np.array(["2001-02-03T04:05:06", "NaT", "1969-12-31"], "M8[s]")
    zarr.create_array(original, name="when", data=times, zarr_format=zarr_format)
    assert "datetime64[s]" in zarrsmith.convert(original, store)["warnings"][0]
    np.testing.assert_array_equal(open_seen(store)["when"].values, times)


def test_a_lone_array_from_tensorstore(zarrsmith, original, store):
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(original)}}
    layout = tensorstore.ChunkLayout(read_chunk_shape=CHUNKS, write_chunk_shape=(6, 8))
    domain = tensorstore.IndexDomain(shape=SHAPE, labels=["y", "x"])
    tensorstore.open(spec, create=True, dtype="float32", domain=domain, chunk_layout=layout).result()[...] = wave(SHAPE)
    zarrsmith.convert(original, store, "--verify")
    assert_same_bits(wave(SHAPE), zarr.open_array(store / "in")[...])
    assert dimension_names(zarr.open_array(store / "in")) == ("y", "x")


def test_stale_consolidated_metadata_is_not_believed(zarrsmith, original, store, zarr_format):
    array = zarr.create_array(original, name="v", data=wave(SHAPE), zarr_format=zarr_format)
    zarr.consolidate_metadata(original)
    array.append(wave(SHAPE, seed=1))
    zarrsmith.convert(original, store)
    assert_same_bits(array[...], zarr.open_array(store / "v")[...])


def test_inspect_counts_objects_and_their_bytes(zarrsmith, original):
    group = zarr.open_group(original)
    group.create_array("sparse", shape=SHAPE, chunks=CHUNKS, dtype="f4")[:3, :5] = 1
    group.create_array("sharded", data=wave(SHAPE), chunks=CHUNKS, shards=(6, 8), dimension_names=["y", "x"])
    expected = {name: [path.stat().st_size for path in objects(original / name)] for name in ("sparse", "sharded")}
    (original / "sparse/c/.DS_Store").write_text("not a chunk")
    report = zarrsmith.json("inspect", original)
    found = by_path(report)
    assert (report["format"], found["sparse"]["objects"], found["sharded"]["objects"]) == ("Zarr v3", 2, 4)
    assert {name: it["stored_bytes"] for name, it in found.items()} == {k: sum(v) for k, v in expected.items()}
    assert [found["sharded"][key] for key in ("chunks", "shards", "dimensions")] == [[3, 4], [6, 8], ["y", "x"]]
    assert "in 6 objects" in zarrsmith.run("inspect", original).stdout


@pytest.mark.parametrize("options", [{}, {"compressors": None}, {"shards": (6, 8)}], ids=["zstd", "raw", "sharded"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_object_is_an_error_and_never_fill(zarrsmith, original, store, options, kept):
    zarr.create_array(original, name="v", data=wave(SHAPE), chunks=CHUNKS, **options)
    data = (original / "v/c/1/0").read_bytes()
    (original / "v/c/1/0").write_bytes(data[: int(len(data) * kept)])
    message = zarrsmith.fails("convert", original, store)
    assert "variable v" in message and "v/c/1/0" in message
    assert_no_dataset(store)


def test_a_wrong_checksum_is_an_error(zarrsmith, original, store):
    zarr.create_array(original, name="v", data=wave(SHAPE), compressors=[Crc32cCodec()])
    overwrite_bytes(original / "v/c/0/0", 5, b"\xff\x00")
    assert "checksum" in zarrsmith.fails("convert", original, store)


def test_an_unknown_codec_is_refused_or_skipped(zarrsmith, original, store):
    for name in ("known", "odd"):
        zarr.create_array(original, name=name, data=wave(SHAPE), zarr_format=2)
    (original / "odd/.zarray").write_text(
        json.dumps(document(original / "odd/.zarray") | {"compressor": {"id": "zfpy"}})
    )
    assert "zfpy" in zarrsmith.fails("convert", original, store)
    assert list(by_path(zarrsmith.convert(original, store, "--skip-unsupported"))) == ["known"]


def test_broken_metadata_is_named(zarrsmith, original):
    zarr.create_array(original, name="v", data=wave(SHAPE))
    (original / "v/zarr.json").write_text('{"zarr_format": 3, ')
    assert "v/zarr.json: is not JSON" in zarrsmith.fails("inspect", original)


def test_a_store_is_not_converted_onto_itself(zarrsmith, climate, original):
    zarrsmith.convert(climate, original)
    for destination in (original, original / "inner"):
        assert "source" in zarrsmith.fails("convert", "in.zarr", destination, "--overwrite")
    assert_same(climate, original)


def test_resume_notices_a_rewritten_chunk(zarrsmith, original, store, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    array = zarr.create_array(original, name="v", data=noise((200, 100), "u4"), chunks=(50, 100), compressors=None)
    for destination in (store, "same.zarr"):
        assert "--resume" in zarrsmith.fails("convert", original, destination, preexec_fn=small_disk)
    zarrsmith.convert(original, "same.zarr", "--resume")
    zarrsmith.convert(original, "unbroken.zarr")
    assert_same_bytes(tmp_path / "same.zarr", tmp_path / "unbroken.zarr")
    array[0, 0] = 1
    assert "has changed" in zarrsmith.fails("convert", original, store, "--resume")
