"""Read a DataFrame, a `datasets.Dataset` or a list wherever a table's file is taken."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, Self, TypeVar

from vlgbert.corpora.formats.hub_datasets import class_label_names
from vlgbert.corpora.records import Record, Table
from vlgbert.errors import VLGBertError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class InMemory(str):
    """Rows that stand in for a file. As a string this is only a name, so no text reaches a message or a card."""

    rows: Any

    @classmethod
    def of(cls, rows: object, argument: str) -> Self:
        """Return the stand-in for the rows that were given as `argument`."""
        if isinstance(rows, Mapping | bytes) or not isinstance(rows, Iterable):
            raise VLGBertError(
                f"{argument} takes a path, a DataFrame, a Dataset or a list, not a {type(rows).__name__}."
            )
        source = cls(f"the {type(rows).__name__} given as {argument}")
        source.rows = list(rows) if isinstance(rows, Iterator) else rows
        return source

    def table(self) -> Table:
        """Return the rows as a table, in which they are counted from 1."""
        features: Any = getattr(self.rows, "features", None)
        class_names = class_label_names(features.to_dict()) if hasattr(features, "to_dict") else {}
        items = self.rows.to_dict("records") if hasattr(self.rows, "columns") else self.rows
        return Table(str(self), [], enumerate(map(_as_record, items), start=1), class_names)


def _as_record(item: object) -> Record:
    """Return a row's cells by column. A tuple's columns are numbered, as those of a file without a header are."""
    cells = _as_cell(item)
    if isinstance(cells, Mapping):
        return {str(name): _as_cell(cell) for name, cell in cells.items()}
    if isinstance(cells, list | tuple):
        return {str(number): _as_cell(cell) for number, cell in enumerate(cells, start=1)}
    return {"text": cells}


def _as_cell(value: Any) -> object:
    """Return a value in Python's own types, with None for each library's mark of a missing one."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    is_missing = math.isnan(plain) if isinstance(plain, float) else type(plain).__name__ in ("NAType", "NaTType")
    return None if is_missing else plain


def converting(
    convert: Callable[[object, str], object], *names: str
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return a decorator that converts the arguments of these names, wherever they are not a path or None."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def with_rows(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            bound = signature.bind(*args, **kwargs)
            for name in names:
                if not isinstance(value := bound.arguments.get(name), str | os.PathLike | None):
                    bound.arguments[name] = convert(value, name)
            return function(*bound.args, **bound.kwargs)

        return with_rows

    return decorate


def takes_rows(*names: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return a decorator that lets the arguments of these names be rows as well as paths."""
    return converting(InMemory.of, *names)
