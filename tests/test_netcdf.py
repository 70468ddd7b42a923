"""The NetCDF formats and their data model."""

import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

from support.judge import assert_same_bits, dimension_names
from support.sources import add_variable, noise, overwrite_bytes, wave, write_climate
from support.stores import by_path, open_seen

CLASSIC_FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
FORMATS = [*CLASSIC_FORMATS, "NETCDF4_CLASSIC", "NETCDF4"]


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_is_read_on_the_parallel_path(convert_exactly, source, file_format, zarr_format):
    report = convert_exactly(write_climate(source, file_format=file_format), "--zarr-format", zarr_format)
    assert {array["reader"] for array in report["arrays"]} == {"parallel"}


@pytest.mark.parametrize(
    ("file_format", "name", "words"),
    [("NETCDF3_CLASSIC", "a.h5", "classic"), ("NETCDF3_64BIT_DATA", "a.zarr", "CDF-5"), ("NETCDF4", "a", "NetCDF-4")],
)
def test_a_file_is_recognised_by_its_content(zarrsmith, tmp_path, file_format, name, words):
    assert words in zarrsmith.json("inspect", write_climate(tmp_path / name, file_format=file_format))["format"]


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_type_as_fixed_record_and_scalar_variable(convert_exactly, source, file_format):
    wide = ["u1", "u2", "u4", "i8", "u8"] if file_format in ("NETCDF4", "NETCDF3_64BIT_DATA") else []
    with netCDF4.Dataset(source, "w", format=file_format) as file:
        file.createDimension("record", None)
        for dtype in ["i1", "i2", "i4", "f4", "f8", *wide]:
            # Odd lengths make the classic formats pad.
            add_variable(file, f"fixed_{dtype}", noise((3, 5), dtype), ["y", "x"])
            add_variable(file, f"record_{dtype}", noise((7, 5), dtype), ["record", "x"])
            add_variable(file, f"scalar_{dtype}", noise((), dtype), [])
    convert_exactly(source, "--chunks", "record=3,x=2")


@pytest.mark.parametrize("file_format", CLASSIC_FORMATS)
@pytest.mark.parametrize("dtype", ["i1", "i2"])
def test_a_lone_record_variable_has_no_padding(convert_exactly, source, file_format, dtype):
    with netCDF4.Dataset(source, "w", format=file_format) as file:
        file.createDimension("record", None)
        add_variable(file, "v", noise((9, 3), dtype), ["record", "x"])
    convert_exactly(source)


def test_a_streamed_classic_file_has_as_many_records_as_it_holds(zarrsmith, source, store):
    write_climate(source, file_format="NETCDF3_CLASSIC")
    expected = xr.load_dataset(source, decode_cf=False).t2m.values
    overwrite_bytes(source, 4, b"\xff" * 4)
    zarrsmith.convert(source, store, "--verify")
    assert_same_bits(expected, zarr.open_array(store / "t2m")[...])


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_written_by_scipy(convert_exactly, source, version):
    with scipy.io.netcdf_file(source, "w", version=version) as file:
        file.history = "made by SciPy"
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("b", "b", ("time", "x"))[:] = noise((5, 3), "i1")
        file.createVariable("d", "d", ("time",))[:] = wave(5, "f8")
        file.createVariable("s", "h", ("x",))[:] = [1, 2, 3]
    convert_exactly(source)


def test_a_file_written_by_h5netcdf(convert_exactly, source, zarr_format):
    coordinates = {"time": xr.date_range("2001-01-01", periods=4), "station": ["Oslo", "Århus", "東京"]}
    dataset = xr.Dataset({"v": (["time", "station"], wave((4, 3))), "wet": ("time", [True, False] * 2)}, coordinates)
    dataset.to_netcdf(source, engine="h5netcdf", unlimited_dims=["time"])
    convert_exactly(source, "--zarr-format", zarr_format)


def test_a_complex_variable_is_the_record_that_netcdf_shows(zarrsmith, source, store):
    with h5netcdf.File(source, "w") as file:
        file.dimensions = {"x": 3}
        file.create_variable("z", ["x"], data=np.array([1 + 2j, 3j, -1], "c8"))
    zarrsmith.convert(source, store, "--zarr-format", 2, "--verify")
    with netCDF4.Dataset(source) as file:
        assert_same_bits(file["z"][...], zarr.open_array(store / "z")[...])


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_variables_without_records(convert_exactly, source, file_format, zarr_format):
    with netCDF4.Dataset(source, "w", format=file_format) as file:
        file.createDimension("time", None)
        file.createDimension("x", 4)
        file.createDimension("unused", 2)
        file.createVariable("time", "f8", ["time"])
        file.createVariable("v", "f4", ["time", "x"])
    assert by_path(convert_exactly(source, "--zarr-format", zarr_format))["v"]["shape"] == [0, 4]


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_file_with_only_attributes(convert_exactly, source, file_format):
    with netCDF4.Dataset(source, "w", format=file_format) as file:
        file.title = "nothing else"
    assert convert_exactly(source)["arrays"] == []


def test_groups_inherit_and_shadow_dimensions(convert_exactly, source, zarr_format):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "x", np.arange(4.0), ["x"])
        file.createGroup("empty").note = "no variables"
        file.createGroup("a/b").createVariable("inherits", "f4", ["x"])[:] = wave(4)
        add_variable(file.createGroup("c"), "shadows", wave((6, 2)), ["x", "y"])
    convert_exactly(source, "--zarr-format", zarr_format)


