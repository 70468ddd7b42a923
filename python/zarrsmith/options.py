"""The keywords of each function, with their types and meanings. `help(zarrsmith.convert)` lists them too.

Any option also takes the text that the command does. None leaves an option at its default.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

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

_Axes: TypeAlias = Annotated[
    str | Mapping[str, str] | None,
    "Which dimension is which, where the metadata does not say: `{'time': 'step', 'y': 'row', 'x': 'col'}`.",
]
_Hash: TypeAlias = Annotated[
    Literal["blake3", "sha256"] | None, "The manifest's hash of each chunk: 'blake3' (the default) or 'sha256'."
]
_NoSync: TypeAlias = Annotated[bool, "Do not wait for the disk. A power cut soon after can then damage the store."]
_Python: TypeAlias = Annotated[Location | None, "The Python in which clients run. The default is this interpreter."]
_Reader: TypeAlias = Annotated[
    Literal["auto", "library"] | None,
    "'library' has HDF5 or netCDF-C read every array, which is slower than 'auto' and gives the same bytes.",
]
_Shuffle: TypeAlias = Annotated[
    Literal["byte", "bit", "none"] | None, "Blosc's shuffle: 'byte' (the default), 'bit' or 'none'."
]


class BucketOptions(TypedDict, total=False):
    """How buckets are reached, besides `storage_options`."""

    endpoint: Annotated[str | None, "A server that takes the cloud's place, as in 'http://localhost:9000'."]
    anonymous: Annotated[bool, "Send no credentials, for public data."]
    profile: Annotated[str | None, "The AWS profile to use. The default is that of `AWS_PROFILE`."]
    bearer: Annotated[
        Names | Mapping[str, str] | None,
        "For each web server, the environment variable that holds its token: `{'example.org': 'MY_TOKEN'}`.",
    ]
    source_endpoint: Annotated[str | None, "`endpoint` for the sources alone, or for the first of two stores."]
    source_anonymous: Annotated[bool, "`anonymous` for the sources alone, or for the first of two stores."]
    source_profile: Annotated[str | None, "`profile` for the sources alone, or for the first of two stores."]
    forbidden_is_absent: Annotated[
        bool, "Read a source's chunks that are refused with 403 as absent. For buckets that you may read, but not list."
    ]
    machine_identity: Annotated[bool, "Without other credentials, use the role of the cloud machine that this runs on."]
    max_requests: Annotated[int | None, "Requests under way at once, to each bucket. The default is 64."]
    retries: Annotated[int | None, "How often to repeat a request after a fault that may pass. The default is 8."]


class InputOptions(BucketOptions, total=False):
    """What to take of the sources, how to change each file, and how to join them."""

    vars: Annotated[Names | None, "Only these variables or groups, with the coordinates that they need."]
    drop: Annotated[Names | None, "Leave out these variables or groups."]
    group: Annotated[str | None, "Only this group, which becomes the root."]
    sel: Annotated[
        Names | Mapping[str, Any] | None,
        "Only these coordinate values: `{'lat': slice(30, 60), 'time': '2020-01', 'level': [500, 850]}`. A slice or "
        "a tuple is a range, of which both ends count. Dates may be texts, `datetime` or `datetime64`.",
    ]
    select: Annotated[Ranges | None, "Only these indices: `{'time': slice(0, 24), 'lat': 5, 'lon': (10, 20)}`."]
    concat: Annotated[
        Names | None,
        "Join files along these dimensions: 'time' or `['member', 'time']`. Each is a `label`, a dimension, a "
        "variable of one value, a global attribute, or new. The default is the unlimited or time dimension.",
    ]
    label: Annotated[
        Names | Mapping[str, str] | None,
        "Each file's place along a dimension, as in `{'time': 'date:%Y%m%d'}`. It comes from 'attr:NAME', "
        "'var:NAME', or from the path by 'date:FORMAT', 'regex:PATTERN' or 'number:PATTERN'.",
    ]
    pad: Annotated[Names | None, "Dimensions in whose length the files may differ. The rest is missing."]
    every: Annotated[
        str | None, "Make the time axis regular, with a missing step for each gap: '1d', '6h', '30min', '1month'."
    ]
    overlap: Annotated[
        Literal["refuse", "first", "last"] | None,
        "For steps that repeat: 'refuse' (the default), or keep that of the file which starts 'first' or 'last'.",
    ]
    tolerance: Annotated[float | None, "How far a coordinate may lie from the first file's, in its own units."]
    fill_missing: Annotated[bool, "Mark a variable as missing at the steps for which no file has it."]
    rename: Annotated[
        Names | Mapping[str, str] | None,
        "Rename a variable, a dimension or both, in every file that has it: `{'valid_time': 'time'}`.",
    ]
    attr: Annotated[
        Names | Mapping[str, Any] | None,
        "Set attributes: `{'title': 'Rain', 'sst': {'units': 'K'}}` or `{'sst:units': 'K'}`. A value keeps its type, "
        "and None removes the attribute.",
    ]
    unpack: Annotated[
        Names | Mapping[str, str] | None, "Store packed integers as floats: 'float32' or `{'t2m': 'float64'}`."
    ]
    wrap_lon: Annotated[
        Literal[180, 360] | None, "Longitudes from -180 (180) or from 0 (360), with the data rolled to match."
    ]
    at: Annotated[str | None, "The branch, tag or snapshot of an Icechunk repository to read. The default is main."]
    allow_outside: Annotated[
        bool, "Follow external links, external storage, virtual datasets and references out of the source's folder."
    ]
    allow_location: Annotated[
        Location | Sequence[Location] | None, "Let references reach these folders or URLs, besides their own folder."
    ]
    ignore_manifest: Annotated[
        bool, "Read a Zarr source that another tool has changed, or a referenced file that has changed, as it is."
    ]
    download_cache: Annotated[
        Size | None, "Disk space for copies of remote and unpacked files. The default is half of what is free."
    ]


class ResourceOptions(TypedDict, total=False):
    """What a call may take from the machine."""

    memory: Annotated[
        Size | None,
        "The most that the call may add to the interpreter's memory, in bytes or as in '2GB'. The default is half of "
        "the machine or cgroup.",
    ]
    threads: Annotated[int | None, "From 1 to 1024. The default is one a core, and more for object storage."]
    scratch: Annotated[
        Location | None,
        "A folder for data between passes; `convert` and `plan` also take a bucket. The default is the destination's "
        "disk, or the temporary folder.",
    ]
    chunk_cache: Annotated[Size | None, "The size of HDF5's chunk cache, for the arrays that HDF5 reads."]


class StoreOptions(BucketOptions, ResourceOptions, total=False):
    """What the functions on whole stores share."""


class DiffOptions(StoreOptions, total=False):
    """For `diff`."""

    at: Annotated[Names | None, "The branch, tag or snapshot of the first repository, or a pair of them for both."]
    allow_outside: Annotated[bool, "Follow a repository's virtual references out of its folder."]
    allow_location: Annotated[Location | Sequence[Location] | None, "Let references reach these folders or URLs."]


class CommitOptions(TypedDict, total=False):
    """The commit that a change to an Icechunk repository makes."""

    branch: Annotated[str | None, "The branch of an Icechunk repository to commit to. The default is main."]
    message: Annotated[str | None, "The commit's message. The default names the sources."]


class VerifyOptions(InputOptions, ResourceOptions, total=False):
    """For `verify`."""


class ReferenceOptions(TypedDict, total=False):
    """How `convert` and `append` point to the sources' chunks."""

    virtual: Annotated[
        bool,
        "Point to the sources' chunks instead of copying them: in Icechunk, or as kerchunk references where the "
        "destination ends in '.json' or '.parq'.",
    ]
    virtual_prefix: Annotated[
        Names | Mapping[str, str] | None,
        "Replace the start of each source's location in references: `{'/data': 'https://example.org/data'}`.",
    ]


