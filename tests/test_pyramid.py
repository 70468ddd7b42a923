"""--pyramid writes levels that xarray opens, each the right halving of the one before."""

import re
import shutil

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from support.judge import assert_decodes_alike, assert_same_bits
from support.levels import assert_means
from support.sources import add_variable, wave, write_climate
from support.stores import assert_same_bytes, by_path, objects, open_seen

MAP = ["y", "x"]


def stored(store, path):
    return zarr.open_array(store / path)[...]


def root_attributes(store):
    return zarr.open_group(store, mode="r").attrs.asdict()


@pytest.fixture
def halve(zarrsmith, source, store):
    """Gives the stored numbers of level 1 of one variable."""

    def convert(values, dtype, attributes=None, *options, name="v", **creation):
        with netCDF4.Dataset(source, "w") as file:
            add_variable(file, name, np.array(values, dtype), MAP, attributes, **creation)
        zarrsmith.convert(source, store, "--pyramid", 2, "--verify", "--overwrite", *options)
        return stored(store, f"1/{name}").tolist()

    return convert


def test_levels_of_odd_sizes_open_in_xarray_and_are_its_means(zarrsmith, source, store, zarr_format):
    write_climate(source, (3, 21, 35))
    zarrsmith.convert(source, store, "--pyramid", 4, "--zarr-format", zarr_format, "--chunks", "2,5,6", "--verify")
    assert_decodes_alike(xr.load_dataset(source, engine="netcdf4"), open_seen(store, group="0"))
    assert_means(store, 4, ["t2m"], ["lat", "lon"])
    assert_means(store, 4, ["rain"], ["lat", "lon"], atol=0.0501)
    tree = xr.open_datatree(store, engine="zarr")
    assert {name: level.t2m.shape for name, level in tree.children.items()} == {
        "0": (3, 21, 35),
        "1": (3, 11, 18),
        "2": (3, 6, 9),
        "3": (3, 3, 5),
    }
    assert tree["3"].attrs["title"] == "Sample"
    xr.testing.assert_identical(tree["3"].time_bnds, tree["0"].time_bnds)
    assert (tree["3"].rain.encoding["dtype"], tree["3"].height) == ("int16", 2)


def test_the_conventions_place_every_level_where_its_coordinates_are(zarrsmith, source, store):
    write_climate(source, (2, 21, 36))
    zarrsmith.convert(source, store, "--pyramid", 7, "--drop", "land")
    root = root_attributes(store)
    assert [convention["name"] for convention in root["zarr_conventions"]] == ["multiscales", "spatial", "proj"]
    assert root["zarr_conventions"][0]["uuid"] == "d35379db-88df-4056-af3a-620245f8e347"
    assert (root["proj:code"], root["spatial:dimensions"]) == ("EPSG:4326", ["lat", "lon"])
    assert (root["spatial:bbox"], root["multiscales"]["resampling_method"]) == ([-5, -84, 355, 84], "average")
    layout = root["multiscales"]["layout"]
    assert [entry.get("derived_from") for entry in layout] == [None, *"012345"]
    assert layout[1]["transform"] == {"scale": [1, 2, 2], "translation": [0, 0.5, 0.5]}
    assert layout[6]["transform"]["scale"] == [1, 1, 2]
    for entry in layout:
        level, (a, b, c, d, e, f) = open_seen(store, group=entry["asset"]), entry["spatial:transform"]
        rows, columns = entry["spatial:shape"]
        np.testing.assert_array_equal(level.lon, a * (np.arange(columns) + 0.5) + c)
        np.testing.assert_array_equal(level.lat, e * (np.arange(rows) + 0.5) + f)
        assert b == d == 0


