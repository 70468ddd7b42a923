"""Holds the advisor's choices against measured sweeps of layouts that it has not seen."""

import csv
import itertools
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from timing import BINARY, DATA, generated, publish, run, table

CODEC = ["--codec", "blosc-zstd:1"]
MIXES = [{"timeseries": 3, "map": 1}, {"timeseries": 1, "map": 5}, {"timeseries": 20, "region": 2, "map": 1}]
# By dataset: its shape, and the lengths that the sweep combines along time and along both axes of the map.
SWEEPS = {
    "era5": ("96x361x720", [1, 2, 4, 8, 24], [16, 32, 64, 128]),
    "nguyen": ("720x150x240", [4, 10, 24, 60, 180], [8, 16, 32, 64]),
    "sample": ("240x241x480", [2, 4, 8, 20, 60], [12, 24, 48, 96]),
}


def label(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def text(mix: dict[str, int]) -> str:
    return ",".join(f"{name}={weight}" for name, weight in mix.items())


def sweep(source: Path, layouts: Sequence[str]) -> dict[str, dict[str, float]]:
    """The median milliseconds of each workload in each layout, at other positions than the advisor's."""
    out = DATA / "advisor-sweep"
    method = ["--workload", "timeseries,map,region", "--positions", 15, "--repeats", 60, "--seed", 77]
    layout_options = [f"--layout={layout}" for layout in layouts]
    run(BINARY, "bench", source, *layout_options, *CODEC, *method, "--seconds-per-workload", 0.3, "--out", out, "-q")
    times: dict[str, dict[str, float]] = {}
    with open(out / "reads.csv", newline="") as file:
        for row in csv.DictReader(file):
            times.setdefault(row["layout"], {})[row["workload"]] = float(row["latency_ms"])
    shutil.rmtree(out)
    return times


def main() -> None:
    rows = []
    for name, (shape, steps, sides) in SWEEPS.items():
        source = generated(name, f"advisor-{name}.nc", "--shape", shape)
        answers = [run(BINARY, "advise", source, "--mix", text(mix), *CODEC, "--json").report for mix in MIXES]
        advised = ["/".join(label(it) for it in (answer["chunks"], answer["shards"]) if it) for answer in answers]
        lattice = [label([step, side, side]) for step, side in itertools.product(steps, sides)]
        times = sweep(source, lattice + advised)
        for mix, choice in zip(MIXES, advised, strict=True):
            cost = {layout: sum(mix[it] * ms[it] for it in mix) / sum(mix.values()) for layout, ms in times.items()}
            winner = min(lattice, key=cost.__getitem__)
            figures = [f"{cost[choice]:.2f}", winner, f"{cost[winner]:.2f}", f"{cost[choice] / cost[winner]:.2f}"]
            rows.append([f"{name}, {shape}", f"`{text(mix)}`", choice, *figures])
    large = run(BINARY, "advise", generated("era5", "advisor-large.nc", "--shape", "240x721x1440"), "--json")
    publish(
        "advisor",
        "How good the advisor is",
        "For each dataset, `zarrsmith bench` measures 20 chunk shapes and the advised layouts in one run: on the "
        "local disk, with a warm cache and blosc-zstd:1, at positions that the advisor has not seen. Times are the "
        "mean of the mix, in milliseconds. A ratio below 1 means that the advice beats all 20.",
        table(["Dataset", "Mix", "Advised", "Time", "Best of the sweep", "Time", "Ratio"], rows),
        f"On a variable of {large.report['bytes'] / 1e9:.1f} GB, with all its usual codecs, it answers in "
        f"{large.seconds:.0f} s.",
    )


if __name__ == "__main__":
    main()
