"""Series and appends of files as particular models and xarray write them."""

import numpy as np
import pytest
import xarray as xr
import zarr

from support.sources import write_netcdf
from support.stores import open_seen, stored

DAYS = {"units": "days since 2000-01-01"}


@pytest.fixture
def part(tmp_path):
    """Writes the file with a number."""
    return lambda number, **variables: write_netcdf(tmp_path / f"p{number}.nc", **variables)


@pytest.fixture
def day(part):
    return lambda number, **more: part(number, time=("time", [number], DAYS), v=("time", [float(number)]), **more)


@pytest.fixture(params=["convert", "append"])
def join(request, zarrsmith, store):
    """Puts files in the store, at once or the last by an append."""

    def run(files, *options):
        if request.param == "convert":
            return zarrsmith.convert(*files, store, *options)
        zarrsmith.convert(*files[:-1], store)
        return zarrsmith.json("append", files[-1], store, *options)

    return run


def test_bounds_in_bare_days_follow_their_time(join, part, store):
    def gfdl(number):
        time = {"units": f"days since 2000-01-0{number}", "bounds": "time_bnds"}
        return part(
            number, time=("time", [0.5], time), time_bnds=("time nv", [[0.0, 1]], {"units": "days"}), v=("time", [1.0])
        )

    join([gfdl(1), gfdl(2)])
    assert (stored(store, "time"), stored(store, "time_bnds")) == ([0.5, 1.5], [[0, 1], [1, 2]])


@pytest.mark.parametrize("count", [2, 3])
def test_a_counter_that_starts_again_orders_nothing(join, part, zarrsmith, store, count):
    def nemo(number):
        centres = ("time_counter", [2.0 * number, 2 * number + 1], DAYS)
        values = ("time_counter", [number, number + 0.5], {"coordinates": "time_centered"})
        return part(number, time_counter=("time_counter", [1, 2]), time_centered=centres, v=values)

    join([nemo(number) for number in range(count)])
    assert zarrsmith.json("append", nemo(0), store)["skipped_steps"] == 2
    assert stored(store, "v") == [step / 2 for step in range(2 * count)]


@pytest.mark.parametrize("count", [2, 3])
def test_a_constant_reference_time_orders_nothing(join, part, store, count):
    join([part(it, reftime=("time", [0], DAYS), valid=("time", [it], DAYS), v=("time", [it])) for it in range(count)])
    assert stored(store, "v") == list(range(count))


def test_missing_steps_of_complex_numbers_are_nan(join, day, tmp_path, store):
    xr.load_dataset(day(0), decode_times=False).assign(c=("time", [1 + 2j])).to_zarr(tmp_path / "c.zarr")
    join([tmp_path / "c.zarr", day(1)], "--fill-missing")
    assert open_seen(store)["c"].isnull().values.tolist() == [False, True]


def test_missing_steps_of_booleans_are_not_true(zarrsmith, day, tmp_path, store):
    xr.load_dataset(day(0), decode_times=False).assign(flag=("time", [False])).to_netcdf(tmp_path / "flag.nc")
    zarrsmith.convert("flag.nc", day(1), store, "--fill-missing")
    np.testing.assert_equal(open_seen(store)["flag"].values, [0, np.nan])
    zarrsmith.convert("flag.nc", "one.zarr")
    assert "cannot be marked as missing" in zarrsmith.fails("append", day(1), "one.zarr", "--fill-missing")


def test_xarray_names_the_proleptic_calendar_where_a_file_names_none(join, zarrsmith, day, tmp_path, store):
    (xr.load_dataset(day(1)) + 1).to_netcdf(tmp_path / "corrected.nc")
    join([day(0), tmp_path / "corrected.nc"])
    zarrsmith.run("update", day(1), store, "--region", "time=1")
    assert (stored(store, "time"), stored(store, "v")) == ([0, 1], [0, 1])


def test_the_gregorian_calendars_differ_before_1582(zarrsmith, part, store):
    early = part(0, time=("time", [-200_000], DAYS), v=("time", [0]))
    later = part(1, time=("time", [-190_000], DAYS | {"calendar": "proleptic_gregorian"}), v=("time", [1]))
    assert "variable time: no type holds" in zarrsmith.fails("convert", early, later, store)


def test_float32_times_that_overlap_under_two_epochs(zarrsmith, part, store):
    def hours(number, count):
        time = ("time", (np.arange(1, count + 1) / 24).astype("f4"), {"units": f"days since 2000-01-0{number + 1}"})
        return part(number, time=time, v=("time", np.arange(count) + 24 * number))

    assert "--overlap" in zarrsmith.fails("convert", hours(0, 26), hours(1, 24), store)
    zarrsmith.convert(hours(0, 26), hours(1, 24), store, "--overlap", "last")
    assert stored(store, "v") == list(range(48))


