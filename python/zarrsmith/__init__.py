"""Convert HDF5 and NetCDF files to Zarr: exactly, quickly and within a memory budget.

    import zarrsmith

    report = zarrsmith.convert("days/*.nc", "cube.zarr", chunks={"time": 96, "lat": 32, "lon": 32})
    report.arrays.to_pandas()

Each function takes the options of the command of its name as keywords: `--zarr-format 2` is `zarr_format=2`.
"""

from zarrsmith._api import advise, append, bench, convert, diff, inspect, sync, update, verify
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
    "inspect",
    "sync",
    "update",
    "verify",
]
