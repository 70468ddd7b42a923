"""Shows that time grows with the work and memory does not, with fsync on as users run it."""

import sys
from pathlib import Path

from timing import DATA, STORE, Run, best, convert, generated, publish, run, table

SERIES = ["--chunks", "time=-1,lat=16,lon=16", "--shards", "time=-1,lat=128,lon=128", "--memory", "128MiB"]


def write_variables(path: Path, count: int) -> None:
    import netCDF4
    import numpy

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 100)
        variables = [file.createVariable(f"v{number}", "f4", ["x"]) for number in range(count)]
        for number, variable in enumerate(variables):
            variable[:] = numpy.sin(numpy.arange(100) / (number + 1))


def variables(count: int) -> Path:
    path = DATA / f"variables-{count}.nc"
    if not path.exists():
        run(sys.executable, __file__, path, count)
    return path


def pair(what: str, first: Run, second: Run) -> list[str]:
    seconds = f"{first.seconds:.2f} / {second.seconds:.2f}"
    return [what, seconds, f"{second.seconds / first.seconds:.2f}", f"{first.peak_mib:.0f} / {second.peak_mib:.0f}"]


def main() -> None:
    cube = generated("era5", "era5.nc", "--chunks", "24x145x288")
    archive = generated("era5", "archive", "--shape", "1200x721x1440", "--steps-per-file", 24)
    small, large = convert(2, archive, *SERIES, "--select", "time=:120"), convert(1, archive, *SERIES)
    passes = f"{small.report['passes']} / {large.report['passes']} passes"
    rows = [pair(f"0.5 GB / 5 GB of maps to series in 128 MiB ({passes})", small, large)]

    # Without a mask, so that no chunk is omitted.
    field = generated("nguyen", "tiny.nc", "--shape", "100x400x400")
    for name, shards in [("chunks of 64 bytes", "none"), ("such chunks in shards", "10x400x400")]:
        tiny = ["--chunks", "1x4x4", "--shards", shards]
        rows.append(
            pair(
                f"100,000 / 1,000,000 {name}",
                convert(1, field, *tiny, "--select", "time=:10"),
                convert(1, field, *tiny),
            )
        )
    rows.append(pair("500 / 5,000 small variables", convert(3, variables(500)), convert(3, variables(5000))))
    rows.append(pair("0.5 GB on two threads / on one", *(convert(3, cube, "--threads", it) for it in (2, 1))))
    copy = best(3, "sh", "-c", 'mkdir "$2" && cp "$1" "$2" && sync -f "$2"', "sh", cube, STORE)
    copied = convert(3, cube, "--chunks", "source", "--codec", "source", "--zarr-format", 2)
    rows.append(pair("`cp` and `sync` / `--chunks source --codec source`", copy, copied))
    for name, layout in [("chunks", ["--chunks", "20x180x180"]), ("shards", SERIES[:4])]:
        runs = (convert(5, cube, *layout, *it) for it in ([], ["--icechunk"]))
        rows.append(pair(f"0.5 GB in {name}, to plain Zarr / to Icechunk", *runs))
    publish(
        "scaling",
        "How time and memory grow",
        "Each row sets two runs of `zarrsmith convert` side by side, with fsync and the manifest on. The sources "
        "are synthetic NetCDF-4 files in the page cache. Short runs are the best of two to five.",
        table(["Runs", "Seconds", "Ratio", "Peak, MiB"], rows),
    )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        write_variables(Path(sys.argv[1]), int(sys.argv[2]))
