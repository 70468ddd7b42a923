"""Completes a function's docstring with its keywords, which `options` explains once for all functions."""

import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_args, get_type_hints

from zarrsmith import options

Function = TypeVar("Function", bound=Callable[..., Any])

SHARED_PARAMETERS = {
    "sources": "NetCDF or HDF5 files, Zarr stores, folders or globs, as paths or URLs: one, or any iterable of them.",
    "storage_options": "Credentials and settings for buckets, as fsspec takes them: `{'key': ..., 'secret': ...}`.",
    "progress": "Whether to show a progress bar. The default is to show one in terminals and notebooks.",
}


def explained(**own: str) -> Callable[[Function], Function]:
    """Adds a list of all parameters, given the meanings of those that are the function's `own`."""

    def complete(function: Function) -> Function:
        meanings: dict[str, str] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                meanings.update(keywords(*get_args(parameter.annotation)))
            else:
                meanings[name] = (SHARED_PARAMETERS | own)[name]
        entries = (
            "\n".join([name, *textwrap.wrap(meaning, 100, initial_indent="    ", subsequent_indent="    ")])
            for name, meaning in meanings.items()
        )
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Parameters", "----------", *entries])
        return function

    return complete


def keywords(kind: Any) -> Iterator[tuple[str, str]]:
    """The names and meanings in a typed dictionary. Those that many functions share come last."""
    hints = get_type_hints(kind, include_extras=True)
    shared = (
        options.BucketOptions,
        options.ResourceOptions,
        options.InputOptions,
        options.ReferenceOptions,
        options.CommitOptions,
    )
    names = sorted(hints, key=lambda name: [name in it.__annotations__ for it in shared])
    return ((name, hints[name].__metadata__[0]) for name in names)
