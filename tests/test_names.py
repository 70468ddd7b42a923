"""Names that a store cannot hold never escape it or collide."""

import h5py
import numpy as np
import pytest
import scipy.io
import zarr

from support.sources import write_climate
from support.stores import open_seen

FORBIDDEN = ["..", "...", "zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata", "a\\b", "..\\up", "x" * 300]


def arrays_by_original_name(group):
    return {array.attrs.get("zarrsmith_original_name", name): array[...].tolist() for name, array in group.arrays()}


def test_forbidden_names_are_replaced_and_recorded(zarrsmith, source, tmp_path, zarr_format):
    names = [*FORBIDDEN, "x" * 301, "a_b", "renamed___", "line\nbreak", ".zarrsmith", ".zarrsmith-tmp-1", "." * 250]
    with h5py.File(source, "w") as file:
        for number, name in enumerate(names):
            file[name] = [number]
    store = tmp_path / "inner/out.zarr"
    store.parent.mkdir()
    assert "zarr.json" in zarrsmith.run("convert", source, store, "--zarr-format", zarr_format, "--verify").stderr
    assert list(store.parent.iterdir()) == [store]
    assert arrays_by_original_name(zarr.open_group(store)) == {name: [number] for number, name in enumerate(names)}


def test_groups_named_dot_dot_stay_inside_the_store(zarrsmith, source, tmp_path):
    with h5py.File(source, "w") as file:
        file["../../v"] = [1]
    store = tmp_path / "a/b/out.zarr"
    zarrsmith.convert(source, store, "--verify")
    assert all(path == source or store in path.parents for path in tmp_path.rglob("*") if path.is_file())
    *groups, array = (node for _, node in sorted(zarr.open_group(store).members(max_depth=None)))
    assert [group.attrs["zarrsmith_original_name"] for group in groups] == ["..", ".."]
    assert array[...].tolist() == [1]


def test_slashes_in_a_classic_name_stay_inside_the_store(zarrsmith, source, store):
    with scipy.io.netcdf_file(source, "w") as file:
        file.createDimension("x", 1)
        file.createVariable("../m/s", "i", ["x"])[:] = [4]
    zarrsmith.convert(source, store, "--verify")
    assert set(store.parent.iterdir()) == {source, store}
    assert arrays_by_original_name(zarr.open_group(store)) == {"../m/s": [4]}


def test_unusual_but_lawful_names_are_kept(convert_exactly, source, zarr_format):
    with h5py.File(source, "w") as file:
        for name in [
            "with space",
            " padded ",
            "温度",
            "100%",
            "a%20b",
            "#?*:",
            "c",
            "0",
            "0.0",
            ".hidden",
            "-x",
            "$(v)",
        ]:
            file[name] = np.arange(3)
    convert_exactly(source, "--zarr-format", zarr_format)


def test_names_that_are_not_utf8_stay_apart(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file[b"caf\xe9"], file[b"caf\xe8"] = [1], [2]
    zarrsmith.convert(source, store, "--verify")
    assert sorted(arrays_by_original_name(zarr.open_group(store)).values()) == [[1], [2]]


def test_names_that_differ_only_in_case_get_a_warning(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file["T"], file["t"] = [1], [2]
    assert "case" in zarrsmith.run("convert", source, store, "--dry-run").stderr


@pytest.mark.parametrize("name", ["with space.nc", "données [1].nc", "100%#?.nc", "a:b.nc"])
@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_unusual_file_names(zarrsmith, tmp_path, name, file_format):
    write_climate(tmp_path / "plain.nc", file_format=file_format).rename(tmp_path / name)
    zarrsmith.convert(name, f"{name}.zarr/", "--verify")
    assert open_seen(zarr.storage.LocalStore(tmp_path / f"{name}.zarr")).t2m.shape == (24, 20, 30)


def test_a_dimension_with_a_slash_follows_its_coordinate(zarrsmith, source, store):
    with scipy.io.netcdf_file(source, "w") as file:
        file.createDimension("m/z", 2)
        for name in ("m/z", "v"):
            file.createVariable(name, "f4", ("m/z",))[:] = [1, 2]
    zarrsmith.convert(source, store, "--verify")
    assert list(open_seen(store)["v"].indexes) == ["m_z"]


@pytest.mark.parametrize(("before", "after"), [("q\\c", "q_c"), ("/q\\c", "/q_c")])
def test_ancillary_variables_follow_a_rename(zarrsmith, source, store, before, after):
    with h5py.File(source, "w") as file:
        file["v"], file["q\\c"] = [1], [2]
        file["v"].attrs["ancillary_variables"] = before
    zarrsmith.convert(source, store)
    assert zarr.open_array(store / "v").attrs["ancillary_variables"] == after
