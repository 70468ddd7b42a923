"""What a call can raise. Messages name the file, the variable and the remedy, as the command's do."""

import json


class ZarrsmithError(Exception):
    """The base of all the others.

    `kind` is that of the command's `--json` document. `file` and `variable` name what is at fault, or are None.
    """

    kind = "interrupted"
    file: str | None = None
    variable: str | None = None


class UsageError(ZarrsmithError, ValueError):
    """The options are malformed, contradict each other, or name something that the source lacks."""

    kind = "usage"


class SourceError(ZarrsmithError):
    """A source is damaged, or does not fit the others."""

    kind = "source"


class UnsupportedError(SourceError):
    """Some variables have no Zarr form. `skip_unsupported=True` leaves them out."""

    kind = "unsupported"


class BudgetError(ZarrsmithError):
    """The work does not fit the memory budget or the scratch space. The message says what would do."""

    kind = "budget"


class DestinationError(ZarrsmithError):
    """The destination may not be written: something is there, or another writer is at work."""

    kind = "destination"


class StorageError(ZarrsmithError, OSError):
    """The operating system or the network refused."""

    kind = "storage"


class NotFoundError(StorageError, FileNotFoundError):
    """A file or a bucket does not exist."""

    kind = "not_found"


class VerificationError(ZarrsmithError):
    """With `verify=True`, the new store differs from its source."""

    kind = "verification"


class ClusterError(ZarrsmithError):
    """A Dask cluster cannot do the work."""

    kind = "cluster"


class ZarrsmithWarning(UserWarning):
    """What the command prints as a warning."""


def _from_json(text: str) -> ZarrsmithError:
    """The exception for the library's report of an error."""
    report = json.loads(text)
    classes: list[type[ZarrsmithError]] = [UsageError, SourceError, UnsupportedError, BudgetError, DestinationError]
    classes += [StorageError, NotFoundError, VerificationError]
    error = next((it for it in classes if it.kind == report["kind"]), ZarrsmithError)(report["error"])
    error.file, error.variable = report["file"], report["variable"]
    return error
