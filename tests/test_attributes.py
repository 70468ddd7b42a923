"""Attributes keep their values, and the store remembers their types."""

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

from support.sources import add_variable, wave
from support.stores import document, open_seen

NUMBERS = {
    "byte": np.int8(-128),
    "shorts": np.int16([1, -2, 3]),
    "single": np.float32(0.1),
    "whole": 1.0,
    "tiny": 5e-324,
    "negative_zero": -0.0,
    "not_finite": np.float32([np.nan, np.inf, -np.inf]),
}
WIDE_NUMBERS = {"lowest": np.int64(-(2**63)), "highest": np.uint64(2**64 - 1)}
TEXTS = {"empty": "", "awkward": 'a "quote", a \\, a\ttab, a\r\nbreak, °C and 🌍 ', "looks_numeric": "NaN"}


@pytest.mark.parametrize("file_format", ["NETCDF3_64BIT_DATA", "NETCDF4"])
def test_netcdf_attributes(convert_exactly, source, store, file_format, zarr_format):
    with netCDF4.Dataset(source, "w", format=file_format) as file:
        for node in [file, add_variable(file, "v", wave(3), ["x"])]:
            node.setncatts(NUMBERS | WIDE_NUMBERS | TEXTS | {"long": "x" * 100_000, "many": np.arange(20_000.0)})
    convert_exactly(source, "--zarr-format", zarr_format)
    for path in [*store.rglob("zarr.json"), *store.rglob(".z*")]:
        assert document(path)


def test_hdf5_attributes(convert_exactly, source, zarr_format):
    others = {
        "flag": True,
        "half": np.float16(0.1),
        "big_endian": np.array([1, 256], ">u2"),
        "matrix": np.arange(6).reshape(2, 3),
        "fixed": np.array([b"ab", b"c"]),
        "names": ["x", "é"],
        "a/b c": 1,
    }
    with h5py.File(source, "w") as file:
        for node in [file, file.create_group("g"), file.create_dataset("v", data=wave(3))]:
            node.attrs.update(NUMBERS | WIDE_NUMBERS | TEXTS | others)
    convert_exactly(source, "--zarr-format", zarr_format)


def test_attributes_that_json_has_no_type_for(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file.attrs["link"] = file.create_dataset("g/v", data=[1]).ref
        file.attrs["record"] = np.array((1, 2.5), [("a", "i2"), ("b", "f4")])
        file.attrs["complex"] = 1 + 2j
        file.attrs["nothing"] = h5py.Empty("f4")
        file.attrs["opaque"] = np.void(b"\x01\xff")
        file.attrs.create("ragged", np.array([np.int32([1]), np.int32([2, 3])], object), dtype=h5py.vlen_dtype("i4"))
    zarrsmith.convert(source, store, "--verify")
    assert open_seen(store).attrs == {
        "link": "/g/v",
        "record": {"a": 1, "b": 2.5},
        "complex": {"r": 1.0, "i": 2.0},
        "nothing": [],
        "opaque": [1, 255],
        "ragged": [[1], [2, 3]],
    }


def test_an_attribute_that_cannot_be_kept_as_it_is_gets_a_warning(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("v", data=[1, 2])
        dataset.attrs["units"] = np.bytes_(b"\xb0C")
        dataset.attrs["precise"] = np.longdouble(1) / 3
    warnings = zarrsmith.run("convert", source, store, "--verify").stderr
    assert "units" in warnings and "precise" in warnings
    assert "xb0C" in str(zarr.open_group(store).attrs["zarrsmith_notes"])


def test_types_are_recorded_where_xarray_does_not_show_them(zarrsmith, source, store, zarr_format):
    with netCDF4.Dataset(source, "w") as file:
        file.count = np.int16(3)
        add_variable(file, "v", wave(3), ["x"], {"limit": np.float32("inf")})
    zarrsmith.convert(source, store, "--zarr-format", zarr_format)
    assert zarr.open_group(store).attrs["_nczarr_attr"]["types"]["count"] == "<i2"
    seen = open_seen(store)
    assert (seen.attrs, seen.v.attrs) == ({"count": 3}, {"limit": "Infinity"})
    again = store.with_name("again.zarr")
    zarrsmith.convert(store, again, "--zarr-format", 2)
    assert zarr.open_array(again / "v").attrs["_nczarr_attr"]["types"]["limit"] == "<f4"


def test_an_attribute_cannot_pose_as_the_dimension_names(zarrsmith, source, store, zarr_format):
    """Files that were once Zarr stores carry this attribute, often stale."""
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "v", wave(3), ["x"])
    with h5py.File(source, "a") as file:
        file["v"].attrs["_ARRAY_DIMENSIONS"] = ["old", "names"]
    zarrsmith.convert(source, store, "--zarr-format", zarr_format, "--verify")
    assert open_seen(store).v.dims == ("x",)
