"""What the functions return. Fields have the names and meanings of the commands' `--json` documents."""

import dataclasses
import types
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

if TYPE_CHECKING:
    import pandas

Row = TypeVar("Row", bound="Result")
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Result:
    """The base of all results. `json` is the whole document, with any fields that the class does not name."""

    json: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """The result that a command's document stands for."""
        kinds = typing.get_type_hints(cls)
        names = [it.name for it in dataclasses.fields(cls) if it.name != "json"]
        return cls(document, **{name: _typed(kinds[name], document[name]) for name in names})


class Table(list[Row]):
    """A list of rows."""

    def to_pandas(self) -> "pandas.DataFrame":
        """A data frame with a column for each field."""
        import pandas

        return pandas.DataFrame([{name: it for name, it in vars(row).items() if name != "json"} for row in self])


def _typed(kind: Any, value: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _typed(inner[0], value)
    if origin in (Table, tuple):
        return origin(_typed(inner[0], item) for item in value)
    if isinstance(kind, type) and issubclass(kind, Result):
        return kind.from_json(value)
    return Path(value) if kind is Path else value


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

    def __bool__(self) -> bool:
        return self.equal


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
class WorkloadCost(Result):
    """What one workload takes in one layout."""

    workload: str
    latency_ms: float
    chunks_touched: float
    requests: float
    amplification: float


@dataclass(frozen=True)
class Candidate(Result):
    """A layout that the advisor measured. `latency_ms` is the mean over the mix."""

    chunks: Shape
    shards: Shape | None
    reason: str
    objects: int
    stored_bytes: int
    latency_ms: float
    cost_usd: float | None
    workloads: Table[WorkloadCost] = field(repr=False)


@dataclass(frozen=True)
class CodecTrial(Result):
    """A codec that the advisor measured."""

    codec: str
    shuffle: str
    stored_bytes: int
    encode_mb_s: float
    decode_mb_s: float


@dataclass(frozen=True)
class Advice(Result):
    """The layout to choose. `layouts` starts with it. With `modelled`, times include an object store's model."""

    variable: str
    variables: tuple[str, ...]
    dimensions: tuple[str, ...]
    zarr_format: int
    chunks: Shape
    shards: Shape | None
    codec: str
    shuffle: str
    objects: int
    modelled: bool
    command: str
    layouts: Table[Candidate] = field(repr=False)
    codecs: Table[CodecTrial] = field(repr=False)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for `convert` that give this layout to `variables`, which share the advised one's grid."""
        names = [f"/{variable}:" for variable in self.variables]
        return {
            "chunks": dict.fromkeys(names, self.chunks),
            "shards": self.shards and dict.fromkeys(names, self.shards),
            "codec": self.codec,
            "shuffle": self.shuffle,
            "zarr_format": self.zarr_format,
        } | ({"skip_unsupported": True} if "--skip-unsupported" in self.json["arguments"] else {})


@dataclass(frozen=True)
class Benchmark(Result):
    """A finished study. `report` is its web page, beside which the tables and plots lie."""

    report: Path
    resumed_trials: int
    noisy_timings: int

    def to_pandas(self, table: Literal["reads", "layouts", "writes"] = "reads") -> "pandas.DataFrame":
        """One of the report's CSV files."""
        import pandas

        return pandas.read_csv(self.report.with_name(f"{table}.csv"), dtype={"chunks": str, "shards": str})
