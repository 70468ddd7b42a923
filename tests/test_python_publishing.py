"""References, Icechunk and remote sources through the Python package."""

import icechunk
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import zarrsmith as zs
from support.archives import DAYS, GRID, corner, maps, write
from support.web import FileServer


@pytest.fixture
def days(tmp_path):
    """Three files, whose values are 10, 11 and 12."""
    return [
        write(tmp_path / f"days/{day}.nc", **GRID, time=("time", [day], DAYS), v=maps([10 + day])) for day in range(3)
    ]


def test_references_are_written_extended_checked_and_converted(days, tmp_path, store):
    path = tmp_path / "elsewhere/refs.json"
    path.parent.mkdir()
    written = zs.convert(days[:2], path, virtual=True, verify=True).references
    assert (written.form, written.files) == ("json", 2) and "kerchunk" in written.python
    assert zs.append(days[2], path, virtual=True).references.referenced_chunks > 0
    assert_array_equal(corner(xr.open_dataset(str(path), engine="kerchunk").v), [10, 11, 12])

    with pytest.raises(zs.ZarrsmithError, match="allow-location"):
        zs.convert(path, store)
    allowed = {"allow_location": tmp_path / "days"}
    assert zs.convert(path, store, **allowed).references is None
    assert_array_equal(corner(xr.open_zarr(store).v), [10, 11, 12])
    assert zs.verify(path, **allowed).intact
    days[0].unlink()
    check = zs.verify(path, **allowed)
    assert not check and "0.nc" in check.faults[0]


def test_references_get_another_prefix(days, tmp_path):
    prefix = {str(tmp_path / "days"): "https://example.org/data"}
    zs.convert(days, tmp_path / "refs.json", virtual=True, virtual_prefix=prefix)
    assert "https://example.org/data/1.nc" in (tmp_path / "refs.json").read_text()


def test_a_repository_is_made_extended_listed_and_set_back(days, tmp_path):
    path = tmp_path / "cube.icechunk"

    def values(branch):
        repository = icechunk.Repository.open(icechunk.local_filesystem_storage(str(path)))
        return corner(xr.open_zarr(repository.readonly_session(branch).store, consolidated=False).v).tolist()

    first = zs.convert(days[:2], path, icechunk=True).icechunk
    second = zs.append(days[2], path, message="One more day").icechunk
    assert second.committed and not zs.append(days[2], path).icechunk.committed
    newest, older, *_ = zs.log(path).commits
    assert (newest.snapshot, newest.message, newest.branches) == (second.snapshot, "One more day", ("main",))
    assert older.snapshot == first.snapshot == zs.log(path, at=first.snapshot).commits[0].snapshot
    assert zs.verify(days[:2], path, at=first.snapshot) and not zs.verify(days[:2], path)
    assert not zs.diff(path, path, at=[first.snapshot, "main"]).equal

    assert zs.reset(path, first.snapshot).previous == second.snapshot
    assert zs.reset(path, "main", branch="trial").previous is None
    assert zs.append(days[2], path, branch="trial").icechunk.branch == "trial"
    assert (values("main"), values("trial")) == ([10, 11], [10, 11, 12])


def test_results_say_what_was_fetched(zarrsmith, days, tmp_path, store):
    assert zs.inspect(days[0]).fetched is None
    with FileServer(tmp_path) as web:
        url = f"{web.url}/days/0.nc"
        fetched = zs.convert(url, store).fetched
        assert fetched.requests > 0 and 0 < fetched.bytes <= 2 * days[0].stat().st_size
        assert zarrsmith.json("inspect", url)["fetched"] == zs.inspect(url).fetched.json
        assert zarrsmith.run("inspect", url).stdout.startswith("Fetched ")


def test_a_profile_is_a_keyword_or_a_storage_option(days, tmp_path, bucket, monkeypatch):
    keys = [f"{name.lower()} = {bucket.environment[name]}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    (tmp_path / "credentials").write_text("\n".join(["[mine]", *keys]))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    zs.convert(days, f"{bucket.url}/a", profile="mine")
    assert zs.verify(days, f"{bucket.url}/a", storage_options={"profile": "mine"})
