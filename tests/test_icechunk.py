"""Icechunk repositories as destinations and as sources, judged by Icechunk's own Python package."""

import json
import shutil

import icechunk
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.core.sync import sync

from support.repositories import Repository
from support.series import assert_names
from support.sources import add_variable, wave, write_netcdf
from support.steps import read_steps, steps, write_steps
from support.stores import contents

LAYOUT = ["--chunks", "time=2", "--chunks", "time:2"]


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


@pytest.fixture(params=["folder", "bucket"])
def anywhere(request, tmp_path):
    return Repository(tmp_path, bucket=request.getfixturevalue("bucket") if request.param == "bucket" else None)


@pytest.fixture
def days(tmp_path):
    """Writes a file in which each of some days has one value."""
    return lambda name, days, value: write_steps(tmp_path / name, steps(days, value))


def assert_same_store(ours, plain):
    """A version of a repository has the nodes, attributes and bits of a plain store."""
    ours, plain = (zarr.open_group(it, mode="r", use_consolidated=False) for it in (ours, plain))
    found, expected = ({"": it} | dict(it.members(max_depth=None)) for it in (ours, plain))
    assert found.keys() == expected.keys()
    for path, node in expected.items():
        assert found[path].attrs.asdict() == node.attrs.asdict(), path
        if isinstance(node, zarr.Array):
            assert (found[path].chunks, found[path].shards) == (node.chunks, node.shards), path
            np.testing.assert_array_equal(found[path][...], node[...], strict=True, err_msg=path)


def test_each_command_is_one_commit_and_every_version_stays(zarrsmith, anywhere, days):
    place = anywhere.location
    reports = [
        zarrsmith.json("convert", days("a.nc", range(3), 1), place, "--icechunk", "--verify", *LAYOUT),
        zarrsmith.json("append", days("b.nc", [3, 4], 2), place),
        zarrsmith.json("update", days("c.nc", [1], 3), place, "--message", "mend the second day"),
        zarrsmith.json("convert", days("d.nc", [7], 4), place, "--overwrite"),
    ]
    history = anywhere.history()
    assert [it["icechunk"] for it in reports] == [
        {"branch": "main", "snapshot": it.id, "committed": True} for it in history
    ]
    messages = ["zarrsmith convert a.nc", "zarrsmith append b.nc", "mend the second day", "zarrsmith convert d.nc"]
    assert [it.message for it in history] == messages
    appended = {0: 1, 1: 1, 2: 1, 3: 2, 4: 2}
    expected = [steps(range(3), 1), appended, appended | {1: 3}, {7: 4}]
    assert [anywhere.steps(snapshot_id=it.id) for it in history] == expected
    for commit in history:
        assert zarrsmith.json("verify", place, "--at", commit.id)["hashed"]
    assert not anywhere.work()


def test_a_command_that_changes_nothing_leaves_the_repository_as_it_is(zarrsmith, repo, days):
    source = days("a.nc", range(3), 1)
    first = zarrsmith.json("convert", source, "repo", "--icechunk", *LAYOUT)["icechunk"]
    before = contents(repo.path)
    conversions = [["convert", it, *LAYOUT] for it in ("--overwrite", "--resume")]
    for command, *options in [["append"], ["update"], *conversions]:
        assert zarrsmith.json(command, source, "repo", *options)["icechunk"] == first | {"committed": False}
        assert contents(repo.path) == before
    assert zarrsmith.json("append", days("b.nc", [3], 2), "repo", "--dry-run")["icechunk"] is None
    assert contents(repo.path) == before


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--chunks", "time=4,lat=10,lon=10", "--shards", "time=8,lat=20,lon=30"],
        ["--pyramid", 3],
        ["--precision", "bits=8"],
        ["--codec", "source"],
    ],
    ids=["default", "shards", "pyramid", "precision", "copied"],
)
def test_a_repository_holds_what_a_plain_store_would(zarrsmith, repo, store, climate, options):
    for place, flags in [(store, []), (repo.path, ["--icechunk"])]:
        zarrsmith.convert(climate, place, "--verify", *options, *flags)
    assert_same_store(repo.store(), store)
    # Only the plain store has consolidated metadata.
    difference = zarrsmith.json("diff", store, "repo", status=None)
    assert difference["changed_chunks"] == 0 and {it["path"] for it in difference["metadata"]} <= {""}


