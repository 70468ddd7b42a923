"""Runs requests for one call of the user's, with its credentials and its progress bar."""

import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

from zarrsmith import _arguments, _native, _storage
from zarrsmith.errors import ZarrsmithWarning


class Session:
    """A context in which requests run. Their warnings are issued when it ends, as the caller's."""

    def __init__(self, storage_options: Mapping[str, Any] | None, progress: bool | None) -> None:
        self.options, self.variables = _storage.split(storage_options)
        self.shows_progress = is_watched() if progress is None else progress
        self.warnings: list[str] = []
        self.bar: Any = None
        self.phase: object = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_bar()
        for warning in self.warnings:
            warnings.warn(warning, ZarrsmithWarning, stacklevel=3)

    def fields(self, function: str, keywords: type, options: Mapping[str, Any]) -> dict[str, Any]:
        """The request's fields for `options`, and for what `storage_options` says where they are silent."""
        return _arguments.fields(function, keywords, self.options) | _arguments.fields(function, keywords, options)

    def run(self, operation: str, fields: Mapping[str, Any], datasets: Sequence[object] = ()) -> Any:
        """The report of a request, as in the command's `--json` document."""
        show = self.show if self.shows_progress else None
        document, found = _native.run(operation, json.dumps(fields), self.variables, show, datasets)
        self.warnings += found
        self.close_bar()
        return json.loads(document)

    def show(self, phase: object, label: str, done: int, total: int) -> None:
        """Shows that `done` of `total` bytes are through."""
        if self.bar is None or phase != self.phase:
            with warnings.catch_warnings():
                # Without ipywidgets, a notebook gets the plain bar and a needless warning.
                warnings.simplefilter("ignore")
                from tqdm.auto import tqdm
            self.close_bar()
            self.bar, self.phase = tqdm(desc=label, total=total, unit="B", unit_scale=True, leave=False), phase
        self.bar.update(done - self.bar.n)

    def close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


def is_watched() -> bool:
    """Whether this runs in a notebook or on a terminal."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
