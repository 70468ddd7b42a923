"""The results of advising on layouts and of measuring them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from zarrsmith.results._base import Result, Shape, Table

if TYPE_CHECKING:
    import pandas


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
    usd_per_month: float | None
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
class TwoStores(Result):
    """Two stores that together serve the mix far better than one. `layouts` are places in the advice's."""

    layouts: tuple[int, ...]
    latency_ms: float
    stored_bytes: int
    usd_per_month: float | None


@dataclass(frozen=True)
class Advice(Result):
    """The layout to choose. `layouts` starts with it. With `modelled`, times include an object store's model.

    `measured` says whether `client` itself was timed. `shuts_out` names the readers that cannot open the store.
    """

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
    client: str
    client_version: str | None
    measured: bool
    queries_per_month: float | None
    auto_is_enough: bool
    shuts_out: tuple[str, ...]
    two_stores: TwoStores | None
    remarks: tuple[str, ...]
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