class ConvertOptions(CommitOptions, ReferenceOptions, VerifyOptions, total=False):
    """For `convert` and `plan`."""

    chunks: Annotated[
        Shapes | None,
        "The chunk shape: 'auto' (the default), 'source', `{'time': 96, 'lat': -1}` or `(96, 32, 32)`. -1 is a whole "
        "axis. For one variable, `{'t2m': {'time': 96}}` or `{'t2m:': (96, 32, 32)}`. Uneven chunks, which few "
        "readers open, are `{'time': 'month'}`, `{'time': [31, 28]}` or Dask's tuple of tuples. A list of texts or "
        "dictionaries gives several shapes.",
    ]
    shards: Annotated[
        Shapes | None,
        "Pack chunks into larger files: 'none' (the default), 'auto', 'source', or a shape as for `chunks`.",
    ]
    codec: Annotated[
        str | None,
        "The compressor and its level: 'blosc-zstd:1' (the default), 'blosc-lz4:5', 'zstd:3', 'gzip:4' or 'none'. "
        "'source', with `chunks='source'`, copies chunks without decoding them.",
    ]
    shuffle: _Shuffle
    zarr_format: Annotated[Literal[2, 3] | None, "3 (the default), or 2 for older readers."]
    precision: Annotated[
        Budget | Mapping[str, Budget] | Sequence[Budget] | None,
        "Round floats: `{'abs': 0.01}` or `{'rel': 0.001}` (the largest error), `{'bits': 10}` (mantissa bits kept), "
        "or `{'t2m': {'abs': 0.01}}` for one variable. The default is lossless.",
    ]
    axes: _Axes
    pyramid: Annotated[
        int | Literal["auto"] | None,
        "Write so many levels as groups 0, 1, ..., each with half the rows and columns of the one before. 'auto' "
        "goes on until the map fits one tile.",
    ]
    tile: Annotated[Literal[256, 512] | None, "The side of a pyramid's chunks: 256 or 512 (the default)."]
    resampling: Annotated[
        Names | Mapping[str, str] | None,
        "How a pyramid's levels are made: 'mean', 'mode', 'nearest', 'sum', or `{'landcover': 'mode'}`. The default "
        "follows from the metadata.",
    ]
    icechunk: Annotated[bool, "Make an Icechunk repository. One that exists is known by its content."]
    verify: Annotated[bool, "Compare every value and attribute with the source afterwards."]
    dry_run: Annotated[bool, "Report the layout, objects and memory, and write nothing."]
    resume: Annotated[bool, "Finish an interrupted conversion. With nothing at the destination it starts afresh."]
    overwrite: Annotated[bool, "Replace a Zarr store, once the new one is complete."]
    skip_unsupported: Annotated[bool, "Leave out variables that have no Zarr form, and record that in the store."]
    hash: _Hash
    reader: _Reader
    no_sync: _NoSync


