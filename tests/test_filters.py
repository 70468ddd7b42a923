"""Every filter, written by its reference implementation and read with no plugin folder."""

import itertools

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest

from support.judge import assert_same_bits
from support.sources import add_variable, create_typed, creation_list, noise, wave
from support.stores import by_path, open_seen

FILTERS = {
    "deflate": {"compression": "gzip", "compression_opts": 9},
    "deflate-0": {"compression": "gzip", "compression_opts": 0},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "shuffle-deflate-fletcher32": {"shuffle": True, "compression": "gzip", "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "shuffle-lzf": {"shuffle": True, "compression": "lzf"},
    "zstd": hdf5plugin.Zstd(),
    "shuffle-zstd": {"shuffle": True, **hdf5plugin.Zstd(clevel=9)},
    "lz4": hdf5plugin.LZ4(),
    "lz4-blocks": hdf5plugin.LZ4(nbytes=1000),
    "bzip2": hdf5plugin.BZip2(),
    **{f"bitshuffle-{name}": hdf5plugin.Bitshuffle(cname=name) for name in ["none", "lz4", "zstd"]},
    "bitshuffle-blocks": hdf5plugin.Bitshuffle(nelems=64),
    **{
        f"blosc-{name}": hdf5plugin.Blosc(cname=name, shuffle=index % 3)
        for index, name in enumerate(["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"])
    },
}


@pytest.fixture(autouse=True)
def no_plugin_folder(monkeypatch):
    """Importing netCDF4 sets this variable, which the binary would inherit."""
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)


def mixed(shape, dtype):
    """Smooth values, constant runs and noise, so that a compressor uses each of its modes or gives up."""
    values = wave(shape, dtype)
    quarter = shape[0] // 4
    values[:quarter] = 0
    values[quarter : quarter + 3] = 1
    values[quarter + 3 : quarter + 6] = wave(values[:3].shape) % 7 < 1
    values[-quarter:] = noise(values[-quarter:].shape, dtype)
    return values


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_is_decoded_on_the_parallel_path(convert_exactly, source, name):
    with h5py.File(source, "w") as file:
        for dtype in ["u1", ">i2", "<f4", ">f8"]:
            file.create_dataset(dtype[-2:], data=mixed((120, 150), dtype), chunks=(23, 101), **FILTERS[name])
        file.create_dataset("tiny", data=wave(7, "i2"), chunks=(3,), **FILTERS[name])
    assert {array["reader"] for array in convert_exactly(source)["arrays"]} == {"parallel"}


@pytest.mark.parametrize("dtype", ["u1", "i1", "<i2", ">u2", "<f2", "<i4", ">i4", "<f4", ">f8", "<i8"])
def test_szip_in_every_coding_and_block_size(convert_exactly, source, dtype):
    values = mixed((48, 700), dtype)
    cases = itertools.product(["ec", "nn"], zip([2, 8, 10, 16, 32], itertools.cycle([(9, 700), (11, 37), (20, 5)])))
    with h5py.File(source, "w") as file:
        for coding, (block, chunks) in cases:
            options = {"compression": "szip", "compression_opts": (coding, block), "chunks": chunks}
            assert file.create_dataset(f"{coding}{block}", data=values, **options).compression == "szip"
    assert {array["reader"] for array in convert_exactly(source)["arrays"]} == {"parallel"}


def test_szip_of_long_lines_narrow_numbers_and_shuffled_bytes(convert_exactly, source):
    sparse = np.zeros(40_000, "u2")
    sparse[[5, 3000, 3001, 20_000]] = [1, 2, 60_000, 1]
    with h5py.File(source, "w") as file:
        file.create_dataset("sparse", data=sparse, chunks=(30_000,), compression="szip")
        file.create_dataset("shuffled", data=wave((40, 64)), chunks=(9, 64), shuffle=True, compression="szip")
        for bits, base in [(7, h5py.h5t.STD_U8LE), (12, h5py.h5t.STD_U16LE), (20, h5py.h5t.STD_U32BE)]:
            narrow, properties = base.copy(), creation_list((9, 64))
            narrow.set_precision(bits)
            properties.set_szip(h5py.h5z.SZIP_NN_OPTION_MASK, 8)
            create_typed(file, f"bits{bits}", narrow, wave((40, 64), "u4"), properties)
    convert_exactly(source)


def test_nbit_and_scaleoffset(convert_exactly, source):
    narrow, properties = h5py.h5t.STD_I32BE.copy(), creation_list((7, 9))
    narrow.set_precision(19)
    narrow.set_offset(3)
    properties.set_filter(h5py.h5z.FILTER_NBIT)
    with h5py.File(source, "w") as file:
        create_typed(file, "nbit", narrow, wave((20, 30), "i4") - 50, properties)
        file.create_dataset("whole", data=wave((20, 30), "i4"), chunks=(7, 9), scaleoffset=0, compression="gzip")
        file.create_dataset("decimal", data=wave((20, 30), "f8"), chunks=(7, 9), scaleoffset=2)
    assert "scaleoffset" in by_path(convert_exactly(source))["whole"]["reader_reason"]


def test_the_filter_chains_of_netcdf(convert_exactly, source):
    """netCDF-C puts the checksum first in the chain, where h5py puts it last."""
    # With wider numbers, szip loses the checksum and netCDF-C cannot read its own file.
    values = wave((30, 41), "f4").round(1)
    with netCDF4.Dataset(source, "w") as file:
        for compression in [None, "zlib", "szip"]:
            options = {"compression": compression, "fletcher32": True, "chunksizes": (11, 40)}
            add_variable(file, f"checked_{compression}", values, ["y", "x"], **options)
        add_variable(file, "rounded", values, ["y", "x"], compression="zlib", significant_digits=2)
    assert {array["reader"] for array in convert_exactly(source)["arrays"]} == {"parallel"}


def test_the_plugin_filters_of_netcdf(zarrsmith, source, store):
    values = wave((60, 82), "i4")
    names = ["zstd", "bzip2", "blosc_lz4", "blosc_zstd"]
    with netCDF4.Dataset(source, "w") as file:
        for name in names:
            add_variable(file, name, values, ["y", "x"], compression=name, chunksizes=(31, 80))
    zarrsmith.convert(source, store, "--verify")
    for name, array in by_path(zarrsmith.json("inspect", source)).items():
        assert name.split("_")[0] in array["filters"]
        assert_same_bits(values, open_seen(store)[name].values)


def test_compressed_strings(convert_exactly, source):
    words = np.array([f"word {number}" for number in range(200)], h5py.string_dtype())
    with h5py.File(source, "w") as file:
        file.create_dataset("variable", data=words, chunks=(64,), compression="lzf")
        file.create_dataset("fixed", data=words.astype("S11"), chunks=(64,), shuffle=True, compression="gzip")
    convert_exactly(source)
