"""How files are ordered, joined and merged, and what is refused."""

import os
import resource

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from support.series import DATES, DAYS, LAT, assert_holds, assert_names, field, joined, write_part
from support.sources import add_variable
from support.stores import assert_same_bytes, by_path, open_seen


@pytest.fixture
def part(tmp_path):
    return lambda name, *args, **options: write_part(tmp_path / name, *args, **options)


def cubes(steps, *names, seed=0, **options):
    return {name: {"values": field(steps, seed=seed + ord(name[0])), **options} for name in names}


def write_plain(path, **variables):
    """A file without an unlimited dimension. Each variable is the arguments of `add_variable`."""
    with netCDF4.Dataset(path, "w") as file:
        for name, arguments in variables.items():
            add_variable(file, name, *arguments)
    return path


def test_order_comes_from_the_coordinate(zarrsmith, part, store, zarr_format):
    paths = [part("c.nc", [0, 1]), part("a.nc", [2]), part("b.nc", [3, 4, 5])]
    report = zarrsmith.convert(*sorted(paths), store, "--zarr-format", zarr_format)
    assert (report["warnings"], report["join"]["files"], report["join"]["dimension"]) == ([], 3, "time")
    assert_holds(store, joined(paths))
    zarrsmith.convert(*paths, "again.zarr", "--zarr-format", zarr_format)
    assert_same_bytes(store, store.with_name("again.zarr"))


def test_an_auxiliary_time_orders_a_counter_that_restarts(zarrsmith, tmp_path, store):
    def month(name, day):
        return write_plain(
            tmp_path / name,
            time_counter=([0.0], ["time_counter"], {"axis": "T"}),
            time_centered=([day], ["time_counter"], {"units": DAYS}),
            tos=([[day, -day]], ["time_counter", "x"], {"coordinates": "time_centered"}),
        )

    report = zarrsmith.convert(month("a.nc", 75), month("b.nc", 15), month("c.nc", 45), store)
    assert_names(report["warnings"][0], "time_centered")
    assert open_seen(store).tos[:, 0].values.tolist() == [15, 45, 75]


def test_without_a_coordinate_names_decide_and_that_is_said(zarrsmith, tmp_path, store):
    paths = [write_plain(tmp_path / f"run{it}.nc", v=([it], ["time"])) for it in (10, 2, 1)]
    assert_names(zarrsmith.convert(*paths, store)["warnings"][0], "order of their names")
    assert open_seen(store).v.values.tolist() == [1, 2, 10]


def test_a_falling_inner_axis_is_joined_in_its_direction(zarrsmith, part, store):
    paths = [part("north.nc", [0, 1], lat=[60.0, 50, 40]), part("a.nc", [0, 1], lat=[30.0, 20, 10])]
    zarrsmith.convert(*paths, store, "--concat", "lat", "--verify")
    assert_holds(store, joined(paths, "lat"))


def test_members_stack_along_a_new_dimension_in_the_order_given(zarrsmith, part, store):
    paths = [part(name, [0, 1]) for name in ("b.nc", "c.nc", "a.nc")]
    assert_names(zarrsmith.fails("convert", *paths, store), "--concat")
    zarrsmith.convert(*paths, store, "--concat", "member")
    assert_holds(store, xr.concat([joined([path]) for path in paths], "member", data_vars="all"))
    zarrsmith.run("verify", *paths, store)
    zarrsmith.fails("verify", *sorted(paths), store)


def test_a_scalar_coordinate_becomes_the_new_dimension(zarrsmith, tmp_path, store):
    def day(name, number):
        time = (0, [], {"units": f"days since 2000-01-0{number}"})
        return write_plain(tmp_path / name, time=time, v=([number, 0], ["x"], {"coordinates": "time"}))

    paths = [day("b.nc", 1), day("a.nc", 2)]
    assert_names(zarrsmith.fails("convert", *paths, store), "--concat time")
    zarrsmith.convert(*paths[::-1], store, "--concat", "time", "--verify")
    assert_holds(store, xr.concat([joined_alone(path) for path in paths], "time", data_vars="all"))


