"""xarray masks in the store exactly what it masks in the source, and chunks are omitted only where that is safe."""

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

from support.sources import add_variable
from support.stores import document, objects, open_seen

FILLS = [
    ("f4", 1e20, 1.0000000200408773e20, "AAAAgB2vFUQ="),
    ("f8", 1e20, 1e20, "QIy1eB2vFUQ="),
    ("f4", -9999, -9999.0, "AAAAAICHw8A="),
    ("f4", np.nan, "NaN", "AAAAAAAA+H8="),
    ("f8", -np.inf, "-Infinity", "AAAAAAAA8P8="),
    ("i2", 0, 0, 0),
    ("i8", 2 - 2**63, 2 - 2**63, 2 - 2**63),
    ("u8", 2**64 - 2, 2**64 - 2, 2**64 - 2),
]


def write(source, values, attributes=None, **options):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "v", values, ["x"], attributes, **options)
    return source


def masked(store):
    return open_seen(store).v.isnull().values.tolist()


@pytest.mark.parametrize(("dtype", "fill", "field", "attribute"), FILLS)
def test_a_fill_is_spelled_as_each_format_needs(
    convert_exactly, source, store, zarr_format, dtype, fill, field, attribute
):
    convert_exactly(write(source, np.array([1, fill, 2], dtype), fill_value=fill), "--zarr-format", zarr_format)
    assert masked(store) == [False, True, False]
    if zarr_format == 2:
        assert document(store / "v/.zarray")["fill_value"] == field
        assert "_FillValue" not in document(store / "v/.zattrs")
    else:
        metadata = document(store / "v/zarr.json")
        assert (metadata["fill_value"], metadata["attributes"]["_FillValue"]) == (field, attribute)


def test_without_a_fill_v2_has_null_and_every_chunk(convert_exactly, source, store):
    convert_exactly(write(source, np.zeros(6, "i4")), "--zarr-format", 2, "--chunks", "x=2")
    assert document(store / "v/.zarray")["fill_value"] is None
    assert len(objects(store / "v")) == 3


def test_the_fill_of_an_hdf5_dataset_masks_nothing(convert_exactly, source, store, zarr_format):
    with h5py.File(source, "w") as file:
        file.create_dataset("v", (6,), "f4", chunks=(2,), fillvalue=7)[:2] = [0, 7]
    convert_exactly(source, "--zarr-format", zarr_format, "--chunks", "source")
    assert open_seen(store).v.values.tolist() == [0, 7, 7, 7, 7, 7]


def test_only_chunks_of_nothing_but_fill_are_omitted(convert_exactly, source, store, zarr_format):
    write(source, np.int16([-1, -1, 0, 0, -1, 5, -1]), fill_value=-1)
    convert_exactly(source, "--zarr-format", zarr_format, "--chunks", "x=2")
    assert [path.name for path in objects(store / "v")] == ["1", "2"]


@pytest.mark.parametrize("options", [["--zarr-format", 2], ["--zarr-format", 3], ["--shards", "x=4"]], ids=str)
def test_chunks_that_only_resemble_the_fill_are_kept(convert_exactly, source, options):
    nans = np.uint32([0x7FC00000, 0x7FC00001, 0xFFC00000]).repeat(2).view("f4")
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "zeros", np.float32([0, 0, -0.0, -0.0, 0, 0]), ["x"], fill_value=0)
        add_variable(file, "negative_zeros", np.float32([0, 0, -0.0, -0.0, 0, 0]), ["x"], fill_value=-0.0)
        add_variable(file, "unmasked", nans, ["x"])
        for index in range(3):
            add_variable(file, f"nan{index}", nans, ["x"], fill_value=nans[2 * index])
    convert_exactly(source, *options, "--chunks", "x=2")


def test_missing_value_is_a_plain_number_that_equals_the_data(convert_exactly, source, store, zarr_format):
    write(source, np.float32([1e20, 3, -1]), {"missing_value": np.float32(1e20)}, fill_value=-1)
    convert_exactly(source, "--zarr-format", zarr_format)
    assert zarr.open_array(store / "v").attrs["missing_value"] == float(np.float32(1e20))


