"""A store that lacks what version 0.1.0 could not convert stays in use. released/make_types.py has made it."""

import zipfile
from pathlib import Path

import zarr

from released.make_types import write_day


def test_it_verifies_and_grows_without_those_variables(zarrsmith, store, tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "released/0.1.0-types.zip") as archive:
        archive.extractall(store)
    for day in range(3):
        write_day(tmp_path, day)
    zarrsmith.run("verify", "0.h5", "1.h5", store)
    assert "source_FillValue" not in zarrsmith.run("append", "2.h5", store).stderr
    zarrsmith.run("verify", "*.h5", store)
    root = zarr.open_group(store, mode="r")
    assert (set(root), list(root["record"][...]["id"])) == ({"gain", "record", "time"}, [0, 1, 2])
