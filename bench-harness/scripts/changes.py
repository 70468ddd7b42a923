"""Shows that a one-chunk edit and a one-day append cost the same on a store ten times as large."""

import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import netCDF4
import numpy as np

from timing import BINARY, DATA, publish, table

ROWS, COLUMNS = 180, 360
SIZES = (360, 3600)
# One round for each day of a chunk, since an append rewrites what the chunk has already.
ROUNDS = 10
CHUNKS = ["--chunks", f"time={ROUNDS},lat=30,lon=30"]
LAYOUTS = {"chunks": CHUNKS, "shards": [*CHUNKS, "--shards", f"time={ROUNDS},lat=90,lon=180"]}
REGION = "time=100,lat=35:40,lon=35:40"

Cost = tuple[float, int, int]


def write_days(path: Path, days: range) -> Path:
    """A smooth field with noise, a map for each day."""
    field = 280 + 30 * np.outer(np.sin(np.linspace(0, np.pi, ROWS)), np.cos(np.linspace(0, 6, COLUMNS)))
    with netCDF4.Dataset(path, "w") as file:
        for name, length in (("time", None), ("lat", ROWS), ("lon", COLUMNS)):
            file.createDimension(name, length)
        times = file.createVariable("time", "i4", ["time"])
        times.units = "days since 2000-01-01"
        times[:] = np.array(days)
        values = file.createVariable("t2m", "f4", ["time", "lat", "lon"])
        for position, day in enumerate(days):
            values[position] = field + np.random.default_rng(day).normal(0, 0.5, field.shape)
    return path


def write_edit(path: Path) -> Path:
    """Values for REGION that no store has yet."""
    with netCDF4.Dataset(path, "w") as file:
        for name, length in (("time", 1), ("lat", 5), ("lon", 5)):
            file.createDimension(name, length)
        file.createVariable("t2m", "f4", ["time", "lat", "lon"])[:] = np.random.default_rng().normal(280, 9, (1, 5, 5))
    return path


def traffic() -> tuple[int, int]:
    """The bytes that this process and its finished children have read and written."""
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["rchar"]), int(counters["wchar"])


def measure(*command: str | Path) -> Cost:
    """The seconds, bytes read and bytes written of a command that must change something."""
    before, start = traffic(), time.perf_counter()
    output = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE).stdout
    seconds, after = time.perf_counter() - start, traffic()
    assert json.loads(output)["written_objects"] > 0
    return seconds, after[0] - before[0], after[1] - before[1]


def main() -> None:
    folder = DATA / "changes"
    folder.mkdir(parents=True, exist_ok=True)
    stores = {(layout, size): folder / f"{layout}-{size}.zarr" for layout in LAYOUTS for size in SIZES}
    for size in SIZES:
        source = write_days(folder / "days.nc", range(size))
        for layout, options in LAYOUTS.items():
            subprocess.run([BINARY, "convert", source, stores[layout, size], *options, "-q", "--overwrite"], check=True)

    costs: dict[tuple[str, str], dict[int, list[Cost]]] = {}
    for _ in range(ROUNDS):
        for (layout, size), store in stores.items():
            day = json.loads((store / "time/zarr.json").read_text())["shape"][0]
            commands: dict[str, list[str | Path]] = {
                "one-chunk edit": ["update", write_edit(folder / "edit.nc"), store, "--region", REGION],
                "one-day append": ["append", write_days(folder / "day.nc", range(day, day + 1)), store],
            }
            for change, arguments in commands.items():
                costs.setdefault((change, layout), {}).setdefault(size, []).append(measure(BINARY, *arguments))

    rows = []
    for (change, layout), by_size in sorted(costs.items()):
        small, large = ([statistics.median(column) for column in zip(*by_size[size], strict=True)] for size in SIZES)
        pairs = [
            f"{a * scale:,.0f} / {b * scale:,.0f}" for a, b, scale in zip(small, large, (1e3, 1e-3, 1e-3), strict=True)
        ]
        rows.append([change, layout, pairs[0], f"{large[0] / small[0]:.2f}", *pairs[1:]])
    shutil.rmtree(folder)
    publish(
        "changes",
        "What a small change costs",
        f"Medians of {ROUNDS} runs with fsync on, in stores of {SIZES[0]} / {SIZES[1]:,} daily maps of "
        f"{ROWS}x{COLUMNS}. Bytes are counted by Linux, and include the source, the manifest and the metadata.",
        table(["Change", "Layout", "Time, ms", "Ratio", "Read, kB", "Written, kB"], rows),
    )


if __name__ == "__main__":
    main()
