"""The ways to name many files: folders, globs and lists."""

import pytest

from support.series import assert_holds, assert_names, joined, write_part


@pytest.fixture
def days(tmp_path):
    names = ["2000/día 1.nc", "2000/[2].nc", "2001/3.NC"]
    return [write_part(tmp_path / "days" / name, [day]) for day, name in enumerate(names)]


@pytest.mark.parametrize(
    "arguments",
    [
        ["days"],
        ["days/"],
        ["days/*"],
        ["days/*/*"],
        ["days/**/*.[nN][cC]"],
        ["days/2001", "days/2000/[2].nc", "*/*/d*"],
    ],
    ids=" ".join,
)
def test_folders_and_globs(zarrsmith, days, store, arguments):
    zarrsmith.convert(*arguments, store)
    assert_holds(store, joined(days))


def test_a_folder_gives_data_files_only(zarrsmith, days, tmp_path):
    folder = tmp_path / "days"
    days.append(write_part(folder / "wrfout_d01", [3]))
    (folder / "README.txt").write_text("CDF files\n")
    (folder / "._3.nc").write_bytes(b"\0\5\26\7")
    zarrsmith.convert(folder, folder / "cube.zarr")
    assert_holds(folder / "cube.zarr", joined(days))
    zarrsmith.run("verify", folder, folder / "cube.zarr")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("4.nc", b"", "empty"), ("4.nc", b"<html>", "web page"), ("4.nc.gz", b"\x1f\x8b", "gzip")],
)
def test_a_failed_download_in_a_folder_is_no_gap(zarrsmith, days, store, name, content, cause):
    days[0].with_name(name).write_bytes(content)
    assert_names(zarrsmith.fails("convert", "days", store), name, cause)


def test_names_that_give_nothing(zarrsmith, days, tmp_path, store):
    (tmp_path / "empty").mkdir()
    for name, cause in [("empty", "holds no NetCDF"), ("days/*.h5", "matches no file"), ("@none", "cannot read")]:
        assert_names(zarrsmith.fails("convert", days[0], name, store), name.lstrip("@"), cause)


def test_a_file_given_twice(zarrsmith, days, store):
    assert_names(zarrsmith.fails("convert", "days", days[0], store, "--concat", "member"), days[0], "twice")
    zarrsmith.convert("days", days[0], store, "--overlap", "first")
    assert_holds(store, joined(days))


LISTS = {
    "plain": lambda lines: "\n".join(lines).encode(),
    "notepad": lambda lines: "\r\n".join([*lines, ""]).encode("utf-8-sig"),
    "powershell": lambda lines: "\r\n".join(["", *(f"{line}   " for line in lines), "", ""]).encode("utf-16"),
    "copy as path": lambda lines: "\r\n".join(f'"{line}"' for line in lines).encode(),
    "old mac": lambda lines: "\r".join(lines).encode(),
    "comments": lambda lines: "\n\n".join(["# January", *(f"\t'{line}'" for line in lines)]).encode(),
}


@pytest.mark.parametrize("style", LISTS)
def test_lists_as_people_save_them(zarrsmith, days, tmp_path, store, style):
    (tmp_path / "files").write_bytes(LISTS[style]([str(path.relative_to(tmp_path)) for path in days]))
    zarrsmith.convert("@files", store)
    assert_holds(store, joined(days))


def test_relative_names_start_beside_the_list_or_here(zarrsmith, days, tmp_path, store):
    (tmp_path / "days/files.txt").write_text("2000/*.nc\ndays/2001\n")
    zarrsmith.convert("days/files.txt", store)
    assert_holds(store, joined(days))
    write_part(tmp_path / "2000/other.nc", [9])
    assert_names(zarrsmith.fails("inspect", "days/files.txt"), "line 1", "both")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"days/2001\r\n\r\ndays/2002\r\n", 'line 3: "days/2002"'),
        (b"days\\2001", "Separate folders with /"),
        ("días".encode("cp1252"), "UTF-8"),
        ("days".encode("utf-16-le"), "byte-order mark"),
        (b"\n# nothing\n", "lists no file"),
    ],
)
def test_a_bad_list_names_the_cause(zarrsmith, days, tmp_path, content, cause):
    (tmp_path / "files.txt").write_bytes(content)
    assert_names(zarrsmith.fails("inspect", "files.txt"), "files.txt", cause)
