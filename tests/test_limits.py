"""Files past a stated limit are refused."""

import struct
import zlib

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import zarr

from support.binary import metered


def write_deep(path, levels):
    with h5py.File(path, "w") as file:
        file["g/" * levels + "v"] = [1]


def write_attribute(path, count):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("v", data=[1]).attrs["table"] = np.zeros(count, "u1")


def write_classic_attribute(path, count):
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.table = np.zeros(count, "i1")


def write_classic_rank(path, rank):
    """By hand, since NumPy has the same limit."""
    words = [0, 10, 1, 1, ord("x") << 24, 1, 0, 0, 11, 1, 1, ord("v") << 24, rank, *[0] * rank, 0, 0, 4, 4]
    path.write_bytes(b"CDF\x01" + struct.pack(f">{len(words) + 2}I", *words, 4 * len(words) + 8, 7))


def write_strings(path, count):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", (count,), h5py.string_dtype(), chunks=(1024,))


def write_chunk(path, length):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("v", (1,), "u1", chunks=(length,), maxshape=(None,))


def write_variable_count(path, count):
    path.write_bytes(b"CDF\x01" + struct.pack(">7I", 0, 0, 0, 0, 0, 11, count))


@pytest.mark.parametrize(
    ("write", "size", "words"),
    [
        (write_deep, 101, "100 levels"),
        (write_attribute, 2**20 + 1, "attribute table"),
        (write_classic_attribute, 2**20 + 1, "attribute table"),
        (write_classic_rank, 65, "64 dimensions"),
        (write_strings, 2**40, "strings"),
        (write_chunk, 2**32 + 1, "4 GiB"),
        (write_variable_count, 1_000_001, "1000000"),
    ],
)
def test_a_file_past_a_limit(zarrsmith, source, store, write, size, words):
    write(source, size)
    message = zarrsmith.fails("convert", source, store)
    assert source.name in message and "past the limit" in message and words in message
    assert not store.exists()


@pytest.mark.parametrize(("write", "size"), [(write_deep, 100), (write_classic_rank, 64)])
def test_a_file_at_a_limit(zarrsmith, source, store, write, size):
    write(source, size)
    (array,) = zarrsmith.convert(source, store, "--verify")["arrays"]
    assert zarr.open_array(store / array["path"]).size == 1


@pytest.fixture(scope="module")
def bombs():
    """For each filter, its options and a small chunk that inflates to 128 MiB."""
    size, found = 2**27, {}
    with h5py.File("bombs", "w", driver="core", backing_store=False) as file:
        for name, options in [
            ("zstd", hdf5plugin.Zstd()),
            ("blosc", hdf5plugin.Blosc()),
            ("lzf", {"compression": "lzf"}),
        ]:
            dataset = file.create_dataset(name, data=np.zeros(size, "u1"), chunks=(size,), **options)
            found[name] = options, dataset.id.read_direct_chunk((0,))[1]
    return found | {"deflate": ({"compression": "gzip"}, zlib.compress(bytes(size), 1))}


@pytest.mark.parametrize("reader", ["auto", "library"])
@pytest.mark.parametrize("name", ["deflate", "zstd", "blosc", "lzf"])
def test_a_chunk_cannot_inflate_past_its_declared_size(source, store, bombs, name, reader):
    options, stored = bombs[name]
    with h5py.File(source, "w") as file:
        file.create_dataset("v", (1000,), "u1", chunks=(1000,), **options).id.write_direct_chunk((0,), stored)
    report, peak = metered("convert", source, store, "--reader", reader, status=1)
    assert "variable v" in report["error"] and peak < 2**26
