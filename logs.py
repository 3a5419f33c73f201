"""The package's logger and progress bars.

Log a warning for anything that is dropped, truncated or guessed. Log everything else at the info level.
"""

import io
import logging
import os
import re
import sys
from collections.abc import Iterable

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
# A terminal obeys control characters, and direction overrides reorder the text around them.
_UNSAFE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def is_first_rank() -> bool:
    """Return whether this is the only process, or the first of a distributed run."""
    return os.environ.get("RANK", "0") == "0"


log = logging.getLogger("vlgbert")
log.addFilter(lambda _: is_first_rank())


def visible(text: str) -> str:
    """Return a text with its control characters escaped, so that it is safe to show."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text)


class _LoggedProgress(tqdm):
    def display(self, *_: object, **__: object) -> None:
        if self.format_dict["elapsed"] >= _SECONDS_BETWEEN_LINES:
            log.info(str(self))


def progress(items: Iterable[object] | None, title: str, unit: str, total: int | None = None, initial: int = 0) -> tqdm:
    """Return a progress bar. Where standard error is not a terminal, it logs a line at intervals instead."""
    common = {"desc": title, "total": total, "initial": initial, "unit": f" {unit}", "disable": not is_first_rank()}
    if sys.stderr and sys.stderr.isatty():
        return tqdm(items, **common)
    return _LoggedProgress(items, file=io.StringIO(), ncols=0, mininterval=_SECONDS_BETWEEN_LINES, miniters=1, **common)