def joined_alone(path):
    return xr.load_dataset(path, decode_times=DATES)


def test_variables_are_merged_however_each_is_split(zarrsmith, part, tmp_path, store):
    rain = [part("r1.nc", [0, 1, 2], cubes(3, "rain")), part("r2.nc", [3], cubes(1, "rain", seed=1))]
    wind = [part("w1.nc", [0], cubes(1, "wind")), part("w2.nc", [1, 2, 3], cubes(3, "wind", seed=1))]
    land = write_plain(tmp_path / "land.nc", lat=(LAT, ["lat"], {"units": "degrees_north"}), land=([1, 0, 1], ["lat"]))
    assert zarrsmith.convert(*wind, land, *rain, store, "--verify")["warnings"] == []
    assert_holds(store, xr.merge([joined(rain), joined(wind), joined_alone(land)], compat="equals", join="exact"))


def with_units(units):
    return {"variables": cubes(1, "v", attributes={"units": units})}


def with_map(*values):
    """The map is a coordinate of the data, so it belongs to the grid."""
    data = cubes(1, "v", attributes={"coordinates": "height"})
    return {"variables": data | {"height": {"values": values, "dimensions": ["lat"]}}}


def with_projection(meridian):
    attributes = {"grid_mapping_name": "mercator", "longitude_of_projection_origin": meridian}
    return {"variables": cubes(1, "v") | {"crs": {"values": 0, "dimensions": [], "attributes": attributes}}}


