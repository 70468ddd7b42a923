"""AWS credentials, as AWS's own tools find them. Every service that gives them out is a mock on loopback."""

import hashlib
import json
import re
import shlex
import shutil
import sys
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from support.judge import assert_same
from support.servers import KEY_ID, SECRET
from support.web import Scripted, s3_error

ROLE = "arn:aws:iam::123456789012:role/reader"
URL = "s3://b/a.nc"
SSO = """
[profile work]
sso_session = lab
sso_account_id = 123456789012
sso_role_name = reader
[sso-session lab]
sso_region = eu-west-1
sso_start_url = https://lab.test/start
"""
# Each key names the time at which it expires.
SHORT_LIVED = """
import datetime, json, time
end = time.time() + 2
expiry = datetime.datetime.fromtimestamp(end, datetime.UTC).isoformat()
print(json.dumps({"Version": 1, "AccessKeyId": f"K{end}", "SecretAccessKey": "hush", "Expiration": expiry}))
"""


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M:%SZ")


def signer(request):
    """The key, the region and the session token of a request."""
    key, region = re.search(r"Credential=([^/]+)/\d+/([^/]+)", request.headers["Authorization"]).groups()
    return key, region, request.headers["X-Amz-Security-Token"]


def keys(name, key=None):
    return f"[{name}]\naws_access_key_id = {key or name.upper()}\naws_secret_access_key = hush-{name}\n"


def sts(_, request, body):
    action = parse_qs(request.query or body.decode())["Action"][0]
    fields = {"AccessKeyId": "ASIAASSUMEDROLEKEY00", "SecretAccessKey": "hush", "SessionToken": "of-the-role"}
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in (fields | {"Expiration": in_hours(1)}).items())
    result = f"<{action}Result><Credentials>{inner}</Credentials></{action}Result>"
    return 200, f"<{action}Response>{result}</{action}Response>".encode()


@pytest.fixture
def write(tmp_path, setenv):
    """Writes a file below ~/.aws."""

    def write(name, text):
        path = tmp_path / ".aws" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


@pytest.fixture
def s3(tmp_path, climate, setenv):
    """A bucket that holds `URL`, and lets anyone in."""
    (tmp_path / "s3/b").mkdir(parents=True)
    shutil.copy(climate, tmp_path / "s3/b/a.nc")
    with Scripted(lambda *_: None, tmp_path / "s3") as server:
        setenv({"AWS_ENDPOINT_URL": server.url})
        yield server


@pytest.fixture
def signers(zarrsmith, s3):
    """Inspects `URL`, and gives all who signed a request for it."""

    def signers(*options):
        s3.requests.clear()
        zarrsmith.run("inspect", URL, *options)
        return {signer(request) for request in s3.requests}

    return signers


@pytest.mark.parametrize("endpoint", ["endpoint_url = {}", "services = own\n[services own]\ns3 =\n  endpoint_url = {}"])
def test_a_profile_gives_keys_and_an_endpoint(zarrsmith, climate, store, bucket, write, setenv, endpoint):
    write("credentials", f"[work]\r\naws_access_key_id={KEY_ID}\r\naws_secret_access_key = {SECRET}\r\n")
    write("config", f"[profile work]\n{endpoint.format(bucket.endpoint)}\n")
    # Were the profile's endpoint passed over, the proxy would keep the request on loopback.
    setenv(dict.fromkeys(bucket.environment, "") | {"HTTPS_PROXY": bucket.endpoint})
    zarrsmith.convert(climate, f"{bucket.url}/a", "--profile", "work")
    setenv({"AWS_PROFILE": "work"})
    zarrsmith.convert(f"{bucket.url}/a", store)
    assert_same(climate, store)


