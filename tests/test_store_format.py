"""The store's metadata and shards, as the specifications and other readers want them."""

import netCDF4
import numpy as np
import pytest
import tensorstore
import zarr

from support.judge import assert_same_bits
from support.sources import add_variable, wave
from support.stores import document

ABSENT = 2**64 - 1


@pytest.fixture
def nested(source):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "scalar", 1.5, [])
        add_variable(file.createGroup("a/b"), "v", wave((4, 6)), ["y", "x"], {"units": "K"})
    return source


def test_v2_consolidates_every_document(zarrsmith, nested, store):
    zarrsmith.convert(nested, store, "--zarr-format", 2)
    paths = [path for path in store.rglob(".z*") if path.name in (".zgroup", ".zarray", ".zattrs")]
    documents = {path.relative_to(store).as_posix(): document(path) for path in paths}
    assert document(store / ".zmetadata") == {"zarr_consolidated_format": 1, "metadata": documents}
    assert documents["scalar/.zattrs"]["_ARRAY_DIMENSIONS"] == []
    assert (documents["a/b/v/.zarray"]["order"], documents["a/b/v/.zarray"]["dtype"]) == ("C", "<f4")


def test_v3_is_the_default_and_consolidates_every_document(zarrsmith, nested, store):
    zarrsmith.convert(nested, store)
    documents = {path: document(store / path / "zarr.json") for path in ["scalar", "a", "a/b", "a/b/v"]}
    consolidated = document(store / "zarr.json")["consolidated_metadata"]
    assert (consolidated["kind"], consolidated["must_understand"]) == ("inline", False)
    for path, node in consolidated["metadata"].items():
        node.pop("consolidated_metadata", None)
        assert node == documents.pop(path)
    assert documents == {}
    assert zarr.open_group(store, use_consolidated=True)["a/b/v"].attrs.asdict() == {"units": "K"}


def test_a_shard_holds_its_chunks_in_c_order_and_then_its_index(zarrsmith, source, store):
    values = wave((3, 4), "i2")
    values[:2, 2:] = -1
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "v", values, ["y", "x"], fill_value=-1)
    zarrsmith.convert(source, store, "--chunks", "2,2", "--shards", "4,6", "--codec", "none")
    shard = (store / "v/c/0/0").read_bytes()
    index = np.frombuffer(shard[24:-4], "<u8").reshape(2, 3, 2).tolist()
    assert index == [[[0, 8], [ABSENT] * 2, [ABSENT] * 2], [[8, 8], [16, 8], [ABSENT] * 2]]
    assert shard[:8] == values[:2, :2].astype("<i2").tobytes()


@pytest.mark.parametrize("codec", ["blosc-zstd", "blosc-lz4", "zstd", "gzip", "none"])
@pytest.mark.parametrize(
    ("driver", "options"), [("zarr", ["--zarr-format", 2]), ("zarr3", []), ("zarr3", ["--shards", "10,14,16"])], ids=str
)
def test_tensorstore_reads_the_store(zarrsmith, climate, store, codec, driver, options):
    zarrsmith.convert(climate, store, "--codec", codec, "--chunks", "5,7,8", *options)
    with netCDF4.Dataset(climate) as file:
        file.set_auto_maskandscale(False)
        for name, variable in file.variables.items():
            array = tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": str(store / name)}})
            assert_same_bits(variable[...], array.result().read().result(), name)


def test_netcdf_c_reads_a_v2_store(zarrsmith, climate, store):
    zarrsmith.convert(climate, store, "--zarr-format", 2, "--codec", "none", "--chunks", "5,7,8")
    with netCDF4.Dataset(climate) as expected, netCDF4.Dataset(f"{store.as_uri()}#mode=zarr,file") as found:
        expected.set_auto_maskandscale(False)
        found.set_auto_maskandscale(False)
        for name in ["t2m", "rain", "time"]:
            assert found[name].dimensions == expected[name].dimensions
            assert found[name][...].tolist() == expected[name][...].tolist()