def test_variables_shorter_than_their_unlimited_dimension_end_in_fill(convert_exactly, source, zarr_format):
    with netCDF4.Dataset(source, "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createGroup("g").createVariable("longest", "i4", ["time"])[:] = np.arange(11)
        for dtype in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]:
            file.createVariable(f"default_{dtype}", dtype, ["time", "x"], chunksizes=(4, 2))[:2] = wave((2, 3), dtype)
        file.createVariable("chosen", "f4", ["time", "x"], fill_value=-1, zlib=True)[:5] = wave((5, 3))
        file.createVariable("untouched", "i2", ["time"], fill_value=7)
        file.createVariable("text", str, ["time"])[0] = "first"
    report = convert_exactly(source, "--zarr-format", zarr_format, "--chunks", "time=3")
    assert by_path(report)["chosen"]["shape"] == [11, 3]


def test_unlimited_dimensions_in_any_place(convert_exactly, source):
    with netCDF4.Dataset(source, "w") as file:
        file.createDimension("u", None)
        file.createDimension("w", None)
        add_variable(file, "last", wave((5, 9)), ["x", "u"], chunksizes=(2, 2), zlib=True)
        add_variable(file, "both", wave((9, 7)), ["u", "w"], chunksizes=(2, 3), zlib=True)
    convert_exactly(source)


def test_a_variable_may_bear_the_name_of_a_dimension_that_it_does_not_index(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        file.createDimension("x", 3)
        add_variable(file, "x", wave(5), ["y"])
        add_variable(file, "z", wave((2, 3)), ["z", "x"])
        add_variable(file, "square", wave((5, 5)), ["y", "y"])
    zarrsmith.convert(source, store, "--verify")
    arrays = dict(zarr.open_group(store).arrays())
    expected = {"x": ("y",), "z": ("z", "x"), "square": ("y", "y")}
    assert {name: dimension_names(array) for name, array in arrays.items()} == expected
    assert_same_bits(wave(5), arrays["x"][...])


def test_big_endian_variables(convert_exactly, source):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "plain", wave((6, 7), ">f8"), ["y", "x"], endian="big")
        add_variable(file, "packed", wave((6, 7), ">i2"), ["y", "x"], endian="big", zlib=True, fill_value=-2)
    convert_exactly(source)


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_characters_join_into_strings_in_xarray(convert_exactly, source, store, file_format, zarr_format):
    characters = np.array([b"Oslo", b"", b"Bergen"], "S6").view("S1").reshape(3, 6)
    with netCDF4.Dataset(source, "w", format=file_format) as file:
        add_variable(file, "name", characters, ["station", "length"])
        add_variable(file, "crs", np.array(b"", "S1"), [], {"grid_mapping_name": "latitude_longitude"})
    convert_exactly(source, "--zarr-format", zarr_format)
    assert open_seen(store).name.values.tolist() == [b"Oslo", b"", b"Bergen"]


def test_strings_and_enums(convert_exactly, source, store, zarr_format):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "text", np.array([["a", ""], ["Ünï", "x" * 300]], object), ["y", "x"])
        cloud = file.createEnumType("u1", "cloud_t", {"clear": 0, "cumulus": 3, "missing": 255})
        file.createVariable("cloud", cloud, ["x"], fill_value=255)[:] = [3, 0]
    convert_exactly(source, "--zarr-format", zarr_format)
    attributes = zarr.open_array(store / "cloud").attrs
    assert dict(zip(attributes["enum_names"], attributes["enum_values"], strict=True)) == cloud.enum_dict


def test_bookkeeping_of_netcdf4_stays_out_of_the_store(zarrsmith, climate, store):
    zarrsmith.convert(climate, store)
    with h5py.File(climate) as file:
        assert "bnds" in file
        hidden = {name for node in [file, *file.values()] for name in node.attrs if name[0] == "_" or name.isupper()}
    seen = open_seen(store, decode_cf=False)
    assert "bnds" not in seen.variables
    assert hidden & {name for node in [seen, *seen.variables.values()] for name in node.attrs} == {"_FillValue"}
    assert seen.attrs == {"Conventions": "CF-1.11", "title": "Sample"}


def test_packed_values_and_times_stay_as_they_are_stored(zarrsmith, climate, store):
    zarrsmith.convert(climate, store)
    root = zarr.open_group(store)
    assert root["rain"].dtype == "int16"
    assert (root["time"][0], root["time"].attrs["calendar"]) == (0.5, "noleap")
    assert str(open_seen(store).time_bnds.values[-1, 1]) == "2000-01-25 00:00:00"


def test_h5py_with_tracked_order_and_a_scale_is_no_netcdf(zarrsmith, source, store):
    with h5py.File(source, "w", track_order=True) as file:
        time = file.create_dataset("t", data=np.arange(5.0), maxshape=(None,))
        time.make_scale("t")
        file.create_dataset("v", data=[0, 1, 2], maxshape=(None,)).dims[0].attach_scale(time)
    zarrsmith.convert(source, store, "--verify")
    assert zarr.open_array(store / "v")[...].tolist() == [0, 1, 2]


def test_a_ragged_variable_that_is_dropped_still_lengthens_its_dimension(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        file.createDimension("t", None)
        file.createVariable("ragged", file.createVLType("i4", "row"), "t")[3] = np.arange(2, dtype="i4")
        file.createVariable("v", "i2", "t", fill_value=-5)[:2] = 1
    zarrsmith.convert(source, store, "--drop", "ragged", "--verify")
    assert zarr.open_array(store / "v")[...].tolist() == [1, 1, -5, -5]
