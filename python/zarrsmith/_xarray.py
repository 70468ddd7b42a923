"""Presents an xarray dataset to the native module as a source: a description, and encoded values box by box."""

import io
import json
import math
import pickle
import sys
from collections.abc import Hashable, Mapping
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from xarray.backends.zarr import encode_zarr_variable
from xarray.conventions import encode_dataset_coordinates

from zarrsmith.errors import SourceError

# Quoted, since older versions of xarray take no type arguments.
Variable: TypeAlias = "xr.Variable[Any, Any, Any]"

# What to_zarr calls a DataArray that has no name of its own, and the attribute in which it keeps one that is taken.
UNNAMED = "__xarray_dataarray_variable__"
TAKEN_NAME = "__xarray_dataarray_name__"
# Lazy times up to this size are encoded at once, so that xarray can choose units that suit them all.
SMALL_BYTES = 8 << 20


class DatasetSource:
    """A Dataset or DataArray, encoded as `to_zarr` would. `read` is called from several threads at once."""

    def __init__(self, data: xr.Dataset | xr.DataArray, location: str) -> None:
        self.location = location
        self.dataset = as_dataset(data)
        self.variables: list[EncodedVariable] = []
        variables, attributes = encode_dataset_coordinates(self.dataset)
        unlimited = self.dataset.encoding.get("unlimited_dims") or ()
        unlimited = {unlimited} if isinstance(unlimited, str) else set(unlimited)
        arrays, unsupported = [], []
        for name, variable in variables.items():
            try:
                encoded = EncodedVariable(name, variable)
                arrays.append(encoded.describe(unlimited))
                self.variables.append(encoded)
            except Exception as error:
                # Like a variable of a file that has no Zarr form, it is an error only if it is selected.
                unsupported.append({"path": str(name), "reason": str(error)})
        try:
            described = describe_attributes(attributes)
        except TypeError as error:
            refusal = SourceError(f"{location}: {error}.")
            refusal.file = location
            raise refusal from None
        self.description = json.dumps({"attributes": described, "arrays": arrays, "unsupported": unsupported})

    def read(self, array: int, start: list[int], shape: list[int]) -> bytes | list[bytes]:
        """A box in C order: its little-endian bytes, or each of its strings."""
        box = tuple(slice(first, first + length) for first, length in zip(start, shape, strict=True))
        return self.variables[array].read(box)

    def may_read_zarr(self) -> bool:
        """Whether values that are not loaded yet may come from a Zarr store."""
        finder = ZarrFinder(io.BytesIO())
        try:
            finder.dump([it.variable for it in self.variables])
        except Exception:
            return True
        return finder.has_found


class ZarrFinder(pickle.Pickler):
    """Visits all that lazy arrays refer to, which pickling does for any backend and any task graph."""

    has_found = False

    def persistent_id(self, obj: Any) -> int | None:
        is_zarr = type(obj).__module__.partition(".")[0] in ("zarr", "tensorstore")
        self.has_found |= is_zarr
        if isinstance(obj, FunctionType) and obj.__closure__:
            raise pickle.PicklingError("a closure may refer to anything")
        return 0 if is_zarr or isinstance(obj, np.ndarray | FunctionType) else None


