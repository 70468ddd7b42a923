"""Turns Python's forms of values into the texts that a request's fields are read from. The library checks them."""

import datetime
import difflib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, get_type_hints

from zarrsmith.errors import UsageError


def fields(function: str, keywords: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """The request's fields for `options`, which `function` takes as the typed dictionary `keywords` says."""
    known = get_type_hints(keywords)
    found: dict[str, Any] = {}
    for keyword, value in options.items():
        if keyword not in known:
            nearest = difflib.get_close_matches(keyword, known, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise TypeError(f"{function}() got an unexpected keyword argument {keyword!r}.{hint}")
        if value is None:
            continue
        if known[keyword] is not bool:
            found[keyword] = SPELLINGS.get(keyword, each)(value)
        elif value in (True, False):
            found[keyword] = bool(value)
        else:
            raise TypeError(f"{keyword} is True or False, not {value!r}")
    if found.get("vars") == []:
        raise UsageError("vars is empty, which selects nothing. Pass None for every variable.")
    return found


def flags(given: Mapping[str, Any]) -> list[str]:
    """The fields `given` as a user would type them, for the commands that advice and reports show."""
    words = []
    for keyword, value in given.items():
        flag = "--" + keyword.replace("_", "-")
        words += [flag] * value if isinstance(value, bool) else [f"{flag}={it}" for it in value]
    return words


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def each(value: Any) -> list[str]:
    return [text(item) for item in (value if is_list(value) else [value])]


def names(value: Any) -> list[str]:
    """A mapping, such as xarray's `data_vars`, stands for its keys."""
    return each(list(value) if isinstance(value, Mapping) else value)


def pairs(value: Any) -> list[str]:
    return [",".join(f"{key}={text(it)}" for key, it in value.items())] if isinstance(value, Mapping) else each(value)


def extent(value: Any) -> str:
    return f"[{','.join(each(value))}]" if is_list(value) else "-1" if value is None else text(value)


def shape(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={extent(it)}" for name, it in value.items())
    # The comma keeps a single list of uneven lengths from reading as the shape itself.
    return "".join(f"{extent(it)}," for it in value) if is_list(value) else text(value)


def several(value: Any) -> list[Any]:
    """The shapes in `value`, which is one shape or a list of them."""
    if not is_list(value):
        return [value]
    items = list(value)
    return items if all(isinstance(it, str | Mapping) or is_list(it) for it in items) else [items]


def shapes(value: Any) -> list[str]:
    """A key names a variable if it ends in a colon or has a mapping, and otherwise a dimension."""
    if is_list(value):
        value = list(value)
        # Dask's form: the lengths of every chunk along each axis.
        if value and all(map(is_list, value)):
            return [shape(value)]
    specs = []
    for item in several(value):
        if not isinstance(item, Mapping):
            specs.append(shape(item))
            continue
        own = {key: it for key, it in item.items() if str(key).endswith(":") or isinstance(it, Mapping)}
        shared = {key: it for key, it in item.items() if key not in own}
        specs += [shape(shared)] if shared else []
        specs += [f"{key.removesuffix(':')}:{shape(it)}" for key, it in own.items()]
    return specs


def layouts(value: Any) -> list[str]:
    def layout(item: Any) -> str:
        if isinstance(item, Mapping) and "chunks" in item and item.keys() <= {"chunks", "shards"}:
            return f"{shape(item['chunks'])}/{shape(item.get('shards') or 'none')}"
        return shape(item)

    return [layout(item) for item in several(value)]


def ranges(value: Any) -> list[str]:
    def span(name: str, item: Any) -> str:
        if isinstance(item, slice | range):
            if item.step not in (None, 1):
                raise UsageError(f"the range for {name} has a step. Give successive indices.")
            item = (item.start, item.stop)
        elif not isinstance(item, tuple) and is_list(item):
            raise UsageError(f"the range for {name} is a list. Give an index, a slice, or a tuple (start, stop).")
        bounds = item if isinstance(item, tuple) else (item,)
        if any(isinstance(it, Real) and not isinstance(it, Integral) for it in bounds):
            raise UsageError(f"the range for {name} takes indices. Give whole numbers, or coordinate values in sel=.")
        return ":".join("" if it is None else text(it) for it in bounds)

    return [f"{name}={span(name, it)}" for name, it in value.items()] if isinstance(value, Mapping) else each(value)


def per_variable(value: Any) -> list[str]:
    """A key with a number is a kind of budget, and any other key names a variable."""
    if is_list(value):
        return [spec for item in value for spec in per_variable(item)]
    if not isinstance(value, Mapping):
        return [text(value)]
    specs = []
    for key, item in value.items():
        is_variable = isinstance(item, str | Mapping)
        specs += [f"{key}:{spec}" for spec in per_variable(item)] if is_variable else [f"{key}={text(item)}"]
    return specs


def assignments(value: Any) -> list[str]:
    return [f"{key}={text(it)}" for key, it in value.items()] if isinstance(value, Mapping) else each(value)


def attributes(value: Any, node: str = "") -> list[str]:
    """A key with a mapping names a variable or group. A value keeps its type, and None removes the attribute."""
    if not isinstance(value, Mapping):
        return each(value)
    specs = []
    for key, item in value.items():
        if isinstance(item, Mapping) and not node and ":" not in key:
            specs += attributes(item, f"{key}:")
        else:
            specs.append(f"{node}{key}:={json.dumps(item, default=as_builtin)}")
    return specs


def as_builtin(value: Any) -> Any:
    if not hasattr(value, "tolist") or getattr(value.dtype, "kind", "") in "mM":
        raise TypeError(f"an attribute is a text, a number or a list of those, not {value!r}")
    return value.tolist()


def coordinate_value(value: Any) -> str:
    if isinstance(value, datetime.timedelta) or getattr(getattr(value, "dtype", None), "kind", "") == "m":
        raise UsageError(f"sel: give {value!r} as a number in the coordinate's own units.")
    if getattr(value, "ndim", None) == 0:
        # A DataArray or an array of one value.
        value = getattr(value, "values", value)[()]
    return "" if value is None else value.isoformat() if hasattr(value, "isoformat") else text(value)


def coordinate_ranges(value: Any) -> list[str]:
    """A slice or a tuple is a range, as in xarray's `sel`, and a list names single values."""

    def spans(name: str, item: Any) -> list[str]:
        if isinstance(item, slice | tuple):
            ends = item if isinstance(item, tuple) else (item.start, item.stop, item.step)[: 3 if item.step else 2]
            if len(ends) != 2:
                raise UsageError(f"sel: the range for {name} takes two ends and no step. Give single values as a list.")
            return ["..".join(map(coordinate_value, ends))]
        if not is_list(item) or getattr(item, "ndim", None) == 0:
            return [coordinate_value(item)]
        if not (found := [span for it in item for span in spans(name, it)]):
            raise UsageError(f"sel: the list for {name} is empty, which selects nothing.")
        return found

    if not isinstance(value, Mapping):
        return each(value)
    return [f"{name}={span}" for name, item in value.items() for span in spans(name, item)]


SPELLINGS: dict[str, Callable[[Any], list[str]]] = {
    "attr": attributes,
    "axes": pairs,
    "bearer": assignments,
    "chunks": shapes,
    "concat": lambda value: [",".join(each(value))],
    "drop": names,
    "label": assignments,
    "layout": layouts,
    "mix": pairs,
    "precision": per_variable,
    "region": ranges,
    "rename": assignments,
    "resampling": per_variable,
    "sel": coordinate_ranges,
    "select": ranges,
    "shards": shapes,
    "unpack": per_variable,
    "vars": names,
    "virtual_prefix": assignments,
}
