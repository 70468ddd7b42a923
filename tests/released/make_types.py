"""Packs a store in which version 0.1.0 had to leave variables out, for tests/test_released_types.py.

ZARRSMITH=RELEASED_BINARY PYTHONPATH=tests python tests/released/make_types.py tests/released/0.1.0-types.zip
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np

from support.binary import Zarrsmith
from support.rows import add_rows
from support.stores import contents

RECORD = np.dtype([("id", "i4"), ("value", "f4")])


def write_day(folder, day):
    """Its first datasets have lengths of their own, which come first among the unnamed axes."""
    with h5py.File(folder / f"{day}.h5", "w") as file:
        file["a_nested"] = np.full(5 + day, day, [("pos", RECORD)])
        file["a_opaque"], file["gain"] = np.frombuffer(bytes([day] * 12), "V2"), np.arange(3.0)
        file["time"], file["record"] = [float(day)], np.array([(day, 1.5)], RECORD)
        file["time"].attrs["units"] = "days since 2020-01-01"
        file["time"].make_scale()
        file["record"].attrs["_FillValue"] = np.array((-1, 0.5), RECORD)
        file["gain"].attrs["region"] = file["gain"].regionref[:1]
        for dataset in [file["record"], add_rows(file, "casts", [np.arange(day + 1)])]:
            dataset.dims[0].attach_scale(file["time"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED) as archive:
        folder = Path(name)
        write_day(folder, 0), write_day(folder, 1)
        Zarrsmith(folder).convert("0.h5", "1.h5", "out.zarr", "--skip-unsupported")
        for key, data in contents(folder / "out.zarr").items():
            archive.writestr(zipfile.ZipInfo(key), data, zipfile.ZIP_DEFLATED)
