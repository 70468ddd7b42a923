"""`plan`, `run` and `finish` give the bytes of one process, however the parts are run."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.days import CHUNKS, LAYOUTS, write_days
from support.judge import assert_same
from support.maps import write_maps
from support.stores import assert_no_dataset, assert_same_bytes, contents, objects

STAGED = ["--chunks=-1,8,8", "--shards=-1,64,64", "--memory", "64MiB", "--threads", 1, "--no-sync"]
# Runs each job at once, as Slurm would after its dependencies, and notes what it was asked.
SBATCH = """
import os, pathlib, subprocess, sys
log = pathlib.Path(os.environ["SBATCH_LOG"])
log.write_text(log.read_text() + " ".join(sys.argv[1:-2]) + "\\n")
array = next((it for it in sys.argv if it.startswith("--array=")), "0-0")
for index in range(int(array.rsplit("-", 1)[1]) + 1):
    environment = os.environ | {"SLURM_ARRAY_TASK_ID": str(index)}
    subprocess.run(["sh", "-c", sys.argv[-1]], check=True, cwd="/", env=environment, stdout=sys.stderr)
print(f"{len(log.read_text().splitlines())};cluster")
"""


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("cluster") / "maps.h5")


@pytest.fixture
def days(tmp_path):
    return [write_days(tmp_path / f"day{first}.nc", range(first, first + 4)).name for first in (0, 4, 8)]


def plan(zarrsmith, *args):
    return zarrsmith.json("plan", *args, "--out", "job.plan")


def run_parts(zarrsmith, planned, count, twins=1, first_stage=0):
    """Runs every stage with all of its parts at once, each `twins` times, from another folder."""
    for stage in range(first_stage, len(planned["stages"])):
        parts = [f"{index}/{count}" for index in range(count)] * twins
        running = [zarrsmith.start("run", planned["plan"], "--stage", stage, "--part", it, cwd="/") for it in parts]
        for process in running:
            assert process.communicate()[1] == "" and process.returncode == 0


@pytest.mark.parametrize(
    "options",
    [*LAYOUTS.values(), ["--pyramid", 2, "--precision", "t2m:bits=6"], ["--select", "lat=2:9", "--drop", "rain"]],
    ids=[*LAYOUTS, "derived", "selection"],
)
def test_parts_of_a_series_give_the_bytes_of_one_process(zarrsmith, days, store, tmp_path, options):
    planned = plan(zarrsmith, *days, store.name, *CHUNKS, *options, "--verify")
    run_parts(zarrsmith, planned, 3)
    assert_no_dataset(store)
    report = zarrsmith.json("finish", "job.plan")
    alone = zarrsmith.convert(*days, "alone.zarr", *CHUNKS, *options)
    assert_same_bytes(tmp_path / "alone.zarr", store)
    assert report["verified"] and report["stored_bytes"] == alone["stored_bytes"]
    assert [it["max_abs_error"] for it in report["precision"]] == [it["max_abs_error"] for it in alone["precision"]]


def test_staged_parts_are_balanced_and_may_run_twice_at_once(zarrsmith, maps, store, tmp_path):
    planned = plan(zarrsmith, maps, store, *STAGED, "--parts", 2)
    assert len(planned["stages"]) > 1 and planned["scratch_bytes"] > 0
    shares = [zarrsmith.json("run", "job.plan", "--stage", 0, "--part", f"{index}/2") for index in (1, 2)]
    assert sum(it["bytes"] for it in shares) == planned["bytes"]
    assert all(it["bytes"] < 0.6 * planned["bytes"] and it["peak_memory_bytes"] <= 64 << 20 for it in shares)
    run_parts(zarrsmith, planned, 2, twins=2, first_stage=1)
    zarrsmith.run("finish", "job.plan")
    zarrsmith.convert(maps, "alone.zarr", *STAGED[:2])
    assert_same_bytes(tmp_path / "alone.zarr", store)

    # A scheduler may repeat any job, however late.
    assert zarrsmith.json("run", "job.plan", "--stage", 0, "--part", "0/2")["already_done"]
    assert zarrsmith.json("finish", "job.plan")["verified"]
    assert_same_bytes(tmp_path / "alone.zarr", store)
    assert not (store / ".zarrsmith").exists()


def test_nothing_goes_on_before_what_it_needs_is_done(zarrsmith, maps, store):
    plan(zarrsmith, maps, store, *STAGED)
    assert "no part of stage 0" in zarrsmith.fails("finish", "job.plan")
    zarrsmith.run("run", "job.plan", "--stage", 0, "--part", "1/3")
    assert "0/3, 2/3" in zarrsmith.fails("run", "job.plan", "--stage", 1)
    assert "0/3, 2/3" in zarrsmith.fails("finish", "job.plan")
    assert "numbered from 0" in zarrsmith.fails("run", "job.plan", "--stage", 9, status=2)
    assert "I/N" in zarrsmith.fails("run", "job.plan", "--stage", 0, "--part", "4/3", status=2)
    assert_no_dataset(store)
    zarrsmith.run("finish", "job.plan", "--discard")
    assert not store.exists()


def test_a_running_part_keeps_other_writers_out_and_a_killed_one_goes_on(zarrsmith, maps, store, tmp_path):
    options = ["--chunks", "8,64,64", "--codec", "gzip:9", "--threads", 1]
    plan(zarrsmith, maps, store, *options)
    with zarrsmith.start("run", "job.plan", "--stage", 0) as process:
        while not any(it.is_file() for it in store.glob(".zarrsmith/work/journal/*/*/*/*/[0-9a-f]*")):
            assert process.poll() is None
        assert "another writer" in zarrsmith.fails("convert", maps, store, "--overwrite")
        process.kill()
    early = objects(store / "v")
    early = {path: path.stat().st_ino for path in early if not path.name.startswith(".")}
    zarrsmith.run("run", "job.plan", "--stage", 0)
    assert any(path.stat().st_ino == inode for path, inode in early.items())
    zarrsmith.run("finish", "job.plan")
    zarrsmith.convert(maps, "alone.zarr", *options[:-2])
    assert_same_bytes(tmp_path / "alone.zarr", store)


def test_a_new_plan_keeps_finished_work_on_request_and_voids_the_old(zarrsmith, maps, store, tmp_path):
    options = ["--chunks", "8,64,64", "--no-sync"]
    plan(zarrsmith, maps, store, *options, "--threads", 1)
    zarrsmith.run("run", "job.plan", "--stage", 0, "--part", "0/2")
    shutil.copy(tmp_path / "job.plan", tmp_path / "old.plan")
    early = {path: path.stat().st_ino for path in objects(store / "v")}
    assert "--resume" in zarrsmith.fails("plan", maps, store, *options, "--out", "job.plan")
    planned = plan(zarrsmith, maps, store, *options, "--threads", 2, "--resume")
    assert planned["resumed_objects"] == len(early) > 0
    assert "not under way" in zarrsmith.fails("run", "old.plan", "--stage", 0)
    run_parts(zarrsmith, planned, 3)
    zarrsmith.run("finish", "job.plan")
    assert {path: path.stat().st_ino for path in early} == early
    assert_same(maps, store)


def test_the_old_store_stays_until_finish(zarrsmith, days, store):
    zarrsmith.convert(days[0], store)
    before = contents(store)
    run_parts(zarrsmith, plan(zarrsmith, days[1], store, "--overwrite"), 2)
    assert contents(store) == before
    zarrsmith.run("finish", "job.plan")
    assert_same(store.parent / days[1], store)


@pytest.mark.parametrize("count", [1, 3])
def test_a_source_that_has_changed_is_refused(zarrsmith, days, store, tmp_path, count):
    plan(zarrsmith, *days[:count], store)
    write_days(tmp_path / days[0], range(4))
    for flags in (["--check"], ["--stage", 0]):
        message = zarrsmith.fails("run", "job.plan", *flags)
        assert days[0] in message and "changed" in message


def test_scratch_space_that_is_not_shared_is_found(zarrsmith, maps, store, tmp_path):
    plan(zarrsmith, maps, store, *STAGED, "--scratch", "local")
    zarrsmith.run("run", "job.plan", "--check")
    shutil.rmtree(tmp_path / "local")
    assert "--scratch" in zarrsmith.fails("run", "job.plan", "--check")


def test_a_plan_that_is_not_whole_or_not_ours_is_refused(zarrsmith, days, store, tmp_path):
    plan(zarrsmith, *days, store)
    text = (tmp_path / "job.plan").read_text()
    for changed, cause in [
        (text[:-100], "cut off"),
        (text.replace("day4", "day8"), "edited"),
        (text.replace('"program":"', '"program":"9'), "same version"),
        ("{}", "not a plan"),
    ]:
        (tmp_path / "bad.plan").write_text(changed)
        assert cause in zarrsmith.fails("run", "bad.plan", "--stage", 0)
    (tmp_path / "windows.plan").write_text("\ufeff" + text, newline="\r\n")
    zarrsmith.run("run", "windows.plan", "--check")


def test_out_never_replaces_another_file_and_a_dry_run_writes_nothing(zarrsmith, days, store, tmp_path):
    before = contents(tmp_path)
    assert "another name" in zarrsmith.fails("plan", *days, store, "--out", days[0], status=2)
    assert "nowhere" in zarrsmith.fails("plan", *days, store, "--out", "nowhere/job.plan")
    assert plan(zarrsmith, *days, store, "--dry-run")["stages"]
    assert contents(tmp_path) == before


def test_the_size_of_a_plan_does_not_follow_the_chunks(zarrsmith, maps, tmp_path):
    def size(chunks):
        plan(zarrsmith, maps, f"{chunks}.zarr", "--chunks", chunks)
        return (tmp_path / "job.plan").stat().st_size

    assert size("1,4,4") < 1.1 * size("96,256,256")


@pytest.mark.parametrize("scratch", [None, "scratch"])
def test_a_bucket_holds_the_scratch_files_and_no_secret_is_planned(zarrsmith, maps, tmp_path, bucket, scratch):
    route = [maps, f"{bucket.url}/cube", *STAGED[:2], "--threads", 1, "--parts", 2]
    route += ["--scratch", f"{bucket.url}/{scratch}"] if scratch else []
    refusal = zarrsmith.fails("plan", *route, "--memory=1MiB", "--out", "job.plan")
    least = int(re.search(r"--memory (\d+)MiB", refusal)[1])
    # Staging across a network pays only with some budgets, and their bounds move a little between runs.
    plans = (plan(zarrsmith, *route, f"--memory={least + more}MiB", "--overwrite") for more in range(4, 60, 4))
    planned = next(it for it in plans if it["passes"] > 1)
    assert bucket.environment["AWS_SECRET_ACCESS_KEY"] not in (tmp_path / "job.plan").read_text()
    assert planned["scratch_bytes"] > 0
    run_parts(zarrsmith, planned, 2)
    zarrsmith.run("finish", "job.plan")
    zarrsmith.convert(maps, "alone.zarr", *STAGED[:2])
    assert bucket.contents("cube") == contents(tmp_path / "alone.zarr")
    assert bucket.keys("scratch") == [] and bucket.uploads() == []


def test_the_slurm_script_chains_the_stages_and_paths_stay_text(zarrsmith, maps, tmp_path):
    folder = tmp_path / 'it\'s $(touch x) `y`; "z" %j'
    folder.mkdir()
    sbatch, log = tmp_path / "sbatch", tmp_path / "log"
    sbatch.write_text(f"#!{sys.executable}\n{SBATCH}")
    sbatch.chmod(0o755)
    log.touch()
    assert "--memory" in zarrsmith.fails("plan", maps, "a.zarr", "--out", "a.plan", "--slurm", status=2)
    planned = zarrsmith.json("plan", maps, folder / "a.zarr", *STAGED, "--out", folder / "a.plan", "--slurm")
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SBATCH_LOG": str(log)}
    subprocess.run(["sh", planned["slurm_script"], "--time=5"], check=True, env=environment, cwd=tmp_path)
    jobs = log.read_text().splitlines()
    assert len(jobs) == len(planned["stages"]) + 1 and "--dependency" not in jobs[0]
    assert all(f"--dependency=afterok:{number} " in job for number, job in enumerate(jobs[1:], 1))
    assert all("--mem=64M" in job and job.endswith("--time=5") for job in jobs)
    assert_same(maps, folder / "a.zarr")
    assert not (tmp_path / "x").exists()
