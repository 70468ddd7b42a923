"""Files damaged at random, under caps on memory and time. DAMAGE_ROUNDS sets how many of each kind are tried."""

import json
import os
import random
import resource
import shutil

import h5py
import hdf5plugin
import numpy as np
import pytest

from support.sources import create_typed, creation_list, wave, write_climate
from support.stores import assert_no_dataset, assert_same_bytes, document

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "25"))
MOST_BYTES, MOST_SECONDS = 2**30, 20
OPTIONS = ["--memory", "256MiB", "--threads", 2, "--no-sync", "--json"]
FILTERS = {
    "deflate": {"compression": "gzip", "shuffle": True},
    "szip": {"compression": "szip"},
    "lzf": {"compression": "lzf"},
    "blosc": hdf5plugin.Blosc(),
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "bitshuffle": hdf5plugin.Bitshuffle(),
    "bzip2": hdf5plugin.BZip2(),
}


def add_filtered(file, **options):
    for index, (name, filters) in enumerate(FILTERS.items()):
        maxshape = [(8, 20), (None, 20), (None, None)][index % 3]
        file.create_dataset(name, data=wave((8, 20), "i2"), chunks=(4, 20), maxshape=maxshape, **filters, **options)


def write_sealed(path):
    """Checksums cover all that is read: the metadata of the newer file format, and every chunk."""
    with h5py.File(path, "w", libver="latest") as file:
        add_filtered(file, fletcher32=True)
        add_filtered(file.create_group("g"), fletcher32=True)
        file["g/link"] = h5py.SoftLink("/zstd")
        file.attrs.update({f"a{number}": np.arange(number) for number in range(12)} | {"title": np.bytes_("Sealed")})


def write_unsealed(path):
    """The older file format, which has no checksums, with most of what HDF5 can hold."""
    compact, nbit, narrow = creation_list(), creation_list((4, 5)), h5py.h5t.STD_I32BE.copy()
    compact.set_layout(h5py.h5d.COMPACT)
    nbit.set_filter(h5py.h5z.FILTER_NBIT)
    narrow.set_precision(19)
    with h5py.File(path, "w") as file:
        add_filtered(file)
        create_typed(file, "compact", h5py.h5t.IEEE_F32LE, wave(6), compact)
        create_typed(file, "nbit", narrow, wave((8, 5), "i4"), nbit)
        file.create_dataset("scaled", data=wave((8, 5), "f8"), chunks=(4, 5), scaleoffset=2, fillvalue=1)
        file["g/text"] = np.array(["one", "two"], h5py.string_dtype())
        file["g/records"] = np.ones(3, [("id", "u2"), ("value", ">f8"), ("tag", "S3"), ("flag", "?")])
        file["g/x"] = wave(8)
        file["g/x"].make_scale("x")
        file["zstd"].dims[0].attach_scale(file["g/x"])
        file["g/link"] = h5py.SoftLink("/zstd")
        file["g"].attrs.update({"title": "Open", "numbers": np.arange(3.0), "target": file["lzf"].ref})
        layout = h5py.VirtualLayout((4, 20), "i2")
        layout[:] = h5py.VirtualSource(".", "deflate", (8, 20))[::2]
        file.create_virtual_dataset("virtual", layout)


WRITERS = {
    "classic": lambda path: write_climate(path, (3, 4, 5), "NETCDF3_CLASSIC"),
    "cdf5": lambda path: write_climate(path, (3, 4, 5), "NETCDF3_64BIT_DATA"),
    "netcdf4": lambda path: write_climate(path, (3, 4, 5)),
    "unsealed": write_unsealed,
    "sealed": write_sealed,
}


def damage(intact, chance):
    """Most of a small file is unused and zero, so the harm is done near bytes that are not."""
    damaged, used = bytearray(intact), np.flatnonzero(np.frombuffer(intact, "u1"))
    for _ in range(chance.choice([1, 1, 2, 4])):
        start = min(int(chance.choice(used)) + chance.randrange(4), len(intact) - 8)
        flipped = bytes([intact[start] ^ 1 << chance.randrange(8)])
        harm = chance.choice([flipped, flipped, b"\x00", b"\x7f", b"\xff" * 4, bytes(8), chance.randbytes(3)])
        damaged[start : start + len(harm)] = harm
    return damaged


def set_caps():
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))


def converts(zarrsmith, source, store, reader):
    """Whether a store was written. If none was, the run has ended in a clear error or in a plan."""
    for step in [["--dry-run"], []]:
        done = zarrsmith.run(
            "convert", source, store, "--reader", reader, *OPTIONS, *step, status=None, preexec_fn=set_caps
        )
        assert done.returncode in (0, 1, 2) and "memory allocation of" not in done.stderr, (
            done.returncode,
            done.stderr,
        )
        report = json.loads(done.stdout)
        if done.returncode:
            assert source.name in report["error"]
            assert_no_dataset(store)
            return False
        # A length that no checksum covers can turn into that of a lawful, huge and unwritten array.
        if report["bytes"] > 2**24:
            return False
    return "consolidated_metadata" in document(store / "zarr.json")


@pytest.mark.parametrize("kind", WRITERS)
def test_damage_ends_in_a_clear_error_or_where_no_checksum_is(zarrsmith, source, store, tmp_path, kind):
    WRITERS[kind](source)
    intact, right, outcomes = source.read_bytes(), tmp_path / "right.zarr", set()
    assert converts(zarrsmith, source, right, "auto")
    for seed in range(ROUNDS):
        print(f"seed {seed}")
        source.write_bytes(damage(intact, random.Random(seed)))
        is_converted = converts(zarrsmith, source, store, ["auto", "library"][seed % 2])
        if is_converted and kind == "sealed":
            assert_same_bytes(right, store)
        outcomes.add(is_converted)
        shutil.rmtree(store, ignore_errors=True)
    assert False in outcomes
