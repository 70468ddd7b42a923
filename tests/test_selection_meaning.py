"""What ties values to stations, places and times stays true through a selection."""

import netCDF4
import numpy as np
import pytest
import zarr

from support.sources import write_netcdf
from support.stores import open_seen, stored

same = np.testing.assert_array_equal
DAYS = {"units": "days since 2020-01-01"}
EAST, NORTH = {"units": "degrees_east"}, {"units": "degrees_north"}
STATIONS = {
    "name": ("station", np.array(["a", "b", "c"], object), {"cf_role": "timeseries_id"}),
    "lat": ("station", [10.0, 50, 20], NORTH),
}


def samples(seen):
    """Each sample's value, by the name of its station."""
    names = np.repeat(seen.name.values, seen.size_.values) if "size_" in seen else seen.name.values[seen.owner.values]
    return {name: seen.v.values[names == name].tolist() for name in seen.name.values}


@pytest.mark.parametrize("form", ["contiguous", "indexed"])
@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        (["--vars", "v"], {"a": [0, 1], "b": [2], "c": [3, 4, 5]}),
        (["--select", "station=1:"], {"b": [2], "c": [3, 4, 5]}),
        (["--sel", "lat=0..30"], {"a": [0, 1], "c": [3, 4, 5]}),
        (["--sel", "time=2020-01-02.."], {"a": [1], "b": [], "c": [4, 5]}),
        (["--sel", "name=c,time=..2020-01-02", "--vars", "v"], {"c": [3, 4]}),
    ],
    ids=str,
)
def test_samples_stay_with_their_stations(zarrsmith, source, store, form, options, wanted):
    owners, days, values = np.int32([0, 0, 1, 2, 2, 2]), np.array([0.0, 1, 0, 0, 1, 2]), np.arange(6)
    link, order = {"size_": ("station", np.int32([2, 1, 3]), {"sample_dimension": "obs"})}, values
    if form == "indexed":
        order = np.argsort(days, kind="stable")
        link = {"owner": ("obs", owners[order], {"instance_dimension": "station"})}
    data = ("obs", values[order], {"coordinates": "time lat"})
    write_netcdf(source, **STATIONS, **link, time=("obs", days[order], DAYS), v=data)
    zarrsmith.convert(source, store, *options, "--verify")
    assert samples(open_seen(store)) == wanted


def test_stations_choose_profiles_and_profiles_choose_samples(zarrsmith, source, store):
    sizes = ("profile", np.int32([1, 2, 3]), {"sample_dimension": "obs"})
    owners = ("profile", np.int32([2, 0, 2]), {"instance_dimension": "station"})
    write_netcdf(source, sizes=sizes, owner=owners, **STATIONS, v=("obs", np.arange(6)))
    zarrsmith.convert(source, store, "--select", "station=2", "--verify")
    assert [stored(store, name) for name in ("owner", "sizes", "v")] == [[0, 0], [1, 3], [0, 3, 4, 5]]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        (["--vars", "v"], {(0, 120): 1, (10, 0): 2, (10, 240): 3}),
        (["--select", "lon=1:"], {(0, 120): 1, (10, 240): 3}),
        (["--wrap-lon", 180, "--sel", "lat=10"], {(10, 0): 2, (10, -120): 3}),
    ],
    ids=str,
)
def test_gathered_points_stay_in_their_cells(zarrsmith, source, store, options, wanted):
    grid = {"lat": ("lat", [0.0, 10], NORTH), "lon": ("lon", [0.0, 120, 240], EAST)}
    write_netcdf(source, **grid, land=("land", np.int32([1, 3, 5]), {"compress": "lat lon"}), v=("land", [1, 2, 3]))
    zarrsmith.convert(source, store, *options, "--verify")
    seen = open_seen(store)
    rows, columns = np.unravel_index(seen.land, (seen.lat.size, seen.lon.size))
    places = zip(seen.lat.values[rows], seen.lon.values[columns], strict=True)
    assert dict(zip(places, seen.v.values, strict=True)) == wanted


def test_a_mesh_keeps_whole_faces(zarrsmith, source, store):
    topology = {"cf_role": "mesh_topology", "node_coordinates": "x", "face_node_connectivity": "corners"}
    write_netcdf(
        source,
        mesh=("", 0, topology | {"face_face_connectivity": "beside"}),
        x=("node", [0.0, 1, 2, 3, 4]),
        corners=("face three", np.int32([[1, 2, 3], [2, 3, 4], [3, 4, 5]]), {"start_index": 1}),
        beside=("face two", np.int32([[-1, 1], [0, 2], [1, -1]]), {"_FillValue": -1}),
        v=("face", [7, 8, 9], {"mesh": "mesh", "location": "face"}),
        some=("some", np.int32([0, 2]), {"cf_role": "location_index_set", "mesh": "mesh", "location": "face"}),
        w=("some", [5, 6], {"location_index_set": "some"}),
    )
    zarrsmith.convert(source, store, "--vars", "v,w", "--sel", "x=1..", "--verify")
    found = [stored(store, name) for name in ("x", "corners", "beside", "v", "some", "w")]
    assert found == [[1, 2, 3, 4], [[1, 2, 3], [2, 3, 4]], [[-1, 1], [0, -1]], [8, 9], [1], [6]]


