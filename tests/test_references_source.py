"""References of other tools as a source, and the locations that they may reach."""

import json
import os
from datetime import UTC, datetime, timedelta

import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.df import refs_to_dataframe
from kerchunk.hdf import SingleHdf5ToZarr

from support.binary import ROOT
from support.references import assert_days, documents, opened, write_days, write_json
from support.stores import open_seen
from support.web import FileServer


@pytest.fixture
def data(tmp_path):
    """A file whose every byte is its own offset."""
    (tmp_path / "data.bin").write_bytes(bytes(range(64)))
    return tmp_path / "data.bin"


def converted(zarrsmith, *args):
    zarrsmith.convert(*args, "out.zarr", "--overwrite")
    return open_seen(zarrsmith.folder / "out.zarr")


@pytest.mark.parametrize("name", ["refs.json", "bare.json", "refs.parq"])
def test_kerchunks_own_references_are_rechunked_and_extended(zarrsmith, tmp_path, name):
    paths = [write_days(tmp_path / f"{it}.nc", [it, it + 1], zlib=True, chunksizes=(1, 4, 8)) for it in (0, 2, 4)]
    scans = [SingleHdf5ToZarr(str(it), inline_threshold=0).translate() for it in paths[:2]]
    refs = MultiZarrToZarr(scans, concat_dims=["time"], identical_dims=["lat", "lon"]).translate()
    if name.endswith(".parq"):
        refs_to_dataframe(refs, str(tmp_path / name), record_size=3)
    else:
        (tmp_path / name).write_text(json.dumps(refs["refs"] if name == "bare.json" else refs))
    found = converted(zarrsmith, name, "--chunks", "time=4,lat=2,lon=2", "--verify")
    assert_days(found, range(4))
    assert found.sst.encoding["chunks"] == (4, 2, 2)
    assert_days(opened(zarrsmith.json("append", paths[2], name, "--virtual")), range(6))


def test_references_become_references_of_another_form(zarrsmith, tmp_path):
    zarrsmith.convert(write_days(tmp_path / "a.nc", range(3), "NETCDF3_CLASSIC"), "refs.json", "--virtual")
    report = zarrsmith.convert("refs.json", "refs.parq", "--virtual", "--verify")
    assert report["references"]["referenced_chunks"] == 3
    assert_days(opened(report), range(3))


def test_templates_generators_and_every_kind_of_value(zarrsmith, tmp_path, data):
    (tmp_path / "whole.bin").write_bytes(b"\x07\x08")
    refs = documents([14], [2]) | {"v/0": "AB", "v/1": "base64:AQI=", "v/2": ["whole.bin"]}
    refs |= {"v/3": ["{{named(stem='data')}}", 60, 2], "v/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]}}
    generator = {"key": "v/{{i}}", "url": "file://{{folder}}/data.bin", "offset": "{{(i - 3) * 10}}", "length": "2"}
    templates = {"folder": str(tmp_path), "named": "{{stem}}.bin"}
    path = write_json(
        tmp_path / "refs.json",
        refs,
        templates=templates,
        gen=[generator | {"dimensions": {"i": {"start": 4, "stop": 7}}}],
    )
    assert converted(zarrsmith, path).v.values.tolist() == [65, 66, 1, 2, 7, 8, 60, 61, 10, 11, 20, 21, 30, 31]


@pytest.mark.parametrize("way", ["path", "dots", "link"])
def test_references_reach_only_their_folder_and_what_is_allowed(zarrsmith, tmp_path, data, way):
    (tmp_path / "sent").mkdir()
    (tmp_path / "sent/link").symlink_to(data)
    location = {"path": data, "dots": tmp_path / "sent/../data.bin", "link": tmp_path / "sent/link"}[way]
    path = write_json(tmp_path / "sent/refs.json", documents([2], [2]) | {"v/0": [str(location), 5, 2]})
    for options in ([], ["--allow-location", str(data)[:-1]]):
        assert f"--allow-location {tmp_path}" in zarrsmith.fails("convert", path, "out.zarr", *options)
    for options in (["--allow-location", "."], ["--allow-outside"]):
        assert converted(zarrsmith, path, *options).v.values.tolist() == [5, 6]


def test_no_request_goes_to_a_server_that_is_not_allowed(zarrsmith, tmp_path, data):
    with FileServer(tmp_path) as server:
        write_json(tmp_path / "sent/refs.json", documents([2], [2]) | {"v/0": [f"{server.url}/data.bin", 5, 2]})
        for command in (["convert", "sent/refs.json", "out.zarr"], ["verify", "sent/refs.json"]):
            assert "--allow-location" in zarrsmith.fails(*command)
        assert "--allow-location" in zarrsmith.fails("convert", f"{server.url}/sent/refs.json", "out.zarr")
        assert "/data.bin" not in {it.path for it in server.requests}
        found = converted(zarrsmith, f"{server.url}/sent/refs.json", "--allow-location", server.url)
        assert found.v.values.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("entry", "members", "said"),
    [
        (["gone.bin", 0, 2], {}, "is gone"),
        (["data.bin", 63, 2], {}, "shorter"),
        (["data.bin", -1, 2], {}, "v/0"),
        (["data.bin", 2**64 - 1, 2], {}, "too large"),
        ("base64:!", {}, "base64"),
        (["{{u | upper}}", 0, 2], {"templates": {"u": "data.bin"}}, "template"),
        ("AB", {"gen": [{"key": "{{i}}", "url": "u", "dimensions": {"i": {"stop": 10**15}}}]}, "more than"),
        ("AB", {"version": 2}, "version"),
    ],
)
def test_a_bad_reference_is_an_error_and_never_fill(zarrsmith, tmp_path, data, entry, members, said):
    write_json(tmp_path / "refs.json", documents([2], [2]) | {"v/0": entry}, **members)
    assert said in zarrsmith.fails("convert", "refs.json", "out.zarr")


