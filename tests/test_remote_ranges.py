"""Remote NetCDF and HDF5 files are read by ranges: few bytes, few requests, many at once, and all of one version."""

import bz2
import itertools
import re
import shutil
import threading

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

from support.binary import metered
from support.days import write_days
from support.judge import assert_same
from support.series import assert_holds, joined
from support.sources import add_variable, noise, write_noise
from support.stores import assert_no_dataset, assert_same_bytes
from support.web import FileServer, Handler, Proxy

SHAPE = (40, 64, 128)
FORMATS = ["NETCDF4", "NETCDF3_64BIT_OFFSET"]


def write_ten(path, file_format="NETCDF4", steps=range(SHAPE[0]), seed=0):
    """Ten variables of 32 KiB a step, which do not compress. In a classic file, their records take turns."""
    options = {"zlib": True, "complevel": 1, "chunksizes": (1, 32, 64)} if file_format == "NETCDF4" else {}
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.createDimension("time", None)
        add_variable(file, "time", np.array(steps, "f8"), ["time"], {"units": "days since 2000-01-01"})
        for number in range(10):
            values = noise((len(steps), *SHAPE[1:]), "i4", seed + number)
            add_variable(file, f"v{number}", values, ["time", "y", "x"], **options)
    return path


def fetched(server):
    """How many bytes each request has asked for. None has asked for a whole file."""
    ranges = [re.fullmatch(r"bytes=(\d+)-(\d+)", it.headers["Range"]) for it in server.requests if it.method == "GET"]
    return [int(it[2]) + 1 - int(it[1]) for it in ranges]


@pytest.fixture
def web(tmp_path, setenv):
    (tmp_path / "www").mkdir()
    with FileServer(tmp_path / "www") as server:
        yield server


@pytest.fixture(params=["MinIO", "Azurite"])
def proxied(request, setenv):
    """A bucket or a container, and the proxy through which zarrsmith reaches it."""
    if request.param == "MinIO":
        yield request.getfixturevalue("bucket"), request.getfixturevalue("proxy")
        return
    container = request.getfixturevalue("container")
    with Proxy(container.endpoint) as proxy:
        setenv({"AZURE_STORAGE_ENDPOINT": f"{proxy.url}/{container.endpoint.rsplit('/', 1)[1]}"})
        yield container, proxy


@pytest.mark.parametrize("file_format", FORMATS)
def test_inspect_fetches_little(zarrsmith, web, file_format):
    source = write_ten(web.folder / "ten.nc", file_format)
    report = zarrsmith.json("inspect", f"{web.url}/ten.nc")
    assert report["arrays"] == zarrsmith.json("inspect", source)["arrays"]
    assert sum(fetched(web)) < 0.06 * source.stat().st_size


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("options", [[], ["--reader", "library"], ["--verify"]])
def test_one_variable_of_ten_costs_its_share(zarrsmith, store, web, file_format, options):
    source = write_ten(web.folder / "ten.nc", file_format)
    zarrsmith.convert(f"{web.url}/ten.nc", store, "--vars", "v3", *options)
    assert np.array_equal(zarr.open_array(store / "v3"), noise(SHAPE, "i4", 3))
    assert sum(fetched(web)) < 0.17 * source.stat().st_size
    # The variable has 160 chunks in a row, or else 40 records that lie apart, as do those of the time.
    assert len(web.requests) < (70 if file_format == "NETCDF4" else 100)


@pytest.mark.parametrize("chunks", ["source", "time=1", "time=40,y=8,x=8"])
def test_neighbouring_chunks_share_a_request_whatever_the_layout(zarrsmith, store, web, chunks):
    write_ten(web.folder / "ten.nc")
    command = [f"{web.url}/ten.nc", store, "--vars", "v3", "--chunks", chunks]
    opening = zarrsmith.convert(*command, "--dry-run")["fetched"]["requests"]
    assert zarrsmith.convert(*command)["fetched"]["requests"] <= opening + 8
    assert np.array_equal(zarr.open_array(store / "v3"), noise(SHAPE, "i4", 3))


def test_the_report_counts_what_the_server_saw(zarrsmith, store, web):
    write_ten(web.folder / "ten.nc")
    for command in (["inspect"], ["convert", store, "--vars", "v1"]):
        web.requests.clear()
        report = zarrsmith.json(command[0], f"{web.url}/ten.nc", *command[1:])
        assert report["fetched"] == {"requests": len(web.requests), "bytes": sum(fetched(web))}