def test_a_nan_missing_value_is_dropped(zarrsmith, source, store, zarr_format):
    write(source, np.float32([np.nan, 3]), {"missing_value": np.float32("nan")}, fill_value=np.nan)
    zarrsmith.convert(source, store, "--zarr-format", zarr_format, "--verify")
    assert "missing_value" not in zarr.open_array(store / "v").attrs
    assert masked(store) == [True, False]


def test_an_infinite_missing_value_still_masks(zarrsmith, source, store, zarr_format):
    write(source, np.float32([-np.inf, 3, np.inf]), {"missing_value": np.float32("-inf")})
    zarrsmith.convert(source, store, "--zarr-format", zarr_format, "--verify")
    assert masked(store) == [True, False, False]


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_an_infinite_missing_value_masks_beside_a_fill_value(zarrsmith, source, store, zarr_format):
    write(source, np.float32([np.inf, -999, 3, -7]), {"missing_value": np.float32([-7, np.inf])}, fill_value=-999)
    report = zarrsmith.json("convert", source, store, "--zarr-format", zarr_format, "--verify")
    assert masked(store) == [True, True, False, True]
    assert report["warnings"] == []


def test_unsigned_bytes_in_a_signed_type(convert_exactly, source, store, zarr_format):
    write(source, np.int8([-1, -2, 3]), {"_Unsigned": "true"}, fill_value=-1)
    convert_exactly(source, "--zarr-format", zarr_format)
    np.testing.assert_array_equal(open_seen(store).v.values, [np.nan, 254, 3])


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize(
    ("values", "fill"),
    [
        (np.int16([-9999, 1]), np.float64(-9999)),
        (np.int8([-15, 0]), np.int32(-9999)),
        (np.int16([1, 2]), np.float32(1.5)),
        (np.int16([0, 2]), np.float32("nan")),
        (np.float32([1e20, 1]), np.float64(1e20)),
        (np.float64([1e20, np.float32(1e20)]), np.float32(1e20)),
        (np.float32([-9999, 1]), np.int16(-9999)),
    ],
    ids=repr,
)
def test_a_fill_of_another_type_masks_what_it_did(zarrsmith, source, store, zarr_format, values, fill):
    """netCDF-C refuses to write these, but older and other writers do."""
    with scipy.io.netcdf_file(source, "w") as file:
        file.createDimension("x", 2)
        variable = file.createVariable("v", values.dtype, ["x"])
        variable[:] = values
        variable._FillValue = fill
    zarrsmith.convert(source, store, "--zarr-format", zarr_format, "--verify")
    np.testing.assert_array_equal(open_seen(store).v.values, xr.load_dataset(source).v.values)


@pytest.mark.parametrize("values", [np.float16([1, -7]), np.complex64([1j, -7]), np.array([False, True])], ids=repr)
def test_fills_of_types_that_netcdf_lacks(convert_exactly, source, store, zarr_format, values):
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=values).attrs["_FillValue"] = values[1]
    convert_exactly(source, "--zarr-format", zarr_format)
    assert open_seen(store, decode_cf=False).v.attrs["_FillValue"] == values[1]


def test_a_fill_on_text_does_not_break_xarray(zarrsmith, source, store, zarr_format):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "text", np.array(["a", "n/a"], object), ["x"], fill_value="n/a")
        add_variable(file, "letters", np.array([[b"a", b"b"], [b"-", b"-"]]), ["x", "length"], fill_value=b"-")
    zarrsmith.convert(source, store, "--zarr-format", zarr_format, "--verify", "--chunks", "x=1")
    seen, root = open_seen(store), zarr.open_group(store)
    assert (seen.text.values[0], seen.letters.values[0]) == ("a", b"ab")
    assert (root["text"][...].tolist(), root["letters"][1].tolist()) == (["a", "n/a"], [b"-", b"-"])
    assert (root["text"].attrs["source_FillValue"], root["letters"].attrs["source_FillValue"]) == ("n/a", "-")
