"""Icechunk repositories under kills, other writers, garbage collection and a cluster."""

import datetime
import itertools
import shutil

import pytest
import zarr

from support.repositories import Repository
from support.series import assert_names
from support.steps import steps, write_steps
from support.tracing import Traced

LAYOUT = ["--chunks", "time=1", "--chunks", "time:1", "--threads", 1]


@pytest.fixture
def days(tmp_path):
    """Writes a file in which each of some days has one value."""
    return lambda name, days, value: write_steps(tmp_path / name, steps(days, value))


@pytest.fixture
def repo(zarrsmith, days):
    """One commit, in which two days have the value 1."""
    zarrsmith.convert(days("first.nc", range(2), 1), "repo", "--icechunk", *LAYOUT)
    return Repository(zarrsmith.folder)


def collect_garbage(repo):
    repo.open().garbage_collect(datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=1))


def plan(zarrsmith, source, *options):
    """Plans a conversion, and does the first of its two parts."""
    zarrsmith.run("plan", source, "repo", *LAYOUT, *options, "--parts", 2, "--out", "job.plan")
    zarrsmith.run("run", "job.plan", "--stage", 0, "--part", "0/2")


def stopped(zarrsmith, *line):
    """A command that stands still once it has written a few chunks."""
    run = Traced(zarrsmith.folder, [*line, "--threads", 1], "renameat", 3, "signal=STOP")
    assert run.wait_until_stopped()
    return run


@pytest.mark.parametrize("call", ["renameat", "renameat2", "syncfs"])
@pytest.mark.parametrize("command", ["append", "convert"])
def test_a_kill_and_a_power_cut_leave_a_whole_version(zarrsmith, repo, days, command, call):
    old, source = steps(range(2), 1), days("new.nc", [2], 2)
    new, options = (old | {2: 2}, []) if command == "append" else ({2: 2}, ["--overwrite", *LAYOUT])
    shutil.copytree(repo.path, zarrsmith.folder / "start")
    for number in itertools.count(1):
        shutil.rmtree(repo.path)
        shutil.copytree(zarrsmith.folder / "start", repo.path)
        run = Traced(zarrsmith.folder, [command, source, "repo", *options], call, number, "signal=KILL")
        is_done = run.wait() == 0
        for path in run.unflushed():
            path.write_bytes(b"")
        assert repo.steps() in ([new] if is_done else [old, new])
        if is_done:
            break
        zarrsmith.run(command, source, "repo", *options, *["--resume"] * (command == "convert"))
        assert repo.steps() == new and len(repo.history()) == 2
        zarrsmith.run("verify", "repo")
        assert not list(repo.path.glob(".zarrsmith-[ec]*/**/*.json"))
    assert number > 1


def test_a_first_conversion_that_is_killed_anywhere_is_resumed(zarrsmith, days):
    repo, line = Repository(zarrsmith.folder), ["convert", days("a.nc", [0], 1), "repo", "--icechunk", *LAYOUT]
    for number in itertools.count(1):
        if Traced(zarrsmith.folder, line, "syncfs", number, "signal=KILL").wait() == 0:
            break
        zarrsmith.run(*line, "--resume")
        assert repo.steps() == {0: 1} and len(repo.history()) == 1
        shutil.rmtree(repo.path)
    assert number > 3


def test_resume_keeps_the_finished_chunks_and_the_message(zarrsmith, repo, days):
    source, before = days("new.nc", range(1, 9), 2), repo.chunk_files()
    plan(zarrsmith, source, "--overwrite", "--message", "eight days")
    written = {key: (repo.path / key).stat().st_ino for key in repo.chunk_files() - before}
    assert repo.steps() == steps(range(2), 1)
    assert_names(zarrsmith.fails("convert", source, "repo", *LAYOUT), "unfinished", "--resume")
    report = zarrsmith.json("convert", source, "repo", *LAYOUT, "--resume")
    kept = [key for key in repo.chunk_files() if written.get(key) == (repo.path / key).stat().st_ino]
    assert len(kept) == report["resumed_objects"] > 0
    assert repo.steps() == steps(range(1, 9), 2) and repo.history()[-1].message == "eight days"


def test_resume_does_not_replace_what_was_committed_since(zarrsmith, repo, days):
    source = days("new.nc", range(8), 2)
    plan(zarrsmith, source, "--overwrite")
    zarrsmith.run("append", days("b.nc", [2], 3), "repo")
    zarrsmith.run("run", "job.plan", "--stage", 0, "--part", "1/2")
    for line in [["finish", "job.plan"], ["convert", source, "repo", *LAYOUT, "--resume"]]:
        assert "has changed since" in zarrsmith.fails(*line)
    assert repo.steps() == {0: 1, 1: 1, 2: 3}
    assert zarrsmith.json("convert", source, "repo", *LAYOUT, "--resume", "--overwrite")["resumed_objects"] == 16
    assert repo.steps() == steps(range(8), 2)


