"""The public functions with which any scheduler shares a conversion among its processes."""

import os
import sysconfig
from typing import Any, Unpack

from zarrsmith import options as keywords
from zarrsmith import results
from zarrsmith._api import Locations, StorageOptions
from zarrsmith._help import explained
from zarrsmith._session import Session
from zarrsmith._sources import gather
from zarrsmith.options import Location

PLAN = "The file that `plan` wrote."
CREDENTIALS = "Credentials for buckets, which the plan does not hold. Its other settings are those of `plan`."


def program() -> str:
    """The path of the `zarrsmith` command that was installed with this module."""
    return os.path.join(sysconfig.get_path("scripts"), "zarrsmith")


@explained(
    destination="The new store, as a path or a URL.",
    out="The file to write the plan to.",
    slurm="True or a path: also write a script that submits the parts to Slurm. It needs `memory` and `threads`.",
)
def plan(
    sources: Locations,
    destination: Location,
    out: Location,
    *,
    slurm: bool | Location | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    **options: Unpack[keywords.PlanOptions],
) -> results.Plan:
    """Plans a conversion that many processes share. `memory` and `threads` are those of each part.

        planned = plan("days/*.nc", "cube.zarr", "cube.plan", parts=8)
        for stage in range(len(planned.stages)):
            for index in range(planned.parts):  # These may run at once, anywhere.
                run("cube.plan", stage=stage, part=(index, planned.parts))
        finish("cube.plan")

    With Dask, `convert(..., client=client)` does all of this.
    """
    with Session(storage_options, progress) as session:
        fields = session.fields("plan", keywords.PlanOptions, options)
        fields["sources"] = gather(sources, takes_xarray=False).locations
        fields |= {"destination": os.fsdecode(destination), "out": os.fsdecode(out)}
        if slurm:
            fields["slurm"] = {"script": None if slurm is True else os.fsdecode(slurm), "program": program()}
        return results.Plan.from_json(session.run("plan", fields))


@explained(
    plan=PLAN,
    stage="The stage to work on, from 0. All parts of the stage before must be done.",
    part="Which of N equal shares, as `(index, N)` or '3/8'. The default is the whole stage.",
    check="Only check that this machine reaches the sources, the scratch space and the destination. Returns None.",
    storage_options=CREDENTIALS,
)
def run(
    plan: Location,
    *,
    stage: int | None = None,
    part: tuple[int, int] | str | None = None,
    check: bool = False,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> results.Part | None:
    """Does one part of a plan. A part may run twice, even at the same time."""
    fields: dict[str, Any] = {"plan": os.fsdecode(plan), "check": check}
    fields["stage"] = None if stage is None else str(stage)
    fields["part"] = part if part is None or isinstance(part, str) else "/".join(map(str, part))
    with Session(storage_options, progress) as session:
        document = session.run("run", fields)
        return None if check else results.Part.from_json(document)


@explained(
    plan=PLAN,
    discard="Give the plan up instead, and remove all that was written for it. Returns None.",
    storage_options=CREDENTIALS,
)
def finish(
    plan: Location, *, discard: bool = False, storage_options: StorageOptions = None, progress: bool | None = None
) -> results.Conversion | None:
    """Checks that every part of a plan is done, and publishes the store."""
    with Session(storage_options, progress) as session:
        document = session.run("finish", {"plan": os.fsdecode(plan), "discard": discard})
        return None if discard else results.Conversion.from_json(document)
