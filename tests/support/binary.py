"""Runs the zarrsmith binary as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("ZARRSMITH", ROOT / "target/release/zarrsmith")).resolve()
TIMEOUT_SECONDS = 300
# A child's peak starts at its parent's size, so a small process stands between pytest and the binary.
METER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit, file=sys.stderr)
sys.exit(status)
"""


def metered(*args, status=0):
    """The JSON report of a command, and its peak resident bytes."""
    command = [sys.executable, "-S", "-c", METER, BINARY, *map(str, args), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), int(done.stderr.split()[-1])


class Zarrsmith:
    """The binary, run in one folder. Arguments may be paths or numbers; keywords go to `subprocess`."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def start(self, *args, **options):
        """Starts a command and returns the running process."""
        defaults = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([BINARY, *map(str, args)], **defaults | options)

    def run(self, *args, status=0, **options):
        """Runs a command to its end, and asserts its exit status unless `status` is None."""
        defaults = {"cwd": self.folder, "capture_output": True, "errors": "replace", "timeout": TIMEOUT_SECONDS}
        done = subprocess.run([BINARY, *map(str, args)], check=False, **defaults | options)
        assert "panicked" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"exit {done.returncode}, not {status}\n{done.stdout}{done.stderr}"
        return done

    def json(self, *args, **options):
        """Runs a command with --json and returns the document."""
        return json.loads(self.run("--json", *args, **options).stdout)

    def fails(self, *args, status=1, **options):
        """Runs a command that must fail, and returns its message."""
        return self.run(*args, status=status, **options).stderr

    def convert(self, *args, **options):
        """Converts, without waiting for the disk, and returns the report."""
        return self.json("convert", *args, "--no-sync", **options)