@pytest.mark.parametrize("options", [["--shards", "time=4"], ["--pyramid", 2], ["--precision", "bits=4"]])
def test_an_append_and_an_update_give_what_they_give_in_a_plain_store(zarrsmith, repo, store, days, options):
    files = [days("a.nc", range(3), 1.1), days("b.nc", range(3, 6), 2.2), days("c.nc", [2, 3], 3.3)]
    for place, flags in [(store, []), (repo.path, ["--icechunk"])]:
        zarrsmith.convert(files[0], place, "--chunks", "time=2", *options, *flags)
        zarrsmith.run("append", files[1], place)
        zarrsmith.run("update", files[2], place)
    assert_same_store(repo.store(), store)
    zarrsmith.run("verify", "repo")


def test_awkward_names_and_attributes_are_kept(zarrsmith, repo, store, source):
    with netCDF4.Dataset(source, "w") as file:
        file.limits = np.array([np.nan, np.inf])
        for path in ["repo", "chunks", "a b", "a-b", "température"]:
            add_variable(file, path, np.zeros(3, "f4") if path == "repo" else wave((3,)), ["n"])
        add_variable(file.createGroup("a"), "c", wave((3,)), ["n"])
        add_variable(file.createGroup("c"), "c", np.float32(7), [])
        add_variable(file, "empty", wave((0,)), ["none"])
    zarrsmith.convert(source, store)
    zarrsmith.convert(source, "repo", "--icechunk", "--verify")
    assert_same_store(repo.store(), store)
    zarrsmith.convert("repo", "back.zarr", "--verify")
    zarrsmith.run("verify", source, "back.zarr")


def test_the_metadata_of_a_commit_has_the_options_and_no_path(zarrsmith, repo, days, tmp_path):
    files = [days(f"{day}.nc", [day], day) for day in range(6)]
    zarrsmith.convert(*files[:5], "repo", "--icechunk", "--rename", "v=w", "--precision", "bits=9")
    zarrsmith.run("append", *files, "repo")
    zarrsmith.run("update", days("mended.nc", [2], 9), "repo", "--region", "time=2")
    converted, appended, updated = repo.history()
    assert updated.metadata["zarrsmith"]["options"]["region"] == [{"dimension": "time", "start": 2, "stop": 3}]
    assert converted.message == "zarrsmith convert 5 files, 0.nc to 4.nc"
    recorded = zarr.open_group(repo.store(), mode="r").attrs.asdict()
    for commit, command, sources in [(converted, "convert", files[:5]), (appended, "append", files[5:])]:
        own = commit.metadata["zarrsmith"]
        assert (own["command"], own["sources"]) == (command, [it.name for it in sources])
        assert own["options"].keys() >= {"join", "precision"}
        assert json.dumps(own["options"]["precision"], sort_keys=True) in json.dumps(recorded, sort_keys=True)
        assert str(tmp_path) not in json.dumps(own)


@pytest.mark.parametrize("spec_version", [1, 2])
def test_a_repository_that_xarray_wrote_is_read_appended_to_and_updated(zarrsmith, anywhere, days, spec_version):
    place, first = anywhere.location, days("a.nc", range(3), 1)
    by_xarray = anywhere.create(first, spec_version, encoding={"v": {"chunks": (2, 4, 4)}})
    anywhere.open().create_tag("first", by_xarray)
    zarrsmith.run("append", days("b.nc", [3], 2), place)
    zarrsmith.run("update", days("c.nc", [0], 3), place)
    assert anywhere.steps() == {0: 3, 1: 1, 2: 1, 3: 2} and len(anywhere.history()) == 3

    zarrsmith.convert(place, "out.zarr", "--at", "first", "--verify")
    assert read_steps(zarrsmith.folder / "out.zarr") == steps(range(3), 1)
    report = zarrsmith.json("verify", place)
    assert (report["intact"], report["hashed"], report["objects"]) == (True, False, 4)
    changes = zarrsmith.json("diff", place, place, "--at", "first", status=1)
    assert {it["path"]: it["changed_chunks"] for it in changes["arrays"]} == {"time": 1, "v": 2}
    assert [it["tags"] for it in zarrsmith.json("log", place)["commits"]] == [[], [], ["first"], []]


