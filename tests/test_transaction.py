"""A transaction deletes only what it wrote or was asked to replace, and only while it holds the lease."""

import json
import os
import shutil
import stat
import threading
import time

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from support.sources import overwrite_bytes, write_netcdf
from support.steps import read_steps, steps, write_steps
from support.stores import contents, objects
from support.tracing import Traced, kill_at

DAILY = ["--chunks", "time=1", "--threads", 1]
LEASE = ".zarrsmith/unfinished.json"
USERS_FILES = {
    "README": b"read me",
    ".git/objects/12/3456": b"history",
    "raw/2020": b"the only copy",
    "v/notes.txt": b"about v",
}


@pytest.fixture
def file(tmp_path):
    """Writes a file with one value on some days."""
    return lambda days, value: write_steps(tmp_path / f"{days[0]}-{days[-1]}-{value}.nc", steps(days, value))


@pytest.fixture
def first(zarrsmith, file, store):
    """The source of a finished store, with the value 1 on days 0 to 3."""
    source = file(range(4), 1)
    zarrsmith.convert(source, store, *DAILY)
    return source


def put(folder, files):
    for key, data in files.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(data)


def replacement(store):
    return store.with_name(f".{store.name}.zarrsmith-new")


def interrupt_overwrite(tmp_path, source, store):
    command = ["convert", source, store, *DAILY, "--overwrite"]
    kill_at(tmp_path, command, lambda: objects(replacement(store) / "v"))


@pytest.mark.parametrize("torn", [[LEASE], [LEASE, ".zarrsmith/change.json"]], ids=["lease", "record"])
def test_a_torn_lease_does_not_make_a_store_unfinished(zarrsmith, file, first, store, torn):
    zarrsmith.run("append", file([4, 5], 2), store)
    put(store, dict.fromkeys(torn, b""))
    zarrsmith.fails("convert", first, store, *DAILY, "--resume")
    zarrsmith.run("append", file([6], 3), store)
    assert read_steps(store) == steps(range(4), 1) | {4: 2, 5: 2, 6: 3}
    assert not (store / ".zarrsmith").exists()


@pytest.mark.parametrize("root", ["torn", "lost"])
def test_a_store_whose_root_was_torn_with_its_record_is_no_conversions_work(zarrsmith, file, first, store, root):
    zarrsmith.run("append", file([4, 5], 2), store, "--no-sync")
    put(store, dict.fromkeys([LEASE, ".zarrsmith/change.json", "zarr.json"], b""))
    if root == "lost":
        (store / "zarr.json").unlink()
    before = contents(store)
    for flags in [[], ["--resume"]]:
        assert "--resume" not in zarrsmith.fails("convert", first, store, *DAILY, *flags)
    assert contents(store) == before


def test_a_conversion_whose_record_was_torn_starts_again(zarrsmith, tmp_path, file, store):
    command = ["convert", file(range(4), 1), store, *DAILY, "--resume", "--no-sync"]
    kill_at(tmp_path, command, lambda: objects(store / "v"))
    put(store, dict.fromkeys(contents(store), b""))
    zarrsmith.run(*command)
    assert read_steps(store) == steps(range(4), 1)


@pytest.mark.parametrize("writer", ["append", "xarray"])
def test_resuming_an_overwrite_spares_what_came_since(zarrsmith, tmp_path, file, first, store, writer):
    new = file(range(4), 5)
    interrupt_overwrite(tmp_path, new, store)
    if writer == "append":
        zarrsmith.run("append", file([4], 2), store)
    else:
        xr.load_dataset(file([4], 2)).to_zarr(store, append_dim="time")
    message = zarrsmith.fails("convert", new, store, *DAILY, "--resume")
    assert "changed since" in message and "--overwrite" not in message
    assert read_steps(store) == steps(range(4), 1) | {4: 2}


def test_resuming_spares_what_was_added_to_a_store_that_opened_already(zarrsmith, tmp_path, file, store):
    command = ["convert", file(range(4), 1), store, *DAILY, "--resume"]
    kill_at(tmp_path, command, (store / "zarr.json").exists, call="syncfs")
    xr.load_dataset(file([4], 2)).to_zarr(store, append_dim="time")
    assert "changed since" in zarrsmith.fails(*command)
    assert read_steps(store) == steps(range(4), 1) | {4: 2}


