"""Calibrates what each client spends on a query, a chunk, a shard and a request, and rewrites the shipped costs.

`advise` and `--chunks auto` go by them, so build again afterwards.
"""

import csv
import json
import math
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
from scipy.optimize import nnls

from timing import BINARY, DATA, ROOT, generated, publish, run, table

CLIENTS = ["xarray", "dask", "zarr", "tensorstore", "native"]
# These spread all their work over the cores. The others spread only the decoding.
THREADED = {"tensorstore", "native"}
CORES = len(os.sched_getaffinity(0))
SHIPPED = ROOT / "converter/src/layout/clients/calibrated.rs"
SHAPE, ELEMENT_BYTES = (128, 480, 960), 4
# Each workload's box. None straddles a boundary that its size does not force.
BOXES = {
    "timeseries": (128, 1, 1),
    "map": (1, 480, 960),
    "time=0,lat=0,lon=0": (1, 1, 1),
    "time=0:8,lat=0:240,lon=0:960": (8, 240, 960),
}
PLAIN = ["4x60x60", "4x120x120", "8x160x160", "8x240x240", "16x240x240"]
SHARDED = ["4x60x60/8x120x120", "4x60x60/64x480x960", "4x120x120/128x480x960", "8x160x160/16x320x320"]


@dataclass(frozen=True)
class Timing:
    """One workload on one layout. Where work is spread over the cores, the counts are those of the busiest core."""

    seconds: float
    is_on_disk: bool
    chunks: int
    shards: int
    decoded_bytes: int
    wanted_bytes: int


def timing(row: dict[str, str]) -> Timing:
    box = BOXES[row["workload"]]
    chunk, *shard = ([int(it) for it in shape.split("x")] for shape in row["layout"].split("/"))

    def touched(cell: Sequence[int]) -> int:
        return math.prod(math.ceil(length / size) for length, size in zip(box, cell, strict=True))

    workers = CORES if row["client"] in THREADED else 1
    return Timing(
        seconds=float(row["latency_ms"]) / 1e3,
        is_on_disk=row["storage"] == "disk",
        chunks=math.ceil(touched(chunk) / workers),
        shards=math.ceil(touched(shard[0]) / workers) if shard else 0,
        decoded_bytes=math.ceil(touched(chunk) / CORES) * math.prod(chunk) * ELEMENT_BYTES,
        wanted_bytes=math.prod(box) * ELEMENT_BYTES,
    )


def measure(source: str, layouts: Sequence[str], storage: str) -> dict[str, list[Timing]]:
    """By client. The storage `near` is the simulated network without its waits."""
    study, out = DATA / "costs.toml", DATA / "costs"
    study.write_text(
        f"version = 1\nclients = {json.dumps(CLIENTS)}\nstorages = [{json.dumps(storage)}]\n"
        "seconds_per_workload = 0.4\nmin_samples = 5\n"
        "[models.near]\nfirst_byte_ms = 0\nconnection_mb_s = 1e6\n"
        f"[[dataset]]\nsource = {json.dumps(source)}\n"
        f"layouts = {json.dumps(layouts)}\nworkloads = {json.dumps(list(BOXES))}\n"
    )
    run(BINARY, "bench", study, "--python", sys.executable, "--out", out, "--overwrite", "--quiet")
    with open(out / "reads.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    shutil.rmtree(out)
    return {client: [timing(row) for row in rows if row["client"] == client] for client in CLIENTS}


def fit(
    timings: Sequence[Timing], counts: Callable[[Timing], Sequence[int]], known: Callable[[Timing], float]
) -> list[float]:
    """The cost of each count, none below zero, that explains what is not `known` with the least relative error."""
    matrix = np.array([np.array(counts(it)) / it.seconds for it in timings])
    scale = matrix.max(axis=0)
    costs, _ = nnls(matrix / scale, [1 - known(it) / it.seconds for it in timings])
    return [float(it) for it in costs / scale]


def calibrate(timings: Sequence[Timing], codec_byte: float) -> tuple[dict[str, float], float]:
    """One client's costs, and the median of their relative errors."""
    plain = [it for it in timings if it.is_on_disk and not it.shards]
    query, chunk, byte, wanted = fit(plain, lambda it: [1, it.chunks, it.decoded_bytes, it.wanted_bytes], lambda _: 0)

    def common(it: Timing) -> float:
        return query + byte * it.decoded_bytes + wanted * it.wanted_bytes

    shard, inner = fit([it for it in timings if it.shards], lambda it: [it.shards, it.chunks], common)

    def on_disk(it: Timing) -> float:
        return common(it) + shard * it.shards + (inner if it.shards else chunk) * it.chunks

    (request,) = fit([it for it in timings if not it.is_on_disk], lambda it: [it.chunks], on_disk)
    errors = [abs((on_disk(it) + (0 if it.is_on_disk else request * it.chunks)) / it.seconds - 1) for it in timings]
    costs = {"query": query, "chunk": chunk, "shard": shard, "chunk_in_shard": inner, "request": request}
    return costs | {"decoded_byte": max(byte - codec_byte, 0), "wanted_byte": wanted}, statistics.median(errors)


def ship(costs: dict[str, dict[str, float]]) -> None:
    lines = ["//! Written by `./just measure costs`. `results/costs.md` names the machine and the packages.", ""]
    lines += ["use super::ClientCosts;", "", "impl ClientCosts {"]
    for client, fields in costs.items():
        lines += [f"    pub const {client.upper()}: Self = Self {{"]
        lines += [f"        {name}: {seconds:.1e},".replace("e+00", "") for name, seconds in fields.items()]
        lines += ["    };"]
    SHIPPED.write_text("\n".join([*lines, "}", ""]))


def main() -> None:
    source = generated("nguyen", "costs.nc", "--shape", "x".join(map(str, SHAPE)))
    codecs = run(BINARY, "advise", source, "--no-python", "--codec", "blosc-zstd:1", "--json").report["codecs"]
    on_disk, near = measure(str(source), PLAIN + SHARDED, "disk"), measure(str(source), PLAIN[:3], "near")
    found = {it: calibrate(on_disk[it] + near[it], 1e-6 / codecs[0]["decode_mb_s"]) for it in CLIENTS}
    ship({client: costs for client, (costs, _) in found.items()})
    rows = [
        [client, *(f"{it * (1e9 if name.endswith('byte') else 1e3):.2g}" for name, it in costs.items()), f"{error:.0%}"]
        for client, (costs, error) in found.items()
    ]
    versions = ", ".join(f"{it} {version(it)}" for it in CLIENTS if it != "native")
    header = ["Client", "Query", "Chunk", "Shard", "Chunk in a shard", "Request", "MB decoded", "MB wanted", "Error"]
    publish(
        "costs",
        "What each client spends",
        f"These are the costs that `advise` and `--chunks auto` go by, in milliseconds, with {versions}. They are "
        f"fitted to the median times of {len(BOXES)} queries on {len(PLAIN + SHARDED)} layouts with chunks of 58 kB to "
        "3.7 MB. A request's cost is what HTTP adds to a read from the disk, without the network's waits. That of "
        f"decoding is beyond the codec's own, which took {1e3 / codecs[0]['decode_mb_s']:.2g} ms for a megabyte. The "
        "error is the median difference between a fitted and a measured time.",
        table(header, rows),
    )


if __name__ == "__main__":
    main()
