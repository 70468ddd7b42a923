"""The release workflow is valid. `just try-install` tries the installations themselves, which takes minutes."""

import subprocess

from support.binary import ROOT
from support.conda import conda_bin


def test_actionlint_accepts_the_release_workflow():
    command = [conda_bin("actionlint", "actionlint") / "actionlint", ROOT / ".github/workflows/release.yml"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
