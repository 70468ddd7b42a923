"""Links, dimension scales, and the habits of the programs that write plain HDF5."""

import h5py
import numpy as np
import zarr

from support.judge import assert_same_bits, dimension_names
from support.sources import overwrite_bytes, wave
from support.stores import by_path, open_seen


def test_hard_soft_and_external_links_are_copied_at_each_path(convert_exactly, tmp_path, zarr_format):
    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data/other.h5", "w", userblock_size=512) as file:
        file.create_dataset("g/far", data=wave((5, 4), seed=1), chunks=(2, 2), compression="gzip")
        file["g/flat"] = wave(6, seed=2)
    with h5py.File(tmp_path / "data/links.h5", "w") as file:
        file["g/v"] = wave((3, 4))
        file["hard"] = file["g/v"]
        file["hard_group"] = file["g"]
        file["soft"] = h5py.SoftLink("/g/v")
        file["g/relative"] = h5py.SoftLink("v")
        file["external"] = h5py.ExternalLink("other.h5", "/g/far")
        file["external_group"] = h5py.ExternalLink("other.h5", "/g")
        file["named_type"] = np.dtype("f4")
    report = convert_exactly(tmp_path / "data/links.h5", "--zarr-format", zarr_format)
    assert {"hard", "soft", "hard_group/relative", "external", "external_group/flat"} <= by_path(report).keys()