REFUSALS = {
    "calendar": ({"time": {"calendar": "noleap"}}, {}, ["variable time", "noleap"]),
    "units": (with_units("K"), with_units("degC"), ["variable v", '"K"', '"degC"']),
    "grid": ({}, {"lat": [10, 20, 30.5]}, ["variable lat", "30.5", "--tolerance"]),
    "grid order": ({}, {"lat": LAT[::-1]}, ["variable lat"]),
    "grid size": ({"variables": {}}, {"variables": {}, "lat": LAT[:2]}, ["variable lat", "lat=2"]),
    "axis order": (
        {},
        {"variables": {"t2m": {"values": field(1).swapaxes(1, 2), "dimensions": ["time", "lon", "lat"]}}},
        ["variable t2m", "lon=4, lat=3"],
    ),
    "constant": (with_map(1, 2, 3), with_map(1, 2, 4), ["variable height", "lat=30"]),
    "projection": (with_projection(0.0), with_projection(9.0), ["variable crs", "longitude_of_projection_origin"]),
    "absent": ({"variables": cubes(1, "u", "v")}, {"variables": cubes(1, "u")}, ["variable v", "--fill-missing"]),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_both_files_and_the_variable(zarrsmith, part, store, case):
    first, second, words = REFUSALS[case]
    paths = [part("a.nc", [0], **first), part("b.nc", [1], **second)]
    assert_names(zarrsmith.fails("convert", *paths, store), *paths, *words)
    assert not store.exists()


def test_synonyms_of_a_calendar_agree(zarrsmith, part, store):
    paths = [part("a.nc", [59], time={"calendar": "noleap"}), part("b.nc", [60], time={"calendar": "365_day"})]
    zarrsmith.convert(*paths, store)
    assert_holds(store, joined(paths))


def test_what_is_left_out_is_not_compared(zarrsmith, part, store):
    paths = [
        part("a.nc", [0], **with_map(1, 2, 3)),
        part("b.nc", [1], **with_map(1, 2, 4)),
        part("c.nc", [2], cubes(1, "v")),
    ]
    zarrsmith.convert(*paths, store, "--drop", "height", "--select", "time=1:")
    assert_holds(store, joined(paths).drop_vars("height").isel(time=slice(1, None)))
    zarrsmith.run("verify", *paths, store)
    assert_names(zarrsmith.fails("inspect", *paths, "--vars", "heigt", status=2), '"height"')


def test_a_tolerance_accepts_jitter_in_coordinates_only(zarrsmith, part, store):
    paths = [part("b.nc", [0]), part("a.nc", [1], lat=np.add(LAT, 1e-6))]
    zarrsmith.fails("convert", *paths, store, "--tolerance", "1e-7")
    zarrsmith.convert(*paths, store, "--tolerance", "1e-5")
    assert open_seen(store).lat.values.tolist() == LAT

    def with_data(last):
        return cubes(2, "v") | {"height": {"values": [1.0, 2, last], "dimensions": ["lat"]}}

    paths = [part("c.nc", [0, 1], with_data(3)), part("d.nc", [2, 3], with_data(3.1))]
    assert_names(zarrsmith.fails("inspect", *paths, "--tolerance", 1), "variable height")


@pytest.mark.parametrize("keep", ["first", "last"])
def test_overlaps_are_refused_or_resolved(zarrsmith, part, store, keep):
    paths = [part("b.nc", [0, 1, 2, 3]), part("a.nc", [2, 3, 4, 4, 5])]
    assert_names(zarrsmith.fails("convert", *paths, store), *paths, "2000-01-03", "2000-01-04", "--overlap")
    assert_names(zarrsmith.convert(*paths, store, "--overlap", keep)["warnings"][0], "repeat: 3", keep)
    assert_holds(store, joined(paths).drop_duplicates("time", keep=keep))
    zarrsmith.run("verify", *paths, store)


def test_a_step_without_a_time_is_refused(zarrsmith, part, store):
    paths = [part("a.nc", [0.0]), part("b.nc", [1.0, np.nan])]
    assert_names(zarrsmith.fails("convert", *paths, store), paths[1], "variable time", "after 2000-01-02")


def test_a_gap_is_named_but_months_are_no_gaps(zarrsmith, part, store):
    paths = [part("a.nc", [0, 31, 60, 91]), part("b.nc", [121, 152]), part("c.nc", [213, 244])]
    (warning,) = zarrsmith.convert(*paths, store)["warnings"]
    assert_names(warning, "gap", "2000-06-01", "2000-08-01")
    assert_holds(store, joined(paths))


def test_a_stray_short_interval_hides_no_gap(zarrsmith, part, store):
    paths = [part("a.nc", [0.75, 1, 2, 3]), part("b.nc", [5.0, 6, 7])]
    (warning,) = zarrsmith.convert(*paths, store)["warnings"]
    assert_names(warning, "gap", "2000-01-04", "2000-01-06")


@pytest.mark.parametrize("dtype", ["f4", "i2", "u1"])
def test_an_absent_variable_can_be_filled(zarrsmith, part, store, zarr_format, dtype):
    values = field(1, dtype)
    values.flat[:2] = 0, 255
    paths = [part("a.nc", [0], cubes(1, "u")), part("b.nc", [1], cubes(1, "u") | {"v": {"values": values}})]
    zarrsmith.convert(*paths, store, "--fill-missing", "--zarr-format", zarr_format)
    np.testing.assert_array_equal(open_seen(store).v, [np.full_like(values[0], np.nan, "f8"), values[0]])
    zarrsmith.run("verify", *paths, store)


def test_attributes_that_differ_are_reported_and_left_out(zarrsmith, part, store):
    def day(number):
        variables = cubes(1, "v", attributes={"long_name": "Wind", "peak": number})
        return part(f"{number}.nc", [number], variables, attributes={"title": "Run", "day": number})

    root, variable = sorted(zarrsmith.convert(day(0), day(1), store)["warnings"])
    assert_names(root, "day")
    assert_names(variable, "v:", "peak")
    seen = open_seen(store)
    assert (seen.attrs["title"], "day" in seen.attrs, seen.v.attrs) == ("Run", False, {"long_name": "Wind"})


def test_groups_are_joined(zarrsmith, part, store):
    paths = [part("b.nc", [0]), part("a.nc", [1])]
    for number, path in enumerate(paths):
        with netCDF4.Dataset(path, "a") as file:
            file.createGroup("ocean").createVariable("level", "i4", ["time"])[:] = [number + 7]
    zarrsmith.convert(*paths, store, "--verify")
    assert zarr.open_array(store / "ocean/level")[...].tolist() == [7, 8]
    zarrsmith.convert(*paths, "ocean.zarr", "--group", "ocean")
    assert open_seen(store.with_name("ocean.zarr"), decode_times=False).level.to_series().to_dict() == {0: 7, 1: 8}


def test_stores_are_joined_like_files(zarrsmith, part, store):
    paths = [part("a.nc", [0, 1]), part("b.nc", [2])]
    zarrsmith.convert(paths[0], "a.zarr")
    zarrsmith.convert(paths[1], "a.zarr", store, "--verify")
    assert_holds(store, joined(paths))


def test_inspect_and_verify_take_the_series(zarrsmith, part, store):
    paths = [part("a.nc", [0, 1]), part("b.nc", [2])]
    assert by_path(zarrsmith.json("inspect", *paths))["t2m"]["shape"] == [3, 3, 4]
    zarrsmith.convert(*paths, store)
    with netCDF4.Dataset(paths[1], "a") as file:
        file["t2m"][0, 1, 2] = -1
    (difference,) = zarrsmith.json("verify", *paths, store, status=1)["differences"]
    assert_names(difference["detail"], "[time=2, lat=1, lon=2]")


def limited(kind, limit):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (limit, limit))}


