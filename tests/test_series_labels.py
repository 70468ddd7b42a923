"""Files that are known by a label: in an attribute, a variable or the path, along one dimension or several."""

import json

import numpy as np
import pytest
import zarr
from numpy import nan
from numpy.testing import assert_array_equal

from support.archives import DAYS, GRID, advised, corner, dates, flat, maps, write
from support.series import assert_names
from support.stores import assert_same_bytes, open_seen


@pytest.fixture
def file(tmp_path):
    return lambda name, attributes=None, **variables: write(tmp_path / "in" / name, attributes, **GRID | variables)


def test_dates_come_from_an_attribute_however_it_is_spelt(zarrsmith, file, store, zarr_format):
    spellings = ["2020-01-01T06:00:00Z", "20200102T060000Z", "2020-01-03 06:00:00.000 UTC", "2020/01/04 06:00"]
    for day, text in enumerate([*spellings, "05-JAN-2020 06:00:00", "2020-01-06T08:00:00+02:00"], 1):
        file(f"{9 - day}.nc", {"time_coverage_start": text}, v=flat(day), other=flat(0))
    zarrsmith.convert("in", store, "--concat", "time", "--vars", "v", "--verify", "--zarr-format", zarr_format)
    seen = open_seen(store)
    assert dates(seen.time, "h") == [f"2020-01-0{day}T06" for day in range(1, 7)]
    assert_array_equal(corner(seen.v), range(1, 7))


@pytest.mark.parametrize(
    ("name", "pattern", "meant"),
    [
        ("19990101/x_20200229120000-v2.nc", "%Y%m%d", "2020-02-29T00:00"),
        ("A2020060.L3m_12345678.nc", "%Y%j", "2020-02-29T00:00"),
        ("2020/feb/wrf_29_06:30.nc", "%Y/%b/wrf_%d_%H:%M", "2020-02-29T06:30"),
    ],
)
def test_a_date_is_the_last_in_the_path(zarrsmith, file, store, name, pattern, meant):
    file(name, v=flat(1))
    zarrsmith.convert("in", store, "--label", f"time=date:{pattern}")
    assert dates(open_seen(store).time, "m") == [meant]


def test_a_file_without_its_label_is_refused(zarrsmith, file, store):
    file("20200101/map_20200101.nc", v=flat(1))
    file("20200102/map_20201301.nc", v=flat(2))
    assert_names(zarrsmith.fails("convert", "in", store, "--label", "time=date:%Y%m%d"), "map_20201301.nc", "date")
    assert_names(zarrsmith.fails("convert", "in", store, "--label", "run=attr:run"), "attribute run")
    assert_names(zarrsmith.fails("convert", "in", store, "--label", "run=var:v"), "variable v", "6 values")
    assert_names(zarrsmith.fails("convert", "in", store, "--label", "time=date:%Y%M%d", status=2), "%m is the month")
    assert not store.exists()


def test_text_is_in_natural_order_and_numbers_by_value(zarrsmith, file, store):
    for member in (10, 2, 1):
        for lead in (120, 6):
            file(f"r{member}_f{lead:03}.nc", v=flat(1000 * member + lead))
    labels = ["--label", r"member=regex:(r\d+)_", "--label", r"lead=number:_f(\d+)"]
    zarrsmith.convert("in", store, *labels)
    zarrsmith.run("verify", "in", store)
    seen = open_seen(store)
    assert (seen.member.values.tolist(), seen.lead.values.tolist()) == (["r1", "r2", "r10"], [6, 120])
    assert_array_equal(corner(seen.v), [[1006, 1120], [2006, 2120], [10006, 10120]])


def test_a_cluster_plan_finds_the_labels_again(zarrsmith, file, store, tmp_path):
    for day in (1, 3):
        file(f"2020010{day}.nc", v=flat(day))
    options = ["--label", "time=date:%Y%m%d", "--every", "1d", "--rename", "v=w", "--no-sync"]
    zarrsmith.run("plan", "in", store, *options, "--parts", 1, "--out", "plan.bin")
    zarrsmith.run("run", "plan.bin", "--stage", 0, "--part", "0/1")
    zarrsmith.run("finish", "plan.bin")
    assert_array_equal(corner(open_seen(store).w), [1, nan, 3])
    zarrsmith.run("convert", "in", "alone.zarr", *options)
    assert_same_bytes(store, tmp_path / "alone.zarr")


def test_variables_meet_only_by_label(zarrsmith, file, store):
    for name, days in {"chl": (1, 2, 4), "sst": (1, 3, 4)}.items():
        for day in days:
            file(f"{name}_2020010{day}.nc", **{name: flat(day)})
    options = ["--concat", "time", "--fill-missing"]
    flags = advised(zarrsmith.fails("convert", "in", store, *options))
    assert flags == ["--label", "time=date:%Y%m%d"]
    assert_names(zarrsmith.fails("convert", "in", store, *flags), "variable chl", "2020-01-03", "--fill-missing")
    zarrsmith.convert("in", store, *options, *flags)
    seen = open_seen(store)
    assert_array_equal([corner(seen.chl), corner(seen.sst)], [[1, 2, nan, 4], [1, nan, 3, 4]])


