"""Fixtures with real object stores on loopback: MinIO for S3, and Azurite for Azure.

Every client gets an endpoint and keys. The user's own cloud settings are hidden from every test, and whatever
would go to a cloud or to a machine's metadata service by default goes to a decoy on loopback.
"""

import base64
import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
import uuid

import pytest

from support.binary import ROOT
from support.conda import conda_bin
from support.web import FileServer, Proxy

KEY_ID, SECRET = "test-key-id", "test/Secret+Access-Key"
ACCOUNT, ACCOUNT_KEY = "testaccount", base64.b64encode(b"the key of the test account").decode()
AZURITE = "azurite@3.35.0"
START_SECONDS = 120


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, environment, health, log):
    """Runs a server for the length of the block, which starts once `health` gives anything but a server error."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        try:
            return bool(opener.open(health, timeout=5))
        except urllib.error.HTTPError as error:
            return error.code < 500
        except OSError:
            return False

    with open(log, "w") as output:
        server = subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=output, cwd=log.parent)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def running_minio(folder):
    """Gives the endpoint of a MinIO that keeps its data in `folder`."""
    address = f"127.0.0.1:{free_port()}"
    command = [conda_bin("minio", "minio-server") / "minio", "server", folder / "data", "--address", address]
    environment = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    environment |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    with serving(command, environment, f"http://{address}/minio/health/cluster", folder / "log"):
        yield f"http://{address}"


def azurite_command():
    """Installs Azurite in .tools/npm on first use."""
    tools = os.path.dirname(shutil.which("npm") or conda_bin("node", "nodejs") / "npm")
    path = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    home = ROOT / ".tools/npm" / AZURITE
    home.mkdir(parents=True, exist_ok=True)
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "installed").exists():
            install = ["npm", "install", "--prefix", home, "--no-audit", "--no-fund", "--ignore-scripts", AZURITE]
            subprocess.run(install, env=os.environ | path, check=True)
            (home / "installed").touch()
    return home / "node_modules/.bin/azurite-blob", path


class Bucket:
    """An empty S3 bucket, with a client that shares no code with zarrsmith."""

    def __init__(self, endpoint):
        import s3fs

        self.endpoint, self.name = endpoint, f"b{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.environment = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": endpoint}
        self.storage_options = {"key": KEY_ID, "secret": SECRET, "endpoint_url": endpoint}
        self.storage_options |= {"client_kwargs": {"region_name": "us-east-1"}, "use_listings_cache": False}
        self.files = s3fs.S3FileSystem(**self.storage_options)
        self.files.mkdir(self.name)
        # MinIO lists the uploads of all its buckets.
        self.foreign_uploads = self.files.list_multipart_uploads(self.name)

    def put(self, objects, folder):
        self.files.pipe({f"{self.name}/{folder}/{key}": data for key, data in objects.items()})

    def keys(self, folder):
        return [key.removeprefix(f"{self.name}/{folder}/") for key in self.files.find(f"{self.name}/{folder}")]

    def contents(self, folder):
        """The bytes of every object below `folder`, by relative key."""
        keys = self.keys(folder)
        found = self.files.cat([f"{self.name}/{folder}/{key}" for key in keys]) if keys else {}
        return {key: found[f"{self.name}/{folder}/{key}"] for key in keys}

    def uploads(self):
        """The keys of the multipart uploads that are neither complete nor aborted."""
        foreign = {upload["UploadId"] for upload in self.foreign_uploads}
        return [it["Key"] for it in self.files.list_multipart_uploads(self.name) if it["UploadId"] not in foreign]

    def allow_anyone(self, *actions):
        resources = f'["arn:aws:s3:::{self.name}", "arn:aws:s3:::{self.name}/*"]'
        allowed = ", ".join(f'"s3:{action}"' for action in actions)
        rule = f'{{"Effect": "Allow", "Principal": "*", "Action": [{allowed}], "Resource": {resources}}}'
        policy = f'{{"Version": "2012-10-17", "Statement": [{rule}]}}'
        self.files.call_s3("put_bucket_policy", Bucket=self.name, Policy=policy)


class Container:
    """An empty Azure container, with Microsoft's client."""

    def __init__(self, endpoint):
        from azure.storage.blob import ContainerClient

        self.endpoint, self.name = endpoint, f"c{uuid.uuid4().hex[:12]}"
        self.url = f"az://{self.name}"
        self.environment = {"AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT, "AZURE_STORAGE_ACCOUNT_KEY": ACCOUNT_KEY}
        self.environment["AZURE_STORAGE_ENDPOINT"] = endpoint
        self.client = ContainerClient(endpoint, self.name, {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY})
        self.client.create_container()

    def put(self, objects, folder):
        for key, data in objects.items():
            self.client.upload_blob(f"{folder}/{key}", data, overwrite=True)

    def contents(self, folder):
        names = self.client.list_blob_names(name_starts_with=f"{folder}/")
        return {name.removeprefix(f"{folder}/"): self.client.download_blob(name).readall() for name in names}


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    (program, path), port = azurite_command(), free_port()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    environment = path | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
    with serving(command, environment, endpoint, tmp_path_factory.mktemp("azurite") / "log"):
        yield endpoint


@pytest.fixture(scope="session", autouse=True)
def decoy_server(tmp_path_factory):
    with FileServer(tmp_path_factory.mktemp("decoy")) as server, pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "EARTHDATA_", "NETRC")):
                patch.delenv(name)
        for name in ("AWS_ENDPOINT_URL", "AZURE_STORAGE_ENDPOINT", "GOOGLE_BASE_URL"):
            patch.setenv(name, f"{server.url}/cloud")
        for service in ("STS", "SSO", "SSO_OIDC"):
            patch.setenv(f"AWS_ENDPOINT_URL_{service}", f"{server.url}/login")
        for name in ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            patch.setenv(name, f"{server.url}/metadata")
        for name in ("AZURE_MSI_ENDPOINT", "IDENTITY_ENDPOINT"):
            patch.setenv(name, f"{server.url}/metadata")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            patch.setenv(name, f"{server.url.removeprefix('http://')}/metadata")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


@pytest.fixture(autouse=True)
def decoy(decoy_server):
    """Fails a test that leaves a request at the decoy."""
    decoy_server.requests.clear()
    yield decoy_server
    assert [request.path for request in decoy_server.requests] == []


@pytest.fixture
def setenv(monkeypatch, tmp_path):
    """Hides the user's home and proxies, and gives a function that sets variables from a dictionary."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)

    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    set_all({"HOME": str(tmp_path)})
    return set_all


@pytest.fixture
def bucket(minio, setenv):
    """A new bucket in MinIO, to which the environment leads."""
    bucket = Bucket(minio)
    setenv(bucket.environment)
    return bucket


@pytest.fixture
def container(azurite, setenv):
    """A new container in Azurite, to which the environment leads."""
    container = Container(azurite)
    setenv(container.environment)
    return container


@pytest.fixture
def proxy(bucket, setenv):
    """Stands between zarrsmith and `bucket`. The bucket's own client goes past it."""
    with Proxy(bucket.endpoint) as proxy:
        setenv({"AWS_ENDPOINT_URL": proxy.url})
        yield proxy
