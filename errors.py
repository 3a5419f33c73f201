"""How the package speaks to its user: one error for their mistakes, and notes on standard error."""

import os
import sys


class VLGBertError(ValueError):
    """Bad input or a missing resource. The message names the cause and the mend, so no traceback is needed."""


def say(message: str) -> None:
    """Report progress or a count, once per job however many processes run it."""
    if os.environ.get("RANK", "0") == "0":
        print(message, file=sys.stderr, flush=True)


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
