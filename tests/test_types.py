"""Every element type, and those that have no Zarr form."""

import ctypes

import h5py
import numpy as np
import pytest
import zarr

from support.judge import assert_same_bits
from support.sources import LIBHDF5, create_typed, noise, wave
from support.stores import document, open_seen

NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
RECORDS = {
    "packed": np.dtype([("id", "<u2"), ("value", "<f8"), ("tag", "S3")]),
    "padded": np.dtype([("flag", "i1"), ("value", "<f8"), ("count", "<i2")], align=True),
    "big": np.dtype([("a", ">i4"), ("b", ">f4")]),
    "mixed": np.dtype([("a", ">i2"), ("b", "<u8"), ("z", ">c8")]),
    "reordered": np.dtype({"names": ["late", "early"], "formats": ["<i4", "<i4"], "offsets": [4, 0]}),
}


@pytest.mark.parametrize("order", "<>")
def test_numbers_keep_every_bit(convert_exactly, source, order, zarr_format):
    with h5py.File(source, "w") as file:
        for code in NUMBERS:
            values = noise((33, 41), order + code)
            file[f"contiguous_{code}"] = values
            file.create_dataset(f"chunked_{code}", data=values, chunks=(8, 17), shuffle=True, compression="gzip")
    report = convert_exactly(source, "--zarr-format", zarr_format, "--chunks", "20,30")
    assert {array["reader"] for array in report["arrays"]} == {"parallel"}


def test_booleans_and_enums(convert_exactly, source, store, zarr_format):
    colours = {"red": -3, "green": 0, "blue": 1000}
    with h5py.File(source, "w") as file:
        file["flags"] = wave((5, 7)) > 60
        file["flag"] = True
        file.create_dataset("colour", data=[1000, -3, 0], dtype=h5py.enum_dtype(colours, ">i2"))
    convert_exactly(source, "--zarr-format", zarr_format)
    attributes = zarr.open_array(store / "colour").attrs
    assert dict(zip(attributes["enum_names"], attributes["enum_values"], strict=True)) == colours


def test_fixed_and_variable_strings(convert_exactly, source, zarr_format):
    words = np.array([["", "a", "Grüße"], ["日本語", "two\nlines ", "x" * 70_000]], h5py.string_dtype())
    with h5py.File(source, "w") as file:
        file["variable"] = words
        file["scalar"] = "one"
        file.create_dataset("sparse", (9,), h5py.string_dtype(), chunks=(2,))[4] = "only"
        file.create_dataset("unwritten", (3,), h5py.string_dtype("ascii"))
        file["fixed"] = np.array([b"", b"full", b"a\0b", b"\xff"], "S4")
        file["fixed_utf8"] = np.array(["é".encode()], h5py.string_dtype("utf-8", 5))
    convert_exactly(source, "--zarr-format", zarr_format, "--chunks", "variable:1,2", "--chunks", "sparse:3")


def test_strings_in_shards(convert_exactly, source):
    with h5py.File(source, "w") as file:
        file["v"] = np.array(["w" * (number % 5) for number in range(77)], h5py.string_dtype()).reshape(7, 11)
    convert_exactly(source, "--chunks", "2,3", "--shards", "4,6")


