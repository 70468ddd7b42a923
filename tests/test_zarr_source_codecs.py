"""`scale_offset` and LZMA in Zarr sources, as zarr-python writes and reads them."""

import lzma

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BytesCodec, ScaleOffset, TransposeCodec
from zarr.codecs.numcodecs import LZMA

from support.sources import noise

DELTA = [{"id": lzma.FILTER_DELTA, "dist": 4}, {"id": lzma.FILTER_LZMA2, "preset": 1}]
CONTAINERS = {
    "xz": {},
    "sha": {"check": lzma.CHECK_SHA256, "preset": 1},
    "delta": {"filters": DELTA},
    "alone": {"format": lzma.FORMAT_ALONE},
    "raw": {"format": lzma.FORMAT_RAW, "filters": DELTA[1:]},
    "raw_delta": {"format": lzma.FORMAT_RAW, "filters": DELTA},
}


def add(group, name, values, **options):
    names = {"dimension_names": ["y", "x"]} if group.metadata.zarr_format == 3 else {}
    group.create_array(name, data=values, chunks=(7, 10), **names, **options)


def test_lzma(zarrsmith, tmp_path, store, zarr_format):
    group = zarr.open_group(tmp_path / "in.zarr", zarr_format=zarr_format)
    for name, options in CONTAINERS.items():
        add(group, name, noise((20, 30), "i4"), compressors=(LZMA if zarr_format == 3 else numcodecs.LZMA)(**options))
    zarrsmith.convert("in.zarr", store, "--verify")
    for name in CONTAINERS:
        np.testing.assert_array_equal(zarr.open(store)[name][:], noise((20, 30), "i4"), name)
        chunk = tmp_path / "in.zarr" / name / ("c/0/0" if zarr_format == 3 else "0.0")
        chunk.write_bytes(chunk.read_bytes()[:100])
        assert f"variable {name}" in zarrsmith.fails("convert", "in.zarr", f"{name}.zarr", "--vars", name)


@pytest.mark.parametrize(
    "options", [{}, {"serializer": BytesCodec(endian="big")}, {"shards": (14, 20)}], ids=["plain", "big", "sharded"]
)
def test_scale_offset(zarrsmith, tmp_path, store, options):
    group, values = zarr.open_group(tmp_path / "in.zarr"), np.random.default_rng(0).random((20, 30)) * 40 + 5
    values[:7, :10] = 5
    for dtype in ["f2", "f4", "f8", "i1", "u2", "i4", "u8"]:
        scale, offset = {"f": (0.3, 1.1), "i": (-2, 5), "u": (3, 0)}[dtype[0]]
        add(
            group,
            dtype,
            values.astype(dtype),
            filters=[ScaleOffset(scale=scale, offset=offset)],
            fill_value=5,
            **options,
        )
    add(group, "turned", values, filters=[TransposeCodec(order=(1, 0)), ScaleOffset(offset=273.15)], **options)
    add(group, "bare", values, filters=[ScaleOffset()], **options)
    zarrsmith.convert("in.zarr", store, "--verify")
    for name, array in group.arrays():
        np.testing.assert_array_equal(zarr.open(store)[name][:], array[:], name)


def test_a_number_that_scale_offset_cannot_have_written_is_damage(zarrsmith, tmp_path):
    group = zarr.open_group(tmp_path / "in.zarr")
    add(group, "v", np.ones((7, 10), "u1"), filters=[ScaleOffset(scale=2)], compressors=None)
    (tmp_path / "in.zarr/v/c/0/0").write_bytes(b"\3" * 70)
    assert "scale_offset" in zarrsmith.fails("convert", "in.zarr", "out.zarr")
