"""HDF5's types that Zarr lacks: nested records, ragged rows, references and opaque data."""

import json

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from support.binary import metered
from support.rows import TEXT, add_new_references, add_rows, as_rows, assert_rows, open_tree, random_rows
from support.sources import add_variable, noise, wave
from support.stores import assert_same_bytes
from support.web import FileServer

POINT = np.dtype([("x", ">f4"), ("y", "<i2")])


@pytest.fixture
def converted(zarrsmith, source, store):
    """Converts and verifies, has xarray load all of it, and gives the store's root."""

    def convert(*options):
        zarrsmith.convert(source, store, "--verify", *options)
        open_tree(store)
        return zarr.open_group(store, mode="r")

    return convert


def write_log(group, count=7, **options):
    state = h5py.enum_dtype({"idle": 0, "busy": 3}, "u1")
    fields = [("t", ">f8"), ("pos", POINT), ("beam", "i2", (2, 3)), ("note", TEXT), ("path", POINT, (2,))]
    rows = np.zeros(count, np.dtype([*fields, ("ok", "?"), ("state", state), ("id", "V3"), ("z", "c8")], align=True))
    rows["t"], rows["beam"], rows["z"] = wave(count), noise((count, 2, 3), "i2"), wave(count) * 1j
    rows["pos"]["y"], rows["path"]["x"], rows["state"][1::2] = range(count), wave((count, 2)), 3
    rows["note"], rows["ok"][::3] = [f"é{'x' * it}" for it in range(count)], True
    rows["id"] = noise(3 * count, "u1").view("V3")
    group.create_dataset("log", data=rows, **options).attrs["operator"] = "night shift"
    return rows


@pytest.mark.parametrize("storage", [{}, {"chunks": (3,), "compression": "gzip", "shuffle": True}])
def test_a_nested_record_is_a_group_of_its_leaves(converted, source, store, zarr_format, storage):
    with h5py.File(source, "w") as file:
        rows = write_log(file, **storage)
    log = converted("--zarr-format", zarr_format, "--chunks", "log/beam:2,1,2")["log"]
    names = ["t", "pos.x", "pos.y", "beam", "note", "path.x", "path.y", "ok", "state", "z"]
    assert set(log) == {*names, "id"}
    for name in names:
        outer, _, inner = name.partition(".")
        assert_array_equal(log[name][...], rows[outer][inner] if inner else rows[outer], name)
    assert log["id"][...].tobytes() == rows["id"].tobytes()
    assert (log.attrs["operator"], sorted(log["state"].attrs["enum_names"])) == ("night shift", ["busy", "idle"])
    assert json.loads(log["pos.y"].attrs["zarrsmith_mapping"])["fields"] == ["pos", "y"]
    seen = open_tree(store)["log"]
    assert seen["beam"].dims == (*seen["t"].dims, "log_beam_dim_0", "log_beam_dim_1")
    assert seen["path.x"].dims == seen["path.y"].dims


@pytest.mark.parametrize(("shape", "chunks"), [((60,), None), ((60,), (7,)), ((4, 5, 3), (3, 2, 2)), ((), None)])
def test_ragged_rows_are_a_contiguous_ragged_array(converted, source, store, zarr_format, shape, chunks):
    rows = random_rows(int(np.prod(shape)), seed=1, dtype="i2")
    with h5py.File(source, "w") as file:
        if shape:
            add_rows(file, "casts", rows, shape, chunks=chunks, compression="gzip" if chunks else None)
        else:
            file.create_dataset("casts", (), h5py.vlen_dtype("i2"))[()] = rows[0]
        file["casts"].attrs["units"] = "m"
        add_rows(file.create_group("g"), "casts", rows[:1] * 2)
        file.create_dataset("unwritten", (4,), h5py.vlen_dtype("f8"))
        file.create_dataset("none", (0,), h5py.vlen_dtype("f8"))
    root = converted("--zarr-format", zarr_format, "--chunks", "casts_sample=11")
    assert_array_equal(root["casts"][...], np.concatenate(rows), strict=True)
    assert_array_equal(root["casts_count"][...], np.reshape([len(it) for it in rows], shape))
    assert_rows(store, "unwritten", [np.zeros(0)] * 4)
    seen = open_tree(store)
    assert (seen["casts_count"].sample_dimension,) == seen["casts"].dims
    assert seen["casts"].units == "m"


