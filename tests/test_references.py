"""`convert --virtual` and `append --virtual`, judged by Python's kerchunk and icechunk."""

import gzip
import json
import os
from email.utils import formatdate

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.daily import blank, dataset, values
from support.judge import assert_decodes_alike
from support.references import assert_days, opened, stored_reasons, write_days
from support.sources import creation_list, wave, write_climate
from support.web import FileServer, Handler

DEFLATE = {"zlib": True, "shuffle": True, "chunksizes": (2, 4, 8)}
FORMS = {"json": ["refs.json"], "parquet": ["refs.parq"], "icechunk": ["repo", "--icechunk"]}


@pytest.fixture(params=FORMS)
def form(request):
    """The destination, and any flag that says what it is."""
    return FORMS[request.param]


@pytest.fixture
def refer(zarrsmith, form):
    def refer(*args):
        return zarrsmith.convert(*args, *form, "--virtual", "--verify")

    return refer


def write_series(folder, lengths, *encodings, **options):
    """Files of consecutive days. The last of `encodings` serves all further files."""
    starts = np.cumsum([0, *lengths])
    for number in range(len(lengths)):
        encoding = encodings[min(number, len(encodings) - 1)]
        write_days(folder / f"{number}.nc", range(starts[number], starts[number + 1]), **options, **encoding)
    return range(starts[-1])


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_a_file_reads_as_xarray_reads_it(refer, tmp_path, file_format):
    source = write_climate(tmp_path / "a b#1%.nc", file_format=file_format)
    report = refer(source)
    assert_decodes_alike(xr.load_dataset(source), opened(report))
    assert not stored_reasons(report) and report["references"]["files"] == 1


@pytest.mark.parametrize(
    ("lengths", "encodings", "options", "referenced", "reason"),
    [
        ([4, 2, 3], [DEFLATE], {}, 10, None),
        ([2, 2], [DEFLATE, DEFLATE | {"complevel": 9}], {}, 4, None),
        ([3, 1, 2], [{}], {"file_format": "NETCDF3_CLASSIC"}, 6, None),
        ([3, 1, 2], [{"contiguous": True}], {"unlimited": ()}, 6, None),
        ([2, 3, 1, 2], [DEFLATE], {}, 6, "a file ends inside a chunk"),
        ([2, 2, 2], [DEFLATE | {"chunksizes": (1, 8, 8)}, DEFLATE], {}, 4, "a file has other chunks"),
        ([2, 2, 2], [DEFLATE | {"shuffle": False}, DEFLATE], {}, 4, "a file has another codec"),
        ([2, 2, 2], [DEFLATE, DEFLATE | {"_FillValue": -1.0}, DEFLATE], {}, 4, "another type, packing"),
        ([2, 2], [DEFLATE | {"dtype": "f8", "fletcher32": True}], {}, 0, "checksum"),
    ],
    ids=["alike", "levels", "classic", "contiguous", "partial", "chunks", "codec", "fill", "checksum"],
)
def test_a_series_is_pointed_to_wherever_that_is_exact(
    refer, tmp_path, lengths, encodings, options, referenced, reason
):
    days = write_series(tmp_path / "in", lengths, *encodings, **options)
    report = refer("in")
    assert_days(opened(report), days)
    assert report["references"]["referenced_chunks"] == referenced
    assert reason in stored_reasons(report)["sst"] if reason else not stored_reasons(report)


def test_real_chunks_among_classic_ones_are_big_endian_too(refer, tmp_path):
    write_days(tmp_path / "in/0.nc", [0, 1], "NETCDF3_CLASSIC")
    write_days(tmp_path / "in/1.nc", [2], **DEFLATE)
    report = refer("in")
    assert_days(opened(report), range(3))
    assert report["references"]["referenced_chunks"] == 2


