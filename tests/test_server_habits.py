"""Servers and schedulers as they are: what they escape, hide, compress, cut short and limit."""

import gzip
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from email.utils import formatdate
from urllib.parse import unquote_plus, urlsplit

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from azure.storage.blob import generate_container_sas

from support.judge import assert_same
from support.servers import ACCOUNT, ACCOUNT_KEY
from support.sources import write_noise
from support.stores import contents
from support.web import Proxy, Scripted, Server, s3_error

SPARSE = np.array([1, 2, np.nan, np.nan, 5, 6])
# Notes each job, and the commands of the first and the last task of an array.
SBATCH = """#!/bin/sh
echo "$@" >> jobs
for word; do case $word in --array=*) last=${word##*-};; esac; done
for task in ${last:+0 $last}; do SLURM_ARRAY_TASK_ID=$task ZARRSMITH_PROGRAM=echo sh -c "$word" >> parts; done
echo $(wc -l < jobs)
"""


def write_sparse(path, zarr_format):
    """A store of xarray's, whose second chunk is absent."""
    encoding = {"v": {"chunks": [2], "_FillValue": np.nan}}
    xr.Dataset({"v": ("x", SPARSE)}, attrs={"title": "t"}).to_zarr(path, zarr_format=zarr_format, encoding=encoding)
    (path / ("v/1" if zarr_format == 2 else "v/c/1")).unlink(missing_ok=True)


@pytest.fixture
def www(tmp_path, setenv):
    (tmp_path / "www").mkdir()
    return tmp_path / "www"


@pytest.fixture
def unlistable(www, setenv):
    """S3 for a reader without s3:ListBucket. It also refuses the paths in `forbidden`."""

    def script(_, request):
        is_shown = (www / request.path[1:]).is_file() and request.path not in server.forbidden
        return None if is_shown else s3_error(403, "AccessDenied")

    with Scripted(script, www) as server:
        server.forbidden = set()
        setenv({"AWS_ENDPOINT_URL": server.url, "AWS_ACCESS_KEY_ID": "k", "AWS_SECRET_ACCESS_KEY": "secret"})
        yield server


@pytest.mark.parametrize("name", ["a+b.zarr", "a%2Bb.zarr", "a%2Bb.zarr?token=1"])
def test_a_plus_in_a_path_stays_a_plus(zarrsmith, www, store, name):
    def as_s3(handler, request):
        request.path = unquote_plus(urlsplit(handler.path).path)

    xr.Dataset({"NH4+": ("x", np.arange(1.0, 5))}).to_zarr(www / "a+b.zarr")
    with Scripted(as_s3, www) as web:
        zarrsmith.convert(f"{web.url}/{name}", store)
    assert list(zarr.open(store)["NH4+"][:]) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("end", "said"),
    [
        ("<IsTruncated>true</IsTruncated>", "cuts its listing short"),
        (
            "<IsTruncated>true</IsTruncated><NextContinuationToken>same</NextContinuationToken>",
            "cuts its listing short",
        ),
        (None, "no listing"),
    ],
)
def test_a_listing_that_is_not_whole_is_refused(zarrsmith, climate, www, end, said):
    (www / "b").mkdir()
    shutil.copy(climate, www / "b/0.nc")
    item = f"<Key>0.nc</Key><Size>{climate.stat().st_size}</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
    page = f"<ListBucketResult><Contents>{item}</Contents>{end}</ListBucketResult>" if end else "<html></html>"
    with Scripted(lambda _, it: (200, page.encode()) if "list-type" in it.query else None, www) as s3:
        assert said in zarrsmith.fails("convert", "s3://b/*.nc", "out.zarr", "--endpoint", s3.url, "--anonymous")


@pytest.mark.parametrize("name", ["a.zarr", "plain"])
def test_a_refused_chunk_is_fill_only_on_the_users_word(zarrsmith, www, store, unlistable, zarr_format, name):
    write_sparse(www / "b" / name, zarr_format)
    message = zarrsmith.fails("convert", f"s3://b/{name}", "refused.zarr")
    assert "s3:ListBucket" in message and re.search(r"/v/(c/)?1\b", message)
    zarrsmith.convert(f"s3://b/{name}", store, "--forbidden-is-absent")
    xr.testing.assert_equal(xr.open_zarr(store), xr.Dataset({"v": ("x", SPARSE)}))
    zarrsmith.convert(f"{unlistable.url}/b/{name}", "web.zarr", "--forbidden-is-absent")
    unlistable.script = lambda _, it: s3_error(403, "InvalidAccessKeyId") if "/v/" in it.path else None
    assert "InvalidAccessKeyId" in zarrsmith.fails(
        "convert", f"{unlistable.url}/b/{name}", "c", "--forbidden-is-absent"
    )


