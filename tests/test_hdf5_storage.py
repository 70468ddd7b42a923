"""Each way in which HDF5 stores a dataset, with the traps of reading its chunks directly."""

import ctypes
import resource
import zlib

import h5py
import numpy as np
import pytest
import zarr

from support.judge import assert_same_bits
from support.sources import LIBHDF5, create_typed, creation_list, noise, wave
from support.stores import by_path

DONT_FILTER_PARTIAL_CHUNKS = 2


@pytest.fixture(params=["earliest", "v110", "latest"])
def libver(request):
    """The older file format has one kind of chunk index, and the newer ones five."""
    return (request.param, "latest")


def test_every_storage_and_chunk_index(convert_exactly, source, libver, zarr_format):
    values = noise((7, 10, 9), "f4")
    compact, early = creation_list(), creation_list((3, 4, 5))
    compact.set_layout(h5py.h5d.COMPACT)
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(source, "w", libver=libver) as file:
        file["contiguous"] = values
        file["scalar"] = 1.5
        create_typed(file, "compact", h5py.h5t.IEEE_F32LE, values, compact)
        create_typed(file, "implicit_index", h5py.h5t.IEEE_F32LE, values, early)
        file.create_dataset("single_chunk", data=values, chunks=values.shape, compression="gzip")
        file.create_dataset("fixed_array", data=values, chunks=(3, 4, 5), compression="gzip")
        file.create_dataset("room_to_grow", data=values, chunks=(3, 4, 5), maxshape=(20, 30, 40))
        file.create_dataset("extensible_array", data=values, chunks=(3, 4, 5), maxshape=(None, 17, 23))
        file.create_dataset("b_tree", data=values, chunks=(3, 4, 5), maxshape=(None, None, 9))
        file.create_dataset("chunk_beyond_shape", data=values, chunks=(16, 16, 16), maxshape=(None, None, None))
    report = convert_exactly(source, "--zarr-format", zarr_format, "--chunks", "2,6,4")
    assert [array["path"] for array in report["arrays"] if array["reader"] == "library"] == ["compact"]
    assert "compact" in by_path(report)["compact"]["reader_reason"]


def test_an_unlimited_dimension_that_is_not_the_first(convert_exactly, source, libver):
    with h5py.File(source, "w", libver=libver) as file:
        for name, maxshape in [("middle", (7, None, 9)), ("last", (7, 10, None)), ("roomy", (12, None, 30))]:
            file.create_dataset(name, data=wave((7, 10, 9)), chunks=(2, 3, 4), maxshape=maxshape, compression="gzip")
    convert_exactly(source)


def test_edge_chunks_that_skip_the_filters(convert_exactly, source):
    properties = creation_list((4, 4))
    properties.set_shuffle()
    properties.set_deflate(4)
    assert LIBHDF5.H5Pset_chunk_opts(ctypes.c_int64(properties.id), DONT_FILTER_PARTIAL_CHUNKS) >= 0
    with h5py.File(source, "w", libver="latest") as file:
        ragged = create_typed(file, "ragged", h5py.h5t.IEEE_F32LE, wave((10, 9)), properties)
        create_typed(file, "even", h5py.h5t.IEEE_F32LE, wave((8, 8)), properties)
        file.flush()
        mask, stored = ragged.id.read_direct_chunk((8, 8))
        assert (mask, len(stored)) == (0, 64)
    convert_exactly(source)


def test_a_chunk_whose_mask_skips_filters(convert_exactly, source, store, libver):
    values = wave((4, 50), "<i4")
    shuffled = [row.view("u1").reshape(-1, 4).T.tobytes() for row in values]
    stored = [zlib.compress(shuffled[0]), zlib.compress(values[1].tobytes()), shuffled[2], values[3].tobytes()]
    with h5py.File(source, "w", libver=libver) as file:
        dataset = file.create_dataset("v", (4, 50), "<i4", chunks=(1, 50), shuffle=True, compression="gzip")
        for mask, chunk in enumerate(stored):
            dataset.id.write_direct_chunk((mask, 0), chunk, filter_mask=mask)
    convert_exactly(source)
    assert_same_bits(values, zarr.open_array(store / "v")[...])


@pytest.mark.parametrize("size", [512, 4096])
def test_addresses_behind_a_user_block(convert_exactly, source, libver, size):
    with h5py.File(source, "w", libver=libver, userblock_size=size) as file:
        file["contiguous"] = noise((9, 11), "i2")
        file.create_dataset("chunked", data=noise((9, 11), "i2"), chunks=(4, 4))
        file.create_dataset("unallocated", (9, 11), "i2", fillvalue=3)
    assert {array["reader"] for array in convert_exactly(source)["arrays"]} == {"parallel"}


def test_a_header_put_in_front_of_a_finished_file(convert_exactly, source):
    with h5py.File(source, "w") as file:
        file["contiguous"] = noise((9, 11), "i2")
        file.create_dataset("chunked", data=noise((9, 11), "i2"), chunks=(4, 4))
    source.write_bytes(b"header".ljust(1024) + source.read_bytes())
    convert_exactly(source)