@pytest.mark.parametrize(
    ("padding", "stored"), [(h5py.h5t.STR_SPACEPAD, b"ab  full"), (h5py.h5t.STR_NULLTERM, b"ab\0!full")]
)
def test_the_padding_of_fixed_strings_is_dropped(convert_exactly, source, store, padding, stored):
    text = h5py.h5t.C_S1.copy()
    text.set_size(4)
    text.set_strpad(padding)
    with h5py.File(source, "w") as file:
        dataset = h5py.h5d.create(file.id, b"v", text, h5py.h5s.create_simple((2,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.frombuffer(stored, "S4"), mtype=text)
    convert_exactly(source)
    assert zarr.open_array(store / "v")[...].tolist() == [b"ab", b"full"]


def test_strings_that_are_not_utf8_keep_their_bytes(zarrsmith, source, store, zarr_format):
    with h5py.File(source, "w") as file:
        file["v"] = np.array([b"plain", b"caf\xe9"], h5py.string_dtype("ascii"))
    zarrsmith.convert(source, store, "--zarr-format", zarr_format, "--verify")
    assert zarr.open_array(store / "v")[...].tolist() == [b"plain", b"caf\xe9"]


def write_records(source):
    with h5py.File(source, "w") as file:
        for name, dtype in RECORDS.items():
            file.create_dataset(name, data=noise((9, 5), dtype), chunks=(4, 3), shuffle=True, compression="gzip")
        file.create_dataset("sparse", (9,), RECORDS["packed"], chunks=(2,))[3] = (1, 2.5, b"abc")
    return source


def test_records_in_v2(convert_exactly, source):
    convert_exactly(write_records(source), "--zarr-format", 2)


def test_records_in_v3_are_packed_structs(zarrsmith, source, store):
    zarrsmith.convert(write_records(source), store, "--verify", "--chunks", "sparse:2")
    assert document(store / "padded/zarr.json")["data_type"]["name"] == "struct"
    found = zarr.open_group(store, mode="r")
    with h5py.File(source) as file:
        assert found["padded"].dtype.itemsize == 11
        for name, dataset in file.items():
            assert_same_bits(dataset[...], found[name][...], name)


def test_an_element_that_is_an_array_adds_axes(convert_exactly, source):
    with h5py.File(source, "w") as file:
        file.create_dataset("v", (5,), np.dtype((">f4", (2, 3))), chunks=(2,))[...] = wave((5, 2, 3))
    convert_exactly(source, "--chunks", "3,1,2")


def test_unusual_numbers_widen_exactly(zarrsmith, source, store):
    three_bytes, bfloat = h5py.h5t.STD_I32LE.copy(), h5py.h5t.IEEE_F32LE.copy()
    three_bytes.set_size(3)
    bfloat.set_fields(15, 7, 8, 0, 7)
    bfloat.set_size(2)
    integers, floats = np.int32([-(2**23), -1, 2**23 - 1]), np.float32([1.5, -(2.0**100), 2.0**-100])
    with h5py.File(source, "w") as file:
        create_typed(file, "int24", three_bytes, integers)
        create_typed(file, "bfloat16", bfloat, floats)
    zarrsmith.convert(source, store, "--verify")
    assert_same_bits(integers, zarr.open_array(store / "int24")[...])
    assert_same_bits(floats, zarr.open_array(store / "bfloat16")[...])


@pytest.mark.parametrize(("name", "dtype"), [("F32LE", "<c8"), ("F64BE", ">c16")])
def test_the_complex_type_of_hdf5_2(zarrsmith, source, store, name, dtype):
    values, identifier = noise(6, dtype), ctypes.c_int64
    native = identifier.in_dll(LIBHDF5, f"H5T_COMPLEX_IEEE_{name}_g")
    default = identifier(0)
    LIBHDF5.H5Dcreate2.restype = identifier
    with h5py.File(source, "w", libver="latest") as file:
        space = h5py.h5s.create_simple(values.shape)
        location = identifier(file.id.id)
        dataset = identifier(LIBHDF5.H5Dcreate2(location, b"z", native, identifier(space.id), *[default] * 3))
        assert LIBHDF5.H5Dwrite(dataset, native, *[default] * 3, values.tobytes()) >= 0
        LIBHDF5.H5Dclose(dataset)
    zarrsmith.convert(source, store, "--verify")
    assert_same_bits(values, zarr.open_array(store / "z")[...])


UNSUPPORTED = ["long_double", "g/in_a_record", "unknown_filter"]


@pytest.fixture
def awkward(source):
    with h5py.File(source, "w") as file:
        file["good"] = wave(5)
        file["long_double"] = np.longdouble([1, 2]) / 3
        file["g/in_a_record"] = np.zeros(2, [("outer", [("inner", np.longdouble)])])
        unknown = file.create_dataset("unknown_filter", (4,), "u1", compression=40_000, allow_unknown_filter=True)
        unknown.id.write_direct_chunk((0,), b"????")
    return source


def test_what_has_no_zarr_form_stops_the_run_with_one_list(zarrsmith, awkward, store):
    message = zarrsmith.fails("convert", awkward, store)
    assert [
        words for words in [awkward.name, *UNSUPPORTED, "40000", "--skip-unsupported"] if words not in message
    ] == []
    assert list(store.parent.iterdir()) == [awkward]


def test_skipped_variables_are_announced_and_recorded(zarrsmith, awkward, store, zarr_format):
    done = zarrsmith.run("convert", awkward, store, "--skip-unsupported", "--zarr-format", zarr_format)
    seen = open_seen(store)
    assert list(seen.variables) == ["good"]
    for path in UNSUPPORTED:
        assert path in done.stderr and path in str(seen.attrs["zarrsmith_skipped"])
    assert zarrsmith.json("verify", awkward, store)["equal"]


def test_a_selection_that_avoids_them_needs_no_flag(zarrsmith, awkward, store):
    assert zarrsmith.convert(awkward, store, "--vars", "good")["skipped"] == []
