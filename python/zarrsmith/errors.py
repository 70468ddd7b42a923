"""What a call can raise. Messages name the file, the variable and the remedy, as the command's do."""


class ZarrsmithError(Exception):
    """The base of all the others."""


class UsageError(ZarrsmithError, ValueError):
    """The options are malformed, contradict each other, or name something that the source lacks."""


class SourceError(ZarrsmithError):
    """A source is damaged, or does not fit the others."""


class UnsupportedError(SourceError):
    """Some variables have no Zarr form. `skip_unsupported=True` leaves them out."""


class BudgetError(ZarrsmithError):
    """The work does not fit the memory budget or the scratch space. The message says what would do."""


class DestinationError(ZarrsmithError):
    """The destination may not be written: something is there, or another writer is at work."""


class StorageError(ZarrsmithError, OSError):
    """The operating system or the network refused."""


class NotFoundError(StorageError, FileNotFoundError):
    """A file or a bucket does not exist."""


class VerificationError(ZarrsmithError):
    """With `verify=True`, the new store differs from its source."""


class ClusterError(ZarrsmithError):
    """A Dask cluster cannot do the work."""


class ZarrsmithWarning(UserWarning):
    """What the command prints as a warning."""
