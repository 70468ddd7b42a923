"""Random archives, converted and then appended in random order, equal what xarray makes of the same files."""

import numpy as np
import pytest
import xarray as xr

from support.archives import write
from support.stores import open_seen

FIRST_DAY = np.datetime64("2020-01-01", "ns")
DAY = np.timedelta64(1, "D")
LAT, LON = [60.0, 45.0, 30.0, 15.0], [0.0, 90.0, 180.0, 270.0]


class Archive:
    """One file for each variable, day and member, in a style and with flags that the seed decides."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, np.random.default_rng(seed)
        self.dated_by = ["coordinate", "name", "attribute"][seed % 3]
        self.members = ["r1", "r2", "r10"] if seed % 4 == 3 else [None]
        self.is_packed, self.is_renamed, self.is_wrapped, self.is_cut = self.random.random(4) < 0.5
        self.files = {}

    def flags(self):
        flags = ["--every", "1d", "--fill-missing", "--chunks", f"time={self.random.integers(1, 5)},lon=3"]
        flags += ["--concat", "time" if self.members == [None] else "member,time"]
        for is_given, *more in [
            (self.dated_by == "name", "--label", "time=date:%Y-%m-%d"),
            (self.members != [None], "--label", "member=attr:variant"),
            (self.is_packed, "--unpack", "float64"),
            (self.is_renamed, "--rename", "sss=salinity"),
            (self.is_wrapped, "--wrap-lon", 180),
            (self.is_cut, "--sel", "lat=20..50"),
        ]:
            flags += more if is_given else []
        return flags

    def write(self, name, day, member):
        """Writes a file, or writes it again with other values."""
        date = str((FIRST_DAY + day * DAY).astype("M8[D]"))
        values = self.random.integers(-1, 9, (4, 4)).astype("i2")
        packing = (
            {"scale_factor": 2.0 ** self.random.integers(-3, 3), "add_offset": 1.0 * day} if self.is_packed else {}
        )
        described = packing | {"_FillValue": np.int16(-1)}
        variables = {"lat": ("lat", LAT, {"units": "degrees_north"}), "lon": ("lon", LON, {"units": "degrees_east"})}
        if self.dated_by == "coordinate":
            epoch = self.random.integers(1, 9)
            variables["time"] = ("time", [24.0 * (day + 1 - epoch)], {"units": f"hours since 2020-01-0{epoch}"})
            variables[name] = ("time lat lon", values[None], described)
        else:
            variables[name] = ("lat lon", values, described)
        attributes = {"variant": member or "", "history": f"made on {date}"}
        attributes |= {"time_coverage_start": date} if self.dated_by == "attribute" else {}
        path = write(self.folder / f"{name}_{member}_{date}.nc", attributes, **variables)
        piece = xr.load_dataset(path).drop_attrs()
        piece = piece if "time" in piece.dims else piece.expand_dims(time=[FIRST_DAY + day * DAY])
        self.files[name, day, member] = piece.expand_dims(member=[member]) if member else piece
        return path

    def expected(self):
        whole = xr.merge(self.files.values(), join="outer", compat="no_conflicts")
        whole = whole.reindex(time=np.arange(whole.time[0].values, whole.time[-1].values + DAY, DAY))
        whole = whole.sel(member=self.members) if "member" in whole.dims else whole
        whole = whole.rename(sss="salinity") if self.is_renamed else whole
        whole = whole.assign_coords(lon=(whole.lon + 180) % 360 - 180).sortby("lon") if self.is_wrapped else whole
        return whole.sel(lat=slice(50, 20)) if self.is_cut else whole


@pytest.mark.parametrize("seed", range(8))
def test_any_order_of_joins_and_appends_equals_xarray(zarrsmith, tmp_path, store, seed):
    archive = Archive(tmp_path / "in", seed)
    random = archive.random
    keys = [(name, day, member) for day in range(7) for name in ("sst", "sss") for member in archive.members]
    first_day = keys[: 2 * len(archive.members)]
    later = [keys[it] for it in len(first_day) + random.permutation(len(keys) - len(first_day))[:9]]

    paths = [archive.write(*key) for key in first_day + later[:3]]
    zarrsmith.convert(*random.permutation(paths), store, *archive.flags())
    xr.testing.assert_equal(open_seen(store), archive.expected())
    for batch in (later[3:5], later[5:]):
        paths = [archive.write(*key) for key in batch]
        options = []
        if random.random() < 0.5:
            paths.append(archive.write(*list(archive.files)[random.integers(len(first_day) + 3)]))
            options = ["--replace"]
        zarrsmith.run("append", *(["in"] if random.random() < 0.5 else paths), store, *options)
        xr.testing.assert_equal(open_seen(store), archive.expected())
    zarrsmith.run("verify", "in", store)