def test_xarray_appends_to_ours_and_we_go_on(zarrsmith, repo, days):
    zarrsmith.convert(days("a.nc", range(3), 1), "repo", "--icechunk", *LAYOUT)
    session = repo.open().writable_session("main")
    xr.load_dataset(days("b.nc", [3], 2)).to_zarr(session.store, append_dim="time", consolidated=False)
    session.commit("by xarray")
    zarrsmith.run("append", days("c.nc", [4], 3), "repo")
    assert repo.steps() == {0: 1, 1: 1, 2: 1, 3: 2, 4: 3}
    assert not zarrsmith.json("verify", "repo")["hashed"]
    assert zarrsmith.json("manifest", "repo")["icechunk"]["committed"]
    assert zarrsmith.json("verify", "repo")["hashed"] and len(repo.history()) == 4


def test_an_append_does_not_bring_back_the_chunks_of_an_array_that_was_longer(zarrsmith, repo, days):
    repo.create(days("a.nc", range(4), 1), encoding={"v": {"chunks": (1, 4, 4)}})
    session = repo.open().writable_session("main")
    for path in ["time", "v"]:
        array = zarr.open_array(session.store, path=path, mode="r+")
        sync(array.async_array.resize((2, *array.shape[1:]), delete_outside_chunks=False))
    session.commit("shorten")
    zarrsmith.run("append", days("b.nc", [2, 3], np.nan), "repo")
    assert repo.steps() == {0: 1, 1: 1, 2: None, 3: None}


def test_every_reader_takes_a_branch_a_tag_or_a_snapshot(zarrsmith, repo, days):
    first = days("a.nc", range(2), 1)
    snapshot = zarrsmith.convert(first, "repo", "--icechunk")["icechunk"]["snapshot"]
    repo.open().create_tag("v1", snapshot)
    zarrsmith.run("reset", "repo", "--branch", "old", "--to", "main")
    zarrsmith.run("append", days("b.nc", [2], 2), "repo")
    assert zarrsmith.json("verify", first, "repo", status=1)["equal"] is False
    for at in ["old", "v1", snapshot]:
        arrays = zarrsmith.json("inspect", "repo", "--at", at)["arrays"]
        assert {it["path"]: it["shape"][0] for it in arrays} == {"time": 2, "v": 2}
        zarrsmith.run("verify", first, "repo", "--at", at)
        zarrsmith.convert("repo", "out.zarr", "--at", at, "--overwrite")
        zarrsmith.run("verify", "repo", "out.zarr", "--at", at)
        assert read_steps(zarrsmith.folder / "out.zarr") == steps(range(2), 1)
        assert zarrsmith.json("diff", "repo", "repo", "--at", at, "--at", "v1")["equal"]
        assert zarrsmith.json("log", "repo", "--at", at)["commits"][0]["snapshot"] == snapshot


def test_a_branch_goes_back_and_forth(zarrsmith, anywhere, days):
    place = anywhere.location
    zarrsmith.convert(days("a.nc", [0], 1), place, "--icechunk")
    zarrsmith.run("append", days("b.nc", [1], 2), place)
    first, second = (it.id for it in anywhere.history())
    assert zarrsmith.json("reset", place, "--to", first)["previous"] == second
    assert anywhere.steps() == {0: 1}
    zarrsmith.run("append", days("b.nc", [1], 3), place)
    assert anywhere.steps() == {0: 1, 1: 3}
    zarrsmith.run("reset", place, "--to", second)
    assert anywhere.steps() == {0: 1, 1: 2}
    listed = zarrsmith.json("log", place)["commits"]
    assert [(it["snapshot"], it["branches"]) for it in listed[:2]] == [(second, ["main"]), (first, [])]


def test_a_repository_is_rechunked_into_a_branch_of_its_own(zarrsmith, repo, days):
    zarrsmith.convert(days("a.nc", range(4), 1), "repo", "--icechunk", *LAYOUT)
    zarrsmith.convert("repo", "repo", "--branch", "series", "--chunks", "time=4,y=1,x=1", "--verify")
    zarrsmith.run("append", days("b.nc", [4], 2), "repo", "--branch", "series")
    assert zarr.open_array(repo.store(branch="series"), path="v", mode="r").chunks == (4, 1, 1)
    assert (repo.steps(), repo.steps(branch="series")) == (steps(range(4), 1), steps(range(4), 1) | {4: 2})


