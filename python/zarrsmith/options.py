"""The keywords of each function, for editors and type checkers. `zarrsmith COMMAND --help` explains them.

Any option also takes the text that the command does. None leaves an option at its default.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

Location: TypeAlias = str | PathLike[str]
"""A path or a URL."""
Size: TypeAlias = int | str
"""Bytes, or a text such as "512MiB"."""
Names: TypeAlias = str | Sequence[str]
Extent: TypeAlias = int | str | Sequence[int] | None
"""A length, -1 or None for the whole axis, "month" or the like, or uneven lengths."""
Shape: TypeAlias = str | Sequence[Extent] | Mapping[str, Extent]
Shapes: TypeAlias = Shape | Mapping[str, Shape | Extent] | Sequence[Shape]
"""`{"time": 96}`, `(96, 32, 32)`, `{"t2m": {"time": 96}}`, `{"t2m:": (96, 32, 32)}`, or a list of those."""
Ranges: TypeAlias = Names | Mapping[str, int | slice | range | tuple[int | None, int | None]]
"""Indices by dimension: `{"time": slice(0, 24)}`."""
Budget: TypeAlias = str | Mapping[str, float]
"""`"abs=0.01"` or `{"abs": 0.01}`."""


class BucketOptions(TypedDict, total=False):
    """How buckets are reached, besides `storage_options`."""

    endpoint: str | None
    anonymous: bool
    source_endpoint: str | None
    source_anonymous: bool
    machine_identity: bool
    max_requests: int | None
    retries: int | None


class InputOptions(BucketOptions, total=False):
    """What to take of the sources, how to change each file, and how to join them."""

    vars: Names | None
    drop: Names | None
    group: str | None
    select: Ranges | None
    allow_outside: bool
    ignore_manifest: bool
    """Read a Zarr source as it is, although another tool has changed it since its manifest was written."""
    rename: Names | Mapping[str, str] | None
    """`{"valid_time": "time"}`: a variable, a dimension or both, in every file that has it."""
    attr: Names | Mapping[str, Any] | None
    """`{"title": "Rain", "sst": {"units": "K"}}` or `{"sst:units": "K"}`. None removes an attribute."""
    unpack: Names | Mapping[str, str] | None
    """`"float32"` or `{"t2m": "float64"}`: store packed integers as floats."""
    label: Names | Mapping[str, str] | None
    """`{"time": "date:%Y%m%d"}`: each file's place along a dimension. Also `attr:`, `var:`, `regex:` and `number:`."""
    wrap_lon: Literal[180, 360] | None
    """Longitudes from -180 or from 0, with the data rolled to match."""
    sel: Names | Mapping[str, Any] | None
    """By coordinate value: `{"lat": slice(30, 60), "time": "2020-01", "level": [500, 850]}`. Both ends count."""
    concat: Names | None
    """The dimensions to join along, which may be new: `"time"` or `["member", "time"]`."""
    pad: Names | None
    """Dimensions in whose length the files may differ. The rest is missing."""
    every: str | None
    """`"1d"`, `"6h"`, `"30min"`, `"1month"` or `"1year"`: a regular time axis, with a missing step for each gap."""
    overlap: Literal["refuse", "first", "last"] | None
    tolerance: float | None
    fill_missing: bool
    download_cache: Size | None


class ResourceOptions(TypedDict, total=False):
    """What a call may take. `memory` bounds what it adds to the interpreter's own."""

    memory: Size | None
    threads: int | None
    scratch: Location | None
    chunk_cache: Size | None


class StoreOptions(BucketOptions, ResourceOptions, total=False):
    """For `diff`."""


class VerifyOptions(InputOptions, ResourceOptions, total=False):
    """For `verify`."""


class ConvertOptions(VerifyOptions, total=False):
    """For `convert`."""

    zarr_format: Literal[2, 3] | None
    chunks: Shapes | None
    shards: Shapes | None
    codec: str | None
    shuffle: Literal["byte", "bit", "none"] | None
    axes: str | Mapping[str, str] | None
    precision: Budget | Mapping[str, Budget] | Sequence[Budget] | None
    pyramid: int | Literal["auto"] | None
    tile: Literal[256, 512] | None
    resampling: Names | Mapping[str, str] | None
    hash: Literal["blake3", "sha256"] | None
    reader: Literal["auto", "library"] | None
    overwrite: bool
    resume: bool
    skip_unsupported: bool
    dry_run: bool
    verify: bool
    no_sync: bool


class EditOptions(VerifyOptions, total=False):
    """What `append` and `update` share."""

    reader: Literal["auto", "library"] | None
    dry_run: bool
    reread: bool
    """Compare every file with the store, also those that it has taken before and that have not changed since."""
    abandon: bool
    no_sync: bool


class AppendOptions(EditOptions, total=False):
    """For `append`."""

    replace: bool
    """Also replace the steps that the store has with other values."""
    allow_repeats: bool
    """Where steps have no label, append files even if the store has files of their names."""


class UpdateOptions(EditOptions, total=False):
    """For `update`."""

    region: Ranges | None
    """Only these indices of the store. Without it, the coordinates of the source say where its values go."""


class SyncOptions(StoreOptions, total=False):
    """For `sync`."""

    overwrite: bool
    """Also delete arrays, shorten axes, and replace arrays whose grid, codec, type or hash differs."""
    ignore_manifest: bool
    """Read a Zarr source as it is, although another tool has changed it since its manifest was written."""
    dry_run: bool
    verify: bool
    no_sync: bool


class AdviseOptions(InputOptions, total=False):
    """For `advise`."""

    mix: str | Mapping[str, float] | None
    var: str | None
    max_objects: int | None
    zarr_format: Literal[2, 3] | None
    codec: Names | None
    dest: Location | None
    scratch: Location | None
    axes: str | Mapping[str, str] | None
    storage: str | None
    first_byte_ms: float | None
    connection_mb_s: float | None
    concurrency: int | None


class BenchOptions(VerifyOptions, total=False):
    """For `bench`. Each of `layout` is a shape, or `{"chunks": ..., "shards": ...}`."""

    var: str | None
    layout: Shape | Sequence[Shape | Mapping[str, Shape]] | None
    workload: Names | None
    codec: Names | None
    shuffle: Literal["byte", "bit", "none"] | None
    zarr_format: int | Sequence[int] | None
    precision: Budget | Sequence[Budget] | None
    with_source: bool
    axes: str | Mapping[str, str] | None
    storage: Names | None
    cache: Names | None
    positions: int | None
    repeats: int | None
    seconds_per_workload: float | None
    seed: int | None
    stores: Location | None
    disk_budget: Size | None
    published: Location | None
    resume: bool
    overwrite: bool
