"""The public functions. Each runs the request of its name, without the GIL."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, get_type_hints

from zarrsmith import options as keywords
from zarrsmith import results
from zarrsmith._arguments import flags
from zarrsmith._help import explained
from zarrsmith._session import Session
from zarrsmith._sources import Inputs, gather
from zarrsmith.errors import UsageError
from zarrsmith.options import Location

if TYPE_CHECKING:
    import xarray
    from distributed import Client

Locations: TypeAlias = Location | Iterable[Location]
Source: TypeAlias = "Location | xarray.Dataset | xarray.DataArray"
Sources: TypeAlias = "Source | Iterable[Source]"
StorageOptions = Mapping[str, Any] | None

SOURCES = (
    "NetCDF or HDF5 files, Zarr stores, folders or globs, as paths or URLs; or xarray datasets. One, or any iterable."
)
STORE = "The store, as a path or a URL."


def _route(inputs: Inputs, destination: Location) -> dict[str, Any]:
    return {"sources": inputs.locations, "destination": os.fsdecode(destination)}


def _input_flags(fields: Mapping[str, Any], *others: str) -> list[str]:
    """The flags that a suggested `convert` command has to repeat."""
    shared = {*get_type_hints(keywords.InputOptions), *others}
    return flags({name: value for name, value in fields.items() if name in shared})


def _edit(session: Session, operation: str, fields: dict[str, Any], inputs: Inputs, store: Location) -> Any:
    """Appends or updates. A lazy dataset may read the very store that changes, and is then saved aside first."""
    at_risk = [it for it in inputs.datasets if it.may_read_zarr() and not fields.get("dry_run")]
    if not at_risk:
        return session.run(operation, fields | _route(inputs, store), inputs.datasets)
    scratch = next((os.path.expanduser(it) for it in fields.get("scratch", []) if "://" not in it), None)
    shared = {name: fields[name] for name in ("memory", "threads", "scratch") if name in fields}
    with tempfile.TemporaryDirectory(prefix="zarrsmith-", dir=scratch) as folder:
        for dataset in at_risk:
            position = inputs.locations.index(dataset.location)
            copy = os.path.join(folder, f"xarray-{position}.zarr")
            request = {"sources": [dataset.location], "destination": copy, "codec": "blosc-lz4:1", "no_sync": True}
            session.run("convert", request | shared, [dataset])
            inputs.locations[position] = copy
        return session.run(operation, fields | _route(inputs, store), inputs.datasets)


@explained(
    sources=SOURCES,
    destination="The new store, as a path or a URL.",
    client="A Dask client, whose workers then do the work. `memory` and `threads` are those of each task.",
)
def convert(
    sources: Sources,
    destination: Location,
    *,
    client: "Client | None" = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.ConvertOptions],
) -> results.Conversion:
    """Converts files, folders, globs, Zarr stores or xarray datasets to one Zarr store.

        convert("days/*.nc", "cube.zarr", chunks={"time": 96, "lat": 32, "lon": 32}, memory="2GB", verify=True)

    After Ctrl-C or a failure, call it again with `resume=True`.
    """
    with Session(storage_options, progress) as session:
        fields, inputs = session.fields("convert", keywords.ConvertOptions, options), gather(sources)
        fields |= _route(inputs, destination)
        if client is None:
            return results.Conversion.from_json(session.run("convert", fields, inputs.datasets))
        if inputs.datasets:
            raise UsageError("workers cannot open an xarray dataset. Leave out client=, or give the files instead.")
        from zarrsmith import _dask

        return results.Conversion.from_json(_dask.convert(client, session, fields))


@explained(sources=SOURCES)
def inspect(
    sources: Sources, *, storage_options: StorageOptions = None, **options: Unpack[keywords.InputOptions]
) -> results.Inspection:
    """Describes the groups, arrays and attributes of files or a store."""
    with Session(storage_options, progress=False) as session:
        fields = session.fields("inspect", keywords.InputOptions, options)
        inputs = gather(sources)
        document = session.run("inspect", fields | {"sources": inputs.locations}, inputs.datasets)
        return results.Inspection.from_json(document)


@explained(sources=f"{SOURCES} Without `store`, the store to check.", store=STORE)
def verify(
    sources: Sources,
    store: Location | None = None,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.VerifyOptions],
) -> results.Verification | results.ManifestCheck | results.ReferenceCheck:
    """Compares every value and attribute of `store` with `sources`; given only a store, with its manifest.

    Given only virtual references, it checks that their files have not moved or changed.
    A difference raises nothing. The result is false then, so write `assert verify(sources, store)`.
    """
    with Session(storage_options, progress) as session:
        fields, inputs = session.fields("verify", keywords.VerifyOptions, options), gather(sources)
        paths = inputs.locations
        if not paths:
            raise UsageError("the list of sources is empty. Check the pattern that made it.")
        if store is not None:
            fields |= {"sources": paths, "store": os.fsdecode(store)}
            return results.Verification.from_json(session.run("verify", fields, inputs.datasets))
        if len(paths) > 1 or inputs.datasets:
            raise UsageError("name the store too, as the second argument.")
        document = session.run("verify", fields | {"store": paths[0]})
        return (results.ReferenceCheck if "files" in document else results.ManifestCheck).from_json(document)


@explained(sources=SOURCES, store=STORE)
def append(
    sources: Sources,
    store: Location,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.AppendOptions],
) -> results.Append:
    """Adds the steps and variables of `sources` that `store` lacks.

    Steps that it has are skipped if their values are the same, filled if they are blank, and otherwise refused
    unless `replace=True`.
    """
    with Session(storage_options, progress) as session:
        fields = session.fields("append", keywords.AppendOptions, options)
        return results.Append.from_json(_edit(session, "append", fields, gather(sources), store))


@explained(sources=SOURCES, store=STORE)
def update(
    sources: Sources,
    store: Location,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.UpdateOptions],
) -> results.Update:
    """Replaces values in `store`, rewriting only the chunks in which any change.

    update("corrected-days.nc", "cube.zarr")
    update("corrected.nc", "map.zarr", region={"y": slice(600, 640), "x": slice(1000, 1050)})
    """
    with Session(storage_options, progress) as session:
        fields = session.fields("update", keywords.UpdateOptions, options)
        return results.Update.from_json(_edit(session, "update", fields, gather(sources), store))


@explained(first="A store, as a path or a URL.", second="The store to compare it with.")
def diff(
    first: Location,
    second: Location,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.DiffOptions],
) -> results.Diff:
    """Lists the metadata and chunks in which two stores differ, from their manifests."""
    with Session(storage_options, progress) as session:
        fields = session.fields("diff", keywords.DiffOptions, options)
        fields |= {"first": os.fsdecode(first), "second": os.fsdecode(second)}
        return results.Diff.from_json(session.run("diff", fields))


@explained(
    store="A store with a manifest, as a path or a URL.",
    destination="A path or a URL that is empty, or has a store with a manifest.",
)
def sync(
    store: Location,
    destination: Location,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.SyncOptions],
) -> results.Sync:
    """Makes `destination` a copy of `store`, moving only what differs."""
    with Session(storage_options, progress) as session:
        fields = session.fields("sync", keywords.SyncOptions, options)
        fields |= {"source": os.fsdecode(store), "destination": os.fsdecode(destination)}
        return results.Sync.from_json(session.run("sync", fields))


@explained(store=STORE)
def manifest(
    store: Location,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.ManifestOptions],
) -> results.Manifest:
    """Gives another tool's store a manifest, for `verify`, `diff` and `sync`. A conversion writes one itself."""
    with Session(storage_options, progress) as session:
        fields = session.fields("manifest", keywords.ManifestOptions, options)
        return results.Manifest.from_json(session.run("manifest", fields | {"store": os.fsdecode(store)}))


