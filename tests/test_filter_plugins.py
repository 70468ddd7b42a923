"""Blosc2 and ZFP, which are built in, and the filters that come from the user's plugin folder."""

import itertools
import os
import shutil
import subprocess

import h5py
import hdf5plugin
import numpy as np
import pytest
import zarr

import zarrsmith as zs
from support.sources import noise, wave

Blosc2, Zfp = hdf5plugin.Blosc2, hdf5plugin.Zfp
SHAPES = [((5000,), (1700,)), ((90, 130), (37, 101)), ((9, 20, 30), (5, 13, 17)), ((3, 4, 9, 10), (2, 3, 5, 7))]
PLUGINS = {
    "sz3": (hdf5plugin.SZ3(absolute=0.01), "f4"),
    "sperr": (hdf5plugin.Sperr(absolute=0.01), "f8"),
    "jpeg-ls": (hdf5plugin.FciDecomp(), "u2"),
}
# Links to no HDF5, and gives back as many bytes as LENGTH says.
OWN_PLUGIN = """
#include <stdlib.h>
void *H5allocate_memory(size_t, _Bool);
int H5free_memory(void *);
static size_t filter(unsigned flags, size_t count, const unsigned *values, size_t length, size_t *room, void **buffer) {
    if (getenv("CRASH")) abort();
    size_t kept = getenv("SHORT") ? length / 2 : length;
    unsigned char *out = H5allocate_memory(kept, 0);
    for (size_t at = 0; at < kept; at++) out[at] = ~((unsigned char *)*buffer)[at];
    H5free_memory(*buffer);
    *buffer = out;
    return *room = kept;
}
static const struct { int version, id; unsigned encodes, decodes; const char *name; void *a, *b, *filter; } info =
    {1, 400, 0, 1, "invert", 0, 0, filter};
int H5PLget_plugin_type(void) { return 0; }
const void *H5PLget_plugin_info(void) { return &info; }
"""


@pytest.fixture(autouse=True)
def no_plugin_folder(monkeypatch):
    """Importing netCDF4 sets this variable, which the binary would inherit."""
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)


def test_blosc2_with_every_compressor_and_filter(convert_exactly, source):
    filters = [Blosc2.NOFILTER, Blosc2.SHUFFLE, Blosc2.BITSHUFFLE, Blosc2.DELTA]
    cases = itertools.product(["blosclz", "lz4", "lz4hc", "zlib", "zstd"], filters)
    types, shapes = (
        itertools.cycle(["u1", ">i2", "<f4", "<f8", "<i4"]),
        itertools.cycle([*SHAPES, SHAPES[1]][::-1][:-1]),
    )
    with h5py.File(source, "w") as file:
        for (name, kind), dtype, (shape, chunks) in zip(cases, types, shapes, strict=False):
            file.create_dataset(f"{name}{kind}", data=wave(shape, dtype), chunks=chunks, **Blosc2(name, 5, kind))
        file.create_dataset("line", data=wave(5000), chunks=(1700,), **Blosc2("zstd"))
        file.create_dataset("blocks", data=wave((700, 900)), chunks=(650, 770), **Blosc2("lz4", 1))
        file.create_dataset("checked", data=wave((40, 50)), chunks=(16, 20), fletcher32=True, **Blosc2())
        file.create_dataset("plain", data=wave((40, 50)), chunks=(16, 20), **Blosc2(clevel=0))
        file.create_dataset("noise", data=noise((40, 50), "u2"), chunks=(16, 20), **Blosc2("zstd"))
        for shape in [(400,), (20, 20)]:
            for value in (0, 7):
                data = np.full(shape, value, "i4")
                file.create_dataset(f"all{value}_{len(shape)}", data=data, chunks=shape, fillvalue=1, **Blosc2())
    assert {array["reader"] for array in convert_exactly(source)["arrays"]} == {"parallel"}


