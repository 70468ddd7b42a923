"""A damaged or foreign source gets a message that names it, and leaves nothing that opens as a dataset."""

import lzma
import os

import h5py
import hdf5plugin
import pytest

from support.sources import wave, write_climate
from support.stores import assert_no_dataset

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("kept", [6, 100, 20_000, -1])
def test_a_cut_off_file(zarrsmith, source, store, file_format, kept):
    source.write_bytes(write_climate(source, file_format=file_format).read_bytes()[:kept])
    for options in [[], ["--reader", "library"], ["--skip-unsupported"]]:
        message = zarrsmith.fails("convert", source, store, *options)
        assert source.name in message
        assert kept == 6 or ("cut off" in message and "again" in message)
    assert not store.exists()


def write_damaged_chunk(source, filters, damage):
    with h5py.File(source, "w") as file:
        file["before"] = wave(10)
        dataset = file.create_dataset("g/field", data=wave((40, 500), "i4"), chunks=(10, 500), **filters)
        mask, stored = dataset.id.read_direct_chunk((30, 0))
        dataset.id.write_direct_chunk((30, 0), damage(stored), mask)


def flip_a_bit(stored):
    return stored[:100] + bytes([stored[100] ^ 1]) + stored[101:]


def halve(stored):
    return stored[: len(stored) // 2]


@pytest.mark.parametrize("reader", ["auto", "library"])
@pytest.mark.parametrize(
    ("filters", "damage"),
    [
        pytest.param({"fletcher32": True}, flip_a_bit, id="checksum"),
        pytest.param({"compression": "gzip"}, flip_a_bit, id="deflate-bit"),
        pytest.param({"compression": "gzip"}, halve, id="deflate"),
        pytest.param({"compression": "szip"}, halve, id="szip"),
        pytest.param({"compression": "lzf"}, halve, id="lzf"),
        pytest.param({"shuffle": True}, halve, id="shuffle"),
        pytest.param(hdf5plugin.Zstd(), halve, id="zstd"),
        pytest.param(hdf5plugin.LZ4(), halve, id="lz4"),
        pytest.param(hdf5plugin.Blosc(), halve, id="blosc"),
        pytest.param(hdf5plugin.Bitshuffle(), halve, id="bitshuffle"),
        pytest.param(hdf5plugin.BZip2(), flip_a_bit, id="bzip2"),
    ],
)
def test_a_damaged_chunk(zarrsmith, source, store, filters, damage, reader):
    write_damaged_chunk(source, filters, damage)
    message = zarrsmith.fails("convert", source, store, "--reader", reader, "--skip-unsupported")
    assert [words for words in [source.name, "g/field", "--drop"] if words not in message] == []
    assert_no_dataset(store.parent)


def test_the_remedy_for_a_damaged_variable_works(zarrsmith, source, store):
    write_damaged_chunk(source, {"fletcher32": True}, flip_a_bit)
    zarrsmith.fails("convert", source, store)
    assert [array["path"] for array in zarrsmith.convert(source, store, "--drop", "g/field")["arrays"]] == ["before"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"time,t2m\n0,280\n", "neither NetCDF nor HDF5"),
        (b"CDF\x09" + bytes(60), "neither NetCDF nor HDF5"),
        (b"\x89HDF\r\n\x1a\n" + b"\xff" * 600, "damaged"),
        (b"\x0e\x03\x13\x01" + bytes(60), "HDF4"),
        (b"GRIB" + bytes(60), "GRIB"),
        (b"<!DOCTYPE html><title>Log in</title>", "web page"),
        pytest.param(lzma.compress(b"CDF\x01"), "xz", id="xz"),
        pytest.param(b"a.nc".ljust(257, b"\0") + b"ustar", "tar archive", id="tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind(zarrsmith, source, store, content, words):
    source.write_bytes(content)
    for command in [["convert", source, store], ["inspect", source]]:
        message = zarrsmith.fails(*command)
        assert source.name in message and words in message
    assert not store.exists()


@pytest.mark.parametrize("make", [lambda path: None, os.mkdir, os.mkfifo], ids=["absent", "folder", "pipe"])
def test_a_source_that_is_no_file(zarrsmith, source, store, make):
    make(source)
    assert source.name in zarrsmith.fails("convert", source, store)


def test_a_file_that_is_being_written(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file["v"] = wave(5)
        file.flush()
        assert "in use" in zarrsmith.fails("convert", source, store)
