"""What a coarser cell holds where metadata is sparse, or bends CF."""

import numpy as np
import pytest
import xarray as xr
import zarr

from support.sources import write_netcdf
from support.stores import stored


@pytest.fixture
def halve(zarrsmith, source, store):
    """The one cell that a variable of two by two becomes."""

    def run(name, values, **attributes):
        zarrsmith.convert(write_netcdf(source, **{name: ("y x", values, attributes)}), store, "--pyramid", 2)
        return stored(store, f"1/{name}")[0][0]

    return run


@pytest.mark.parametrize(
    ("name", "units"), [("Longitude", "deg"), ("nav_lon", ""), ("lons", "degrees"), ("GLON", "deg")]
)
def test_longitudes_across_the_date_line(halve, name, units):
    assert abs(halve(name, [[179.0, -179.0]] * 2, units=units)) == 180


def test_a_mean_that_would_be_the_highest_fill_is_a_value(halve):
    scale = 359 / 65532
    values = np.round((np.array([[359, 0.5]] * 2) - 180) / scale).astype("i2")
    packing = {"scale_factor": scale, "add_offset": 180.0, "_FillValue": 32767}
    assert halve("lon", values, units="degrees_east", **packing) == values[0, 0]


@pytest.mark.parametrize(
    ("name", "more"), [("wind_direction", {}), ("wdir", {}), ("a", {"long_name": "Solar azimuth"})]
)
def test_directions_are_not_averaged(halve, name, more):
    assert halve(name, [[359.0, 1.0]] * 2, units="degrees", **more) == 359


@pytest.mark.parametrize(
    ("values", "attributes", "mean"),
    [
        ([32000, 28000, 15000, 0], {"scale_factor": 0.01, "valid_range": np.float32([150, 320])}, 25000),
        ([-32000, -28000, -15000, 0], {"scale_factor": -0.01, "valid_range": np.float32([150, 320])}, -25000),
        ([1, 2, 3, 0], {"valid_min": 0.5}, 2),
    ],
)
def test_real_limits_on_integers_keep_invalid_values_out(halve, values, attributes, mean):
    assert halve("t", np.int16(values).reshape(2, 2), units="K", **attributes) == mean


def test_bounds_that_nothing_declares(zarrsmith, source, store):
    write_netcdf(source, t=("y x", np.ones((4, 4))), y_bounds=("y nv", np.c_[0:4, 1:5] * 1.0))
    zarrsmith.convert(source, store, "--pyramid", 2)
    assert stored(store, "1/y_bounds") == [[0, 2], [2, 4]]


@pytest.mark.parametrize("y", [[5.0, 15, 25], [25.0, 15, 5]], ids=["bottom-up", "top-down"])
def test_the_transform_agrees_with_an_odd_number_of_rows(zarrsmith, source, store, y):
    values, crs = ("y x", np.ones((3, 2)), {"grid_mapping": "crs"}), ("", 0, {"GeoTransform": "0 10 0 30 0 -10"})
    zarrsmith.convert(write_netcdf(source, t=values, crs=crs, y=("y", y), x=("x", [5.0, 15])), store, "--pyramid", 2)
    *_, top, _, down = map(float, zarr.open_array(store / "1/crs").attrs["GeoTransform"].split())
    assert top + down / 2 == max(stored(store, "1/y"))


def test_another_dimension_of_the_same_name_is_not_halved(zarrsmith, source, store):
    write_netcdf(source, t=("y x", np.ones((4, 4))))
    xr.Dataset({"id": ("x", np.arange(5))}).to_netcdf(source, mode="a", group="stations")
    zarrsmith.convert(source, store, "--pyramid", 2, "--verify")
    assert stored(store, "1/stations/id") == [0, 1, 2, 3, 4]
