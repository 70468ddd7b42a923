"""Python's forms of the options that join and reshape give the bytes of the command's."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import zarrsmith as zs
from support.stores import assert_same_bytes

pytestmark = pytest.mark.filterwarnings("ignore::zarrsmith.ZarrsmithWarning")
TIME = pd.date_range("2024-02-01", periods=4)


def cube():
    values = np.arange(48, dtype="f4").reshape(4, 3, 4)
    longitudes = ("lon", [0.0, 90, 180, 270], {"units": "degrees_east"})
    coordinates = {"time": TIME, "lat": [-30.0, 0, 30], "lon": longitudes}
    data = xr.Dataset({"v": (("time", "lat", "lon"), values, {"comment": "x"})}, coordinates)
    data.v.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    return data


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"rename": {"v": "sst", "lat": "y"}}, "--rename v=sst,lat=y"),
        (
            {"attr": {"title": "a,b=c", "v": {"comment": None, "n": np.array([1, 2])}, "v:units": "1"}},
            "--attr title=a,b=c --attr v:comment:=null --attr v:n:=[1,2] --attr v:units=1",
        ),
        ({"unpack": {"v": "float32"}, "wrap_lon": 180}, "--unpack v:float32 --wrap-lon 180"),
        ({"sel": {"lat": slice(-30.0, 0), "lon": np.array([0, 90])}}, "--sel lat=-30..0,lon=0,90"),
        ({"sel": {"time": (datetime.date(2024, 2, 2), None)}}, "--sel time=2024-02-02.."),
        ({"concat": ["run", "time"], "label": {"run": "regex:_(r\\d)"}}, "--concat run,time --label run=regex:_(r\\d)"),
        ({"every": "1d"}, "--every 1d"),
    ],
)
def test_keywords_give_the_bytes_of_the_command(zarrsmith, store, tmp_path, keywords, flags):
    cube().isel(time=[0, 1, 3]).to_netcdf(source := tmp_path / "cube_r1.nc")
    zs.convert(source, store, no_sync=True, **keywords)
    zarrsmith.convert(source, "command.zarr", *flags.split())
    assert_same_bytes(tmp_path / "command.zarr", store)


@pytest.mark.parametrize("day", [TIME[1], TIME.values[1], cube().time[1], TIME[1].to_pydatetime()])
def test_a_dataset_is_reshaped_and_dates_come_in_any_form(store, day):
    zs.convert(cube(), store, sel={"time": slice(day, "2024-02-03")}, rename={"v": "sst"})
    xr.testing.assert_equal(xr.open_zarr(store), cube().isel(time=slice(1, 3)).rename(v="sst"))
