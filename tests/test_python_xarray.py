"""An xarray dataset as a source, held against what xarray's own to_zarr writes."""

import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import zarrsmith as zs

pytestmark = pytest.mark.filterwarnings("ignore")


def days(first, count):
    time = pd.date_range("2024-02-01", periods=first + count)[first:]
    values = np.arange(first * 48, (first + count) * 48, dtype="f4").reshape(count, 6, 8)
    coordinates = {"time": time, "lat": np.linspace(-50, 50, 6), "lon": np.arange(8) * 45.0}
    return xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coordinates)


def untidy():
    data = days(0, 7)
    data.t[1, 2, 3] = np.nan
    data["packed"] = data.t / 7
    data.packed.encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -999}
    data["swapped"] = ("lat", np.arange(6, dtype=">i4"))
    data["turned"] = data.t.transpose("lon", "time", "lat")
    data["is_warm"] = data.t > 100
    data["wave"] = ("lon", np.arange(8) * 1j)
    data["name"] = ("lat", np.array(["a", "Zürich", "", "d", "e", "f"]))
    data["remark"] = ("lat", np.array(["long " * 9, "é", "", "d", "e", "f"], object))
    data["code"] = ("lat", np.array([b"ab", b"c", b"", b"d", b"e", b"f"]))
    data["seen"] = ("time", data.time.values + np.arange(7).astype("m8[m]"))
    data["lead"] = ("time", np.arange(7).astype("m8[h]").astype("m8[ns]"))
    data["model_day"] = ("time", xr.date_range("2001-02-27", periods=7, calendar="360_day", use_cftime=True))
    data["nothing"] = ("none", np.zeros(0))
    data = data.assign_coords(height=2.0, area=(("lat", "lon"), np.ones((6, 8))))
    return data.assign_attrs(title="x", levels=np.array([1, 2], "i2"), gain=np.float32(0.1), tags={"a": [1, None]})


@pytest.mark.parametrize("form", ["loaded", "dask", "file"])
def test_it_is_encoded_as_to_zarr_would(tmp_path, store, form, zarr_format):
    data = untidy()
    if form == "dask":
        data = data.chunk(time=(1, 4, 2), lon=3)
    if form == "file":
        data.drop_vars(["wave", "nothing"]).drop_attrs(deep=False).to_netcdf(tmp_path / "a.nc")
        data = xr.open_dataset(tmp_path / "a.nc").isel(lat=slice(None, None, -1))
    assert zs.convert(data, store, chunks={"time": 3, "lat": 4}, zarr_format=zarr_format, verify=True).verified
    assert form != "file" or not data.t.variable._in_memory
    (data.chunk(time=3) if form == "dask" else data).to_zarr(tmp_path / "xarray.zarr", zarr_format=zarr_format)
    ours, theirs = (xr.open_zarr(it, chunks=None) for it in (store, tmp_path / "xarray.zarr"))
    xr.testing.assert_equal(ours, theirs)
    for name in ("packed", "t", "seen", "time", "lead"):
        for key in ("dtype", "units", "scale_factor", "_FillValue"):
            np.testing.assert_equal(ours[name].encoding.get(key), theirs[name].encoding.get(key), f"{name} {key}")
    assert {name: ours.attrs[name] for name in theirs.attrs} == theirs.attrs


def test_a_data_array_is_selected_from_and_verified(store):
    array = days(0, 4).t
    zs.convert(array, store, select={"time": slice(1, 3)})
    xr.testing.assert_equal(xr.open_zarr(store).t, array[1:3])
    assert zs.verify(array, store) and not zs.verify(array + 1, store)
    zs.convert(array.rename(None), store, overwrite=True)
    xr.testing.assert_equal(xr.open_dataarray(store, engine="zarr"), array)


def test_datasets_are_joined_appended_and_updated(store):
    zs.convert([days(2, 2), days(0, 2)], store, chunks={"time": 3})
    assert zs.append(days(4, 1), store).appended_steps == 1
    assert zs.append(days(4, 3).chunk(time=1), store).appended_steps == 2
    expected = days(0, 7)
    for change in (1, 2):
        expected.t[5] += change
        assert zs.update(expected, store).dirty_chunks == 1
    xr.testing.assert_equal(xr.open_zarr(store), expected)