def test_packing_and_time_units_that_differ_give_each_files_own_values(refer, tmp_path):
    for day, scale in enumerate([0.5, 0.25]):
        part = xr.Dataset({"v": (("time", "x"), [[1.0, 2.5]]), "seen": (("time", "x"), [[1, 2]])}, {"time": [day]})
        part.seen.attrs["units"] = f"days since 202{day}-01-01"
        part.to_netcdf(tmp_path / f"{day}.nc", encoding={"v": {"dtype": "i2", "scale_factor": scale, "_FillValue": -1}})
    expected = xr.concat([xr.load_dataset(tmp_path / f"{day}.nc") for day in range(2)], "time")
    xr.testing.assert_equal(opened(refer("0.nc", "1.nc")), expected)


def test_what_hdf5_keeps_in_no_plain_range_is_stored(refer, tmp_path):
    data, compact = wave((4, 6)), creation_list()
    compact.set_layout(h5py.h5d.COMPACT)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("compact", data=data, dcpl=compact)
        file.create_dataset("lzf", data=data, compression="lzf")
        file.create_dataset("summed", data=data, chunks=(3, 4), compression="gzip", shuffle=True, fletcher32=True)
        file.create_dataset("big", data=data.astype(">f4"), chunks=(3, 4), compression="gzip")
        masked = file.create_dataset("masked", data=data, chunks=(2, 6), compression="gzip")
        masked.id.write_direct_chunk((0, 0), data[:2].tobytes(), filter_mask=1)
        file.create_dataset("sparse", (4, 6), "f4", chunks=(2, 6), fillvalue=7)[:2] = data[:2]
        file["text"] = ["a", "bc", "", "d"]
    report = refer("a.h5")
    found, reasons = opened(report), stored_reasons(report)
    for name in ("compact", "lzf", "summed", "big", "masked"):
        np.testing.assert_array_equal(found[name], data, name)
    np.testing.assert_array_equal(found.sparse, [*data[:2], *np.full((2, 6), 7)])
    assert found.text.values.tolist() == ["a", "bc", "", "d"]
    assert set(reasons) - {"sparse"} == {"compact", "lzf", "masked", "text"}
    assert reasons["masked"] == "a chunk skipped a filter"


def test_groups_open(refer, tmp_path):
    xr.DataTree.from_dict(
        {"/": dataset([0]), **{f"/g{it}": xr.Dataset({"v": ("x", [it, 1])}) for it in range(9)}}
    ).to_netcdf(tmp_path / "a.nc")
    report = refer("a.nc")
    assert_days(opened(report), [0])
    report["references"]["python"] = report["references"]["python"].removesuffix(")") + ', group="g7")'
    assert opened(report).v.values.tolist() == [7, 1]


def test_zeros_of_a_classic_file_stay_zeros(refer, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 3)
        file.createVariable("v", "f4", ["x"])[:] = [0, 1, 0]
    assert opened(refer("a.nc")).v.values.tolist() == [0, 1, 0]


def test_labels_gaps_names_and_selections_apply(refer, tmp_path):
    for day in (1, 2, 4):
        part = dataset([day]).isel(time=0, drop=True)
        part.to_netcdf(tmp_path / f"m_2020010{day}.nc", encoding={"sst": {"zlib": True, "chunksizes": (4, 8)}})
    options = ["--label", "time=date:%Y%m%d", "--every", "1d", "--rename", "sst=t", "--select", "lat=4:7"]
    report = refer("m_*.nc", *options)
    expected = values("sst", [1, 2, 3, 4])[:, 4:7]
    expected[2] = np.nan
    np.testing.assert_array_equal(opened(report).t, expected)
    assert report["references"]["referenced_chunks"] == 3 and not stored_reasons(report)