def test_ragged_rows_in_combination(converted, source, zarr_format):
    hit = np.dtype([("e", "f4"), ("pos", POINT), ("w", "u1", (2,))])
    hits = [np.array([(1, (2, 3), [4, 5]), (6, (7, 8), [9, 10])], hit), np.zeros(0, hit), np.ones(1, hit)]
    with h5py.File(source, "w") as file:
        add_rows(file, "hits", hits)
        add_rows(file, "flat", [it["pos"].astype([("x", "f4"), ("y", "i2")]) for it in hits])
        events = np.zeros(2, [("id", "u8"), ("adc", h5py.vlen_dtype("u2"))])
        events["id"], events["adc"] = [7, 8], as_rows([np.uint16([1, 2, 3]), np.uint16([4])])
        file["events"] = events
        links = file.create_dataset("links", (2,), h5py.vlen_dtype(h5py.ref_dtype))
        links[1] = np.array([file["hits"].ref, file.ref], h5py.ref_dtype)
    root = converted("--zarr-format", zarr_format)
    every = np.concatenate(hits)
    assert_array_equal(root["hits/pos.y"][...], every["pos"]["y"])
    assert_array_equal(root["hits/w"][...], every["w"])
    assert_array_equal(root["flat"][...]["x"], every["pos"]["x"])
    assert [list(root[it][...]) for it in ["hits_count", "flat_count", "links_count"]] == [[2, 0, 1], [2, 0, 1], [0, 2]]
    assert [list(root[f"events/{it}"][...]) for it in ["id", "adc", "adc_count"]] == [[7, 8], [1, 2, 3, 4], [3, 1]]
    assert list(root["links"][...]) == ["/hits", "/"]


