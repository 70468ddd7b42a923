"""Runs the parts of a plan on a Dask cluster. Only the plan and small reports pass through Dask."""

import json
import tempfile
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from distributed import KilledWorker, as_completed
from distributed.system import MEMORY_LIMIT

from zarrsmith import _native
from zarrsmith._session import Session
from zarrsmith.errors import ClusterError, ZarrsmithError

# More parts than threads even out their lengths, and lose less with a worker.
PARTS_PER_THREAD = 3
# Dask pauses a worker at 80% of its limit.
SHARE_OF_LIMIT = 0.7
# Threads that wait for the network leave the task's one core to others.
REMOTE_THREADS = 8

# On a worker: the conversions that their client has cancelled.
_cancelled: set[str] = set()


@dataclass(frozen=True)
class Capacity:
    """What one worker has."""

    version: str
    host: str
    threads: int
    limit: int | None
    machine_limit: int
    resident: int


def convert(client: Any, session: Session, fields: Mapping[str, Any]) -> Any:
    """Plans and finishes in this process, and has the workers do every part between."""
    started, workers = time.monotonic(), survey(client)
    is_remote = any("://" in str(it) for it in [*fields["sources"], fields["destination"], fields.get("scratch")])
    sized = {"memory": task_memory(workers), "threads": REMOTE_THREADS if is_remote else 1}
    sized["parts"] = PARTS_PER_THREAD * sum(worker.threads for worker in workers.values())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plan")
        planned = session.run("plan", {**sized, **fields, "out": str(path)})
        if planned["dry_run"]:
            return planned
        plan = zlib.compress(path.read_bytes(), 1)
        try:
            everywhere(client, run_plan, plan, session.variables, {"check": True}, "")
        except ClusterError:
            if not fields.get("resume"):
                session.run("finish", {"plan": str(path), "discard": True})
            raise
        parts = run_stages(client, session, plan, planned)
        finished = session.run("finish", {"plan": str(path)})
    kept = {name: planned[name] for name in ("warnings", "resumed_objects", "scratch_bytes")}
    if traffic := [it["fetched"] for it in (planned, *parts, finished) if it.get("fetched")]:
        kept["fetched"] = {name: sum(it[name] for it in traffic) for name in traffic[0]}
    return finished | kept | {"seconds": time.monotonic() - started}


def everywhere(client: Any, function: Any, *arguments: Any) -> dict[str, Any]:
    """The result of `function` on each worker, by address."""
    outcomes: dict[str, Any] = client.run(function, *arguments, on_error="return")
    for address, outcome in outcomes.items():
        if isinstance(outcome, ZarrsmithError):
            raise ClusterError(f"worker {address} cannot take part: {outcome}") from outcome
        if isinstance(outcome, Exception):
            remedy = f"Install zarrsmith {_native.__version__} on every worker."
            raise ClusterError(f"worker {address} cannot run zarrsmith: {outcome!r}. {remedy}") from outcome
    return outcomes


def survey(client: Any) -> dict[str, Capacity]:
    workers: dict[str, Capacity] = everywhere(client, capacity)
    if not workers:
        raise ClusterError("the cluster has no worker. Scale it up, and call client.wait_for_workers first.")
    for address, worker in workers.items():
        if worker.version != _native.__version__:
            problem = f"worker {address} has zarrsmith {worker.version}, and this is {_native.__version__}"
            raise ClusterError(f"{problem}. Install the same version everywhere.")
    return workers


def capacity(dask_worker: Any) -> Capacity:
    threads, limit = dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit
    resident = psutil.Process().memory_info().rss
    return Capacity(_native.__version__, dask_worker.ip, threads, limit, MEMORY_LIMIT, resident)


def task_memory(workers: Mapping[str, Capacity]) -> int:
    """What each thread of the tightest worker can spare, since any part may land there."""
    neighbours = Counter(worker.host for worker in workers.values())

    def spare(worker: Capacity) -> float:
        limit = worker.limit or worker.machine_limit / neighbours[worker.host]
        return (SHARE_OF_LIMIT * limit - worker.resident) / worker.threads

    return max(1, int(min(map(spare, workers.values()))))


def run_stages(client: Any, session: Session, plan: bytes, planned: Mapping[str, Any]) -> list[Any]:
    """Gives the report of each part."""
    run, futures, reports = uuid.uuid4().hex, [], []
    # The result of a task, unlike scattered data, can be made again when its worker is lost.
    shared = client.submit(bytes, plan, key=f"zarrsmith-plan-{run}")
    done, total = 0, sum(stage["bytes"] for stage in planned["stages"])
    try:
        for number, stage in enumerate(planned["stages"]):
            count = min(planned["parts"], stage["tasks"])
            futures = [
                client.submit(
                    run_plan,
                    shared,
                    session.variables,
                    {"stage": number, "part": f"{index}/{count}"},
                    run,
                    key=f"zarrsmith-{run}-{number}-{index}",
                )
                for index in range(count)
            ]
            if session.shows_progress:
                session.show(run, "converting", done, total)
            # Without a loop, as_completed looks for the default client, which this one need not be.
            finished = as_completed(futures, loop=client.loop, with_results=True)  # type: ignore[no-untyped-call]
            for _, report in finished:
                reports.append(report)
                done += report["bytes"]
                if session.shows_progress:
                    session.show(run, "converting", done, total)
    except BaseException as error:
        # Dask cannot stop a task that has begun.
        with suppress(OSError):
            client.cancel(futures)
            client.run(cancel, run, on_error="ignore")
        if isinstance(error, KilledWorker):
            remedy = "Pass a smaller memory=, or give the workers more, and call again with resume=True."
            raise ClusterError(f"one part has lost its worker again and again. {remedy}") from error
        raise
    return reports


def cancel(run: str) -> None:
    _cancelled.add(run)


def run_plan(plan: bytes, variables: dict[str, str], fields: dict[str, Any], run: str) -> Any:
    """On a worker: does the part of the plan that `fields` name."""

    def stop_if_cancelled(*_: object) -> None:
        if run in _cancelled:
            raise ClusterError("the client has given the conversion up")

    with tempfile.NamedTemporaryFile(prefix="zarrsmith-plan-") as file:
        file.write(zlib.decompress(plan))
        file.flush()
        document, _ = _native.run("run", json.dumps(fields | {"plan": file.name}), variables, stop_if_cancelled)
    return json.loads(document)
