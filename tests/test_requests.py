"""The command and the Python module make the same requests, and get the same errors."""

import json
import pickle
import typing

import h5py
import netCDF4
import pytest

import zarrsmith as zs
from support.days import setting, write_days
from support.web import FileServer
from zarrsmith import _native, options


def both_fail(zarrsmith, operation, paths, keywords):
    """The command's JSON document, once the exception has proved to say the same."""
    flags = [f"--{name.replace('_', '-')}" + ("" if it is True else f"={it}") for name, it in keywords.items()]
    done = zarrsmith.run(operation, *paths, *flags, "--json", status=None)
    report = json.loads(done.stdout)
    assert done.returncode == (2 if report["kind"] == "usage" else 1)
    with pytest.raises(zs.ZarrsmithError) as caught:
        getattr(zs, operation)(*paths, **keywords)
    # Exceptions come back from Dask's workers in pickles.
    error = pickle.loads(pickle.dumps(caught.value))
    assert {"error": str(error), "kind": error.kind, "file": error.file, "variable": error.variable} == report
    return report


@pytest.mark.parametrize(
    ("operation", "keywords", "words"),
    [
        ("convert", {"threads": 0}, "--threads"),
        ("convert", {"max_requests": 65}, "--max-requests"),
        ("convert", {"tile": 256}, "--pyramid"),
        ("convert", {"codec": "source", "shuffle": "bit"}, "--shuffle"),
        ("convert", {"tolerance": -1}, "--tolerance"),
        ("append", {"concat": "a/b"}, "--concat"),
        ("update", {"scratch": "s3:/one-slash"}, "two slashes"),
        ("sync", {"verify": True, "dry_run": True}, "--dry-run"),
        ("diff", {"threads": 5000}, "--threads"),
    ],
)
def test_both_make_the_same_checks(zarrsmith, climate, store, operation, keywords, words):
    report = both_fail(zarrsmith, operation, [climate, store], keywords)
    assert report["kind"] == "usage" and words in report["error"]
    assert not store.exists()


def test_errors_carry_a_kind_the_file_and_the_variable(zarrsmith, tmp_path, store):
    def failure(operation, source, **keywords):
        report = both_fail(zarrsmith, operation, [source, store], keywords)
        return report["kind"], report["file"], report["variable"]

    first, absent = write_days(tmp_path / "first.nc", range(3)), tmp_path / "absent.nc"
    assert failure("convert", absent) == ("not_found", str(absent), None)
    assert failure("convert", first, vars="t2n") == ("usage", str(first), "t2n")
    assert failure("convert", first, sel="lats=1") == ("usage", str(first), "lats")
    zarrsmith.convert(first, store)
    assert failure("convert", first) == ("destination", str(store), None)
    changed = write_days(tmp_path / "changed.nc", range(3), setting("t2m", (1, 2, 3), 1.5))
    assert failure("append", changed) == ("source", str(changed), "t2m")


def test_words_that_do_not_parse_are_a_usage_error_in_json(zarrsmith):
    report = zarrsmith.json("convert", "a.nc", "a.zarr", "--codec=rar", status=2)
    assert (report["kind"], report["file"], report["variable"]) == ("usage", None, None)


def test_the_file_of_an_error_holds_no_secret(zarrsmith, tmp_path):
    with FileServer(tmp_path) as web:
        report = zarrsmith.json("inspect", f"{web.url}/absent.nc?token=hush", status=1)
    assert "absent.nc" in report["file"] and "hush" not in json.dumps(report)


def test_a_request_ignores_no_field():
    with pytest.raises(zs.UsageError, match="no option --chunk-size"):
        _native.run("convert", json.dumps({"chunk_size": ["5"]}), {}, None)


@pytest.mark.parametrize(
    "operation", ["convert", "verify", "append", "update", "diff", "sync", "manifest", "plan", "advise", "bench"]
)
def test_every_keyword_reaches_a_field_of_the_request(operation):
    keywords = typing.get_type_hints(getattr(options, f"{operation.title()}Options"))
    for keyword in keywords:
        with pytest.raises(zs.UsageError, match=f"^--{keyword.replace('_', '-')}: "):
            _native.run(operation, json.dumps({keyword: {}}), {}, None)


def test_quiet_prints_only_what_was_lost(zarrsmith, tmp_path, store):
    days = [write_days(tmp_path / f"{first}.nc", range(first, first + 12)) for first in (0, 12)]
    for day in days:
        with netCDF4.Dataset(day, "a") as file:
            file.date_created = day.name
    joined = ["convert", *days, store, "--dry-run"]
    assert "date_created" in zarrsmith.run(*joined).stderr
    for command in (joined, ["convert", days[0], store], ["append", *days, store], ["append", *days, store]):
        done = zarrsmith.run(*command, "--quiet")
        assert (done.stdout, done.stderr) == ("", "")
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["v"], file["gone"] = [1], h5py.ExternalLink("../absent.h5", "v")
    assert "gone" in zarrsmith.run("convert", "linked.h5", "linked.zarr", "--skip-unsupported", "--quiet").stderr
