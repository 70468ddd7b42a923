"""Files that store the same kind of value in different ways."""

import cftime
import numpy as np
import pytest
import zarr

from support.series import CUBE, DAYS, assert_holds, assert_names, field, joined, write_part
from support.stores import assert_same_bytes, by_path, open_seen

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]


def write_each(folder, *variables):
    """One file for each description of the variable `v`, on successive days."""
    paths, start = [], 0
    for number, variable in enumerate(variables):
        times = start + np.arange(len(variable["values"]), dtype="f8")
        paths.append(write_part(folder / f"{number}.nc", times, {"v": variable}))
        start += len(times)
    return paths


def holding(dtype, *numbers, **options):
    """Two steps that start with `numbers`."""
    values = field(2, dtype)
    values.flat[: len(numbers)] = numbers
    return {"values": values, **options}


def packed(scale, offset, fill=-32767):
    return holding("i2", fill, 32767, -32766, fill_value=fill, attributes={"scale_factor": scale, "add_offset": offset})


def test_each_file_is_unpacked_with_its_own_packing(zarrsmith, tmp_path, store, zarr_format):
    paths = write_each(tmp_path, packed(0.001, 273.15), packed(1e-7, 280.0, fill=-1), holding("f4", 0.1))
    summary = zarrsmith.run("convert", *paths, store, "--zarr-format", zarr_format, "--verify").stdout
    assert "v is unpacked" in summary
    assert_holds(store, joined(paths))
    array = zarr.open_array(store / "v")
    assert array.dtype == "f8"
    assert {"scale_factor", "add_offset"}.isdisjoint(array.attrs)


def test_one_packing_is_kept(zarrsmith, tmp_path, store):
    paths = write_each(tmp_path, packed(0.5, 1.0), packed(0.5, 1.0))
    report = zarrsmith.convert(*paths, store)
    assert (report["warnings"], report["join"]["unpacked"], by_path(report)["v"]["dtype"]) == ([], [], "int16")
    assert_holds(store, joined(paths))


def test_a_valid_range_is_unpacked_too(zarrsmith, tmp_path, store):
    parts = [packed(0.5, 0.0), packed(2.0, 10.0)]
    for part in parts:
        part["attributes"]["valid_range"] = np.array([-100, 100], "i2")
    zarrsmith.convert(*write_each(tmp_path, *parts), store)
    assert open_seen(store).v.attrs == {"valid_min": -190.0, "valid_max": 210.0}


UNSIGNED = {"_Unsigned": "true"}
MASKS = {
    "floats": ("float32", holding("f4", -999, 1e20, fill_value=-999), holding("f4", -999, 1e20, fill_value=1e20)),
    "one without": ("float32", holding("f4", -999, fill_value=-999), holding("f4", -999)),
    "integers": ("int16", holding("i2", -1, fill_value=-1), holding("i2", -2, fill_value=-2)),
    "each fill is data elsewhere": (
        "int16",
        holding("i2", -1, -2, fill_value=-1),
        holding("i2", -1, -2, fill_value=-2),
    ),
    "no free code": ("int16", holding("u1", 0, 255, fill_value=0), holding("u1", 0, 255, fill_value=255)),
    "missing_value": ("int16", holding("i2", -1, -2, attributes={"missing_value": np.int16(-1)}), holding("i2", -1)),
    "wider type": ("float64", holding("f4", 0.1), holding("f8", 0.1)),
    "integer and float": ("float64", holding("i4", 2**24 + 1, -1, fill_value=-1), holding("f4", 0.1, -1)),
    "sign": ("int16", holding("i1", -3, attributes=UNSIGNED), holding("i1", -3)),
}


@pytest.mark.parametrize("case", MASKS)
def test_every_value_and_mask_survives(zarrsmith, tmp_path, store, zarr_format, case):
    dtype, *variables = MASKS[case]
    paths = write_each(tmp_path, *variables)
    report = zarrsmith.convert(*paths, store, "--verify", "--zarr-format", zarr_format)
    assert by_path(report)["v"]["dtype"] == dtype
    assert report["warnings"]
    assert_holds(store, joined(paths))


def test_values_that_no_type_holds_are_refused(zarrsmith, tmp_path, store):
    paths = write_each(tmp_path, holding("i8", 2**53 + 1), holding("f8", 0.5))
    assert_names(zarrsmith.fails("convert", *paths, store), *paths, "variable v", 2**53 + 1)
    assert not store.exists()


@pytest.mark.parametrize("calendar", CALENDARS)
def test_times_and_bounds_are_rebased_exactly(zarrsmith, tmp_path, store, calendar):
    epochs = [
        ("days since 1500-02-28", np.array([0, 1], "i2")),
        ("hours since 1900-03-01 06:00", np.array([-7, 1000], "i4")),
        ("days since 2000-01-01", np.array([0.5, 60.25])),
        ("seconds since 2100-02-28T12:00:00Z", np.array([1, 86401], "i8")),
    ]
    paths, edges = [], []
    for name, (units, times) in zip("dacb", epochs, strict=True):
        bounds = np.stack([times, times + 1], axis=1)
        variables = {"v": holding("f4"), "time_bnds": {"values": bounds, "dimensions": ["time", "bnds"]}}
        time = {"units": units, "calendar": calendar, "bounds": "time_bnds"}
        paths.append(write_part(tmp_path / f"{name}.nc", times, variables, time=time))
        edges += cftime.num2date(bounds, units, calendar).tolist()
    report = zarrsmith.convert(*sorted(paths), store, "--verify")
    assert any('rebased to "seconds since 1500-02-28" as int64' in warning for warning in report["warnings"])
    root = zarr.open_group(store)
    assert cftime.num2date(root["time_bnds"][...], root["time"].attrs["units"], calendar).tolist() == edges
    assert_holds(store, joined(paths))


