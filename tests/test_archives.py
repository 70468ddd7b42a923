"""Compressed files, zip archives and zipped Zarr stores as sources."""

import bz2
import gzip
import shutil
import zipfile

import h5py
import pytest
import xarray as xr
import zarr

from support.days import CHUNKS, LAYOUTS, write_days
from support.judge import assert_same
from support.stores import contents
from support.web import FileServer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """The bytes of four files of one day each, and the path of a file with all four days."""
    folder = tmp_path_factory.mktemp("days")
    files = [write_days(folder / f"{day}.nc", [day]).read_bytes() for day in range(4)]
    return files, write_days(folder / "all.nc", range(4))


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def in_two_streams(compress):
    return lambda data: compress(data[:1000]) + compress(data[1000:])


@pytest.mark.parametrize("compress", [in_two_streams(gzip.compress), in_two_streams(bz2.compress)], ids=["gz", "bz2"])
def test_a_compressed_file_is_known_by_its_content(zarrsmith, days, source, store, tmp_path, compress):
    source.write_bytes(compress(days[1].read_bytes()))
    zarrsmith.convert(source, store, "--verify", "--scratch", tmp_path / "scratch")
    assert_same(days[1], store)
    assert not contents(tmp_path / "scratch")
    source.write_bytes(source.read_bytes()[:-200])
    assert f"{source}: the file is cut off" in zarrsmith.fails("inspect", source)


@pytest.mark.parametrize("packed", ["a.h5.gz", "a.zip"])
def test_a_link_to_a_file_beside_the_packed_one_is_not_taken_for_dangling(zarrsmith, source, store, tmp_path, packed):
    with h5py.File(source, "w") as file:
        file["own"], file["v"] = [1, 2], h5py.ExternalLink("other.h5", "v")
    write_zip(tmp_path / "in/a.zip", {"a.h5": source.read_bytes()})
    (tmp_path / "in/a.h5.gz").write_bytes(gzip.compress(source.read_bytes()))
    with h5py.File(tmp_path / "in/other.h5", "w") as other:
        other["v"] = [3, 4]
    assert "its data lies in another file" in zarrsmith.fails("convert", f"in/{packed}", store)
    zarrsmith.convert(f"in/{packed}", store, "--skip-unsupported")
    assert list(zarr.open_group(store)) == ["own"]


def test_a_folder_of_downloads(zarrsmith, days, store, tmp_path):
    files, folder = days[0], tmp_path / "in"
    members = {"b/2.nc.gz": gzip.compress(files[2]), "data": files[1], "README": "", "__MACOSX/._2.nc": "", "2.nc~": ""}
    write_zip(folder / "download.nc", members)
    write_zip(folder / "papers.zip", {"paper.pdf": "%PDF"})
    (folder / "first").write_bytes(bz2.compress(files[0]))
    (folder / "log.gz").write_bytes(gzip.compress(b"started"))
    for name in ["3.nc", "3.nc.tmp", "3.nc.part", "3.nc.BAK", "3.nc~"]:
        (folder / name).write_bytes(files[3])
    zarrsmith.convert(folder, store, "--verify", "--download-cache", "1KB")
    assert_same(days[1], store)
    assert zarrsmith.json("inspect", "in/3*") == zarrsmith.json("inspect", "in/3.nc")


def test_members_are_chosen_by_name_or_pattern_and_appended(zarrsmith, days, store, tmp_path):
    archive = write_zip(tmp_path / "a.zip", {f"day/{day}.nc": data for day, data in enumerate(days[0])})
    zarrsmith.convert("a.zip!/*/[01].nc", store)
    (tmp_path / "list.txt").write_text("a.zip!/day/2.nc\n")
    assert zarrsmith.json("append", "list.txt", store, "--no-sync")["sources"] == [f"{archive}!/day/2.nc"]
    zarrsmith.run("append", "a.zip", store, "--no-sync")
    assert_same(days[1], store)
    assert 'has no member "9.nc"' in zarrsmith.fails("inspect", "a.zip!/9.nc")
    assert "matches *.h5" in zarrsmith.fails("inspect", "a.zip!/*.h5")


def test_no_name_of_a_member_leads_out_of_scratch_space(zarrsmith, days, store, tmp_path):
    names = ["../0.nc", "../../../1.nc", str(tmp_path / "2.nc"), "a\\..\\..\\3.nc"]
    write_zip(tmp_path / "a.zip", dict(zip(names, days[0], strict=True)))
    zarrsmith.convert("a.zip", store, "--scratch", tmp_path / "scratch")
    assert_same(days[1], store)
    assert {it for it in contents(tmp_path) if not it.startswith("out.zarr/")} == {"a.zip"}


