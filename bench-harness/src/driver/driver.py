"""Times queries with one of Python's Zarr clients, and checks their answers.

zarrsmith holds this file's text and runs it in the user's Python. Each request is a line of JSON on standard input
that names a method of `Driver`, and each reply is a line of JSON on standard output.
"""

import contextlib
import ctypes
import gc
import hashlib
import importlib
import importlib.metadata
import json
import os
import signal
import sys
import tempfile
import time
import urllib.parse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

# What each client imports.
MODULES = {
    "xarray": ["xarray", "zarr"],
    "dask": ["xarray", "zarr", "dask.array"],
    "zarr": ["zarr"],
    "tensorstore": ["tensorstore"],
}
# zarr-python reads URLs and references through these.
FSSPEC_MODULES = ["fsspec", "aiohttp"]
# The attributes by which xarray turns stored numbers into values.
CF_CODING = ["_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"]

Query = dict[str, Any]
# Imported once the client is known to be installed, so that a missing package gets a proper message.
np: Any = None


def index_of(query: Query) -> tuple[int | slice, ...]:
    """The query's box as a user writes it, with a number for each axis of length one that is not averaged."""
    box = enumerate(zip(query["region"]["start"], query["region"]["shape"], strict=True))
    return tuple(at if size == 1 and axis not in query["mean"] else slice(at, at + size) for axis, (at, size) in box)


def averaged_axes(query: Query) -> tuple[int, ...]:
    """The axes to average along, counted among those that `index_of` leaves."""
    kept = [axis for axis, part in enumerate(index_of(query)) if isinstance(part, slice)]
    return tuple(sorted({kept.index(axis) for axis in query["mean"]}))


def prepare_fsspec() -> None:
    importlib.import_module("fsspec.implementations.reference")
    http, yarl = importlib.import_module("fsspec.implementations.http"), importlib.import_module("yarl")
    # Keys are quoted as a bucket's client quotes them, or a `#` in a variable's name would end the URL.
    http.HTTPFileSystem.encode_url = lambda _, url: yarl.URL(urllib.parse.quote(url, safe=":/"), encoded=True)


def zarr_store(url: str, references: bool) -> Any:
    if not references:
        return url
    protocol = "http" if url.startswith("http://") else "file"
    options = {"fo": url, "remote_protocol": protocol, "asynchronous": True, "skip_instance_cache": True}
    options["remote_options"] = {"asynchronous": True} if protocol == "http" else {}
    return sys.modules["zarr"].storage.FsspecStore.from_url("reference://", options, read_only=True)