def test_a_large_copy_is_refused_with_its_reason(zarrsmith, tmp_path, form):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (101, 1000, 1000), "u1", chunks=(1, 1000, 1000), compression="lzf")[:] = 1
        file["small"] = [1, 2]
    message = zarrsmith.fails("convert", "a.h5", *form, "--virtual", status=2)
    assert "v: 101.0 MB" in message and "lzf" in message and "Leave out --virtual" in message
    assert os.listdir(tmp_path) == ["a.h5"]
    zarrsmith.convert("a.h5", *form, "--virtual", "--drop", "v")


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_append_points_to_new_files_and_knows_the_old_ones(zarrsmith, refer, tmp_path, form, file_format):
    encoding = DEFLATE if file_format == "NETCDF4" else {}
    write_series(tmp_path / "in", [2, 2], encoding, file_format=file_format)
    refer("in")
    write_days(tmp_path / "in/2.nc", [4, 5], file_format, **encoding)
    write_days(tmp_path / "in/3.nc", [6], zlib=True, chunksizes=(1, 2, 2))
    report = zarrsmith.json("append", "in", form[0], "--virtual")
    assert (report["appended_steps"], report["skipped_steps"], report["references"]["referenced_chunks"]) == (3, 4, 2)
    assert list(stored_reasons(report)) == ["sst"]
    assert_days(opened(report), range(7))
    zarrsmith.run("verify", "in", form[0])
    assert zarrsmith.json("append", "in", form[0], "--virtual")["dirty_chunks"] == 0

    dataset([1], version=1).to_netcdf(tmp_path / "other.nc")
    assert "--replace" in zarrsmith.fails("append", "other.nc", form[0], "--virtual")
    assert_days(opened(report), range(7))


def test_append_points_to_a_new_variable(zarrsmith, refer, tmp_path, form):
    refer(write_days(tmp_path / "0.nc", [0], "NETCDF3_CLASSIC"))
    dataset([1, 2], ["sst", "ice"]).to_netcdf(tmp_path / "1.nc", format="NETCDF3_CLASSIC")
    report = zarrsmith.json("append", "1.nc", form[0], "--virtual")
    assert report["references"]["referenced_chunks"] == 4 and not stored_reasons(report)
    np.testing.assert_array_equal(opened(report).ice, [*blank(1), *values("ice", [1, 2])])


def test_append_refuses_a_file_that_has_changed_under_its_references(zarrsmith, refer, tmp_path, form):
    report = refer(write_days(tmp_path / "a.nc", [0, 1], **DEFLATE))
    write_days(tmp_path / "a.nc", range(4), **DEFLATE)
    assert "has changed" in zarrsmith.fails("append", "a.nc", form[0], "--virtual", "--select", "time=2:")
    assert report["references"]["files"] == len(zarrsmith.json("verify", form[0], status=1)["faults"])


def test_verify_finds_a_source_that_has_moved_or_changed(zarrsmith, refer, tmp_path, form):
    write_series(tmp_path / "in", [2, 2, 2], {"contiguous": True}, unlimited=())
    refer("in")
    assert zarrsmith.json("verify", form[0])["intact"]
    (tmp_path / "in/0.nc").rename(tmp_path / "moved.nc")
    with netCDF4.Dataset(tmp_path / "in/1.nc", "a") as file:
        file["sst"][0, 1, 1] = 5
    gone, changed = zarrsmith.json("verify", form[0], status=1)["faults"]
    assert "0.nc is gone" in gone and "1.nc has changed" in changed
    assert "1.nc: has changed" in zarrsmith.fails("convert", form[0], "out.zarr", "--select", "time=2:")


