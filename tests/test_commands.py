"""What the commands print: inspect, summaries, JSON, progress, help and completions."""

import contextlib
import os
import pty
import re
import subprocess
import termios

import h5py
import pytest

from support.stores import by_path, objects


def test_inspect_describes_a_file(zarrsmith, climate):
    inspection = zarrsmith.json("inspect", climate)
    t2m = by_path(inspection)["t2m"]
    with h5py.File(climate) as file:
        assert t2m["stored_bytes"] == file["t2m"].id.get_storage_size()
    assert (t2m["shape"], t2m["dimensions"], t2m["dtype"]) == ([24, 20, 30], ["time", "lat", "lon"], "float32")
    assert (t2m["chunks"], t2m["shards"], t2m["filters"]) == ([1, 20, 30], None, ["shuffle", "deflate:1"])
    assert (t2m["bytes"], t2m["objects"], t2m["attributes"]["units"]) == (57_600, 24, "K")
    assert inspection["groups"][0]["attributes"]["title"] == "Sample"
    text = zarrsmith.run("inspect", climate).stdout
    assert [word for word in ["NetCDF-4", "t2m", "float32", "deflate", "time"] if word not in text] == []


@pytest.mark.parametrize(
    ("options", "shards"), [(["--zarr-format", 2], None), (["--shards", "12,10,10"], [12, 10, 10])]
)
def test_inspect_describes_a_store(zarrsmith, climate, store, options, shards):
    zarrsmith.convert(climate, store, "--chunks", "6,5,10", *options)
    t2m, stored = by_path(zarrsmith.json("inspect", store))["t2m"], objects(store / "t2m")
    assert (t2m["shape"], t2m["chunks"], t2m["shards"]) == ([24, 20, 30], [6, 5, 10], shards)
    assert (t2m["objects"], t2m["stored_bytes"]) == (len(stored), sum(path.stat().st_size for path in stored))
    assert "blosc" in str(t2m["filters"])


def test_inspect_lists_what_cannot_be_converted(zarrsmith, source):
    with h5py.File(source, "w") as file:
        file.create_dataset("g/precise", (1,), "longdouble")
    assert [item["path"] for item in zarrsmith.json("inspect", source)["unsupported"]] == ["g/precise"]
    done = zarrsmith.run("inspect", source)
    assert "precise" in done.stdout + done.stderr


def test_the_report_counts_what_was_written(zarrsmith, climate, store):
    report = zarrsmith.convert(climate, store, "--chunks", "6,5,10", "--threads", 3, "--verify")
    stored = [path for array in by_path(report) for path in objects(store / array)]
    assert (report["objects"], report["stored_bytes"]) == (len(stored), sum(path.stat().st_size for path in stored))
    assert report["bytes"] == sum(array["bytes"] for array in zarrsmith.json("inspect", climate)["arrays"])
    assert (report["zarr_format"], report["threads"], report["verified"], report["dry_run"]) == (3, 3, True, False)
    assert report["seconds"] > 0 and 0 < report["peak_memory_bytes"] <= report["memory_budget_bytes"]


def test_the_summary_goes_to_stdout_and_nothing_to_a_piped_stderr(zarrsmith, climate, store):
    done = zarrsmith.run("convert", climate, store)
    assert [word for word in ["t2m", "parallel", "objects", "memory"] if word not in done.stdout] == []
    assert done.stderr == ""


def test_quiet_prints_nothing(zarrsmith, climate, store):
    for command in ["convert", "verify"]:
        done = zarrsmith.run(command, climate, store, "--quiet")
        assert (done.stdout, done.stderr) == ("", "")


def test_a_dry_run_foretells_the_layout_and_writes_nothing(zarrsmith, climate, store):
    options = ["--chunks", "6,5,10", "--shards", "12,10,10"]
    planned = zarrsmith.convert(climate, store, *options, "--dry-run")
    assert list(store.parent.iterdir()) == []
    assert planned["dry_run"] and planned["planned_memory_bytes"] > 0
    done = zarrsmith.convert(climate, store, *options)
    assert planned["arrays"] == [array | {"stored_bytes": None} for array in done["arrays"]]
    assert planned["objects"] == done["objects"]


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["inspect", "absent.nc"], 1, "absent.nc"),
        (["convert", "absent.nc", "out.zarr"], 1, "absent.nc"),
        (["convert", "absent.nc", "out.zarr", "--codec", "lzma"], 2, "lzma"),
    ],
)
def test_a_failure_under_json_is_a_json_document(zarrsmith, args, status, words):
    assert words in zarrsmith.json(*args, status=status)["error"]


def test_a_terminal_shows_progress_with_rate_and_time_left(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file.create_dataset("v", (500, 500, 500), "f4")
    terminal, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 120))
    environment = os.environ | {"TERM": "xterm"}
    with zarrsmith.start("convert", source, store, "--zarr-format", 2, stderr=device, env=environment) as process:
        os.close(device)
        shown = b""
        # Linux ends a closed terminal with an error.
        with contextlib.suppress(OSError):
            while more := os.read(terminal, 4096):
                shown += more
    os.close(terminal)
    assert process.returncode == 0
    assert re.search(rb"B/s.*left", shown), shown


def test_a_closed_pipe_is_no_crash(zarrsmith, climate):
    reader, writer = os.pipe()
    os.close(reader)
    with zarrsmith.start("inspect", climate, stdout=writer) as process:
        os.close(writer)
        assert "panicked" not in process.stderr.read()


@pytest.mark.parametrize("command", ["convert", "inspect", "verify"])
def test_help_has_examples(zarrsmith, command):
    assert command in zarrsmith.run("--help").stdout
    assert f"zarrsmith {command} " in zarrsmith.run(command, "--help").stdout.partition("Example")[2]


@pytest.mark.parametrize("args", [[], ["convert"], ["convert", "only.nc"], ["transmute"], ["inspect", "a", "--nope"]])
def test_wrong_usage_exits_with_2(zarrsmith, args):
    assert zarrsmith.fails(*args, status=2)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions(zarrsmith, shell):
    script = zarrsmith.run("completions", shell).stdout
    assert "skip-unsupported" in script
    if shell == "bash":
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
