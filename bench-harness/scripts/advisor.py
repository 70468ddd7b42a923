"""Holds the advisor's choices against measured sweeps of layouts. With arguments, only for the datasets so named."""

import csv
import itertools
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from timing import BINARY, DATA, generated, publish, run, table

CODEC = ["--codec", "blosc-zstd:1"]
PYTHON = ["--python", sys.executable]
CLIENTS = ["xarray", "dask"]
# So many of a sweep's quickest layouts are timed again, together with the advice.
RUNNERS_UP = 2


@dataclass(frozen=True)
class Case:
    """A dataset of the generator, a mix, and the chunks to sweep. `shards` has further layouts, with shards."""

    shape: str
    mix: dict[str, int]
    chunks: list[str]
    shards: list[str]

    def cost(self, times: dict[str, float]) -> float:
        return sum(weight * times[name] for name, weight in self.mix.items()) / sum(self.mix.values())


def label(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


CASES = {
    "era5": Case(
        "200x361x720",
        {"timeseries": 8, "region": 2, "map": 1},
        [label([steps, *tile]) for steps, tile in itertools.product([10, 25, 50], [(61, 60), (121, 120), (181, 240)])],
        ["10x61x60/200x366x360", "25x121x120/100x363x720"],
    ),
    "glorys": Case(
        "36x24x240x480",
        {"timeseries": 2, "profile": 2, "map": 1},
        [label([*outer, *tile]) for outer in [(3, 3), (6, 6), (12, 8)] for tile in [(60, 60), (120, 120), (240, 240)]],
        ["3x3x60x60/36x24x240x240", "6x6x120x120/36x12x240x480"],
    ),
    "image": Case(
        "9000x9000",
        {"tile:1024": 6, "row": 1},
        ["256x512", "256x2048", "512x512", "512x1024", "512x2048", "1024x1024", "1024x2048", "2048x2048"],
        ["256x512/2048x9216", "512x1024/4096x9216"],
    ),
}


def sweep(source: Path, case: Case, layouts: Iterable[str], *options: object) -> dict[str, dict[str, float]]:
    """The mix's milliseconds by client and layout, at other positions than the advisor's."""
    out = DATA / "advisor-sweep"
    method = ["--workload", ",".join(case.mix), "--positions", 5, "--seed", 77, *CODEC, *PYTHON, *options]
    run(BINARY, "bench", source, *(f"--layout={it}" for it in layouts), *method, "--out", out, "--overwrite", "-q")
    times: dict[str, dict[str, dict[str, float]]] = {}
    with open(out / "reads.csv", newline="") as file:
        for row in csv.DictReader(file):
            of_layout = times.setdefault(row["client"], {}).setdefault(row["layout"], {})
            of_layout[row["workload"]] = float(row["latency_ms"])
    shutil.rmtree(out)
    return {client: {layout: case.cost(it) for layout, it in found.items()} for client, found in times.items()}


def advised(source: Path, case: Case, *options: object) -> str:
    mix = ",".join(f"{name}={weight}" for name, weight in case.mix.items())
    advice = run(BINARY, "advise", source, "--mix", mix, *CODEC, *options, "--json").report
    if not advice["measured"] and "--no-python" not in options:
        raise RuntimeError("the advisor has not timed the client")
    return "/".join(label(it) for it in (advice["chunks"], advice["shards"]) if it)


def judge(source: Path, case: Case, storage: str) -> Iterable[list[str]]:
    """A row for each client. The quickest of many short timings is partly lucky, so the verdict takes new ones."""
    glance = ["--client", ",".join(CLIENTS), "--storage", storage, "--seconds-per-workload", 0.1]
    for client, rough in sweep(source, case, case.chunks + case.shards, *glance).items():
        where = ["--client", client, "--storage", storage]
        timed, estimated = advised(source, case, *where, *PYTHON), advised(source, case, *where, "--no-python")
        plain = sorted(case.chunks, key=rough.__getitem__)[:RUNNERS_UP]
        rivals = [*plain, min(case.shards, key=rough.__getitem__)]
        closely = ["--seconds-per-workload", 0.3, "--min-samples", 5]
        ms = sweep(source, case, dict.fromkeys([timed, estimated, *rivals]), *where, *closely)[client]
        best, least_plain = min(rivals, key=ms.__getitem__), min(ms[it] for it in plain)
        ratios = [ms[timed] / ms[best], ms[estimated] / least_plain, ms[estimated] / ms[best]]
        figures = [timed, f"{ms[timed]:.1f}", best, f"{ms[best]:.1f}", f"{ratios[0]:.2f}"]
        yield [client, storage, *figures, estimated, f"{ratios[1]:.2f} ({ratios[2]:.2f})"]


def main() -> None:
    blocks = []
    header = ["Client", "Storage", "Advised", "Time", "Best of the sweep", "Time", "Ratio", "Without Python", "Ratio"]
    for name in sys.argv[1:] or CASES:
        case = CASES[name]
        source = generated(name, f"advisor-{name}-{case.shape}.nc", "--shape", case.shape)
        mix = ",".join(f"{name}={weight}" for name, weight in case.mix.items())
        rows = [row for storage in ("disk", "s3") for row in judge(source, case, storage)]
        blocks += [f"## {name}, {case.shape}, `{mix}`", table(header, rows)]
    large = run(BINARY, "advise", generated("era5", "advisor-large.nc", "--shape", "240x721x1440"), *PYTHON, "--json")
    publish(
        "advisor",
        "How good the advisor is",
        "For each dataset, `zarrsmith bench` sweeps about ten layouts, two of them with shards, and then times the "
        "quickest again beside the advice. It reads blosc-zstd:1 from a warm disk or behind the simulated network "
        "of `s3`, at positions that the advisor has not seen. Times are the mean of the mix, in milliseconds. A ratio "
        "below 1 means that the advice beats the sweep. The costs were calibrated on another dataset.",
        "Without Python the advisor takes no shards for speed, since only recent releases of the clients gain from "
        "them. That ratio is to the best layout without shards, and the one in brackets is to the best of all.",
        *blocks,
        f"On a variable of {large.report['bytes'] / 1e9:.1f} GB, with all its usual codecs and timing "
        f"{large.report['client_version']}, it answers in {large.seconds:.0f} s.",
    )


if __name__ == "__main__":
    main()
