"""NetCDF's default fill is missing wherever values are computed, and missing text stays masked."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.sources import add_variable, write_netcdf
from support.stores import open_seen, stored

FORMATS = ["NETCDF3_CLASSIC", "NETCDF4"]


def write_with_a_gap(path, file_format, day=0, offset=270.0):
    """A packed map of 2 by 2 cells at `offset` + 10, of which the first was never written."""
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        for name, length in [("time", None), ("lat", 2), ("lon", 2)]:
            file.createDimension(name, length)
        add_variable(file, "time", [float(day)], ["time"], {"units": "days since 2020-01-01"})
        variable = file.createVariable("v", "i2", ["time", "lat", "lon"])
        variable.setncatts({"scale_factor": 0.01, "add_offset": offset})
        variable[0, 1], variable[0, 0, 1] = offset + 10, offset + 10
    return path


@pytest.mark.parametrize("file_format", FORMATS)
def test_unpacking(zarrsmith, source, store, file_format):
    zarrsmith.convert(write_with_a_gap(source, file_format), store, "--unpack", "float32", "--verify")
    np.testing.assert_array_equal(open_seen(store).v, [[[np.nan, 280], [280, 280]]])


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_join_of_other_packings(zarrsmith, tmp_path, store, file_format):
    days = [write_with_a_gap(tmp_path / f"{day}.nc", file_format, day, 270.0 + day) for day in range(2)]
    zarrsmith.convert(*days, store, "--verify")
    np.testing.assert_array_equal(open_seen(store).v[:, 0], [[np.nan, 280], [np.nan, 281]])


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_pyramids_mean(zarrsmith, source, store, file_format):
    zarrsmith.convert(write_with_a_gap(source, file_format), store, "--pyramid", 2, "--verify")
    assert open_seen(store, group="1").v.item() == 280


def test_a_coarse_cell_that_was_never_written_is_masked(zarrsmith, source, store):
    values = np.int16([[1000, 1000, -32767, -32767]] * 2)
    write_netcdf(source, v=("lat lon", values, {"scale_factor": 0.01, "add_offset": 270.0}))
    zarrsmith.convert(source, store, "--pyramid", 3, "--verify")
    np.testing.assert_array_equal(open_seen(store, group="1").v, [[280, np.nan]])
    assert open_seen(store, group="2").v.item() == 280


def test_rounding(zarrsmith, source, store):
    fill = np.float32(netCDF4.default_fillvals["f4"])
    zarrsmith.convert(write_netcdf(source, v=("n", np.float32([fill, 1.3]))), store, "--precision", "bits=1")
    assert stored(store, "v") == [fill, 1.5]


def test_the_same_number_is_a_value_beside_a_declared_fill_and_in_plain_hdf5(zarrsmith, tmp_path, source, store):
    write_netcdf(source, v=("n", np.int16([-32767]), {"scale_factor": 2.0, "_FillValue": 0}))
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.create_dataset("v", data=np.int16([-32767])).attrs["scale_factor"] = 2.0
    for path in (source, "plain.h5"):
        zarrsmith.convert(path, store, "--unpack", "float32", "--overwrite")
        assert stored(store, "v") == [-65534]


def test_missing_text_stays_masked(zarrsmith, tmp_path, source, store, zarr_format):
    write_netcdf(source, v=("n", np.array(["a", "NA"], object), {"_FillValue": "NA"}))
    zarrsmith.convert(source, store, "--zarr-format", zarr_format, "--verify")
    assert open_seen(store).v.isnull().values.tolist() == [False, True]
    open_seen(store).to_netcdf(tmp_path / "again.nc")
    assert xr.load_dataset(tmp_path / "again.nc").v.isnull().values.tolist() == [False, True]
