"""Stores in buckets hold the same bytes as stores on disk."""

import socket
import threading

import pytest
import xarray as xr
import zarr
from azure.storage.blob import generate_container_sas

from support.judge import assert_decodes_alike
from support.servers import ACCOUNT, ACCOUNT_KEY, KEY_ID, SECRET
from support.sources import write_noise
from support.stores import by_path, contents

SHARDED = ["--chunks", "time=6,lat=5,lon=10", "--shards", "time=12,lat=10,lon=30"]


@pytest.fixture(params=["bucket", "container"], ids=["s3", "azure"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("options", [["--zarr-format", 2], SHARDED], ids=["v2", "sharded"])
def test_a_store_is_written_verified_and_read_back(zarrsmith, climate, store, cloud, options):
    folder = "deep/a b+é%20~.zarr"
    url = f"{cloud.url}/{folder}"
    zarrsmith.convert(climate, store, *options)
    assert zarrsmith.convert(climate, url + "/", "--verify", *options)["destination"] == url
    assert cloud.contents(folder) == contents(store)
    assert zarrsmith.json("verify", climate, url)["equal"]
    assert zarrsmith.json("inspect", url)["arrays"] == zarrsmith.json("inspect", store)["arrays"]
    zarrsmith.convert(url, "back.zarr", "--chunks", "time=5,lat=7,lon=9")
    assert zarrsmith.json("verify", climate, "back.zarr")["equal"]


def test_xarray_opens_the_bucket(zarrsmith, climate, bucket):
    zarrsmith.convert(climate, bucket.url, *SHARDED)
    found = xr.open_zarr(bucket.url, storage_options=bucket.storage_options, chunks=None, consolidated=True)
    assert_decodes_alike(xr.load_dataset(climate), found.load())


@pytest.mark.parametrize("layout", [["--chunks", "1,-1", "--shards", "-1,-1"], ["--chunks", "-1,-1"]])
def test_large_objects_arrive_whole(zarrsmith, source, store, cloud, layout):
    write_noise(source, mebibytes=12)
    for destination in (store, f"{cloud.url}/big"):
        zarrsmith.convert(source, destination, "--codec", "none", *layout)
    assert cloud.contents("big") == contents(store)


def test_overwrite_replaces_one_store_and_nothing_else(zarrsmith, climate, store, cloud):
    neighbour = {"notes.txt": b"mine"}
    cloud.put(neighbour, "a.zarr2")
    zarrsmith.convert(climate, f"{cloud.url}/a.zarr", "--zarr-format", 2, "--vars", "rain")
    assert "--overwrite" in zarrsmith.fails("convert", climate, f"{cloud.url}/a.zarr")
    assert "no Zarr store" in zarrsmith.fails("convert", climate, f"{cloud.url}/a.zarr2", "--overwrite")
    assert "source" in zarrsmith.fails("convert", f"{cloud.url}/a.zarr", f"{cloud.url}/a.zarr/", "--overwrite")
    for destination in (store, f"{cloud.url}/a.zarr"):
        zarrsmith.convert(climate, destination, "--vars", "t2m", "--overwrite")
    assert (cloud.contents("a.zarr"), cloud.contents("a.zarr2")) == (contents(store), neighbour)


def test_a_missing_bucket_is_named_as_such(zarrsmith, climate, cloud):
    for arguments in (["convert", climate], ["inspect"], ["verify", climate]):
        message = zarrsmith.fails(*arguments, f"{cloud.url}x/a.zarr")
        assert "NoSuchBucket" in message or "ContainerNotFound" in message


def test_listings_go_on_past_the_first_page(zarrsmith, store, bucket, proxy):
    zarr.create_array(store, name="v", shape=(1100,), chunks=(1,), dtype="u1", compressors=None)
    bucket.put(contents(store) | {f"v/c/{index}": b"x" for index in range(1100)}, "many")
    assert by_path(zarrsmith.json("inspect", f"{bucket.url}/many"))["v"]["objects"] == 1100
    assert any("continuation-token" in request.query for request in proxy.requests)


@pytest.mark.parametrize(("options", "expected"), [(["--threads", 1], 24), (["--max-requests", 3], 3)])
def test_puts_overlap_up_to_the_limit(zarrsmith, climate, bucket, proxy, options, expected):
    together = threading.Barrier(expected, timeout=60)

    def wait_for_the_others(request):
        if request.method == "PUT" and "/t2m/c/" in request.path:
            together.wait()

    proxy.fault = wait_for_the_others
    zarrsmith.convert(climate, f"{bucket.url}/a", "--vars", "t2m", "--chunks", "t2m:1,20,30", "--retries", 0, *options)
    assert not together.broken
    assert "--max-requests" not in options or proxy.most_at_once == expected


def test_gs_urls_speak_the_xml_api(zarrsmith, source, store, bucket, proxy, setenv):
    """MinIO stands in for Google, whose XML API is S3's with other headers."""

    def translate(request):
        assert request.headers["Authorization"] == "Bearer google-token"
        del request.headers["Authorization"]
        if request.headers["x-goog-if-generation-match"] == "0":
            request.headers["If-None-Match"] = "*"

    proxy.fault = translate
    bucket.allow_anyone("*")
    setenv({"GOOGLE_BEARER_TOKEN": "google-token", "GOOGLE_BASE_URL": proxy.url})
    write_noise(source, mebibytes=7)
    for destination in (store, f"gs://{bucket.name}/a"):
        zarrsmith.convert(source, destination, "--codec", "none", "--chunks", "1,-1", "--shards", "-1,-1", "--verify")
    assert bucket.contents("a") == contents(store)


def test_public_data_needs_no_credentials(zarrsmith, climate, store, bucket, proxy, setenv):
    zarrsmith.convert(climate, f"{bucket.url}/a")
    assert "403" in zarrsmith.fails("inspect", f"{bucket.url}/a.zarr", "--anonymous")
    bucket.allow_anyone("GetObject", "ListBucket")
    proxy.requests.clear()
    elsewhere = ["--source-anonymous", "--source-endpoint", proxy.url, "--endpoint", bucket.endpoint]
    zarrsmith.convert(f"{bucket.url}/a", f"{bucket.url}/b", *elsewhere)
    setenv({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""})
    assert zarrsmith.json("verify", climate, f"{bucket.url}/b", "--anonymous")["equal"]
    assert {request.headers["Authorization"] for request in proxy.requests} == {None}


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_the_machines_role_is_used_only_on_request(zarrsmith, decoy, setenv, scheme):
    setenv({"AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT, "AZURE_CREDENTIAL_TYPE": "auto"})
    command = ["inspect", f"{scheme}://bucket/a.zarr", "--endpoint", decoy.url]
    assert "--anonymous" in zarrsmith.fails(*command, status=2)
    assert decoy.requests == []
    assert "404" in zarrsmith.fails(*command, "--machine-identity")
    assert {request.path.split("/")[1] for request in decoy.requests} == {"metadata"}
    decoy.requests.clear()


def test_keys_may_have_line_ends(zarrsmith, climate, bucket, setenv):
    setenv({"AWS_ACCESS_KEY_ID": f"{KEY_ID}\r\n", "AWS_SECRET_ACCESS_KEY": f" {SECRET}\n", "AWS_SESSION_TOKEN": ""})
    assert zarrsmith.convert(climate, f"{bucket.url}/a", "--verify")["verified"]
    setenv({"AWS_ACCESS_KEY_ID": "two\nlines"})
    assert "AWS_ACCESS_KEY_ID" in zarrsmith.fails("inspect", f"{bucket.url}/a", status=2)


def test_azure_takes_connection_strings_and_signatures(zarrsmith, climate, container, setenv):
    setenv(dict.fromkeys(container.environment, ""))
    fields = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={container.endpoint};"
    setenv({"AZURE_STORAGE_CONNECTION_STRING": fields})
    zarrsmith.convert(climate, f"{container.url}/a", "--endpoint", container.endpoint)
    signature = generate_container_sas(ACCOUNT, container.name, ACCOUNT_KEY, permission="rl", expiry="2999-01-01")
    url = f"{container.url}/a?{signature}"
    assert zarrsmith.json("inspect", url)["source"] == f"{container.url}/a"
    message = zarrsmith.fails("convert", climate, url, "--overwrite")
    assert "403" in message and "sig=" not in message


def test_a_wrong_key_is_not_repeated(zarrsmith, climate, bucket, setenv):
    setenv({"AWS_SECRET_ACCESS_KEY": "hush-hush"})
    done = zarrsmith.run("convert", climate, f"{bucket.url}/a", "--json", status=1)
    assert "403" in done.stderr and "credentials" in done.stderr
    assert "hush" not in done.stdout + done.stderr and KEY_ID not in done.stdout + done.stderr


def test_bad_urls_are_wrong_usage(zarrsmith, climate, bucket, proxy):
    for arguments, hint in [
        ([f"s3://key:hush/hush@{bucket.name}/a"], "environment variables"),
        ([f"{bucket.url}/a?X-Amz-Signature=hush"], "environment variables"),
        ([f"{proxy.url}/a?token=hush"], "can only be read"),
        ([proxy.url.replace("http://", "ftp://me:hush@")], "s3://"),
        (["s3:///a"], "bucket"),
        ([f"{bucket.url}/a", "--endpoint", proxy.url.replace("://", "://me:hush@")], "endpoint"),
        ([f"{bucket.url}/a", "--endpoint", proxy.url.removeprefix("http://")], "http://HOST:PORT"),
        ([f"{bucket.url}/a", "--retries", f"{proxy.url}/a?token=hush"], "--retries"),
    ]:
        done = zarrsmith.run("convert", climate, *arguments, "--json", status=2)
        assert hint in done.stderr and "hush" not in done.stdout + done.stderr
    assert proxy.requests == []


def test_a_server_that_is_not_there_is_given_up_soon(zarrsmith, climate, bucket):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        message = zarrsmith.fails("convert", climate, f"{bucket.url}/a", "--endpoint", endpoint)
    assert "refused" in message and "after 3 attempts" in message
