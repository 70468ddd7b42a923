"""The public functions on the history of an Icechunk repository."""

import os
from typing import Unpack

from zarrsmith import options as keywords
from zarrsmith import results
from zarrsmith._api import StorageOptions
from zarrsmith._help import explained
from zarrsmith._session import Session
from zarrsmith.options import Location

REPOSITORY = "An Icechunk repository, as a path or a URL."


@explained(repository=REPOSITORY, at="The branch, tag or snapshot to start from. The default is main.")
def log(
    repository: Location,
    *,
    at: str | None = None,
    storage_options: StorageOptions = None,
    **options: Unpack[keywords.BucketOptions],
) -> results.History:
    """Lists the commits of a repository, newest first. Other functions take their `snapshot` as `at`."""
    with Session(storage_options, progress=False) as session:
        fields = session.fields("log", keywords.BucketOptions, options)
        return results.History.from_json(session.run("log", fields | {"repository": os.fsdecode(repository), "at": at}))


@explained(
    repository=REPOSITORY,
    to="The snapshot, tag or other branch to go to.",
    branch="The branch to move or to start. The default is main.",
)
def reset(
    repository: Location,
    to: str,
    *,
    branch: str | None = None,
    storage_options: StorageOptions = None,
    **options: Unpack[keywords.BucketOptions],
) -> results.Reset:
    """Sets a branch back to a snapshot, or starts a new branch there. No snapshot is deleted."""
    with Session(storage_options, progress=False) as session:
        fields = session.fields("reset", keywords.BucketOptions, options)
        fields |= {"repository": os.fsdecode(repository), "to": to, "branch": branch}
        return results.Reset.from_json(session.run("reset", fields))
