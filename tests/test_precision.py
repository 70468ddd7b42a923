"""--precision rounds data within its budget, says what that cost, and touches nothing else."""

import h5py
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr

from support.judge import assert_same_bits
from support.sources import add_variable, noise, wave
from support.stores import assert_same_bytes, by_path, open_seen


def write_values(path, values, attributes=None, **options):
    with netCDF4.Dataset(path, "w") as file:
        add_variable(file, "v", values, ["n"], attributes, **options)


def stored(store, path="v"):
    return zarr.open_array(store / path)[...]


def test_errors_are_within_the_budget_and_reported_as_numpy_measures_them(zarrsmith, climate, store, zarr_format):
    report = zarrsmith.convert(climate, store, "--precision", "abs=0.05", "--zarr-format", zarr_format, "--verify")
    before, after = xr.load_dataset(climate), open_seen(store)
    np.testing.assert_array_equal(after.t2m.isnull(), before.t2m.isnull())
    errors = abs(after.t2m.astype("f8") - before.t2m)
    (loss,) = report["precision"]
    assert (loss["path"], loss["step"], loss["values"], loss["complete"]) == ("t2m", 1 / 16, errors.count(), True)
    assert 0.025 < loss["max_abs_error"] == errors.max() <= 0.05
    assert loss["rms_error"] == pytest.approx(np.sqrt((errors**2).mean()).item())
    assert loss["max_rel_error"] == pytest.approx((errors / before.t2m).max().item())
    assert after.t2m.attrs["zarrsmith_precision"] == "abs=0.05"
    assert any("rain" in warning and "packed" in warning for warning in report["warnings"])
    lossless = zarrsmith.convert(climate, store.with_name("lossless.zarr"), "--zarr-format", zarr_format)
    assert by_path(report)["t2m"]["stored_bytes"] < 0.6 * by_path(lossless)["t2m"]["stored_bytes"]
    for name in set(before.variables) - {"t2m"}:
        assert_same_bits(stored(store.with_name("lossless.zarr"), name), stored(store, name), name)


@pytest.mark.parametrize(("dtype", "bits"), [("f2", 4), ("f4", 0), ("f4", 9), ("f4", 22), ("f8", 30)])
def test_kept_bits_are_those_of_numcodecs(zarrsmith, source, store, dtype, bits):
    values = (wave((5000,), "f8") + 1).astype(dtype) * np.resize([1, -1], 5000).astype(dtype)
    with h5py.File(source, "w") as file:
        file["v"] = values
    zarrsmith.convert(source, store, "--precision", f"v:bits={bits}")
    assert_same_bits(numcodecs.BitRound(bits).encode(values.copy()).view(dtype), stored(store))


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8"])
@pytest.mark.parametrize("budget", ["bits=3", "rel=0.001", "abs=0.3", "abs=1e300"])
def test_any_bit_pattern_keeps_the_budget_or_its_bits(zarrsmith, source, store, dtype, budget):
    limits = np.finfo(dtype)
    edges = [np.inf, -np.inf, limits.max, limits.min, 3 * limits.smallest_subnormal, 0.77 * limits.smallest_normal]
    values = np.concatenate([noise((50_000,), dtype), np.array(edges, dtype)], dtype=dtype)
    with h5py.File(source, "w") as file:
        file["v"] = values
    (loss,) = zarrsmith.convert(source, store, "--precision", budget, "--verify")["precision"]
    found, finite = stored(store), np.isfinite(values)
    assert_same_bits(values[~finite], found[~finite])
    before, after = values[finite].astype("f8"), found[finite].astype("f8")
    allowed = {"bits=3": abs(before) / 16, "rel=0.001": abs(before) * 0.001, "abs=0.3": 0.3, "abs=1e300": 1e300}
    assert (abs(after - before) <= allowed[budget]).all()
    assert 0 < loss["rms_error"] < loss["max_abs_error"] == abs(after - before).max()


def test_no_value_becomes_missing_and_no_missing_value_changes(zarrsmith, source, store, zarr_format):
    unwritten = netCDF4.default_fillvals["f4"]
    kept = np.array([-999, -998.9, 0.1, 7.7, 99.7, 100.2, unwritten, np.nan], "f4")
    attributes = {"missing_value": np.array([0, 7.7], "f4"), "valid_max": np.float32(99.9)}
    write_values(source, [*kept, np.float32(5.3)], attributes, fill_value=-999)
    zarrsmith.convert(source, store, "--precision", "abs=0.5", "--zarr-format", zarr_format, "--verify")
    assert_same_bits([*kept, np.float32(5)], stored(store))


