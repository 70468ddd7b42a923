"""Passwords, tokens and cookies for web servers, and the hosts that each may reach."""

import base64
import shutil
import ssl

import pytest
import trustme

from support.judge import assert_same
from support.stores import contents
from support.web import Scripted

BASIC = f"Basic {base64.b64encode(b'me:hush word').decode()}"
NETRC = '# Earthdata\nmachine localhost\n  login me\n  password "hush word"\ndefault login any password hush-any\n'


def redirect(url, *headers):
    return 302, b"", [("Location", url), *headers]


def sent(server, header="Authorization"):
    return {request.headers[header] for request in server.requests}


@pytest.fixture
def www(tmp_path, climate, setenv):
    (tmp_path / "www").mkdir()
    for name in "abcdef":
        shutil.copy(climate, tmp_path / f"www/{name}.nc")
    return tmp_path / "www"


@pytest.fixture
def earthdata(www, tmp_path):
    """Three servers as NASA's: the archive sends a client to the login host and back for a cookie, and then on to a
    presigned URL, which allows only GET. The login host is known by another name, localhost."""

    def archive(handler, request):
        if request.path == "/back":
            return redirect(request.query, ("Set-Cookie", "session=hush-cookie; Path=/; HttpOnly"))
        if "session=hush-cookie" in request.headers.get("Cookie", ""):
            return redirect(f"{named(cloud)}{handler.path}?X-Amz-Signature=hush-signed")
        return redirect(f"{named(login)}/authorize?{request.path}")

    def authorize(_, request):
        return redirect(f"{data.url}/back?{request.query}") if request.headers["Authorization"] == BASIC else (401,)

    def named(server):
        return server.url.replace("127.0.0.1", "localhost")

    (tmp_path / ".netrc").write_text(NETRC)
    presigned = Scripted(lambda _, request: (403,) if request.method == "HEAD" else None, www)
    with Scripted(archive) as data, Scripted(authorize) as login, presigned as cloud:
        yield data, login, cloud


def test_a_login_by_redirect_and_cookie(zarrsmith, climate, store, earthdata):
    data, login, cloud = earthdata
    done = zarrsmith.run("convert", f"{data.url}/a.nc", store, "--json")
    assert_same(climate, store)
    assert (sent(data), sent(login), sent(cloud)) == ({None}, {BASIC}, {None})
    assert sent(login, "Cookie") == sent(cloud, "Cookie") == sent(cloud, "Referer") == {None}
    assert "hush" not in done.stdout + done.stderr and not any(b"hush" in it for it in contents(store).values())


@pytest.mark.parametrize("password", ['"hush word"', "hush-wrong"])
def test_many_requests_log_in_once(zarrsmith, climate, www, tmp_path, earthdata, password):
    data, login, _ = earthdata
    (tmp_path / ".netrc").write_text(f"machine localhost login me password {password}\n")
    urls = [f"{data.url}/{path.name}" for path in www.iterdir()]
    done = zarrsmith.run("convert", *urls, "out.zarr", "--concat", "member", "--vars", "t2m", status=None)
    assert len([it for it in login.requests if it.headers["Authorization"]]) == 1
    assert done.returncode == ("wrong" in password), done.stderr
    assert ("localhost does not accept" in done.stderr) == ("wrong" in password) and "hush" not in done.stderr


@pytest.mark.parametrize(
    ("netrc", "said"), [("", "your password for localhost in ~/.netrc"), ("machine localhost hush", "cannot be read")]
)
def test_a_missing_login_names_the_host_that_wants_it(zarrsmith, tmp_path, earthdata, netrc, said):
    (tmp_path / ".netrc").write_text(netrc)
    message = zarrsmith.fails("inspect", f"{earthdata[0].url}/a.nc")
    assert said in message and "hush" not in message


@pytest.mark.parametrize("page", [(403,), (404,), (200, b"<html>Log in</html>", [("Content-Type", "text/html")])])
def test_a_login_that_ends_on_a_page_is_no_absent_chunk(zarrsmith, climate, www, earthdata, page):
    data, login, _ = earthdata
    zarrsmith.convert(climate, www / "a.zarr", "--vars", "t2m")
    archive, login.script = data.script, lambda *_: page
    data.folder = www
    data.script = lambda handler, request: archive(handler, request) if "/t2m/c/" in request.path else None
    assert "web page at localhost" in zarrsmith.fails("convert", f"{data.url}/a.zarr", "out.zarr", "--ignore-manifest")


def test_a_bearer_token_goes_to_its_host_alone(zarrsmith, climate, store, www, tmp_path, setenv):
    def archive(_, request):
        return redirect(other.url + request.path) if request.headers["Authorization"] == "Bearer hush-1" else (401,)

    setenv({"TOKEN": "hush-1\n", "EARTHDATA_TOKEN": "hush-nasa"})
    with Scripted(archive) as data, Scripted(lambda *_: None, www) as other:
        url, bearer = f"{data.url}/a.nc", f"{data.url.removeprefix('http://')}=TOKEN"
        assert "--bearer 127.0.0.1=VARIABLE" in zarrsmith.fails("inspect", url)
        assert sent(data) == {None}
        zarrsmith.convert(url, store, "--bearer", bearer)
        planned = zarrsmith.run("plan", url, "parts.zarr", "--out", "job.plan", "--bearer", bearer, "--json")
        zarrsmith.run("run", "job.plan", "--stage", 0, "--part", "0/1")
    assert_same(climate, store)
    assert sent(other) == {None}
    assert b"hush" not in planned.stdout.encode() + (tmp_path / "job.plan").read_bytes()
    for mistake in ["hush-1", "127.0.0.1=hush-1"]:
        message = zarrsmith.fails("inspect", url, "--bearer", mistake, status=2)
        assert "variable" in message and "hush" not in message


def test_the_password_is_tried_after_an_expired_token(zarrsmith, earthdata, setenv):
    data, *_ = earthdata
    archive = data.script
    data.script = lambda handler, request: (401,) if request.headers["Authorization"] else archive(handler, request)
    setenv({"TOKEN": "expired"})
    zarrsmith.run("inspect", f"{data.url}/a.nc", "--bearer", "127.0.0.1=TOKEN")
    assert sent(data) == {"Bearer expired", None}


def test_redirects_neither_leave_encryption_nor_go_on_for_ever(zarrsmith, www, tmp_path, setenv):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    setenv({"SSL_CERT_FILE": str(tmp_path / "authority.pem")})
    with (
        Scripted(lambda *_: redirect("/a.nc")) as plain,
        Scripted(lambda *_: redirect(f"{plain.url}/a.nc"), tls=tls) as safe,
    ):
        assert "without encryption" in zarrsmith.fails("inspect", f"{safe.url}/a.nc")
        assert plain.requests == []
        assert "more than 20 times" in zarrsmith.fails("inspect", f"{plain.url}/a.nc")