@explained()
def advise(
    sources: Locations,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.AdviseOptions],
) -> results.Advice:
    """Finds the chunks, shards and codec that suit a mix of queries.

    advice = advise("sst.nc", mix={"timeseries": 3, "map": 1})
    convert("sst.nc", "sst.zarr", **advice.options)
    """
    with Session(storage_options, progress) as session:
        fields = session.fields("advise", keywords.AdviseOptions, options)
        fields |= {
            "sources": gather(sources, takes_xarray=False).locations,
            "input_flags": _input_flags(fields, "axes"),
        }
        return results.Advice.from_json(session.run("advise", {"python": sys.executable} | fields))


@explained(sources="A study file (*.toml), or the files or store to try layouts on.", out="The folder for the report.")
def bench(
    sources: Locations,
    out: Location,
    *,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.BenchOptions],
) -> results.Benchmark:
    """Measures layouts on a source, or runs a study file, and writes the report to the folder `out`.

    bench("sst.nc", "report", layout=[(1, 721, 1440), (120, 10, 10)], workload=["timeseries", "map"]).to_pandas()
    """
    with Session(storage_options, progress) as session:
        fields = session.fields("bench", keywords.BenchOptions, options)
        paths = gather(sources, takes_xarray=False).locations
        arguments = ["bench", *flags(fields), f"--out={os.fsdecode(out)}", "--", *paths]
        fields |= {
            "sources": paths,
            "out": os.fsdecode(out),
            "arguments": arguments,
            "input_flags": _input_flags(fields),
        }
        return results.Benchmark.from_json(session.run("bench", {"python": sys.executable} | fields))