def test_times_of_a_model_are_rebased_to_a_unit_that_cftime_has(zarrsmith, part, store):
    times = np.cumsum([300.0] + [1 / 24] * 23)
    attributes = [{"units": f"days since {year}-01-01", "calendar": "noleap"} for year in (2000, 2001)]
    files = [part(number, time=("time", times, it), v=("time", times)) for number, it in enumerate(attributes)]
    zarrsmith.convert(*files, store)
    wanted = np.concatenate([xr.load_dataset(file)["time"] for file in files])
    assert max(abs(open_seen(store)["time"].values - wanted)).total_seconds() <= 1e-6


def test_nat_is_rebased_as_missing(zarrsmith, tmp_path, store):
    for number in (1, 2):
        time = np.array([f"2000-01-0{number}T00", f"2000-01-0{number}T12"], "M8[ns]")
        seen = np.array([time[0], "NaT"], "M8[ns]")
        xr.Dataset({"seen": ("time", seen)}, {"time": time}).to_netcdf(tmp_path / f"{number}.nc")
    zarrsmith.convert("1.nc", "2.nc", store)
    np.testing.assert_equal(
        open_seen(store)["seen"].values, np.array(["2000-01-01", "NaT", "2000-01-02", "NaT"], "M8[ns]")
    )


def test_the_label_of_a_cell_measure_is_no_variable(zarrsmith, part, store):
    measured = ("x", [0.0], {"cell_measures": "area: cell"})
    zarrsmith.convert(
        *[part(it, cell=("x", [1]), area=("x", [it]), v=measured) for it in (1, 2)], store, "--concat", "member"
    )
    assert stored(store, "area") == [[1], [2]]


def test_members_that_share_some_variables_stay_separate_steps(zarrsmith, part, store):
    files = [part(it, **dict.fromkeys(names, ("x", [float(it)]))) for it, names in enumerate(["uv", "u", "v"])]
    zarrsmith.convert(*files, store, "--concat", "member", "--fill-missing")
    np.testing.assert_equal(open_seen(store)["v"].values[:, 0], [0, np.nan, 2])


def test_without_a_coordinate_a_sliding_glob_adds_only_the_new_files(zarrsmith, part, store):
    files = [part(number, v=("time", [number, 0])) for number in range(4)]
    zarrsmith.convert(*files[:3], store)
    zarrsmith.run("append", *files[1:], store)
    # One value that is equal by chance is no repeat.
    zarrsmith.run("append", part(4, v=("time", [0, 4])), store)
    assert stored(store, "v") == [0, 0, 1, 0, 2, 0, 3, 0, 0, 4]


def test_an_earlier_wrf_date_is_not_appended(zarrsmith, part, store):
    def wrf(number):
        times = np.frombuffer(f"2000-01-0{number}_00:00:00".encode(), "S1")[None]
        return part(number, Times=("Time DateStrLen", times), v=("Time", [number]))

    zarrsmith.convert(wrf(1), wrf(3), store)
    assert "does not follow its last step" in zarrsmith.fails("append", wrf(2), store)
    zarrsmith.run("append", wrf(4), store)
    assert stored(store, "v") == [1, 3, 4]


@pytest.mark.parametrize(("times", "warning"), [([10, 12, 11, 13], "go up and down"), ([10, 11, 12, 15], "a gap")])
def test_an_append_warns_of_doubtful_times(zarrsmith, part, day, store, times, warning):
    zarrsmith.convert(part(0, time=("time", times, DAYS), v=("time", np.zeros(4))), store)
    assert warning in zarrsmith.run("append", day(18), store).stderr


def test_an_append_warns_of_other_attributes(zarrsmith, part, store):
    zarrsmith.convert(part(0, time=("time", [0]), v=("time", [5], {"Slope": 0.1})), store)
    assert "Slope" in zarrsmith.run("append", part(1, time=("time", [1]), v=("time", [5], {"Slope": 10})), store).stderr


def test_an_appended_map_may_bring_a_new_variable(zarrsmith, part, store):
    zarrsmith.convert(*[part(it, time=("", it), v=("x", [5.0])) for it in (0, 1)], store, "--concat", "time")
    zarrsmith.run("append", part(2, time=("", 2), v=("x", [5.0]), w=("x", [1.0])), store)
    np.testing.assert_equal(open_seen(store)["w"].values[:, 0], [np.nan, np.nan, 1])


def test_an_append_after_the_array_with_the_outline_was_deleted(zarrsmith, day, store):
    zarrsmith.convert(day(0, a=("time", [1.0])), store)
    del zarr.open_group(store, use_consolidated=False)["a"]
    zarrsmith.run("append", day(1), store)
    assert open_seen(store)["v"].values.tolist() == [0, 1]
