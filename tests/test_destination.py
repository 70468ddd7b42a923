"""Nothing that exists is lost, and an unfinished conversion never opens as a dataset."""

import resource
import shutil
import signal

import h5py
import pytest

from support.judge import assert_same
from support.sources import noise, write_endless
from support.stores import assert_no_dataset, contents, open_seen, wait_for_a_chunk


@pytest.fixture
def old(zarrsmith, climate, store):
    """The contents of a finished store at the destination."""
    zarrsmith.convert(climate, store)
    return contents(store)


def test_an_existing_store_is_refused(zarrsmith, climate, store, old):
    for options in [[], ["--dry-run"]]:
        message = zarrsmith.fails("convert", climate, store, *options)
        assert store.name in message and "--overwrite" in message
    assert contents(store) == old


def test_overwrite_leaves_nothing_of_the_old_store(zarrsmith, climate, store, old, zarr_format):
    zarrsmith.convert(climate, store, "--overwrite", "--dry-run")
    assert contents(store) == old
    zarrsmith.convert(climate, store, "--overwrite", "--vars", "land", "--zarr-format", zarr_format)
    assert set(open_seen(store).variables) == {"land", "lat", "lon"}
    assert not (store / "t2m").exists()
    assert list(store.parent.iterdir()) == [store]


def test_missing_parents_are_made(zarrsmith, climate, tmp_path):
    zarrsmith.run("convert", climate, "a/b/out.zarr", "--overwrite")
    assert_same(climate, tmp_path / "a/b/out.zarr")


@pytest.mark.parametrize("name", ["out.zarr", "out.zarr/thesis.txt", "out.zarr/inner.zarr/zarr.json"])
def test_overwrite_spares_what_is_no_store(zarrsmith, climate, tmp_path, store, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("precious")
    assert store.name in zarrsmith.fails("convert", climate, store, "--overwrite")
    assert contents(tmp_path) == {name: b"precious"}


def test_a_forgotten_destination_does_not_cost_the_last_source(zarrsmith, climate, tmp_path):
    for name in ["a.nc", "b.nc"]:
        shutil.copy(climate, tmp_path / name)
    assert "b.nc" in zarrsmith.fails("convert", "a.nc", "b.nc", "--overwrite")
    assert (tmp_path / "b.nc").read_bytes() == climate.read_bytes()


@pytest.mark.parametrize("way", ["directly", "symbolic link", "external link", "external storage", "virtual source"])
@pytest.mark.usefixtures("old")
def test_overwrite_spares_a_store_that_holds_a_source(zarrsmith, source, store, way):
    inner = store / "inner.h5"
    with h5py.File(inner, "w") as file:
        file["v"] = [1, 2]
    if way == "symbolic link":
        source.symlink_to(inner)
    elif way != "directly":
        with h5py.File(source, "w") as file:
            if way == "external link":
                file["v"] = h5py.ExternalLink(inner, "v")
            elif way == "external storage":
                file.create_dataset("v", (8,), "u1", external=[(inner, 0, 8)])
            else:
                layout = h5py.VirtualLayout((2,), "i8")
                layout[:] = h5py.VirtualSource(inner, "v", (2,))
                file.create_virtual_dataset("v", layout)
    before = contents(store)
    assert "source" in zarrsmith.fails("convert", inner if way == "directly" else source, store, "--overwrite")
    assert contents(store) == before


def convert_on_a_full_disk(zarrsmith, source, store, *options):
    """A limit on the size of files makes writes fail as a full disk does, and needs no privileges."""
    with h5py.File(source, "w") as file:
        file["small"], file["large"] = noise(10, "u1"), noise(1_000_000, "u1")

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    message = zarrsmith.fails("convert", source, store, *options, preexec_fn=limit)
    assert store.name in message and "large" in message and "space" in message


@pytest.mark.parametrize("options", [[], ["--chunks", "large:1000", "--shards", "large:-1"]], ids=["chunks", "shards"])
def test_a_full_disk(zarrsmith, source, store, options):
    convert_on_a_full_disk(zarrsmith, source, store, *options)
    assert_no_dataset(store.parent)


def test_a_full_disk_spares_the_old_store(zarrsmith, source, store, old):
    convert_on_a_full_disk(zarrsmith, source, store, "--overwrite")
    assert contents(store) == old


def stop_midway(zarrsmith, source, store, how, *options):
    """Sends a signal to a conversion of four terabytes once it has written a chunk. Gives its status and message."""
    write_endless(source)
    options = ["--zarr-format", 2, "--memory", "256MiB", "--chunks", "source", *options]
    with zarrsmith.start("convert", source, store, *options) as process:
        try:
            wait_for_a_chunk(process, store)
            process.send_signal(how)
            message = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    return process.returncode, message


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_an_interrupted_run_leaves_no_dataset(zarrsmith, climate, source, store, how):
    status, message = stop_midway(zarrsmith, source, store, how)
    assert status != 0 and (how == signal.SIGKILL or "interrupted" in message.lower())
    assert_no_dataset(store.parent)
    zarrsmith.convert(climate, store, "--overwrite")
    assert_same(climate, store)
    assert not any(store.parent.glob("**/endless"))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_an_interrupted_overwrite_spares_the_old_store(zarrsmith, source, store, old, how):
    stop_midway(zarrsmith, source, store, how, "--overwrite")
    assert contents(store) == old