def test_series_without_a_coordinate_are_not_paired(zarrsmith, file, store):
    for name in ("u1", "u2", "v1", "v3"):
        file(f"{name}.nc", **{name[0]: maps([1])})
    assert_names(zarrsmith.fails("convert", "in", store), "--label")


def test_the_names_of_stacked_files_are_recorded(zarrsmith, file, store, tmp_path):
    zarrsmith.convert(file("b/out.nc", v=flat(1)), file("a/out.nc", v=flat(2)), store, "--concat", "run")
    recorded = json.dumps(dict(zarr.open_group(store).attrs))
    assert 0 < recorded.index('"b/out.nc"') < recorded.index('"a/out.nc"')
    assert str(tmp_path) not in recorded
    assert_names(zarrsmith.fails("inspect", "in", "--label", f"run=regex:{tmp_path}/in/(.)", status=2), "local folder")


@pytest.mark.parametrize("told_by", ["scalar", "attribute", "name"])
def test_a_refusal_gives_flags_that_keep_every_member(zarrsmith, file, store, told_by):
    for member in (1, 2, 10):
        for year in (0, 1):
            attributes = {"serial": f"{member}-{year}", **({"ripf": f"r{member}"} if told_by == "attribute" else {})}
            scalar = {"number": ("", member)} if told_by == "scalar" else {}
            variables = {"time": ("time", [2 * year, 2 * year + 1], DAYS), "v": maps([member, year])}
            file(f"v_r{member}i1_{year}.nc", attributes, **variables, **scalar)
    message = zarrsmith.fails("convert", "in", store)
    assert "--overlap" not in message
    assert_names(message, {"scalar": "variable number", "attribute": "attribute ripf", "name": "names"}[told_by])
    zarrsmith.convert("in", store, *advised(message), "--verify")
    assert_array_equal(corner(open_seen(store).v), [[member, 0, member, 1] for member in (1, 2, 10)])


def test_overlap_is_offered_for_copies_and_counts_what_it_leaves_out(zarrsmith, file, store):
    for name in "abc":
        file(f"{name}.nc", time=("time", [0, 1], DAYS), v=maps([5, 6]))
    assert_names(zarrsmith.fails("convert", "in", store), "2020-01-01 to 2020-01-02", "same values", "--overlap")
    report = zarrsmith.convert("in", store, "--overlap", "first")
    assert report["join"]["left_out_steps"] == 4
    assert_names(report["warnings"][0], "4 left out")


def test_tiles_are_joined_and_a_hole_needs_consent(zarrsmith, tmp_path, store):
    whole, y, x = np.arange(35.0).reshape(5, 7), np.arange(5.0)[::-1], np.arange(7.0)
    for name, (rows, columns) in enumerate([np.s_[:2, :3], np.s_[:2, 3:], np.s_[2:, :3]]):
        tile = {"y": ("y", y[rows]), "x": ("x", x[columns]), "v": ("y x", whole[rows, columns])}
        write(tmp_path / f"in/{name}.nc", **tile, width=("x", x[columns] * 2))
    options = ["--concat", "y,x", "--chunks", "y=3,x=2"]
    assert_names(zarrsmith.fails("convert", "in", store, *options), "y=2 to 0, x=3 to 6", "--fill-missing")
    zarrsmith.convert("in", store, *options, "--fill-missing", "--verify")
    seen, whole[2:, 3:] = open_seen(store), nan
    assert_array_equal(seen.v, whole)
    assert_array_equal(seen.y, y)
    assert_array_equal(seen.width, x * 2)


