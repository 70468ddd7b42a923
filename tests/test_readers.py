"""Every reader opens what the table in `docs/readers.md` says that it does, and gets the right values."""

import h5py
import numpy as np
import pytest

from support.binary import ROOT
from support.readers import READERS, spelt

# Two chunks, each large enough for our own Blosc frames.
NUMBERS = np.arange(80 * 30).reshape(80, 30) % 97 + 1
RECORDS = np.zeros(NUMBERS.shape, [("a", "<i4"), ("b", "<f8")])
RECORDS["a"], RECORDS["b"] = NUMBERS, NUMBERS / 2
PLAIN = ["--codec", "none"]
# By row of the table: the types and options that it stands for.
ROWS = {
    "Blosc, `zstd`, `none`": [
        ("f4", options) for options in ([], ["--codec=blosc-lz4"], ["--shuffle=bit"], ["--codec=zstd"], PLAIN)
    ],
    "`gzip`": [("f4", ["--codec", "gzip"])],
    "Copied shuffle and deflate": [("f4", ["--codec", "source"])],
    "Shards": [("f4", [*PLAIN, "--shards", "80,30"])],
    "Integers, floats": [(dtype, PLAIN) for dtype in ("i1", "u2", "i4", "i8", "f8")],
    "float16, complex, booleans": [(dtype, PLAIN) for dtype in ("f2", "c8", "?")],
    "Fixed strings": [("S2", PLAIN)],
    "Variable strings": [("O", PLAIN)],
    "Records": [(RECORDS.dtype, PLAIN)],
}


def published():
    """By row and reader: the Zarr formats that the table names."""
    lines = [line for line in (ROOT / "docs/readers.md").read_text().splitlines() if line.startswith("| ")]
    header, *rows = ([cell.strip() for cell in line.replace("both", "v2, v3").strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def write(source, dtype):
    values = RECORDS if dtype == RECORDS.dtype else NUMBERS.astype("U2" if dtype == "O" else dtype).astype(dtype)
    with h5py.File(source, "w") as file:
        kind = h5py.string_dtype() if dtype == "O" else dtype
        file.create_dataset("v", data=values, dtype=kind, chunks=(40, 30), shuffle=True, compression="gzip")
    return spelt(values.tolist())


@pytest.mark.parametrize(("row", "dtype", "options"), [(row, *case) for row in ROWS for case in ROWS[row]])
def test_the_table_holds(zarrsmith, source, tmp_path, row, dtype, options):
    expected, claims = write(source, dtype), published()[row]
    for version in (it for it in (2, 3) if f"v{it}" in " ".join(claims.values())):
        store = tmp_path / f"v{version}.zarr"
        zarrsmith.convert(source, store, "--zarr-format", version, "--chunks", "source", *options)
        for reader in (it for it in READERS if f"v{version}" in claims[it]):
            assert READERS[reader](store) == expected, (reader, version)


def test_the_table_has_a_row_for_each_case():
    assert list(published()) == list(ROWS)
