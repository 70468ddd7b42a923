"""The results of describing, converting and verifying."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from zarrsmith.results._base import Result, Shape, Table


@dataclass(frozen=True)
class Finding(Result):
    """Something about one variable."""

    path: str
    reason: str


@dataclass(frozen=True)
class Loss(Result):
    """What rounding has cost one array."""

    path: str
    kept_bits: int | None
    step: float | None
    values: int
    complete: bool
    max_abs_error: float
    max_rel_error: float
    rms_error: float


@dataclass(frozen=True)
class Traffic(Result):
    """What was fetched from remote sources."""

    requests: int
    bytes: int


@dataclass(frozen=True)
class Committed(Result):
    """Where a change has left a branch of an Icechunk repository. `committed` is false if nothing changed."""

    branch: str
    snapshot: str
    committed: bool


@dataclass(frozen=True)
class StoredValues(Finding):
    """The values of one array that references could not point to, and why. `bytes` is without compression."""

    bytes: int


@dataclass(frozen=True)
class References(Result):
    """What virtual references point to, and what they store. `python` has the lines that open them."""

    form: Literal["json", "parquet", "icechunk"]
    files: int
    referenced_chunks: int
    referenced_bytes: int
    stored: Table[StoredValues]
    python: str


@dataclass(frozen=True)
class Array(Result):
    """One array of a source or a store. `bytes` is its size without compression."""

    path: str
    dtype: str
    dimensions: tuple[str, ...]
    shape: Shape
    chunks: Shape | None
    shards: Shape | None
    objects: int
    bytes: int
    stored_bytes: int | None
    reader: Literal["parallel", "library"]


@dataclass(frozen=True)
class InspectedArray(Array):
    """An array as it was found."""

    unlimited: tuple[str, ...]
    storage: str
    filters: tuple[str, ...]
    attributes: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Group(Result):
    """A group. The root's path is empty."""

    path: str
    attributes: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Extent(Result):
    """The first and last value of a dimension's coordinate, as messages show them."""

    path: str
    dimension: str
    length: int
    first: str
    last: str
    units: str | None


@dataclass(frozen=True)
class Inspection(Result):
    """What a source holds."""

    source: str
    format: str
    groups: Table[Group]
    arrays: Table[InspectedArray]
    coordinates: Table[Extent]
    unsupported: Table[Finding]
    fetched: Traffic | None


@dataclass(frozen=True)
class ConvertedArray(Array):
    """An array as it was written."""

    codec: str
    passes: int
    reader_reason: str | None
    copied: bool
    copy_obstacle: str | None


@dataclass(frozen=True)
class Conversion(Result):
    """What a conversion did, or in a dry run would do."""

    sources: tuple[str, ...] = field(repr=False)
    destination: str
    zarr_format: int
    dry_run: bool
    verified: bool
    arrays: Table[ConvertedArray] = field(repr=False)
    precision: Table[Loss]
    coordinates: Table[Extent] = field(repr=False)
    skipped: Table[Finding]
    warnings: tuple[str, ...]
    bytes: int
    stored_bytes: int | None
    objects: int
    resumed_objects: int
    passes: int
    scratch_bytes: int
    seconds: float
    threads: int
    memory_budget_bytes: int
    planned_memory_bytes: int
    peak_memory_bytes: int
    fetched: Traffic | None
    references: References | None
    icechunk: Committed | None


@dataclass(frozen=True)
class Stage(Result):
    """One stage of a plan. More parts than `tasks` do not help."""

    tasks: int
    bytes: int


@dataclass(frozen=True)
class Plan(Conversion):
    """A conversion that is planned for many processes. Memory and threads are those of each."""

    plan: Path
    slurm_script: Path | None
    parts: int
    stages: Table[Stage]


@dataclass(frozen=True)
class Part(Result):
    """What one part of a plan did."""

    stage: int
    part: str
    already_done: bool
    tasks: int
    bytes: int
    seconds: float
    peak_memory_bytes: int
    fetched: Traffic | None


@dataclass(frozen=True)
class Difference(Result):
    """One way in which a store differs from its source."""

    path: str
    detail: str


@dataclass(frozen=True)
class Verification(Result):
    """A store beside its source. It is true if they are equal."""

    equal: bool
    arrays: int
    values: int
    differences: Table[Difference]
    precision: Table[Loss]
    fetched: Traffic | None

    def __bool__(self) -> bool:
        return self.equal


@dataclass(frozen=True)
class ReferenceCheck(Result):
    """Virtual references beside the files that they point to. It is true if none has moved or changed."""

    intact: bool
    files: int
    files_without_version: int
    faults: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.intact
