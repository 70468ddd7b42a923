"""Sorts what the user gives as sources into paths or URLs, and xarray datasets."""

import io
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zarrsmith._xarray import DatasetSource


@dataclass
class Inputs:
    """`locations` names every source in order, also the `datasets`."""

    locations: list[str] = field(default_factory=list)
    datasets: "list[DatasetSource]" = field(default_factory=list)


def gather(given: Any, *, takes_xarray: bool = True) -> Inputs:
    """From one source, or from any iterable of them."""
    items = list(given) if is_collection(given) else [given]
    inputs = Inputs()
    for position, item in enumerate(items):
        if isinstance(item, str | bytes | os.PathLike):
            inputs.locations.append(os.fsdecode(item))
        elif takes_xarray and is_xarray(item):
            from zarrsmith._xarray import DatasetSource

            location = f"<xarray.{type(item).__name__}{f' {position}' if len(items) > 1 else ''}>"
            inputs.locations.append(location)
            inputs.datasets.append(DatasetSource(item, location))
        else:
            kinds = "a path, a URL, an xarray.Dataset or DataArray" if takes_xarray else "a path or a URL"
            found = f"{type(item).__module__}.{type(item).__qualname__}".removeprefix("builtins.")
            raise TypeError(f"a source is {kinds}, or a list of those, not {found}")
    return inputs


def is_xarray(item: Any) -> bool:
    """xarray is no dependency, and whoever has such an object has imported it."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(item, xarray.Dataset | xarray.DataArray)


def is_collection(given: Any) -> bool:
    """Tables, groups and open files can be iterated too, but they give names or lines, which are no paths."""
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping | io.IOBase) or is_xarray(given):
        return False
    if hasattr(given, "dtype"):
        return getattr(given, "ndim", 1) == 1 and getattr(given.dtype, "kind", "O") in "OSTU"
    return not hasattr(given, "attrs")