@pytest.mark.parametrize(
    ("wkt", "expected"),
    [
        ('PROJCRS["UTM 33N",ID["EPSG",32633]]', {"proj:wkt2": 'PROJCRS["UTM 33N",ID["EPSG",32633]]'}),
        ('PROJCS["x",GEOGCS["y",AUTHORITY["EPSG","4326"]],AUTHORITY["EPSG","32633"]]', {"proj:code": "EPSG:32633"}),
        ('PROJCS["x",UNIT["metre",1,AUTHORITY["EPSG","9001"]]]', {}),
    ],
)
def test_every_level_has_its_grid_mapping(zarrsmith, source, store, wkt, expected):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "y", np.array([95, 85, 75], "i4"), ["y"], {"bounds": "y_edges"})
        add_variable(file, "y_edges", [[90.0, 100], [80, 90], [70, 80]], ["y", "two"])
        add_variable(file, "x", [1.0, 2, 4, 8], ["x"], {"bounds": "x_edges"})
        add_variable(file, "x_edges", [[0.5, 1.5], [1.5, 3], [3, 6], [6, 10]], ["x", "two"])
        add_variable(file, "crs", 0, [], {"crs_wkt": wkt, "GeoTransform": "0 10 0 100 0 -10"})
        add_variable(file.createGroup("g"), "v", wave((3, 4)), MAP, {"grid_mapping": "/crs"})
        file["g"].createVariable("w", "f4", MAP)
    zarrsmith.convert(source, store, "--pyramid", 2, "--verify", "--chunks", "y_edges:1,1", "--chunks", "y:1")
    root, level = root_attributes(store), open_seen(store, group="1")
    assert {name: value for name, value in root.items() if name.startswith("proj:")} == expected
    assert "spatial:transform" not in root["multiscales"]["layout"][1], "x is uneven"
    assert level.crs.attrs == {"crs_wkt": wkt, "GeoTransform": "0.0 20.0 0.0 100.0 0.0 -20.0"}
    assert (level.y.values.tolist(), level.y_edges.values.tolist()) == ([90, 70], [[80, 100], [60, 80]])
    assert (level.x.values.tolist(), level.x_edges.values.tolist()) == ([1.5, 6], [[0.5, 3], [3, 10]])
    assert open_seen(store, group="1/g").v.attrs["grid_mapping"] == "/1/crs"


def test_means_leave_out_every_kind_of_missing_value(halve):
    unwritten = netCDF4.default_fillvals["f4"]
    values = [[1, -9, np.nan, 500, -9, -9, -10, -8], [-7, 4, 3, unwritten, -9, -9, -9, -9]]
    attributes = {"missing_value": np.float32(-7), "valid_range": np.array([-100, 100], "f4")}
    beside_the_fill = np.nextafter(np.float32(-9), np.float32(0))
    assert halve(values, "f4", attributes, fill_value=-9) == [[2.5, 3, -9, beside_the_fill]]


def test_means_leave_out_a_chosen_hdf5_fill_but_not_zero(zarrsmith, source, store, zarr_format):
    with h5py.File(source, "w") as file:
        file.create_dataset("chosen", (2, 8), "f4", chunks=(1, 1), fillvalue=-9999)[0, 0] = 8
        file.create_dataset("default", (2, 8), "f4", chunks=(1, 1))[0, 0] = 8
    zarrsmith.convert(source, store, "--pyramid", 3, "--zarr-format", zarr_format, "--verify")
    assert (stored(store, "2/chosen").tolist(), stored(store, "2/default").tolist()) == ([[8, -9999]], [[1, 0]])


def test_means_of_integers_respect_their_packing(halve):
    packed = {"scale_factor": 0.5, "add_offset": 100.0}
    assert halve([[-1, 1, 32767, 32767, 1, 2], [0, 0, 32767, 32766, 2, 1]], "i2", packed, fill_value=0) == [
        [1, 32767, 2]
    ]
    assert halve([[100, -56], [-1, -1]], "i1", packed | {"_Unsigned": "true"}, fill_value=-1) == [[150 - 256]]
    assert halve([[10, 20], [30, 40]], "i2", packed | {"valid_range": [100.0, 200.0]}) == [[25]]
    assert halve([[2**63 - 1, 2**63 - 3]], "i8", {"units": "m"}) == [[2**63 - 2]]