def test_an_update_finds_its_place_and_a_dataset_is_never_taken_for_an_earlier_one(store):
    expected = days(0, 4)
    zs.convert(expected, store)
    for day in (1, 3):
        expected.t[day] += 1
        zs.update(expected.t.isel(time=[day]), store)
    expected.t[2] += 1
    with pytest.raises(zs.SourceError, match="--replace"):
        zs.append(expected, store)
    assert zs.append(expected, store, replace=True).replaced_steps == 1
    xr.testing.assert_equal(xr.open_zarr(store), expected)


def test_steps_without_labels_are_appended_each_time(store):
    zs.convert(days(0, 2).drop_vars("time"), store)
    assert [zs.append(days(it, 2).drop_vars("time"), store, concat="time").length for it in (2, 4)] == [4, 6]
    xr.testing.assert_equal(xr.open_zarr(store), days(0, 6).drop_vars("time"))


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_store_is_updated_from_a_lazy_view_of_itself(store, chunks):
    data = days(0, 12)
    zs.convert(data, store, chunks={"time": 1})
    backwards = xr.open_zarr(store, chunks=chunks).isel(time=slice(None, None, -1)).assign_coords(time=data.time)
    zs.update(backwards, store, threads=1, memory="100MiB")
    np.testing.assert_array_equal(xr.open_zarr(store).t, data.t[::-1])


def test_each_lazy_chunk_is_computed_once_and_never_the_whole(store):
    computed = []

    def compute(block, block_id=None):
        computed.append(block_id)
        return block + block_id[0]

    lazy = da.zeros((6, 1024, 1024), chunks=(1, -1, -1), dtype="f4").map_blocks(compute, meta=np.empty((0, 0, 0), "f4"))
    data = xr.DataArray(lazy, dims=("time", "y", "x"), name="v")
    zs.convert(data, store, chunks=(1, 512, 512), codec="none", no_sync=True)
    assert sorted(computed) == [(it, 0, 0) for it in range(6)]
    np.testing.assert_array_equal(xr.open_zarr(store).v[:, 700, 9], range(6))
    with pytest.raises(zs.BudgetError) as caught:
        zs.convert(data.chunk(time=-1), store, memory="64MiB", overwrite=True)
    assert caught.value.variable == "v"


def test_what_xarray_raises_is_the_cause_of_the_error(store):
    def fail(block):
        raise OSError("the tape is gone")

    data = days(0, 2).chunk()
    data["t"] = data.t.copy(data=data.t.data.map_blocks(fail, meta=np.empty((0, 0, 0), "f4")))
    with pytest.raises(zs.SourceError, match="the tape is gone") as caught:
        zs.convert(data, store)
    assert (caught.value.file, caught.value.variable) == ("<xarray.Dataset>", "t")
    assert isinstance(caught.value.__cause__, OSError)
    with pytest.raises(zs.UsageError, match="--overwrite"):
        zs.convert(days(0, 2), store, resume=True)
    zs.convert(days(0, 2), store, overwrite=True)
    xr.testing.assert_equal(xr.open_zarr(store), days(0, 2))


def test_categories_become_text_and_an_attribute_without_a_json_form_is_named(store):
    data = days(0, 3).assign(sky=("time", pd.Categorical(["clear", "dull", "clear"])))
    for value in (2**70, pd.Timestamp("2024")):
        with pytest.raises(zs.SourceError, match="attribute made"):
            zs.convert(data.assign_attrs(made=value), store)
    zs.convert(data, store)
    assert xr.open_zarr(store).sky.values.tolist() == ["clear", "dull", "clear"]


def test_a_variable_without_a_zarr_form_is_named_and_can_be_left_out(store):
    data = days(0, 2).assign(odd=("time", np.array([{}, 1], object)))
    with pytest.raises(zs.UnsupportedError) as caught:
        zs.convert(data, store)
    assert caught.value.variable == "odd"
    zs.convert(data, store, drop="odd")
    xr.testing.assert_equal(xr.open_zarr(store), days(0, 2))


@pytest.mark.parametrize(
    "source",
    [5, None, np.zeros(0), np.zeros((2, 2)), pd.DataFrame({"a.nc": [1]}), {"a.nc": 1}, io.BytesIO(b"a"), [[]]]
    + [xr.DataTree(), xr.Variable("x", [1])],
    ids=lambda it: type(it).__name__,
)
def test_another_type_is_a_type_error(store, source):
    for function in (zs.convert, zs.append, zs.update, zs.verify):
        with pytest.raises(TypeError, match=r"xarray\.Dataset"):
            function(source, store)
