"""Runs the binary under strace, which can kill it, stop it or fail it at any of its calls to the system."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from support.binary import BINARY, TIMEOUT_SECONDS
from support.conda import conda_bin

# Each makes an object appear or vanish.
CHANGES = ["renameat", "renameat2", "rename", "unlink", "unlinkat"]
TRACED = ",".join([*(f"?{name}" for name in CHANGES), "syncfs", "fdatasync"])


@functools.cache
def strace():
    return conda_bin("strace", "strace") / "strace"


class Traced:
    """A command that meets `fault`, such as "signal=KILL", at the `number`th `call` of any of its threads."""

    def __init__(self, folder, command, call, number, fault):
        self.log = Path(folder) / "trace.log"
        self.log.write_text("")
        options = ["-f", "-y", "-o", self.log, "-e", f"trace={TRACED}", "-e", f"inject={call}:{fault}:when={number}"]
        self.process = subprocess.Popen(
            [str(it) for it in [strace(), *options, BINARY, *command]],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def wait(self):
        """The exit status."""
        self.message = self.process.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert "panicked" not in self.message and "strace: " not in self.message.replace("strace: Exit", "")
        return self.process.returncode

    def wait_until_stopped(self):
        """Whether "signal=STOP" has struck before the command ended."""
        while self.process.poll() is None:
            if "stopped by SIGSTOP" in self.log.read_text():
                return True
            time.sleep(0.01)
        return False

    def go_on(self):
        """Lets a stopped command end, however often it is stopped again."""
        while self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGCONT)
            time.sleep(0.01)
        return self.wait()

    def unflushed(self):
        """The files whose content a power cut at the command's end could have lost."""
        flushed, files = set(), set()
        for line in self.log.read_text().splitlines():
            paths = re.findall(r'"([^"]*)"', line)
            if "syncfs" in line and line.endswith("= 0"):
                files.clear()
            elif "fdatasync(" in line:
                flushed.update(re.findall(r"<([^>]*\.zarrsmith-tmp[^>]*)>", line))
            elif len(paths) == 2 and ".zarrsmith-tmp" in paths[0] and not re.search(r"= (-1|\?)", line):
                (files.discard if paths[0] in flushed else files.add)(paths[1])
                # A compare-and-swap renames its file twice.
                (flushed.add if paths[0] in flushed else flushed.discard)(paths[1])
        return sorted(Path(it) for it in files if Path(it).is_file())


def kill_at(folder, command, is_there, call="renameat"):
    """Kills a command at its first call after which `is_there()`. It is run again and again, so must allow that."""
    for number in range(1, 200):
        assert Traced(folder, command, call, number, "signal=KILL").wait() != 0, "the command ended first"
        if is_there():
            return
    raise AssertionError("the state was never reached")
