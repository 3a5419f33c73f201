"""The package's logger and progress. What was dropped, cut or guessed is a warning, and the rest is information."""

import io
import logging
import os
import sys
from collections.abc import Iterable

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


log = logging.getLogger("vlgbert")
log.addFilter(lambda _: is_first_rank())


class _LoggedProgress(tqdm):
    def display(self, *_: object, **__: object) -> None:
        if self.format_dict["elapsed"] >= _SECONDS_BETWEEN_LINES:
            log.info(str(self))


def progress(items: Iterable[object] | None, title: str, unit: str, total: int | None = None, initial: int = 0) -> tqdm:
    """A bar on a terminal, and elsewhere a line in the log now and then."""
    shared = {"desc": title, "total": total, "initial": initial, "unit": f" {unit}", "disable": not is_first_rank()}
    if sys.stderr and sys.stderr.isatty():
        return tqdm(items, **shared)
    return _LoggedProgress(items, file=io.StringIO(), ncols=0, mininterval=_SECONDS_BETWEEN_LINES, miniters=1, **shared)
