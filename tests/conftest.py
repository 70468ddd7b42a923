"""Fixtures for every test, and the rule that CI skips nothing."""

import os

import pytest

pytest.register_assert_rewrite("support")

from support.binary import BINARY, Zarrsmith  # noqa: E402
from support.conda import conda_bin  # noqa: E402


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


@pytest.fixture
def zarrsmith(tmp_path):
    """The binary, run in the test's own folder."""
    return Zarrsmith(tmp_path)


@pytest.fixture
def store(tmp_path):
    """Where the test's Zarr store goes. It does not exist yet."""
    return tmp_path / "out.zarr"


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def zarr_format(request):
    """Runs the test once for each Zarr format."""
    return request.param


@pytest.fixture(scope="session")
def newer_python():
    """A Python with zarr-python 3.2 or later, which reads `struct` types and needs Python 3.12."""
    return conda_bin("zarr", "python=3.12", "zarr>=3.2") / "python"
