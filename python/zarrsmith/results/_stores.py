"""The results of checking, changing, comparing and copying stores."""

from dataclasses import dataclass, field
from typing import Any, Literal

from zarrsmith.results._base import Result, Shape, Table
from zarrsmith.results._conversion import Committed, Loss, References, Traffic


@dataclass(frozen=True)
class Manifest(Result):
    """The manifest that a store was given."""

    store: str
    hash: str
    arrays: int
    objects: int
    stored_bytes: int
    icechunk: Committed | None


@dataclass(frozen=True)
class Fault(Result):
    """An object that is not as the manifest has it."""

    key: str
    kind: Literal["missing", "damaged", "stray"]
    detail: str | None


@dataclass(frozen=True)
class ManifestCheck(Result):
    """A store beside its manifest. It is true if the store is intact."""

    intact: bool
    hashed: bool
    unfinished: str | None
    arrays: int
    objects: int
    stored_bytes: int
    fault_count: int
    faults: Table[Fault]
    edited: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.intact


@dataclass(frozen=True)
class Rewrite(Result):
    """How much a change has written."""

    candidate_chunks: int
    dirty_chunks: int
    total_chunks: int
    written_objects: int
    written_bytes: int


@dataclass(frozen=True)
class ChangedArray(Rewrite):
    """What changed in one array. `region` has a start and a stop for each axis."""

    path: str
    shape: Shape
    region: tuple[Shape, ...]


@dataclass(frozen=True)
class Update(Rewrite):
    """What an update did."""

    destination: str
    dry_run: bool
    arrays: Table[ChangedArray] = field(repr=False)
    precision: Table[Loss]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    seconds: float
    fetched: Traffic | None
    icechunk: Committed | None


@dataclass(frozen=True)
class Append(Update):
    """What an append did. `length` is that of `dimension` afterwards."""

    dimension: str
    appended_steps: int
    skipped_steps: int
    filled_steps: int
    replaced_steps: int
    blank_steps: int
    added_variables: tuple[str, ...]
    length: int
    references: References | None


@dataclass(frozen=True)
class MetadataChange(Result):
    """A node, or one field of its metadata, that differs."""

    path: str
    field: str | None
    kind: Literal["changed", "added", "removed"]
    before: Any
    after: Any


@dataclass(frozen=True)
class ChunkChanges(Result):
    """The chunks of one array that differ. `mismatch` names what keeps them from being compared."""

    path: str
    mismatch: str | None
    changed_chunks: int
    total_chunks: int
    ranges: list[dict[str, Any]]


@dataclass(frozen=True)
class Diff(Result):
    """How two stores differ."""

    equal: bool
    metadata: Table[MetadataChange]
    arrays: Table[ChunkChanges]


@dataclass(frozen=True)
class Sync(Result):
    """What a sync did."""

    up_to_date: bool
    copied_objects: int
    copied_bytes: int
    deleted_objects: int
    seconds: float


@dataclass(frozen=True)
class Commit(Result):
    """One snapshot of an Icechunk repository. `time` is in the form of RFC 3339."""

    snapshot: str
    time: str
    message: str
    branches: tuple[str, ...]
    tags: tuple[str, ...]
    metadata: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class History(Result):
    """The commits of a repository, newest first."""

    repository: str
    commits: Table[Commit]


@dataclass(frozen=True)
class Reset(Result):
    """Where a branch stands, and where it stood. `previous` is None for a new branch."""

    repository: str
    branch: str
    snapshot: str
    previous: str | None
