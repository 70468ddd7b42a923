"""From a command's JSON document to a typed result."""

import dataclasses
import types
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    import pandas

Row = TypeVar("Row", bound="Result")
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Result:
    """The base of all results. `json` is the whole document, with any fields that the class does not name."""

    json: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """The result that a command's document stands for."""
        kinds = typing.get_type_hints(cls)
        names = [it.name for it in dataclasses.fields(cls) if it.name != "json"]
        # A field that may be None may also be absent.
        given = {name: None for name in names if type(None) in typing.get_args(kinds[name])} | document
        return cls(document, **{name: _typed(kinds[name], given[name]) for name in names})


class Table(list[Row]):
    """A list of rows."""

    def to_pandas(self) -> "pandas.DataFrame":
        """A data frame with a column for each field."""
        import pandas

        return pandas.DataFrame([{name: it for name, it in vars(row).items() if name != "json"} for row in self])


def _typed(kind: Any, value: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _typed(inner[0], value)
    if origin in (Table, tuple):
        return origin(_typed(inner[0], item) for item in value)
    if isinstance(kind, type) and issubclass(kind, Result):
        return kind.from_json(value)
    return Path(value) if kind is Path else value