def test_resume_refuses_another_series(zarrsmith, tmp_path, store):
    values = np.random.default_rng(0).random((2, 20_000))
    paths = [write_plain(tmp_path / f"{name}.nc", v=(row, ["x"])) for name, row in zip("ab", values, strict=True)]
    options = [store, "--concat", "member", "--no-sync"]
    zarrsmith.run("convert", *paths, *options, status=None, **limited(resource.RLIMIT_FSIZE, 50_000))
    options.append("--resume")
    assert_names(zarrsmith.fails("convert", *paths[::-1], *options), "changed")
    assert_names(zarrsmith.fails("convert", *paths, *options, "--tolerance", 1), "changed")
    assert_names(zarrsmith.fails("convert", paths[0], *options), paths[1].name)
    written = paths[1].stat().st_mtime_ns
    os.utime(paths[1], ns=(0, 0))
    assert_names(zarrsmith.fails("convert", *paths, *options), paths[1].name)
    os.utime(paths[1], ns=(written, written))
    zarrsmith.run("convert", *paths, *options)
    np.testing.assert_array_equal(open_seen(store).v, values)


@pytest.mark.parametrize(("file_format", "count"), [("NETCDF3_CLASSIC", 1000), ("NETCDF4", 300)])
def test_many_files_need_few_descriptors(zarrsmith, part, tmp_path, store, file_format, count):
    # Copies with two numbers replaced are written far faster than by the library.
    day, value = np.float64(123456.789), np.float64(987654.321)
    variables = {"v": {"values": np.full((1, 3, 4), value)}}
    template = part("template.nc", [day], variables, file_format=file_format).read_bytes()
    order = ">f8" if "CLASSIC" in file_format else "<f8"
    (tmp_path / "days").mkdir()
    for name, number in enumerate(np.random.default_rng(0).permutation(count)):
        content = template
        for old, new in [(day, number), (value, -number)]:
            content = content.replace(np.array(old, order).tobytes(), np.array(new, order).tobytes())
        (tmp_path / f"days/{name}.nc").write_bytes(content)
    options = ["--verify", "--memory", "128MiB", "--threads", 16]
    report = zarrsmith.convert("days", store, *options, **limited(resource.RLIMIT_NOFILE, 128))
    assert report["peak_memory_bytes"] <= 128 << 20
    np.testing.assert_array_equal(zarr.open_array(store / "v")[:, 2, 3], -np.arange(count))
