"""A source whose turn from maps into series needs scratch files under a small budget."""

import zlib

import h5py

from support.sources import wave

SHAPE = (192, 256, 512)


def write_maps(path, shape=SHAPE):
    """One deflated chunk for each step of the variable `v`."""
    stored = [zlib.compress(frame.tobytes(), 1) for frame in wave((7, *shape[1:]), "<f4")]
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", shape, "<f4", chunks=(1, *shape[1:]), compression="gzip")
        for step in range(shape[0]):
            dataset.id.write_direct_chunk((step, 0, 0), stored[step % 7])
    return path