def test_lines_keep_their_nodes(zarrsmith, source, store):
    lines = ("", 0, {"geometry_type": "line", "node_count": "sizes", "node_coordinates": "x"})
    data = ("river", [7, 8], {"geometry": "lines"})
    write_netcdf(source, lines=lines, sizes=("river", np.int32([2, 3])), x=("node", np.arange(5.0)), v=data)
    assert "geometries" in zarrsmith.fails("convert", source, store, "--select", "node=1:")
    zarrsmith.convert(source, store, "--select", "river=1", "--verify")
    assert [stored(store, name) for name in ("sizes", "x", "v")] == [[3], [2, 3, 4], [8]]


@pytest.mark.parametrize(
    ("rows", "options", "wanted"),
    [
        ([25, 15, 5], ["--select", "lon=1:,lat=1:"], [90, 90, 0, 20, 0, -10]),
        ([5, 15, 25], ["--select", "lat=1:"], [0, 90, 0, 30, 0, -10]),
        ([5, 15, 25], ["--sel", "lat=0..20"], [0, 90, 0, 20, 0, -10]),
        ([25, 15, 5], ["--select", "time=1"], [0, 90, 0, 30, 0, -10]),
        ([25, 15, 5], ["--wrap-lon", 180], [-180, 90, 0, 30, 0, -10]),
        ([25, 15, 5], ["--wrap-lon", 180, "--select", "lon=1:"], [-90, 90, 0, 30, 0, -10]),
        ([25, 15, 5], ["--sel", "lat=5,25"], None),
    ],
    ids=str,
)
def test_a_geotransform_is_right_or_absent(zarrsmith, source, store, rows, options, wanted):
    write_netcdf(
        source,
        lat=("lat", np.float64(rows), NORTH),
        lon=("lon", [45.0, 135, 225, 315], EAST),
        v=("time lat lon", np.ones((2, 3, 4)), {"grid_mapping": "crs"}),
        crs=("", 0, {"GeoTransform": "0 90 0 30 0 -10"}),
    )
    zarrsmith.convert(source, store, *options, "--verify")
    found = open_seen(store).crs.attrs.get("GeoTransform")
    assert (found and [float(term) for term in found.split()]) == wanted


@pytest.mark.parametrize("home", ["group", "array"])
def test_the_spatial_convention_follows_a_cut(zarrsmith, tmp_path, store, home):
    group = zarr.open_group(tmp_path / "in.zarr", mode="w")
    array = group.create_array("v", data=np.ones((8, 8)), dimension_names=["a", "b"])
    placed = {
        "dimensions": ["a", "b"],
        "transform": [10, 0, 500, 0, -10, 90],
        "shape": [8, 8],
        "bbox": [500, 10, 580, 90],
    }
    (group if home == "group" else array).attrs.update({f"spatial:{name}": value for name, value in placed.items()})
    zarrsmith.convert("in.zarr", store, "--select", "b=4:8,a=1:3", "--verify")
    found = zarr.open(store, path="" if home == "group" else "v", mode="r").attrs
    wanted = [[10, 0, 540, 0, -10, 80], [2, 4], [540, 60, 580, 80]]
    assert [found[f"spatial:{name}"] for name in ("transform", "shape", "bbox")] == wanted


@pytest.mark.parametrize("option", [["--select", "time=1:,lat=:2"], ["--sel", "time=2020-01-02..,lat=0..10"]], ids=str)
def test_coverage_narrows_on_the_side_that_is_cut(zarrsmith, source, store, option):
    latitudes = ("lat", [0.0, 10, 20], NORTH | {"actual_range": [0.0, 20]})
    write_netcdf(source, time=("time", [0.5, 1.5, 2.5], DAYS), lat=latitudes, v=("time lat", np.ones((3, 3))))
    with netCDF4.Dataset(source, "a") as file:
        file.setncatts({"time_coverage_start": "20200101T000000Z", "time_coverage_end": "20200103T235959Z"})
        file.setncatts({"time_coverage_duration": "P3D", "geospatial_lat_min": -5.0, "geospatial_lat_max": 25.0})
    zarrsmith.convert(source, store, *option, "--verify")
    seen = open_seen(store)
    assert seen.lat.actual_range == [0, 10]
    assert seen.attrs == {
        "time_coverage_start": "20200102T120000Z",
        "time_coverage_end": "20200103T235959Z",
        "geospatial_lat_min": -5,
        "geospatial_lat_max": 10,
    }