def test_the_order_of_logins(signers, write, setenv):
    write("credentials", keys("default") + keys("work") + keys("other"))
    write("config", "[profile work]\nregion = eu-north-1\n")
    assert signers() == {("DEFAULT", "us-east-1", None)}
    setenv({"AWS_PROFILE": "work"})
    assert signers() == {("WORK", "eu-north-1", None)}
    setenv({"AWS_ACCESS_KEY_ID": "SET", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_SESSION_TOKEN": "of-set"})
    assert signers() == {("SET", "eu-north-1", "of-set")}
    assert signers("--profile", "other") == {("OTHER", "us-east-1", None)}
    assert signers("--profile", "other", "--source-profile", "work") == {("WORK", "eu-north-1", None)}


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("", 'no AWS profile "work"'),
        ("[profile work\nhush", "no valid INI"),
        (f"[profile work]\nrole_arn = {ROLE}\ncredential_source = Ec2InstanceMetadata", "--machine-identity"),
        (f"[profile work]\nrole_arn = {ROLE}\nsource_profile = default\nmfa_serial = x", "MFA"),
        (f"[profile work]\nrole_arn = {ROLE}\nsource_profile = absent", "its source has no credentials"),
        (
            f"[profile work]\nrole_arn={ROLE}\nsource_profile=b\n[profile b]\nrole_arn={ROLE}\nsource_profile=work",
            "its own source_profile",
        ),
        ("[profile work]\ncredential_process = sh -c 'echo hush; echo hush >&2; exit 3'", "exit status: 3"),
        ("[profile work]\ncredential_process = echo '\"hush\"'", "prints no credentials"),
        (SSO, "aws sso login --profile work"),
    ],
)
def test_a_login_that_fails_is_not_passed_over(zarrsmith, s3, write, config, said):
    write("credentials", keys("default"))
    write("config", config)
    done = zarrsmith.run("inspect", URL, "--profile", "work", status=None)
    assert done.returncode in (1, 2) and said in done.stderr and "hush" not in done.stderr
    assert s3.requests == []


def test_credentials_are_renewed_before_they_expire(zarrsmith, climate, store, s3, write):
    zarrsmith.convert(climate, s3.folder / "b/a.zarr", "--vars", "t2m", "--chunks", "t2m:1,20,30")
    program = shlex.join([sys.executable, "-S", str(write("with space.py", SHORT_LIVED))])
    write("config", f"[default]\ncredential_process = {program}\n")

    def slow(_, request):
        if float(signer(request)[0][1:]) < time.time():
            return s3_error(403, "InvalidAccessKeyId")
        time.sleep(0.12 * ("/t2m/c/" in request.path))
        return s3_error(403, "AccessDenied") if "list-type" in request.query else None

    s3.script = slow
    zarrsmith.convert("s3://b/a.zarr", store, "--max-requests", 1)
    assert 2 <= len({signer(request) for request in s3.requests}) < len(s3.requests) / 3


def test_keys_that_another_program_has_renewed_are_read_again(signers, s3, write):
    def expire(_, request):
        if signer(request)[0] == "OLD":
            write("credentials", keys("default", "NEW"))
            return s3_error(400, "ExpiredToken")
        return None

    write("credentials", keys("default", "OLD"))
    s3.script = expire
    assert {key for key, *_ in signers()} == {"OLD", "NEW"}


@pytest.mark.parametrize("is_expired", [False, True])
def test_single_sign_on(signers, write, setenv, is_expired):
    def portal(handler, request):
        if request.path == "/token":
            assert json.loads(handler.body)["refreshToken"] == "refresh"
            return 200, json.dumps({"accessToken": "fresh", "expiresIn": 3600, "tokenType": "Bearer"}).encode()
        assert request.headers["x-amz-sso_bearer_token"] == ("fresh" if is_expired else "cached")
        assert parse_qs(request.query) == {"role_name": ["reader"], "account_id": ["123456789012"]}
        found = {"accessKeyId": "SSO", "secretAccessKey": "hush", "sessionToken": "of-sso"}
        return 200, json.dumps({"roleCredentials": found | {"expiration": int(time.time() + 3600) * 1000}}).encode()

    cached = {"accessToken": "cached", "expiresAt": in_hours(-1 if is_expired else 1), "refreshToken": "refresh"}
    cached |= {"clientId": "id", "clientSecret": "hush", "registrationExpiresAt": in_hours(9), "region": "eu-west-1"}
    write(f"sso/cache/{hashlib.sha1(b'lab').hexdigest()}.json", json.dumps(cached))
    write("config", SSO)
    with Scripted(portal) as server:
        setenv({"AWS_ENDPOINT_URL_SSO": server.url, "AWS_ENDPOINT_URL_SSO_OIDC": server.url})
        assert signers("--profile", "work") == {("SSO", "us-east-1", "of-sso")}


