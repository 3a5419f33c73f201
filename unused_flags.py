"""Refuse a flag that would have no effect. Each command declares when its flags are unused."""

import inspect
from collections.abc import Callable, Iterable, Mapping

from vlgbert.errors import VLGBertError

# Whether the rule holds in this run, the reason, and the names of the flags that are then unused, between spaces.
Rule = tuple[object, str, str]


def refuse_unused(given: Mapping[str, object], names: Iterable[str], reason: str) -> None:
    """Refuse the first of `names` that the user gave. `reason` ends the sentence, as in "without --pairs"."""
    for name in names:
        if name in given:
            raise VLGBertError(f"--{name} has no effect {reason}.")


def check_flags(given: Mapping[str, object], rules: Iterable[Rule]) -> set[str]:
    """Refuse any given flag that is unused, and return the names of all unused flags.

    None, False and 0 ask for nothing, so one of those never counts as given.
    """
    asked = {name: value for name, value in given.items() if value not in (None, False)}
    unused: set[str] = set()
    for holds, reason, names in rules:
        if holds:
            refuse_unused(asked, names.split(), reason)
            unused.update(names.split())
    return unused


def changed_arguments(function: Callable[..., object], **values: object) -> dict[str, object]:
    """Return those of a function's arguments that differ from its defaults."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in values.items() if value != parameters[name].default}
