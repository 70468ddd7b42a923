"""Random sequences of all writing commands, with faults, kills, a second writer and another tool's edits.

The model holds, for each day, the values that a reader may find. A command that succeeds narrows that to its own, and
one that fails only adds its own. So a value that was acknowledged and then lost is outside the model.
"""

import collections
import datetime
import itertools
import json
import random
import threading
import time
import warnings
from dataclasses import dataclass, field

import pytest
import zarr

from support.repositories import Repository
from support.steps import read_steps, write_steps
from support.tracing import Traced

ABSENT = "absent"
README = b"The user's own file."
LAYOUTS = [[], ["--zarr-format", 2], ["--shards", "v:4,4,4"]]
ROUNDS = 14


@dataclass
class Command:
    name: str
    # The command lines that make it up, and those that finish it after a failure.
    lines: list
    again: list
    steps: dict = field(default_factory=dict)
    replaces: bool = False

    def applied_to(self, model):
        return ({} if self.replaces else model) | {day: {value} for day, value in self.steps.items()}


def either(*models):
    days = {day for model in models for day in model}
    return {day: set().union(*(model.get(day, {ABSENT}) for model in models)) for day in days}


def allows(model, found):
    return all(found.get(day, ABSENT) in model.get(day, {ABSENT}) for day in model.keys() | found.keys())


class Folder:
    """A store on the disk. strace brings the faults."""

    faults = ("kill", "power cut", "error", "second writer")

    def __init__(self, zarrsmith):
        self.zarrsmith, self.path = zarrsmith, zarrsmith.folder / "out.zarr"
        self.location, self.direct, self.options = str(self.path), [], {}

    def put(self, key, data):
        (self.path / key).write_bytes(data)

    def get(self, key):
        return (self.path / key).read_bytes() if (self.path / key).exists() else None

    def suffer(self, line, fault, chance, second_writer):
        calls = {"renameat": 9, "syncfs": 4, "unlink": 2, "renameat2": 2, "rename": 2}
        call = chance.choices(list(calls), list(calls.values()))[0]
        effect = {"error": "error=EIO", "second writer": "signal=STOP"}.get(fault, "signal=KILL")
        run = Traced(self.zarrsmith.folder, line, call, chance.randint(1, calls[call]), effect)
        if fault == "second writer" and run.wait_until_stopped():
            try:
                second_writer()
            finally:
                run.go_on()
        status = run.wait() if run.process.returncode is None else run.process.returncode
        for path in run.unflushed() if fault == "power cut" else []:
            path.write_bytes(chance.choice([b"", bytes(path.stat().st_size)]))
        return status == 0


class Bucket:
    """A store in MinIO, behind a proxy that delays every request and brings the faults."""

    faults = ("kill", "lost answer", "error", "second writer")

    def __init__(self, zarrsmith, bucket, proxy):
        self.zarrsmith, self.bucket, self.proxy = zarrsmith, bucket, proxy
        self.location, self.direct = f"{bucket.url}/out.zarr", ["--endpoint", bucket.endpoint]
        self.options = {"storage_options": bucket.storage_options}

    def put(self, key, data):
        self.bucket.put({key: data}, "out.zarr")

    def get(self, key):
        path = f"{self.bucket.name}/out.zarr/{key}"
        return self.bucket.files.cat(path) if self.bucket.files.exists(path) else None

    def suffer(self, line, fault, chance, second_writer):
        writes, number, delays = itertools.count(), chance.randrange(chance.choice([12, 40])), chance.random()
        reached, released = threading.Event(), threading.Event()

        def answer(request):
            time.sleep(random.Random(f"{delays}{request.path}").random() / 200)
            if request.method not in ("PUT", "DELETE") or next(writes) != number:
                return None
            if fault == "kill":
                process.kill()
            reached.set()
            released.wait(60 * (fault == "second writer"))
            return {"kill": "close", "lost answer": "lose", "error": 403}.get(fault)

        self.proxy.fault = answer
        with self.zarrsmith.start(*line) as process:
            try:
                while fault == "second writer" and process.poll() is None and not reached.wait(0.01):
                    pass
                if fault == "second writer" and reached.is_set():
                    second_writer()
            finally:
                released.set()
            assert "panicked" not in process.communicate()[1]
        # A request that is on its way when its writer dies arrives before the next writer starts.
        while self.proxy.under_way:
            time.sleep(0.01)
        self.proxy.fault = lambda request: None
        return process.returncode == 0


