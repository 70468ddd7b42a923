"""Observations, which are no grid: shared times, ragged arrays, and profiles of different depths."""

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from support.archives import DAYS, write
from support.series import assert_names
from support.stores import open_seen


@pytest.fixture
def file(tmp_path):
    return lambda name, /, **variables: write(tmp_path / "in" / name, **variables)


def test_observations_that_share_a_time_are_all_kept(zarrsmith, file, store):
    def granule(name, times, first):
        return file(name, time=("time", times, DAYS), height=("time", first + np.arange(len(times))))

    granule("b.nc", [0, 0, 1, 2, 2], 0)
    granule("a.nc", [2, 2, 3], 5)
    zarrsmith.convert("in", store, "--verify")
    assert_array_equal(open_seen(store).height, range(8))
    granule("copy.nc", [2, 2, 3], 5)
    assert_names(zarrsmith.fails("inspect", "in"), "copy.nc", "same values", "--overlap")
    assert zarrsmith.convert("in", store, "--overlap", "first", "--overwrite")["join"]["left_out_steps"] == 3
    assert_array_equal(open_seen(store).height, range(8))


def stations(names):
    return {"name": ("station", list(names), {"cf_role": "timeseries_id"}), "height": ("station", [*map(ord, names)])}


def samples(owners, start):
    """Each sample holds the height of its station, and is later than the one before."""
    return {"time": ("obs", start + np.arange(len(owners)), DAYS), "v": ("obs", [float(ord(it)) for it in owners])}


def contiguous(counts, start, dtype="i4"):
    row_size = ("station", np.array([*counts.values()], dtype), {"sample_dimension": "obs"})
    return stations(counts) | samples("".join(name * count for name, count in counts.items()), start) | {"n": row_size}


def test_contiguous_samples_are_regrouped_by_station(zarrsmith, file, store):
    file("2.nc", **contiguous({"a": 100, "b": 0, "c": 1}, 0, "i1"))
    file("1.nc", **contiguous({"d": 2, "a": 100, "b": 3}, 500, "i1"))
    zarrsmith.convert("in", store, "--verify")
    seen = open_seen(store, decode_times=False)
    assert (seen.name.values.tolist(), seen.n.values.tolist()) == (list("abcd"), [200, 3, 1, 2])
    assert_array_equal(seen.v, np.repeat(seen.height.values, seen.n.values))
    assert (np.diff(seen.time[:200]) > 0).all()
    later = file("3.nc", **contiguous({"a": 1, "b": 1, "c": 1, "d": 1}, 900))
    assert_names(zarrsmith.fails("append", later, store, "--concat", "obs"), "ragged")


def test_indexed_samples_are_renumbered(zarrsmith, file, store):
    for start, (names, owners) in enumerate([("ab", "abba"), ("cb", "bcc")]):
        index = ("obs", [names.index(it) for it in owners], {"instance_dimension": "station"})
        file(f"{start}.nc", **stations(names), **samples(owners, 10 * start), index=index)
    zarrsmith.convert("in", store, "--concat", "obs", "--verify")
    seen = open_seen(store)
    assert "".join(seen.name.values[seen["index"].values]) == "abbabcc"
    assert_array_equal(seen.v, seen.height.values[seen["index"].values])


def test_profiles_of_stations_keep_both_links(zarrsmith, file, store):
    for start, (names, owners, depths) in enumerate([("ab", "ba", [2, 1]), ("bc", "cbc", [1, 3, 2])]):
        file(
            f"{start}.nc",
            **stations(names),
            time=("profile", 10 * start + np.arange(len(owners)), DAYS),
            owner=("profile", [names.index(it) for it in owners], {"instance_dimension": "station"}),
            n=("profile", depths, {"sample_dimension": "obs"}),
            v=("obs", np.repeat([ord(it) for it in owners], depths)),
        )
    zarrsmith.convert("in", store, "--verify")
    seen = open_seen(store)
    assert seen.sizes == {"station": 3, "profile": 5, "obs": 9}
    assert_array_equal(seen.v, np.repeat(seen.height.values[seen.owner.values], seen.n.values))


def test_ragged_files_that_contradict_themselves_or_each_other_are_refused(zarrsmith, file):
    first = file("a.nc", **contiguous({"a": 2}, 0))
    moved = file("moved.nc", **contiguous({"a": 2}, 5) | {"height": ("station", [1])})
    assert_names(zarrsmith.fails("inspect", first, moved), "variable height", moved)
    short = file("short.nc", **contiguous({"a": 2}, 5) | samples("a", 5))
    assert_names(zarrsmith.fails("inspect", first, short), "variable n", short)
    assert_names(zarrsmith.fails("inspect", first, file("copy.nc", **contiguous({"a": 2}, 0))), "same samples")


def test_profiles_are_padded(zarrsmith, file, store):
    for cycle, levels in enumerate([2, 4, 1]):
        file(
            f"{cycle}.nc",
            date=("cast", [cycle], DAYS),
            level=("level", np.arange(levels) * 10.0),
            count=("cast level", [np.arange(levels, dtype="i2") + cycle]),
        )
    assert_names(zarrsmith.fails("convert", "in", store, "--concat", "cast"), "--pad level")
    assert_names(zarrsmith.fails("inspect", "in", "--concat", "cast", "--pad", "levle", status=2), '"level"')
    zarrsmith.convert("in", store, "--concat", "cast", "--pad", "level", "--chunks", "cast=2,level=3", "--verify")
    seen = open_seen(store)
    assert_array_equal(seen.level, [0, 10, 20, 30])
    assert_array_equal(seen["count"], [[0, 1, nan, nan], [1, 2, 3, 4], [2, nan, nan, nan]])