def test_the_fills_of_plain_hdf5_are_kept(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=[-9999.9, -1.1, 0.2, 1.3], dtype="f4", fillvalue=-1.1)
        file["v"].attrs["CodeMissingValue"] = "-9999.9"
    zarrsmith.convert(source, store, "--precision", "abs=0.5")
    assert_same_bits(np.array([-9999.9, -1.1, 0, 1], "f4"), stored(store))


def test_only_data_is_rounded_and_a_named_budget_wins(zarrsmith, source, store):
    field, grid = wave((6, 7)), ["j", "i"]
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "j", field[:, 0], ["j"], {"bounds": "edges"})
        add_variable(file, "edges", field[:, :2], ["j", "two"])
        add_variable(file, "XLAT", field, grid, {"units": "degree_north"})
        add_variable(file, "seen", field, grid, {"units": "seconds since 1970-01-01"})
        add_variable(file, "quality", field, grid, {"flag_meanings": "good bad"})
        for name in ["depth", "cells", "exact", "fine", "latCell"]:
            add_variable(file, name, field, grid)
        add_variable(file, "area", field, grid, {"scale_factor": 1.0, "add_offset": 0.0})
        add_variable(
            file.createGroup("g"), "t", field, grid, {"coordinates": "../depth", "cell_measures": "area: cells"}
        )
    budgets = ["exact:lossless", "fine:rel=0.1%", "bits=2"]
    report = zarrsmith.convert(source, store, *(f"--precision={budget}" for budget in budgets))
    assert {loss["path"]: loss["kept_bits"] for loss in report["precision"]} == {"fine": 9, "area": 2, "g/t": 2}
    for name in ["XLAT", "seen", "quality", "depth", "cells", "exact", "latCell"]:
        assert_same_bits(field, stored(store, name), name)


def test_verify_honours_the_record_and_still_finds_a_wrong_value(zarrsmith, climate, store):
    converted = zarrsmith.convert(climate, store, "--precision", "t2m:rel=0.01")
    verified = zarrsmith.json("verify", climate, store)
    assert verified["precision"] == [pytest.approx(converted["precision"][0])]
    assert "within the recorded precision" in zarrsmith.run("verify", climate, store).stdout
    zarr.open_array(store / "t2m")[3, 4, 5] *= 1.05
    assert "[time=3, lat=4, lon=5]" in zarrsmith.run("verify", climate, store, status=1).stdout


def test_a_second_rounding_is_recorded_after_the_first(zarrsmith, climate, store):
    zarrsmith.convert(climate, store, "--precision", "abs=0.01")
    zarrsmith.convert(store, "again.zarr", "--precision", "bits=4", "--verify")
    assert open_seen(store.with_name("again.zarr")).t2m.attrs["zarrsmith_precision"] == "abs=0.01, then bits=4"


def test_threads_and_reader_change_no_byte(zarrsmith, climate, store):
    options = ["--precision", "bits=7", "--chunks", "5,7,9", "--shards", "10,14,18"]
    zarrsmith.convert(climate, store, *options, "--threads", 1, "--reader", "library")
    zarrsmith.convert(climate, "other.zarr", *options, "--threads", 5)
    assert_same_bytes(store, store.with_name("other.zarr"))


def test_a_dry_run_shows_the_bits_and_claims_no_error(zarrsmith, climate, store):
    (loss,) = zarrsmith.convert(climate, store, "--precision", "rel=0.01", "--dry-run")["precision"]
    assert (loss["kept_bits"], loss["values"], loss["complete"]) == (6, 0, False)
    assert not store.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["lat:bits=3"], "lat is a coordinate"),
        (["time_bnds:bits=3"], "time_bnds is a coordinate"),
        (["rain:abs=1"], "packed"),
        (["land:abs=1"], "int8"),
        (["t2n:abs=1"], '"t2m"'),
        (["abs=0"], "above 0"),
        (["0.01"], "abs=0.01"),
        (["bits=3", "--drop", "t2m"], "no data variable"),
    ],
)
def test_a_budget_that_cannot_apply_is_refused(zarrsmith, climate, store, options, cause):
    assert cause in zarrsmith.fails("convert", climate, store, "--precision", *options, status=2)
    assert not store.exists()
