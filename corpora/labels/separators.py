"""Detect the character that joins several labels in one cell, as in `billing;urgent`."""

from collections import Counter
from collections.abc import Collection, Sequence

from vlgbert.corpora.labels.spellings import key, spelling
from vlgbert.corpora.tasks import SINGLE_LABEL
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_SEPARATORS = ";|#\n"
# These are as likely to be a part of a class's name, as in Sci/Tech, so the user is asked.
_AMBIGUOUS_SEPARATORS = ",/+&"


def find_separator(source: str, labels: Collection[str], classes: Sequence[str], is_multi_label: bool) -> str | None:
    """Return the character that joins several labels, if the parts that it joins are labels of other rows too.

    Args:
        labels: The distinct label cells that hold plain text.
        classes: The class names that the user gave.
        is_multi_label: Whether the user said that the task is multi-label.
    """
    for separator in _SEPARATORS + _AMBIGUOUS_SEPARATORS:
        is_ambiguous = separator in _AMBIGUOUS_SEPARATORS and not is_multi_label
        example = _joined_label(labels, separator, classes, ignores_numbers=is_ambiguous)
        if example is None:
            continue
        if is_ambiguous:
            raise VLGBertError(
                f"{source}: is the label {example!r} several classes or one? "
                f"Pass --label_separator '{separator}' or --problem_type {SINGLE_LABEL}."
            )
        log.warning(
            f"{source}: {example!r} is read as several labels, as with --label_separator {separator!r}. "
            f"If it is one class, pass --problem_type {SINGLE_LABEL}."
        )
        return separator
    return None


def _joined_label(labels: Collection[str], separator: str, classes: Sequence[str], ignores_numbers: bool) -> str | None:
    """Return a label that `separator` splits into classes, if there is one."""
    parts = {text: [key(spelling(part)) for part in text.split(separator) if part.strip()] for text in sorted(labels)}
    standalone = {*map(key, classes), *(names[0] for names in parts.values() if len(names) == 1)}
    joined = {text: names for text, names in parts.items() if len(names) > 1}
    if ignores_numbers:  # Such as 1,5 or 1/2.
        joined = {text: names for text, names in joined.items() if any(map(str.isalpha, text))}

    # A later part is a class too if it also comes first, or follows different first parts. In a hierarchy such as
    # `billing|refund`, a subclass follows only its own parent.
    pairs = {(names[0], name) for names in joined.values() for name in names[1:]}
    parent_counts = Counter(name for _, name in pairs)
    later_classes = {first for first, _ in pairs} | {name for name, count in parent_counts.items() if count > 1}
    later_classes |= standalone

    enough = any if separator in f"{_SEPARATORS}," else all
    for text, (first, *later) in joined.items():
        if enough([first in standalone, *(name in later_classes for name in later)]):
            return text
    return None