@pytest.mark.parametrize(
    ("options", "first"), [(["--zarr-format", 2], "v/0"), ([], "v/c/0"), (["--shards", 2], "v/c/0")]
)
def test_a_refused_chunk_is_fill_if_our_manifest_lacks_it(zarrsmith, www, tmp_path, store, unlistable, options, first):
    write_sparse(tmp_path / "sparse.zarr", 3)
    zarrsmith.convert("sparse.zarr", www / "b/a.zarr", "--chunks", 2, *options)
    assert not (www / "b/a.zarr" / first.replace("0", "1")).exists()
    zarrsmith.convert("s3://b/a.zarr", store)
    np.testing.assert_array_equal(xr.open_zarr(store).v, SPARSE)
    unlistable.forbidden.add(f"/b/a.zarr/{first}")
    assert f"a.zarr/{first}: the server answers 403" in zarrsmith.fails("convert", "s3://b/a.zarr", "refused.zarr")


def test_a_store_that_cannot_be_listed_is_verified(zarrsmith, climate, www, unlistable):
    zarrsmith.convert(climate, www / "b/a.zarr")
    assert zarrsmith.json("verify", climate, "s3://b/a.zarr")["equal"]
    unlistable.forbidden.add("/b/a.zarr/t2m/c/0/0/0")
    assert "s3:ListBucket" in zarrsmith.fails("verify", climate, "s3://b/a.zarr")


def test_a_refused_listing_names_the_permission(zarrsmith, unlistable):
    assert "listing needs the permission s3:ListBucket" in zarrsmith.fails("convert", "s3://b/*.nc", "out.zarr")


def test_refused_attributes_are_not_taken_for_none(zarrsmith, www, store, unlistable):
    xr.Dataset({"v": ("x", [1, 2], {"scale_factor": 2.0})}, attrs={"title": "t"}).to_zarr(www / "b/a", zarr_format=2)
    unlistable.forbidden |= {"/b/a/.zattrs", "/b/a/v/.zattrs"}
    assert "v/.zattrs" in zarrsmith.fails("convert", "s3://b/a/v", "refused.zarr")
    zarrsmith.convert("s3://b/a", store)
    assert xr.open_zarr(store).title == "t" and list(xr.open_zarr(store).v) == [2, 4]


@pytest.mark.parametrize("spell", [lambda: "2", lambda: formatdate(time.time() + 3, usegmt=True)])
def test_retry_after_is_heeded(zarrsmith, climate, www, spell):
    times = []

    def busy(*_):
        times.append(time.time())
        return (429, b"", [("Retry-After", spell())]) if len(times) == 1 else None

    shutil.copy(climate, www / "a.nc")
    with Scripted(busy, www) as web:
        zarrsmith.run("inspect", f"{web.url}/a.nc", "--max-requests", 1)
        assert times[1] - times[0] > 1.9
        web.script = lambda *_: (503, b"", [("Retry-After", "86400")])
        assert "try again in 86400 s" in zarrsmith.fails("inspect", f"{web.url}/a.nc")


def test_ctrl_c_ends_the_wait_that_a_server_asks_for(zarrsmith, www, store):
    refused = threading.Event()

    def busy(*_):
        refused.set()
        return 429, b"", [("Retry-After", "280")]

    with Scripted(busy, www) as web:
        process = zarrsmith.start("convert", f"{web.url}/a.nc", store)
        assert refused.wait(60)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