class EncodedVariable:
    """One variable. Numbers are encoded box by box; times and strings, whose encoding depends on all, at once."""

    def __init__(self, name: Hashable, variable: Variable) -> None:
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError("its name must be a text without slashes; rename it")
        if not isinstance(variable.dtype, np.dtype):
            # A type of pandas, such as categories.
            variable = xr.Variable(variable.dims, variable.to_numpy(), variable.attrs, variable.encoding)
        self.name, self.variable = name, variable
        kind, is_chunked = variable.dtype.kind, variable.chunks is not None
        is_at_hand = variable._in_memory or variable.nbytes <= SMALL_BYTES
        self.is_encoded = kind in "OT" or (kind in "mM" and (is_chunked or is_at_hand))
        if self.is_encoded:
            self.variable = self.sample = self.encode(variable if is_chunked and kind in "mM" else loaded(variable))
        else:
            corner = variable[(slice(0, 1),) * variable.ndim]
            self.sample = self.encode(corner if is_chunked else loaded(corner))
        self.is_text = self.sample.dtype.kind in "OTU"

    def encode(self, variable: Variable) -> Variable:
        encoded: Variable = encode_zarr_variable(variable.copy(deep=False), name=self.name)
        return encoded

    def describe(self, unlimited: set[Hashable]) -> dict[str, Any]:
        variable, dtype = self.variable, self.sample.dtype
        if not all(isinstance(it, str) for it in variable.dims):
            raise ValueError("the names of its dimensions must be texts; rename them")
        if not (self.is_text or dtype.kind == "S" or dtype.char in "?bBhHiIlLqQefdFD"):
            raise ValueError(f"its type {dtype} has no Zarr form")
        if dtype.kind in "OT":
            lengths = [len(it) for it in utf8(self.sample.values)]
            text_size = {"longest": max(lengths, default=0), "total": sum(lengths)}
        else:
            longest = dtype.itemsize if self.is_text else 0
            text_size = {"longest": longest, "total": longest * variable.size}
        return {
            "name": self.name,
            "shape": variable.shape,
            "dimensions": [{"name": it, "unlimited": it in unlimited} for it in variable.dims],
            "kind": "U" if self.is_text else dtype.kind,
            "size": dtype.itemsize,
            "decoded_size": variable.dtype.itemsize,
            "text_size": text_size,
            "attributes": describe_attributes(self.sample.attrs),
            "chunks": self.chunks(),
        }

    def chunks(self) -> list[list[int]] | None:
        """Along each axis, the lengths of the pieces that are computed or decompressed whole. The last one repeats."""
        variable = self.variable
        if variable.chunks is not None:
            return [[int(it) for it in lengths if it] for lengths in variable.chunks]
        preferred = variable.encoding.get("preferred_chunks")
        if variable._in_memory or not preferred:
            return None
        lengths = (min(np.max(preferred.get(name, 1)), length) for name, length in variable.sizes.items())
        return [[int(it)] for it in lengths]

    def read(self, box: tuple[slice, ...]) -> bytes | list[bytes]:
        part = loaded(self.variable[box])
        if not self.is_encoded:
            part = self.encode(part)
        values, dtype = np.asarray(part.values), self.sample.dtype
        if self.is_text:
            return utf8(values)
        if str(part.attrs.get("units")) != str(self.sample.attrs.get("units")):
            raise ValueError(f"its times need finer units than {self.sample.attrs.get('units')!r}")
        # A lazy array may compute another type than it has announced. to_zarr casts it too.
        return values.astype(dtype.newbyteorder("<"), casting="same_kind", copy=False).tobytes()


def as_dataset(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    if isinstance(data, xr.Dataset):
        return data
    if data.name is None:
        return data.to_dataset(name=UNNAMED)
    if data.name in data.coords or data.name in data.dims:
        return data.to_dataset(name=UNNAMED).assign_attrs({TAKEN_NAME: data.name})
    return data.to_dataset()


def loaded(variable: Variable) -> Variable:
    """Dask computes on the calling thread, whose memory the plan counts, unless the user has chosen a scheduler."""
    dask = sys.modules.get("dask")
    if dask and dask.is_dask_collection(variable) and dask.config.get("scheduler", None) is None:
        return variable.compute(scheduler="synchronous")
    return variable.compute()


def utf8(values: Any) -> list[bytes]:
    return [it if isinstance(it, bytes) else it.encode() for it in values.ravel().tolist()]


def describe_attributes(attributes: Mapping[Any, Any]) -> list[dict[str, Any]]:
    """Each attribute as JSON, with the kind and size of its numbers."""
    described = []
    for name, value in attributes.items():
        try:
            described.append({"name": str(name), "value": plain(value), "scalar": number_type(value)})
        except (TypeError, UnicodeError):
            problem = f"attribute {name} ({type(value).__name__}) has no exact JSON form; make it a text"
            raise TypeError(problem) from None
    return described


def number_type(value: Any) -> tuple[str, int] | None:
    items = value if isinstance(value, list | tuple) else [value]
    if not items or not all(isinstance(it, int | float | complex | np.number | np.ndarray) for it in items):
        return None
    dtype = np.asarray(value).dtype if len({np.shape(it) for it in items}) == 1 else np.dtype(object)
    if dtype.kind == "c":
        return "f", dtype.itemsize // 2
    return (dtype.kind, dtype.itemsize) if dtype.kind in "iuf" else None


def plain(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic() if value.dtype.kind not in "mM" and value.dtype.char not in "gG":
            return plain(value.tolist())
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case int() if not -(2**63) <= value < 2**64:
            raise TypeError
        case None | str() | int() | float():
            return value
        case bytes():
            return value.decode()
        case complex():
            return {"r": plain(value.real), "i": plain(value.imag)}
        case list() | tuple():
            return [plain(it) for it in value]
        case Mapping():
            return {str(key): plain(it) for key, it in value.items()}
    raise TypeError
