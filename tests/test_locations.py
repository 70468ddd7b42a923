"""Paths and URLs as people type them, and servers as they answer."""

import os
import stat
import subprocess

import numpy as np
import pytest

from support.maps import write_maps
from support.sources import write_netcdf
from support.stores import stored
from support.web import FileServer, Server

FAILING_CLOSE = """
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int close(int file) {
    char link[64], path[4096] = {0};
    sprintf(link, "/proc/self/fd/%d", file);
    int is_chunk = readlink(link, path, sizeof path - 1) > 0 && strstr(path, "out.zarr/v/c/");
    int result = syscall(SYS_close, file);
    if (is_chunk) errno = EDQUOT;
    return is_chunk ? -1 : result;
}
"""


@pytest.fixture
def small(tmp_path):
    return write_netcdf(tmp_path / "small.nc", v=("x", np.arange(1, 5)))


class Answering(Server):
    def __init__(self, answer):
        super().__init__()
        self.answer = lambda handler, request, _: answer(handler, request)


def test_a_quoted_tilde_is_the_home_folder(zarrsmith, small, tmp_path, setenv):
    setenv({"HOME": str(tmp_path)})
    zarrsmith.convert("~/sm*.nc", "~/out.zarr")
    zarrsmith.run("verify", "~/small.nc", "~/out.zarr")
    assert sorted(os.listdir(tmp_path)) == ["out.zarr", "small.nc"]


@pytest.mark.parametrize("words", [["convert", "s3:/bucket/out.zarr"], ["bench", "--out", "s3://bucket/report"]])
def test_a_url_never_becomes_a_folder(zarrsmith, small, tmp_path, words):
    assert "URL" in zarrsmith.fails(words[0], small, *words[1:], status=2)
    assert not (tmp_path / "s3:").exists()


@pytest.mark.parametrize("words", [["--vars", "v", "w"], ["--chunks", "x=2,", "y=3"], ["\N{EM DASH}verify"]])
def test_a_stray_word_is_named(zarrsmith, small, words):
    assert f'"{words[-1]}" was taken' in zarrsmith.fails("convert", small, "out.zarr", *words, status=2)


def test_a_glob_passes_over_a_name_that_is_not_utf8_only_if_it_does_not_match(zarrsmith, small, tmp_path, store):
    (tmp_path / os.fsdecode(b"r\xe9sum\xe9.txt")).touch()
    zarrsmith.convert("*.nc", store)
    (tmp_path / os.fsdecode(b"\xe9t\xe9.nc")).write_bytes(small.read_bytes())
    assert "t\N{REPLACEMENT CHARACTER}.nc" in zarrsmith.fails("inspect", "*.nc")


def test_a_new_destination_is_resolved_as_an_old_one_is(zarrsmith, small, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    zarrsmith.convert(small, "real/in.zarr")
    assert "lies in the source" in zarrsmith.fails("convert", "link/in.zarr", "link/in.zarr/inner")
    zarrsmith.convert("real/in.zarr", "real/in.zarr/../beside.zarr")
    staged = ["--chunks=-1,8,8", "--memory", "64MiB", "--threads", 1, "--scratch", "scratch", "--no-sync"]
    assert (
        zarrsmith.json(
            "plan", write_maps(tmp_path / "maps.h5", (768, 256, 512)), "link/new.zarr/", "--out", "plan", *staged
        )["passes"]
        > 1
    )
    zarrsmith.run("run", "plan", "--check")


@pytest.mark.parametrize("out", ["pipe", "plans/", "out.zarr"])
def test_a_plan_needs_a_plain_file_of_its_own(zarrsmith, small, tmp_path, store, out):
    os.mkfifo(tmp_path / "pipe")
    zarrsmith.fails("plan", small, store, "--out", out, status=2)
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode) and not store.exists()


def test_a_quota_that_shows_only_on_closing_is_an_error(zarrsmith, small, tmp_path, store):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", tmp_path / "close.so", "-"], input=FAILING_CLOSE, text=True, check=True
    )
    assert "quota" in zarrsmith.fails(
        "convert", small, store, env=os.environ | {"LD_PRELOAD": str(tmp_path / "close.so")}
    )
    assert not (store / "v/c/0").exists()


def test_a_url_with_a_password_and_an_accent(zarrsmith, small, tmp_path, store, setenv):
    small.rename(tmp_path / "température.nc")
    with FileServer(tmp_path) as web:
        zarrsmith.convert(web.url.replace("//", "//user:password@") + "/température.nc", store)
    assert stored(store, "v") == [1, 2, 3, 4]


def test_an_escaped_slash_is_sent_as_typed(zarrsmith, small, store, setenv):
    def answer(handler, _):
        handler.reply(*((200, small.read_bytes()) if handler.path == "/data%2Fa.nc/raw" else (404,)))

    with Answering(answer) as web:
        zarrsmith.convert(f"{web.url}/data%2Fa.nc/raw", store)
    assert stored(store, "v") == [1, 2, 3, 4]


def test_a_wrong_region_names_its_variable(zarrsmith, setenv):
    with Answering(lambda handler, _: handler.reply(301, b"<Error><Code>PermanentRedirect</Code></Error>")) as web:
        assert "AWS_REGION" in zarrsmith.fails("inspect", "s3://b/a.zarr", "--endpoint", web.url, "--anonymous")


def test_a_resume_tells_urls_apart_that_differ_in_their_query(zarrsmith, small, tmp_path, bucket, proxy):
    write_netcdf(tmp_path / "other.nc", v=("x", np.arange(5, 9)))
    url = f"{bucket.url}/out.zarr"
    with Answering(lambda handler, request: handler.reply(200, (tmp_path / request.query[2:]).read_bytes())) as web:
        proxy.fault = lambda request: 403 if request.method == "PUT" and request.path.endswith("v/zarr.json") else None
        zarrsmith.fails("convert", f"{web.url}/get?f=small.nc", url)
        assert "cannot resume" in zarrsmith.fails("convert", f"{web.url}/get?f=other.nc", url, "--resume")


def test_markers_of_folders_are_not_stray(zarrsmith, small, bucket):
    zarrsmith.convert(small, f"{bucket.url}/out.zarr")
    bucket.files.call_s3("put_object", Bucket=bucket.name, Key="out.zarr/v/c/", Body=b"")
    assert zarrsmith.json("verify", f"{bucket.url}/out.zarr")["intact"]
