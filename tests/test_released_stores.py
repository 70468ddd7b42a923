"""What version 0.1.0 wrote opens, whole, and can be finished and extended. released/make.py has made the stores."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
import xarray as xr

from released.make import FOLDER, STORES, write_sources
from support.days import CHUNKS
from support.stores import open_seen


@pytest.fixture(autouse=True)
def released(tmp_path):
    """The stores and their sources. The writers that were killed seem to have run on this machine."""
    write_sources(tmp_path)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with subprocess.Popen(["true"]) as ended:
        here = {"process_space": f"{boot} {os.readlink('/proc/self/ns/pid')}", "process": ended.pid}
    with zipfile.ZipFile(Path(__file__).parent / "released/0.1.0.zip") as archive:
        for key in archive.namelist():
            data = archive.read(key).replace(FOLDER, bytes(tmp_path))
            if key.endswith("unfinished.json"):
                data = json.dumps(json.loads(data) | {"holder": json.loads(data)["holder"] | here}).encode()
            (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / key).write_bytes(data)


def assert_holds(zarrsmith, store, *sources):
    """By our own proof, by the manifest, and by xarray."""
    zarrsmith.run("verify", *sources, store)
    zarrsmith.run("verify", store)
    parts = [xr.load_dataset(zarrsmith.folder / it) for it in sources]
    wanted = xr.concat(parts, "time", data_vars="minimal", coords="minimal", compat="override")
    found = open_seen(zarrsmith.folder / store, group="0" if store == "pyramid.zarr" else None)
    xr.testing.assert_allclose(found[["t2m", "rain"]], wanted[["t2m", "rain"]], rtol=2**-8 * (store == "rounded.zarr"))
    assert not (zarrsmith.folder / store / ".zarrsmith").exists()


@pytest.mark.parametrize("store", [f"{name}.zarr" for name in STORES])
def test_a_finished_store_is_verified_extended_and_copied(zarrsmith, store):
    assert_holds(zarrsmith, store, "a.nc", "b.nc")
    assert zarrsmith.json("append", "a.nc", "b.nc", "c.nc", store)["appended_steps"] == 4
    assert_holds(zarrsmith, store, "a.nc", "b.nc", "c.nc")
    zarrsmith.run("sync", store, "copy.zarr")
    zarrsmith.run("diff", store, "copy.zarr")


@pytest.mark.parametrize("store", ["append.zarr", "written.zarr"])
def test_an_interrupted_append_is_completed(zarrsmith, store):
    assert "unfinished append" in zarrsmith.run("verify", store, status=1).stdout
    assert zarrsmith.json("append", "c.nc", store)["earlier_change"]
    zarrsmith.run("append", "d.nc", store)
    assert_holds(zarrsmith, store, "a.nc", "b.nc", "c.nc", "d.nc")


def test_an_interrupted_append_is_neither_skipped_nor_taken_for_a_conversion(zarrsmith):
    assert "unfinished" in zarrsmith.fails("append", "d.nc", "append.zarr")
    assert "unfinished append" in zarrsmith.fails("convert", "a.nc", "b.nc", "append.zarr", *CHUNKS, "--resume")
    zarrsmith.run("append", "b.nc", "append.zarr", "--abandon")
    assert_holds(zarrsmith, "append.zarr", "a.nc", "b.nc")


@pytest.mark.parametrize(
    ("command", "sources"),
    [
        (["update", "changed.nc", "update.zarr"], ["changed.nc"]),
        (["sync", "v3.zarr", "sync.zarr"], ["a.nc", "b.nc"]),
        (["convert", "--resume", *CHUNKS, "a.nc", "b.nc", "convert.zarr"], ["a.nc", "b.nc"]),
        (["convert", "--resume", "--overwrite", *CHUNKS, "c.nc", "overwrite.zarr"], ["c.nc"]),
    ],
    ids=["update", "sync", "convert", "overwrite"],
)
def test_other_unfinished_work_is_finished_by_its_command(zarrsmith, tmp_path, command, sources):
    zarrsmith.run(*command)
    assert_holds(zarrsmith, command[-1], *sources)
    assert not (tmp_path / f".{command[-1]}.zarrsmith-new").exists()
