"""`--chunks source --codec source` copies chunks as they are, and decodes those that it cannot."""

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import zarr

from support.days import setting, write_days
from support.judge import assert_same
from support.sources import add_variable, overwrite_bytes, wave
from support.stores import assert_no_dataset, assert_same_bytes, by_path, objects

COPY = ["--chunks", "source", "--codec", "source"]
VALUES = wave((9, 40, 50), "<f4")
COPIED = {
    "none": {},
    "shuffle": {"shuffle": True},
    "zlib:4": {"compression": "gzip"},
    "shuffle+zlib:1": {"compression": "gzip", "compression_opts": 1, "shuffle": True, "fletcher32": True},
    "zstd:5": hdf5plugin.Zstd(5),
    "shuffle+zstd:3": {"shuffle": True, **hdf5plugin.Zstd(3)},
    "bz2:9": hdf5plugin.BZip2(9),
    "blosc-lz4:5": hdf5plugin.Blosc("lz4", 5),
}


def write(path, filters, values=VALUES):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=values, chunks=(4, 16, 32), **filters)
    return path


def first_chunk(path):
    with h5py.File(path) as file:
        return file["v"].id.get_chunk_info(0), file["v"].id.read_direct_chunk((0, 0, 0))[1]


@pytest.mark.parametrize("codec", COPIED)
def test_chunks_keep_their_bytes(zarrsmith, source, store, zarr_format, codec):
    write(source, COPIED[codec])
    array = by_path(zarrsmith.convert(source, store, *COPY, "--zarr-format", zarr_format, "--verify"))["v"]
    assert (array["copied"], array["codec"]) == (True, codec)
    assert (
        objects(store / "v")[0].read_bytes() == first_chunk(source)[1][: -4 if "fletcher32" in COPIED[codec] else None]
    )
    assert_same(source, store)
    zarrsmith.run("verify", store)


@pytest.mark.parametrize("codec", COPIED)
def test_absent_unfiltered_and_cut_chunks_are_encoded_alike(zarrsmith, source, store, codec):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("v", VALUES.shape, "<f4", chunks=(4, 16, 32), fillvalue=7, **COPIED[codec])
        dataset[4:] = VALUES[4:]
        skipped = (1 << dataset.id.get_create_plist().get_nfilters()) - 1
        dataset.id.write_direct_chunk((4, 16, 0), VALUES[:4, :16, :32].tobytes(), filter_mask=skipped)
    with h5py.File(source) as file:
        expected = file["v"][:]
    selection = ["--select", "phony_dim_1=16:35", "--shards", "8,32,32"]
    assert by_path(zarrsmith.convert(source, store, *COPY, *selection, "--verify"))["v"]["copied"]
    stored = zarr.open_array(store / "v")
    np.testing.assert_array_equal(stored[:], expected[:, 16:35])
    # What was not selected is not in the padding either.
    stored.resize((9, 24, 50))
    assert not np.isin(stored[4:, 19:], expected[4:, 35:]).any()


@pytest.mark.parametrize(
    ("filters", "values", "options", "reason"),
    [
        ({"compression": "lzf"}, VALUES, [], "no codec for lzf"),
        ({"compression": "gzip"}, VALUES.astype(">f4"), [], "big-endian"),
        ({"compression": "gzip"}, VALUES, ["--select", "phony_dim_0=1:9"], "not the source's"),
        ({"compression": "gzip"}, VALUES, ["--chunks", "phony_dim_0=2"], "not the source's"),
        ({"compression": "gzip"}, VALUES, ["--precision", "bits=5"], "computed"),
        ({"compression": "gzip"}, VALUES, ["--reader", "library"], "library"),
    ],
)
def test_the_summary_says_why_not(zarrsmith, source, store, filters, values, options, reason):
    summary = zarrsmith.run("convert", write(source, filters, values), store, *COPY, *options, "--verify").stdout
    assert "not copied" in summary and reason in summary


def test_netcdfs_checksum_and_a_variable_shorter_than_its_dimension(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        file.createDimension("time", None)
        add_variable(file, "summed", wave((7, 6), "f8"), ["time", "x"], zlib=True, fletcher32=True)
        file.createVariable("short", "f4", ["time", "x"], zlib=True, chunksizes=(4, 6))[:5] = wave((5, 6))
    assert "checksum" in by_path(zarrsmith.convert(source, store, *COPY))["summed"]["copy_obstacle"]
    assert_same(source, store)


def test_damage_is_found_by_a_checksum_or_by_verify(zarrsmith, source, store):
    for filters, options in [(COPIED["shuffle+zlib:1"], []), (COPIED["zlib:4"], ["--verify"])]:
        overwrite_bytes(write(source, filters), first_chunk(source)[0].byte_offset + 50, bytes(20))
        assert "variable v" in zarrsmith.fails("convert", source, store, *COPY, *options)
        assert_no_dataset(store)


def test_a_series_is_copied_and_can_be_changed(zarrsmith, store, tmp_path):
    files = [write_days(tmp_path / f"{first}.nc", range(first, first + 3)) for first in (0, 3, 6)]
    assert by_path(zarrsmith.convert(*files[:2], store, *COPY))["t2m"]["copied"]
    with h5py.File(files[1]) as file:
        assert (store / "t2m/c/4/0/0").read_bytes() == file["t2m"].id.read_direct_chunk((1, 0, 0))[1]
    zarrsmith.run("append", files[2], store)
    corrected = write_days(tmp_path / "all.nc", range(9), setting("t2m", (4, 5, 6), 1.5))
    assert zarrsmith.json("update", corrected, store)["dirty_chunks"] == 1
    assert_same(corrected, store)


def test_a_store_changes_format_and_shards_without_decoding(zarrsmith, climate, store, tmp_path):
    layout = ["--chunks", "time=6,lat=10,lon=10", "--codec", "gzip:2"]
    zarrsmith.convert(climate, "v2.zarr", *layout, "--zarr-format", 2)
    assert by_path(zarrsmith.convert("v2.zarr", store, *COPY, "--shards", "t2m:12,20,30"))["t2m"]["copied"]
    zarrsmith.convert("v2.zarr", "decoded.zarr", *layout, "--shards", "t2m:12,20,30")
    assert_same_bytes(tmp_path / "decoded.zarr/t2m", store / "t2m")
    assert_same(climate, store)