class PlanOptions(ConvertOptions, total=False):
    """For `plan`."""

    parts: Annotated[int | None, "How many parts each stage is to have. The default is one for 16 GiB, from 4 to 1000."]


class EditOptions(CommitOptions, VerifyOptions, total=False):
    """What `append` and `update` share."""

    dry_run: Annotated[bool, "Make every check and report what would change, and write nothing."]
    reread: Annotated[
        bool, "Compare every file with the store, also those that it has taken before and that have not changed since."
    ]
    abandon: Annotated[bool, "Give up an unfinished append or update that this call does not cover."]
    reader: _Reader
    no_sync: _NoSync


class AppendOptions(ReferenceOptions, EditOptions, total=False):
    """For `append`."""

    replace: Annotated[bool, "Also replace the steps that the store has with other values."]
    allow_repeats: Annotated[
        bool, "Where steps have no label, append files even if the store has files of their names."
    ]


class UpdateOptions(EditOptions, total=False):
    """For `update`."""

    region: Annotated[
        Ranges | None,
        "Only these indices of the store: `{'y': slice(600, 640)}`. Without it, the coordinates of the source say "
        "where its values go.",
    ]


class SyncOptions(StoreOptions, total=False):
    """For `sync`."""

    dry_run: Annotated[bool, "Count what would be copied and deleted, and write nothing."]
    verify: Annotated[
        bool, "Hash every object of both stores, also those unchanged since the last check, and mend the destination."
    ]
    overwrite: Annotated[
        bool, "Also delete arrays, shorten axes, and replace arrays whose grid, codec, type or hash differs."
    ]
    ignore_manifest: Annotated[
        bool, "Copy the store as it is, although another tool has changed it since its manifest was written."
    ]
    no_sync: _NoSync


class ManifestOptions(CommitOptions, StoreOptions, total=False):
    """For `manifest`."""

    overwrite: Annotated[bool, "Replace the manifest, accepting whatever the store holds."]
    hash: _Hash
    no_sync: _NoSync


