"""Arrays that go through scratch files: in slabs that reuse the space, and from giant chunks that are decoded once."""

import re
import signal
import time
import zlib

import h5py
import numpy as np
import zarr

from support.binary import metered

MIB = 2**20


def test_slabs_share_their_scratch_space_and_a_resumed_run_keeps_the_finished_ones(zarrsmith, source, store):
    rows = np.arange(512, dtype="<f4")[:, None] + np.zeros(512, "<f4")
    stored = [zlib.compress((rows + 1000 * step).tobytes(), 1) for step in range(7)]
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("v", (520, 512, 512), "<f4", chunks=(1, 512, 512), compression="gzip")
        for step in range(520):
            dataset.id.write_direct_chunk((step, 0, 0), stored[step % 7])
    options = ["--chunks", "260,8,512", "--codec", "gzip:6", "--memory", "104MiB", "--threads", 1, "--no-sync"]
    with zarrsmith.start("convert", source, store, *options) as process:
        while not (store / "v/c/1/1").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        process.communicate()
    report = zarrsmith.json("convert", source, store, *options, "--resume")
    assert (report["passes"], report["scratch_bytes"]) == (2, 260 * MIB)
    assert report["resumed_objects"] > 0
    expected = rows[:, 77] + 1000 * (np.arange(520) % 7)[:, None]
    np.testing.assert_array_equal(zarr.open_array(store / "v")[:, :, 77], expected)


def test_the_advised_budget_holds_a_giant_chunk_beside_its_buffers(zarrsmith, source, store):
    values = np.arange(3000, dtype="<f4")[:, None] + np.zeros(4000, "<f4")
    with h5py.File(source, "w") as file:
        file.create_dataset("v", data=values, chunks=values.shape, compression="gzip", compression_opts=1)
    options = [source, store, "--chunks", "250,4000", "--codec", "zstd:1", "--no-sync"]
    advised = re.search(r"--memory (\d+)MiB", zarrsmith.fails("convert", *options, "--memory", "2MB"))[1]
    options += ["--memory", f"{advised}MiB"]
    # The chunk is decoded once for each task of the first stage.
    assert zarrsmith.json("plan", *options, "--parts", 1, "--out", "job.plan", "--dry-run")["stages"][0]["tasks"] <= 2
    _, peak = metered("convert", *options)
    assert peak <= int(advised) * MIB
    np.testing.assert_array_equal(zarr.open_array(store / "v")[:], values)
