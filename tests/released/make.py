"""Packs small stores as a released binary writes them, finished and not, for tests/test_released_stores.py.

ZARRSMITH=RELEASED_BINARY PYTHONPATH=tests python tests/released/make.py tests/released/VERSION.zip
"""

import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from support.binary import Zarrsmith
from support.days import CHUNKS, LAYOUTS, setting, write_days
from support.stores import contents, objects
from support.tracing import kill_at

# Stands for the folder of the sources, which the records of unfinished work name.
FOLDER = b"@FOLDER@"
STORES = LAYOUTS | {"rounded": ["--precision", "t2m:bits=8"], "pyramid": ["--pyramid", 2]}


def write_sources(folder):
    write_days(folder / "a.nc", range(3)), write_days(folder / "b.nc", range(3, 5))
    write_days(folder / "c.nc", range(5, 9)), write_days(folder / "d.nc", [9])
    write_days(folder / "changed.nc", range(5), setting("t2m", slice(None), 7))


def write_stores(folder):
    zarrsmith, series = Zarrsmith(folder), ["a.nc", "b.nc"]
    for name, options in STORES.items():
        zarrsmith.convert(*series, f"{name}.zarr", *CHUNKS, *options)

    def interrupt(name, command, is_there, call="renameat"):
        store = folder / f"{name}.zarr"
        if name not in ("convert", "sync"):
            shutil.copytree(folder / "v3.zarr", store)
        kill_at(folder, [*command, store, "--threads", 1], lambda: is_there(store), call)

    def is_written(store):
        record = store / ".zarrsmith/change.json"
        return record.exists() and json.loads(record.read_text())["intent"]["detail"]["is_written"]

    def has_changed(store):
        return contents(store / "t2m/c") != contents(folder / "v3.zarr/t2m/c")

    interrupt("append", ["append", "c.nc"], has_changed)
    interrupt("written", ["append", "c.nc"], is_written, "syncfs")
    interrupt("update", ["update", "changed.nc"], has_changed)
    interrupt("sync", ["sync", "v3.zarr"], lambda store: objects(store / "t2m"))
    interrupt("convert", ["convert", "--resume", *CHUNKS, *series], lambda store: objects(store / "t2m"))
    replacement = folder / ".overwrite.zarr.zarrsmith-new"
    interrupt("overwrite", ["convert", "--overwrite", *CHUNKS, "c.nc"], lambda _: objects(replacement / "t2m"))


def anonymous(key, data, folder):
    """Without the names of this machine."""
    if key.endswith("unfinished.json"):
        mark = json.loads(data)
        mark["holder"] |= {"host": "host", "process_space": "@PROCESS_SPACE@"}
        return json.dumps(mark).encode()
    return data.replace(bytes(folder), FOLDER)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED) as archive:
        folder = Path(name)
        write_sources(folder), write_stores(folder)
        for key, data in contents(folder).items():
            if "/" in key and "/journal/" not in key:
                archive.writestr(zipfile.ZipInfo(key), anonymous(key, data, folder), zipfile.ZIP_DEFLATED)
