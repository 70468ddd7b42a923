"""Convert HDF5 and NetCDF files to Zarr: exactly, quickly and within a memory budget.

    import zarrsmith

    report = zarrsmith.convert("days/*.nc", "cube.zarr", chunks={"time": 96, "lat": 32, "lon": 32})
    report.arrays.to_pandas()

Each function takes the options of the command of its name as keywords: `--zarr-format 2` is `zarr_format=2`.
`help(zarrsmith.convert)` explains them all.
"""

import os
import sys

from zarrsmith import _native
from zarrsmith._api import advise, append, bench, convert, diff, inspect, manifest, sync, update, verify
from zarrsmith._cluster import finish, plan, run
from zarrsmith._history import log, reset
from zarrsmith._native import __version__
from zarrsmith.errors import (
    BudgetError,
    ClusterError,
    DestinationError,
    NotFoundError,
    SourceError,
    StorageError,
    UnsupportedError,
    UsageError,
    VerificationError,
    ZarrsmithError,
    ZarrsmithWarning,
)

__all__ = [
    "BudgetError",
    "ClusterError",
    "DestinationError",
    "NotFoundError",
    "SourceError",
    "StorageError",
    "UnsupportedError",
    "UsageError",
    "VerificationError",
    "ZarrsmithError",
    "ZarrsmithWarning",
    "__version__",
    "advise",
    "append",
    "bench",
    "convert",
    "diff",
    "finish",
    "inspect",
    "log",
    "manifest",
    "plan",
    "reset",
    "run",
    "sync",
    "update",
    "verify",
]

# HDF5 runs in worker processes. Each is a bare interpreter that loads only the native module, to start quickly.
_WORKER = "import sys; sys.path.append(sys.argv[1]); import _native; _native.serve_as_worker()"
_native.set_worker_command(sys.executable, ["-I", "-S", "-c", _WORKER, os.path.dirname(_native.__file__)])