def test_unwritten_storage_reads_as_the_fill(convert_exactly, source, libver, zarr_format):
    with h5py.File(source, "w", libver=libver) as file:
        for name, options in [("zero", {}), ("seven", {"fillvalue": 7}), ("nan", {"fillvalue": np.nan})]:
            file.create_dataset(f"contiguous_{name}", (6, 8), ">f4", **options)
            file.create_dataset(f"untouched_{name}", (6, 8), "f8", chunks=(2, 3), **options)
            file.create_dataset(f"sparse_{name}", (6, 8), ">f4", chunks=(2, 3), **options)[3, 4] = 1
        file.create_dataset("never_filled", (6, 8), "i4", chunks=(2, 4), fill_time="never", fillvalue=5)[:2] = 1
    convert_exactly(source, "--zarr-format", zarr_format, "--chunks", "3,3")


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_no_values_are_invented_where_hdf5_has_none(convert_exactly, source, chunks):
    properties, kind = creation_list(chunks), h5py.h5t.STD_I32LE
    assert LIBHDF5.H5Pset_fill_value(ctypes.c_int64(properties.id), ctypes.c_int64(kind.id), None) >= 0
    with h5py.File(source, "w") as file:
        create_typed(file, "written", kind, wave(4, "i4"), properties)
        h5py.h5d.create(file.id, b"undefined", kind, h5py.h5s.create_simple((4,)), dcpl=properties)
        with pytest.raises(OSError, match="no data can be read"):
            file["undefined"][...]
    convert_exactly(source, skipped=["undefined"])


def test_a_dataset_that_shrank_and_grew(convert_exactly, source, libver):
    with h5py.File(source, "w", libver=libver) as file:
        dataset = file.create_dataset("v", data=wave((10, 10)), chunks=(4, 4), maxshape=(None, 10), fillvalue=-1)
        dataset.resize((5, 6))
        dataset.resize((13, 9))
    convert_exactly(source)


def test_empty_arrays_and_high_ranks(convert_exactly, source, zarr_format):
    with h5py.File(source, "w") as file:
        file.create_dataset("none", (0,), "f4")
        file.create_dataset("no_columns", (3, 0), "i2", chunks=(1, 5), maxshape=(3, None))
        file.create_dataset("no_text", (0, 2), h5py.string_dtype())
        file.create_dataset("rank_9", data=noise((2, 1, 3, 2, 1, 2, 3, 1, 2), "u2"), chunks=(1, 1, 2) * 3)
    convert_exactly(source, "--zarr-format", zarr_format)


def test_a_null_dataspace_is_an_empty_array_with_its_attributes(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=h5py.Empty("f4")).attrs["units"] = "K"
    zarrsmith.convert(source, store, "--verify")
    array = zarr.open_array(store / "v")
    assert (array.shape, array.dtype, array.attrs["units"]) == ((0,), "float32", "K")


def test_paged_files_and_many_chunks(convert_exactly, source, libver):
    with h5py.File(source, "w", libver=libver, fs_strategy="page", fs_page_size=4096) as file:
        file.create_dataset("fixed", data=wave((90, 70)), chunks=(1, 2))
        file.create_dataset("growing", data=wave((90, 70)), chunks=(1, 2), maxshape=(None, 70))
    convert_exactly(source)


@pytest.fixture
def external(tmp_path):
    """A file in another folder whose one dataset lies in two raw files beside it."""
    folder, raw = tmp_path / "data", wave((10, 6), ">i4").tobytes()
    folder.mkdir()
    (folder / "a.bin").write_bytes(b"skip" + raw[:100])
    (folder / "b.bin").write_bytes(raw[100:])
    with h5py.File(folder / "external.h5", "w") as file:
        file.create_dataset("v", (10, 6), ">i4", external=[("a.bin", 4, 100), ("b.bin", 0, h5py.h5f.UNLIMITED)])
    return folder / "external.h5"


def test_external_storage_is_found_beside_the_file(zarrsmith, external, store):
    zarrsmith.convert(external, store, "--verify")
    assert_same_bits(wave((10, 6), "i4"), zarr.open_array(store / "v")[...])


def test_short_or_missing_external_storage_is_not_read_as_zeros(zarrsmith, external, store):
    external.with_name("b.bin").write_bytes(b"short")
    assert "b.bin is cut off" in zarrsmith.fails("convert", external, store)
    external.with_name("b.bin").unlink()
    assert "b.bin is missing" in zarrsmith.fails("convert", external, store)


def write_virtual(folder, count):
    """A dataset that stacks `count` files, and ends in a row that no file covers."""
    folder.mkdir()
    layout = h5py.VirtualLayout((count + 1, 6, 8), "f4")
    for index in range(count):
        with h5py.File(folder / f"part{index}.h5", "w") as file:
            file.create_dataset("data", data=wave((6, 8), seed=index), chunks=(3, 4), compression="gzip")
        layout[index] = h5py.VirtualSource(f"part{index}.h5", "data", (6, 8))
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("stack", layout, fillvalue=-5)
    return folder / "virtual.h5"


def test_virtual_storage(convert_exactly, tmp_path, zarr_format):
    convert_exactly(write_virtual(tmp_path / "data", 3), "--zarr-format", zarr_format)


def test_a_virtual_dataset_over_its_own_file(convert_exactly, source):
    with h5py.File(source, "w") as file:
        file["all"] = wave((8, 6), "i2")
        layout = h5py.VirtualLayout((4, 6), "f8")
        layout[:] = h5py.VirtualSource(".", "all", (8, 6))[::2]
        file.create_virtual_dataset("even_rows", layout)
    convert_exactly(source)


def test_more_virtual_sources_than_open_files(convert_exactly, zarrsmith, tmp_path, store):
    source, limited = write_virtual(tmp_path / "data", 150), tmp_path / "limited.zarr"
    convert_exactly(source)
    zarrsmith.convert(source, limited, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert_same_bits(zarr.open_array(store / "stack")[...], zarr.open_array(limited / "stack")[...])


def test_a_missing_virtual_source_is_not_read_as_fill(zarrsmith, tmp_path, store):
    source = write_virtual(tmp_path / "data", 3)
    source.with_name("part1.h5").unlink()
    message = zarrsmith.fails("convert", source, store)
    assert "stack" in message and "part1.h5" in message