def test_finish_neither_swaps_a_store_under_an_update_nor_after_it(zarrsmith, tmp_path, file, first, store):
    zarrsmith.run("plan", file(range(4), 5), store, *DAILY, "--overwrite", "--out", "plan", "--parts", 1)
    zarrsmith.run("run", "plan", "--stage", 0, "--part", "0/1")
    update = Traced(tmp_path, ["update", file(range(4), 9), store, "--threads", 1], "renameat", 2, "signal=STOP")
    assert update.wait_until_stopped()
    try:
        assert "another writer" in zarrsmith.fails("finish", "plan")
    finally:
        assert update.go_on() == 0
    assert "changed since" in zarrsmith.fails("finish", "plan")
    zarrsmith.run("finish", "plan", "--discard")
    assert not replacement(store).exists()
    assert read_steps(store) == steps(range(4), 9)


@pytest.mark.parametrize("flags", [[], ["--resume"]], ids=["plain", "resume"])
@pytest.mark.parametrize("remedy", ["it passes", "a fresh copy"])
def test_a_source_error_keeps_the_finished_work(zarrsmith, source, store, remedy, flags):
    with h5py.File(source, "w") as file:
        file["a"] = np.arange(10)
        data = file.create_dataset("v", data=np.arange(4000).reshape(4, 1000), chunks=(1, 1000), compression="gzip")
        last = data.id.get_chunk_info(3).byte_offset
    whole, times = source.read_bytes(), source.stat()

    def restore_time():
        os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))

    overwrite_bytes(source, last, b"\xff" * 20)
    restore_time()
    command = [source, store, "--chunks", "source", "--threads", 1, *flags]
    assert "variable v" in zarrsmith.fails("convert", *command)
    kept = objects(store / "a") + objects(store / "v")
    assert kept and not (store / "zarr.json").exists()
    source.write_bytes(whole)
    if remedy == "it passes":
        restore_time()
    assert zarrsmith.convert(*command)["resumed_objects"] == (len(kept) if remedy == "it passes" else 0)
    zarrsmith.run("verify", source, store)


def test_overwrite_keeps_the_users_files_and_other_stores(zarrsmith, tmp_path, file, first, store, zarr_format):
    zarrsmith.convert(first, store / "backup.zarr")
    zarr.open_group(store / "plain", mode="w").create_array("a", data=np.arange(3))
    put(store, USERS_FILES)
    (store / "link").symlink_to(tmp_path / "nowhere")
    kept = {key: data for key, data in contents(store).items() if key.startswith(("backup", "plain"))} | USERS_FILES
    zarrsmith.convert(file([7], 2), store, "--overwrite", "--zarr-format", zarr_format)
    zarrsmith.convert(file([7], 2), "fresh.zarr", "--zarr-format", zarr_format)
    assert contents(store) == contents(tmp_path / "fresh.zarr") | kept
    assert (store / "link").is_symlink() and not replacement(store).exists()


def test_overwrite_keeps_the_users_objects_in_a_bucket(zarrsmith, tmp_path, file, bucket):
    zarrsmith.convert(file(range(4), 1), f"{bucket.url}/out.zarr", *DAILY)
    bucket.put(USERS_FILES, "out.zarr")
    zarrsmith.convert(file([7], 2), f"{bucket.url}/out.zarr", "--overwrite")
    zarrsmith.convert(file([7], 2), "fresh.zarr")
    assert bucket.contents("out.zarr") == contents(tmp_path / "fresh.zarr") | USERS_FILES


def test_starting_again_keeps_files_that_were_put_into_an_unfinished_store(zarrsmith, tmp_path, file, store):
    kill_at(tmp_path, ["convert", file(range(4), 1), store, *DAILY, "--resume"], lambda: objects(store / "v"))
    put(store, USERS_FILES)
    zarrsmith.convert(file([7], 2), store, "--overwrite")
    zarrsmith.convert(file([7], 2), "fresh.zarr")
    assert contents(store) == contents(tmp_path / "fresh.zarr") | USERS_FILES