class World:
    commands = ("convert", "cluster", "sync", "manifest", *["append", "update"] * 2)

    def __init__(self, zarrsmith, place, seed, layouts=LAYOUTS):
        self.zarrsmith, self.place, self.chance = zarrsmith, place, random.Random(seed)
        self.layout = ["--chunks", "time=2", "--chunks", "time:2", *layouts[seed % len(layouts)]]
        self.numbers, self.model, self.seen = itertools.count(1), {}, collections.Counter()
        first = self.command("convert")
        assert self.run(first.lines)
        self.model = first.applied_to({})
        place.put("README", README)

    def file(self, days):
        steps = {day: next(self.numbers) for day in days}
        return write_steps(self.zarrsmith.folder / f"{next(self.numbers)}.nc", steps), steps

    def command(self, name=None):
        name = name or self.chance.choice(self.commands)
        store, end, count = self.place.location, max(self.model, default=-1) + 1, self.chance.randint(1, 5)
        if name == "manifest":
            line = [name, store, "--overwrite", "--threads", 1]
            return Command(name, [line], [line])
        days = {"append": range(end, end + count), "update": sorted(self.model)}.get(name, range(count))
        source, steps = self.file(days)
        line = [name, source, store, "--threads", 1]
        if name in ("append", "update"):
            return Command(name, [line], [line], steps)
        if name == "sync":
            self.zarrsmith.convert(source, source.with_suffix(".zarr"), *self.layout)
            line = [name, source.with_suffix(".zarr"), *line[2:], "--overwrite"]
            return Command(name, [line], [line], steps, replaces=True)
        line += self.layout
        if name == "convert":
            return Command(name, [[*line, "--overwrite"]], [[*line, "--resume"]], steps, replaces=True)
        plan = source.with_suffix(".plan")
        parts = [["run", plan, "--stage", 0, "--part", f"{part}/2"] for part in range(2)]
        lines = [["plan", *line[1:], "--overwrite", "--out", plan], *parts, ["finish", plan]]
        return Command(name, lines, lines[1:], steps, replaces=True)

    def run(self, lines, *more):
        """Whether all `lines` succeed."""
        for line in lines:
            done = self.zarrsmith.run(*line, *(more if line[0] not in ("run", "finish") else []), status=None)
            print(line[0], "->", done.returncode, done.stderr.replace(str(self.zarrsmith.folder), "").strip())
            if done.returncode:
                return False
        return True

    def look(self):
        """What a reader finds, which must be in the model. None while another store is being copied over it."""
        record = json.loads(self.place.get(".zarrsmith/change.json") or "{}")
        if record.get("kind") == "sync" or not any(self.place.get(key) for key in ["zarr.json", ".zmetadata"]):
            assert record, "the store is gone"
            return None
        found = read_steps(self.place.location, **self.place.options)
        assert allows(self.model, found), f"{found} is not among {self.model}"
        return found

    def edit_with_zarr_python(self):
        """Gives what was written. A writer that is not ours knows nothing of locks or manifests."""
        found = self.look()
        if not found or self.place.get(".zarrsmith/change.json"):
            return {}
        day, value = self.chance.choice(sorted(found)), next(self.numbers)
        array = zarr.open_array(self.place.location, path="v", mode="r+", **self.place.options)
        array[sorted(found).index(day)] = value
        self.model[day] = {value}
        self.seen["edit"] += 1
        return {day: {value}}

    def intrude(self):
        """Another command, which may well be refused. Gives it if it succeeded."""
        other = self.command()
        return other if self.run(other.lines, *self.place.direct) else None

    def round(self):
        command, before, seconds = self.command(), dict(self.model), []
        fault, broken = self.chance.choice(self.place.faults), self.chance.randrange(len(command.lines))
        print("--", command.name, "meets", fault, "in", command.lines[broken][0])
        assert self.run(command.lines[:broken])
        is_done = self.place.suffer(command.lines[broken], fault, self.chance, lambda: seconds.append(self.intrude()))
        is_done = is_done and self.run(command.lines[broken + 1 :])
        self.seen[fault] += bool(seconds) or not is_done
        if second := next(filter(None, seconds), None):
            # One has run after the other, or the first was refused.
            orders = [command.applied_to(second.applied_to(before)), second.applied_to(command.applied_to(before))]
            outcomes = orders if is_done else [second.applied_to(before)]
            self.model = either(*outcomes)
            found = self.look()
            assert any(allows(it, found) for it in outcomes)
        elif is_done:
            self.model = command.applied_to(before)
        else:
            self.model = either(before, command.applied_to(before))
            self.look()
            self.finish(command)
        self.model = {day: {value} for day, value in self.look().items()}
        assert self.place.get("README") == README and not self.place.get(".zarrsmith/change.json")

    def finish(self, command):
        """Goes on with a `command` that has failed, perhaps after others have had their turn."""
        since, way = {}, self.chance.choice(["at once", "edit", "command"])
        if way == "edit":
            since = self.edit_with_zarr_python()
        elif way == "command" and (other := self.intrude()):
            self.model = other.applied_to(self.model)
            if other.steps:
                since = other.applied_to({})
            self.seen["intruder"] += 1
        if self.run(command.again):
            # To resume is not to ask again: what was acknowledged since then must stay.
            self.model = command.applied_to(self.model) | (since if command.again != command.lines else {})
        elif not since:
            # It had done too little to be resumed.
            assert command.again != command.lines and self.run(command.lines)
            self.model = command.applied_to(self.model)

    def play(self):
        for _ in range(ROUNDS):
            self.round()
            if self.chance.random() < 0.2:
                self.edit_with_zarr_python()
        self.check_copy()
        assert sum(self.seen[fault] for fault in self.place.faults) >= 3, self.seen

    def check_copy(self):
        # A copy goes by the manifest, so this shows one that has gone wrong.
        if self.zarrsmith.run("sync", self.place.location, "copy.zarr", status=None).returncode:
            assert self.seen["edit"]
            self.zarrsmith.run("manifest", self.place.location, "--overwrite")
            self.zarrsmith.run("sync", self.place.location, "copy.zarr")
        assert read_steps(self.zarrsmith.folder / "copy.zarr") == self.look()