def test_a_range_of_a_contiguous_array_costs_its_share(zarrsmith, store, web):
    source = write_noise(web.folder / "noise.h5", mebibytes=8)
    rows = zarrsmith.json("inspect", source)["arrays"][0]["dimensions"][0]
    zarrsmith.convert(f"{web.url}/noise.h5", store, "--select", f"{rows}=4:8", "--verify")
    assert np.array_equal(zarr.open_array(store / "v"), noise((32, 1 << 16), "u4")[4:8])
    assert sum(fetched(web)) < 1.3 * 2**20


def test_verify_finds_a_wrong_value_by_ranges(zarrsmith, store, web):
    for file_format in FORMATS:
        source = write_ten(web.folder / "ten.nc", file_format, range(3))
        zarrsmith.convert(source, store, "--overwrite")
        assert zarrsmith.json("verify", f"{web.url}/ten.nc", store)["equal"]
        with netCDF4.Dataset(source, "a") as file:
            file["v7"][2, 5, 6] = 1
        assert "time=2, y=5, x=6" in zarrsmith.run("verify", f"{web.url}/ten.nc", store, status=None).stdout


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_whatever_only_the_library_reads_is_read_remotely(zarrsmith, store, web, libver):
    with h5py.File(web.folder / "odd.h5", "w", libver=libver, userblock_size=1024) as file:
        file["text"] = np.array([f"é{it}" * 50 for it in range(3000)], h5py.string_dtype())
        file.create_dataset("scaled", data=noise((50, 400), "i2"), chunks=(5, 40), scaleoffset=0)
        file.create_dataset("wide", data=noise((30, 900), "f4"), chunks=(3, 9), maxshape=(30, None))
        layout = h5py.VirtualLayout((50, 400), "i2")
        layout[:] = h5py.VirtualSource(".", "scaled", (50, 400))
        file.create_virtual_dataset("view", layout)
    zarrsmith.convert(f"{web.url}/odd.h5", store, "--verify")
    assert_same(web.folder / "odd.h5", store)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_data_in_other_files_is_never_left_out_silently(zarrsmith, store, tmp_path, web, kind):
    # A local file of the same name must not stand in for the remote one.
    write_noise(tmp_path / "other.h5", mebibytes=1)
    with h5py.File(web.folder / "a.h5", "w") as file:
        file["own"] = [1, 2]
        if kind == "link":
            file["v"] = h5py.ExternalLink("other.h5", "v")
        elif kind == "storage":
            file.create_dataset("v", (4,), "u1", external=[("other.h5", 0, 4)])
        else:
            layout = h5py.VirtualLayout((4, 1 << 16), "u4")
            layout[:] = h5py.VirtualSource("other.h5", "v", (4, 1 << 16))
            file.create_virtual_dataset("v", layout)
    assert "its data lies in another file" in zarrsmith.fails("convert", f"{web.url}/a.h5", store, "--allow-outside")
    zarrsmith.convert(f"{web.url}/a.h5", store, "--skip-unsupported")
    assert list(zarr.open_group(store)) == ["own"]


def meeting(count, is_counted):
    """A hook for a server that holds requests until `count` are there at once, and the event that they were."""
    arrivals, met = itertools.count(1), threading.Event()

    def hold(request):
        if is_counted(request):
            if next(arrivals) >= count and not hold.gave_up:
                met.set()
            hold.gave_up |= not met.wait(0 if hold.gave_up else 20)

    hold.gave_up = False
    return hold, met


def test_many_files_are_opened_at_once(zarrsmith, store, web):
    days = [write_days(web.folder / f"{day}.nc", [day]) for day in range(24)]
    web.refuse, met = meeting(24, lambda request: True)
    zarrsmith.convert(*[f"{web.url}/{it.name}" for it in days], store, "--threads", 1)
    assert met.is_set()
    assert_holds(store, joined(days))
    # Each fits its first request, however often it is opened.
    assert len(fetched(web)) == 24


def test_metadata_is_sought_where_the_file_before_had_it(zarrsmith, web):
    paths = [write_ten(web.folder / f"{day}.nc", steps=[2 * day, 2 * day + 1], seed=10 * day) for day in range(2)]
    hold, met = meeting(6, lambda request: request.path == "/1.nc" and not is_first(request))
    is_indexing = threading.Event()

    def let_the_first_file_lead(request):
        if request.path == "/0.nc" and not is_first(request):
            is_indexing.set()
        if request.path == "/1.nc":
            is_indexing.wait(20)
        hold(request)

    web.refuse = let_the_first_file_lead
    zarrsmith.run("inspect", *[f"{web.url}/{it.name}" for it in paths])
    assert met.is_set()


def is_first(request):
    return request.headers.get("Range", "").startswith("bytes=0-")


def test_chunks_are_fetched_ahead_of_one_thread(zarrsmith, store, web):
    write_ten(web.folder / "ten.nc", FORMATS[1])
    web.refuse, met = meeting(20, lambda request: fetched_by(request) == 4 * 64 * 128)
    zarrsmith.convert(f"{web.url}/ten.nc", store, "--vars", "v3", "--chunks", "time=1", "--threads", 1)
    assert met.is_set()