def test_codes_are_never_averaged(halve):
    codes, flags = [[1, 9, 1, 9, 0, 0, 3], [9, 4, 9, 1, 0, 5, 7]], {"flag_meanings": "a b", "units": "m"}
    assert halve(codes, "i1", flags, fill_value=0) == [[9, 1, 5, 3]]
    assert halve(codes, "f4", flags, "--resampling", "mean", fill_value=0) == [[9, 1, 5, 3]]
    assert halve(codes, "u2", fill_value=0) == [[9, 1, 5, 3]]
    assert halve(codes, "i1", flags, "--resampling", "v:nearest", fill_value=0) == [[1, 1, 0, 3]]
    assert halve(codes, "u2", {}, "--resampling", "mean", fill_value=0) == [[6, 5, 5, 5]]


def test_angles_and_areas_keep_their_meaning(halve):
    assert halve([[178, -176, 10, 20]], "f4", {"units": "degrees_east"}) == [[-179, 15]]
    assert halve([[358, 6], [358, 6]], "f4", name="lon") == [[2]]
    assert halve([[350, 10]], "f4", {"units": "degree", "standard_name": "wind_from_direction"}) == [[350]]
    assert halve([[1, 2, 5], [3, 4, 6]], "f8", {"standard_name": "cell_area", "valid_max": 6.0}) == [[10, 11]]


def test_a_longitude_axis_may_cross_the_date_line(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "lon", [170.0, 174, 178, -178, -174], ["lon"])
        add_variable(file, "v", wave((2, 5)), ["lat", "lon"])
    zarrsmith.convert(source, store, "--pyramid", 2)
    assert stored(store, "1/lon").tolist() == [172, 180, -172]


def test_the_map_may_be_any_two_axes(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "v", wave((7, 3, 5, 2)), ["east", "band", "north", "part"])
        add_variable(file, "profile", wave((3, 5)), ["band", "north"])
    zarrsmith.convert(source, store, "--pyramid", 3, "--axes", "y=north,x=east", "--verify")
    assert_means(store, 3, ["v"], ["north", "east"])
    assert_means(store, 3, ["profile"], ["north"])


@pytest.mark.parametrize(
    ("variables", "halved"),
    [
        ({"v": ["ny", "nx"]}, ["nx", "ny"]),
        ({"latitude": ["scan", "pixel"]}, ["pixel", "scan"]),
        ({"t": ["y", "x"], "u": ["y", "x_stag"]}, ["x", "x_stag", "y"]),
        ({"v": ["station", "layer"]}, None),
    ],
)
def test_a_grid_is_found_and_stations_are_none(zarrsmith, source, store, variables, halved):
    with netCDF4.Dataset(source, "w") as file:
        for name, dimensions in variables.items():
            add_variable(file, name, wave((5, 6)), dimensions)
    report = zarrsmith.convert(source, store, "--pyramid", 2, status=0 if halved else 2)
    assert report["pyramid"]["halved"] == halved if halved else "--axes" in report["error"]


def test_an_image_without_names_is_tiled_until_it_fits_one_tile(zarrsmith, source, store):
    image = wave((300, 513, 3), "u1")
    with h5py.File(source, "w") as file:
        file["image"] = image
    report = zarrsmith.convert(source, store, "--pyramid", "auto", "--tile", 256, "--resampling", "nearest")
    assert "--axes" in report["warnings"][0]
    assert [array["chunks"] for array in report["arrays"]] == [[256, 256, 3], [150, 256, 3], [75, 129, 3]]
    assert_same_bits(image[::4, ::4], stored(store, "2/image"))


