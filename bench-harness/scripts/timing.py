"""What the benchmark scripts share: their data, timing a process, and writing a page of results."""

import json
import os
import platform
import shutil
import subprocess
import textwrap
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("ZARRSMITH", ROOT / "target/release/zarrsmith"))
DATA = ROOT / "datasets/generated"
STORE = DATA / "measured.zarr"


@dataclass(frozen=True, order=True)
class Run:
    """One process. Its peak starts at this script's own size, so scripts load no large library before they time."""

    seconds: float
    peak_mib: float
    output: str
    busy: float

    @property
    def report(self) -> Any:
        return json.loads(self.output)


def generated(name: str, path: str, *options: object) -> Path:
    """A dataset of the generator, which is made unless it is there."""
    DATA.mkdir(exist_ok=True)
    if not (DATA / path).exists():
        subprocess.run([BINARY.with_name("zarrsmith-datasets"), name, DATA / path, *map(str, options)], check=True)
    return DATA / path


def run(*command: object) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} has failed")
    seconds = time.perf_counter() - start
    busy = (usage.ru_utime + usage.ru_stime) / seconds / len(os.sched_getaffinity(0))
    return Run(seconds, usage.ru_maxrss / 1024, output, busy)


def clear() -> None:
    """Removes the store, and lets the disk settle so that the next run does not pay for this one."""
    shutil.rmtree(STORE, ignore_errors=True)
    os.sync()


def best(repeats: int, *command: object) -> Run:
    """The quickest of several runs of a command that writes STORE."""
    runs = []
    for _ in range(repeats):
        clear()
        runs.append(run(*command))
    return min(runs)


def convert(repeats: int, source: Path, *options: object) -> Run:
    return best(repeats, BINARY, "convert", source, STORE, "--json", *options)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def publish(name: str, title: str, *blocks: str) -> None:
    """Writes results/NAME.md, and prints it."""
    cpus = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    cpu = cpus[0].split(": ")[1] if cpus else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    machine = f"{len(os.sched_getaffinity(0))} cores of an {cpu}, {memory:.0f} GB of memory, {platform.system()}"
    parts = [f"# {title}", f"Written by `./just measure {name}` on {machine}.", *"\n\n".join(blocks).split("\n\n")]
    text = (
        "\n\n".join(
            part if part.startswith("|") else textwrap.fill(part, 120, break_on_hyphens=False) for part in parts
        )
        + "\n"
    )
    (ROOT / "results").mkdir(exist_ok=True)
    (ROOT / f"results/{name}.md").write_text(text)
    print(text)
    clear()