def test_a_users_folder_in_the_way_of_a_new_variable_is_refused(zarrsmith, source, first, store):
    put(store, USERS_FILES)
    before = contents(store)
    assert "raw/2020" in zarrsmith.fails("convert", write_netcdf(source, raw=("x", [1])), store, "--overwrite")
    assert contents(store) == before and not replacement(store).exists()


@pytest.mark.parametrize("call", ["renameat2", "rename", "unlinkat"])
def test_a_commit_that_was_killed_is_completed_by_any_command(zarrsmith, tmp_path, file, first, store, call):
    put(store, USERS_FILES)
    shutil.copytree(store, tmp_path / "start")
    command, seen = ["convert", file(range(4), 5), store, *DAILY, "--overwrite"], set()
    for number in range(1, 5):
        shutil.rmtree(store), shutil.rmtree(replacement(store), ignore_errors=True)
        shutil.copytree(tmp_path / "start", store)
        seen.add(Traced(tmp_path, command, call, number, "signal=KILL").wait())
        found = read_steps(store)
        assert found in (steps(range(4), 1), steps(range(4), 5))
        zarrsmith.run("append", file([4], 2), store)
        assert read_steps(store) == found | {4: 2}
        assert USERS_FILES.items() <= contents(store).items()
    assert seen != {0}


def test_overwrite_works_where_folders_cannot_be_exchanged(zarrsmith, tmp_path, file, first, store):
    put(store, USERS_FILES)
    command = ["convert", file(range(4), 5), store, "--overwrite"]
    assert Traced(tmp_path, command, "renameat2", "1+", "error=EINVAL").wait() == 0
    assert read_steps(store) == steps(range(4), 5) and USERS_FILES.items() <= contents(store).items()
    assert not list(tmp_path.glob(".out.zarr*"))


@pytest.mark.parametrize(("folders", "files", "umask"), [(0o700, 0o600, 0o022), (0o2770, 0o660, 0o077)])
@pytest.mark.parametrize("command", ["convert", "append", "update", "sync"])
def test_permissions_are_kept(zarrsmith, file, first, store, command, folders, files, umask):
    for path in [store, *store.rglob("*")]:
        path.chmod(folders if path.is_dir() else files)
    if command == "sync":
        zarrsmith.convert(file(range(6), 2), "new.zarr", *DAILY)
    source = {"convert": file([9], 2), "append": file([4], 2), "update": file(range(4), 2), "sync": "new.zarr"}[command]
    zarrsmith.run(command, source, store, *["--overwrite"] * (command == "convert"), umask=umask)
    assert 2 in read_steps(store).values()
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [store, *store.rglob("*")]}
    assert modes == {(True, folders), (False, files)}


def test_overwrite_keeps_one_private_variable_private(zarrsmith, first, store):
    (store / "v").chmod(0o700)
    zarrsmith.convert(first, store, "--overwrite", umask=0o022)
    assert stat.S_IMODE((store / "v").stat().st_mode) == 0o700


@pytest.mark.parametrize("inside", ["v/inner.zarr", "v/c/0", "v/c/9/new"])
def test_a_destination_inside_an_array_is_refused(zarrsmith, file, store, zarr_format, inside):
    zarrsmith.convert(file([0], 1), store, "--zarr-format", zarr_format)
    zarrsmith.convert(file([0], 1), "other.zarr")
    before = contents(store)
    for command in [["convert", file([0], 2)], ["sync", "other.zarr"]]:
        assert "inside the array" in zarrsmith.fails(*command, store / inside, "--overwrite")
    assert contents(store) == before


def test_a_destination_inside_an_array_in_a_bucket_is_refused(zarrsmith, file, bucket):
    zarrsmith.convert(file([0], 1), f"{bucket.url}/cube")
    assert "inside the array" in zarrsmith.fails("convert", file([0], 1), f"{bucket.url}/cube/v/inner")


@pytest.mark.parametrize("path", ["0", "1", "0/v"])
def test_a_change_through_one_level_of_a_pyramid_is_refused(zarrsmith, file, store, zarr_format, path):
    zarrsmith.convert(file([0], 1), store, "--pyramid", 2, "--zarr-format", zarr_format)
    before = contents(store)
    for command in [["update", file([0], 2)], ["append", file([1], 2)], ["convert", "--overwrite", file([0], 2)]]:
        assert "pyramid" in zarrsmith.fails(*command, store / path)
    assert contents(store) == before


