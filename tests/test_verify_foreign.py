"""`verify` of a store that xarray wrote, which spells out what the source leaves to CF's defaults."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from support.sources import add_variable


@pytest.mark.parametrize(
    "change", [{}, {"calendar": "noleap"}, {"units": "hours since 2000-01-01"}, {"units": "days since 2000-01-02"}]
)
def test_only_another_meaning_of_time_is_a_difference(zarrsmith, source, store, change):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "time", np.arange(3.0), ["time"], {"units": "days since 2000-1-1 00:00:00"})
        add_variable(file, "v", np.arange(3.0), ["time"])
    xr.load_dataset(source, engine="netcdf4").to_zarr(store, consolidated=False)
    zarr.open_array(store / "time").attrs.update(change)
    report = zarrsmith.json("verify", source, store, status=int(bool(change)))
    assert {it["path"] for it in report["differences"]} == ({"time"} if change else set())
