"""`update` finds the place of its sources from their coordinates."""

import numpy as np
import pytest
import xarray as xr

from support.daily import dataset, refusal, values, write
from support.stores import by_path, open_seen

same = np.testing.assert_array_equal
COVERAGE = {"time_coverage_start": "2020-01-01T00:00:00Z", "time_coverage_end": "2020-01-08T00:00:00Z"}


@pytest.fixture
def cube(zarrsmith, store, tmp_path):
    source = write(tmp_path / "old.nc", range(8), ["sst", "sss"], history="measured", **COVERAGE)
    zarrsmith.convert(source, store, "--chunks", "time=2,lat=4,lon=4")
    return store


@pytest.mark.parametrize("files", [[[1], [7]], [[7, 1]]])
def test_days_that_are_not_adjacent(zarrsmith, cube, tmp_path, files):
    report = zarrsmith.json("update", *[write(tmp_path / f"{days[0]}.nc", days, version=1) for days in files], cube)
    assert by_path(report)["sst"]["candidate_chunks"] == 8
    wanted = values("sst", range(8))
    wanted[[1, 7]] = values("sst", [1, 7], 1)
    same(open_seen(cube).sst, wanted)
    assert open_seen(cube).attrs == COVERAGE | {"history": "measured"}


def test_files_replace_only_the_variables_that_they_have(zarrsmith, cube, tmp_path):
    zarrsmith.run("update", write(tmp_path / "a.nc", [2], ["sst"], 1), write(tmp_path / "b.nc", [3], ["sss"], 1), cube)
    same(open_seen(cube).sst[2:4], [values("sst", [2], 1)[0], values("sst", [3])[0]])
    same(open_seen(cube).sss[2:4], [values("sss", [2])[0], values("sss", [3], 1)[0]])


def test_a_window_of_the_map_in_either_order(zarrsmith, cube, tmp_path):
    dataset([4], version=1).isel(lat=[5, 4, 3], lon=slice(2, 7)).to_netcdf(tmp_path / "window.nc")
    zarrsmith.run("update", "window.nc", cube)
    wanted = values("sst", range(8))
    wanted[4, 3:6, 2:7] = values("sst", [4], 1)[0, 3:6, 2:7]
    same(open_seen(cube).sst, wanted)


def test_jitter_needs_a_tolerance(zarrsmith, cube, tmp_path):
    window = dataset([4], version=1).isel(lat=[3])
    window.assign_coords(lat=window.lat.copy(data=window.lat + 1e-6)).to_netcdf(tmp_path / "window.nc")
    assert "--tolerance" in refusal(zarrsmith, "update", cube, "window.nc")
    zarrsmith.run("update", "window.nc", cube, "--tolerance", "1e-5")
    same(open_seen(cube).sst[4, 3], values("sst", [4], 1)[0, 3])


def test_an_axis_moves_only_if_it_is_named(zarrsmith, cube, tmp_path):
    shifted = write(tmp_path / "shifted.nc", range(2, 10), ["sst", "sss"])
    assert "2020-01-09" in refusal(zarrsmith, "update", cube, shifted)
    zarrsmith.run("update", shifted, cube, "--vars", "time,sst,sss")
    seen = open_seen(cube)
    same(seen.time.dt.day, range(3, 11)), same(seen.sst, values("sst", range(2, 10)))
    assert (seen.time_coverage_start, seen.time_coverage_end) == ("2020-01-03T00:00:00Z", "2020-01-10T00:00:00Z")
    zarrsmith.run("verify", cube)


def test_a_file_that_is_dated_by_its_name(zarrsmith, store, tmp_path):
    def dated(day, version):
        dataset([day], version=version).isel(time=0, drop=True).to_netcdf(tmp_path / f"sst_2020010{day + 1}.nc")
        return f"sst_2020010{day + 1}.nc"

    zarrsmith.convert(*[dated(day, 0) for day in range(3)], store, "--label", "time=date:%Y%m%d")
    zarrsmith.run("update", dated(1, 1), store)
    same(open_seen(store).sst, np.concatenate([values("sst", [day], day % 2) for day in range(3)]))
    assert "2020-01-05" in refusal(zarrsmith, "update", store, dated(4, 0))


def test_a_file_whose_data_lacks_the_time_axis_of_its_one_step(zarrsmith, store, tmp_path):
    def hour(number, flow):
        xr.Dataset({"flow": ("river", [flow, flow])}, {"time": dataset([number]).time}).to_netcdf(
            tmp_path / f"{number}.nc"
        )
        return f"{number}.nc"

    zarrsmith.convert(hour(0, 1.0), hour(1, 2.0), store)
    zarrsmith.run("update", hour(1, 5.0), store)
    same(open_seen(store).flow, [[1, 1], [5, 5]])