def test_a_change_to_a_group_shows_in_the_store_around_it(zarrsmith, tmp_path, file, store, zarr_format):
    xr.load_dataset(file([0], 1), decode_times=False).to_netcdf(tmp_path / "nested.nc", group="g")
    zarrsmith.convert("nested.nc", store, "--zarr-format", zarr_format)
    zarrsmith.run("append", file([1], 2), store / "g")
    assert read_steps(store, group="g") == {0: 1, 1: 2}
    zarrsmith.convert(file(range(5), 3), store / "g", *DAILY, "--overwrite", "--zarr-format", zarr_format)
    assert read_steps(store, group="g") == steps(range(5), 3)
    assert not list(store.rglob(".zarrsmith"))


@pytest.mark.parametrize("command", ["convert", "append"])
def test_unfinished_work_holds_no_local_path(zarrsmith, tmp_path, file, store, command):
    if command == "append":
        zarrsmith.convert(file([0], 1), store, *DAILY)
    words = [command, file(range(1, 5), 2), store, "--scratch", tmp_path / "scratch"]
    kill_at(tmp_path, words + ["--resume"] * (command == "convert"), (store / ".zarrsmith/change.json").exists)
    assert [key for key, data in contents(store).items() if os.fsencode(tmp_path) in data] == []


def test_a_live_writer_is_known_without_the_clock(zarrsmith, tmp_path, file, store):
    """A process's start as a time of day moves with the clock, so the lease must hold the kernel's own count."""
    writer = Traced(tmp_path, ["convert", file(range(4), 1), store, *DAILY], "renameat", 2, "signal=STOP")
    assert writer.wait_until_stopped()
    try:
        holder = json.loads((store / LEASE).read_text())["holder"]
        with open(f"/proc/{holder['process']}/stat") as status:
            assert holder["started"] == int(status.read().rpartition(") ")[2].split()[19])
        assert "another writer" in zarrsmith.fails("convert", file(range(4), 2), store, "--overwrite")
    finally:
        assert writer.go_on() == 0
    assert read_steps(store) == steps(range(4), 1)


def test_a_writer_whose_renewal_is_late_changes_nothing_more(zarrsmith, tmp_path, file, bucket, proxy):
    """The first writer's heartbeat hangs, and it seems to be on another machine, so the second takes over."""
    url, stalled, released = f"{bucket.url}/out.zarr", threading.Event(), threading.Event()
    lease, writes = f"{bucket.name}/out.zarr/{LEASE}", []

    def stall(request):
        if request.method == "PUT" and request.path.endswith(LEASE) and "If-Match" in request.headers:
            stalled.set()
            released.wait(120)
        elif request.method in ("PUT", "DELETE"):
            writes.append(request.path)
            time.sleep(0.3)

    proxy.fault = stall
    options = [*DAILY, "--max-requests", 1]
    with zarrsmith.start("convert", file(range(200), 1), url, *options) as late:
        try:
            assert stalled.wait(60)
            mark = json.loads(bucket.files.cat(lease))
            mark["holder"]["process_space"] = "another machine"
            bucket.files.pipe(lease, json.dumps(mark).encode())
            zarrsmith.convert(file(range(4), 2), url, "--overwrite", "--endpoint", bucket.endpoint)
            count = len(writes)
        finally:
            released.set()
        assert "taken over" in late.communicate()[1] and late.returncode == 1
    assert [path for path in writes[count:] if not path.endswith(LEASE)] == []
    zarrsmith.convert(file(range(4), 2), "fresh.zarr")
    assert bucket.contents("out.zarr") == contents(tmp_path / "fresh.zarr")


def test_a_torn_lease_in_azure_is_taken_by_compare_and_swap(zarrsmith, file, container):
    url = f"{container.url}/out.zarr"
    zarrsmith.convert(file([0], 1), url)
    container.put({LEASE: b""}, "out.zarr")
    zarrsmith.run("append", file([1], 2), url)
    assert LEASE not in container.contents("out.zarr")
    zarrsmith.run("verify", file([0], 1), file([1], 2), url)