def test_chunks_that_garbage_collection_took_are_written_again(zarrsmith, repo, days):
    source = days("new.nc", range(8), 2)
    plan(zarrsmith, source, "--overwrite")
    collect_garbage(repo)
    assert zarrsmith.json("convert", source, "repo", *LAYOUT, "--resume")["resumed_objects"] == 0
    collect_garbage(repo)
    assert repo.steps() == steps(range(8), 2) and zarrsmith.json("verify", "repo")["hashed"]


def test_garbage_collection_during_a_command_stops_its_commit(zarrsmith, repo, days):
    run = stopped(zarrsmith, "append", days("b.nc", range(2, 8), 2), "repo")
    try:
        collect_garbage(repo)
    finally:
        status = run.go_on()
    assert status == 1 and "garbage collection" in run.message
    assert repo.steps() == steps(range(2), 1)


def test_a_commit_by_another_program_is_never_lost(zarrsmith, repo, days):
    line, before = ["append", days("b.nc", range(2, 8), 2), "repo"], repo.chunk_files()
    run = stopped(zarrsmith, *line)
    try:
        session = repo.open().writable_session("main")
        zarr.open_array(session.store, path="v", mode="r+")[0] = 9
        session.commit("by zarr-python")
    finally:
        status = run.go_on()
    assert status == 1 and "another writer has changed the branch main" in run.message
    assert repo.steps() == {0: 9, 1: 1} and repo.chunk_files() == before
    zarrsmith.run(*line)
    assert repo.steps() == {0: 9, 1: 1} | steps(range(2, 8), 2)


@pytest.mark.parametrize("branches", [["main"] * 6, list("abcdef")], ids=["one branch", "many branches"])
def test_writers_that_race_lose_no_commit(zarrsmith, repo, days, branches):
    for branch in set(branches) - {"main"}:
        zarrsmith.run("reset", "repo", "--branch", branch, "--to", "main")
    acknowledged = []
    for turn in range(3):
        names = [f"{turn}-{number}.nc" for number in range(len(branches))]
        files = [days(name, [0], 10 * turn + number + 2) for number, name in enumerate(names)]
        runs = [zarrsmith.start("update", it, "repo", "--branch", to) for it, to in zip(files, branches, strict=True)]
        for run, name, branch in zip(runs, names, branches, strict=True):
            message = run.communicate()[1]
            assert run.returncode == 0 or (branch == "main" and "another writer" in message), message
            acknowledged += [f"zarrsmith update {name}"] * (run.returncode == 0)
    found = [it.message for branch in set(branches) for it in repo.history(branch)[1:]]
    assert sorted(found) == sorted(acknowledged) and len(found) >= 3


def test_a_commit_whose_answer_is_lost_is_made_once(zarrsmith, bucket, proxy, days):
    repo, lost = Repository(zarrsmith.folder, bucket=bucket), []
    zarrsmith.convert(days("a.nc", [0], 1), repo.location, "--icechunk")

    def lose_the_first(request):
        if request.method == "PUT" and request.path.endswith("/repo/repo") and not lost:
            lost.append(request)
            return "lose"
        return None

    proxy.fault = lose_the_first
    report = zarrsmith.json("append", days("b.nc", [1], 2), repo.location)
    assert lost and [it.id for it in repo.history()[1:]] == [report["icechunk"]["snapshot"]]


@pytest.mark.parametrize("in_bucket", [False, True], ids=["folder", "bucket"])
def test_the_parts_of_a_cluster_write_into_one_commit(zarrsmith, days, request, in_bucket):
    repo = Repository(zarrsmith.folder, bucket=request.getfixturevalue("bucket") if in_bucket else None)
    options = ["--icechunk", "--branch", "new", "--pyramid", 2, "--verify", "--parts", 3]
    planned = zarrsmith.json("plan", days("a.nc", range(6), 1), repo.location, *options, "--out", "job.plan")
    for stage in range(len(planned["stages"])):
        parts = [zarrsmith.start("run", "job.plan", "--stage", stage, "--part", f"{it}/3") for it in range(3)]
        assert [(it.communicate()[1], it.returncode)[1] for it in parts] == [0] * 3
    assert repo.open().list_branches() == {"main"}
    assert [zarrsmith.json("finish", "job.plan")["icechunk"]["committed"] for _ in range(2)] == [True, False]
    level = zarr.open_array(repo.store(branch="new"), path="1/v", mode="r")
    assert level.shape == (6, 2, 2) and (level[:] == 1).all()
    assert len(repo.history("new")) == 1 and not repo.history() and not repo.work()


def test_a_plan_that_is_given_up_leaves_nothing(zarrsmith, repo, days):
    before = repo.keys()
    plan(zarrsmith, days("new.nc", range(8), 2), "--overwrite")
    zarrsmith.run("finish", "job.plan", "--discard")
    assert repo.keys() == before