def test_a_role_is_assumed_by_a_profile_or_a_web_identity(signers, write, setenv):
    assumed = {("ASIAASSUMEDROLEKEY00", "us-east-1", "of-the-role")}
    write("credentials", keys("base"))
    write("config", f"[profile work]\nrole_arn = {ROLE}\nsource_profile = base\nexternal_id = lab\n")
    asked = []

    def answer(handler, request):
        asked.append(parse_qs(request.query or handler.body.decode()))
        return sts(handler, request, handler.body)

    with Scripted(answer) as server:
        setenv({"AWS_ENDPOINT_URL_STS": server.url})
        assert signers("--profile", "work") == assumed
        assert signer(server.requests[0])[0] == "BASE" and asked[0]["ExternalId"] == ["lab"]
        setenv({"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": str(write("token", "identity"))})
        assert signers() == assumed
        assert asked[-1]["WebIdentityToken"] == ["identity"]


@pytest.mark.parametrize("in_file", [False, True])
def test_a_containers_token(zarrsmith, signers, write, setenv, in_file):
    def agent(_, request):
        if request.headers["Authorization"] != "hush-right":
            return 403, request.headers["Authorization"].encode()
        found = {"AccessKeyId": "TASK", "SecretAccessKey": "hush", "Token": "of-task", "Expiration": in_hours(1)}
        return 200, json.dumps(found).encode()

    def give(token):
        name = "AWS_CONTAINER_AUTHORIZATION_TOKEN"
        setenv({f"{name}_FILE": str(write("token", f"{token}\n"))} if in_file else {name: token})

    with Scripted(agent) as server:
        setenv({"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{server.url}/v1/credentials"})
        give("hush-right")
        assert signers() == {("TASK", "us-east-1", "of-task")}
        give("hush-wrong")
        message = zarrsmith.fails("inspect", URL)
        assert "container" in message and "hush" not in message


@pytest.mark.parametrize("status", [301, 400])
def test_the_buckets_own_region_is_found(zarrsmith, climate, store, bucket, proxy, status):
    def elsewhere(handler, request):
        if signer(request)[1] != "ap-south-1":
            return s3_error(status, "PermanentRedirect", headers=[("x-amz-bucket-region", "ap-south-1")])
        return None

    def answer(handler, request, body):
        reply = elsewhere(handler, request)
        return handler.reply(*reply) if reply else type(proxy).answer(proxy, handler, request, body)

    proxy.answer = answer
    zarrsmith.convert(climate, f"{bucket.url}/a", "--retries", 0)
    zarrsmith.convert(f"{bucket.url}/a", store, "--retries", 0)
    assert_same(climate, store)


def test_a_session_token_follows_no_redirect_and_enters_no_message(zarrsmith, s3, setenv):
    setenv({"AWS_ACCESS_KEY_ID": "K", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_SESSION_TOKEN": "hush-session"})
    with Scripted(lambda *_: None, s3.folder) as other:
        s3.script = lambda handler, _: (307, b"", [("Location", other.url + handler.path)])
        zarrsmith.run("inspect", URL)
    assert other.requests and not any("hush" in str(it.headers) or it.headers["Authorization"] for it in other.requests)
    s3.script = lambda _, request: s3_error(400, "InvalidToken", f"Bad {signer(request)[2]}")
    assert "Bad ***" in zarrsmith.fails("inspect", URL)
