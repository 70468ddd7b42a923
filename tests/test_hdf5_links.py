"""One object under several paths, and data in other files. HDF5 hides most faults here behind fill values."""

import resource

import h5py
import numpy as np
import pytest
import zarr

from support.stores import open_seen, stored


def few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))


def write_columns(folder, count):
    for number in range(count):
        with h5py.File(folder / f"p{number}.h5", "w") as file:
            file["x"] = np.full(4, number + 1, "i4")


def write_side_by_side(path, count):
    write_columns(path.parent, count)
    layout = h5py.VirtualLayout((4, count), "i4")
    for number in range(count):
        layout[:, number] = h5py.VirtualSource(f"p{number}.h5", "x", (4,))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("v", layout, fillvalue=-1)


def test_every_link_to_a_record_has_its_fields_in_the_same_order(zarrsmith, source, store):
    """Reading sorts the fields of a dataset's type for as long as it is open."""
    values = np.zeros(50_000, {"names": ["b", "a"], "formats": ["<i4", "<i4"], "offsets": [4, 0]})
    values["a"], values["b"] = 1, 2
    names = [f"v{number}" for number in range(16)]
    with h5py.File(source, "w") as file:
        file["first"] = values
        file.update(dict.fromkeys(names, file["first"]))
    zarrsmith.convert(source, store, "--zarr-format", 2, "--threads", 4, "--verify")
    assert {zarr.open_array(store / name)[0].item() for name in names} == {(2, 1)}


def test_one_row_may_touch_more_virtual_sources_than_can_be_open(zarrsmith, source, store):
    write_side_by_side(source, 60)
    zarrsmith.convert(source, store, "--verify", preexec_fn=few_files)
    assert stored(store, "v") == [list(range(1, 61))] * 4


def test_too_many_sources_behind_one_mapping_are_refused(zarrsmith, source, store):
    write_side_by_side(source.with_name("inner.h5"), 60)
    layout = h5py.VirtualLayout((4, 60), "i4")
    layout[...] = h5py.VirtualSource("inner.h5", "v", (4, 60))
    with h5py.File(source, "w") as file:
        file.create_virtual_dataset("v", layout)
    assert "ulimit -n" in zarrsmith.fails("convert", source, store, preexec_fn=few_files)
    zarrsmith.convert(source, store)
    assert stored(store, "v") == [list(range(1, 61))] * 4


@pytest.mark.parametrize("gone", [[0, 1, 2], [1]])
def test_a_gap_in_numbered_virtual_sources_is_refused(zarrsmith, source, store, gone):
    write_columns(source.parent, 3)
    with h5py.File(source, "w") as file:
        space = h5py.h5s.create_simple((12,), (h5py.h5s.UNLIMITED,))
        space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (4,), (4,))
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_virtual(space, b"p%b.h5", b"x", h5py.h5s.create_simple((4,)))
        h5py.h5d.create(file.id, b"v", h5py.h5t.STD_I32LE, space, dcpl=properties)
    for number in gone:
        source.with_name(f"p{number}.h5").unlink()
    assert f"p{gone[0]}.h5 is missing" in zarrsmith.fails("convert", source, store)


def test_a_link_to_a_file_that_is_no_hdf5_is_not_dangling(zarrsmith, source, store):
    source.with_name("part.h5").write_text("version https://git-lfs")
    with h5py.File(source, "w") as file:
        file["x"] = h5py.ExternalLink("part.h5", "x")
    assert "x: it links to something unreadable" in zarrsmith.fails("convert", source, store)


def test_a_soft_link_to_a_scale_does_not_rename_its_dimension(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file.update(x=np.arange(3), v=np.arange(3), a=h5py.SoftLink("/x"))
        file["x"].make_scale()
        file["v"].dims[0].attach_scale(file["x"])
    zarrsmith.convert(source, store)
    assert open_seen(store)["v"].dims == ("x",)


def test_a_named_type_does_not_lose_its_attributes_silently(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file["kind"] = np.dtype("f4")
        file["kind"].attrs["units"] = "K"
        file.create_dataset("v", (2,), file["kind"]).attrs["of"] = file["kind"].ref
    warnings = zarrsmith.convert(source, store)["warnings"]
    assert [it.split(":")[0] for it in warnings] == ["kind", "v"]
