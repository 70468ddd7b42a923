"""The same input and layout give the same bytes on either read path, with any threads and any budget."""

import random
import re

import h5py
import hdf5plugin
import netCDF4
import pytest
import zarr

from support.judge import assert_same_bits
from support.sources import add_variable, noise, wave
from support.stores import assert_same_bytes, by_path

FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf", "shuffle": True, "fletcher32": True},
    hdf5plugin.Bitshuffle(),
    hdf5plugin.Blosc(),
]


def write_hdf5(path, values, chance):
    options = {"fillvalue": chance.choice([0, 7])}
    if chance.random() < 0.8:
        options["chunks"] = tuple(chance.randint(max(1, length // 8), length) for length in values.shape)
        options["maxshape"] = tuple(chance.choice([length, length, 2 * length, None]) for length in values.shape)
        options |= chance.choice(FILTERS)
    libver = chance.choice(["earliest", "latest"])
    with h5py.File(path, "w", libver=libver, userblock_size=chance.choice([0, 512])) as file:
        dataset = file.create_dataset("v", values.shape, values.dtype.newbyteorder(chance.choice("<>")), **options)
        written = tuple(slice(chance.choice([0, 0, length // 2]), None) for length in values.shape)
        dataset[written] = values[written]
        for axis, dimension in enumerate(dataset.dims):
            dimension.label = f"d{axis}"
        if chance.random() < 0.5:
            dataset.attrs["_FillValue"] = values.dtype.type(7)
    with h5py.File(path) as file:
        return file["v"][...]


def write_classic(path, values, chance):
    dimensions = [f"d{axis}" for axis in range(values.ndim)]
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_DATA") as file:
        file.createDimension("d0", chance.choice([None, len(values)]))
        add_variable(file, "v", values, dimensions)
        add_variable(file, "between", wave(len(values), "i1"), ["d0"])
    return values


def random_request(shape, chance):
    """Options for a random layout and selection, and the slices that they select."""
    starts = [chance.choice([0, 0, length // 3]) for length in shape]
    chunks = [chance.randint(max(1, length // 6), length - start) for length, start in zip(shape, starts, strict=True)]
    options = ["--chunks", "v:" + ",".join(map(str, chunks)), "--codec", chance.choice(["blosc-lz4", "zstd:1", "none"])]
    options += [word for axis, start in enumerate(starts) if start for word in ("--select", f"d{axis}={start}:")]
    shards = "v:" + ",".join(str(chunk * chance.randint(1, 4)) for chunk in chunks)
    options += chance.choice([["--zarr-format", 2], ["--zarr-format", 3], ["--shards", shards]])
    return options, tuple(slice(start, None) for start in starts)


def least_budget(zarrsmith, *args):
    return re.search(r"--memory (\d+MiB)", zarrsmith.fails("convert", *args, "--memory", "1MiB"))[1]


@pytest.mark.parametrize("seed", range(40))
def test_random_files_and_layouts(zarrsmith, source, tmp_path, seed):
    chance = random.Random(seed)
    rank = chance.randint(1, 4)
    # One file in four is too large to be held at once under the least budget.
    longest = round((6e6 if seed % 4 == 0 else 2e4) ** (1 / rank))
    shape = [chance.randint(longest // 2, longest) for _ in range(rank)]
    values = noise(shape, chance.choice(["u1", "i2", "f4", "f8"]), seed)
    values[: chance.choice([0, len(values) // 2])] = 7
    values = chance.choice([write_hdf5, write_hdf5, write_hdf5, write_classic])(source, values, chance)
    options, selected = random_request(shape, chance)

    zarrsmith.convert(source, "usual", *options, "--verify")
    assert_same_bits(values[selected], zarr.open_array(tmp_path / "usual/v")[...])
    variants = {
        "library": ["--reader", "library", "--chunk-cache", chance.choice(["0", "64KiB", "16MiB"]), "--threads", 3],
        "one_thread": ["--threads", 1],
        "many_threads": ["--threads", 7],
        "tight": ["--memory", least_budget(zarrsmith, source, "tight", *options)],
    }
    for name, resources in variants.items():
        zarrsmith.convert(source, name, *options, *resources)
        assert_same_bytes(tmp_path / "usual", tmp_path / name)


def test_the_report_tells_the_paths_apart(zarrsmith, climate):
    assert by_path(zarrsmith.convert(climate, "a"))["t2m"]["reader"] == "parallel"
    assert by_path(zarrsmith.convert(climate, "b", "--reader", "library"))["t2m"]["reader"] == "library"