def test_files_that_are_indexed_on_disk_are_read_from_their_server(zarrsmith, refer, tmp_path, form):
    write_days(tmp_path / "in/a b+1.nc", [0, 1], **DEFLATE)
    with FileServer(tmp_path / "in") as server:
        prefix = ["--virtual-prefix", f"in={server.url}"]
        report = refer("in", *prefix)
        assert not server.requests
        assert_days(opened(report), range(2))
        assert {it.path for it in server.requests} == {"/a b+1.nc"}

        write_days(tmp_path / "in/b.nc", [2, 3], **DEFLATE)
        assert "--virtual-prefix" in zarrsmith.fails("append", "in/b.nc", form[0], "--virtual", status=2)
        assert_days(opened(zarrsmith.json("append", "in", form[0], "--virtual", *prefix)), range(4))
        assert zarrsmith.json("verify", form[0], "--allow-location", server.url)["intact"]
        (tmp_path / "in/b.nc").unlink()
        assert not zarrsmith.json("verify", form[0], "--allow-location", server.url, status=1)["intact"]


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_a_file_on_a_web_server_is_known_by_its_tag_or_its_date(zarrsmith, refer, tmp_path, form, monkeypatch, header):
    source, reply = write_days(tmp_path / "in/a.nc", [0, 1], "NETCDF3_CLASSIC"), Handler.reply

    def dated(handler, status, body=b"", headers=()):
        date = [(header, formatdate(source.stat().st_mtime, usegmt=True))]
        reply(handler, status, body, [it for it in headers if it[0] != "ETag"] + date)

    if header != "ETag":
        monkeypatch.setattr(Handler, "reply", dated)
    with FileServer(tmp_path / "in") as server:
        report, allowed = refer(f"{server.url}/a.nc"), ["--allow-location", server.url]
        assert report["references"]["referenced_chunks"] == 2
        assert_days(opened(report), range(2))
        assert zarrsmith.json("verify", form[0], *allowed)["intact"]
        os.utime(source, (0, source.stat().st_mtime + 5))
        assert not zarrsmith.json("verify", form[0], *allowed, status=1)["intact"]
        assert "has changed" in zarrsmith.fails("convert", form[0], "out.zarr", *allowed)


def test_a_repository_takes_more_references_than_fit_the_budget(zarrsmith, tmp_path):
    data = np.arange(150_000 * 32, dtype="i4").reshape(-1, 32)
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("time", None)
        file.createDimension("x", 32)
        file.createVariable("v", "i4", ["time", "x"])[:] = data
    assert "--memory" in zarrsmith.fails("convert", "a.nc", "refs.json", "--virtual", "--memory", "64MiB")
    report = zarrsmith.convert("a.nc", "repo", "--virtual", "--icechunk", "--memory", "96MiB")
    assert report["references"]["referenced_chunks"] == len(data)
    assert report["peak_memory_bytes"] <= report["memory_budget_bytes"]
    np.testing.assert_array_equal(opened(report, time=slice(None, None, 9_999)).v, data[::9_999])


def test_no_secret_enters_a_reference(zarrsmith, tmp_path):
    write_days(tmp_path / "in/a.nc", [0, 1], **DEFLATE)
    with FileServer(tmp_path / "in") as server:
        url = server.url.replace("//", "//me:hush@") + "/a.nc"
        done = zarrsmith.run("convert", f"{url}?X-Amz-Signature=hush", "refs.json", "--virtual", "--verify")
        text = (tmp_path / "refs.json").read_text()
        assert json.loads(text)["refs"]["sst/0.0.0"][0] == f"{server.url}/a.nc"
        message = zarrsmith.fails("convert", f"{url}?file=hush", "other.json", "--virtual", status=2)
        assert "query" in message and "hush" not in text + message + done.stdout + done.stderr


def test_a_file_that_no_plain_location_gives_is_stored(refer, tmp_path):
    write_series(tmp_path / "in", [2, 2, 2], DEFLATE)
    (tmp_path / "1.nc.gz").write_bytes(gzip.compress((tmp_path / "in/1.nc").read_bytes()))
    with FileServer(tmp_path / "in") as server:
        (tmp_path / "list.txt").write_text(f'in/0.nc\n1.nc.gz\n"{server.url}/2.nc?version=3"\n')
        report = refer("list.txt")
    assert_days(opened(report), range(6))
    assert (report["references"]["files"], report["references"]["referenced_chunks"]) == (1, 2)


def test_a_list_in_a_pipe_is_read_once(zarrsmith, tmp_path, form):
    first, second = (write_days(tmp_path / f"{day}.nc", [day]) for day in range(2))
    zarrsmith.convert("@/dev/stdin", *form, "--virtual", input=f"{first}\n")
    assert zarrsmith.json("append", "@/dev/stdin", form[0], "--virtual", input=f"{second}\n")["length"] == 2
    zarrsmith.run("verify", "@/dev/stdin", form[0], input=f"{first}\n{second}\n")


