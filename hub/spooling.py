"""Let the functions that read several files, and may read them again later, take rows in memory too."""

import glob
import json
import os
from collections.abc import Callable

from vlgbert.corpora.formats.in_memory import InMemory, Parameters, Result, converting
from vlgbert.hub import cache, folders


def _as_files(value: object, argument: str) -> object:
    """Return paths unchanged, and for rows the path of a JSON Lines file in the cache, named by their content."""
    if isinstance(value, list | tuple) and _are_paths(value):
        return value
    lines = [f"{json.dumps(row, default=str)}\n" for _, row in InMemory.of(value, argument).table().rows]
    path = cache.cache_folder("text", lines) / "rows.jsonl"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with folders.replacing(path) as scratch:
            scratch.write_text("".join(lines), encoding="utf-8")
    return str(path)


def _are_paths(items: list | tuple) -> bool:
    """Return whether a list names files. A misspelt name must be reported as missing, and not be trained on."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    spaced = sum(isinstance(item, str) and " " in item for item in items)
    return spaced <= len(items) / 2 or any(os.path.exists(item) or glob.glob(str(item)) for item in items[:100])


def takes_rows_or_files(*names: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return a decorator that lets the arguments of these names be rows as well as one path or several."""
    return converting(_as_files, *names)