def test_what_has_no_coarser_form_stays_in_level_0(zarrsmith, source, store, zarr_format):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "lat", wave((2, 3)), MAP, {"bounds": "corners"})
        add_variable(file, "corners", wave((2, 3, 4)), [*MAP, "four"])
        add_variable(file, "row_name", ["a", "b"], ["y"])
        add_variable(file, "band_name", ["red"], ["band"])
    report = zarrsmith.convert(source, store, "--pyramid", 2, "--verify", "--zarr-format", zarr_format)
    assert [warning.split(" has no")[0] for warning in report["warnings"]] == ["corners", "row_name"]
    level = open_seen(store, group="1")
    assert (set(level.variables), level.lat.attrs, level.band_name.item()) == ({"lat", "band_name"}, {}, "red")


def test_rounded_levels_are_within_the_budget_of_their_means(zarrsmith, climate, store):
    report = zarrsmith.convert(climate, store, "--pyramid", 3, "--precision", "abs=0.25", "--verify")
    assert [loss["path"] for loss in report["precision"]] == ["0/t2m", "1/t2m", "2/t2m"]
    assert_means(store, 3, ["t2m"], ["lat", "lon"], atol=0.25)
    assert (open_seen(store, group="2").t2m.fillna(0) % 0.5 == 0).all()


def test_verify_names_the_level_that_is_wrong(zarrsmith, climate, store):
    zarrsmith.convert(climate, store, "--pyramid", 3)
    assert zarrsmith.json("verify", climate, store)["levels"] == 3
    zarr.open_array(store / "2/t2m")[3, 2, 1] += 1
    objects(store / "1/rain")[0].write_bytes(b"damaged")
    shutil.rmtree(store / "1/land")
    paths = {item["path"] for item in zarrsmith.json("verify", climate, store, status=1)["differences"]}
    assert paths - {""} == {"2/t2m", "1/rain", "1/land"}


def test_the_least_budget_is_kept_and_changes_no_byte(zarrsmith, source, store):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "v", wave((2501, 4001), "f8"), MAP, chunksizes=(100, 4001))
    options = ["--pyramid", "auto", "--shards", "1024,1024", "--codec", "blosc-lz4:1"]
    refusal = zarrsmith.fails("convert", source, store, *options, "--memory", "1MiB")
    least = int(re.search(r"--memory (\d+)MiB", refusal)[1])
    report = zarrsmith.convert(source, store, *options, "--memory", f"{least}MiB", "--threads", 4)
    assert report["peak_memory_bytes"] <= least << 20 < by_path(report)["0/v"]["bytes"]
    zarrsmith.convert(source, "roomy.zarr", *options, "--threads", 3)
    assert_same_bytes(store, store.with_name("roomy.zarr"))
    assert_means(store, 4, ["v"], MAP)


def test_a_dry_run_lists_every_level(zarrsmith, climate, store):
    report = zarrsmith.convert(climate, store, "--pyramid", 2, "--dry-run")
    assert (by_path(report)["1/t2m"]["chunks"], by_path(report)["1/t2m"]["objects"]) == ([1, 10, 15], 24)
    assert report["pyramid"]["methods"]["land"] == "mode"
    assert not store.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pyramid", 0], "number of levels"),
        (["--pyramid", 7], "at most --pyramid 6"),
        (["--pyramid", 2, "--tile", 300], "256 or 512"),
        (["--tile", 256], "--pyramid"),
        (["--pyramid", 2, "--vars", "time"], "--axes"),
        (["--pyramid", 2, "--resampling", "lat:nearest"], "coordinate"),
        (["--pyramid", 2, "--resampling", "rain:sum"], "int16"),
        (["--pyramid", 2, "--resampling", "rian:mode"], '"rain"'),
    ],
)
def test_a_pyramid_that_cannot_be_built_is_refused(zarrsmith, climate, store, options, cause):
    assert cause in zarrsmith.fails("convert", climate, store, *options, status=2)
    assert not store.exists()