class RawArray:
    """An array of zarr-python or TensorStore, which give the numbers as they are stored."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read
        self.coding: dict[str, Any] = {}

    def answer(self, query: Query) -> list[Any]:
        box = self.read(index_of(query))
        if not query["mean"]:
            return [box]
        reductions = [np.nanmean, np.nanstd] if query["spread"] else [np.nanmean]
        return [reduce(box, axis=averaged_axes(query), dtype="float64") for reduce in reductions]

    def decode(self, stored: Any) -> Any:
        return stored


class XarrayArray:
    """A variable of xarray, which masks and unpacks it."""

    def __init__(self, store: Any, path: str, options: dict[str, Any]) -> None:
        self.xarray = sys.modules["xarray"]
        group, _, name = path.rpartition("/")
        array = None
        # Dates that xarray cannot decode stop it from opening, and a variable of dates has no mean to check.
        with contextlib.suppress(ValueError, OverflowError):
            array = self.xarray.open_zarr(store, group=group or None, **options)[name]
        if array is None or array.dtype.kind not in "biuf":
            numbers = {"decode_times": False, "decode_timedelta": False}
            array = self.xarray.open_zarr(store, group=group or None, **options, **numbers)[name]
        self.array = array
        self.coding = {key: array.encoding[key] for key in CF_CODING if array.encoding.get(key) is not None}

    def answer(self, query: Query) -> list[Any]:
        box = self.array[index_of(query)]
        if not query["mean"]:
            return [box.load().values]
        if box.chunks is None:
            box = box.load()
        along = [box.dims[axis] for axis in averaged_axes(query)]
        found = {"the mean": box.mean(along, dtype="float64")}
        if query["spread"]:
            found["the spread"] = box.std(along, dtype="float64")
        # In one dataset, Dask reads each chunk once for both.
        return [it.values for it in self.xarray.Dataset(found).load().data_vars.values()]

    def decode(self, stored: Any) -> Any:
        flat = self.xarray.Dataset({"stored": ("cell", stored.ravel(), dict(self.coding))})
        return self.xarray.decode_cf(flat)["stored"].values.reshape(stored.shape)


def digest(values: Any) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(values, values.dtype.newbyteorder("=")).data).digest()


class Expected:
    """The right answer to a query, worked out from the source's values, which arrive in pieces."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.digest = b""
        shape = [1 if axis in query["mean"] else size for axis, size in enumerate(query["region"]["shape"])]
        # For each cell of a mean: how many values it has, their sum, and the sum of their squares.
        self.sums = np.zeros([3, *shape]) if query["mean"] else None

    def add(self, start: list[int], values: Any) -> None:
        if self.sums is None:
            self.digest = digest(values)
            return
        axes = tuple(set(self.query["mean"]))
        offsets = [at - origin for at, origin in zip(start, self.query["region"]["start"], strict=True)]
        cells = [slice(None) if axis in axes else slice(at, at + values.shape[axis]) for axis, at in enumerate(offsets)]
        present = ~np.isnan(values)
        values = np.where(present, values, 0).astype("float64")
        for sums, terms in zip(self.sums, [present, values, values * values], strict=True):
            sums[tuple(cells)] += terms.sum(axes, keepdims=True)

    def matches(self, answer: list[Any]) -> bool:
        if self.sums is None:
            return digest(np.asarray(answer[0])) == self.digest
        count, total, squares = self.sums.reshape(3, -1)
        mean, size = total / count, np.nan_to_num(np.sqrt(squares / count))
        spread = np.sqrt(np.abs(squares / count - mean * mean))
        # Sums are rounded in another order, and the spread's subtraction loses half of their digits.
        right = [(mean, 1e-9 * size), (spread, 1e-6 * size)]
        return all(
            found.size == wanted.size and np.isclose(found.ravel(), wanted, 0, allowed, equal_nan=True).all()
            for found, (wanted, allowed) in zip(map(np.asarray, answer), right, strict=False)
        )


def peak_bytes() -> int:
    line = next(it for it in Path("/proc/self/status").read_text().splitlines() if it.startswith("VmHWM"))
    return 1024 * int(line.split()[1])


def reset_peak() -> int | None:
    """Gives back what earlier work freed, and starts the peak anew. Only Linux can."""
    gc.collect()
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return peak_bytes()


def timed(work: Callable[[], Any], watch_memory: bool) -> tuple[Any, dict[str, Any]]:
    before = reset_peak() if watch_memory else None
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    return result, {"seconds": seconds, "peak_bytes": None if before is None else max(0, peak_bytes() - before)}