def test_cycles_end_and_dangling_links_are_reported(zarrsmith, source, store, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["back"] = h5py.ExternalLink(source.name, "/")
    with h5py.File(source, "w") as file:
        file["g/v"] = [1, 2]
        file["g/hard_cycle"] = file["g"]
        file["g/soft_cycle"] = h5py.SoftLink("/")
        file["other"] = h5py.ExternalLink("other.h5", "/")
        file["itself"] = h5py.SoftLink("/itself")
        file["no_target"] = h5py.SoftLink("/nowhere")
        file["no_file"] = h5py.ExternalLink("absent.h5", "/v")
        file["no_object"] = h5py.ExternalLink("other.h5", "/nowhere")
    warnings = zarrsmith.run("convert", source, store, "--verify").stderr
    root = zarr.open_group(store)
    assert {path for path, _ in root.members(max_depth=None)} == {"g", "g/v", "other"}
    for link in ["g/hard_cycle", "g/soft_cycle", "other/back", "itself", "no_target", "no_file", "no_object"]:
        assert link in warnings
        assert link in str(root.attrs["zarrsmith_notes"])


def test_links_that_multiply_without_end_are_refused(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        group = file
        for _ in range(120):
            child = group.create_group("a")
            group["b"], group = child, child
    assert source.name in zarrsmith.fails("convert", source, store)


def test_axes_are_named_by_scales_then_labels_then_length(convert_exactly, source, store, zarr_format):
    with h5py.File(source, "w") as file:
        file["depth"] = [0.0, 5.0, 10.0]
        file["depth"].make_scale("depth")
        file["v"] = wave((3, 4, 4, 4))
        file["v"].dims[0].attach_scale(file["depth"])
        file["v"].dims[1].label = "band"
        file["other_band"] = wave(6)
        file["other_band"].dims[0].label = "band"
    convert_exactly(source, "--zarr-format", zarr_format)
    depth, band, *invented = dimension_names(zarr.open_array(store / "v"))
    assert len(set(invented)) == 2 and all(name.startswith("phony_dim_") for name in invented)
    assert depth == "depth" and open_seen(store).depth.values.tolist() == [0, 5, 10]
    assert [band, *dimension_names(zarr.open_array(store / "other_band"))].count("band") == 1


def test_hdf_eos5(convert_exactly, source, store, zarr_format):
    with h5py.File(source, "w") as file:
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.array(b"GROUP=GridStructure\nEND\n", "S32000")
        ozone = file.create_dataset("HDFEOS/GRIDS/OMI/Data Fields/O3", data=[[1, -1.2676506e30]], dtype="f4")
        ozone.attrs.update({"_FillValue": np.float32([-1.2676506e30]), "Units": np.bytes_("DU"), "Offset": [0.0]})
    convert_exactly(source, "--zarr-format", zarr_format)
    assert open_seen(store, group="HDFEOS/GRIDS/OMI/Data Fields").O3.isnull().values.tolist() == [[False, True]]


def test_odim_nexus_and_keras(convert_exactly, source, zarr_format):
    with h5py.File(source, "w") as file:
        file.create_group("dataset1/what").attrs.update({"gain": 0.5, "nodata": 255.0, "product": np.bytes_("SCAN")})
        image = file.create_dataset("dataset1/data1/data", data=wave((36, 24), "u1"), compression="gzip")
        image.attrs.update({"CLASS": np.bytes_("IMAGE"), "IMAGE_VERSION": np.bytes_("1.2")})
        file.create_group("entry/data").attrs.update({"NX_class": "NXdata", "signal": "counts", "axes": ["x", "."]})
        file["entry/title"] = "Powder scan"
        file["entry/instrument/detector/data"] = wave((5, 4), "i4")
        file["entry/data/counts"] = file["entry/instrument/detector/data"]
        file["model_weights/dense/dense/kernel:0"] = wave((4, 2))
        file["model_weights/dense"].attrs["weight_names"] = np.array([b"dense/kernel:0", b"dense/bias:0"])
        file.create_group("model_weights/dropout").attrs["weight_names"] = np.array([])
    convert_exactly(source, "--zarr-format", zarr_format)


def test_matlab_7_3(zarrsmith, source, store):
    with h5py.File(source, "w", userblock_size=512) as file:
        file.create_dataset("matrix", data=wave((4, 3), "f8")).attrs["MATLAB_class"] = np.bytes_("double")
        file["#refs#/a"] = np.frombuffer("text".encode("utf-16-le"), "u2")[:, None]
        file.create_dataset("cell", data=[[file["#refs#/a"].ref]], dtype=h5py.ref_dtype)
    overwrite_bytes(source, 0, b"MATLAB 7.3 MAT-file, Platform: GLNXA64")
    zarrsmith.convert(source, store, "--verify")
    root = zarr.open_group(store)
    assert root[root["cell"][...].item()][...].tobytes().decode("utf-16-le") == "text"
    assert (root["matrix"].attrs["MATLAB_class"], root["matrix"][...].tolist()) == (
        "double",
        wave((4, 3), "f8").tolist(),
    )


def test_anndata(convert_exactly, source, zarr_format):
    with h5py.File(source, "w") as file:
        file.create_group("X").attrs.update({"encoding-type": "csr_matrix", "shape": [3, 4]})
        file["X/data"], file["X/indices"], file["X/indptr"] = wave(2), [1, 3], [0, 1, 1, 2]
        file["obs/_index"] = np.array(["AAAC", "AAAG", "AAAT"], h5py.string_dtype())
        file["obs/kind/codes"] = np.int8([0, -1, 1])
        file["obs/kind/categories"] = np.array(["B", "T"], h5py.string_dtype())
        file["obs/kind"].attrs["ordered"] = False
        file["obs"].attrs["column-order"] = ["kind", "doublet"]
        file["obs/doublet"] = [True, False, False]
    convert_exactly(source, "--zarr-format", zarr_format)


def test_a_list_of_one_name_stays_a_list(zarrsmith, source, store):
    """AnnData and Keras iterate over such attributes, and would take a bare string letter by letter."""
    with h5py.File(source, "w") as file:
        file.attrs.update({"column-order": ["kind"], "units": ["K"]})
    zarrsmith.convert(source, store, "--verify")
    assert open_seen(store).attrs == {"column-order": ["kind"], "units": "K"}


def test_pytables(zarrsmith, source, store):
    rows = np.array([(1, 2.5, b"a"), (2, -1, b"bc")], [("id", "i8"), ("value", "f4"), ("tag", "S4")])
    with h5py.File(source, "w") as file:
        table = file.create_dataset("table", data=rows, chunks=(64,), maxshape=(None,), shuffle=True, compression=1)
        table.attrs.update({"CLASS": np.bytes_("TABLE"), "TITLE": h5py.Empty("S1"), "pickle": np.bytes_(b"\x80\x02N.")})
        flags = h5py.h5d.create(file.id, b"flags", h5py.h5t.STD_B8LE, h5py.h5s.create_simple((3,)))
        flags.write(h5py.h5s.ALL, h5py.h5s.ALL, np.uint8([1, 0, 1]), mtype=h5py.h5t.STD_B8LE)
    zarrsmith.convert(source, store, "--zarr-format", 2, "--verify")
    root = zarr.open_group(store)
    assert_same_bits(rows, root["table"][...])
    assert (root["table"].attrs["CLASS"], root["table"].attrs["TITLE"]) == ("TABLE", "")
    assert root["flags"][...].tolist() == [1, 0, 1]
