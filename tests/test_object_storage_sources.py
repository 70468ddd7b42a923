"""Sources at URLs: NetCDF and HDF5 files, series of them, and stores on web servers."""

import base64
import gzip
import shutil
import ssl
import threading

import h5py
import pytest
import trustme

from support.judge import assert_same
from support.sources import write_climate, write_noise
from support.stores import contents
from support.web import FileServer


@pytest.fixture
def web(tmp_path, setenv):
    """An HTTPS server whose certificate zarrsmith trusts."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    setenv({"SSL_CERT_FILE": str(tmp_path / "authority.pem")})
    (tmp_path / "www").mkdir()
    with FileServer(tmp_path / "www", tls) as server:
        yield server


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_file_in_a_bucket_converts_and_leaves_no_copy(zarrsmith, source, store, tmp_path, bucket, file_format):
    write_climate(source, file_format=file_format)
    bucket.put({"sample": source.read_bytes()}, "in")
    url = f"{bucket.url}/in/sample"
    assert zarrsmith.convert(url, store, "--verify", "--scratch", "scratch")["sources"] == [url]
    assert_same(source, store)
    assert list((tmp_path / "scratch").iterdir()) == []
    assert zarrsmith.json("inspect", url)["source"] == url


def test_a_file_in_azure_converts(zarrsmith, climate, store, container):
    container.put({"a.nc": climate.read_bytes()}, "in")
    zarrsmith.convert(f"{container.url}/in/a.nc", store)
    assert_same(climate, store)


def test_a_presigned_url_converts(zarrsmith, climate, store, bucket):
    bucket.put({"a b=c.nc": climate.read_bytes()}, "in")
    done = zarrsmith.run("convert", bucket.files.sign(f"{bucket.name}/in/a b=c.nc"), store, "--json")
    assert_same(climate, store)
    assert "Signature" not in done.stdout + done.stderr


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_large_file_on_the_web_converts(zarrsmith, store, web, has_ranges):
    source, web.has_ranges = write_noise(web.folder / "noise.h5", mebibytes=17), has_ranges
    zarrsmith.convert(f"{web.url}/noise.h5", store, "--codec", "none")
    assert_same(source, store)
    assert [it.method for it in web.requests] == ["GET"] * (len(web.requests) - 1) + ["HEAD"]
    assert len(web.requests) <= (8 if has_ranges else 3)


def test_a_file_that_changes_during_its_download_is_refused(zarrsmith, store, web):
    source = web.folder / "noise.h5.gz"
    source.write_bytes(gzip.compress(write_noise(web.folder / "noise.h5", mebibytes=9).read_bytes(), 0))
    web.refuse = lambda request: source.touch()
    assert "changed during the download" in zarrsmith.fails("convert", f"{web.url}/noise.h5.gz", store)


def test_an_unknown_certificate_is_refused(zarrsmith, climate, tmp_path, web):
    shutil.copy(climate, web.folder / "a.nc")
    trustme.CA().cert_pem.write_to_path(tmp_path / "authority.pem")
    assert "certificate" in zarrsmith.fails("inspect", f"{web.url}/a.nc")


@pytest.mark.parametrize("name", ["a.zarr", "plain/"])
@pytest.mark.parametrize("options", [["--zarr-format", 2], ["--chunks", "6,5,10", "--shards", "12,10,30"]])
def test_a_store_on_the_web_is_read_through_its_consolidated_metadata(zarrsmith, climate, store, web, name, options):
    zarrsmith.convert(climate, web.folder / name, *options)
    assert zarrsmith.json("verify", climate, f"{web.url}/{name}")["equal"]
    zarrsmith.convert(f"{web.url}/{name}", store)
    assert_same(climate, store)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_secrets_in_a_url_reach_the_server_and_nothing_else(zarrsmith, climate, store, web, name):
    shutil.copy(climate, web.folder / "a.nc")
    zarrsmith.convert(climate, web.folder / "a.zarr")
    url = f"{web.url.replace('://', '://me:hush%2F1@')}/{name}?sig=hush2"
    runs = [zarrsmith.run("convert", url, store, "--json"), zarrsmith.run("verify", url, store)]
    runs.append(zarrsmith.run("inspect", url))
    basic = f"Basic {base64.b64encode(b'me:hush/1').decode()}"
    assert {(request.headers["Authorization"], request.query) for request in web.requests} == {(basic, "sig=hush2")}
    for status in (401, 404, 500):
        web.refuse = lambda request, status=status: status
        runs.append(zarrsmith.run("convert", url, "other.zarr", "--json", "--retries", 0, status=1))
    assert all(f"{web.url}/{name}" in run.stdout and "hush" not in run.stdout + run.stderr for run in runs)
    assert not any(b"hush" in data for data in contents(store).values())


def test_errors_name_the_url(zarrsmith, climate, bucket):
    bucket.put({"cut.nc": climate.read_bytes()[:20000], "empty.nc": b"", "page.nc": b"<html>"}, "in")
    problems = {"cut.nc": "cut off", "empty.nc": "is empty", "page.nc": "web page", "none.nc": "does not exist"}
    for name, problem in problems.items():
        message = zarrsmith.fails("inspect", f"{bucket.url}/in/{name}")
        assert f"{bucket.url}/in/{name}: " in message and problem in message and "downloads" not in message


def test_links_to_local_files_are_not_followed(zarrsmith, source, store, tmp_path, bucket):
    with h5py.File(source, "w") as file:
        file["v"] = h5py.ExternalLink(write_noise(tmp_path / "local.h5", mebibytes=1), "v")
    bucket.put({"a.h5": source.read_bytes()}, "in")
    for options in [[], ["--allow-outside"]]:
        assert "lies in another file" in zarrsmith.fails("convert", f"{bucket.url}/in/a.h5", store, *options)


def test_resume_notices_a_changed_file_and_clears_old_copies(zarrsmith, climate, tmp_path, bucket, proxy):
    packed = gzip.compress(climate.read_bytes())
    bucket.put({"a.nc": packed}, "in")
    arguments = ["convert", f"{bucket.url}/in/a.nc", f"{bucket.url}/a", "--scratch", "scratch"]
    reached, killed = threading.Event(), threading.Event()

    def hold(request):
        if "/t2m/c/" in request.path:
            reached.set()
            killed.wait(120)

    proxy.fault = hold
    writer = zarrsmith.start(*arguments)
    try:
        assert reached.wait(120)
    finally:
        writer.kill()
        writer.communicate()
        killed.set()
    assert len(contents(tmp_path / "scratch")) == 1
    bucket.put({"a.nc": gzip.compress(climate.read_bytes() + b"\0")}, "in")
    assert "has changed" in zarrsmith.fails(*arguments, "--resume")
    bucket.put({"a.nc": packed}, "in")
    zarrsmith.run(*arguments, "--resume", "--verify")
    assert list((tmp_path / "scratch").iterdir()) == []
