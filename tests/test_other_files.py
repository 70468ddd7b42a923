"""External links, external storage and virtual sources: where they may lie, and what happens when they are unsound."""

import h5py
import numpy as np
import pytest
import zarr

WAYS = ["link", "storage", "virtual", "numbered", "virtual over link", "virtual over storage"]
VALUES = np.int32([11, 22, 33, 44])


def write_target(path):
    """A file with `VALUES` in the dataset v. Gives their offset."""
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["v"] = VALUES
        return file["v"].id.get_offset()


def add_virtual(file, name, target, dataset, part=slice(None)):
    layout = h5py.VirtualLayout(VALUES[part].shape, VALUES.dtype)
    source = h5py.VirtualSource(target, dataset, VALUES.shape)
    layout[:] = source if part == slice(None) else source[part]
    file.create_virtual_dataset(name, layout)


def add_numbered(file, pattern):
    """A dataset of as many blocks as there are files that match `pattern`."""
    space, properties = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,)), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), VALUES.shape, VALUES.shape)
    properties.set_virtual(space, pattern.encode(), b"v", h5py.h5s.create_simple(VALUES.shape))
    h5py.h5d.create(file.id, b"v", h5py.h5t.STD_I32LE, space, dcpl=properties)


def write_referrer(path, way, target, offset):
    """A file whose dataset v takes its values from the file that it knows as `target`."""
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["own"] = [1]
        name = "inner" if "over" in way else "v"
        if "link" in way:
            file[name] = h5py.ExternalLink(target, "v")
        elif "storage" in way:
            file.create_dataset(name, VALUES.shape, VALUES.dtype, external=[(target, offset, VALUES.nbytes)])
        elif way == "numbered":
            add_numbered(file, target.replace("0.h5", "%b.h5"))
        else:
            add_virtual(file, name, target, "v")
        if "over" in way:
            add_virtual(file, "v", ".", "inner")
    return path


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("spelling", ["absolute", "dots", "symbolic link"])
def test_files_outside_the_folder_need_an_option(zarrsmith, tmp_path, store, way, spelling):
    private = tmp_path / "data-private/part0.h5"
    target = {"absolute": str(private), "dots": "../data-private/part0.h5", "symbolic link": "near0.h5"}[spelling]
    source = write_referrer(tmp_path / "data/source.h5", way, target, write_target(private))
    source.with_name("near0.h5").symlink_to(private)
    message = zarrsmith.fails("convert", source, store, cwd=source.parent)
    assert "--allow-outside" in message and str(private) in message
    assert [array["path"] for array in zarrsmith.convert(source, "skipped", "--skip-unsupported")["arrays"]] == ["own"]
    zarrsmith.convert(source, store, "--allow-outside", "--verify", cwd=source.parent)
    assert zarr.open_array(store / "v")[...].tolist() == VALUES.tolist()


@pytest.mark.parametrize("way", WAYS)
def test_files_below_the_folder_need_none_and_count_as_sources(zarrsmith, tmp_path, store, way):
    (tmp_path / "data").mkdir()
    target = tmp_path / "data/parts/part0.h5"
    source = write_referrer(tmp_path / "data/source.h5", way, "parts/part0.h5", write_target(target))
    if way == "virtual over storage":
        assert "run the command there" in zarrsmith.fails("convert", source, store)
        zarrsmith.folder = source.parent
    assert zarrsmith.convert(source.relative_to(zarrsmith.folder), store, "--verify")["sources"] == [
        str(source),
        str(target),
    ]
    assert zarr.open_array(store / "v")[...].tolist() == VALUES.tolist()


@pytest.mark.parametrize("way", WAYS)
def test_a_cut_off_target_is_not_taken_for_an_absent_one(zarrsmith, source, store, way):
    target = source.with_name("part0.h5")
    write_referrer(source, way, target.name, write_target(target))
    target.write_bytes(target.read_bytes()[:-4])
    message = zarrsmith.fails("convert", source, store)
    assert "v: " in message and ("cut off" in message or "truncated" in message)


@pytest.mark.parametrize("way", ["virtual over link", "virtual over storage"])
def test_a_virtual_dataset_is_read_at_the_same_time_as_its_source(zarrsmith, source, store, way):
    target = source.with_name("part0.h5")
    write_referrer(source, way, target.name, write_target(target))
    with h5py.File(source, "a") as file:
        for copy in range(40):
            file[f"g{copy}/inner"], file[f"g{copy}/v"] = h5py.SoftLink("/inner"), file["v"]
    zarrsmith.convert(source, store, "--reader", "library", "--threads", 4, "--verify")
    assert all(zarr.open_array(store / f"g{copy}/v")[...].tolist() == VALUES.tolist() for copy in range(40))


@pytest.mark.parametrize("part", [slice(None), slice(1, 4)], ids=["all", "part"])
def test_a_virtual_source_that_is_shorter_than_its_mapping(zarrsmith, source, store, part):
    with h5py.File(source, "w") as file:
        file.create_dataset("short", data=VALUES[:2], chunks=(2,), maxshape=(None,))
        add_virtual(file, "v", ".", "short", part)
    assert "lacks the part that is mapped" in zarrsmith.fails("convert", source, store)


@pytest.mark.parametrize("prefix", ["${ORIGIN}/parts", "parts"])
@pytest.mark.parametrize(("way", "variable"), [("storage", "HDF5_EXTFILE_PREFIX"), ("virtual", "HDF5_VDS_PREFIX")])
def test_the_search_paths_of_hdf5_are_heeded(zarrsmith, source, store, monkeypatch, way, variable, prefix):
    target = source.parent / "parts/part0.h5"
    write_referrer(source, way, target.name, write_target(target))
    monkeypatch.setenv(variable, prefix)
    assert zarrsmith.convert(source, store, "--verify")["sources"] == [str(source), str(target)]
    assert zarr.open_array(store / "v")[...].tolist() == VALUES.tolist()