def fetched_by(request):
    first, last = re.findall(r"\d+", request.headers.get("Range", "0-0"))
    return int(last) + 1 - int(first)


def test_the_nodes_of_a_chunk_index_are_fetched_at_once(zarrsmith, web):
    with h5py.File(web.folder / "a.h5", "w", libver="earliest") as file:
        file.create_dataset("v", data=noise((1500, 1024), "u1"), chunks=(1, 1024))
    web.refuse, met = meeting(15, lambda request: fetched_by(request) < 4096)
    zarrsmith.run("inspect", f"{web.url}/a.h5")
    assert met.is_set()


def test_a_file_larger_than_the_budget_and_the_cache_converts(store, web):
    source = write_noise(web.folder / "noise.h5", mebibytes=160)
    limits = ["--memory", "140MiB", "--download-cache", "64MiB", "--codec", "none", "--no-sync"]
    _, peak = metered("convert", f"{web.url}/noise.h5", store, *limits)
    assert peak < 140 * 2**20
    assert_same(source, store)
    assert sum(fetched(web)) < 1.25 * source.stat().st_size


@pytest.mark.parametrize("file_format", FORMATS)
def test_ranges_outlast_faults(zarrsmith, store, proxied, file_format, tmp_path):
    (bucket, proxy), source = proxied, write_ten(tmp_path / "ten.nc", file_format, range(6))
    bucket.put({"ten.nc": source.read_bytes()}, "in")
    faults, seen = itertools.cycle([503, "cut", "reset", 429, "lose", 500]), set()

    def fail_once(request):
        wanted = request.headers.get("Range", request.headers.get("x-ms-range"))
        if wanted not in seen:
            seen.add(wanted)
            return next(faults)

    proxy.fault = fail_once
    zarrsmith.convert(f"{bucket.url}/in/ten.nc", store, "--verify")
    assert_same(source, store)
    assert len(seen) > 6


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("options", [[], ["--reader", "library"]])
def test_an_object_that_is_replaced_fails_the_run(zarrsmith, store, proxied, file_format, options, tmp_path):
    bucket, proxy = proxied
    old, new = (write_ten(tmp_path / "ten.nc", file_format, range(4), seed).read_bytes() for seed in (0, 50))
    bucket.put({"ten.nc": old}, "in")
    count = itertools.count()
    proxy.fault = lambda request: bucket.put({"ten.nc": new}, "in") if next(count) == 2 else None
    message = zarrsmith.fails("convert", f"{bucket.url}/in/ten.nc", store, "--max-requests", 1, *options)
    assert "ten.nc: changed while it was read" in message
    assert_no_dataset(store)


def test_a_change_at_any_request_fails_the_run_on_a_server_that_ignores_conditions(zarrsmith, store, web):
    source = write_ten(web.folder / "ten.nc", steps=range(2))
    command = ["convert", f"{web.url}/ten.nc", store, "--vars", "v8", "--max-requests", 1, "--overwrite"]
    zarrsmith.run(*command)
    for last in range(2, len(web.requests) + 1):
        web.requests.clear()
        web.refuse = lambda request, last=last: source.touch() if len(web.requests) == last else None
        assert "changed while it was read" in zarrsmith.fails(*command)


class Untagged(FileServer):
    """Gives no entity tags, and a date only if it has one."""

    date = None

    def answer(self, handler, request, body):
        def reply(status, data, headers):
            dates = [("Last-Modified", self.date(request))] if self.date else []
            Handler.reply(handler, status, data, [it for it in headers if it[0] == "Content-Range"] + dates)

        handler.reply = reply
        super().answer(handler, request, body)


def test_without_a_tag_ranges_are_tied_to_the_date_or_not_used(zarrsmith, store, tmp_path):
    source = write_ten(tmp_path / "ten.nc", steps=range(8))
    with Untagged(tmp_path) as web:
        command = [f"{web.url}/ten.nc", store, "--vars", "v1", "--overwrite"]
        assert zarrsmith.convert(*command)["fetched"]["bytes"] == source.stat().st_size
        web.date = lambda request: "Mon, 01 Jan 2024 00:00:00 GMT"
        assert zarrsmith.convert(*command)["fetched"]["bytes"] < 0.3 * source.stat().st_size
        assert np.array_equal(zarr.open_array(store / "v1"), noise((8, *SHAPE[1:]), "i4", 1))
        web.date = lambda request: f"Mon, 01 Jan 2024 00:00:0{int(not is_first(request))} GMT"
        assert "changed while it was read" in zarrsmith.fails("convert", *command)