def test_what_varies_gains_only_the_dimensions_that_it_varies_along(zarrsmith, file, store):
    hours = {"units": "hours since 2020-01-01"}
    for start in (0, 12):
        for lead in (0, 6):
            scalars = {"start": ("", start, hours), "lead": ("", lead), "valid": ("", start + lead, hours)}
            scalars |= {"cycle": ("", start // 12), "height": ("", 2.0)}
            file(f"{start}_{lead}.nc", v=(*flat(start + lead), {"coordinates": " ".join(scalars)}), **scalars)
    zarrsmith.convert("in", store, "--concat", "start,lead", "--verify")
    seen = open_seen(store)
    assert (seen.valid.dims, seen.cycle.dims, seen.height.dims) == (("start", "lead"), ("start",), ())
    assert_array_equal(seen.valid.dt.hour, corner(seen.v))


def test_a_file_of_one_step_gives_its_data_the_time_axis(zarrsmith, tmp_path, store):
    for hour in range(3):
        write(
            tmp_path / f"in/{hour}.nc",
            time=("time", [hour], DAYS),
            issued=("issued", [hour - 1], DAYS),
            flow=("river", [hour, 7.0]),
            length=("river", [3.0, 4.0]),
        )
    zarrsmith.convert("in", store, "--verify")
    seen = open_seen(store)
    assert (seen.flow.dims, seen.length.dims, seen.issued.dims) == (("time", "river"), ("river",), ("time",))
    assert_array_equal(seen.flow, [[0, 7], [1, 7], [2, 7]])
    assert dates(seen.issued) == ["2019-12-31", "2020-01-01", "2020-01-02"]


def test_a_scalar_of_each_day_is_repeated_along_its_steps(zarrsmith, file, store):
    for day in (0, 1):
        scalars = {"base_time": ("", day, DAYS), "operator": ("", f"shift {day}")}
        file(f"{day}.nc", time=("time", [day, day + 0.5], DAYS), v=maps([1, 2]), **scalars)
    zarrsmith.convert("in", store, "--verify")
    seen = open_seen(store)
    assert dates(seen.base_time) == ["2020-01-01"] * 2 + ["2020-01-02"] * 2
    assert seen.operator.values.tolist() == ["shift 0"] * 2 + ["shift 1"] * 2


def test_coverage_and_history_are_those_of_all_files(zarrsmith, file, store):
    for day in (1, 2, 3):
        coverage = {"time_coverage_start": f"2020-01-0{day}", "time_coverage_end": f"2020-01-0{day}T23:59:59Z"}
        file(f"{4 - day}.nc", coverage | {"history": f"model run\nregridded {day}"}, v=flat(day))
    zarrsmith.convert("in", store, "--concat", "time")
    seen = open_seen(store).attrs
    assert (seen["time_coverage_start"], seen["time_coverage_end"]) == ("2020-01-01", "2020-01-03T23:59:59Z")
    assert sorted(seen["history"].splitlines()) == ["model run", "regridded 1", "regridded 2", "regridded 3"]


def test_a_regular_axis_has_times_and_bounds_for_its_gaps(zarrsmith, file, store):
    attributes = {"units": "days since 2001-01-01", "calendar": "noleap", "bounds": "bounds"}
    for first, last in [(0, 31), (31, 59), (120, 151)]:
        time = {"time": ("time", [(first + last) / 2], attributes), "bounds": ("time nv", [[first, last]])}
        file(f"{first}.nc", v=maps([last], "i2"), note=("time", ["ok"], {"_FillValue": "NA"}), **time)
    assert_names(zarrsmith.fails("inspect", "in", "--every", "1d"), "2001-02-15", "whole number of 1d")
    report = zarrsmith.convert("in", store, "--every", "1month", "--verify")
    assert_names(" ".join(report["warnings"]), "2001-03-16T12:00:00 to 2001-04-16T12:00:00")
    seen = open_seen(store, decode_times=False)
    assert_array_equal(seen.time, [15.5, 45, 74.5, 105.5, 135.5])
    assert_array_equal(seen.bounds, [[0, 31], [31, 59], [59, 90], [90, 120], [120, 151]])
    assert_array_equal(corner(seen.v), [31, 59, nan, nan, 151])
    assert seen.note.isnull().values.tolist() == [False, False, True, True, False]


@pytest.mark.parametrize(("every", "words"), [("1month", "second step"), ("1s", "more than 4194304")])
def test_an_interval_that_does_not_suit_is_refused(zarrsmith, file, every, words):
    file("a.nc", time=("time", [0, 1, 100], DAYS), v=maps([0, 1, 2]))
    assert_names(zarrsmith.fails("inspect", "in", "--every", every), "a.nc", words)


def test_runs_with_one_time_each_are_not_strung_along_their_lead(zarrsmith, tmp_path, store):
    for day in (0, 1):
        times = {"time": ("", day, DAYS), "step": ("step", [0, 6]), "valid": ("step", [day, day + 0.25], DAYS)}
        write(tmp_path / f"in/{day}.nc", **times, v=("step", [day, 5], {"coordinates": "time valid"}))
    assert_names(zarrsmith.fails("convert", "in", store), "--concat time")
    zarrsmith.convert("in", store, "--concat", "time")
    seen = open_seen(store, decode_times=False)
    assert_array_equal([seen.v, seen.valid], [[[0, 5], [1, 5]], [[0, 0.25], [1, 1.25]]])


def test_members_that_differ_only_in_their_names_can_be_joined_by_them(zarrsmith, file, store):
    for value, name in enumerate(["control", "warm"]):
        file(f"{name}.nc", time=("time", [0], DAYS), v=maps([value]))
    zarrsmith.convert("in", store, *advised(zarrsmith.fails("convert", "in", store)))
    assert open_seen(store).v.isel(time=0, lat=0, lon=0).to_series().to_dict() == {"control": 0, "warm": 1}


def test_members_with_equal_values_are_no_copies(zarrsmith, file, store):
    for member in ("r1", "r2"):
        file(f"{member}.nc", {"variant_label": member}, time=("time", [0], DAYS), v=maps([1]))
    assert advised(zarrsmith.fails("convert", "in", store)) == ["--concat", "variant_label,time"]
