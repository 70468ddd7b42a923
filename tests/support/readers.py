"""Each reader of `docs/readers.md`, as a function from a store to the values of its array `v`, as text."""

import json
import os
import re
import subprocess
import warnings

import numpy as np
import tensorstore
import zarr

from support.conda import conda_bin


def program(name, *arguments):
    tools = conda_bin("readers", "libgdal-core=3.13", "libnetcdf=4.10")
    # The netCDF4 wheel points this at plugins for its own HDF5.
    environment = {key: value for key, value in os.environ.items() if key != "HDF5_PLUGIN_PATH"}
    environment["HDF5_PLUGIN_PATH"] = str(tools.parent / "lib/hdf5/plugin")
    command = [tools / name, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=60).stdout


def spelt(values):
    """Values in a form that does not depend on the type in which a reader gives them."""

    def spell(value):
        if isinstance(value, dict):
            return spell(complex(value["real"], value["imag"]) if "real" in value else tuple(value.values()))
        if isinstance(value, tuple):
            return " ".join(map(spell, value))
        return value.decode() if isinstance(value, bytes) else value if isinstance(value, str) else str(complex(value))

    return [spell(value) for row in values for value in row]


def with_zarr(store):
    with warnings.catch_warnings(action="ignore"):
        return spelt(zarr.open_array(store / "v", mode="r")[...].tolist())


def with_tensorstore(store):
    driver = "zarr3" if (store / "zarr.json").exists() else "zarr"
    values = tensorstore.open({"driver": driver, "kvstore": f"file://{store}/v/"}).result().read().result()
    if values.ndim != 2:
        raise ValueError("it gives text as a further axis of characters")
    return spelt(np.asarray(values).tolist())


def with_gdal(store):
    return spelt(json.loads(program("gdalmdiminfo", "-detailed", "-array", "v", store))["values"])


def with_ncdump(store):
    text = program("ncdump", "-v", "v", f"file://{store}#mode=zarr,file")
    items = re.split(r",\s*", text.split("data:")[1].split("v =")[1].split(";")[0].strip())
    return spelt([[item.strip('"') if item.startswith('"') else float(item) for item in items]])


READERS = {"zarr-python": with_zarr, "TensorStore": with_tensorstore, "GDAL": with_gdal, "ncdump": with_ncdump}