# The Parquet library panics on this one. A seed's first byte names its parser.
SHORT_PAGE = (ROOT / "fuzz/seeds/finding-parquet-short-page").read_bytes()[1:]


@pytest.mark.parametrize("damage", [None, b"PAR1 not really PAR1", SHORT_PAGE], ids=["lost", "foreign", "short page"])
def test_a_lost_or_damaged_file_of_rows_is_an_error(zarrsmith, tmp_path, damage):
    zarrsmith.convert(write_days(tmp_path / "a.nc", range(3)), "refs.parq", "--virtual")
    rows = tmp_path / "refs.parq/sst/refs.0.parq"
    rows.write_bytes(damage) if damage else rows.unlink()
    assert "sst/refs.0.parq" in zarrsmith.fails("convert", "refs.parq", "out.zarr")


def test_an_array_of_several_files_of_rows(zarrsmith, tmp_path):
    values = np.arange(10_050 * 32, dtype="f4").reshape(-1, 32)
    xr.Dataset({"v": (("y", "x"), values)}).to_netcdf(tmp_path / "a.nc", encoding={"v": {"chunksizes": (1, 32)}})
    zarrsmith.convert("a.nc", "refs.parq", "--virtual")
    assert sorted(it.name for it in (tmp_path / "refs.parq/v").iterdir()) == ["refs.0.parq", "refs.1.parq"]
    np.testing.assert_array_equal(
        xr.open_dataset(str(tmp_path / "refs.parq"), engine="kerchunk").v[9995:], values[9995:]
    )
    np.testing.assert_array_equal(converted(zarrsmith, "refs.parq").v, values)


def test_virtual_chunks_that_icechunks_package_wrote(zarrsmith, tmp_path, data):
    moved, prefix = data.rename(tmp_path / "a #.bin"), f"file://{tmp_path}/"
    config = icechunk.RepositoryConfig.default()
    config.set_virtual_chunk_container(
        icechunk.VirtualChunkContainer(prefix, icechunk.local_filesystem_store(prefix[7:]), name="near")
    )
    session = icechunk.Repository.create(
        icechunk.local_filesystem_storage(str(tmp_path / "sent/repo")), config
    ).writable_session("main")
    zarr.open_group(session.store).create_array(
        "v", shape=[4], chunks=[2], dtype="u1", compressors=None, dimension_names=["x"]
    )
    soon = datetime.now(UTC) + timedelta(seconds=5)
    session.store.set_virtual_ref("v/c/0", f"{prefix}a%20%23.bin", offset=5, length=2, checksum=soon)
    session.store.set_virtual_ref("v/c/1", "vcc://near/a%20%23.bin", offset=9, length=2)
    session.commit("virtual")
    assert "--allow-location" in zarrsmith.fails("convert", "sent/repo", "out.zarr")
    assert converted(zarrsmith, "sent/repo", "--allow-location", tmp_path).v.values.tolist() == [5, 6, 9, 10]
    os.utime(moved, (0, soon.timestamp() + 5))
    assert "has changed" in zarrsmith.json("verify", "sent/repo", status=1)["faults"][0]