def test_zfp_in_every_mode(convert_exactly, source):
    modes = [{"rate": 7.5}, {"precision": 11}, {"accuracy": 0.01}, {"reversible": True}, {}]
    modes.append({"minbits": 20, "maxbits": 300, "maxprec": 30, "minexp": -9})
    cases = itertools.product(modes, ["f4", "f8", "i4", "i8"])
    with h5py.File(source, "w") as file:
        for number, (mode, dtype) in enumerate(cases):
            shape, chunks = SHAPES[(number + number // 4) % 4]
            file.create_dataset(f"v{number}", data=wave(shape, dtype), chunks=chunks, **Zfp(**mode))
        file.create_dataset("flat", data=wave((3, 20, 30)), chunks=(1, 20, 30), **Zfp(accuracy=0.1))
    assert {array["reader"] for array in convert_exactly(source)["arrays"]} == {"parallel"}


@pytest.mark.parametrize("options", [Blosc2(), Blosc2("zstd", filters=Blosc2.BITSHUFFLE), Zfp(accuracy=0.1)], ids=str)
def test_a_damaged_chunk_names_its_file_and_never_crashes(zarrsmith, source, options):
    with h5py.File(source, "w") as file:
        stored = file.create_dataset("v", data=wave((30, 50)), chunks=(30, 50), **options).id.read_direct_chunk((0, 0))[
            1
        ]
    random = np.random.default_rng(0)
    for trial in range(12):
        damaged = np.frombuffer(stored[: len(stored) // 2] if trial == 0 else stored, "u1").copy()
        damaged[random.integers(0, 240, trial)] = random.integers(0, 256, trial)
        with h5py.File(source, "a") as file:
            file["v"].id.write_direct_chunk((0, 0), damaged.tobytes())
        done = zarrsmith.run("convert", source, f"{trial}.zarr", "--no-sync", status=None if trial else 1)
        assert done.returncode == 0 or (done.returncode == 1 and f"{source.name}: variable v" in done.stderr)


@pytest.mark.parametrize("name", PLUGINS)
def test_a_filter_comes_from_the_plugin_folder(zarrsmith, convert_exactly, source, monkeypatch, name):
    options, dtype = PLUGINS[name]
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=wave((64, 96), dtype), chunks=(32, 64), **options)
    message = zarrsmith.fails("convert", source, "refused.zarr")
    assert f"filter {options.filter_id}" in message and "HDF5_PLUGIN_PATH" in message and "hdf5plugin" in message
    monkeypatch.setenv("HDF5_PLUGIN_PATH", f"/no/such/folder:{hdf5plugin.PLUGIN_PATH}")
    assert convert_exactly(source)["arrays"][0]["reader"] == "library"


def test_pythons_workers_load_plugins_too(source, store, monkeypatch):
    """SPERR needs HDF5's allocator, which a Python module does not export."""
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=wave((64, 96), "f8"), chunks=(32, 64), **PLUGINS["sperr"][0])
    monkeypatch.setenv("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    zs.convert(source, store)
    with h5py.File(source) as file:
        np.testing.assert_array_equal(zarr.open(store)["v"][:], file["v"][:])


def test_only_the_variable_says_where_a_plugin_is(zarrsmith, source, store, tmp_path):
    folder, values = tmp_path / "plugins", np.arange(64, dtype="u1")
    folder.mkdir()
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", folder / "libown.so", "-"], input=OWN_PLUGIN.encode(), check=True
    )
    with h5py.File(source, "w") as file:
        options = {"chunks": (64,), "compression": 400, "allow_unknown_filter": True}
        file.create_dataset("v", (64,), "u1", **options).id.write_direct_chunk((0,), (~values).tobytes())
    # It lies beside the file, in the working folder.
    shutil.copy(folder / "libown.so", tmp_path)
    for path in ["", ":", str(tmp_path / "absent")]:
        assert "filter 400" in zarrsmith.fails("convert", source, store, env=os.environ | {"HDF5_PLUGIN_PATH": path})
    environment = os.environ | {"HDF5_PLUGIN_PATH": str(folder)}
    for fault in ["CRASH", "SHORT"]:
        assert source.name in zarrsmith.fails("convert", source, f"{fault}.zarr", env=environment | {fault: "1"})
    zarrsmith.convert(source, store, env=environment)
    np.testing.assert_array_equal(zarr.open(store)["v"][:], values)
