"""verify finds every kind of difference between a store and its source."""

import json
import shutil

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

from support.sources import write_climate
from support.stores import document, objects

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


@pytest.fixture
def converted(zarrsmith, climate, store, zarr_format):
    zarrsmith.convert(climate, store, "--zarr-format", zarr_format, "--chunks", "time=5,lat=7,lon=8")
    return store


def writable(store, name=""):
    root = zarr.open_group(store, mode="r+", use_consolidated=False)
    return root[name] if name else root


def edit(path, change):
    metadata = document(path)
    change(metadata)
    path.write_text(json.dumps(metadata))


def flip_last_bit(store):
    array = writable(store, "t2m")
    array[23, 19, 29] = np.nextafter(array[23, 19, 29], np.float32(0))


def rename_dimension(store):
    if (store / "zarr.json").exists():
        edit(store / "land/zarr.json", lambda metadata: metadata.update(dimension_names=["lat", "x"]))
    else:
        writable(store, "land").attrs["_ARRAY_DIMENSIONS"] = ["lat", "x"]


def change_mask(store):
    if (store / "zarr.json").exists():
        writable(store, "rain").attrs["_FillValue"] = 50
    else:
        edit(store / "rain/.zarray", lambda metadata: metadata.update(fill_value=50))


def change_type(store):
    if (store / "zarr.json").exists():
        edit(store / "land/zarr.json", lambda metadata: metadata.update(data_type="uint8"))
    else:
        edit(store / "land/.zarray", lambda metadata: metadata.update(dtype="|u1"))


def swap_chunks(store):
    first, *_, last = objects(store / "rain")
    first.write_bytes(last.read_bytes())


TAMPERING = {
    "one bit": (flip_last_bit, "t2m"),
    "scalar": (lambda store: writable(store, "height").__setitem__((), 3), "height"),
    "missing chunk": (lambda store: objects(store / "t2m")[3].unlink(), "t2m"),
    "cut-off chunk": (lambda store: objects(store / "t2m")[3].write_bytes(b"\x02\x01"), "t2m"),
    "misplaced chunk": (swap_chunks, "rain"),
    "missing array": (lambda store: shutil.rmtree(store / "land"), "land"),
    "extra array": (lambda store: shutil.copytree(store / "land", store / "sea"), "sea"),
    "extra group": (lambda store: writable(store).create_group("more"), "more"),
    "shape": (lambda store: writable(store, "rain").resize((23, 20, 30)), "rain"),
    "type": (change_type, "land"),
    "dimension": (rename_dimension, "land"),
    "mask": (change_mask, "rain"),
    "changed attribute": (lambda store: writable(store, "t2m").attrs.update(units="C"), "units"),
    "rounded attribute": (lambda store: writable(store, "rain").attrs.update(scale_factor=0.1), "scale_factor"),
    "missing attribute": (lambda store: writable(store, "time").attrs.pop("calendar"), "calendar"),
    "extra attribute": (lambda store: writable(store, "t2m").attrs.update(add_offset=1.0), "add_offset"),
    "group attribute": (lambda store: writable(store).attrs.update(title="Other"), "title"),
}


def test_an_untouched_store_is_equal(zarrsmith, climate, converted):
    zarr.consolidate_metadata(converted)
    with netCDF4.Dataset(climate) as file:
        values = sum(int(variable.size) for variable in file.variables.values())
    report = zarrsmith.json("verify", climate, converted)
    assert (report["equal"], report["arrays"], report["values"], report["differences"]) == (True, 8, values, [])


@pytest.mark.parametrize("kind", TAMPERING)
def test_tampering_is_found_and_named(zarrsmith, climate, converted, kind):
    tamper, name = TAMPERING[kind]
    tamper(converted)
    zarr.consolidate_metadata(converted)
    done = zarrsmith.run("verify", climate, converted, status=1)
    assert name in done.stdout + done.stderr


def test_the_first_differing_value_is_named(zarrsmith, climate, converted):
    rain = writable(converted, "rain")
    rain[3, 4, 5], rain[20, 4, 5] = 1234, 4321
    report = zarrsmith.json("verify", climate, converted, status=1)
    (difference,) = report["differences"]
    assert not report["equal"] and difference["path"] == "rain"
    assert "1234" in difference["detail"] and "time=3" in difference["detail"].replace(" ", "")


def test_a_node_and_its_consolidated_copy_are_both_checked(zarrsmith, climate, converted):
    """xarray reads the one, and other readers the other."""
    writable(converted, "t2m").attrs["units"] = "C"
    zarrsmith.run("verify", climate, converted, status=1)
    zarr.consolidate_metadata(converted)
    writable(converted, "t2m").attrs["units"] = "K"
    zarrsmith.run("verify", climate, converted, status=1)


@pytest.mark.parametrize("position", [20, -10])
def test_damage_inside_a_shard(zarrsmith, climate, store, position):
    zarrsmith.convert(climate, store, "--chunks", "5,7,8", "--shards", "auto", "--codec", "none")
    (shard,) = objects(store / "rain")
    damaged = bytearray(shard.read_bytes())
    damaged[position] ^= 1
    shard.write_bytes(damaged)
    done = zarrsmith.run("verify", climate, store, status=1)
    assert "rain" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [(0.0, -0.0), (np.nan, -np.nan), (2**63 - 1, 2**63 - 2), ("text", "test"), ("", " "), (np.bytes_("a"), b"b")],
    ids=repr,
)
def test_values_are_compared_bit_for_bit(zarrsmith, source, store, before, after):
    with h5py.File(source, "w") as file:
        file["v"] = [before] * 3
    zarrsmith.convert(source, store, "--verify")
    with h5py.File(source, "r+") as file:
        file["v"][2] = after
    assert [item["path"] for item in zarrsmith.json("verify", source, store, status=1)["differences"]] == ["v"]


def test_a_source_that_has_grown_differs(zarrsmith, source, store):
    zarrsmith.convert(write_climate(source), store)
    with netCDF4.Dataset(source, "a") as file:
        file["time"][24] = 24.5
    assert not zarrsmith.json("verify", source, store, status=1)["equal"]


def test_a_folder_that_is_no_store_is_an_error(zarrsmith, climate, store):
    assert store.name in zarrsmith.fails("verify", climate, store)
    store.mkdir()
    assert store.name in zarrsmith.fails("verify", climate, store)