def test_a_server_that_fails_is_not_taken_for_a_damaged_file(zarrsmith, store, web):
    write_ten(web.folder / "ten.nc", steps=range(2))
    web.refuse = lambda request: 403 if len(web.requests) > 1 else None
    message = zarrsmith.fails("convert", f"{web.url}/ten.nc", store)
    assert "403" in message and "damaged" not in message


def test_append_update_and_cluster_parts_read_by_ranges(zarrsmith, store, tmp_path, web):
    paths = [write_ten(web.folder / f"{it}.nc", steps=range(8 * it, 8 * it + 8), seed=10 * it) for it in range(3)]
    urls, options = [f"{web.url}/{it.name}" for it in paths], ["--vars", "v2", "--chunks", "time=4"]
    zarrsmith.convert(*urls, "one.zarr", *options)
    planned = zarrsmith.json("plan", *urls, "parts.zarr", *options, "--out", "job.plan", "--parts", 2)
    for stage, part in itertools.product(range(len(planned["stages"])), ["0/2", "1/2"]):
        web.requests.clear()
        zarrsmith.run("run", "job.plan", "--stage", stage, "--part", part)
        assert sum(fetched(web)) < 0.15 * sum(it.stat().st_size for it in paths)
    zarrsmith.run("finish", "job.plan")
    assert_same_bytes(tmp_path / "one.zarr", tmp_path / "parts.zarr")

    zarrsmith.convert(urls[0], store, *options)
    web.requests.clear()
    zarrsmith.run("append", *urls[1:], store)
    write_ten(paths[1], steps=range(8, 16), seed=70)
    zarrsmith.run("update", urls[1], store)
    assert sum(fetched(web)) < 0.3 * sum(it.stat().st_size for it in paths)
    expected = [noise((8, *SHAPE[1:]), "i4", seed) for seed in (2, 72, 22)]
    assert np.array_equal(zarr.open_array(store / "v2"), np.concatenate(expected))


@pytest.mark.parametrize("name", ["days", "days/", "days/*", "days/**", "d*/20??"])
def test_a_folder_in_a_bucket_is_taken_as_a_local_one(zarrsmith, store, tmp_path, proxied, name):
    (bucket, _), days = proxied, [write_days(tmp_path / f"{day}.nc", [day]) for day in range(3)]
    wanted = dict(zip(["2020/a.nc", "2020/12/b.nc", "2021/unnamed"], (it.read_bytes() for it in days), strict=True))
    others = dict.fromkeys(["2020/a.nc.part", "2020/.old/a.nc", "2021/out/inner.nc"], days[0].read_bytes())
    bucket.put(wanted | others | {"2021/out/zarr.json": b"{}", "2021/README": b"text", "2021/empty": b""}, "days")
    zarrsmith.convert(f"{bucket.url}/{name}", store)
    assert_holds(store, joined(days))


@pytest.mark.parametrize("name", ["days", "days/*"])
def test_no_file_of_a_folder_is_lost_to_its_name(zarrsmith, store, tmp_path, container, name):
    days = [write_days(tmp_path / f"{day}.nc", [day]) for day in range(3)]
    first, second, third = (it.read_bytes() for it in days)
    packed = bz2.compress(third + np.random.default_rng(0).bytes(20_000))
    container.put({"a.nc": first, "a.nc/b.nc": second, "sub/c.bz2": packed, "sub": b"", "a.nc.tmp": first}, "days")
    zarrsmith.convert(f"{container.url}/{name}", store)
    assert_holds(store, joined(days))


def test_a_folder_without_data_says_so(zarrsmith, bucket):
    bucket.put({"2020/README": b"text"}, "days")
    assert "holds no NetCDF or HDF5 file" in zarrsmith.fails("inspect", f"{bucket.url}/days")


def test_a_run_clears_only_the_copies_that_its_own_machine_left(zarrsmith, climate, store, tmp_path, web):
    shutil.copy(climate, web.folder / "a.nc")
    web.has_ranges, scratch, names = False, tmp_path / "scratch", set()
    web.refuse = lambda request: names.update(it.name for it in scratch.glob("zarrsmith-downloads-*"))
    command = [f"{web.url}/a.nc", store, "--scratch", scratch, "--overwrite"]
    zarrsmith.convert(*command)
    (host, boot), other = names.pop().split("-")[2:4], "0" * 8
    # On NFS, a folder that another machine has locked looks like these: nobody seems to hold it.
    left = [scratch / f"zarrsmith-downloads-{it}-x" for it in (f"{host}-{boot}", f"{other}-{other}", f"{host}-{other}")]
    for folder in left:
        (folder / "in-use").mkdir(parents=True)
    zarrsmith.convert(*command)
    assert [it.exists() for it in left] == [False, True, True]
