"""The jobs of peers.py that leave an archive where it is: reading it from a server, and writing references to it."""

import json
import re
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import Pool
from pathlib import Path
from typing import Any

from timing import BINARY, DATA, STORE, Run, best, run

FOLDER = DATA / "peers-archive"
FILES, REMOTE_FILES = 500, 200
VARIABLES = ["a", "b", "c", "d"]
CHUNKS = (100, 45, 90)
DELAY_S, BYTES_PER_S = 0.02, 85e6
METHOD = (
    f"The archive has {FILES} daily NetCDF-4 files of {len(VARIABLES)} maps of 180x360. The server answers each "
    f"request after {DELAY_S * 1000:.0f} ms, at {BYTES_PER_S / 1e6:.0f} MB/s a connection."
)


def files() -> list[Path]:
    return sorted(FOLDER.iterdir())


def write_archive(*maps: str) -> None:
    import netCDF4

    FOLDER.mkdir(exist_ok=True)
    for day in range(FILES):
        with netCDF4.Dataset(FOLDER / f"{day:03}.nc", "w") as file:
            for name, values in {"time": [day], "lat": range(180), "lon": range(360)}.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", [name])[:] = list(values)
            file["time"].units = "days since 2000-01-01"
            for number, name in enumerate(VARIABLES):
                with netCDF4.Dataset(maps[day + FILES * number]) as source:
                    field = source["BCEXTTAU"][...]
                file.createVariable(name, "f4", ["time", "lat", "lon"], compression="zlib")[...] = field


class Distant(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        content = (FOLDER / Path(self.path).name).read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start = int(wanted[1]) if wanted else 0
        part = content[start : int(wanted[2]) + 1 if wanted and wanted[2] else None]
        body = part if self.command == "GET" else b""
        time.sleep(DELAY_S + len(body) / BYTES_PER_S)
        self.send_response(206 if wanted else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{len(content)}"')
        self.send_header("Content-Length", str(len(part)))
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}")
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        pass


def serve() -> None:
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Distant)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


def fetch(url: str) -> Any:
    import fsspec
    import h5py

    with fsspec.open(url) as stream, h5py.File(stream) as file:
        return file[VARIABLES[0]][...]


def with_h5py(*urls: str) -> None:
    import numpy

    from peers import write_with_tensorstore

    with Pool(8) as pool:
        values = numpy.concatenate(pool.map(fetch, urls))
    write_with_tensorstore(values, VARIABLES[0], CHUNKS, None)


def with_kerchunk(references: str) -> None:
    from kerchunk.combine import MultiZarrToZarr
    from kerchunk.hdf import SingleHdf5ToZarr

    each = [SingleHdf5ToZarr(str(path)).translate() for path in files()]
    joined = MultiZarrToZarr(each, concat_dims=["time"], identical_dims=["lat", "lon"])
    Path(references).write_text(json.dumps(joined.translate()))


def with_virtualizarr(references: str) -> None:
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore
    from virtualizarr import open_virtual_mfdataset
    from virtualizarr.parsers import HDFParser

    registry = ObjectStoreRegistry({"file://": LocalStore()})
    urls = [path.as_uri() for path in files()]
    joined = open_virtual_mfdataset(urls, registry, HDFParser(), combine="nested", concat_dim="time")
    joined.vz.to_kerchunk(references, format="json")


def check(result: str, count: str) -> None:
    import netCDF4
    import numpy
    import xarray
    import zarr

    name = VARIABLES[0]
    if result.endswith(".json"):
        values: Any = xarray.open_dataset(result, engine="kerchunk")[name].values
    else:
        values = zarr.open_array(Path(result, name), mode="r")[...]
    for path, stored in zip(files()[: int(count)], values, strict=True):
        with netCDF4.Dataset(path) as file:
            numpy.testing.assert_array_equal(stored, file[name][0])


def timed(repeats: int, maps: list[Path]) -> dict[str, dict[str, Run]]:
    """By job and tool. `maps` are the files from which the archive is made."""
    script: list[object] = [sys.executable, __file__]
    if not FOLDER.exists():
        run(*script, "write_archive", *maps)

    def contest(commands: dict[str, list[object]], result: Path, count: int) -> dict[str, Run]:
        runs = {}
        for tool, command in commands.items():
            runs[tool] = best(repeats, *command)
            run(*script, "check", result, count)
        return runs

    references = STORE / "references.json"
    inside: list[object] = ["sh", "-c", 'mkdir "$0" && exec "$@"', STORE]
    virtual = {
        "zarrsmith": [*inside, BINARY, "convert", *files(), references, "--virtual", "--quiet"],
        "kerchunk": [*inside, *script, "with_kerchunk", references],
        "VirtualiZarr": [*inside, *script, "with_virtualizarr", references],
    }
    with subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip() if server.stdout else ""
            urls = [f"{address}/{path.name}" for path in files()[:REMOTE_FILES]]
            options = ["--vars", VARIABLES[0], "--chunks", "x".join(map(str, CHUNKS)), "--no-sync", "--quiet"]
            remote: dict[str, list[object]] = {
                "zarrsmith": [BINARY, "convert", *urls, STORE, *options],
                "h5py over fsspec in 8 processes, and TensorStore": [*script, "with_h5py", *urls],
            }
            return {
                f"One variable of {REMOTE_FILES} files on a server": contest(remote, STORE, REMOTE_FILES),
                f"References to {FILES} files": contest(virtual, references, FILES),
            }
        finally:
            server.terminate()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
