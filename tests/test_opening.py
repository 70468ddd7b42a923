"""Opening a file happens once, keeps to the memory budget, and tells a store nothing about this machine."""

import fcntl
import re

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

from support.binary import metered

MIB = 2**20


def write_long_strings(path):
    with h5py.File(path, "w") as file:
        file["v"] = np.array(["x" * (8 * MIB)] * 2, h5py.string_dtype())


def write_large_attribute(path):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("v", data=[1]).attrs["table"] = np.zeros(600_000, "u1")


def write_large_classic_attribute(path):
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.createVariable("v", "i4").table = np.zeros(600_000, "i1")


@pytest.mark.parametrize("write", [write_long_strings, write_large_attribute, write_large_classic_attribute])
def test_metadata_past_the_budget_is_refused_with_one_that_holds(source, store, write):
    write(source)
    report, peak = metered("convert", source, store, "--no-sync", "--memory", "56MiB", status=1)
    assert peak <= 56 * MIB and source.name in report["error"] and not store.exists()
    advised = int(re.search(r"--memory (\d+)MiB", report["error"])[1])
    report, peak = metered("convert", source, store, "--no-sync", "--memory", f"{advised}MiB")
    assert max(peak, report["peak_memory_bytes"]) <= advised * MIB


def test_a_part_of_a_plan_parses_nothing(zarrsmith, tmp_path, source, store):
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=np.arange(100), chunks=(7,), compression="gzip")
    zarrsmith.run("plan", source, store, "--out", tmp_path / "plan", "--parts", 1, "--no-sync")
    with source.open() as file:
        # HDF5 refuses a file that is locked.
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "in use" in zarrsmith.fails("inspect", source)
        zarrsmith.run("run", tmp_path / "plan", "--stage", 0, "--part", "0/1")
    zarrsmith.run("finish", tmp_path / "plan")
    assert zarr.open_array(store / "v")[:].tolist() == list(range(100))


def virtual(file, name, target):
    layout = h5py.VirtualLayout((3,), "i8")
    layout[:] = h5py.VirtualSource(target, "d", (3,))
    file.create_virtual_dataset(name, layout)


def test_no_path_or_secret_of_a_link_reaches_the_store(zarrsmith, tmp_path, store):
    private, folder = tmp_path / "private", tmp_path / "public"
    private.mkdir()
    folder.mkdir()
    with h5py.File(private / "raw.h5", "w") as file:
        file["d"] = [1, 2, 3]
    for text in (private / "text.h5", folder / "text.h5"):
        text.write_text("No HDF5.")
    targets = [
        *(str(private / name) for name in ("raw.h5", "text.h5", "gone.h5")),
        str(folder / "text.h5"),
        "../private/raw.h5",
        r"C:\private\gone.h5",
        "https://ann:private@host/gone.h5?signature=private",
    ]
    with h5py.File(folder / "a.h5", "w") as file:
        file["kept"] = [1]
        for number, target in enumerate(targets):
            file[f"link{number}"] = h5py.ExternalLink(target, "d")
            file.create_dataset(f"external{number}", (3,), "i8", external=[(target, 0, 24)])
            virtual(file, f"virtual{number}", target)
    report = zarrsmith.convert(folder / "a.h5", store, "--skip-unsupported")
    assert str(private / "raw.h5") in str(report["skipped"])
    published = (store / "zarr.json").read_text()
    assert "raw.h5" in published and "private" not in published and tmp_path.name not in published
    assert list(zarr.open_group(store)) == ["kept"]