def test_sources_and_references_in_a_bucket(zarrsmith, tmp_path, bucket, form):
    write_series(tmp_path / "in", [2, 2], DEFLATE)
    bucket.put({f"{it.stem} +.nc": it.read_bytes() for it in (tmp_path / "in").iterdir()}, "in")
    destination, endpoint = f"{bucket.url}/{form[0]}", ["--endpoint", bucket.endpoint]
    report = zarrsmith.convert(f"{bucket.url}/in", destination, *form[1:], "--virtual", "--verify", *endpoint)
    assert report["references"]["referenced_chunks"] == 4
    assert_days(opened(report), range(4))
    assert zarrsmith.json("verify", destination)["intact"]
    bucket.put({"0 +.nc": (tmp_path / "in/1.nc").read_bytes()}, "in")
    assert "has changed" in zarrsmith.json("verify", destination, status=1)["faults"][0]


@pytest.mark.parametrize("name", ["refs.json", "refs.parq"])
def test_only_references_are_replaced_and_only_when_asked(zarrsmith, tmp_path, name):
    write_series(tmp_path, [2, 2], DEFLATE)
    zarrsmith.convert("0.nc", name, "--virtual", "--dry-run")
    zarrsmith.convert("0.nc", name, "--virtual")
    assert "--overwrite" in zarrsmith.fails("convert", "1.nc", name, "--virtual")
    assert_days(opened(zarrsmith.convert("1.nc", name, "--virtual", "--overwrite")), [2, 3])
    assert sorted(os.listdir(tmp_path)) == ["0.nc", "1.nc", name]

    mine = tmp_path / name / "notes.txt" if name.endswith(".parq") else tmp_path / name
    mine.write_text('{"version": 1, "name": "mine"}')
    zarrsmith.fails("convert", "0.nc", name, "--virtual", "--overwrite")
    assert "mine" in mine.read_text()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["out.zarr"], "--icechunk"),
        (["refs.json", "--chunks", "time=1"], "--chunks"),
        (["refs.json", "--zarr-format", "3"], "--zarr-format"),
        (["refs.json", "--virtual-prefix", "elsewhere=https://example.org"], "--virtual-prefix"),
    ],
)
def test_options_that_references_cannot_follow_are_refused(zarrsmith, tmp_path, climate, options, named):
    assert named in zarrsmith.fails("convert", climate, *options, "--virtual", status=2)
    assert not os.listdir(tmp_path)


def test_a_repository_gets_one_commit_for_each_change_and_none_without_one(zarrsmith, tmp_path):
    first = write_days(tmp_path / "archive/2020/a.nc", [0, 1], "NETCDF3_CLASSIC")
    command = [first, "out/repo", "--virtual", "--icechunk", "--overwrite"]
    assert [zarrsmith.convert(*command)["icechunk"]["committed"] for _ in range(2)] == [True, False]
    # Icechunk's own check has whole seconds.
    os.utime(first, ns=(0, first.stat().st_mtime_ns - 1))
    assert not zarrsmith.json("verify", "out/repo", status=1)["intact"]
    assert zarrsmith.convert(*command)["icechunk"]["committed"]

    report = zarrsmith.json(
        "append", write_days(tmp_path / "archive/2021/b.nc", [2], "NETCDF3_CLASSIC"), "out/repo", "--virtual"
    )
    assert_days(opened(report), range(3))
    assert zarrsmith.json("verify", "out/repo") == {
        "intact": True,
        "files": 2,
        "files_without_version": 0,
        "faults": [],
    }
    assert "--allow-location" in zarrsmith.fails("convert", "out/repo", "real.zarr")

    dataset([1], version=1).to_netcdf(tmp_path / "archive/c.nc")
    zarrsmith.run("update", "archive/c.nc", "out/repo")
    np.testing.assert_array_equal(
        opened(report).sst, [*values("sst", [0]), *values("sst", [1], 1), *values("sst", [2])]
    )