@pytest.mark.parametrize(("is_chunked", "is_compressed"), [(True, False), (False, True), (True, True)])
def test_chunked_and_compressed_answers(zarrsmith, climate, www, store, name, is_chunked, is_compressed):
    class Encoding(Server):
        def answer(self, handler, request, _):
            path, reply = www / request.path[1:], handler.reply_in_chunks if is_chunked else handler.reply
            status, body = (200, path.read_bytes()) if path.is_file() else (404, b"Not here")
            headers = [("Content-Encoding", "gzip")] if is_compressed else []
            reply(status, gzip.compress(body, mtime=0)[: self.end] if is_compressed else body, headers)

    shutil.copy(climate, www / "a.nc")
    zarrsmith.convert(climate, www / "a.zarr")
    with Encoding() as web:
        web.end = None
        zarrsmith.convert(f"{web.url}/{name}", store, "--verify")
        assert_same(climate, store)
        if is_compressed:
            web.end = -6
            assert name in zarrsmith.fails("convert", f"{web.url}/{name}", "cut.zarr", "--retries", 0)


def test_a_lost_answer_to_azures_commit(zarrsmith, source, store, container):
    write_noise(source, mebibytes=6)
    layout, lost = ["--codec", "none", "--chunks", "1,-1", "--shards", "-1,-1"], []
    with Proxy(container.endpoint) as proxy:
        proxy.fault = lambda it: lost.append(it) or "lose" if "comp=blocklist" in it.query and not lost else None
        zarrsmith.convert(source, f"{container.url}/a", *layout, "--endpoint", f"{proxy.url}/{ACCOUNT}")
    zarrsmith.convert(source, store, *layout)
    assert lost and container.contents("a") == contents(store)


def test_azures_connection_strings(zarrsmith, climate, store, container, setenv):
    container.put({"a.nc": climate.read_bytes()}, "in")
    signature = generate_container_sas(ACCOUNT, container.name, ACCOUNT_KEY, permission="rl", expiry="2999-01-01")
    setenv(dict.fromkeys(container.environment, ""))
    setenv({"AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={container.endpoint}/;SharedAccessSignature={signature}"})
    # Were the string's endpoint passed over, the proxy would keep the request on loopback.
    with Scripted(lambda *_: (418,)) as proxy:
        setenv({"HTTPS_PROXY": proxy.url})
        zarrsmith.convert(f"{container.url}/in/a.nc", store)
        assert_same(climate, store)
        fields = f"DefaultEndpointsProtocol=http;AccountName=lab;AccountKey={ACCOUNT_KEY};EndpointSuffix=cloud.test"
        setenv({"AZURE_STORAGE_CONNECTION_STRING": fields, "HTTP_PROXY": proxy.url})
        assert "418" in zarrsmith.fails("inspect", "az://box/a.nc")
    assert {request.headers["Host"] for request in proxy.requests} == {"lab.blob.cloud.test"}


def test_the_parts_of_a_huge_shard_are_sized_to_fit(zarrsmith, source, bucket, proxy):
    """A shard of 64 GiB, of which the array fills 16 MiB."""
    values = np.random.default_rng(0).integers(0, 255, (16, 1 << 20), "u1")
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=values, chunks=(1, 1 << 20), maxshape=(None, 1 << 20))
    zarrsmith.convert(
        source, f"{bucket.url}/a", "--codec", "none", "--chunks", "1,-1", "--shards", "65536,-1", "--verify"
    )
    parts = [int(it.headers["Content-Length"]) for it in proxy.requests if "partNumber" in it.query]
    assert len(parts) > 1 and max(parts) * 10_000 > 64 << 30


def test_no_job_array_passes_slurms_limit(zarrsmith, source, tmp_path):
    with h5py.File(source, "w") as file:
        # The file is a hole on the disk.
        file.create_dataset("v", (2100, 1 << 23), "u1", fill_time="never")[0, 0] = 1
    options = ["--chunks", "1,-1", "--parts", 2001, "--memory", "256MiB", "--threads", 1, "--out", "a.plan", "--slurm"]
    planned = zarrsmith.json("plan", source, "a.zarr", *options)
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(["sh", planned["slurm_script"]], check=True, env=environment, cwd=tmp_path)
    jobs = (tmp_path / "jobs").read_text().splitlines()
    assert re.findall(r"--array=(\S+)", "\n".join(jobs)) == ["0-999", "0-999", "0-0"]
    parts = re.findall(r"--part (\d+)/2001", (tmp_path / "parts").read_text())
    assert list(map(int, parts)) == [0, 999, 1000, 1999, 2000, 2000]
    assert [re.findall(r"afterok\S+", job) for job in jobs] == [[], [], [], ["afterok:1:2:3"]]
