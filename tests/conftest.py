"""Fixtures for every test, and the rule that CI skips nothing."""

import os

import pytest

pytest.register_assert_rewrite("support")

from support.binary import BINARY, Zarrsmith  # noqa: E402
from support.judge import assert_same  # noqa: E402
from support.sources import write_climate  # noqa: E402
from support.stores import assert_same_bytes  # noqa: E402

pytest_plugins = ["support.servers"]


def pytest_sessionstart():
    if not BINARY.is_file():
        raise pytest.UsageError(f"{BINARY} does not exist: run ./just build, or name the binary in ZARRSMITH")


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skipped test: {report.longrepr}"
        # pytest does not count a failure that is marked as expected.
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """`diff` and `sync` remember what they have checked, and must not do so in the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def zarrsmith(tmp_path):
    """The binary, run in the test's own folder."""
    return Zarrsmith(tmp_path)


@pytest.fixture
def store(tmp_path):
    """Where the test's Zarr store goes. It does not exist yet."""
    return tmp_path / "out.zarr"


@pytest.fixture
def source(tmp_path):
    """Where the test writes its source. The name gives no hint of the format."""
    return tmp_path / "source.dat"


@pytest.fixture(scope="session")
def climate(tmp_path_factory):
    """A small NetCDF-4 file on time=24, lat=20, lon=30, which tests share and must not change."""
    return write_climate(tmp_path_factory.mktemp("shared") / "climate.nc")


@pytest.fixture
def convert_exactly(zarrsmith, store):
    """Converts to `store`, asserts that it equals the source and that both read paths agree, and gives the report."""

    def convert(source, *options, skipped=()):
        options = [*options, "--skip-unsupported"] if skipped else options
        report = zarrsmith.convert(source, store, "--verify", *options)
        assert {item["path"] for item in report["skipped"]} == set(skipped)
        assert_same(source, store, skipped)
        twin = store.with_name("library.zarr")
        zarrsmith.convert(source, twin, "--reader", "library", *options)
        assert_same_bytes(store, twin)
        return report

    return convert


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def zarr_format(request):
    """Runs the test once for each Zarr format."""
    return request.param
