"""Files are indexed within the user's limits on memory and threads."""

import subprocess

import numpy as np
import pytest

from support.binary import BINARY
from support.series import assert_holds, field, joined, write_part
from support.tracing import strace


def test_indexes_spill_to_scratch_under_a_small_budget(zarrsmith, store, tmp_path):
    paths = []
    for day in range(60):
        # Text that does not compress makes each index 60 kB, and all more than a thirty-second of the budget.
        history = {"history": np.random.default_rng(day).bytes(60_000).hex()}
        variables = {"t2m": {"values": field(1, seed=day), "zlib": True}}
        variables["other"] = {"values": field(1), "attributes": history}
        paths.append(write_part(tmp_path / f"days/{day}.nc", [day], variables))
    options = ["--vars", "t2m", "--threads", 1, "--memory", "100MiB"]
    (tmp_path / "file").touch()
    assert "cannot keep indexes in" in zarrsmith.fails("convert", "days", store, *options, "--scratch", "file/scratch")

    zarrsmith.convert("days", store, *options, "--scratch", "scratch", "--verify")
    assert_holds(store, joined(paths).drop_vars("other"))
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_bound_the_workers_that_read_headers(store, tmp_path, threads):
    for day in range(30):
        write_part(tmp_path / f"days/{day}.nc", [day])
    command = [BINARY, "convert", "days", store, "--dry-run", "--threads", str(threads)]
    subprocess.run([strace(), "-f", "-o", "trace", "-e", "trace=execve", *command], cwd=tmp_path, check=True)
    assert 1 <= (tmp_path / "trace").read_text().count('["zarrsmith-hdf5"]') <= threads