def test_fractions_of_a_day_become_whole_hours(zarrsmith, tmp_path, store):
    hours = np.arange(24) / 24
    paths = [write_part(tmp_path / f"{day}.nc", hours, time={"units": f"days since 2000-01-0{day}"}) for day in (1, 2)]
    zarrsmith.convert(*paths, store)
    time = zarr.open_array(store / "time")
    assert (time.attrs["units"], time[...].tolist()) == ("hours since 2000-01-01", list(range(48)))


def test_months_of_no_fixed_length_are_not_rebased(zarrsmith, tmp_path, store):
    paths = [
        write_part(tmp_path / f"{it}.nc", [0.0], time={"units": f"months since {it}-01-01"}) for it in (2000, 2001)
    ]
    assert_names(zarrsmith.fails("convert", *paths, store), *paths, "variable time", "months since 2001")


def test_storage_may_differ(zarrsmith, tmp_path, store):
    paths = write_each(
        tmp_path,
        {"values": field(5), "zlib": True, "chunksizes": (2, 2, 3)},
        {"values": field(1, ">f4", 1), "endian": "big", "fletcher32": True},
        {"values": field(0)},
        {"values": field(3, seed=2), "zlib": True, "shuffle": False, "chunksizes": (7, 3, 1)},
    )
    paths.append(write_part(tmp_path / "c.nc", [9.0, 10], {"v": holding("f4")}, file_format="NETCDF3_CLASSIC"))
    report = zarrsmith.convert(*paths, store, "--chunks", "4,2,2", "--verify")
    assert (report["warnings"], by_path(report)["v"]["reader"]) == ([], "parallel")
    assert_holds(store, joined(paths[:2] + paths[3:]))
    zarrsmith.convert(*paths, "library.zarr", "--chunks", "4,2,2", "--reader", "library", "--threads", 1)
    assert_same_bytes(store, tmp_path / "library.zarr")


def test_text_is_joined(zarrsmith, tmp_path, store):
    def part(day, text):
        return write_part(tmp_path / f"{day}.nc", [day], {"note": {"values": [text], "dimensions": ["time"]}})

    zarrsmith.convert(part(1, "zwölf"), part(0, ""), part(2, "x" * 300), store, "--verify")
    assert open_seen(store).note.values.tolist() == ["", "zwölf", "x" * 300]


def test_text_under_different_fills_keeps_each_mask(zarrsmith, tmp_path, store):
    def part(day, fill):
        note = {"values": ["none"], "dimensions": ["time"], "fill_value": fill}
        return write_part(tmp_path / f"{day}.nc", [day], {"note": note})

    warnings = zarrsmith.convert(part(0, "none"), part(1, "?"), store, "--verify")["warnings"]
    assert_names(warnings[0], "note", "fill values")
    assert open_seen(store).note.fillna("masked").values.tolist() == ["masked", "none"]


def test_an_unpacked_series_can_be_rounded(zarrsmith, tmp_path, store):
    paths = write_each(tmp_path, packed(0.001, 273.15), packed(0.002, 280.0))
    zarrsmith.convert(*paths, store, "--precision", "v:bits=20", "--verify")
    np.testing.assert_allclose(open_seen(store).v, joined(paths).v, rtol=2**-21)


@pytest.mark.parametrize("seed", range(12))
def test_random_series_equal_their_files(zarrsmith, tmp_path, store, seed):
    random = np.random.default_rng(seed)
    days = random.permutation(30) if seed % 3 == 0 else np.arange(30)
    paths = []
    for name, times in enumerate(np.split(days, np.sort(random.choice(np.arange(1, 30), 5, replace=False)))):
        dtype = random.choice(["i1", "u1", "i2", "u2", "i4", "f4", "f8"][: 3 + seed % 5])
        variable = {
            "values": random.integers(0, 6, (len(times), 3, 4)).astype(dtype),
            "fill_value": random.choice([None, 0, 1, 2]),
            "chunksizes": random.integers(1, 4, 3),
            "attributes": {"scale_factor": random.random(), "add_offset": random.random()} if seed % 4 == 1 else {},
        }
        shift = random.integers(0, 9)
        time = {"units": f"hours since 2000-01-0{shift + 1}" if shift else DAYS}
        times = np.sort(times - shift) * (24 if shift else 1)
        paths.append(write_part(tmp_path / f"{name}.nc", times, {"v": variable}, time=time))
    chunks = ",".join(map(str, random.integers(1, 9, len(CUBE))))
    zarrsmith.convert(*random.permutation(paths), store, "--chunks", chunks, "--verify")
    assert_holds(store, joined(paths).sortby("time"))