class Driver:
    def __init__(self) -> None:
        self.client = ""
        self.arrays: dict[int, RawArray | XarrayArray] = {}
        self.expected: dict[tuple[str, str], Expected] = {}

    def start(self, client: str, fsspec: bool, threads: int | None) -> dict[str, Any]:
        self.client = client
        missing = []
        for module in MODULES[client] + (FSSPEC_MODULES if fsspec and client != "tensorstore" else []):
            try:
                importlib.import_module(module)
            except ImportError:
                missing.append(module.partition(".")[0])
        if "zarr" in MODULES[client] and "zarr" not in missing and sys.modules["zarr"].__version__.startswith("2."):
            missing.append("zarr")
        if missing:
            return {"missing": missing, "python": sys.executable}
        global np
        np = importlib.import_module("numpy")
        np.seterr(all="ignore")
        if client != "tensorstore":
            sys.modules["zarr"].config.set({"array.rectilinear_chunks": True})
            if fsspec:
                prepare_fsspec()
        if client == "dask" and threads:
            sys.modules["dask"].config.set(num_workers=threads)
        self.rehearse()
        gc.freeze()
        packages = sorted((module.partition(".")[0] for module in MODULES[client]), key=lambda it: it != client)
        return {"version": ", ".join(f"{it} {importlib.metadata.version(it)}" for it in packages)}

    def rehearse(self) -> None:
        """Reads an empty array, so that no timed query pays for the modules that are imported on first use."""
        array: dict[str, Any] = {
            "node_type": "array",
            "shape": [2],
            "data_type": "float32",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1]}},
            "chunk_key_encoding": {"name": "default"},
            "fill_value": 0,
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            "dimension_names": ["x"],
        }
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "v").mkdir()
            for path, document in [("zarr.json", {"node_type": "group"}), ("v/zarr.json", array)]:
                Path(folder, path).write_text(json.dumps({"zarr_format": 3, **document}))
            opened = self.opener(folder, "v", "v3", 10)()
            for mean in [[], [0]]:
                opened.answer({"region": {"start": [0], "shape": [2]}, "mean": mean, "spread": True})

    def opener(self, url: str, path: str, form: str, concurrency: int) -> Callable[[], RawArray | XarrayArray]:
        def tensorstore() -> RawArray:
            kvstore = {"driver": "http", "base_url": url} if url.startswith("http://") else {"driver": "file"}
            kvstore["path"] = f"{path}/" if url.startswith("http://") else f"{url}/{path}/"
            context = {"http_request_concurrency": {"limit": concurrency}}
            spec = {"driver": "zarr3" if form == "v3" else "zarr", "kvstore": kvstore, "context": context}
            array = sys.modules["tensorstore"].open(spec, read=True).result()
            return RawArray(lambda index: array[index].read().result())

        def zarr() -> RawArray:
            array = sys.modules["zarr"].open_array(zarr_store(url, form == "references"), path=path, mode="r")
            return RawArray(array.__getitem__)

        def xarray() -> XarrayArray:
            options: dict[str, Any] = {"chunks": None} if self.client == "xarray" else {}
            if form == "references":
                options |= {"consolidated": False, "zarr_format": 2}
            return XarrayArray(zarr_store(url, form == "references"), path, options)

        if self.client == "tensorstore":
            return tensorstore
        sys.modules["zarr"].config.set({"async.concurrency": concurrency})
        return zarr if self.client == "zarr" else xarray

    def open(self, number: int, url: str, path: str, form: str, concurrency: int, watch_memory: bool) -> Any:
        self.arrays[number], reply = timed(self.opener(url, path, form, concurrency), watch_memory)
        return reply

    def close(self, number: int) -> dict[str, Any]:
        del self.arrays[number]
        return {}

    def knows(self, number: int, key: str) -> dict[str, Any]:
        return {"known": (key, repr(self.arrays[number].coding)) in self.expected}

    def expect(self, number: int, key: str, query: Query, piece: dict[str, list[int]], data_type: str) -> Any:
        """Takes a piece of the source's values, which follow the request's line."""
        array, stored = self.arrays[number], np.empty(piece["shape"], data_type)
        stored = np.frombuffer(sys.stdin.buffer.read(stored.nbytes), data_type).reshape(stored.shape)
        if (key, repr(array.coding)) not in self.expected:
            self.expected[key, repr(array.coding)] = Expected(query)
        self.expected[key, repr(array.coding)].add(piece["start"], array.decode(stored))
        return {}

    def run(self, number: int, query: Query, key: str | None, concurrency: int, watch_memory: bool) -> Any:
        array = self.arrays[number]
        if self.client != "tensorstore":
            sys.modules["zarr"].config.set({"async.concurrency": concurrency})
        answer, reply = timed(lambda: array.answer(query), watch_memory)
        return reply | {"is_wrong": key is not None and not self.expected[key, repr(array.coding)].matches(answer)}


def main() -> None:
    # On Ctrl-C it is zarrsmith that ends this process, after it has saved its work.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    # Whatever a library prints must stay out of the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    driver = Driver()
    while line := sys.stdin.buffer.readline():
        method, arguments = json.loads(line)
        try:
            reply = {"Ok": getattr(driver, method)(**arguments)}
        except Exception as error:
            reply = {"Err": f"{type(error).__name__}: {error}"}
        print("\n" + json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
