"""Times zarrsmith beside what people use instead, on the same jobs."""

import importlib.metadata
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import archives
from timing import BINARY, DATA, STORE, best, generated, publish, run, table

REPEATS = 2
VARIABLE = "BCEXTTAU"
BLOSC = {"cname": "zstd", "clevel": 1, "shuffle": "shuffle", "typesize": 4, "blocksize": 0}
CODEC = {"name": "blosc", "configuration": BLOSC}


@dataclass(frozen=True)
class Job:
    source: str
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None = None
    memory: str = "2GiB"
    shape: str = "120x721x1440"
    steps_per_file: int | None = None

    def files(self) -> list[Path]:
        if self.source == "maps.zarr":
            maps = DATA / "peers-maps.zarr"
            if not maps.exists():
                run(BINARY, "convert", *Job("cube.nc", ()).files(), maps, "--chunks", "1,-1,-1", "--quiet")
            return [maps]
        parts = ["--steps-per-file", self.steps_per_file] if self.steps_per_file else []
        path = generated("nguyen", f"peers-{self.source}", "--shape", self.shape, *parts)
        return sorted(path.iterdir()) if parts else [path]


JOBS = {
    "One file to blocks": Job("cube.nc", (24, 145, 180)),
    "One file to sharded series": Job("cube.nc", (120, 12, 12), (120, 240, 240)),
    "Five files to series, in 128 MiB": Job("days", (120, 36, 36), memory="128MiB", steps_per_file=24),
    "2,000 small files to blocks": Job("small", (100, 45, 90), shape="2000x180x360", steps_per_file=1),
    "Zarr maps to sharded series": Job("maps.zarr", (120, 12, 12), (120, 240, 240)),
}


def read_whole(job: Job) -> Any:
    import netCDF4
    import numpy

    def read(path: Path) -> Any:
        if path.suffix == ".zarr":
            import tensorstore

            store = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}/{VARIABLE}/"}).result()
            return store.read().result()
        with netCDF4.Dataset(path) as file:
            file.set_auto_maskandscale(False)
            return file[VARIABLE][...]

    first, *others = map(read, job.files())
    return numpy.concatenate([first, *others]) if others else first


def with_xarray(job: Job) -> None:
    import xarray

    files = [xarray.open_dataset(path, chunks={}, decode_cf=False)[[VARIABLE]] for path in job.files()]
    dataset = xarray.concat(files, "time").drop_encoding()
    # A Dask block of a whole band of objects keeps the graph small.
    steps, rows, _ = job.shards or job.chunks
    encoding = {VARIABLE: {"chunks": job.chunks, "shards": job.shards, "compressors": [CODEC]}}
    dataset.chunk(time=steps, lat=rows, lon=-1).to_zarr(STORE, encoding=encoding, consolidated=False)


def with_tensorstore(job: Job) -> None:
    write_with_tensorstore(read_whole(job), VARIABLE, job.chunks, job.shards)


def write_with_tensorstore(values: Any, name: str, chunks: tuple[int, ...], shards: tuple[int, ...] | None) -> None:
    import tensorstore

    codecs: list[Any] = ["bytes", CODEC]
    if shards:
        codecs = [{"name": "sharding_indexed", "configuration": {"chunk_shape": chunks, "codecs": codecs}}]
    metadata = {"shape": values.shape, "data_type": "float32", "codecs": codecs}
    metadata["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": shards or chunks}}
    spec = {"driver": "zarr3", "kvstore": f"file://{STORE}/{name}/", "metadata": metadata}
    tensorstore.open(spec | {"context": {"file_io_sync": False}}, create=True).result().write(values).result()


def check(job: Job) -> None:
    import numpy
    import zarr

    stored = zarr.open_array(STORE / VARIABLE, mode="r")
    if (stored.chunks, stored.shards) != (job.chunks, job.shards):
        sys.exit("another layout was written")
    numpy.testing.assert_array_equal(stored[...], read_whole(job))


def main() -> None:
    rows = []
    for name, job in JOBS.items():
        chunks, shards = ("x".join(map(str, shape or ["none"])) for shape in (job.chunks, job.shards))
        layout = ["--chunks", chunks, "--shards", shards, "--memory", job.memory]
        commands: dict[str, list[object]] = {
            "zarrsmith": [BINARY, "convert", *job.files(), STORE, *layout, "--no-sync", "--quiet"],
            "xarray with Dask": [sys.executable, __file__, "with_xarray", name],
            "TensorStore": [sys.executable, __file__, "with_tensorstore", name],
        }
        commands["zarrsmith, with --verify"] = [*commands["zarrsmith"], "--verify"]
        seconds = []
        for tool, command in commands.items():
            timed = best(REPEATS, *command)
            run(sys.executable, __file__, "check", name)
            stored = sum(path.stat().st_size for path in (STORE / VARIABLE).rglob("*") if path.is_file())
            seconds.append(timed.seconds)
            figures = [f"{timed.seconds:.2f}", f"{timed.seconds / seconds[0]:.1f}", f"{timed.peak_mib:.0f}"]
            rows.append([name, f"{chunks} / {shards}", tool, *figures, f"{stored / 1e6:.0f}", f"{timed.busy:.0%}"])
    in_place = [
        [job, tool, f"{timed.seconds:.2f}", f"{timed.seconds / runs['zarrsmith'].seconds:.1f}"]
        for job, runs in archives.timed(REPEATS, JOBS["2,000 small files to blocks"].files()).items()
        for tool, timed in runs.items()
    ]
    packages = ["xarray", "dask", "zarr", "tensorstore", "h5py", "kerchunk", "virtualizarr"]
    versions = ", ".join(f"{it} {importlib.metadata.version(it)}" for it in packages)
    publish(
        "peers",
        "Against other converters",
        "The source is a synthetic float32 field of 120x721x1440 (498 MB) in NetCDF-4, a deflated chunk for each "
        "map. The small files hold one map of 180x360 each (518 MB in all), and the Zarr source has a chunk for "
        "each map. TensorStore gets NetCDF files through netCDF4. Each tool is a whole process with every core, "
        "a warm page cache, blosc-zstd:1 and no fsync. The best "
        f"of {REPEATS} runs counts, once zarr-python has found the layout and every value right. Only zarrsmith has "
        "a memory budget. The peak is that of the largest process, so it leaves out zarrsmith's workers. "
        "Busy is the share of the cores' time that the tool used; the rest went to waits and to work on one thread.",
        table(["Job", "Chunks / shards", "Tool", "Seconds", "Times ours", "Peak, MiB", "Stored, MB", "Busy"], rows),
        archives.METHOD,
        table(["Job", "Tool", "Seconds", "Times ours"], in_place),
        f"Versions: {versions}.",
    )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        globals()[sys.argv[1]](JOBS[sys.argv[2]])
