"""Programs that PyPI lacks, installed from conda-forge on first use."""

import fcntl
import shutil
import subprocess

import pytest

from support.binary import ROOT


def conda_bin(name, *packages):
    """Returns the bin folder of .tools/conda/NAME, which holds `packages`. Skips the test without micromamba."""
    home = ROOT / ".tools/conda"
    home.mkdir(parents=True, exist_ok=True)
    prefix, wanted = home / name, "\n".join(packages)
    installed = prefix / "packages.txt"
    # Test workers run side by side, and may want the same environment.
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_text() != wanted:
            if not shutil.which("micromamba"):
                pytest.skip(f"install micromamba to run this test: it needs {', '.join(packages)} from conda-forge")
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
            subprocess.run([*create, "--override-channels", "--channel", "conda-forge", *packages], check=True)
            installed.write_text(wanted)
    return prefix / "bin"