def test_the_copies_stay_within_their_room(zarrsmith, store, tmp_path):
    for day in range(60):
        with gzip.open(tmp_path / f"{day}.nc.gz", "wb", 1) as file:
            steps = xr.Dataset({"v": (("time", "x"), [[float(day)] * 50_000])}, {"time": [day]})
            file.write(steps.to_netcdf(engine="netcdf4", format="NETCDF3_CLASSIC"))
    options = ["--scratch", "scratch", "--download-cache", "1MB", "--threads", 1, "--chunks", "time=1", "--no-sync"]
    process, most = zarrsmith.start("convert", "*.gz", store, "-q", *options), 0
    while process.poll() is None:
        try:
            most = max(most, len(list(tmp_path.glob("scratch/*/*/copy"))))
        except FileNotFoundError:
            continue
    assert process.returncode == 0 and 0 < most < 50, process.communicate()
    assert xr.open_zarr(store).v[:, -1].values.tolist() == list(range(60))


def test_a_bad_archive_is_named_with_its_member(zarrsmith, days, tmp_path):
    archive = write_zip(tmp_path / "in/a.zip", {"0.nc": days[0][0]}, zipfile.ZIP_STORED)
    whole = archive.read_bytes()
    archive.write_bytes(whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:])
    assert "in/a.zip!/0.nc: cannot be unpacked" in zarrsmith.fails("inspect", "in")
    archive.write_bytes(whole[:5000])
    assert "in/a.zip: is a zip archive that is cut off" in zarrsmith.fails("inspect", "in")
    write_zip(archive, {"0.nc": days[0][0]}, zipfile.ZIP_LZMA)
    assert "Unpack it with unzip" in zarrsmith.fails("inspect", archive)
    write_zip(archive, {"data.grib": "GRIB"})
    assert '"data.grib"' in zarrsmith.fails("inspect", archive)
    with zipfile.ZipFile(archive, "w") as file:
        for data in days[0][:2]:
            file.writestr("data.nc", data)
    assert "several members of one name" in zarrsmith.fails("inspect", archive)
    write_zip(archive, {"page.nc": "<html>"})
    assert "a.zip!/page.nc: is a web page" in zarrsmith.fails("inspect", archive)


@pytest.mark.parametrize(("layout", "inside"), [("v2", "."), ("v3", "in.zarr"), ("shards", ".")])
def test_a_zipped_store_is_read_and_checked(zarrsmith, days, store, tmp_path, layout, inside):
    zarrsmith.convert(days[1], "in.zarr", *CHUNKS, *LAYOUTS[layout])
    root = tmp_path / "in.zarr" if inside == "." else tmp_path
    zarrsmith.convert(shutil.make_archive(tmp_path / "a", "zip", root, inside), store, "--verify")
    assert_same(days[1], store)
    zarr.open_array(tmp_path / "in.zarr/t2m")[2, 5, 6] = 1.5
    assert "manifest" in zarrsmith.fails("convert", shutil.make_archive(tmp_path / "b", "zip", root, inside), "b.zarr")


def test_a_zip_store_of_zarr_python_gives_the_last_of_each_name(zarrsmith, store, tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zarr.zip", mode="w") as zipped:
        array = zarr.open_group(zipped).create_array("v", shape=(8,), chunks=(2,), shards=(4,), dtype="i4")
        array[:] = range(8)
        array[5] = -1
    zarrsmith.convert("a.zarr.zip", store, "--verify")
    assert zarr.open_array(store / "v")[:].tolist() == [0, 1, 2, 3, 4, -1, 6, 7]


def test_remote_archives_are_downloaded_once(zarrsmith, days, store, tmp_path):
    write_zip(tmp_path / "a.zip", {"0.nc": days[0][0], "1.nc": days[0][1]})
    write_zip(tmp_path / "b.nc", {"2.nc": days[0][2]})
    (tmp_path / "c.nc.gz").write_bytes(gzip.compress(days[0][3]))
    shutil.copy(tmp_path / "a.zip", tmp_path / "cds.nc")
    with FileServer(tmp_path) as web:
        zarrsmith.convert(*[f"{web.url}/{name}" for name in ("a.zip", "b.nc", "c.nc.gz")], store, "--verify")
        assert sorted(it.path for it in web.requests if it.method == "GET") == ["/a.zip", "/b.nc", "/c.nc.gz"]
        assert "Add !/* to its name" in zarrsmith.fails("inspect", f"{web.url}/cds.nc", f"{web.url}/b.nc")
        assert zarrsmith.json("inspect", f"{web.url}/cds.nc") == zarrsmith.json("inspect", f"{web.url}/cds.nc!/*")
    assert_same(days[1], store)
