"""`client=` on a real cluster of worker processes gives the bytes of one process."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import xarray as xr
from distributed import Client, LocalCluster

import zarrsmith as zs
from support.days import write_days
from support.maps import write_maps
from support.repositories import Repository
from support.stores import assert_same_bytes, contents, objects

SERIES = {"chunks": (-1, 8, 8), "shards": (-1, 64, 64)}
WORKER_BYTES = 1 << 30


@pytest.fixture(scope="module")
def client():
    place = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    size = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": WORKER_BYTES}
    # A client that is not the default one shows that nothing relies on that.
    with LocalCluster(**place, **size) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("dask") / "maps.h5")


@pytest.fixture
def alone(tmp_path):
    return tmp_path / "alone.zarr"


def test_a_series_takes_a_few_tasks_within_the_workers_limits(client, tmp_path, store, alone):
    files = [write_days(tmp_path / f"{first}.nc", range(first, first + 4)) for first in (0, 4, 8)]
    keywords = {"chunks": {"time": 3, "lat": 4}, "pyramid": 2}
    before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    report = zs.convert(files, store, client=client, verify=True, progress=True, **keywords)
    tasks = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) - before
    assert report.verified and 2 < tasks <= 13
    assert WORKER_BYTES / 4 < report.memory_budget_bytes < 0.7 * WORKER_BYTES
    zs.convert(files, alone, **keywords)
    assert_same_bytes(alone, store)


def test_the_workers_write_into_one_commit(client, tmp_path, alone):
    files = [write_days(tmp_path / f"{first}.nc", range(first, first + 4)) for first in (0, 4, 8)]
    repository = Repository(tmp_path)
    zs.convert(files, repository.path, client=client, icechunk=True, chunks={"time": 3, "lat": 4}, verify=True)
    zs.convert(files, alone)
    assert len(repository.history()) == 1
    xr.testing.assert_identical(xr.open_zarr(repository.store(), consolidated=False), xr.open_zarr(alone))


def test_a_staged_plan(client, maps, store, alone):
    assert zs.convert(maps, store, client=client, memory="44MiB", **SERIES).passes > 1
    zs.convert(maps, alone, **SERIES)
    assert_same_bytes(alone, store)


def test_a_staged_plan_to_a_bucket_that_only_the_client_has_keys_for(client, maps, alone, bucket):
    def convert(mebibytes, **keywords):
        keywords |= {"storage_options": bucket.storage_options, "memory": mebibytes << 20, "threads": 1}
        return zs.convert(maps, f"{bucket.url}/a", client=client, **keywords, **SERIES)

    def stages(mebibytes):
        with suppress(zs.BudgetError):
            return convert(mebibytes, dry_run=True).passes > 1

    # Staging across a network pays only between too little memory and plenty.
    budgets = list(filter(stages, range(92, 140, 2)))
    assert convert(budgets[len(budgets) // 2]).passes > 1
    zs.convert(maps, alone, **SERIES)
    assert bucket.contents("a") == contents(alone)


def test_a_worker_is_killed_midway(client, maps, store, alone):
    keywords = {"chunks": (8, 64, 64), "codec": "gzip:9"}
    victim = next(iter(client.run(os.getpid).values()))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(zs.convert, maps, store, client=client, **keywords)
        while len(list(store.glob(".zarrsmith/work/running/*"))) < 2 or len(objects(store / "v")) < 8:
            assert not running.done(), running.result()
        os.kill(victim, signal.SIGKILL)
        running.result()
    client.wait_for_workers(2)
    zs.convert(maps, alone, **keywords)
    assert_same_bytes(alone, store)


def test_a_worker_with_another_version_is_refused_at_the_start(client, maps, store):
    def pretend(version):
        import zarrsmith._native

        zarrsmith._native.__version__ = version

    address = next(iter(client.nthreads()))
    client.run(pretend, "0.0.0", workers=[address])
    try:
        with pytest.raises(zs.ClusterError, match=f"{address} has zarrsmith 0.0.0"):
            zs.convert(maps, store, client=client)
    finally:
        client.run(pretend, zs.__version__)
    assert not store.exists()


def test_workers_that_cannot_reach_the_destination_are_refused_at_the_start(client, maps, bucket):
    # Only this process has the keys in its environment.
    with pytest.raises(zs.ClusterError, match="cannot take part.*credentials"):
        zs.convert(maps, f"{bucket.url}/a", client=client)
    assert bucket.keys("a") == []


def test_a_damaged_chunk_raises_in_the_client(client, tmp_path, store):
    damaged = write_maps(tmp_path / "damaged.h5", (64, 64, 64))
    with open(damaged, "r+b") as file:
        file.seek(damaged.stat().st_size // 2)
        file.write(bytes(100))
    with pytest.raises(zs.SourceError, match="damaged.h5: variable v"):
        zs.convert(damaged, store, client=client)


def test_references_are_refused(client, maps, tmp_path):
    with pytest.raises(zs.UsageError, match="--virtual"):
        zs.convert(maps, tmp_path / "refs.json", virtual=True, client=client)
