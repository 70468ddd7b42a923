"""The Python package, called with the habits of xarray, Dask and multiprocessing."""

import signal
import subprocess
import sys
import threading

import pytest
import xarray as xr

import zarrsmith as zs
from support.binary import ROOT
from support.stores import open_seen
from support.web import FileServer, Server
from zarrsmith import _storage

PYTHON = [sys.executable, "-c"]


@pytest.fixture(autouse=True)
def package(setenv):
    setenv({"PYTHONPATH": str(ROOT / "python")})


def test_the_chunks_of_a_regular_dask_grid_stay_regular(climate, store, zarr_format):
    with xr.open_dataset(climate) as dataset:
        zs.convert(climate, store, chunks=dataset.chunk(time=5, lat=8).chunks, zarr_format=zarr_format)
    assert open_seen(store)["t2m"].encoding["chunks"] == (5, 8, 30)


def test_a_mapping_of_variables_stands_for_their_names(climate, store):
    with xr.open_dataset(climate) as dataset:
        zs.convert(climate, store, vars=dataset[["land"]].data_vars)
    assert list(open_seen(store).data_vars) == ["land"]


def test_coordinate_values_are_not_taken_for_indices(climate, store):
    with pytest.raises(zs.UsageError, match="takes indices"):
        zs.convert(climate, store, select={"lat": slice(0.0, 10.0)})


def test_none_in_storage_options_is_no_value():
    assert _storage.split({"key": "k", "client_kwargs": {"region_name": None}}) == ({}, {"AWS_ACCESS_KEY_ID": "k"})


def test_the_options_of_advice_do_what_its_command_does(zarrsmith, climate, store):
    advice = zs.advise(climate, codec="zstd:1", mix="map")
    command = zarrsmith.json(*advice.json["arguments"][1:], "--dry-run")
    assert zs.convert(climate, store, dry_run=True, **advice.options).json["arrays"] == command["arrays"]
    assert advice.variables == ("t2m", "rain")


def test_a_forked_child_reaches_the_network_after_its_parent_has(climate, store):
    code = """if True:
        import multiprocessing, sys, zarrsmith
        zarrsmith.inspect(sys.argv[1])
        child = multiprocessing.get_context("fork").Process(target=zarrsmith.convert, args=sys.argv[1:], daemon=True)
        child.start()
        child.join(60)
    """
    with FileServer(climate.parent) as web:
        subprocess.run([*PYTHON, code, f"{web.url}/climate.nc", store], check=True)
    assert "t2m" in open_seen(store)


def test_ctrl_c_stops_a_download():
    started, is_over = threading.Event(), threading.Event()

    class Endless(Server):
        def answer(self, handler, *_):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            started.set()
            while not is_over.wait(0.05):
                handler.wfile.write(b"x")

    code = "import signal, sys, zarrsmith; signal.signal(2, signal.default_int_handler); zarrsmith.inspect(sys.argv[1])"
    with Endless() as web, subprocess.Popen([*PYTHON, code, f"{web.url}/a.nc"], stderr=subprocess.PIPE) as child:
        try:
            assert started.wait(60)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            is_over.set()
