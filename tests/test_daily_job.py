"""`append` as the only command of a daily job: late, reprocessed and missing days, and new variables."""

import json
import os
import signal
import time

import numpy as np
import pytest
import xarray as xr
import zarr

from support.daily import blank, dataset, refusal, values, write
from support.stores import contents, open_seen

same = np.testing.assert_array_equal
CHUNKS = ["--chunks", "time=3,lat=4,lon=4"]
KINDS = {
    "v2": [*CHUNKS, "--zarr-format", 2],
    "v3": CHUNKS,
    "shards": [*CHUNKS, "--shards", "time=6,lat=8,lon=4"],
    "pyramid": [*CHUNKS, "--pyramid", 2],
    "rounded": [*CHUNKS, "--precision", "sst:abs=0.01"],
}


@pytest.fixture
def day(tmp_path):
    """Writes one variable of one day into the folder `in`."""
    return lambda number, name="sst", **more: write(tmp_path / f"in/{name}{number}.nc", [number], [name], **more)


def append(zarrsmith, *args):
    return zarrsmith.json("append", *args, "--no-sync")


def counts(report):
    return tuple(report[f"{kind}_steps"] for kind in ("appended", "filled", "replaced", "skipped", "blank"))


def assert_holds(store, kind, name, wanted):
    """Also in the coarser level of a pyramid."""
    found = open_seen(store, group="0" if kind == "pyramid" else None)[name]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=0.01 if kind == "rounded" else 0)
    if kind == "pyramid":
        np.testing.assert_allclose(open_seen(store, group="1")[name], found.coarsen(lat=2, lon=2).mean(), rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_late_and_reprocessed_days_and_a_new_variable(zarrsmith, day, store, kind):
    day(0), day(1), day(3)
    zarrsmith.convert("in", store, "--every", "1d", *KINDS[kind])
    day(2), day(8)
    report = append(zarrsmith, "in", store)
    assert counts(report) == (5, 1, 0, 3, 4)
    assert ["2020-01-05 to 2020-01-08" in warning for warning in report["warnings"]] == [True]

    day(0, version=1), day(7), day(1, "sss"), day(8, "sss")
    message = refusal(zarrsmith, "append", store, "in")
    assert all(part in message for part in ["sst0.nc", "variable sst", "2020-01-01", "--replace"]), message
    report = append(zarrsmith, "in", store, "--replace")
    assert (counts(report)[:3], report["added_variables"]) == ((0, 1, 1), ["sss"])

    sst = [values("sst", [0], 1), values("sst", [1, 2, 3]), blank(3), values("sst", [7, 8])]
    assert_holds(store, kind, "sst", np.concatenate(sst))
    assert_holds(store, kind, "sss", np.concatenate([blank(1), values("sss", [1]), blank(6), values("sss", [8])]))
    zarrsmith.run("verify", store)
    zarrsmith.run("verify", "in", store)
    before = contents(store)
    assert counts(append(zarrsmith, "in", store)) == (0, 0, 0, 6, 0)
    assert contents(store) == before


def test_a_file_says_nothing_about_a_variable_that_it_lacks(zarrsmith, day, store):
    zarrsmith.convert(day(0), day(0, "sss"), store)
    assert "sss is left blank for 2020-01-02" in zarrsmith.run("append", day(1), store, "--quiet").stderr
    done = zarrsmith.run("append", day(1, "sss"), store, "--quiet")
    assert (done.stdout, done.stderr) == ("", "")
    append(zarrsmith, day(1, version=1), store, "--replace")
    same(open_seen(store).sss, values("sss", [0, 1]))
    same(open_seen(store).sst[1:], values("sst", [1], 1))


def test_a_step_with_missing_cells_is_not_blank(zarrsmith, day, store, tmp_path):
    zarrsmith.convert(day(0), store)
    dataset([0]).fillna(1).to_netcdf(tmp_path / "gapless.nc")
    assert "--replace" in refusal(zarrsmith, "append", store, "gapless.nc")


def test_integers_that_cannot_be_missing_are_not_left_as_zeros(zarrsmith, day, store, tmp_path):
    dataset([0]).assign(count=("time", np.int16([7]))).to_netcdf(tmp_path / "first.nc")
    zarrsmith.convert("first.nc", store)
    message = refusal(zarrsmith, "append", store, day(1))
    assert "variable count" in message and "2020-01-02" in message


def test_a_new_variable_of_integers_is_missing_before_its_first_day(zarrsmith, day, store, tmp_path):
    zarrsmith.convert(day(0), store, "--vars", "sst")
    extra = {"count": ("time", np.int16([0])), "land": (("lat", "lon"), np.eye(8, dtype="i1")), "level": 2.5}
    dataset([1]).assign(extra).to_netcdf(tmp_path / "more.nc")
    assert append(zarrsmith, "more.nc", store)["added_variables"] == []
    append(zarrsmith, "more.nc", store, "--vars", "count,land,level")
    seen = open_seen(store)
    same(seen["count"], [np.nan, 0]), same(seen.land, np.eye(8)), same(seen.level, 2.5)
    zarrsmith.run("verify", store)


def test_a_new_variable_does_not_take_the_place_of_other_files(zarrsmith, day, store):
    zarrsmith.convert(day(0), store)
    (store / "sss").mkdir()
    (store / "sss/notes.txt").write_text("mine")
    assert "sss/notes.txt" in refusal(zarrsmith, "append", store, day(0, "sss"))


def test_every_groups_time_axis_is_checked(zarrsmith, store, tmp_path):
    def groups(name, a, b):
        xr.DataTree.from_dict({"a": dataset([a]), "b": dataset([b], ["sss"])}).to_netcdf(tmp_path / name)
        return name

    zarrsmith.convert(groups("0.nc", 0, 0), groups("1.nc", 1, 1), store)
    assert "b/time" in refusal(zarrsmith, "append", store, groups("stuck.nc", 2, 1))
    assert "b/time" in refusal(zarrsmith, "append", store, groups("moved.nc", 1, 5), "--replace")
    append(zarrsmith, groups("2.nc", 2, 2), store)
    same(open_seen(store, group="b").time.dt.day, [1, 2, 3])


def test_the_made_up_time_of_a_month_gives_way_to_its_files(zarrsmith, day, store):
    zarrsmith.convert(day(15), day(75), store, "--every", "1month")
    assert counts(append(zarrsmith, day(44), store))[:3] == (0, 1, 0)
    same(open_seen(store).time.dt.dayofyear, [16, 45, 76])


@pytest.mark.parametrize("kind", ["v2", "pyramid"])
def test_coverage_stays_true_and_history_stays(zarrsmith, day, store, kind):
    def dated(number):
        date = f"2020-01-0{number + 1}"
        return day(
            number,
            time_coverage_start=f"{date}T00:00:00Z",
            time_coverage_end=f"{date}T23:59:59Z",
            history=f"made {date}",
        )

    zarrsmith.convert(dated(0), store, *KINDS[kind])
    dated(1), append(zarrsmith, "in", store), dated(2), append(zarrsmith, "in", store)
    attributes = open_seen(store, group="1" if kind == "pyramid" else None).attrs
    assert attributes["time_coverage_start"] == "2020-01-01T00:00:00Z"
    assert attributes["time_coverage_end"] == "2020-01-03T23:59:59Z"
    assert attributes["history"].count("made 2020-01-01") == 1
    zarrsmith.run("verify", "in", store)


@pytest.mark.parametrize(("start", "first"), [("2020-01-02", 1), ("", 0)])
def test_a_selection_of_dates_keeps_its_start_and_loses_its_end(zarrsmith, day, store, start, first):
    day(0), day(1), day(2)
    zarrsmith.convert("in", store, "--sel", f"time={start}..2020-01-03")
    day(3), append(zarrsmith, "in", store)
    same(open_seen(store).sst, values("sst", range(first, 4)))
    zarrsmith.run("verify", "in", store)


def test_a_rename_is_recorded_and_a_selection_is_not(zarrsmith, day, store, tmp_path):
    zarrsmith.convert(day(0), store)
    for number in (1, 2):
        dataset([number]).rename(time="valid_time").to_netcdf(tmp_path / f"in/new{number}.nc")
    append(zarrsmith, "in", store, "--rename", "valid_time=time", "--sel", "time=2020-01-02")
    append(zarrsmith, "in", store)
    same(open_seen(store).sst, values("sst", range(3)))
    zarrsmith.run("verify", "in", store)


def test_an_attribute_corrects_the_files_of_one_run(zarrsmith, day, store):
    zarrsmith.convert(day(0), store)
    (note,) = [it for it in append(zarrsmith, day(1), store, "--attr", "title=New")["notes"] if "--attr" in it]
    assert "does not edit the store" in note and "title" not in open_seen(store).attrs


def test_members_by_days(zarrsmith, store, tmp_path):
    def member(name, number, version):
        return write(tmp_path / f"in/{name}_{number}.nc", [number], version=version, member=name)

    member("r1", 0, 1), member("r2", 0, 2)
    zarrsmith.convert("in", store, "--concat", "member,time")
    assert "2020-01-02" in zarrsmith.run("append", member("r1", 1, 1), store).stderr
    member("r2", 1, 2), append(zarrsmith, "in", store)
    member("r3", 0, 3), member("r3", 1, 3), append(zarrsmith, "in", store)
    zarrsmith.run("update", member("r2", 0, 7), store)
    wanted = np.stack([values("sst", [0, 1], version) for version in (1, 2, 3)])
    wanted[1, 0] = values("sst", [0], 7)
    same(open_seen(store).sst, wanted)


def test_a_shallower_profile_replaces_all_of_a_deeper_one(zarrsmith, store, tmp_path):
    def profile(number, depth):
        data = xr.Dataset({"temp": (("time", "level"), np.ones((1, depth)))}, {"time": dataset([number]).time})
        data.to_netcdf(tmp_path / f"{number}.nc")
        return f"{number}.nc"

    zarrsmith.convert(profile(0, 3), profile(1, 4), store, "--pad", "level")
    append(zarrsmith, profile(1, 2), profile(2, 1), store, "--replace")
    zarrsmith.run("update", profile(0, 1), store)
    same(open_seen(store).temp.count("level"), [1, 2, 1])
    assert "level" in refusal(zarrsmith, "append", store, profile(3, 5))


def test_observations_that_share_a_time_are_appended_once(zarrsmith, store, tmp_path):
    def granule(name, times, offset=0):
        time = ("time", np.float64(times), {"units": "seconds since 2020-01-01"})
        xr.Dataset({"height": ("time", np.arange(len(times)) + times[0] + offset)}, {"time": time}).to_netcdf(
            tmp_path / name
        )
        return name

    zarrsmith.convert(granule("a.nc", [0, 0, 1]), store)
    assert [append(zarrsmith, "a.nc", granule("b.nc", [5, 5, 5]), store)["appended_steps"] for _ in range(2)] == [3, 0]
    same(open_seen(store).height, [0, 1, 2, 5, 6, 7])
    # This granule begins at the time at which the last has ended.
    assert "may share a time" in refusal(zarrsmith, "append", store, granule("c.nc", [5, 6, 6], 50), "--replace")
    append(zarrsmith, "b.nc", "c.nc", store)
    same(open_seen(store).height[3:], [5, 6, 7, 55, 56, 57])
    assert "may share a time" in refusal(zarrsmith, "append", store, "c.nc", "--replace")
    assert "--region" in refusal(zarrsmith, "update", store, "c.nc")


@pytest.mark.parametrize("seed", range(4))
def test_files_in_random_order_agree_with_xarray(zarrsmith, store, tmp_path, seed):
    random, kind = np.random.default_rng(seed), list(KINDS)[seed]
    model = dataset([0])
    zarrsmith.convert(write(tmp_path / "first.nc", [0]), store, "--every", "1d", *KINDS[kind])
    for version in range(1, 7):
        names = random.choice(["sst", "sss", "ice"], 2, replace=False)
        parts = [(np.sort(random.choice(12, random.integers(1, 4), replace=False)), [name]) for name in names]
        append(zarrsmith, *[write(tmp_path / f"{it[1][0]}.nc", *it, version) for it in parts], store, "--replace")
        for part in parts:
            model = dataset(*part, version).combine_first(model)
    model = model.reindex(time=np.arange(model.time.max() + 1))
    for name in model.data_vars:
        assert_holds(store, kind, name, model[name])
    zarrsmith.run("verify", store)


class TestFilesThatTheStoreHas:
    """Their values are not read again, unless they or the store have changed."""

    SIDE = 300

    @pytest.fixture
    def taken(self, zarrsmith, day, store):
        files = [day(number, side=self.SIDE) for number in range(4)]
        zarrsmith.convert("in", store, "--chunks", "time=3")
        return files

    def test_they_are_not_compared(self, zarrsmith, day, store, taken):
        assert append(zarrsmith, "in", store)["candidate_chunks"] == 0
        day(4, side=self.SIDE), append(zarrsmith, "in", store)
        report = append(zarrsmith, "in", store, "--replace")
        assert (report["candidate_chunks"], report["skipped_steps"]) == (0, 5)
        assert append(zarrsmith, "in", store, "--reread")["candidate_chunks"] > 0
        zarrsmith.run("verify", store)
        assert not any(str(store.parent).encode() in content for content in contents(store).values())

    def test_a_rewrite_with_the_old_size_and_time_is_seen(self, zarrsmith, day, store, taken):
        before = taken[1].stat()
        day(1, version=1, side=self.SIDE)
        os.utime(taken[1], ns=(before.st_atime_ns, before.st_mtime_ns))
        assert taken[1].stat().st_size == before.st_size
        assert "--replace" in zarrsmith.fails("append", "in", store)

    @pytest.mark.parametrize("tool", ["zarr", "update"])
    def test_a_change_of_the_store_is_seen(self, zarrsmith, store, taken, tmp_path, tool):
        if tool == "zarr":
            zarr.open_array(store / "sst")[1, 5, 5] = 0
        else:
            zarrsmith.run("update", write(tmp_path / "other.nc", [1], version=1, side=self.SIDE), store)
        assert append(zarrsmith, "in", store, "--replace")["replaced_steps"] == 1
        same(open_seen(store).sst, values("sst", range(4), side=self.SIDE))


class TestAKilledRun:
    """It fills days 1 and 3, appends day 5 and adds a variable, in thousands of small objects."""

    SIDE = 40

    @pytest.fixture(autouse=True)
    def killed(self, zarrsmith, day, store, tmp_path):
        old = [day(number, side=self.SIDE) for number in (0, 2, 4)]
        zarrsmith.convert(*old, store, "--every", "1d", "--chunks", "time=2,lat=2,lon=2")
        write(tmp_path / "late.nc", [1, 3, 5], ["sst", "ice"], side=self.SIDE)
        process = zarrsmith.start("append", "late.nc", store, "--no-sync", "--threads", 1)
        first = (store / "sst/c/0/0/0").stat().st_ino
        while (store / "sst/c/0/0/0").stat().st_ino == first:
            assert process.poll() is None, process.communicate()
            time.sleep(0.001)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        assert list(open_seen(store).data_vars) == ["sst"]

    def test_it_is_completed_by_running_it_again(self, zarrsmith, store, tmp_path):
        around = write(tmp_path / "around.nc", [0, 5], ["sst", "ice"], side=self.SIDE)
        assert "--abandon" in zarrsmith.fails("append", around, store)
        assert append(zarrsmith, "late.nc", store)["earlier_change"] == "repeated"
        same(open_seen(store).sst, values("sst", range(6), side=self.SIDE))
        same(open_seen(store).ice[1::2], values("ice", [1, 3, 5], side=self.SIDE))
        zarrsmith.run("verify", store)

    def test_after_abandoning_it_a_half_filled_day_can_still_be_filled(self, zarrsmith, store):
        assert append(zarrsmith, "in", store, "--abandon")["earlier_change"] == "abandoned"
        assert not (store / "ice").exists()
        zarrsmith.run("verify", store)
        append(zarrsmith, "late.nc", store)
        same(open_seen(store).sst, values("sst", range(6), side=self.SIDE))


class TestStepsWithoutLabels:
    """The store knows them by the names of their files."""

    @pytest.fixture
    def frame(self, tmp_path):
        def write_frame(name, value):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            xr.Dataset({"rain": ("x", np.full(3, float(value)))}).to_netcdf(tmp_path / name)
            return name

        return write_frame

    def test_equal_values_are_no_repeat(self, zarrsmith, frame, store):
        zarrsmith.convert(frame("a.nc", 0), frame("b.nc", 0), store, "--concat", "step")
        assert counts(append(zarrsmith, "b.nc", frame("c.nc", 0), store)) == (1, 0, 0, 1, 0)
        assert counts(append(zarrsmith, "a.nc", store)) == (0, 0, 0, 1, 0)
        zarrsmith.run("update", frame("b.nc", 4), store)
        same(open_seen(store).rain[:, 0], [0, 4, 0])

    def test_a_name_that_comes_again_with_other_values(self, zarrsmith, frame, store):
        zarrsmith.convert(frame("today.nc", 1), store, "--concat", "step")
        assert "--allow-repeats" in refusal(zarrsmith, "append", store, frame("today.nc", 2))
        append(zarrsmith, "today.nc", store, "--allow-repeats")
        append(zarrsmith, frame("today.nc", 3), store, "--replace")
        same(open_seen(store).rain[:, 0], [1, 3])

    def test_files_of_one_name_in_several_folders(self, zarrsmith, frame, store, tmp_path):
        zarrsmith.convert(frame("run1/out.nc", 0), frame("run2/out.nc", 0), store, "--concat", "run")
        third = tmp_path / frame("run3/out.nc", 0)
        assert [append(zarrsmith, third, store)["appended_steps"] for _ in range(2)] == [1, 0]
        assert append(zarrsmith, frame("run4/out.nc", 0), store)["appended_steps"] == 1
        assert str(tmp_path) not in (store / "zarr.json").read_text()

    def test_a_store_that_has_no_names_does_not_guess(self, zarrsmith, frame, store):
        zarrsmith.convert(frame("a.nc", 1), frame("b.nc", 2), store, "--concat", "step")
        root = json.loads((store / "zarr.json").read_text())
        del root["attributes"]["_nc_zarrsmith"]["provenance"]["join"]["stacked"]
        (store / "zarr.json").write_text(json.dumps(root))
        assert "--allow-repeats" in refusal(zarrsmith, "append", store, "b.nc", frame("c.nc", 3))
        assert [append(zarrsmith, "c.nc", store)["appended_steps"] for _ in range(2)] == [1, 0]
        same(open_seen(store).rain[:, 0], [1, 2, 3])


def write_with_ranges(path, day, greatest):
    """The time's valid range is that one day, as in the files of Copernicus Marine."""
    data = dataset([day])
    data["sst"] = (data.sst * greatest).assign_attrs(valid_range=np.float32([0, greatest]), actual_range=[0, greatest])
    data.time.attrs |= {"valid_min": float(day), "valid_max": float(day)}
    path.parent.mkdir(exist_ok=True)
    data.to_netcdf(path, unlimited_dims=["time"])
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_the_valid_range_grows_with_the_days(zarrsmith, store, tmp_path, kind):
    zarrsmith.convert(write_with_ranges(tmp_path / "in/0.nc", 0, 1), store, *KINDS[kind])
    assert append(zarrsmith, write_with_ranges(tmp_path / "in/1.nc", 1, 4), store)["warnings"] == []
    write_with_ranges(tmp_path / "in/2.nc", 2, 2)
    assert counts(append(zarrsmith, "in", store)) == (1, 0, 0, 2, 0)
    for level in ["0", "1"] if kind == "pyramid" else [None]:
        seen = open_seen(store, group=level)
        seen.sst.attrs.pop("zarrsmith_precision", None)
        assert seen.sst.attrs == {"valid_min": 0, "valid_max": 4}
        assert (seen.time.attrs["valid_min"], seen.time.attrs["valid_max"]) == (0, 2)
    assert_holds(store, kind, "sst", values("sst", range(3)) * np.float32([1, 4, 2])[:, None, None])
    assert zarrsmith.json("verify", "in", store)["equal"]
    assert zarrsmith.json("verify", store)["edited"] == []


def test_an_update_widens_the_valid_range_only_where_one_is_stated(zarrsmith, store, tmp_path, zarr_format):
    zarrsmith.convert(write_with_ranges(tmp_path / "0.nc", 0, 1), store, "--zarr-format", zarr_format)
    zarrsmith.json("update", write(tmp_path / "plain.nc", [0], version=1), store)
    assert open_seen(store).sst.attrs["valid_range"] == [0, 1]
    zarrsmith.json("update", write_with_ranges(tmp_path / "wide.nc", 0, 4), store)
    assert open_seen(store).sst.attrs == {"valid_min": 0, "valid_max": 4}
    assert zarrsmith.json("verify", store)["edited"] == []
