"""A pyramid names the reference system of its map, or none."""

import numpy as np
import pytest
import zarr

from support.sources import write_netcdf

DEGREES = {"grid_mapping_name": "latitude_longitude"}


def declared(zarrsmith, source, store, units, mapping, **mappings):
    axes = {name: (name, np.arange(4.0), {"units": unit}) for name, unit in zip("yx", units, strict=True)}
    variables = {name: ("", 0, attributes) for name, attributes in mappings.items()}
    write_netcdf(source, **axes, **variables, v=("y x", np.ones((4, 4)), mapping and {"grid_mapping": mapping}))
    zarrsmith.convert(source, store, "--pyramid", 2)
    return zarr.open_group(store, mode="r").attrs.get("proj:code")


@pytest.mark.parametrize(
    ("mapping", "wanted"),
    [
        ("wgs: lat lon osgb: x y", "EPSG:27700"),
        ("osgb: y x wgs: lat lon", "EPSG:27700"),
        ("wgs: lat lon", None),
        ("wgs", None),
    ],
)
def test_the_mapping_is_that_of_the_axes(zarrsmith, source, store, mapping, wanted):
    wgs = DEGREES | {"epsg_code": "EPSG:4326"}
    osgb = {"grid_mapping_name": "transverse_mercator", "epsg_code": "EPSG:27700"}
    assert declared(zarrsmith, source, store, "mm", mapping, wgs=wgs, osgb=osgb) == wanted


@pytest.mark.parametrize("mapping", ["crs", ""])
@pytest.mark.parametrize(
    ("datum", "wanted"),
    [
        ({"semi_major_axis": 6378137.0, "inverse_flattening": 298.257223563}, "EPSG:4326"),
        ({"horizontal_datum_name": "World Geodetic System 1984"}, "EPSG:4326"),
        ({"semi_major_axis": 6378137.0, "inverse_flattening": 298.257222101}, None),
        ({"horizontal_datum_name": "OSGB 1936"}, None),
        ({"earth_radius": 6378137.0}, None),
        ({"longitude_of_prime_meridian": 2.337}, None),
        ({"towgs84": [446.4, -125.2, 542.1]}, None),
    ],
    ids=str,
)
def test_another_datum_is_not_declared_as_wgs_84(zarrsmith, source, store, mapping, datum, wanted):
    units = ["degrees_north", "degrees_east"]
    assert declared(zarrsmith, source, store, units, mapping, crs=DEGREES | datum) == wanted
