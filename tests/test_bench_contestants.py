"""`zarrsmith bench` on virtual references, and on a repository's history."""

import shlex
import sys

import icechunk
import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.reports import Report
from support.sources import add_variable, wave

BRIEF = ["--python", sys.executable, "--seconds-per-workload", 0, "--layout", "12x2x3"]
VALUES = wave((12, 4, 6))


def write_series(folder, form="NETCDF4", **storage):
    for part in range(3):
        with netCDF4.Dataset(folder / f"part {part}.nc", "w", format=form) as file:
            steps = np.arange(4 * part, 4 * part + 4, dtype="i4")
            add_variable(file, "time", steps, ["time"], {"units": "days since 2000-01-01"})
            add_variable(file, "v", VALUES[steps], ["time", "lat", "lon"], **storage)


def test_references_compete_with_every_client_that_reads_them(zarrsmith, tmp_path):
    write_series(tmp_path, zlib=True, shuffle=True, chunksizes=(2, 4, 6))
    options = ["--client", "xarray,dask,zarr,tensorstore,native", "--storage", "disk,s3", "--cache", "warm,cold"]
    workloads = ["--workload", "timeseries,spatial_mean,open,append"]
    report = Report(zarrsmith, "part*.nc", "--with-references", *BRIEF, *options, *workloads)
    series = report.rows("reads", layout="references", workload="timeseries", storage="s3")
    assert [(row["client"], row["chunks"], row["chunks_touched"], row["requests"]) for row in series] == [
        (client, "2x4x6", "6", "6") for client in ["xarray", "dask", "zarr", "native"]
    ]
    assert len({row["bytes_fetched"] for row in series}) == 1
    assert {row["layout"] for row in report.rows("writes")} == {"12x2x3"}
    results = report.document["results"]
    assert any("tensorstore cannot read references" in note for note in results["notes"])

    zarrsmith.run(*shlex.split(results["datasets"][0]["trials"][-1]["layout"]["command"])[1:])
    np.testing.assert_array_equal(xr.open_dataset(f"{tmp_path}/references.json", engine="kerchunk").v, VALUES)


@pytest.mark.parametrize("selection", [[], ["--select", "time=4:12"]])
def test_references_to_big_endian_files_are_checked(zarrsmith, tmp_path, selection):
    write_series(tmp_path, "NETCDF3_CLASSIC")
    options = ["--client", "xarray,zarr,native", "--workload", "map,scan", *selection]
    report = Report(zarrsmith, "part*.nc", "--with-references", *BRIEF, *options)
    assert len(report.rows("reads", layout="references")) == 6


def test_references_that_would_be_a_copy_are_refused_before_any_layout_runs(zarrsmith, tmp_path):
    write_series(tmp_path, zlib=True, chunksizes=(4, 4, 6))
    options = ["--with-references", *BRIEF, "--select", "time=1:3", "--out", "report"]
    message = zarrsmith.fails("bench", "part 0.nc", *options, status=2)
    assert "would only be a copy" in message and "[1/2]" not in message
    assert not list((tmp_path / "report").glob("*.zarr"))


def test_a_repository_is_measured_at_any_ref(zarrsmith, tmp_path):
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "repo")))

    def commit(values):
        session = repository.writable_session("main")
        xr.Dataset({"v": (("time", "lat", "lon"), values)}).to_zarr(session.store, mode="w", consolidated=False)
        return session.commit("steps")

    def shapes(*arguments):
        report = Report(zarrsmith, *arguments)
        return [row["shape"] for row in report.rows("layouts")], report.document["resumed_trials"]

    repository.create_tag("first", commit(VALUES[:4]))
    commit(VALUES)
    options = ["repo", "--layout", "2x2x3", "--workload", "scan"]
    assert shapes(*options, "--at", "first") == (["4x4x6"], 0)
    assert shapes(*options) == (["12x4x6"], 0)
    # The branch has moved, so the answers that the first run has recorded are not its answers.
    commit(VALUES + 1)
    assert shapes(*options) == (["12x4x6"], 0)
    (tmp_path / "study.toml").write_text(
        'version = 1\n[[dataset]]\nsource = "repo"\nat = "first"\nlayouts = ["auto"]\n'
    )
    assert shapes("study.toml")[0] == ["4x4x6"]
    assert shapes("study.toml", "--at", "main")[0] == ["12x4x6"]
