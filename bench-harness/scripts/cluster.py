"""Times the planning of a petabyte, and Dask against one process on the same cores."""

import shutil
import struct
import sys
from pathlib import Path

from timing import BINARY, DATA, STORE, clear, generated, publish, run, table

FILES = 100_000
# With 24 steps of float32, a file stands for 10 GB.
MAP = (7200, 14_400)
MARK = 1234567.0
SERIES = {"chunks": {"time": -1, "lat": 32, "lon": 32}, "codec": "blosc-lz4:5", "no_sync": True}
CORES = 2


def write_archive(folder: Path) -> None:
    """NetCDF-4 files with real headers and times, whose data was never written."""
    import netCDF4

    folder.mkdir()
    template = folder / "template"
    with netCDF4.Dataset(template, "w") as file:
        for name, length in zip(("time", "lat", "lon"), (24, *MAP), strict=True):
            file.createDimension(name, length)
        file.createVariable("time", "f8", ["time"]).units = "hours since 1750-01-01"
        file["time"][:] = [MARK] * 24
        file.createVariable("t2m", "f4", ["time", "lat", "lon"], zlib=True, chunksizes=(1, 720, 1440), fill_value=-1)
    before, after = template.read_bytes().split(struct.pack("<24d", *[MARK] * 24))
    template.unlink()
    for day in range(FILES):
        (folder / f"{day:06}.nc").write_bytes(before + struct.pack("<24d", *range(24 * day, 24 * day + 24)) + after)


def planning() -> str:
    folder, plan = DATA / "petabyte", DATA / "petabyte.plan"
    shutil.rmtree(folder, ignore_errors=True)
    run(sys.executable, __file__, folder)
    clear()
    layout = ["--chunks", "time=744,lat=36,lon=36", "--shards", "time=744,lat=360,lon=360", "--memory", "8GiB"]
    planned = run(BINARY, "plan", folder, STORE, *layout, "--threads", 8, "--out", plan, "--json")
    checked, report = run(BINARY, "run", plan, "--check"), planned.report
    size = plan.stat().st_size / 1e6
    shutil.rmtree(folder)
    plan.unlink()
    rows = [
        ["`plan`", f"{planned.seconds:.1f}", f"{planned.peak_mib:.0f}"],
        ["`run --check`, the start-up of each part", f"{checked.seconds:.1f}", f"{checked.peak_mib:.0f}"],
    ]
    return (
        f"{FILES:,} NetCDF-4 files in the page cache stand for {report['bytes'] / 1e15:.2f} PB. Their chunks were "
        f"never written, so they have no chunk index to read. The plan takes {size:.0f} MB, for "
        f"{report['objects']:,} objects in {len(report['stages'])} stage of {report['parts']:,} "
        f"parts.\n\n{table(['Command', 'Seconds', 'Peak, MiB'], rows)}"
    )


def dask_against_one_process(files: Path) -> str:
    from distributed import Client, LocalCluster

    import zarrsmith

    seconds: dict[str, list[float]] = {}
    place = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": CORES, "threads_per_worker": 1}
    with LocalCluster(**place) as cluster, Client(cluster) as client:  # type: ignore[no-untyped-call]
        ways = {"One process": {"memory": "512MiB", "threads": CORES}, "Dask": {"memory": "256MiB", "client": client}}
        for name in [*ways] * 3:
            clear()
            report = zarrsmith.convert(files, STORE, **SERIES, **ways[name])  # type: ignore[arg-type]
            seconds.setdefault(name, []).append(report.seconds)
    least = {name: min(times) for name, times in seconds.items()}
    rows = [[name, f"{time:.2f}", f"{time / least['One process']:.2f}"] for name, time in least.items()]
    return (
        f"{len(report.sources)} files ({report.bytes / 1e9:.1f} GB) go from maps to time series in {report.passes} "
        f"passes: on {CORES} threads in 512 MiB, and on {CORES} worker processes with 256 MiB each. The best of "
        f"three runs counts, without starting the cluster.\n\n{table(['Run', 'Seconds', 'Ratio'], rows)}"
    )


def main() -> None:
    days = generated("era5", "days", "--shape", "576x721x1440", "--steps-per-file", 24)
    blocks = ["## Planning a petabyte", planning(), "## Dask against one process", dask_against_one_process(days)]
    publish("cluster", "Clusters", *blocks)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        write_archive(Path(sys.argv[1]))
