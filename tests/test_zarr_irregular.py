"""Zarr sources that depart from the specification, as real writers do."""

import json
import os

import h5py
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr

from support.readers import program
from support.stores import open_seen, stored


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.zarr"


def ncgen(store, cdl):
    store.with_suffix(".cdl").write_text(f"netcdf a {{ {cdl} }}")
    program("ncgen", "-4", "-lb", "-o", f"file://{store}#mode=nczarr,file", store.with_suffix(".cdl"))


def warned(report, *words):
    return any(all(word in warning for word in words) for warning in report["warnings"])


@pytest.mark.parametrize("codec", ["zstd:1", "source"])
@pytest.mark.parametrize(("kind", "more"), [("int", ""), ("double", 'v:_Fletcher32="true";')])
def test_the_shuffle_of_netcdf_c_has_the_size_of_its_type(zarrsmith, source, store, kind, more, codec):
    filters = f'v:_Shuffle="true"; v:_DeflateLevel=1; {more}'
    ncgen(source, f"dimensions: x=4; variables: {kind} v(x); {filters} double s; data: v=1,2,3,4; s=2.5;")
    zarrsmith.convert(source, store, "--verify", "--chunks", "source", "--codec", codec)
    assert (stored(store, "v"), stored(store, "s")) == ([1, 2, 3, 4], 2.5)


def test_arrays_below_folders_that_are_no_groups(zarrsmith, source, store, zarr_format):
    zarr.open_group(source, zarr_format=zarr_format)["a"] = np.arange(3)
    zarr.create_array(source / "g/h/b", data=np.arange(2), zarr_format=zarr_format)
    zarrsmith.convert(source, store, "--verify")
    assert zarr.open_group(store)["g"]["h"]["b"][...].tolist() == [0, 1]


def test_an_array_of_the_other_format_is_not_dropped_silently(zarrsmith, source, store):
    zarr.open_group(source)["a"] = np.arange(3)
    zarr.create_array(source / "old", data=np.arange(3), zarr_format=2)
    assert "old: it is Zarr v2" in zarrsmith.fails("convert", source, store)


@pytest.mark.parametrize("lost", [".zarray", ".zattrs"])
def test_what_only_the_consolidated_copy_has_is_named(zarrsmith, source, store, lost):
    xr.Dataset({"a": ("x", [1, 2]), "b": ("x", [3, 4], {"scale_factor": 0.5})}).to_zarr(source, zarr_format=2)
    assert zarrsmith.convert(source, store, "--dry-run")["warnings"] == []
    (source / "b" / lost).unlink()
    assert warned(zarrsmith.convert(source, store), "b", "consolidated")


def test_nested_chunks_without_a_declared_separator(zarrsmith, source, store):
    values, keys = np.arange(16).reshape(4, 4) // 8, {"name": "v2", "separator": "/"}
    zarr.create_array(source, data=values, chunks=(2, 2), zarr_format=2, chunk_key_encoding=keys)
    metadata = json.loads((source / ".zarray").read_text())
    del metadata["dimension_separator"]
    (source / ".zarray").write_text(json.dumps(metadata))
    zarrsmith.convert(source, store, "--verify")
    assert stored(store, "in") == values.tolist()


def test_a_chunk_that_links_to_nothing_is_not_fill(zarrsmith, source, store):
    zarr.create_array(source, data=np.ones(4))
    (source / "c/0").unlink()
    (source / "c/0").symlink_to("../.git/annex/objects/x")
    assert "c/0: it is a link to nothing" in zarrsmith.fails("convert", source, store)


def test_invented_dimensions_avoid_the_names_that_are_taken(zarrsmith, source, store):
    group = zarr.open_group(source)
    group.create_array("b", data=np.arange(3), dimension_names=["phony_dim_0"])
    group["a"] = np.arange(5)
    zarrsmith.convert(source, store)
    assert open_seen(store).sizes == {"phony_dim_0": 3, "phony_dim_1": 5}


def test_a_fill_value_attribute_that_xarray_ignores_is_kept(zarrsmith, source, store):
    attributes = {"_ARRAY_DIMENSIONS": ["x"], "_FillValue": -9999.0}
    zarr.open_group(source, zarr_format=2).create_array("a", data=np.float32([0, 1]), attributes=attributes)
    assert warned(zarrsmith.convert(source, store, "--verify"), "_FillValue -9999")
    assert zarr.open_array(store / "a").attrs["source_FillValue"] == -9999


def test_a_rechunk_keeps_the_record_of_what_was_left_out(zarrsmith, tmp_path, source, store):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = [1, 2]
        file["r"] = np.ones(2, np.longdouble)
    zarrsmith.convert("a.h5", source, "--skip-unsupported")
    zarrsmith.convert(source, store, "--verify")
    assert [note["path"] for note in json.loads(zarr.open_group(store).attrs["zarrsmith_notes"])] == ["r"]


def test_attributes_that_strict_json_cannot_hold_are_kept_as_text(zarrsmith, source, store):
    zarr.open_group(source, attributes={"seed": 2**100 + 1, "file": os.fsdecode(b"caf\xe9.nc")})["a"] = np.arange(3)
    report = zarrsmith.convert(source, store, "--verify")
    attributes = zarr.open_group(store).attrs
    assert (attributes["seed"], attributes["file"]) == (str(2**100 + 1), "caf\\udce9.nc")
    assert warned(report, "seed") and warned(report, "file")


def test_sound_strings_behind_a_damaged_chunk_can_be_selected(zarrsmith, source, store):
    array = zarr.create_array(source, shape=(4,), chunks=(2,), shards=(4,), dtype=str, dimension_names=["x"])
    array[:] = ["a", "b", "c" * 5000, "d"]
    with open(source / "c/0", "r+b") as shard:
        shard.write(b"\0")
    zarrsmith.convert(source, store, "--select", "x=2:4")
    assert stored(store, "in") == ["c" * 5000, "d"]


def test_the_shards_of_the_source_can_be_kept_alone(zarrsmith, source, store):
    zarr.create_array(source, data=np.ones((40, 40)), chunks=(5, 5), shards=(10, 10))
    zarrsmith.convert(source, store, "--shards", "source")
    assert zarr.open_array(store / "in").shards == (10, 10)


@pytest.mark.parametrize(("decoded", "encoded"), [("f2", "u2"), ("f4", "f4")])
def test_scaled_numbers_round_as_in_numpy(zarrsmith, source, store, decoded, encoded):
    filters = [numcodecs.FixedScaleOffset(0.1, 9973, decoded, encoded)]
    array = zarr.create_array(
        source, shape=(65536,), chunks=(65536,), dtype=decoded, filters=filters, compressors=None, zarr_format=2
    )
    np.arange(65536, dtype=encoded).tofile(source / "0")
    zarrsmith.convert(source, store)
    assert stored(store, "in") == array[...].tolist()