def test_rows_of_rows(converted, source):
    def pointers(rows):
        return np.uintp([(len(it), it.ctypes.data) for it in rows]).reshape(-1, 2)

    innermost = [[np.int32([1, 2]), np.int32([3])], [], [np.int32([]), np.int32([4, 5, 6])]]
    inner = [pointers(it) for it in innermost]
    kind = h5py.h5t.vlen_create(h5py.h5t.vlen_create(h5py.h5t.NATIVE_INT32))
    with h5py.File(source, "w") as file:
        dataset = h5py.h5d.create(file.id, b"v", kind, h5py.h5s.create_simple((3,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, pointers(inner).view("V16").ravel(), kind)
    names, root = ["v_count", "v_count2", "v"], converted()
    assert [list(root[it][...]) for it in names] == [[2, 0, 2], [2, 1, 0, 3], [1, 2, 3, 4, 5, 6]]
    root = converted("--overwrite", "--select", "phony_dim_0=1:3")
    assert [list(root[it][...]) for it in names] == [[0, 2], [0, 3], [4, 5, 6]]


def test_references_as_matlab_and_nwb_have_them(converted, source, zarr_format):
    with h5py.File(source, "w", userblock_size=512) as file:
        cells = [file.create_dataset(f"#refs#/{it}", data=[1.0]).ref for it in "abc"]
        file["cell"] = np.array([cells, [h5py.Reference(), *cells[:2]]], h5py.ref_dtype)
        series = file.create_group("acquisition/series")
        span = np.dtype([("idx_start", "i4"), ("count", "i4"), ("timeseries", h5py.ref_dtype)])
        file["intervals/timeseries"] = np.array([(0, 5, series.ref)], span)
    root = converted("--zarr-format", zarr_format)
    paths = [f"/#refs#/{it}" for it in "abc"]
    assert root["cell"][...].tolist() == [paths, ["", *paths[:2]]]
    assert list(root["intervals/timeseries/timeseries"][...]) == ["/acquisition/series"]


def test_a_region_reference_keeps_its_selection(converted, source):
    with h5py.File(source, "w") as file:
        image = file.create_dataset("image", data=wave((6, 8)))
        points = np.zeros((6, 8), bool)
        points[1, 2] = points[4, 0] = True
        keys = [np.s_[1:3, 2:], np.s_[::2, 1], points, np.s_[[0, 1, 4], :2], np.s_[0:0]]
        regions = [image.regionref[it] for it in keys]
        file["regions"] = np.array([*regions, h5py.RegionReference()], h5py.regionref_dtype)
        file["table"] = np.array([(1, regions[0])], [("id", "i2"), ("roi", h5py.regionref_dtype)])
        image.attrs["roi"] = regions[0]
    root = converted()
    assert list(root["regions"][...]) == ["/image"] * 5 + [""]
    wanted = ["[1:3, 2:8]", "[0:5:2, 1:2]", "[1, 2] [4, 0]", "[0:2, 0:2] [4:5, 0:2]", "[]", ""]
    assert list(root["regions_selection"][...]) == wanted
    assert (root["table/roi"][0], root["table/roi_selection"][0]) == ("/image", wanted[0])
    assert root["image"].attrs["roi"] == "/image[1:3, 2:8]"


def test_the_references_of_hdf5_1_12(converted, source):
    with h5py.File(source, "w") as file:
        image = file.create_dataset("g/image", data=wave((6, 8)))
        image.attrs["gain"], space = 2, image.id.get_space()
        space.select_hyperslab((1, 2), (2, 3))
        targets = [(file["g"], None), None, (image, space), (image, "gain")]
        add_new_references(file, "refs", targets)
        add_new_references(file, "also", targets, as_attribute=True)
    root = converted()
    assert list(root["refs"][...]) == ["/g", "", "/g/image", "/g/image"]
    assert list(root["refs_selection"][...]) == ["", "", "[1:3, 2:5]", "@gain"]
    assert root.attrs["also"] == ["/g", None, "/g/image[1:3, 2:5]", "/g/image@gain"]


def test_a_reference_into_another_file_is_refused(zarrsmith, source, store, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other, h5py.File(source, "w") as file:
        file.create_group("here")
        add_new_references(file, "refs", [(other.create_group("there"), None)])
    assert "references into other files" in zarrsmith.fails("convert", source, store)


def test_a_reference_to_what_was_deleted_is_empty_with_a_warning(zarrsmith, source, store):
    with h5py.File(source, "w") as file:
        file["refs"] = np.array([file.create_group(it).ref for it in ["kept", "gone"]], h5py.ref_dtype)
        del file["gone"]
    assert "no group or dataset" in zarrsmith.run("convert", source, store, "--verify").stderr
    assert list(zarr.open_array(store / "refs")[...]) == ["/kept", ""]


def test_opaque_elements_are_their_bytes(converted, zarrsmith, source, store, zarr_format):
    dates, blobs = np.array(["2020-01-01", "2021-06-30"], "M8[s]"), noise((5, 4, 3), "u1")
    with h5py.File(source, "w") as file:
        file["dates"], file["one"] = dates.astype(h5py.opaque_dtype(dates.dtype)), np.void(b"\0\xff")
        file.create_dataset("blobs", data=blobs.view("V3")[..., 0], chunks=(2, 3), shuffle=True, compression="gzip")
    root = converted("--zarr-format", zarr_format)
    assert_array_equal(root["blobs"][...], blobs, strict=True)
    assert_array_equal(root["dates"][...].view("M8[s]")[:, 0], dates)
    assert (root["dates"].attrs["opaque_tag"], list(root["one"][...])) == ("NUMPY:<M8[s]", [0, 255])
    zarrsmith.convert(source, "library.zarr", "--reader", "library", "--zarr-format", zarr_format)
    assert_same_bytes(store, store.with_name("library.zarr"))


def test_netcdf_keeps_its_dimensions_and_ends_short_variables(converted, source, store, zarr_format):
    with netCDF4.Dataset(source, "w") as file:
        file.createDimension("time")
        add_variable(file, "time", np.arange(4.0), ["time"])
        casts = file.createVariable("casts", file.createVLType("i4", "row"), ["time"])
        casts[0], casts[1] = np.int32([1, 2]), np.int32([3])
        kind = file.createCompoundType(np.dtype([("time", "f4"), ("uv", "i2", (2,))]), "wind")
        file.createVariable("obs", kind, ["time"])[:1] = np.array([(9, [1, 2])], kind.dtype)
    converted("--zarr-format", zarr_format)
    seen = open_tree(store)
    assert (seen["casts_count"].dims, list(seen["casts_count"].values)) == (("time",), [2, 1, 0, 0])
    assert seen["obs/uv"].sel(time=[0, 3]).values.tolist() == [[1, 2], [0, 0]]
    assert list(seen["obs/time_"].values) == [9, 0, 0, 0]


def test_new_names_never_replace_those_of_the_file(converted, source):
    with h5py.File(source, "w") as file:
        add_rows(file, "v", [np.int8([1, 2])])
        file["v_count"], file["v_sample"] = [7, 8, 9], 5
        file["r"] = np.array([(1, (2,), 3)], [("a.b", "i1"), ("a", [("b", "i1")]), ("m/s", "i1")])
    root = converted()
    assert (list(root["v_count"][...]), list(root["v_count_"][...])) == ([7, 8, 9], [2])
    assert [root[f"r/{it}"][0] for it in ["a.b", "a.b_", "m_s"]] == [1, 2, 3]


def test_xarray_writes_the_fill_value_of_a_record_to_netcdf(converted, source, store, tmp_path):
    plain, nested = np.zeros(2, POINT), np.zeros(2, [("p", POINT)])
    with h5py.File(source, "w") as file:
        for name, values in [("plain", plain), ("nested", nested)]:
            file.create_dataset(name, data=values).attrs["_FillValue"] = np.ones((), values.dtype)
    root = converted()
    assert json.loads(root["plain"].attrs["source_FillValue"]) == {"x": 1, "y": 1}
    assert json.loads(root["nested"].attrs["source_FillValue"]) == {"p": {"x": 1, "y": 1}}
    xr.Dataset(attrs=open_tree(store)["plain"].attrs).to_netcdf(tmp_path / "plain.nc")
    open_tree(store)["nested"].to_dataset().to_netcdf(tmp_path / "nested.nc")


@pytest.mark.parametrize("name", ["casts", "casts_count", "log/pos.y", "refs"])
def test_verify_finds_a_change_in_any_part(zarrsmith, source, store, name):
    with h5py.File(source, "w") as file:
        write_log(file), add_rows(file, "casts", random_rows(4))
        file["refs"] = np.array([file.ref], h5py.ref_dtype)
    zarrsmith.convert(source, store)
    zarr.open_array(store / name)[0] = "/log" if name == "refs" else 77
    report = zarrsmith.json("verify", source, store, status=1)
    assert [it["path"] for it in report["differences"]] == [name]


def test_a_dataset_is_selected_with_all_its_parts(converted, source, store):
    rows = random_rows(7)
    with h5py.File(source, "w") as file:
        log = write_log(file)
        add_rows(file, "casts", rows)
        file["roi"] = np.array([file["log"].regionref[:1]], h5py.regionref_dtype)
    assert set(converted("--vars", "casts,roi")) == {"casts", "casts_count", "roi", "roi_selection"}
    assert set(converted("--overwrite", "--drop", "casts,roi")) == {"log"}
    root = converted("--overwrite", "--select", "phony_dim_0=2:5")
    assert_rows(store, "casts", rows[2:5])
    assert_array_equal(root["log/beam"][...], log["beam"][2:5])


@pytest.mark.parametrize("copies", [1, 2])
def test_samples_follow_a_cut_although_their_count_is_dropped(zarrsmith, store, tmp_path, copies):
    for number in range(copies):
        with netCDF4.Dataset(tmp_path / f"{number}.nc", "w") as file:
            file.createDimension("obs")
            add_variable(file, "station", np.int32([1, 2, 3]), ["station"], {"cf_role": "timeseries_id"})
            add_variable(file, "size", np.int32([1, 2, 3]), ["station"], {"sample_dimension": "obs"})
            add_variable(file, "v", np.arange(6) + 10 * number, ["obs"])
    zarrsmith.convert("*.nc", store, "--verify", "--select", "station=1:2", "--drop", "size")
    root = zarr.open_group(store, mode="r")
    assert (set(root), list(root["v"][...])) == ({"station", "v"}, [1, 2, 11, 12][: 2 * copies])


@pytest.mark.parametrize(
    ("dimension", "values", "role"),
    [("time", [1, 2, 3], {"sample_dimension": "obs"}), ("obs", [0, 1, 1, 2, 2, 2], {"instance_dimension": "time"})],
)
def test_the_instances_of_one_file_are_not_sorted_away_from_their_samples(
    zarrsmith, source, store, dimension, values, role
):
    with netCDF4.Dataset(source, "w") as file:
        add_variable(file, "time", np.float64([2, 0, 1]), ["time"], {"units": "days since 2020-01-01"})
        add_variable(file, "v", np.arange(6), ["obs"])
        add_variable(file, "link", np.int32(values), [dimension], role)
    assert "without --concat" in zarrsmith.fails("convert", source, store, "--concat", "time")
    with netCDF4.Dataset(source, "a") as file:
        file["time"][:] = [0, 1, 2]
    zarrsmith.convert(source, store, "--concat", "time", "--verify")


def test_only_the_first_level_of_a_pyramid_has_counts_and_opaque_bytes(converted, source):
    with h5py.File(source, "w") as file:
        file["map"], file["blobs"] = wave((8, 8)), noise((8, 24), "u1").view("V3")
        add_rows(file, "casts", random_rows(64), (8, 8))
    root = converted("--pyramid", 2, "--axes", "y=phony_dim_0,x=phony_dim_1")
    assert set(root["0"]) - set(root["1"]) == {"blobs", "casts_count"}


def test_a_remote_file_gives_the_same_values(zarrsmith, source):
    with h5py.File(source, "w") as file:
        write_log(file), add_rows(file, "casts", random_rows(9))
        file["roi"] = np.array([file["log"].regionref[:1]], h5py.regionref_dtype)
    with FileServer(source.parent) as server:
        zarrsmith.convert(f"{server.url}/{source.name}", "remote.zarr", "--verify")
    assert zarrsmith.json("verify", source, "remote.zarr")["equal"]


def test_long_rows_after_many_empty_ones_stay_within_the_budget(source, store):
    rows = [np.zeros(0, "u1")] * 20_000 + [np.full(600_000, it, "u1") for it in range(250)]
    with h5py.File(source, "w") as file:
        add_rows(file, "images", rows)
    report, _ = metered("convert", source, store, "--memory", "128MiB", "--no-sync", "--codec", "blosc-lz4")
    assert report["peak_memory_bytes"] <= 128 << 20
    assert_rows(store, "images", rows)
