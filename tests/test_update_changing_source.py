"""A source that changes during an update fails it, and no stored value gives way to one that was not compared."""

import signal
import time

import h5py
import numpy as np
import zarr

STEPS = 3000


def test_a_file_that_is_rewritten_between_comparing_and_writing(zarrsmith, store, tmp_path):
    for name, value in [("old.h5", 1), ("new.h5", 2)]:
        with h5py.File(tmp_path / name, "w") as file:
            offset = file.create_dataset("v", data=np.full((STEPS, 1024), value, "i4")).id.get_offset()
    zarrsmith.convert("old.h5", store, "--chunks", "2,1024")
    first = (store / "v/c/0/0").stat().st_ino
    process = zarrsmith.start("update", "new.h5", store, "--no-sync", "--threads", 1)
    while (store / "v/c/0/0").stat().st_ino == first:
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)
    process.send_signal(signal.SIGSTOP)
    with open(tmp_path / "new.h5", "r+b") as file:
        file.seek(offset)
        file.write(bytes(STEPS * 4096))
    process.send_signal(signal.SIGCONT)
    assert "changed while it was read" in process.communicate()[1]
    assert set(np.unique(zarr.open_array(store / "v"))) == {1, 2}
