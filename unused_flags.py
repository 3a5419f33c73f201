"""Refuse a flag that would have no effect. Each command declares when its flags are unused."""

import inspect
from collections.abc import Callable, Iterable, Mapping

from vlgbert.errors import VLGBertError

# A rule is a condition, a reason, and the space-separated names of the flags that are unused if the condition holds.
Rule = tuple[object, str, str]


def refuse_unused(user_flags: Mapping[str, object], names: Iterable[str], reason: str) -> None:
    """Raise if the user gave any flag in `names`. `reason` ends the message, as in "without --pairs"."""
    for name in names:
        if name in user_flags:
            raise VLGBertError(f"--{name} has no effect {reason}.")


def check_flags(user_flags: Mapping[str, object], rules: Iterable[Rule]) -> set[str]:
    """Raise if the user gave a flag that is unused. Otherwise return the names of all unused flags.

    A flag whose value is None, False or 0 turns nothing on, so it is never refused.
    """
    turned_on = {name: value for name, value in user_flags.items() if value not in (None, False)}
    unused: set[str] = set()
    for holds, reason, names in rules:
        if holds:
            refuse_unused(turned_on, names.split(), reason)
            unused.update(names.split())
    return unused


def changed_arguments(function: Callable[..., object], **values: object) -> dict[str, object]:
    """Return those of a function's arguments that differ from its defaults."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in values.items() if value != parameters[name].default}
