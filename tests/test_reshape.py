"""--rename, --attr, --unpack, --wrap-lon and --sel on one file, judged by xarray."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from support.sources import add_variable, wave, write_climate, write_netcdf
from support.stores import open_seen

same = np.testing.assert_array_equal
EAST, NORTH = {"units": "degrees_east"}, {"units": "degrees_north"}


@pytest.fixture
def reshaped(zarrsmith, source, store):
    """Converts `source` with some flags, has the store verified from its record alone, and opens it."""

    def convert(*options, **opening):
        zarrsmith.convert(source, store, "--overwrite", *options)
        assert zarrsmith.json("verify", source, store)["equal"]
        return open_seen(store, **opening)

    return convert


def test_references_follow_a_new_name(source, reshaped):
    names = {"coordinates": "h, lat", "grid_mapping": "crs: lat", "cell_methods": "lat: mean", "cell_measures": "h: h"}
    write_netcdf(source, lat=("lat", [1.0, 2]), h=("", 2.0), crs=("", 0), a=("lat", [3, 4], names), b=("lat", [5, 6]))
    seen = reshaped("--rename", "lat=y,h=height,crs=proj", "--rename", "a=b,b=a", decode_coords=False)
    assert (seen.b.dims, seen.b.values.tolist(), seen.y.values.tolist()) == (("y",), [3, 4], [1, 2])
    assert seen.b.attrs == {
        "coordinates": "height, y",
        "grid_mapping": "proj: y",
        "cell_methods": "y: mean",
        "cell_measures": "h: height",
    }


def test_renaming_gives_plain_hdf5_its_coordinates(source, reshaped):
    with h5py.File(source, "w") as file:
        file["Lat"], file["v"] = [10.0, 20, 30], wave((3, 2))
    seen = reshaped("--rename", "Lat=lat,phony_dim_0=lat", "--sel", "lat=20..")
    same(seen.v, wave((3, 2))[1:])


def test_attributes_are_set_and_removed(source, store, reshaped):
    write_netcdf(source, v=("x", np.int16([1, -9, 3]), {"units": "C", "junk": 1}), f=("x", np.float32([1, 1e20, 2])))
    changes = ["v:units=K", "v:junk:=null", "v:_FillValue=-9", "v:scale_factor=0.5", "f:missing_value:=1e20"]
    changes += ["title=a, b=c", ":proj:code=EPSG:4326", "levels:=[1,2]"]
    seen = reshaped(*(f"--attr={change}" for change in changes))
    same(seen.v, [0.5, np.nan, 1.5])
    same(seen.f, [1, np.nan, 2])
    assert seen.v.attrs == {"units": "K"}
    assert seen.attrs == {"title": "a, b=c", "proj:code": "EPSG:4326", "levels": [1, 2]}


def test_an_attribute_without_a_variable_goes_to_the_new_root(source, reshaped):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file.createGroup("g"), "v", [1], ["x"])
    assert reshaped("--group", "g", "--attr", "title=G").title == "G"


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_unpacking_gives_the_floats_of_xarray(source, store, reshaped, file_format):
    write_climate(source, file_format=file_format)
    seen, expected = reshaped("--unpack", "float32", "--chunks", "5,7,9"), xr.load_dataset(source)
    assert (seen.rain.dtype, seen.land.dtype) == ("f4", "i1")
    assert "scale_factor" not in zarr.open_array(store / "rain").attrs
    same(seen.rain, expected.rain)


def test_unpacking_keeps_sign_mask_and_valid_range(source, reshaped):
    packing = {"_Unsigned": "true", "scale_factor": -0.5, "missing_value": np.int8(7), "valid_range": np.int8([0, -2])}
    write_netcdf(source, v=("x", np.int8([-2, 7, 4]), packing))
    seen = reshaped("--unpack", "v:float64")
    same(seen.v, [-127, np.nan, -2])
    assert seen.v.attrs == {"valid_range": [-127, 0]}


@pytest.mark.parametrize(
    ("longitudes", "wrap", "order"),
    [
        ([0, 90, 180, 270], 180, [2, 3, 0, 1]),
        ([-135, -45, 45, 135], 360, [2, 3, 0, 1]),
        ([270, 180, 90, 0], 180, [2, 3, 0, 1]),
        ([200, 210, 220, 230], 180, [0, 1, 2, 3]),
        ([160, 170, 180, 190], 180, [2, 3, 0, 1]),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_wrap_rolls_data_and_bounds(source, reshaped, longitudes, wrap, order, dtype):
    lon, values = np.array(longitudes, dtype), wave((3, 4))
    edges = ("lon nv", lon[:, None] + np.array([-5, 5], dtype))
    names = ("lon", np.array(list("abcd"), object))
    write_netcdf(source, lon=("lon", lon, EAST | {"bounds": "b"}), b=edges, v=("y lon", values), names=names)
    seen = reshaped("--wrap-lon", wrap)
    wanted = ((lon + 360 - wrap) % 360 - 360 + wrap)[order]
    same(seen.lon, wanted)
    same(seen.b, wanted[:, None] + [-5, 5])
    same(seen.v, values[:, order])
    assert seen.names.values.tolist() == ["abcd"[index] for index in order]


def test_stations_and_curved_grids_are_wrapped_in_place(source, reshaped):
    stations = {"lon": ("n", np.uint16([10, 350]), EAST), "lat": ("n", [1.0, 2], NORTH)}
    write_netcdf(source, **stations, glon=("y x", [[170.0, 190], [-999, 200]], EAST | {"_FillValue": -999}))
    seen = reshaped("--wrap-lon", 180)
    same(seen.lon, [10, -10])
    same(seen.glon, [[170, -170], [np.nan, -160]])


def test_a_repeated_meridian_is_stored_once_only_if_it_is_equal(zarrsmith, source, store, reshaped):
    lon = ("lon", [0.0, 120, 240, 360], EAST)
    write_netcdf(source, lon=lon, v=("lon", [1, 2, 3, 1]))
    seen = reshaped("--wrap-lon", 180)
    assert (seen.lon.values.tolist(), seen.v.values.tolist()) == ([-120, 0, 120], [3, 1, 2])
    write_netcdf(source, lon=lon, v=("lon", [1, 2, 3, 4]))
    assert "one meridian" in zarrsmith.fails("convert", source, store, "--wrap-lon", 180, "--overwrite")


@pytest.mark.parametrize(
    ("ranges", "indices"),
    [
        ("lat=30.1..30.3", {"lat": [1, 2, 3]}),
        ("lat=30.3..30.1", {"lat": [1, 2, 3]}),
        ("lat=..30.1", {"lat": [3, 4]}),
        ("level=500", {"level": [1]}),
        ("level=1000,300", {"level": [0, 2]}),
        ("time=2020-02", {"time": [2, 3]}),
        ("time=2020-01-30..2020-02-01", {"time": [1, 2]}),
        ("time=2021..", {"time": [4]}),
        ("time=2020-01-30T18", {"time": [1]}),
        ("member=r2..r10,height=2", {"member": [1, 2]}),
    ],
    ids=str,
)
def test_values_select_with_both_ends(source, reshaped, ranges, indices):
    write_netcdf(
        source,
        time=("time", [0, 29.75, 30.5, 59.9, 360], {"units": "days since 2020-01-01", "calendar": "360_day"}),
        level=("level", np.int32([1000, 500, 300])),
        lat=("lat", np.float32([30.4, 30.3, 30.2, 30.1, 30]), NORTH),
        member=("member", np.array(["r1", "r2", "r10", "r11"], object)),
        height=("", 2.0),
        v=("time member level lat", wave((5, 4, 3, 5))),
    )
    xr.testing.assert_equal(reshaped("--sel", ranges), xr.load_dataset(source).isel(indices))


def test_each_group_is_selected_by_its_own_coordinate(source, reshaped, store):
    with h5py.File(source, "w") as file:
        file["a/lat"], file["a/v"] = [1.0, 5, 2], [10, 11, 12]
        file["b/lat"], file["b/v"] = [7.0, 2, 9], [20, 21, 22]
    assert reshaped("--sel", "lat=0..3", group="a").v.values.tolist() == [10, 12]
    assert open_seen(store, group="b").v.values.tolist() == [21]


def test_a_range_of_longitudes_beside_the_axis_is_refused_and_not_halved(zarrsmith, climate, store):
    assert "--wrap-lon 180" in zarrsmith.fails("convert", climate, store, "--sel", "lon=-30..30", status=2)
    zarrsmith.convert(climate, store, "--sel", "lon=-30..30", "--wrap-lon", 180)
    every = xr.load_dataset(climate).lon.values
    np.testing.assert_allclose(open_seen(store).lon, [*every[every >= 330] - 360, *every[every <= 30]], atol=1e-4)
    zarrsmith.convert(climate, store, "--sel", "lon=330..360", "--overwrite")
    same(open_seen(store).lon, every[every >= 330])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--rename", "t2n=t"], ['"t2m"']),
        (["--rename", "t2m=rain"], ["t2m", "rain", "already"]),
        (["--rename", "bnds=lat"], ["bnds", "lat"]),
        (["--attr", "rian:units=mm"], ['"rain"']),
        (["--attr", "rain:_FillValue=1e20"], ["rain", "int16"]),
        (["--attr", "proj:code=EPSG:4326"], [":proj:NAME"]),
        (["--attr", "title:=some text"], ["JSON"]),
        (["--unpack", "rian:float32"], ['"rain"']),
        (["--wrap-lon", "90"], ["180"]),
        (["--sel", "latt=0..1"], ['"lat"']),
        (["--sel", "lat=85..90"], ["lat=85..90", "80 to -80"]),
        (["--sel", "lat=80,81"], ["lat=81"]),
        (["--sel", "lat=30:60"], ["30..60"]),
        (["--sel", "time=3..5"], ["dates"]),
        (["--sel", "time=2000-02-29"], ["noleap"]),
        (["--sel", "time=1999"], ["2000-01-01T12:00:00"]),
        (["--sel", "lon=350..10"], ["--wrap-lon"]),
        (["--sel", "land=1"], ["lat and lon", "--select"]),
        (["--sel", "bnds=0"], ["no coordinate", "--select"]),
    ],
    ids=str,
)
def test_a_mistake_is_a_usage_error(zarrsmith, climate, store, options, words):
    message = zarrsmith.fails("convert", climate, store, *options, status=2)
    assert [word for word in words if word not in message] == [], message
    assert not store.exists()


def test_inspect_shows_what_indices_mean(zarrsmith, climate):
    found = zarrsmith.json("inspect", climate, "--select", "lat=0:1,time=2:4")["coordinates"]
    ends = {it["path"]: (it["first"], it["last"]) for it in found}
    assert ends == {"time": ("2000-01-03T12:00:00", "2000-01-04T12:00:00"), "lat": ("80", "80"), "lon": ("0", "350")}
    assert "lat: 80 to -80 degrees_north (20 values)" in zarrsmith.run("inspect", climate).stdout


@pytest.mark.parametrize("seed", range(8))
def test_any_reshaping_of_any_chunks_equals_xarrays(source, reshaped, seed):
    random = np.random.default_rng(seed)
    shape = (4, 9, 12)
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "time", random.permutation(4), ["time"], {"units": "days since 2020-01-01"})
        add_variable(file, "lat", np.linspace(-80, 80, 9)[:: random.choice([1, -1])], ["lat"], NORTH)
        add_variable(file, "lon", np.arange(12) * 30.0 + random.integers(30), ["lon"], EAST)
        chunks = {"zlib": True, "chunksizes": [random.integers(1, length + 1) for length in shape]}
        add_variable(file, "v", wave(shape, "i2"), ["time", "lat", "lon"], {"scale_factor": 0.1}, **chunks)
    south, west = random.integers(-80, 40), random.integers(-180, 0)
    ranges = f"time=2020-01-02..2020-01-04,lat={south}..{south + 70},lon={west}..{west + 170}"
    layout = ",".join(str(random.integers(1, 6)) for _ in shape)
    seen = reshaped("--rename", "v=w", "--unpack", "float64", "--wrap-lon", 180, "--sel", ranges, "--chunks", layout)
    data = xr.load_dataset(source).rename(v="w")
    data = data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon").sel(lon=slice(west, west + 170))
    data = data.isel(time=data.time.dt.day > 1, lat=(data.lat >= south) & (data.lat <= south + 70))
    xr.testing.assert_equal(seen, data)