class IcechunkWorld(World):
    """The store is a branch of a repository. A reader finds one command's work whole or not at all, and what a
    snapshot has shown it shows for good."""

    commands = ("convert", "cluster", "manifest", *["append", "update"] * 2)

    def __init__(self, zarrsmith, place, seed):
        self.repository = Repository(zarrsmith.folder, "out.zarr", getattr(place, "bucket", None))
        self.versions, self.changes = {}, []
        super().__init__(zarrsmith, place, seed, [["--icechunk", *it] for it in (LAYOUTS[0], LAYOUTS[2])])

    def command(self, name=None):
        command = super().command(name)
        self.changes.append(command.steps)
        return command

    def look(self):
        snapshot = self.repository.history()[-1].id
        found = self.versions[snapshot] = self.repository.steps(snapshot_id=snapshot)
        assert allows(self.model, found), f"{found} is not among {self.model}"
        return found

    def edit_with_zarr_python(self):
        found, session = self.look(), self.repository.open().writable_session("main")
        day, value = self.chance.choice(sorted(found)), next(self.numbers)
        zarr.open_array(session.store, path="v", mode="r+")[sorted(found).index(day)] = value
        session.commit("by zarr-python")
        self.model[day] = {value}
        self.changes.append({day: value})
        return {day: {value}}

    def check_copy(self):
        self.repository.open().garbage_collect(datetime.datetime.now(datetime.UTC))
        history, before = [it.id for it in self.repository.history()], {}
        assert set(self.versions) <= set(history)
        for snapshot in history:
            found = self.repository.steps(snapshot_id=snapshot)
            assert found == self.versions.get(snapshot, found)
            assert any(found in (change, before | change) for change in self.changes), "half of a change"
            self.zarrsmith.run("verify", self.place.location, "--at", snapshot)
            before = found


@pytest.fixture(autouse=True)
def quiet():
    warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)


@pytest.mark.parametrize("seed", range(9))
def test_no_acknowledged_value_is_lost_in_a_folder(zarrsmith, seed):
    World(zarrsmith, Folder(zarrsmith), seed).play()


@pytest.mark.parametrize("seed", range(3))
def test_no_acknowledged_value_is_lost_in_a_bucket(zarrsmith, bucket, proxy, seed):
    World(zarrsmith, Bucket(zarrsmith, bucket, proxy), seed).play()


@pytest.mark.parametrize("seed", range(4))
def test_no_commit_is_lost_in_a_repository_in_a_folder(zarrsmith, seed):
    IcechunkWorld(zarrsmith, Folder(zarrsmith), seed).play()


@pytest.mark.parametrize("seed", range(2))
def test_no_commit_is_lost_in_a_repository_in_a_bucket(zarrsmith, bucket, proxy, seed):
    IcechunkWorld(zarrsmith, Bucket(zarrsmith, bucket, proxy), seed).play()