class AdviseOptions(InputOptions, total=False):
    """For `advise`."""

    mix: Annotated[
        str | Mapping[str, float] | None,
        "How often each workload runs: `{'timeseries': 3, 'map': 1}`. `zarrsmith advise --help` lists the workloads. "
        "The default is as many series as maps, or tiles without a time axis.",
    ]
    client: Annotated[
        str | None, "Who will read: 'xarray' (without Dask; the default), 'dask', 'zarr', 'tensorstore' or 'native'."
    ]
    python: _Python
    no_python: Annotated[bool, "Start no Python, and estimate the client's times from the costs that zarrsmith ships."]
    queries_per_month: Annotated[
        float | None, "For the cost in dollars a month in an object store. The default is a million."
    ]
    var: Annotated[str | None, "The variable to advise on. The default is the largest."]
    max_objects: Annotated[int | None, "The most chunk or shard files that the variable may have."]
    zarr_format: Annotated[Literal[2, 3] | None, "3 (the default), or 2, which has no shards."]
    codec: Annotated[Names | None, "Choose among these codecs only, as in `['zstd:3', 'gzip:4']`."]
    dest: Annotated[Location | None, "The destination to put in the advised command."]
    scratch: Annotated[
        Location | None, "A folder for the sample's stores, best on the disk that will hold the real one."
    ]
    axes: _Axes
    storage: Annotated[str | None, "Where the store will be read: 'disk' (the default), 's3' or 's3-express'."]
    first_byte_ms: Annotated[float | None, "The object store's wait before the first byte, in milliseconds."]
    connection_mb_s: Annotated[float | None, "The speed of one connection to the object store, in MB/s."]
    concurrency: Annotated[int | None, "How many requests a reader has in flight."]


class BenchOptions(VerifyOptions, total=False):
    """For `bench`."""

    var: Annotated[str | None, "The variable to measure. The default is the largest."]
    client: Annotated[
        Names | None,
        "Whose reads are timed: any of 'xarray' (without Dask), 'dask', 'zarr', 'tensorstore' and 'native' (the "
        "default).",
    ]
    python: _Python
    layout: Annotated[
        Shape | Sequence[Shape | Mapping[str, Shape]] | None,
        "The layouts to compare. Each is a shape as for `convert`, or `{'chunks': ..., 'shards': ...}`.",
    ]
    workload: Annotated[
        Names | None, "The queries to time; by default 'timeseries' and 'map'. `zarrsmith bench --help` lists them."
    ]
    codec: Annotated[Names | None, "Try each layout with these codecs. The default is 'blosc-zstd:1'."]
    shuffle: _Shuffle
    zarr_format: Annotated[int | Sequence[int] | None, "Try each layout in these Zarr formats. The default is 3."]
    precision: Annotated[
        Budget | Sequence[Budget] | None, "Try each layout rounded to these budgets: `['lossless', {'abs': 0.01}]`."
    ]
    with_source: Annotated[bool, "Also time the source itself, with three sizes of HDF5's chunk cache."]
    with_references: Annotated[bool, "Also time virtual references to the source."]
    axes: _Axes
    storage: Annotated[Names | None, "Where to read from: any of 'disk' (the default), 's3' and 's3-express'."]
    cache: Annotated[Names | None, "The state of the page cache: 'warm' (the default), 'cold' or both."]
    positions: Annotated[int | None, "At how many places each workload runs."]
    repeats: Annotated[int | None, "How many queries to time for each workload."]
    seconds_per_workload: Annotated[float | None, "Stop repeating a workload after this long."]
    interval: Annotated[float | None, "Sample until the confidence interval is within so many percent of the median."]
    min_samples: Annotated[int | None, "The fewest queries to time for each workload, however long they take."]
    total_seconds: Annotated[float | None, "The time to spend on all queries together."]
    seed: Annotated[int | None, "Decides the places of the queries. The default is 1."]
    stores: Annotated[
        Location | None, "A folder or a bucket for the stores, each of which is removed after use. By default `out`."
    ]
    disk_budget: Annotated[Size | None, "The most that a store may take. The default is the free space."]
    published: Annotated[Location | None, "The measurements of Nguyen et al. (2023) as CSV, to plot ours against."]
    resume: Annotated[bool, "Keep the trials that an earlier run into `out` has finished, as is the default."]
    overwrite: Annotated[bool, "Measure everything again."]