def test_no_command_damages_a_repository(zarrsmith, repo, days):
    source = days("a.nc", range(2), 1)
    zarrsmith.convert(source, "repo", "--icechunk")
    zarrsmith.convert(source, "plain.zarr")
    before, plain = contents(repo.path), contents(zarrsmith.folder / "plain.zarr")
    for line, *words in [
        (["convert", source, "repo"], "holds data already", "--overwrite"),
        (["convert", source, "repo", "--overwrite", "--zarr-format", 2], "only Zarr v3"),
        (["convert", source, "repo/chunks", "--overwrite"], "inside the Icechunk repository"),
        (["convert", source, "repo/a/b", "--icechunk"], "inside the Icechunk repository"),
        (["sync", "plain.zarr", "repo", "--overwrite"], "sync cannot copy"),
        (["sync", "plain.zarr", "repo/copy"], "inside the Icechunk repository"),
        (["sync", "repo", "plain.zarr", "--overwrite"], "sync cannot copy"),
        (["append", source, "repo", "--branch", "mian"], '"mian"', "main"),
        (["append", source, "repo", "--branch", ""], "--branch"),
        (["inspect", "repo", "--at", "yesterday"], '"yesterday"', "zarrsmith log"),
        (["reset", "repo", "--to", "0" * 20], "0" * 20),
        (["convert", source, "plain.zarr", "--icechunk", "--overwrite"], "plain Zarr store"),
        (["append", source, "plain.zarr", "--message", "x"], "--message"),
        (["inspect", "plain.zarr", "--at", "main"], "--at"),
        (["verify", "plain.zarr", "--at", "main"], "--at"),
        (["diff", "plain.zarr", "plain.zarr", "--at", "main"], "--at"),
        (["log", "plain.zarr"], "not an Icechunk repository"),
    ]:
        done = zarrsmith.run(*line, status=None)
        assert done.returncode, line
        assert_names(done.stderr, *words)
    assert (contents(repo.path), contents(zarrsmith.folder / "plain.zarr")) == (before, plain)


def test_a_lost_or_changed_chunk_is_an_error_and_can_be_replaced(zarrsmith, repo, source):
    values = wave((2, 40, 40))
    write_netcdf(source, v=("time y x", values))
    zarrsmith.convert(source, "repo", "--icechunk")
    (chunk,) = (repo.path / key for key in repo.chunk_files())
    whole = chunk.read_bytes()
    chunk.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert [it["key"] for it in zarrsmith.json("verify", "repo", status=1)["faults"]] == ["v/c/0/0/0"]
    zarrsmith.fails("convert", "repo", "out.zarr")
    chunk.unlink()
    for line in [["verify", "repo"], ["convert", "repo", "out.zarr", "--ignore-manifest"]]:
        assert_names(zarrsmith.fails(*line), chunk.name, "v/c/0/0/0", "missing")
    zarrsmith.convert(source, "repo", "--overwrite")
    np.testing.assert_array_equal(zarr.open_array(repo.store(), path="v", mode="r")[:], values)


def test_a_copy_without_our_hidden_folder_is_whole(zarrsmith, repo, days):
    zarrsmith.convert(days("a.nc", [0], 1), "repo", "--icechunk")
    shutil.rmtree(repo.path / ".zarrsmith-sidecars")
    zarrsmith.run("append", days("b.nc", [1], 2), "repo")
    assert repo.steps() == {0: 1, 1: 2}


@pytest.mark.parametrize("spec_version", [1, 2])
def test_many_chunks_are_split_among_manifests_in_one_commit(zarrsmith, repo, tmp_path, spec_version):
    values = np.arange(1, 1 + 290 * 64, dtype="f4").reshape(290, 8, 8)

    def write(name, span):
        return write_netcdf(tmp_path / name, time=("time", np.array(span, "i4")), v=("time y x", values[span]))

    def manifests():
        return {it.id: it.num_chunk_refs for it in repo.open().list_manifest_files(repo.history()[-1].id)}

    icechunk.Repository.create(repo.storage(), spec_version=spec_version)
    zarrsmith.convert(write("a.nc", range(280)), "repo", "--chunks", "v:1,1,1", "--codec", "none", "--verify")
    before = manifests()
    assert sorted(before.values()) == [1, 24 * 64, 256 * 64]
    zarrsmith.run("append", write("b.nc", range(280, 290)), "repo", "--no-sync")
    assert [before[it] for it in manifests() if it in before] == [256 * 64]
    assert len(repo.history()) == 2
    zarrsmith.run("verify", "a.nc", "b.nc", "repo")
    found = zarr.open_array(repo.store(), path="v", mode="r")
    for span in [slice(0, 2), slice(254, 258), slice(278, 290)]:
        np.testing.assert_array_equal(found[span], values[span])
